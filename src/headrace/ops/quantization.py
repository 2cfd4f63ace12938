"""Fake quantization: floats rounded to the values that an integer type could stand for."""

from __future__ import annotations

from typing import Any, NamedTuple

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op
from headrace.core.shape import Shape, compatible
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, comparison, extents, shapes, unary

_ARGUMENTS = "(inputs: float32, min: float32, max: float32) -> outputs: float32"
_ATTRS = {"num_bits": 8, "narrow_range": False}
FakeQuantWithMinMaxVars = Op(f"FakeQuantWithMinMaxVars{_ARGUMENTS}", attrs=_ATTRS)
FakeQuantWithMinMaxVarsPerChannel = Op(f"FakeQuantWithMinMaxVarsPerChannel{_ARGUMENTS}", attrs=_ATTRS)
_RANGE = {"min": -6.0, "max": 6.0, **_ATTRS}
FakeQuantWithMinMaxArgs = Op("FakeQuantWithMinMaxArgs(inputs: float32) -> outputs: float32", attrs=_RANGE)


def _check(limits: tuple[Tensor, Tensor], wanted: Shape, num_bits: int) -> None:
    if not 2 <= num_bits <= 16:
        raise Invalid(f"num_bits must be from 2 to 16, not {num_bits}.")
    if not all(compatible(limit._shape, wanted) for limit in limits):
        raise Invalid(
            f"`min` and `max` must have shape {wanted}, not {limits[0].shape} and {limits[1].shape}."
        )


@FakeQuantWithMinMaxVars.shape
def _shape(inputs: Tensor, low: Tensor, high: Tensor, num_bits: int, narrow_range: bool) -> Shape:
    _check((low, high), (), num_bits)
    return inputs._shape


@FakeQuantWithMinMaxVarsPerChannel.shape
def _per_channel_shape(inputs: Tensor, low: Tensor, high: Tensor, num_bits: int, narrow_range: bool) -> Shape:
    _check((low, high), (None,) if inputs._shape is None else inputs._shape[-1:], num_bits)
    return inputs._shape


def _grid(low: Tensor, high: Tensor, num_bits: int, narrow_range: bool) -> tuple[Tensor, ...]:
    """The lowest and highest level, moved so that zero is one; the levels per unit; and their spacing."""
    first, last = float(narrow_range), 2.0**num_bits - 1
    step, density = (high - low) / (last - first), (last - first) / (high - low)
    zero = unary.floor(arithmetic.clip_by_value(first - low / step, first, last) + 0.5)
    return (first - zero) * step, (last - zero) * step, density, step


def _is_unset(low: Tensor, high: Tensor) -> Tensor:
    return comparison.equal(low, 0.0) & comparison.equal(high, 0.0)


@FakeQuantWithMinMaxVars.composite
@FakeQuantWithMinMaxVarsPerChannel.composite
def _quantize(inputs: Tensor, low: Tensor, high: Tensor, **attrs: Any) -> Tensor:
    lowest, highest, density, step = _grid(low, high, **attrs)
    above_lowest = arithmetic.maximum(arithmetic.minimum(inputs, highest), lowest) - lowest
    levels = unary.floor(above_lowest * density - unary.floor(0.5 - lowest * density) + 0.5)
    return comparison.SelectV2(_is_unset(low, high), 0.0, levels * step)


@FakeQuantWithMinMaxVars.gradient
@FakeQuantWithMinMaxVarsPerChannel.gradient
def _straight_through(call: Call, cotangent: Tensor) -> list[Tensor]:
    return _cotangents(cotangent, *call.inputs, **call.attrs)


def _cotangents(*tensors: Any, **attrs: Any) -> list[Tensor]:
    cotangent, inputs, low, high = (convert_to_tensor(each, dtypes.float32) for each in tensors)
    lowest, highest, _, _ = _grid(low, high, **attrs)
    below, above = inputs < lowest, inputs > highest  # both false if the range is unset, as its ends are NaN
    return [
        comparison.SelectV2(below | above, 0.0, cotangent),
        arithmetic.unbroadcast(comparison.SelectV2(below, cotangent, 0.0), low),
        arithmetic.unbroadcast(comparison.SelectV2(above, cotangent, 0.0), high),
    ]


@FakeQuantWithMinMaxArgs.composite
def _quantize_to_range(inputs: Tensor, min: float, max: float, **attrs: Any) -> Tensor:
    if not min < max:
        raise extents.fails_when_run(f"`min` must be less than `max`, but they are {min} and {max}.")
    return FakeQuantWithMinMaxVars(inputs, min, max, **attrs)


def fake_quant_with_min_max_args(
    inputs: Any,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Tensor:
    """`fake_quant_with_min_max_vars` with a fixed range."""
    return FakeQuantWithMinMaxArgs(
        inputs, min=float(min), max=float(max), num_bits=num_bits, narrow_range=narrow_range, name=name
    )


def fake_quant_with_min_max_vars(
    inputs: Any, min: Any, max: Any, num_bits: int = 8, narrow_range: bool = False, name: str | None = None
) -> Tensor:
    """`inputs` clipped to about [min, max] and rounded to 2**num_bits levels. Gradients pass the rounding."""
    return FakeQuantWithMinMaxVars(inputs, min, max, num_bits=num_bits, narrow_range=narrow_range, name=name)


def fake_quant_with_min_max_vars_per_channel(
    inputs: Any, min: Any, max: Any, num_bits: int = 8, narrow_range: bool = False, name: str | None = None
) -> Tensor:
    """`fake_quant_with_min_max_vars` with a range for each index of the last axis."""
    return FakeQuantWithMinMaxVarsPerChannel(
        inputs, min, max, num_bits=num_bits, narrow_range=narrow_range, name=name
    )


def fake_quant_with_min_max_args_gradient(
    gradients: Any,
    inputs: Any,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> Tensor:
    """`gradients` where `inputs` are within the range, and zero elsewhere."""
    return fake_quant_with_min_max_vars_gradient(gradients, inputs, min, max, num_bits, narrow_range, name)[0]


class RangeGradients(NamedTuple):
    """The gradients of fake quantization's three inputs."""

    backprops_wrt_input: Tensor
    backprop_wrt_min: Tensor
    backprop_wrt_max: Tensor


def fake_quant_with_min_max_vars_gradient(
    gradients: Any,
    inputs: Any,
    min: Any,
    max: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> RangeGradients:
    """`gradients` where `inputs` are within the range, and their sums where they are below and above it."""
    within, below, above = _cotangents(
        gradients, inputs, min, max, num_bits=num_bits, narrow_range=narrow_range
    )
    return RangeGradients(shapes.identity(within, name), below, above)


def fake_quant_with_min_max_vars_per_channel_gradient(
    gradients: Any,
    inputs: Any,
    min: Any,
    max: Any,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: str | None = None,
) -> RangeGradients:
    """`fake_quant_with_min_max_vars_gradient` with a range for each index of the last axis."""
    return fake_quant_with_min_max_vars_gradient(gradients, inputs, min, max, num_bits, narrow_range, name)
