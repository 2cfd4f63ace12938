"""From kernels to functions on the GPU, through NVRTC and the caches in memory and on disk."""

from __future__ import annotations

import ctypes
import functools
import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from headrace.compiler.cpu import cache
from headrace.compiler.cuda import api
from headrace.compiler.cuda.api import answer, driver, made, nvrtc
from headrace.compiler.cuda.card import facts
from headrace.compiler.cuda.loops import emit_loops
from headrace.compiler.cuda.point import ENTRY, Blocks, Specification, Writer
from headrace.compiler.cuda.product import emit_product
from headrace.core import errors

# As on the CPU, each op of the user's is rounded by itself, and numbers too small to be normal are zero.
_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=true", "--prec-div=true", "--prec-sqrt=true", "-w")

_functions: dict[str, int] = {}  # by source; their modules stay loaded


@functools.lru_cache(maxsize=4096)
def render(specification: Specification) -> tuple[str, Blocks]:
    """A kernel's source, and how to find the size of its grid."""
    writer = Writer(specification)
    blocks = emit_product(writer) if specification.kernel.dot else emit_loops(writer)
    return writer.source(), blocks


@functools.cache
def prelude() -> str:
    """The definitions that every source relies on."""
    return (Path(__file__).parent / "prelude.cuh").read_text()


def functions(sources: Iterable[str]) -> dict[str, int]:
    """A table that has a loaded function for each of these. New ones are compiled side by side."""
    missing = [source for source in dict.fromkeys(sources) if source not in _functions]
    if missing:
        with ThreadPoolExecutor() as threads:
            images = list(threads.map(functools.partial(_image, facts().capability), missing))
        for source, image in zip(missing, images, strict=True):
            module = made(driver.cuModuleLoadData, image)
            _functions[source] = made(driver.cuModuleGetFunction, module, ENTRY.encode())
    return _functions


def _image(capability: tuple[int, int], source: str) -> bytes:
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    text = prelude() + source
    key = hashlib.sha256(f"{major.value}.{minor.value} {capability} {_OPTIONS} {text}".encode()).hexdigest()
    image = cache.read(key)
    if image is None:
        image = cubin(text, capability)
        cache.write(key, image)
    return image


def cubin(text: str, capability: tuple[int, int], library: api.Library = nvrtc) -> bytes:
    """Machine code for a card of this compute capability. No card need be present."""
    program = ctypes.c_void_p(made(library.nvrtcCreateProgram, text.encode(), b"kernel.cu", 0, None, None))
    options = [option.encode() for option in (*_OPTIONS, "--gpu-architecture=sm_{}{}".format(*capability))]
    try:
        library.nvrtcCompileProgram(program, len(options), api.array(ctypes.c_char_p, options))
        image = ctypes.create_string_buffer(answer(library.nvrtcGetCUBINSize, program, kind=ctypes.c_size_t))
        library.nvrtcGetCUBIN(program, image)
        return image.raw
    except errors.InternalError as error:
        size = answer(library.nvrtcGetProgramLogSize, program, kind=ctypes.c_size_t)
        log = ctypes.create_string_buffer(size + 1)
        library.nvrtcGetProgramLog(program, log)
        raise errors.InternalError(None, None, f"{error.message}\n{log.value.decode()}") from None
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
