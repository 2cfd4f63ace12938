"""Max and average pooling."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.convert import convert_to_tensor, from_array
from headrace.core.dtypes import FLOATS, INDEX, REAL
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Call, Op, Weight
from headrace.core.shape import Shape
from headrace.core.static import require_value, value_as_shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import (
    arithmetic,
    casts,
    comparison,
    creation,
    extents,
    joining,
    reductions,
    shapes,
    sliding,
    windows,
)
from headrace.ops.sliding import Extents, Layout


class Pool:
    """One use of a pooling op: its attributes, checked against the shape of its input.

    All but the constructor need static shapes, and take and give images in the op's own layout.
    """

    def __init__(self, rank: int, shape: Shape, ksize: tuple[int, ...], **attrs: Any) -> None:
        self.slide = slide = sliding.read(rank, **attrs)
        self.window = sliding.spatial_part("ksize", ksize, rank, slide.channels_first)
        if any(max(pad) >= taps for pad, taps in zip(slide.pads or (), self.window)):
            raise Invalid(f"the padding {slide.pads} must be smaller than the window {list(self.window)}.")
        batch, sizes, channels = slide.split(shape, "the input")
        self.places: Any = slide.places(sizes, self.window)
        self.input_shape: Extents = slide.join(batch, sizes, channels)
        self.output_shape: Extents = slide.join(batch, self.places, channels)
        self._image: Any = (batch, *sizes, channels)
        self._unfolded: Any = (batch, *self.places, *self.window, channels)
        self._window_axes = list(range(rank + 1, 2 * rank + 1))

    @functools.cached_property
    def _steps(self) -> dict[str, Any]:
        return self.slide.steps(self._image, self.window)

    @property
    def _is_padded(self) -> bool:
        return any(map(any, self._steps["pads"]))

    def _unfold(self, x: Tensor, fill: float) -> Tensor:
        return windows.Windows(self.slide.to_channels_last(x), window=self.window, fill=fill, **self._steps)

    def _fold(self, unfolded: Tensor) -> Tensor:
        return self.slide.from_channels_last(windows.OverlapAdd(unfolded, shape=self._image, **self._steps))

    def _per_window(self, x: Tensor) -> Tensor:
        """A channels-last output, shaped to broadcast over the taps of its windows."""
        return shapes.reshape(x, [self._image[0], *self.places, *(1 for _ in self.window), self._image[-1]])

    def maximum(self, x: Tensor) -> Tensor:
        unfolded = self._unfold(x, _lowest(x))
        return self.slide.from_channels_last(reductions.reduce_max(unfolded, self._window_axes))

    def _winners(self, x: Tensor) -> Tensor:
        """A mask over the unfolded `x` that marks the first maximum of each window."""
        if self._is_padded:
            # Lift the lowest value a little, so that the padding cannot tie with it.
            if x.dtype.is_integer and x.dtype.size < 8:
                x = casts.cast(x, dtypes.int64)
            else:
                x = arithmetic.maximum(x, x.dtype.min + 1 if x.dtype.is_integer else float(x.dtype.min))
        taps = math.prod(self.window)
        flat = shapes.reshape(
            self._unfold(x, _lowest(x)), [self._image[0], *self.places, taps, self._image[-1]]
        )
        first = reductions.argmax(flat, -2, output_type=dtypes.int32)
        return comparison.equal(
            self._per_window(first), shapes.reshape(creation.range(taps), [*self.window, 1])
        )

    def send_to_maxima(self, x: Tensor, cotangent: Tensor) -> Tensor:
        """Adds each element of `cotangent` where its window of `x` is largest."""
        values = self._per_window(self.slide.to_channels_last(cotangent))
        return self._fold(comparison.SelectV2(self._winners(x), values, 0))

    def take_at_maxima(self, x: Tensor, values: Tensor) -> Tensor:
        """The element of `values` where each window of `x` is largest."""
        chosen = comparison.SelectV2(self._winners(x), self._unfold(values, 0), 0)
        return self.slide.from_channels_last(reductions.reduce_sum(chosen, self._window_axes))

    @functools.cached_property
    def _counts(self) -> Array:
        counts = np.ones((), int)
        axes = zip(self._image[1:-1], self.places, self.window, self.slide.strides, self._steps["pads"])
        for size, places, taps, stride, (before, _) in axes:
            starts = np.arange(places) * stride - before
            counts = np.multiply.outer(counts, np.minimum(starts + taps, size) - np.maximum(starts, 0))
        return counts[..., None]

    def _over_counts(self, x: Tensor) -> Tensor:
        """A channels-last output divided by how much of each window lies inside the input."""
        if not self._is_padded:
            return x / math.prod(self.window)
        return x / from_array(self._counts.astype(x.dtype.numpy), x.dtype)

    def average(self, x: Tensor) -> Tensor:
        totals = reductions.reduce_sum(self._unfold(casts.widen(x), 0), self._window_axes)
        return casts.cast(self.slide.from_channels_last(self._over_counts(totals)), x.dtype)

    def spread(self, cotangent: Tensor) -> Tensor:
        """The adjoint of `average`."""
        shares = self._per_window(self._over_counts(self.slide.to_channels_last(casts.widen(cotangent))))
        return casts.cast(self._fold(shapes.broadcast_to(shares, self._unfolded)), cotangent.dtype)


_pool = functools.lru_cache(maxsize=64)(Pool)


def _lowest(x: Tensor) -> Any:
    return -math.inf if x.dtype.is_floating else x.dtype.min


def _pool_attrs(rank: int) -> dict[str, Any]:
    return {
        "ksize": REQUIRED,
        "strides": REQUIRED,
        "padding": REQUIRED,
        "data_format": sliding.FORMATS[rank][0],
    }


def _zeros_for_maxima(call: Call) -> list[Tensor | None]:
    """Where the maxima lie does not change with a small step in the input or the output."""
    return [creation.zeros_like(x) if needed else None for x, needed in zip(call.inputs[:2], call.needs)]


def _max_pool_ops(name: str, rank: int, **explicit: Any) -> tuple[Op, Op, Op]:
    """Max pooling, its gradient, and the adjoint of that."""
    attrs = _pool_attrs(rank)
    operands = "(orig_input: T, orig_output: T, grad: T) -> output: T"
    forward = Op(f"{name}(input: T) -> output: T", attrs=attrs | explicit, T=REAL, weight=Weight.HEAVY)
    backward = Op(f"{name}Grad{operands}", attrs=attrs | explicit, T=REAL, weight=Weight.HEAVY)
    second = Op(f"{name}GradGrad{operands}", attrs=attrs, T=REAL)

    forward.shape(lambda x, **attrs: _pool(rank, x._shape, **attrs).output_shape)
    forward.composite(lambda x, **attrs: _pool(rank, x._shape, **attrs).maximum(x))
    forward.gradient(lambda call, grad: [backward(call.inputs[0], call.outputs[0], grad, **call.attrs)])
    backward.composite(lambda x, y, grad, **attrs: _pool(rank, x._shape, **attrs).send_to_maxima(x, grad))
    second.composite(lambda x, y, grad, **attrs: _pool(rank, x._shape, **attrs).take_at_maxima(x, grad))

    @backward.shape
    def backward_shape(x: Tensor, y: Tensor, grad: Tensor, **attrs: Any) -> Shape:
        use = _pool(rank, x._shape, **attrs)
        sliding.check_cotangent(y, use.output_shape)
        sliding.check_cotangent(grad, use.output_shape)
        return use.input_shape

    @second.shape
    def second_shape(x: Tensor, y: Tensor, grad: Tensor, **attrs: Any) -> Shape:
        use = _pool(rank, x._shape, **attrs)
        sliding.check_cotangent(y, use.output_shape)
        sliding.check_cotangent(grad, use.input_shape)
        return use.output_shape

    @backward.gradient
    def backward_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
        x, y, _ = call.inputs
        attrs = dict(call.attrs)
        if amounts := attrs.pop("explicit_paddings", ()):  # which the second-order op does not take
            pairs, attrs["padding"] = np.reshape(amounts, (-1, 2)).tolist(), "VALID"
            x, cotangent = joining.pad(x, pairs, constant_values=_lowest(x)), joining.pad(cotangent, pairs)
        return [*_zeros_for_maxima(call), second(x, y, cotangent, **attrs) if call.needs[2] else None]

    @second.gradient
    def second_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
        x, y, _ = call.inputs
        return [*_zeros_for_maxima(call), backward(x, y, cotangent, **call.attrs) if call.needs[2] else None]

    return forward, backward, second


def _avg_pool_ops(name: str, operand: str, rank: int) -> tuple[Op, Op]:
    """Average pooling and its adjoint."""
    attrs = _pool_attrs(rank)
    forward = Op(f"{name}({operand}: T) -> output: T", attrs=attrs, T=FLOATS, weight=Weight.HEAVY)
    backward = Op(
        f"{name}Grad(orig_input_shape: int32, grad: T) -> output: T",
        attrs=attrs,
        T=FLOATS,
        weight=Weight.HEAVY,
    )

    forward.shape(lambda x, **attrs: _pool(rank, x._shape, **attrs).output_shape)
    forward.composite(lambda x, **attrs: _pool(rank, x._shape, **attrs).average(x))
    forward.gradient(lambda call, grad: [backward(shapes.shape_of(call.inputs[0]), grad, **call.attrs)])
    backward.composite(
        lambda sizes, grad, **attrs: _pool(rank, tuple(require_value(sizes)), **attrs).spread(grad)
    )
    backward.gradient(lambda call, cotangent: [None, forward(cotangent, **call.attrs)])

    @backward.shape
    def backward_shape(sizes: Tensor, grad: Tensor, **attrs: Any) -> Shape:
        use = _pool(rank, value_as_shape(sizes), **attrs)
        if any(size is not None and size < 0 for size in use.input_shape):
            raise Invalid(f"`orig_input_shape` has a negative size: {list(use.input_shape)}.")
        sliding.check_cotangent(grad, use.output_shape)
        return use.input_shape

    return forward, backward


MaxPool, MaxPoolGrad, MaxPoolGradGrad = _max_pool_ops("MaxPool", 2, explicit_paddings=())
MaxPool3D, MaxPool3DGrad, MaxPool3DGradGrad = _max_pool_ops("MaxPool3D", 3)
AvgPool, AvgPoolGrad = _avg_pool_ops("AvgPool", "value", 2)
AvgPool3D, AvgPool3DGrad = _avg_pool_ops("AvgPool3D", "input", 3)

MaxPoolWithArgmax = Op(
    "MaxPoolWithArgmax(input: T) -> output: T, argmax: Targmax",
    attrs={
        "ksize": REQUIRED,
        "strides": REQUIRED,
        "Targmax": dtypes.int64,
        "padding": REQUIRED,
        "include_batch_in_index": False,
    },
    T=REAL,
    Targmax=INDEX,
)
MaxPoolWithArgmax.shape(lambda x, **attrs: [_pool(2, x._shape, **attrs).output_shape] * 2)


@MaxPoolWithArgmax.composite
def _with_argmax_body(x: Any, Targmax: Any, include_batch_in_index: bool, **attrs: Any) -> list[Tensor]:
    use = _pool(2, x._shape, **attrs)
    numbered = x._shape if include_batch_in_index else x._shape[1:]
    positions = shapes.reshape(creation.range(math.prod(numbered), dtype=Targmax), numbered)
    return [use.maximum(x), use.take_at_maxima(x, shapes.broadcast_to(positions, x._shape))]


@MaxPoolWithArgmax.gradient
def _with_argmax_gradient(call: Call, cotangent: Tensor, to_argmax: Tensor | None) -> list[Tensor]:
    attrs = {name: call.attrs[name] for name in ("ksize", "strides", "padding")}
    return [MaxPoolGrad(call.inputs[0], call.outputs[0], cotangent, **attrs)]


def _attributes(layout: Layout, ksize: Any, strides: Any) -> dict[str, Any]:
    return {"ksize": layout.per_axis("ksize", ksize), "strides": layout.per_axis("strides", strides)}


def _max_pool(layout: Layout, input: Any, ksize: Any, strides: Any, padding: Any, name: str | None) -> Tensor:
    attrs = _attributes(layout, ksize, strides) | layout.padding(padding)
    x, window = layout.lift(input), attrs["ksize"]
    if layout.data_format == "NHWC" and window == attrs["strides"] and window[:3] == (1, 1, 1) != window[1:]:
        return layout.lower(_max_over_channels(x, window[3], padding, name))
    op = MaxPool3D if layout.rank == 3 else MaxPool
    return layout.lower(op(x, data_format=layout.data_format, name=name, **attrs))


def _max_over_channels(input: Any, size: int, padding: Any, name: str | None) -> Tensor:
    """The maximum of each run of `size` channels, which is pooling over a reshaped image."""
    x = shapes.ensure_shape(input, [None] * 4)
    *pixels, channels = shapes.dims(x)
    if size < 1 or (isinstance(channels, int) and channels % size) or padding not in ("SAME", "VALID"):
        message = f"Pooling over channels takes no padding, and a window ({size}) that divides their number."
        raise errors.UnimplementedError(None, None, message)
    runs = shapes.reshape(x, [extents.product(pixels), channels // size, size, 1])
    pooled = MaxPool(runs, ksize=(1, 1, size, 1), strides=(1, 1, size, 1), padding="VALID")
    return shapes.reshape(pooled, [*pixels, channels // size], name=name)


def _avg_pool(layout: Layout, input: Any, ksize: Any, strides: Any, padding: str, name: str | None) -> Tensor:
    if not isinstance(padding, str):
        raise TypeError(f"Average pooling takes the padding 'SAME' or 'VALID', not {padding!r}.")
    op = AvgPool3D if layout.rank == 3 else AvgPool
    attrs = _attributes(layout, ksize, strides) | layout.padding(padding)
    return layout.lower(op(layout.lift(input), data_format=layout.data_format, name=name, **attrs))


def _layout_of(x: Tensor, data_format: str | None) -> Layout:
    if x._shape is None and data_format is None:
        raise ValueError("The rank of `input` is unknown. Give `data_format`, or use tf.ensure_shape.")
    return Layout.of(len(data_format or "" if x._shape is None else x._shape) - 2, data_format)


def max_pool(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The maximum of each window, over 1, 2 or 3 spatial axes. The gradient goes to the first of a tie."""
    x = convert_to_tensor(input)
    return _max_pool(_layout_of(x, data_format), x, ksize, strides, padding, name)


def max_pool1d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NWC",
    name: str | None = None,
) -> Tensor:
    """`max_pool` on sequences."""
    return _max_pool(Layout.of(1, data_format), input, ksize, strides, padding, name)


def max_pool2d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NHWC",
    name: str | None = None,
) -> Tensor:
    """`max_pool` on images."""
    return _max_pool(Layout.of(2, data_format), input, ksize, strides, padding, name)


def max_pool3d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str | None = "NDHWC",
    name: str | None = None,
) -> Tensor:
    """`max_pool` on volumes."""
    return _max_pool(Layout.of(3, data_format), input, ksize, strides, padding, name)


def avg_pool(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The mean of each window, over 1, 2 or 3 spatial axes. Padding does not count toward it."""
    x = convert_to_tensor(input)
    return _avg_pool(_layout_of(x, data_format), x, ksize, strides, padding, name)


def avg_pool1d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str | None = "NWC",
    name: str | None = None,
) -> Tensor:
    """`avg_pool` on sequences."""
    return _avg_pool(Layout.of(1, data_format), input, ksize, strides, padding, name)


def avg_pool2d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str | None = "NHWC",
    name: str | None = None,
) -> Tensor:
    """`avg_pool` on images."""
    return _avg_pool(Layout.of(2, data_format), input, ksize, strides, padding, name)


def avg_pool3d(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str | None = "NDHWC",
    name: str | None = None,
) -> Tensor:
    """`avg_pool` on volumes."""
    return _avg_pool(Layout.of(3, data_format), input, ksize, strides, padding, name)


class MaxPoolWithArgmaxResult(NamedTuple):
    output: Tensor
    argmax: Tensor


def max_pool_with_argmax(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    output_dtype: Any = dtypes.int64,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> MaxPoolWithArgmaxResult:
    """`max_pool2d`, and the index of each maximum in its flattened image (or in the flattened batch)."""
    if data_format != "NHWC":
        raise ValueError(f"tf.nn.max_pool_with_argmax takes only 'NHWC', not {data_format!r}.")
    attrs = _attributes(Layout.of(2, data_format), ksize, strides)
    attrs |= {"Targmax": dtypes.as_dtype(output_dtype), "include_batch_in_index": include_batch_in_index}
    return MaxPoolWithArgmaxResult(*MaxPoolWithArgmax(input, padding=padding, name=name, **attrs))


def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: str = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """ "MAX" or "AVG" pooling over as many axes as `window_shape` has. Windows may be dilated."""
    if pooling_type not in ("MAX", "AVG"):
        raise ValueError(f"`pooling_type` must be 'MAX' or 'AVG', not {pooling_type!r}.")
    window = sliding.integers("window_shape", window_shape)
    layout = Layout.of(len(window), data_format)
    steps, gaps = _one_per_axis("strides", strides, window), _one_per_axis("dilations", dilations, window)
    if any(step > taps for step, taps in zip(steps, window)):
        raise ValueError(
            f"tf.nn.pool takes no strides {list(steps)} beyond its window {list(window)}. "
            "tf.nn.max_pool and tf.nn.avg_pool do."
        )
    if max(gaps) == 1:
        return (_max_pool if pooling_type == "MAX" else _avg_pool)(
            layout, input, window, steps, padding, name
        )
    if padding != "VALID" or max(steps) > 1:
        raise ValueError(
            f"Dilated pooling needs 'VALID' and strides of 1, not {padding!r} and {list(steps)}."
        )
    x = shapes.ensure_shape(input, [None] * (layout.rank + 2))
    # The last axis goes first, so that the first of tied maxima wins.
    for axis in reversed(range(layout.rank)):
        taps = _dilated_taps(x, layout.first_spatial + axis, window[axis], gaps[axis])
        x = (
            functools.reduce(arithmetic.maximum, taps)
            if pooling_type == "MAX"
            else arithmetic.add_n(taps) / len(taps)
        )
    return shapes.identity(x, name=name)


def _one_per_axis(name: str, value: Any, window: tuple[int, ...]) -> tuple[int, ...]:
    values = (1,) * len(window) if value is None else sliding.integers(name, value)
    if len(values) != len(window) or min(values) < 1:
        raise ValueError(f"`{name}` needs a positive number for each axis of {list(window)}, not {value}.")
    return values


def _dilated_taps(x: Tensor, axis: int, taps: int, dilation: int) -> list[Tensor]:
    """For each tap of a dilated window, what it sees as the window slides along `axis`."""
    reach = windows.span(taps, dilation)
    places = shapes.dims(x)[axis] - reach + 1
    if isinstance(places, int) and places < 1:
        raise ValueError(f"A dilated window over {reach} elements does not fit in axis {axis} of {x.shape}.")
    before = (slice(None),) * axis
    return [x[*before, start : start + 1 - reach or None] for start in range(0, reach, dilation)]
