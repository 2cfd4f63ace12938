"""The processor that code is generated for."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import NamedTuple

from headrace.core import dtypes
from headrace.core.cores import thread_count

_AVX2 = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2"


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # vector registers
    cache_bytes: int  # of the second level, for one core
    threads: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith(("x86_64", "i686"))

    @property
    def is_arm64(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def pointer_bits(self) -> int:
        return 32 if self.triple.startswith(("armv7", "i686")) else 64

    @property
    def has_fma(self) -> bool:
        return self.is_arm64 or not {"+fma", "+vfp4"}.isdisjoint(self.features.split(","))

    @property
    def converts_halves(self) -> bool:
        return self.is_arm64 or "+f16c" in self.features.split(",")

    @property
    def panel_bytes(self) -> int:
        return self.vector_bytes * max(self.registers // 8, 2)

    @property
    def native_dtypes(self) -> frozenset[dtypes.DType]:
        return dtypes.REAL | dtypes.BOOL


def current_target() -> Target:
    """This machine, narrowed by HEADRACE_ISA=avx2 if that is set."""
    return _target(os.environ.get("HEADRACE_ISA", ""), thread_count())


@functools.cache
def _target(isa: str, threads: int) -> Target:
    import llvmlite.binding as llvm

    triple, cpu, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    if isa == "avx2" and features.get("avx2"):
        return Target(triple, "haswell", _AVX2, 32, 16, _cache_bytes(), threads)
    if isa:
        raise ValueError(f"HEADRACE_ISA is {isa!r}. It may only be avx2, on a processor that has AVX2.")
    if features.get("avx512f"):
        width, registers = 64, 32
    elif features.get("avx"):
        width, registers = 32, 16
    else:
        width, registers = 16, 16 if triple.startswith("x86_64") else 32
    return Target(triple, cpu, features.flatten(), width, registers, _cache_bytes(), threads)


def _cache_bytes() -> int:
    try:
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().rstrip("K\n")) << 10
    except (OSError, ValueError):
        return 1 << 20
