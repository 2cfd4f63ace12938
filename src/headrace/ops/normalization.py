"""Moments, and normalizing by them."""

from __future__ import annotations

from typing import Any

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import FLOATS
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op
from headrace.core.shape import Shape, compatible, merge
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, convolution, creation, extents, gather, reductions, shapes, unary


def moments(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and variance of `x` over `axes`. `shift` is a hint for precision that is not needed."""
    x = convert_to_tensor(x)
    wide = casts.widen(x)
    mean = reductions.reduce_mean(wide, axes, keepdims=True)
    deviations = wide - shapes.stop_gradient(mean)
    # The residual takes out the mean's rounding error, and carries its part in higher derivatives.
    residual = reductions.reduce_mean(deviations, axes, keepdims)
    variance = reductions.reduce_mean(unary.square(deviations), axes, keepdims) - unary.square(residual)
    if not x.dtype.is_complex:
        variance = arithmetic.maximum(variance, 0, name=name)
    if not keepdims:
        mean = shapes.reshape(mean, shapes.shape_of(variance))
    return casts.cast(mean, x.dtype), casts.cast(variance, x.dtype)


def weighted_moments(
    x: Any, axes: Any, frequency_weights: Any, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and variance of `x` over `axes`, where each element counts as often as its weight."""
    x = convert_to_tensor(x)
    wide = casts.widen(x)
    weights = casts.cast(convert_to_tensor(frequency_weights, dtype_hint=wide.dtype), wide.dtype)
    weighted = weights * wide
    total = reductions.reduce_sum(
        shapes.broadcast_to(weights, shapes.shape_of(weighted)), axes, keepdims=True
    )
    mean = arithmetic.divide_no_nan(reductions.reduce_sum(weighted, axes, keepdims=True), total)
    squares = reductions.reduce_sum(weights * unary.square(wide - mean), axes, keepdims=True)
    variance = arithmetic.divide_no_nan(squares, total, name=name)
    if not keepdims:
        # A sum over axes of size 1 drops them, and takes `axes` in every form.
        mean, variance = reductions.reduce_sum(mean, axes), reductions.reduce_sum(variance, axes)
    return casts.cast(mean, x.dtype), casts.cast(variance, x.dtype)


def sufficient_statistics(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Over `axes`: the count, the sum of `x - shift`, the sum of its squares, and `shift`."""
    x, axes = convert_to_tensor(x), sorted(set(axes))
    positions = [axis + shapes.rank(x) if axis < 0 else axis for axis in axes]
    count = reductions.reduce_prod(casts.cast(gather.gather(shapes.shape_of(x), positions), x.dtype))
    if shift is not None:
        shift = convert_to_tensor(shift, dtype_hint=x.dtype)
        x = x - shift
    squares = reductions.reduce_sum(unary.square(x), axes, keepdims, name=name)
    return count, reductions.reduce_sum(x, axes, keepdims), squares, shift


def normalize_moments(
    counts: Any, mean_ss: Any, variance_ss: Any, shift: Any, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and variance that follow from `sufficient_statistics`."""
    offset = arithmetic.divide(convert_to_tensor(mean_ss), counts)
    mean_square = arithmetic.divide(convert_to_tensor(variance_ss), counts)
    variance = arithmetic.subtract(mean_square, unary.square(offset), name=name)
    return offset if shift is None else offset + shift, variance


def batch_normalization(
    x: Any, mean: Any, variance: Any, offset: Any, scale: Any, variance_epsilon: Any, name: str | None = None
) -> Tensor:
    """`(x - mean) / sqrt(variance + variance_epsilon) * scale + offset`. Those last two may be None."""
    x = convert_to_tensor(x)
    factor = unary.rsqrt(arithmetic.add(variance, variance_epsilon))
    if scale is not None:
        factor = factor * scale
    centre = arithmetic.multiply(mean, factor)
    constant = -centre if offset is None else arithmetic.subtract(offset, centre)
    return arithmetic.add(x * casts.cast(factor, x.dtype), casts.cast(constant, x.dtype), name=name)


_LRN_ATTRS = {"depth_radius": 5, "bias": 1.0, "alpha": 1.0, "beta": 0.5}
LRN = Op("LRN(input: T) -> output: T", attrs=_LRN_ATTRS, T=FLOATS)
LRNGrad = Op(
    "LRNGrad(input_grads: T, input_image: T, output_image: T) -> output: T", attrs=_LRN_ATTRS, T=FLOATS
)


@LRN.shape
@LRNGrad.shape
def _lrn_shape(*images: Tensor, depth_radius: int, **attrs: Any) -> Shape:
    if depth_radius < 0:
        raise Invalid(f"`depth_radius` cannot be negative, but is {depth_radius}.")
    shape: Shape = (None,) * 4
    for image in images:
        if not compatible(shape, image._shape):
            raise Invalid(f"a batch of images of shape {shape} is needed, not {image.shape}.")
        shape = merge(shape, image._shape)
    return shape


def _neighbour_sums(x: Tensor, radius: int) -> Tensor:
    """The sum of the channels within `radius` of each channel."""
    *pixels, channels = shapes.dims(shapes.ensure_shape(x, [None] * 4))
    rows = shapes.reshape(x, [extents.product(pixels), 1, channels, 1])
    window = 2 * radius + 1
    ones = creation.ones([1, window, 1, 1], x.dtype)
    return shapes.reshape(convolution.conv2d(rows, ones, 1, "SAME"), [*pixels, channels])


@LRN.composite
def _lrn_body(input: Tensor, depth_radius: int, bias: float, alpha: float, beta: float) -> Tensor:
    x = casts.widen(input)
    return casts.cast(x * (bias + alpha * _neighbour_sums(x * x, depth_radius)) ** -beta, input.dtype)


@LRN.gradient
def _lrn_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    return [LRNGrad(cotangent, call.inputs[0], call.outputs[0], **call.attrs)]


@LRNGrad.composite
def _lrn_grad_body(*inputs: Tensor, depth_radius: int, bias: float, alpha: float, beta: float) -> Tensor:
    cotangent, x, y = map(casts.widen, inputs)
    base = bias + alpha * _neighbour_sums(x * x, depth_radius)
    through_base = _neighbour_sums(cotangent * y / base, depth_radius)
    return casts.cast(cotangent * base**-beta - 2 * alpha * beta * x * through_base, inputs[0].dtype)


def local_response_normalization(
    input: Any,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: str | None = None,
) -> Tensor:
    """Divides by `(bias + alpha * s) ** beta`, where `s` sums the squares of nearby channels."""
    return LRN(
        input,
        depth_radius=int(depth_radius),
        bias=float(bias),
        alpha=float(alpha),
        beta=float(beta),
        name=name,
    )
