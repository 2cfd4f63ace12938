"""How each primitive is applied to many rows at once.

A rule takes the op, the number of rows, a `Rows` for each input, and the attributes. It returns
stacked tensors, or a `Rows` for a result that all rows share.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from headrace.core.errors import NotKnown
from headrace.core.op import OPS, Op, Rule
from headrace.core.shape import is_static
from headrace.core.static import normalize_axis, require_value, static_value
from headrace.core.tensor import Tensor
from headrace.ops import casts, creation, gather, joining, matmul, reductions, shapes
from headrace.transforms.rows import Rows, Unbatchable, broadcast_rows, move_axis, past_rows, prepend

RULES: dict[str, Callable[..., Any]] = {}


def batches(op_names: str) -> Callable[[Rule], Rule]:
    """Register the batching rule of some ops."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_names.split(), rule))
        return rule

    return register


@batches("""
    Neg Abs Sign Sqrt Rsqrt Square Reciprocal Exp Expm1 Log Log1p Tanh Sigmoid Erf Erfc Sin Cos Tan Asin Acos
    Atan Sinh Cosh Asinh Acosh Atanh Floor Ceil Rint Round IsNan IsInf IsFinite LogicalNot Invert Lgamma
    Digamma Real Imag Conj Angle ComplexAbs Complex Relu Relu6 LeakyRelu Elu Selu Softplus Softsign Softmax
    LogSoftmax Add AddV2 Sub Mul RealDiv FloorDiv FloorMod TruncateDiv TruncateMod Pow Maximum Minimum Atan2
    DivNoNan MulNoNan SquaredDifference Xlogy Xdivy Xlog1py Equal NotEqual Less LessEqual Greater GreaterEqual
    LogicalAnd LogicalOr BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift SelectV2 Cast Bitcast Identity
    StopGradient CheckNumerics BatchMatMulV2 MatrixTriangularSolve
""")
def _broadcasting(op: Op, size: Any, *operands: Rows, **attrs: Any) -> Any:
    return op(*broadcast_rows(operands), **attrs)


@batches("""
    AddN TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad ReluGrad Cholesky MatrixInverse MatrixSolve
    MatrixDeterminant LogMatrixDeterminant MatrixSquareRoot MatrixLogarithm Qr Lu TridiagonalSolve
    FFT FFT2D FFT3D IFFT IFFT2D IFFT3D
""")
def _same_shapes(op: Op, size: Any, *operands: Rows, **attrs: Any) -> Any:
    return op(*(operand.stacked(size) for operand in operands), **attrs)


@batches("Sum Mean Prod Max Min All Any ArgMax ArgMin Cumsum Cumprod ReverseV2 ExpandDims")
def _along_axes(op: Op, size: Any, x: Rows, axis: Rows, **attrs: Any) -> Any:
    return op(x.tensor, past_rows(axis), **attrs)


@batches("TopKV2 RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D")
def _along_last_axis(op: Op, size: Any, x: Rows, k: Rows, **attrs: Any) -> Any:
    return op(x.tensor, k.shared(), **attrs)


@batches("MatMul")
def _matmul(op: Op, size: Any, a: Rows, b: Rows, transpose_a: bool, transpose_b: bool, **hints: Any) -> Any:
    return matmul.matmul(a.tensor, b.tensor, transpose_a, transpose_b)


@batches("Shape")
def _shape(op: Op, size: Any, x: Rows, **attrs: Any) -> Rows:
    return Rows(op(x.tensor, **attrs)[1:], False)


@batches("Size")
def _size(op: Op, size: Any, x: Rows, out_type: Any) -> Rows:
    return Rows(reductions.reduce_prod(shapes.shape(x.tensor, out_type)[1:]), False)


@batches("Rank")
def _rank(op: Op, size: Any, x: Rows) -> Rows:
    return Rows(op(x.tensor) - 1, False)


@batches("ZerosLike OnesLike")
def _filled_like(op: Op, size: Any, x: Rows) -> Rows:
    fill = creation.zeros if op.name == "ZerosLike" else creation.ones
    return Rows(fill(shapes.shape_of(x.tensor)[1:], x.tensor.dtype), False)


@batches("Reshape")
def _reshape(op: Op, size: Any, x: Rows, shape: Rows) -> Any:
    extents: Any = shape.shared()
    known, row = static_value(extents), x.row_shape
    if known is not None and is_static(row) and (others := -math.prod(known.flat)) > 0:
        # With no rows, the stack's size would not tell what -1 stands for.
        extents = [math.prod(row) // int(others) if each == -1 else int(each) for each in known.flat]
    return op(x.tensor, prepend(size, extents))


@batches("Transpose ConjugateTranspose")
def _transpose(op: Op, size: Any, x: Rows, order: Rows) -> Any:
    return op(x.tensor, prepend(0, past_rows(order)))


@batches("BroadcastTo")
def _broadcast_to(op: Op, size: Any, x: Rows, shape: Rows) -> Any:
    extents = shape.shared()
    if not is_static(extents._shape):
        raise NotKnown
    return op(x.aligned(math.prod(extents._shape)), prepend(size, extents))


@batches("Tile")
def _tile(op: Op, size: Any, x: Rows, multiples: Rows) -> Any:
    return op(x.tensor, prepend(1, multiples.shared()))


@batches("Pad PadV2 MirrorPad")
def _pad(op: Op, size: Any, x: Rows, paddings: Rows, *value: Rows, **attrs: Any) -> Any:
    widths = joining.concat([creation.zeros([1, 2], paddings.tensor.dtype), paddings.shared()], 0)
    return op(x.tensor, widths, *(each.shared() for each in value), **attrs)


@batches("ConcatV2")
def _concat(op: Op, size: Any, *operands: Rows) -> Any:
    return op(*(operand.stacked(size) for operand in operands[:-1]), past_rows(operands[-1]))


@batches("Pack Unpack")
def _pack(op: Op, size: Any, *operands: Rows, axis: int, **attrs: Any) -> Any:
    return op(*(operand.stacked(size) for operand in operands), axis=axis + (axis >= 0), **attrs)


@batches("Slice")
def _slice(op: Op, size: Any, x: Rows, begin: Rows, extents: Rows) -> Any:
    return op(x.tensor, prepend(0, begin.shared()), prepend(-1, extents.shared()))


def _all_rows(bounds: tuple[Rows, ...], masks: dict[str, Any]) -> tuple[list[Tensor], dict[str, Any]]:
    """A strided slice's begin, end, strides and masks, with `:` put in front."""
    shifted = {name: mask << 1 | (name in ("begin_mask", "end_mask")) for name, mask in masks.items()}
    return [prepend(first, vector.shared()) for first, vector in zip((0, 0, 1), bounds)], shifted


@batches("StridedSlice")
def _strided_slice(op: Op, size: Any, x: Rows, *bounds: Rows, **masks: Any) -> Any:
    begin = bounds[0]
    if begin.varies and begin.tensor.shape[1:] == [1] and masks["shrink_axis_mask"] == 1:  # x[i]
        index = begin.tensor[:, 0]
        extent = shapes.shape(x.tensor, index.dtype)[int(x.varies)]
        index = Rows(OPS["SelectV2"](index < 0, index + extent, index), True)
        return _gather(OPS["GatherV2"], size, x, index, Rows(creation.zeros((), "int32"), False), 0)
    vectors, masks = _all_rows(bounds, masks)
    return op(x.tensor, *vectors, **masks)


@batches("StridedSliceGrad")
def _strided_slice_gradient(op: Op, size: Any, shape: Rows, *operands: Rows, **masks: Any) -> Any:
    vectors, masks = _all_rows(operands[:3], masks)
    return op(prepend(size, shape.shared()), *vectors, operands[3].tensor, **masks)


@batches("TensorStridedSliceUpdate")
def _strided_slice_update(op: Op, size: Any, x: Rows, *operands: Rows, **masks: Any) -> Any:
    vectors, masks = _all_rows(operands[:3], masks)
    whole = x.stacked(size)
    part = Rows(OPS["StridedSlice"](whole, *vectors, **masks), True)
    value = shapes.broadcast_to(operands[3].aligned(part.rank), shapes.shape_of(part.tensor))
    return op(whole, *vectors, value, **masks)


@batches("GatherV2")
def _gather(op: Op, size: Any, params: Rows, indices: Rows, axis: Rows, batch_dims: int) -> Any:
    along = normalize_axis(require_value(axis.shared()), params.rank)
    if batch_dims == 0 and not indices.varies:
        return op(params.tensor, indices.tensor, along + 1)
    if batch_dims == 0 and not params.varies:
        return move_axis(op(params.tensor, indices.tensor, along), along, 0)
    leading = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    return op(params.stacked(size), indices.stacked(size), max(along, leading) + 1, batch_dims=leading + 1)


@batches("ResourceGather")
def _gather_from_variable(op: Op, size: Any, handle: Rows, indices: Rows, **attrs: Any) -> Any:
    if attrs["batch_dims"]:
        raise Unbatchable
    return op(handle.shared(), indices.tensor, **attrs)


def _row_numbers(size: Any, like: Rows) -> Tensor:
    """0, 1, 2 and so on, shaped to broadcast against the rows of `like`."""
    return Rows(casts.cast(creation.range(size), like.tensor.dtype), True).aligned(like.rank)


def _within_rows(size: Any, indices: Rows) -> Tensor:
    """Index vectors into one row, as index vectors into the stack."""
    stacked = indices.stacked(size)
    column = joining.concat([shapes.shape_of(stacked)[:-1], [1]], 0)
    return joining.concat([shapes.broadcast_to(_row_numbers(size, indices), column), stacked], -1)


@batches("GatherNd")
def _gather_nd(op: Op, size: Any, params: Rows, indices: Rows, **attrs: Any) -> Any:
    return op(params.tensor, _within_rows(size, indices) if params.varies else indices.tensor, **attrs)


@batches("TensorScatterUpdate TensorScatterAdd TensorScatterMax TensorScatterMin")
def _scatter(op: Op, size: Any, x: Rows, indices: Rows, updates: Rows, **attrs: Any) -> Any:
    if indices.rank < 2:
        raise Unbatchable
    return op(x.stacked(size), _within_rows(size, indices), updates.stacked(size), **attrs)


@batches("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin")
def _segments(op: Op, size: Any, data: Rows, ids: Rows, num_segments: Rows) -> Any:
    count = num_segments.shared()
    if not ids.varies:
        return move_axis(op(move_axis(data.tensor, 0, ids.rank), ids.tensor, count), 1, 0)
    # Each row gets segments of its own. Negative ids stay dropped, and those too large stay errors.
    wide = Rows(casts.cast(ids.tensor, "int64"), True)
    per_row, select = casts.cast(count, "int64"), OPS["SelectV2"]
    total = per_row * casts.cast(size, "int64")
    spread = select(wide.tensor < per_row, wide.tensor + _row_numbers(size, wide) * per_row, total)
    flat = op(data.stacked(size), select(wide.tensor < 0, wide.tensor, spread), total)
    return shapes.reshape(flat, prepend(size, prepend(count, shapes.shape_of(flat)[1:])))


def _grown(attrs: dict[str, Any], axis: int, size: Any) -> dict[str, Any]:
    """The attributes, with one extent of the result's `shape`, if they give it, made `size` times larger."""
    if "shape" not in attrs:
        return attrs
    if not isinstance(size, int):
        raise NotKnown
    shape = list(attrs["shape"])
    shape[axis] *= size
    return attrs | {"shape": tuple(shape)}


@batches("_Windows _OverlapAdd Multinomial")
def _rows_as_examples(op: Op, size: Any, *operands: Rows, place: int = 0, **attrs: Any) -> Any:
    """Fold the rows of one operand into the op's own batch axis."""
    tensors = [each.stacked(size) if index == place else each.shared() for index, each in enumerate(operands)]
    _, batch, *rest = shapes.dims(tensors[place])
    tensors[place] = shapes.reshape(tensors[place], [size * batch, *rest])
    result = op(*tensors, **_grown(attrs, 0, size))
    return shapes.reshape(result, [size, batch, *shapes.dims(result)[1:]])


@batches("_ConvFilterGrad")
def _rows_as_groups(op: Op, size: Any, *operands: Rows, **attrs: Any) -> Any:
    """Give each row channels of its own, in one grouped convolution."""
    if not all(is_static(operand.tensor._shape) for operand in operands):
        raise NotKnown
    if size == 0:
        raise Unbatchable
    tensors = []
    for operand in operands:
        moved = move_axis(operand.stacked(size), 0, operand.rank - 1)
        tensors.append(shapes.reshape(moved, [*moved.shape[:-2], size * moved.shape[-1]]))
    result = op(*tensors, **_grown(attrs, -1, size))
    *leading, channels = shapes.dims(result)
    return move_axis(shapes.reshape(result, [*leading, size, channels // size]), len(leading), 0)


@batches("_Conv _ConvInputGrad")
def _convolution(op: Op, size: Any, *operands: Rows, **attrs: Any) -> Any:
    images = 0 if op.name == "_Conv" else 1
    if operands[1 - images].varies:
        return _rows_as_groups(op, size, *operands, **attrs)
    return _rows_as_examples(op, size, *operands, place=images, **attrs)


@batches("RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal")
def _random(op: Op, size: Any, shape: Rows, *limits: Rows, **attrs: Any) -> Any:
    return op(prepend(size, shape.shared()), *(limit.shared() for limit in limits), **attrs)


@batches("SparseToDense")
def _to_dense(
    op: Op, size: Any, indices: Rows, shape: Rows, values: Rows, default: Rows, **attrs: Any
) -> Any:
    """Rows with one pattern: find once which value each cell takes, where 0 stands for the default."""
    if values.rank != 1 or default.rank:
        raise Unbatchable
    choices = joining.concat([default.stacked(size)[:, None], values.stacked(size)], 1)
    picks = op(indices.shared(), shape.shared(), creation.range(1, shapes.dims(choices)[1]), 0, **attrs)
    return gather.gather(choices, picks, axis=1)


@batches("Assert")
def _assert(op: Op, size: Any, condition: Rows, *data: Rows, **attrs: Any) -> Any:
    return op(reductions.reduce_all(condition.tensor), *(each.tensor for each in data), **attrs)
