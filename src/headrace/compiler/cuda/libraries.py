"""Products on cuBLAS and convolutions on cuDNN, as calls that a plan makes on its own buffers."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from headrace.compiler.cuda.api import Algorithm, Code, answer, array, cublas, cudnn, made
from headrace.compiler.cuda.card import Memory, card
from headrace.compiler.index import row_major_strides
from headrace.core import dtypes, errors
from headrace.core.dtypes import DType

_BLAS_WORKSPACE = 32 << 20  # bytes: what cuBLAS asks for on the largest cards
_MOST_DNN_WORKSPACE = 1 << 30
_BLAS_TYPES = {
    dtypes.float16: Code.CUDA_R_16F,
    dtypes.bfloat16: Code.CUDA_R_16BF,
    dtypes.float32: Code.CUDA_R_32F,
    dtypes.float64: Code.CUDA_R_64F,
}
_DNN_TYPES = {
    dtypes.float16: Code.CUDNN_DATA_HALF,
    dtypes.bfloat16: Code.CUDNN_DATA_BFLOAT16,
    dtypes.float32: Code.CUDNN_DATA_FLOAT,
    dtypes.float64: Code.CUDNN_DATA_DOUBLE,
}


class LibraryCall:
    """Puts work on the stream. Its buffers are two operands, the result, and scratch memory if it has any."""

    name: str

    def __call__(self, addresses: Sequence[int]) -> None:
        raise NotImplementedError


@functools.cache
def rehearse(call: LibraryCall, sizes: tuple[int, ...]) -> None:
    """Make a call once on scratch memory. What a library does only the first time may not be captured."""
    operands, results = Memory(max(sizes[:2])), [Memory(size) for size in sizes[2:]]
    call([memory.address for memory in (operands, operands, *results)])


@functools.cache
def _factors(dtype: DType) -> tuple[Any, Any]:
    """Pointers to one and to zero, in the type that sums of `dtype` are made in."""
    kind = ctypes.c_double if dtype is dtypes.float64 else ctypes.c_float
    return array(kind, [1]), array(kind, [0])


@functools.cache
def _blas() -> tuple[int, Memory]:
    """With a workspace of ours, cuBLAS allocates nothing inside a graph. Choosing a stream resets it."""
    handle, workspace = made(cublas.cublasCreate_v2), Memory(_BLAS_WORKSPACE)
    cublas.cublasSetStream_v2(handle, card().stream)
    cublas.cublasSetWorkspace_v2(handle, workspace.address, _BLAS_WORKSPACE)
    cublas.cublasSetMathMode(handle, Code.CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
    return handle, workspace


class Matrices(NamedTuple):
    """Where a batch of matrices lies in its buffer, in elements."""

    offset: int
    apart: int  # from one matrix to the next
    leading: int  # from one row to the next, or one column if it is transposed
    is_transposed: bool


@dataclass(frozen=True)
class Gemm(LibraryCall):
    """A row-major [batch, rows, columns] product."""

    name = "cuBLAS"
    dtype: DType
    batch: int
    rows: int
    columns: int
    terms: int
    left: Matrices
    right: Matrices
    allows_tf32: bool

    def __call__(self, addresses: Sequence[int]) -> None:
        kind, (one, zero) = _BLAS_TYPES[self.dtype], _factors(self.dtype)
        compute = Code.CUBLAS_COMPUTE_64F if self.dtype is dtypes.float64 else Code.CUBLAS_COMPUTE_32F
        if self.dtype is dtypes.float32 and self.allows_tf32:
            compute = Code.CUBLAS_COMPUTE_32F_FAST_TF32
        # cuBLAS is column-major, so it is asked for the transpose: right times left.
        sides = (self.right, addresses[1]), (self.left, addresses[0])
        flips = [Code.CUBLAS_OP_T if side.is_transposed else Code.CUBLAS_OP_N for side, _ in sides]
        a, b = ((at + side.offset * self.dtype.size, kind, side.leading, side.apart) for side, at in sides)
        c = addresses[2], kind, self.columns, self.rows * self.columns
        head = _blas()[0], *flips, self.columns, self.rows, self.terms, one
        if self.batch == 1:
            cublas.cublasGemmEx(*head, *a[:3], *b[:3], zero, *c[:3], compute, Code.CUBLAS_GEMM_DEFAULT)
        else:
            cublas.cublasGemmStridedBatchedEx(
                *head, *a, *b, zero, *c, self.batch, compute, Code.CUBLAS_GEMM_DEFAULT
            )


@functools.cache
def _dnn() -> int:
    handle = made(cudnn.cudnnCreate)
    cudnn.cudnnSetStream(handle, card().stream)
    return handle


class Geometry(NamedTuple):
    """A convolution on two or three axes, padded alike at both ends. Channels come last in each shape."""

    images: tuple[int, ...]
    filters: tuple[int, ...]  # [outputs, *window, inputs]
    features: tuple[int, ...]
    pads: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    dtype: DType
    allows_tf32: bool


def _channels_second(values: Sequence[int]) -> Any:
    return array(ctypes.c_int, [values[0], values[-1], *values[1:-1]])


@functools.cache
def descriptors(geometry: Geometry) -> tuple[int, int, int, int]:
    """Of the images, the filters, the features and the convolution. They last as long as the process."""
    kind, rank = _DNN_TYPES[geometry.dtype], len(geometry.images)
    images, features = made(cudnn.cudnnCreateTensorDescriptor), made(cudnn.cudnnCreateTensorDescriptor)
    for tensor, shape in ((images, geometry.images), (features, geometry.features)):
        layout = map(_channels_second, (shape, row_major_strides(shape)))
        cudnn.cudnnSetTensorNdDescriptor(tensor, kind, rank, *layout)
    filters, extents = made(cudnn.cudnnCreateFilterDescriptor), _channels_second(geometry.filters)
    cudnn.cudnnSetFilterNdDescriptor(filters, kind, Code.CUDNN_TENSOR_NHWC, rank, extents)
    convolution = made(cudnn.cudnnCreateConvolutionDescriptor)
    steps = (array(ctypes.c_int, each) for each in (geometry.pads, geometry.strides, geometry.dilations))
    sums = Code.CUDNN_DATA_DOUBLE if geometry.dtype is dtypes.float64 else Code.CUDNN_DATA_FLOAT
    cudnn.cudnnSetConvolutionNdDescriptor(convolution, rank - 2, *steps, Code.CUDNN_CROSS_CORRELATION, sums)
    if geometry.dtype in dtypes.HALVES:
        cudnn.cudnnSetConvolutionMathType(convolution, Code.CUDNN_TENSOR_OP_MATH)
    elif geometry.dtype is dtypes.float32 and not geometry.allows_tf32:
        cudnn.cudnnSetConvolutionMathType(convolution, Code.CUDNN_FMA_MATH)
    return images, filters, features, convolution


@dataclass(frozen=True)
class Convolution(LibraryCall):
    """`direction` is Forward, BackwardData or BackwardFilter, and the operands are in cuDNN's order."""

    name = "cuDNN"
    direction: str
    dtype: DType
    described: tuple[int, int, int, int]  # the two operands, the convolution and the result
    algorithm: int
    scratch_bytes: int

    def __call__(self, addresses: Sequence[int]) -> None:
        (first, second, convolution, result), (one, zero) = self.described, _factors(self.dtype)
        scratch = addresses[3] if self.scratch_bytes else None
        operands = first, addresses[0], second, addresses[1]
        getattr(cudnn, f"cudnnConvolution{self.direction}")(
            _dnn(),
            one,
            *operands,
            convolution,
            self.algorithm,
            scratch,
            self.scratch_bytes,
            zero,
            result,
            addresses[2],
        )


@functools.cache
def choose_convolution(direction: str, geometry: Geometry) -> Convolution | None:
    """With the best algorithm that works, and gives the same bits on every run; None if there is none."""
    handle, found = _dnn(), (Algorithm * 16)()
    with contextlib.suppress(errors.InternalError):
        images, filters, features, convolution = descriptors(geometry)
        x, w, y = zip((images, filters, features), map(math.prod, geometry[:3]), strict=True)
        tensors = {"Forward": (x, w, y), "BackwardData": (w, y, x), "BackwardFilter": (x, y, w)}[direction]
        (first, second, result), sizes = zip(*tensors, strict=True)
        described, nbytes = (first, second, convolution, result), [n * geometry.dtype.size for n in sizes]
        count = ctypes.c_int()
        ranking = getattr(cudnn, f"cudnnGetConvolution{direction}Algorithm_v7")
        ranking(handle, *described, len(found), ctypes.byref(count), found)
        for each in found[: count.value]:
            if each.status == 0 and each.determinism == Code.CUDNN_DETERMINISTIC:
                with contextlib.suppress(errors.InternalError):  # it may not suit our kind of arithmetic
                    measure = getattr(cudnn, f"cudnnGetConvolution{direction}WorkspaceSize")
                    size = answer(measure, handle, *described, each.algo, kind=ctypes.c_size_t)
                    if size <= _MOST_DNN_WORKSPACE:
                        call = Convolution(direction, geometry.dtype, described, each.algo, size)
                        rehearse(call, (*nbytes, size) if size else tuple(nbytes))
                        return call
    return None
