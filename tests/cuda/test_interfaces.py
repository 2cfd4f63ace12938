"""What can be held against NVIDIA's own headers and libraries where there is no GPU."""

import ctypes
import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import emulator
import pytest

from headrace.compiler.cuda import api, jit, libraries
from headrace.core import dtypes, errors

HEADERS = {"cuda": "cuda.h", "nvrtc": "nvrtc.h", "cublas": "cublas_v2.h", "cudnn": "cudnn.h"}
PREFIXES = {"cuda": ("CU_", "CUDA_ERROR"), "nvrtc": (), "cublas": ("CUBLAS", "CUDA_R"), "cudnn": ("CUDNN",)}
STRUCTURES = {"cuda": [api.KernelNode, api.Conditional, api.GraphNode], "cudnn": [api.Algorithm]}
# For C++, cuBLAS overloads these on the type of the last parameter but one. The C function is this one.
_GEMM = (
    "(cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*, "
)
_GEMM += "const void*, cudaDataType, int, {0} const void*, cudaDataType, int, {0} const void*, "
_GEMM += "void*, cudaDataType, int, {0} {1} cublasComputeType_t, cublasGemmAlgo_t))"
EXACT = {
    "cublasGemmEx": _GEMM.format("", ""),
    "cublasGemmStridedBatchedEx": _GEMM.format("long long,", "int,"),
}
LETTER_OF_TYPE = """
#include <cstddef>
#include <type_traits>
template <class T> constexpr char letter() {
    if (std::is_pointer_v<T>) return 'p';
    if (std::is_enum_v<T>) return sizeof(T) == 4 ? 'i' : '?';
    if (!std::is_integral_v<T>) return '?';
    if (sizeof(T) == 4) return std::is_signed_v<T> ? 'i' : 'u';
    return sizeof(T) < 8 ? '?' : std::is_signed_v<T> ? 'q' : 'z';
}
template <class R, class... A> constexpr bool takes(R (*)(A...), const char* letters) {
    return sizeof(R) == 4 && ((letter<A>() == *letters++) && ...) && !*letters;
}
"""


def include_folders():
    wheels = importlib.util.find_spec("nvidia")
    folders = [
        each
        for root in (wheels.submodule_search_locations if wheels else ())
        for each in Path(root).glob("*/include")
    ]
    return [*folders, Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")]


@pytest.mark.parametrize(
    "library", [api.driver, api.nvrtc, api.cublas, api.cudnn], ids=lambda each: each.name
)
def test_prototypes_constants_and_structures_match_the_header(library):
    header, folders = HEADERS[library.name], include_folders()
    needed = {header} | ({"crt/host_defines.h"} if library.name in ("cublas", "cudnn") else set())
    if not (
        shutil.which("g++") and all(any((folder / each).exists() for folder in folders) for each in needed)
    ):
        pytest.skip(f"it needs g++ and {header}")
    claims = [
        f'takes({EXACT.get(name, "")}{name}, "{letters}")' for name, letters in library.prototypes.items()
    ]
    codes = api.Code.__members__.items()
    claims += [f"{name} == {code:d}" for name, code in codes if name.startswith(PREFIXES[library.name])]
    for structure in STRUCTURES.get(library.name, ()):
        for name in structure.__doc__.split():
            claims.append(f"sizeof({name}) == {ctypes.sizeof(structure)}")
            for field in (field for field, _ in structure._fields_ if not field.startswith("_")):
                claims.append(f"offsetof({name}, {field}) == {getattr(structure, field).offset}")
    text = f"#include <{header}>\n{LETTER_OF_TYPE}" + "".join(f"static_assert({each});\n" for each in claims)
    # A macro would mean that the name is that of an older version of the function.
    text += "".join(f"#ifdef {name}\n#error {name}\n#endif\n" for name in library.prototypes)
    command = [
        "g++",
        "-std=c++17",
        "-fsyntax-only",
        "-w",
        *(f"-I{folder}" for folder in folders),
        "-xc++",
        "-",
    ]
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    assert not done.returncode, done.stderr


@pytest.mark.parametrize("library", [api.nvrtc, api.cublas, api.cudnn], ids=lambda each: each.name)
def test_the_library_has_each_function(library):
    real = emulator.real(library)
    assert all(getattr(real, name) for name in library.prototypes)


def test_a_source_that_does_not_compile_shows_the_log():
    with pytest.raises(errors.InternalError, match='identifier "nonsense" is undefined'):
        jit.cubin("__global__ void kernel() { nonsense(); }", (9, 0), emulator.real(api.nvrtc))


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64], ids=str)
@pytest.mark.parametrize("rank", [2, 3])
def test_cudnn_reads_our_descriptors_as_we_mean_them(dtype, rank, monkeypatch):
    real = emulator.real(
        api.cudnn, cudnnGetConvolutionNdForwardOutputDim="pppip", cudnnGetFilterSizeInBytes="pp"
    )
    monkeypatch.setattr(libraries, "cudnn", real)
    space, window, out = (11, 9, 6)[:rank], (3, 2, 1)[:rank], (6, 7, 6)[:rank]
    steps = (1, 0, 0)[:rank], (2, 1, 1)[:rank], (1, 2, 1)[:rank]
    geometry = libraries.Geometry((4, *space, 5), (8, *window, 5), (4, *out, 8), *steps, dtype, False)
    images, filters, _, convolution = libraries.descriptors.__wrapped__(geometry)
    found = (ctypes.c_int * (rank + 2))()
    real.cudnnGetConvolutionNdForwardOutputDim(convolution, images, filters, len(found), found)
    assert list(found) == [4, 8, *out]
    assert api.answer(real.cudnnGetFilterSizeInBytes, filters, kind=ctypes.c_size_t) == 240 * dtype.size
