"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dispatch, dtypes
from headrace.core.context import OPERATORS
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import NUMERIC, REAL, DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Call, Op, Weight
from headrace.core.shape import Shape, compatible, merge
from headrace.core.static import get_static_value, require_rank
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, casts, creation, gather, joining, reductions, shapes
from headrace.ops.elementwise import Cotangents, widened

# The `grad_*` attributes only tell TensorFlow's own compiler which precision it may use.
_BATCH_ATTRS = {"adj_x": False, "adj_y": False, "grad_x": False, "grad_y": False}

MatMul = Op(
    "MatMul(a: T, b: T) -> product: T",
    attrs={"transpose_a": False, "transpose_b": False, "grad_a": False, "grad_b": False},
    kernel_validates=True,
    T=NUMERIC,
    weight=Weight.HEAVY,
)
BatchMatMulV2 = Op(
    "BatchMatMulV2(x: T, y: T) -> output: T",
    attrs=_BATCH_ATTRS,
    kernel_validates=True,
    T=NUMERIC,
    weight=Weight.HEAVY,
)
BatchMatMulV3 = Op(
    "BatchMatMulV3(x: Ta, y: Tb) -> output: Tout",
    attrs={"Tout": REQUIRED, **_BATCH_ATTRS},
    Ta=NUMERIC,
    Tb=NUMERIC,
    Tout=NUMERIC,
)
Cross = Op("Cross(a: T, b: T) -> product: T", T=REAL)


def _rows_and_columns(shape: Shape, transposed: bool) -> tuple[int | None, int | None]:
    if shape is None:
        return None, None
    if len(shape) < 2:
        raise Invalid(f"an operand of shape {shape} is not a matrix. For a vector, use tf.linalg.matvec.")
    return (shape[-1], shape[-2]) if transposed else (shape[-2], shape[-1])


def _product_shape(a: Shape, b: Shape, transpose_a: bool, transpose_b: bool) -> tuple[int | None, ...]:
    rows, inner_a = _rows_and_columns(a, transpose_a)
    inner_b, columns = _rows_and_columns(b, transpose_b)
    if not compatible((inner_a,), (inner_b,)):
        raise Invalid(
            f"the first matrix has {inner_a} columns but the second has {inner_b} rows, and these must be "
            "equal. Is a transpose missing?"
        )
    return rows, columns


@MatMul.shape
def _matmul_shape(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, **hints: bool) -> Shape:
    if any(len(x._shape or ()) > 2 for x in (a, b)):
        raise Invalid("both operands must have rank 2.")
    return _product_shape(a._shape, b._shape, transpose_a, transpose_b)


@BatchMatMulV3.shape
@BatchMatMulV2.shape
def _batch_matmul_shape(x: Tensor, y: Tensor, adj_x: bool, adj_y: bool, **others: Any) -> Shape:
    matrix = _product_shape(x._shape, y._shape, adj_x, adj_y)
    if x._shape is None or y._shape is None:
        return None
    return (shapes.broadcast_shapes(x._shape[:-2], y._shape[:-2]) or ()) + matrix


def _dense(x: Array) -> Array:
    """`x` in a dtype and layout that BLAS takes. NumPy falls back on plain loops for any other."""
    x = widened(x)
    return x if x.flags.forc or x.mT.flags.c_contiguous else np.ascontiguousarray(x)


@MatMul.kernel
def _matmul_kernel(a: Array, b: Array, transpose_a: bool, transpose_b: bool, **hints: bool) -> Array:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("both operands must have rank 2.")
    return _dense(a.T if transpose_a else a) @ _dense(b.T if transpose_b else b)


def _adjoint_array(x: Array) -> Array:
    return (x.conjugate() if x.dtype.kind == "c" else x).mT


@BatchMatMulV2.kernel
def _batch_matmul_kernel(x: Array, y: Array, adj_x: bool, adj_y: bool, **hints: bool) -> Array:
    if x.ndim < 2 or y.ndim < 2:
        raise ValueError("both operands must have rank 2 or more.")
    x, y = _adjoint_array(x) if adj_x else x, _adjoint_array(y) if adj_y else y
    if y.ndim > 2:
        return np.ascontiguousarray(widened(x)) @ _dense(np.ascontiguousarray(y))
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])  # one large product beats many small ones
    return (_dense(rows) @ _dense(y)).reshape(*x.shape[:-1], y.shape[1])


@BatchMatMulV3.composite
def _mixed_matmul_body(x: Tensor, y: Tensor, Tout: DType, **attrs: Any) -> Tensor:
    return BatchMatMulV2(casts.cast(x, Tout), casts.cast(y, Tout), **attrs)


@MatMul.gradient
def _matmul_gradient(call: Call, grad: Tensor) -> Cotangents:
    a, b = map(casts.conj, call.inputs)
    flip_a, flip_b = call.attrs["transpose_a"], call.attrs["transpose_b"]
    for_a = for_b = None
    if call.needs[0] and flip_a:
        for_a = MatMul(b, grad, transpose_a=flip_b, transpose_b=True)
    elif call.needs[0]:
        for_a = MatMul(grad, b, transpose_b=not flip_b)
    if call.needs[1] and flip_b:
        for_b = MatMul(grad, a, transpose_a=True, transpose_b=flip_a)
    elif call.needs[1]:
        for_b = MatMul(a, grad, transpose_a=not flip_a)
    return [for_a, for_b]


def _all_rows(x: Tensor) -> Tensor:
    """The rows of a batch of matrices, as one matrix."""
    *batch, columns = shapes.dims(x)
    return shapes.reshape(x, [math.prod(batch), columns])


@BatchMatMulV2.gradient
def _batch_matmul_gradient(call: Call, grad: Tensor) -> Cotangents:
    x, y = call.inputs
    adj_x, adj_y = call.attrs["adj_x"], call.attrs["adj_y"]
    for_x = for_y = None
    if call.needs[0]:
        if adj_x:
            for_x = BatchMatMulV2(y, grad, adj_x=adj_y, adj_y=True)
        else:
            for_x = BatchMatMulV2(grad, y, adj_y=not adj_y)
        for_x = for_x if y.ndim == 2 else arithmetic.unbroadcast(for_x, x)
    if call.needs[1] and y.ndim == 2 and not adj_x and x.ndim and grad.ndim:
        # A matrix that the whole batch shares: the sum over the batch is part of one product.
        left, right = (grad, x) if adj_y else (x, grad)
        for_y = MatMul(casts.conj(_all_rows(left)), _all_rows(right), transpose_a=True)
    elif call.needs[1]:
        if adj_y:
            for_y = BatchMatMulV2(grad, x, adj_x=True, adj_y=adj_x)
        else:
            for_y = BatchMatMulV2(x, grad, adj_x=not adj_x)
        for_y = for_y if x.ndim == 2 else arithmetic.unbroadcast(for_y, y)
    return [for_x, for_y]


@dispatch.overloadable
def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """The matrix product over the last two axes; the others broadcast.

    `a_is_sparse`, `b_is_sparse`, `grad_a` and `grad_b` are tuning hints, and change nothing.

    >>> tf.matmul([[1, 2], [3, 4]], [[1, 10]], transpose_b=True).numpy()
    array([[21],
           [43]], dtype=int32)
    """
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("An operand of tf.matmul can be transposed or adjoint, but not both.")
    a, b = arithmetic.operands(a, b)
    shape_a, shape_b = a._shape, b._shape
    for shape in (shape_a, shape_b):
        if shape is not None and len(shape) < 2:
            problem = f"an operand of shape {shape} is not a matrix. For a vector, use tf.linalg.matvec."
            raise MatMul.failure(ValueError, problem, [a, b])
    flip_a, flip_b = bool(transpose_a or adjoint_a), bool(transpose_b or adjoint_b)
    dtype = None if output_type is None else as_dtype(output_type)
    is_mixed = dtype is not None and (a.dtype is not dtype or b.dtype is not dtype)
    if not is_mixed and shape_a is not None and shape_b is not None and len(shape_a) == len(shape_b) == 2:
        a, b = casts.conj(a) if adjoint_a else a, casts.conj(b) if adjoint_b else b
        return MatMul(a, b, transpose_a=flip_a, transpose_b=flip_b, name=name)
    a, b = casts.conj(a) if transpose_a else a, casts.conj(b) if transpose_b else b
    if is_mixed:
        return BatchMatMulV3(a, b, Tout=dtype, adj_x=flip_a, adj_y=flip_b, name=name)
    return BatchMatMulV2(a, b, adj_x=flip_a, adj_y=flip_b, name=name)


def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The matrices `a` times the vectors `b`."""
    a, b = arithmetic.operands(a, b)
    column = matmul(a, shapes.expand_dims(b, -1), transpose_a=transpose_a, adjoint_a=adjoint_a)
    return shapes.squeeze(column, [-1], name=name)


def _contracted_axes(a: Tensor, axes: Any) -> tuple[Any, Any]:
    """The axes of each operand: lists of ints where they are known, else tensors."""
    known = get_static_value(axes)
    if isinstance(known, int | np.integer):
        if known < 0 or (a.ndim is not None and known > a.ndim):
            raise ValueError(f"`axes` must lie between 0 and the rank of `a`, {a.ndim}, but is {known}.")
        return list(range(-known, 0)), list(range(known))
    if known is None:
        return axes[0], axes[1]
    if len(known) != 2:
        raise ValueError(f"`axes` must be a number or a pair, with the axes of each operand, not {axes!r}.")
    values = [get_static_value(side) for side in known]
    if any(value is None for value in values):
        return known[0], known[1]
    first, second = (np.ravel(value).astype(int).tolist() for value in values)
    if len(first) != len(second):
        raise ValueError(f"Both operands must contract as many axes, but they have {first} and {second}.")
    return first, second


def _as_matrix(x: Tensor, axes: Any, contracted_first: bool) -> tuple[Tensor, Any]:
    """`x` with `axes` merged into one side of a matrix, and the extents of its other axes."""
    if x._shape is None or not isinstance(axes, list):
        return _as_matrix_at_run_time(x, axes, contracted_first)
    rank, sizes = len(x._shape), shapes.dims(x)
    if not all(-rank <= axis < rank for axis in axes):
        raise ValueError(f"The axes {axes} are out of range for an operand of shape {x.shape}.")
    axes = [axis % rank for axis in axes]
    free = [axis for axis in range(rank) if axis not in axes]
    groups = [axes, free] if contracted_first else [free, axes]
    return merge_axes(x, groups), [sizes[axis] for axis in free]


def _as_matrix_at_run_time(x: Tensor, axes: Any, contracted_first: bool) -> tuple[Tensor, Tensor]:
    axes = reductions.axes_from_front(x, convert_to_tensor(axes, dtype_hint=dtypes.int32))
    free = gather.boolean_mask(creation.range(shapes.rank(x)), ~reductions.is_among(x, axes))
    groups = [axes, free] if contracted_first else [free, axes]
    shape = shapes.shape_of(x)
    sizes = [reductions.reduce_prod(gather.gather(shape, group)) for group in groups]
    return shapes.reshape(shapes.transpose(x, joining.concat(groups, 0)), sizes), gather.gather(shape, free)


def _extent_product(sizes: Sequence[Any]) -> Any:
    return sizes[0] if len(sizes) == 1 else math.prod(sizes)


def merge_axes(x: Tensor, groups: Sequence[Sequence[int]]) -> Tensor:
    """`x` with one axis for each group of its own. Steps that would change nothing are left out."""
    order = [axis for group in groups for axis in group]
    moved = x if order == list(range(require_rank(x))) else shapes.transpose(x, order)
    if all(len(group) == 1 for group in groups):
        return moved
    sizes = shapes.dims(x)
    return shapes.reshape(moved, [_extent_product([sizes[axis] for axis in group]) for group in groups])


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """The sum of products over pairs of axes: `a`'s last `axes` and `b`'s first, or two lists of them."""
    a, b = arithmetic.operands(a, b)
    axes_a, axes_b = _contracted_axes(a, axes)
    left, free_a = _as_matrix(a, axes_a, contracted_first=False)
    right, free_b = _as_matrix(b, axes_b, contracted_first=True)
    product = MatMul(left, right)
    if isinstance(free_a, list) and isinstance(free_b, list):
        return shapes.reshape(product, free_a + free_b, name=name)
    sizes = [convert_to_tensor(free, dtypes.int32) for free in (free_a, free_b)]
    return shapes.reshape(product, joining.concat(sizes, 0), name=name)


@Cross.shape
def _cross_shape(a: Tensor, b: Tensor) -> Shape:
    if not compatible(a._shape, b._shape):
        raise Invalid(f"both operands must have one shape, but have {a.shape} and {b.shape}.")
    shape = merge(a._shape, b._shape)
    if shape is not None and (not shape or shape[-1] not in (None, 3)):
        raise Invalid(f"the last axis must have size 3, but the shape is {shape}.")
    return shape


@Cross.composite
def _cross_body(a: Tensor, b: Tensor) -> Tensor:
    (a0, a1, a2), (b0, b1, b2) = joining.unstack(a, 3, axis=-1), joining.unstack(b, 3, axis=-1)
    return joining.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], axis=-1)


Cross.gradient(lambda call, grad: [Cross(call.inputs[1], grad), Cross(grad, call.inputs[0])])


def cross(a: Any, b: Any, name: str | None = None) -> Tensor:
    """The cross products of the 3-vectors along the last axis."""
    return Cross(a, b, name=name)


OPERATORS.update(matmul=matmul)
