"""From a kernel to machine code in this process, through the caches in memory and on disk."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from headrace.compiler.cpu import cache
from headrace.compiler.cpu.builder import Code
from headrace.compiler.cpu.loops import emit_loops
from headrace.compiler.cpu.matmul import emit_product
from headrace.compiler.cpu.point import ENTRY, Launch
from headrace.compiler.cpu.target import Target
from headrace.compiler.cpu.winograd import emit_convolution, emit_filter_gradient
from headrace.compiler.kernel import Kernel

_PRODUCTS = {None: emit_product, "convolution": emit_convolution, "filter gradient": emit_filter_gradient}
_LAUNCH = struct.Struct("<dq")
_library_numbers = itertools.count()

# A child forked while another thread is inside LLVM would wait for it for ever.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


class Library:
    """Loaded code. It is unmapped when the last plan that uses it is dropped."""

    def __init__(self, image: bytes, symbols: Sequence[str]) -> None:
        self.launch = Launch(*_LAUNCH.unpack_from(image))
        builder = llvm.JITLibraryBuilder().add_object_img(image[_LAUNCH.size :]).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        self._tracker = builder.link(_linker(), f"library{next(_library_numbers)}")
        self.addresses: dict[str, int] = {symbol: self._tracker[symbol] for symbol in symbols}


_loaded: weakref.WeakValueDictionary[Any, Library] = weakref.WeakValueDictionary()


def compile_kernel(kernel: Kernel, target: Target) -> Library:
    return load(kernel, target, lambda code: emit_kernel(code, kernel), [ENTRY])


def emit_kernel(code: Code, kernel: Kernel) -> Launch:
    return _PRODUCTS[kernel.pattern](code, kernel) if kernel.dot else emit_loops(code, kernel)


def load(what: object, target: Target, emit: Callable[[Code], Launch], symbols: Sequence[str]) -> Library:
    """The code that `emit` writes. The repr of `what` must tell it from all other code for the target."""
    with _lock:
        library = _loaded.get((what, target))
        if library is None:
            key = hashlib.sha256(f"{_generator_version()} {target} {what!r}".encode()).hexdigest()
            image = cache.read(key)
            if image is None:
                code = Code(target)
                image = _LAUNCH.pack(*emit(code)) + object_code(code)
                cache.write(key, image)
            library = _loaded[what, target] = Library(image, symbols)
        return library


def object_code(code: Code, exported: Sequence[str] | None = None) -> bytes:
    """An object file. If `exported` is given, other functions are local, and take in constant arguments."""
    with _lock, llvm.create_context() as context, llvm.parse_assembly(code.text(), context) as module:
        machine = _machine(code.target)
        module.triple, module.data_layout = code.target.triple, str(machine.target_data)
        # Vectors and loops are already as they should be, so only locals need promoting to registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        if exported is not None:
            for function in module.functions:
                if not function.is_declaration and function.name not in exported:
                    function.linkage = "internal"
            passes.add_ipsccp_pass()
        passes.add_sccp_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, _pass_builder(code.target))
        return machine.emit_object(module)


@functools.cache
def _generator_version() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py")) + [Path(__file__).parent.parent / "kernel.py"]
    return llvmlite.__version__ + hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@functools.cache
def _machine(target: Target) -> Any:
    _initialize()
    family = llvm.Target.from_triple(target.triple)
    return family.create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")


def _pass_builder(target: Target) -> Any:
    return llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options(speed_level=1))


@functools.cache
def _linker() -> Any:
    _initialize()
    return llvm.create_lljit_compiler(use_jit_link=True)
