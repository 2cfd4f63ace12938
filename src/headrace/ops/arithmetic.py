"""Elementwise arithmetic on two or more tensors, and clipping."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from headrace.core import dispatch, dtypes
from headrace.core.context import OPERATORS
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import FLOATS, INDEX, INEXACT, NUMERIC, REAL, SIGNED
from headrace.core.errors import Invalid, NotKnown
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.op import Call, Op, Weight
from headrace.core.shape import Shape, compatible, generalize, is_static, merge
from headrace.core.static import static_value
from headrace.core.tensor import Array, Handle, Tensor, boxed
from headrace.ops import casts, comparison, creation, norms, reductions, shapes, unary
from headrace.ops.elementwise import Cotangents, binary_op, broadcast_shape, elementwise_op, widened


def _is_integer(array: Array) -> bool:
    return array.dtype.kind in "iu"


def _divisor(y: Array) -> Array:
    if _is_integer(y) and not y.all():
        raise Invalid("integer division by zero.")
    return y


def _floor_divide(x: Array, y: Array) -> Any:
    return np.floor_divide(x, _divisor(y)) if _is_integer(x) else np.floor(x / y)


def _truncate_divide(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, _divisor(y))) // y if _is_integer(x) else np.trunc(x / y)


def _squared_difference(x: Array, y: Array) -> Any:
    difference = x - y
    return difference * (difference.conjugate() if x.dtype.kind == "c" else difference)


Add = binary_op("Add", NUMERIC | {dtypes.string}, np.add)
AddV2 = binary_op("AddV2", NUMERIC, np.add)
Sub = binary_op("Sub", NUMERIC, np.subtract)
Mul = binary_op("Mul", NUMERIC, np.multiply)
RealDiv = binary_op("RealDiv", INEXACT, np.true_divide)
Div = binary_op("Div", NUMERIC)
FloorDiv = binary_op("FloorDiv", REAL, _floor_divide, differentiable=False)
TruncateDiv = binary_op("TruncateDiv", REAL, _truncate_divide, differentiable=False)
FloorMod = binary_op("FloorMod", REAL, lambda x, y: np.mod(x, _divisor(y)))
TruncateMod = binary_op("TruncateMod", FLOATS | INDEX, lambda x, y: np.fmod(x, _divisor(y)))
Mod = binary_op("Mod", FLOATS | INDEX)
Pow = binary_op("Pow", INEXACT | SIGNED, np.power)
Maximum = binary_op("Maximum", REAL, np.maximum)
Minimum = binary_op("Minimum", REAL, np.minimum)
SquaredDifference = binary_op("SquaredDifference", INEXACT | INDEX, _squared_difference)
DivNoNan = binary_op("DivNoNan", INEXACT, lambda x, y: np.where(y == 0, 0, x / y))
MulNoNan = binary_op("MulNoNan", INEXACT, lambda x, y: np.where(y == 0, 0, x * y))
Atan2 = elementwise_op("Atan2(y: T, x: T) -> z: T", np.arctan2, T=FLOATS)
ClipByValue = elementwise_op("ClipByValue(t: T, clip_value_min: T, clip_value_max: T) -> output: T", T=REAL)
AddN = Op("AddN(inputs: T[]) -> sum: T", weight=Weight.LIGHT, T=NUMERIC | {dtypes.variant})

Add.composite(lambda x, y: _add_numbers(x, y))
Div.composite(lambda x, y: (TruncateDiv if x.dtype.is_integer else RealDiv)(x, y))
Mod.composite(lambda x, y: TruncateMod(x, y))
DivNoNan.composite(lambda x, y: comparison.SelectV2(comparison.Equal(y, 0.0), 0.0, x / y))
MulNoNan.composite(lambda x, y: comparison.SelectV2(comparison.Equal(y, 0.0), 0.0, x * y))
ClipByValue.composite(lambda t, low, high: Maximum(Minimum(t, high), low))


def _add_numbers(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype is dtypes.string:
        raise NotKnown("Strings are joined by the kernel alone.")
    return AddV2(x, y)


@SquaredDifference.composite
def _squared_difference_body(x: Tensor, y: Tensor) -> Tensor:
    difference = x - y
    return difference * casts.conj(difference)


BroadcastGradientArgs = Op(
    "BroadcastGradientArgs(s0: T, s1: T) -> r0: T, r1: T", differentiable=False, T=INDEX
)
BroadcastGradientArgs.shape(lambda s0, s1: [(None,), (None,)])


@BroadcastGradientArgs.kernel
def _broadcast_axes(s0: Array, s1: Array) -> list[list[int]]:
    if s0.tolist() == s1.tolist():
        return [[], []]
    rank = len(np.broadcast_shapes(tuple(s0), tuple(s1)))
    padded = [[1] * (rank - len(shape)) + shape.tolist() for shape in (s0, s1)]
    return [[axis for axis, size in enumerate(shape) if size == 1] for shape in padded]


def _stretched_axes(result: Shape, own: Shape, other: Shape) -> list[int] | None:
    """The axes of `result` along which `own` was broadcast, or None if only a run can tell."""
    if result is None or own is None:
        return None
    axes = list(range(len(result) - len(own)))
    for axis in range(-len(own), 0):
        if result[axis] == 1 or (other is not None and (axis < -len(other) or other[axis] == 1)):
            continue
        if own[axis] is None:
            return None
        if own[axis] == 1:
            axes.append(len(result) + axis)
    return axes


def unbroadcast(cotangent: Tensor, like: Tensor, other: Tensor | None = None) -> Tensor:
    """Sum `cotangent` down to the shape of `like`.

    `other` is what `like` was broadcast against. It may spare the run-time work of unknown extents.
    """
    own, result = like._shape, cotangent._shape
    against = None if other is None else other._shape
    if (own == result and is_static(own)) or like is other or against == ():
        return cotangent
    axes = _stretched_axes(result, own, against)
    if axes is None or own is None or result is None:
        shape = shapes.shape_of(like)
        stretched = BroadcastGradientArgs(shape, shapes.shape_of(cotangent))[0]
        return shapes.reshape(reductions.Sum(cotangent, stretched), shape)
    added = len(result) - len(own)
    if not axes:
        return cotangent
    if len(axes) == added:
        return reductions.reduce_sum(cotangent, axes)
    total = reductions.reduce_sum(cotangent, axes, keepdims=True)
    return shapes.squeeze(total, axes[:added]) if added else total


def both_cotangents(call: Call, first: Callable[[], Tensor], second: Callable[[], Tensor]) -> Cotangents:
    """A binary op's cotangents, from functions that give each at the result's shape, if it is needed."""
    x, y = call.inputs
    return [
        unbroadcast(first(), x, y) if call.needs[0] else None,
        unbroadcast(second(), y, x) if call.needs[1] else None,
    ]


def _conjugates(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    return [casts.conj(tensor) for tensor in tensors] if tensors[0].dtype.is_complex else tensors


@Add.gradient
@AddV2.gradient
def _add_gradient(call: Call, grad: Tensor) -> Cotangents:
    return both_cotangents(call, lambda: grad, lambda: grad)


@Sub.gradient
def _sub_gradient(call: Call, grad: Tensor) -> Cotangents:
    for_x, for_y = _add_gradient(call, grad)
    return [for_x, None if for_y is None else -for_y]


@Mul.gradient
def _mul_gradient(call: Call, grad: Tensor) -> Cotangents:
    x, y = _conjugates(call.inputs)
    return both_cotangents(call, lambda: grad * y, lambda: grad * x)


@RealDiv.gradient
def _real_div_gradient(call: Call, grad: Tensor) -> Cotangents:
    y, quotient = _conjugates([call.inputs[1], call.outputs[0]])
    return both_cotangents(call, lambda: grad / y, lambda: grad * (-quotient / y))


@DivNoNan.gradient
def _div_no_nan_gradient(call: Call, grad: Tensor) -> Cotangents:
    y, quotient = _conjugates([call.inputs[1], call.outputs[0]])
    return both_cotangents(call, lambda: DivNoNan(grad, y), lambda: grad * DivNoNan(-quotient, y))


@MulNoNan.gradient
def _mul_no_nan_gradient(call: Call, grad: Tensor) -> Cotangents:
    x, y = _conjugates(call.inputs)
    return both_cotangents(call, lambda: MulNoNan(grad, y), lambda: MulNoNan(x, grad))


@FloorMod.gradient
@TruncateMod.gradient
def _mod_gradient(call: Call, grad: Tensor) -> Cotangents:
    divide = FloorDiv if call.op is FloorMod else TruncateDiv
    return both_cotangents(call, lambda: grad, lambda: grad * -divide(*call.inputs))


@Pow.gradient
def _pow_gradient(call: Call, grad: Tensor) -> Cotangents:
    x, y, power = _conjugates([*call.inputs, *call.outputs])

    def for_base() -> Tensor:
        base, exponent = x, static_value(y)
        if exponent is None or not exponent.all():  # x ** 0 is flat, also at zero
            base = comparison.SelectV2(comparison.Equal(x, 0.0) & comparison.Equal(y, 0.0), 1.0, x)
        return grad * y * Pow(base, y - 1.0)

    def for_exponent() -> Tensor:
        has_log = comparison.NotEqual(x, 0.0) if x.dtype.is_complex else x > 0.0
        return grad * power * unary.Log(comparison.SelectV2(has_log, x, 1.0))

    return both_cotangents(call, for_base, for_exponent)


@Maximum.gradient
@Minimum.gradient
def _extremum_gradient(call: Call, grad: Tensor) -> Cotangents:
    x, y = call.inputs
    first_wins = x >= y if call.op is Maximum else x <= y
    return both_cotangents(
        call,
        lambda: comparison.SelectV2(first_wins, grad, 0.0),
        lambda: comparison.SelectV2(first_wins, 0.0, grad),
    )


@SquaredDifference.gradient
def _squared_difference_gradient(call: Call, grad: Tensor) -> Cotangents:
    x, y = call.inputs
    return _sub_gradient(call, 2.0 * grad * (x - y))


@Atan2.gradient
def _atan2_gradient(call: Call, grad: Tensor) -> Cotangents:
    y, x = call.inputs
    scaled = grad / (x * x + y * y)
    return both_cotangents(call, lambda: x * scaled, lambda: -y * scaled)


@AddN.shape
def _add_n_shape(*terms: Tensor) -> Shape | Handle:
    shape = terms[0]._shape
    for term in terms[1:]:
        if not compatible(shape, term._shape):
            raise Invalid(f"all terms must have one shape, but there are {shape} and {term._shape}.")
        shape = merge(shape, term._shape)
    if terms[0].dtype is not dtypes.variant:
        return shape
    handles = [term.handle_data for term in terms if term.handle_data is not None]
    if not handles:
        return shape
    return handles[0]._replace(shape=functools.reduce(generalize, [handle.shape for handle in handles]))


@AddN.kernel
def _add_n_kernel(*terms: Array) -> Any:
    if terms[0].dtype == object:
        return boxed(functools.reduce(operator.add, [term[()] for term in terms]))
    return functools.reduce(np.add, map(widened, terms))


@AddN.composite
def _add_n_body(*terms: Tensor) -> Tensor:
    if terms[0].dtype is dtypes.variant:
        raise NotKnown("Variants are added by the kernel alone.")
    return casts.cast(functools.reduce(AddV2, map(casts.widen, terms)), terms[0].dtype)


AddN.gradient(lambda call, grad: [grad] * len(call.inputs))


def operands(x: Any, y: Any) -> Sequence[Tensor]:
    """Two values as tensors. A plain value takes the dtype of the other."""
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return x, y
    return Add.signature.convert((x, y))


def add(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x + y`, which joins strings."""
    try:
        if not isinstance(x, Tensor):
            x, y = operands(x, y)
        elif not isinstance(y, Tensor):
            y = convert_to_tensor(y, dtype_hint=x.dtype)
    except dispatch.NotDenseError as error:
        return error.redirect(add, (x, y), {})
    return (Add if x.dtype is dtypes.string else AddV2)(x, y, name=name or "add")


def subtract(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x - y`."""
    return Sub(x, y, name=name or "sub")


def multiply(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x * y`, element by element."""
    return Mul(x, y, name=name or "mul")


def _inexact_operands(x: Any, y: Any) -> Sequence[Tensor]:
    x, y = operands(x, y)
    if x.dtype is not y.dtype:
        raise TypeError(
            f"Both sides of a division must have one dtype, but they are {x.dtype.name} and {y.dtype.name}. "
            "Convert one with tf.cast."
        )
    if not x.dtype.is_integer:
        return x, y
    dtype = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
    return casts.cast(x, dtype), casts.cast(y, dtype)


def truediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y`. Integers of up to 16 bits give float32, and wider ones float64."""
    try:
        return RealDiv(*_inexact_operands(x, y), name=name or "truediv")
    except dispatch.NotDenseError as error:
        return error.redirect(truediv, (x, y), {})


def divide(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y`, as `truediv`."""
    return truediv(x, y, name)


def realdiv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y`, for floating-point and complex dtypes only."""
    return RealDiv(x, y, name=name)


@dispatch.elementwise("x", "y")
def divide_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y`, but 0 where `y` is 0."""
    return DivNoNan(*_inexact_operands(x, y), name=name)


def multiply_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x * y`, but 0 where `y` is 0, whatever `x` is."""
    return MulNoNan(x, y, name=name)


def floordiv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y` rounded down."""
    return FloorDiv(x, y, name=name or "floordiv")


def floormod(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The remainder of `floordiv`, which has the sign of `y`."""
    return FloorMod(x, y, name=name)


def truncatediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y` rounded toward zero."""
    return TruncateDiv(x, y, name=name)


def truncatemod(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The remainder of `truncatediv`, which has the sign of `x`."""
    return TruncateMod(x, y, name=name)


def pow(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x` to the power `y`."""
    return Pow(x, y, name=name)


def maximum(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The larger of each pair, or NaN if either is.

    >>> tf.maximum([-2.0, 5.0], 0.0).numpy()
    array([0., 5.], dtype=float32)
    """
    return Maximum(x, y, name=name)


def minimum(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The smaller of each pair, or NaN if either is."""
    return Minimum(x, y, name=name)


def squared_difference(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The squared magnitude of `x - y`."""
    return SquaredDifference(x, y, name=name)


def atan2(y: Any, x: Any, name: str | None = None) -> Tensor:
    """The angle of the point `(x, y)`, from -pi to pi."""
    return Atan2(y, x, name=name)


def add_n(inputs: Iterable[Any], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape. `IndexedSlices` are made dense."""
    terms = list(inputs) if isinstance(inputs, Iterable) else []
    if not terms:
        raise ValueError(f"tf.add_n needs a list of at least one tensor, not {inputs!r}.")
    return AddN(*terms, name=name)


def accumulate_n(
    inputs: Sequence[Any], shape: Any = None, tensor_dtype: Any = None, name: str | None = None
) -> Tensor:
    """`add_n`, checked against a shape and a dtype if they are given."""
    total = add_n(inputs, name)
    if tensor_dtype is not None and total.dtype != tensor_dtype:
        raise TypeError(f"`tensor_dtype` is {tensor_dtype!r}, but the inputs are {total.dtype.name}.")
    total.set_shape(shape)
    return total


def map_values(function: Callable[[Tensor], Tensor], x: Any) -> Any:
    """`function` of a tensor, or of the values of a ragged or sparse one or `IndexedSlices`."""
    if isinstance(x, IndexedSlices):
        return IndexedSlices(function(convert_to_tensor(x.values)), x.indices, x.dense_shape)
    if isinstance(x, dispatch.NotDense):
        return x._map_values(function)
    return function(convert_to_tensor(x))


def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Any:
    """A scalar times a tensor or `IndexedSlices`."""

    def scale(values: Tensor) -> Tensor:
        factor = convert_to_tensor(scalar, values.dtype)
        if factor._shape != ():
            raise ValueError(f"`scalar` must have rank 0, not the shape {factor.shape}. Use tf.multiply.")
        return Mul(factor, values, name=name)

    return map_values(scale, x)


def polyval(coeffs: list[Any], x: Any, name: str | None = None) -> Tensor:
    """The polynomial with coefficients `coeffs`, highest power first, at `x`."""
    if not isinstance(coeffs, list):
        raise ValueError(f"`coeffs` must be a list, not a {type(coeffs).__name__}.")
    x = convert_to_tensor(x)
    if not coeffs:
        return creation.zeros_like(x, name=name)
    value = convert_to_tensor(coeffs[0], dtype_hint=x.dtype)
    for coefficient in coeffs[1:]:
        value = add(coefficient, value * x, name)
    return value


def _check_not_broadcast(values: Tensor, bound: Tensor, what: str) -> None:
    try:
        fits = compatible(values._shape, broadcast_shape(values, bound))
    except Invalid:
        return  # the op that combines them says so
    if not fits:
        raise ValueError(
            f"`{what}` of shape {bound.shape} is larger than the tensor, of shape {values.shape}."
        )


def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    """`t` held between two bounds."""

    def clip(values: Tensor) -> Tensor:
        _, low, high = ClipByValue.signature.convert((values, clip_value_min, clip_value_max))
        _check_not_broadcast(values, low, "clip_value_min")
        _check_not_broadcast(values, high, "clip_value_max")
        return Maximum(Minimum(values, high), low, name=name or "clip_by_value")

    return map_values(clip, t)


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    """`t` scaled down so that its Euclidean norm over `axes` is at most `clip_norm`."""

    def clip(values: Tensor) -> Tensor:
        _, limit = operands(values, clip_norm)
        _check_not_broadcast(values, limit, "clip_norm")
        norm = reductions.reduce_euclidean_norm(values, axes, keepdims=True)
        return RealDiv(values * limit, Maximum(norm, limit), name=name or "clip_by_norm")

    return map_values(clip, t)


def clip_by_global_norm(
    t_list: Sequence[Any], clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Any], Tensor]:
    """All tensors scaled by one factor so that their joint norm is at most `clip_norm`, and that norm.

    None passes through. If the norm is not finite, every result is NaN.
    """
    norms.require_sequence(t_list)
    norm, limit = operands(norms.global_norm(t_list, name) if use_norm is None else use_norm, clip_norm)
    scale = limit * Minimum(1.0 / norm, 1.0 / limit) + (norm - norm)

    def clip(values: Tensor) -> Tensor:
        return values * casts.cast(scale, values.dtype)

    return [None if t is None else map_values(clip, t) for t in t_list], norm


OPERATORS.update(
    add=add, sub=subtract, mul=multiply, truediv=truediv, floordiv=floordiv, mod=floormod, pow=pow
)
