"""The systems and processors that can be built for. The first processor of each is its default."""

from __future__ import annotations

import platform
from typing import NamedTuple

from headrace.compiler.cpu.target import Target, current_target
from headrace.deploy.interface import CannotBuild


class _Processor(NamedTuple):
    llvm_name: str
    features: str = ""  # at least those that the generator asks about
    vector_bytes: int = 16
    registers: int = 16
    cache_bytes: int = 256 << 10


_X86_64 = {
    "x86-64": _Processor("x86-64"),
    "x86-64-v2": _Processor("x86-64-v2"),
    "x86-64-v3": _Processor("x86-64-v3", "+fma,+f16c", 32, 16, 512 << 10),
    "x86-64-v4": _Processor("x86-64-v4", "+fma,+f16c", 64, 32, 1 << 20),
}
_ARM64 = {
    "armv8-a": _Processor("generic", "+neon", registers=32),
    "cortex-a53": _Processor("cortex-a53", registers=32),
    "cortex-a55": _Processor("cortex-a55", registers=32),
    "cortex-a72": _Processor("cortex-a72", registers=32),
    "cortex-a76": _Processor("cortex-a76", registers=32, cache_bytes=512 << 10),
    "neoverse-n1": _Processor("neoverse-n1", registers=32, cache_bytes=1 << 20),
}
# Of its 16 registers, LLVM needs two to load ahead. With fewer to spare, it spills in the inner loop.
_ARMV7 = {
    "armv7-a": _Processor("generic", "+neon", registers=14),
    "cortex-a7": _Processor("cortex-a7", "+neon,+vfp4", registers=14),
    "cortex-a9": _Processor("cortex-a9", "+neon", registers=14),
    "cortex-a15": _Processor("cortex-a15", "+neon,+vfp4", registers=14),
}

# Android's ABIs promise SSSE3 on x86, and SSE4.2 on x86-64.
PROCESSORS = {
    "x86_64-linux-gnu": _X86_64,
    "aarch64-linux-gnu": _ARM64,
    "armv7-linux-gnueabihf": _ARMV7,
    "aarch64-linux-android": _ARM64,
    "i686-linux-android": {"ssse3": _Processor("pentium4", "+ssse3", registers=8)},
    "x86_64-linux-android": {name: each for name, each in _X86_64.items() if name != "x86-64"},
}
NATIVE = "native"


def host_triple() -> str:
    """The target that this machine runs, if it is among ours."""
    return f"{platform.machine()}-{platform.system().lower()}-gnu"


def choose_cpu(triple: str, cpu: str | None) -> str:
    """`cpu` if the target has it; for None, the one whose code runs wherever the target does."""
    if triple not in PROCESSORS:
        raise CannotBuild(f"There is no target {triple!r}. Give --target one of: {', '.join(PROCESSORS)}.")
    choices = [*PROCESSORS[triple], *[NATIVE] * (triple == host_triple())]
    if cpu is not None and cpu not in choices:
        raise CannotBuild(f"For {triple}, --cpu cannot be {cpu!r}. It may be: {', '.join(choices)}.")
    return cpu or choices[0]


def find_target(triple: str, cpu: str) -> Target:
    """The compiler's description of one thread on a processor that `choose_cpu` gave."""
    if cpu == NATIVE:
        return current_target()._replace(threads=1)
    return Target(triple.replace("-", "-unknown-", 1), *PROCESSORS[triple][cpu], threads=1)
