"""Convolutions: plain, strided, dilated, grouped, depthwise and transposed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import FLOATS, INDEX
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Call, Op, Weight
from headrace.core.shape import Shape, merge
from headrace.core.static import require_value, value_as_shape
from headrace.core.tensor import Tensor
from headrace.ops import casts, extents, joining, shapes, sliding, windows
from headrace.ops.sliding import Extents, Layout, Sliding


class Family:
    """A convolution and its gradients in the input and in the filter.

    Each is linear in both of its operands, so their gradients of every order are these three again.
    """

    def __init__(self, name: str, rank: int, *, depthwise: bool = False, **attrs: Any) -> None:
        self.rank, self.depthwise = rank, depthwise
        attrs |= {"strides": REQUIRED, "padding": REQUIRED, "data_format": sliding.FORMATS[rank][0]}
        attrs["dilations"] = (1,) * (rank + 2)
        allowed = FLOATS | {dtypes.int32} if name == "Conv2D" else FLOATS
        suffix, sizes, size_types = ("V2", "Tshape", {"Tshape": INDEX}) if rank == 3 else ("", "int32", {})
        self.forward = Op(
            f"{name}(input: T, filter: T) -> output: T", attrs=attrs, T=allowed, weight=Weight.HEAVY
        )
        self.to_input = Op(
            f"{name}BackpropInput{suffix}(input_sizes: {sizes}, filter: T, out_backprop: T) -> output: T",
            attrs=attrs,
            T=allowed,
            weight=Weight.HEAVY,
            **size_types,  # type: ignore[arg-type]
        )
        self.to_filter = Op(
            f"{name}BackpropFilter{suffix}(input: T, filter_sizes: int32, out_backprop: T) -> output: T",
            attrs=attrs,
            T=FLOATS,
            weight=Weight.HEAVY,
        )
        self.forward.shape(self._forward_shape)
        self.forward.composite(self._forward_body)
        self.forward.gradient(self._forward_gradient)
        self.to_input.shape(self._to_input_shape)
        self.to_input.composite(self._to_input_body)
        self.to_input.gradient(self._to_input_gradient)
        self.to_filter.shape(self._to_filter_shape)
        self.to_filter.composite(self._to_filter_body)
        self.to_filter.gradient(self._to_filter_gradient)

    def _output_shape(self, slide: Sliding, image: Shape, filter: Shape) -> Extents:
        batch, sizes, channels = slide.split(image, "the input")
        if filter is None:
            filter = (None,) * (self.rank + 2)
        if len(filter) != self.rank + 2 or any(size is not None and size < 1 for size in filter):
            raise Invalid(
                f"the filter needs {self.rank} window sizes, then input and output channels, all positive, "
                f"but has shape {list(filter)}."
            )
        outputs = self._output_channels(channels, filter[-2], filter[-1])
        return slide.join(batch, slide.places(sizes, filter[:-2]), outputs)

    def _output_channels(self, channels: int | None, depth: int | None, outputs: int | None) -> int | None:
        if channels is not None and depth is not None:
            if channels % depth or not channels or (self.depthwise and channels != depth):
                raise Invalid(
                    f"the input has {channels} channels, but the filter is for {depth}. Check the "
                    "filter's second to last size, and `data_format`."
                )
            if outputs is not None and outputs % (channels // depth):
                raise Invalid(
                    f"the input's {channels} channels make {channels // depth} groups of the filter's "
                    f"{depth}, which cannot share its {outputs} output channels evenly."
                )
        if not self.depthwise:
            return outputs
        channels = channels or depth
        return None if channels is None or outputs is None else channels * outputs

    def _forward_shape(self, input: Tensor, filter: Tensor, **attrs: Any) -> Shape:
        return self._output_shape(sliding.read(self.rank, **attrs), input._shape, filter._shape)

    def _to_input_shape(
        self, input_sizes: Tensor, filter: Tensor, out_backprop: Tensor, **attrs: Any
    ) -> Shape:
        slide = sliding.read(self.rank, **attrs)
        batch, sizes, channels = slide.split(value_as_shape(input_sizes), "the result")
        if batch in (None, -1):
            batch = slide.split(out_backprop._shape, "the input")[0]
        shape = slide.join(batch, sizes, channels)
        if any(size is not None and size < 0 for size in shape):
            raise Invalid(f"the result cannot have the shape {list(shape)}: only its batch size may be -1.")
        sliding.check_cotangent(out_backprop, self._output_shape(slide, shape, filter._shape))
        return shape

    def _to_filter_shape(
        self, input: Tensor, filter_sizes: Tensor, out_backprop: Tensor, **attrs: Any
    ) -> Shape:
        shape = value_as_shape(filter_sizes)
        output = self._output_shape(sliding.read(self.rank, **attrs), input._shape, shape)
        sliding.check_cotangent(out_backprop, output)
        return merge(shape, (None,) * (self.rank + 2))

    def _grouped_shape(self, filter: Any) -> tuple[int, ...]:
        """A filter's shape as the primitives take it: depthwise is one group for each channel."""
        return (*filter[:-2], 1, filter[-2] * filter[-1]) if self.depthwise else tuple(filter)

    def _grouped(self, filter: Tensor) -> Tensor:
        return shapes.reshape(filter, self._grouped_shape(filter._shape)) if self.depthwise else filter

    def _forward_body(self, input: Tensor, filter: Any, **attrs: Any) -> Tensor:
        slide = sliding.read(self.rank, **attrs)
        image = slide.to_channels_last(input)
        steps = slide.steps(image._shape, filter._shape[:-2])
        return slide.from_channels_last(windows.Conv(image, self._grouped(filter), **steps))

    def _to_input_body(self, input_sizes: Tensor, filter: Any, out_backprop: Tensor, **attrs: Any) -> Tensor:
        slide = sliding.read(self.rank, **attrs)
        _, sizes, channels = slide.split(tuple(require_value(input_sizes)), "the result")
        shape = (out_backprop.shape[0], *sizes, channels)
        steps = slide.steps(shape, filter._shape[:-2])
        cotangent = slide.to_channels_last(out_backprop)
        return slide.from_channels_last(
            windows.ConvInputGrad(self._grouped(filter), cotangent, shape=shape, **steps)
        )

    def _to_filter_body(
        self, input: Tensor, filter_sizes: Tensor, out_backprop: Tensor, **attrs: Any
    ) -> Tensor:
        slide, shape = sliding.read(self.rank, **attrs), require_value(filter_sizes)
        image, cotangent = slide.to_channels_last(input), slide.to_channels_last(out_backprop)
        steps = slide.steps(image._shape, shape[:-2])
        result = windows.ConvFilterGrad(image, cotangent, shape=self._grouped_shape(shape), **steps)
        return shapes.reshape(result, shape) if self.depthwise else result

    def _forward_gradient(self, call: Call, cotangent: Tensor) -> list[Tensor | None]:
        (input, filter), attrs = call.inputs, call.attrs
        return [
            self.to_input(shapes.shape_of(input), filter, cotangent, **attrs) if call.needs[0] else None,
            self.to_filter(input, shapes.shape_of(filter), cotangent, **attrs) if call.needs[1] else None,
        ]

    def _to_input_gradient(self, call: Call, cotangent: Tensor) -> list[Tensor | None]:
        (_, filter, backprop), attrs = call.inputs, call.attrs
        return [
            None,
            self.to_filter(cotangent, shapes.shape_of(filter), backprop, **attrs) if call.needs[1] else None,
            self.forward(cotangent, filter, **attrs) if call.needs[2] else None,
        ]

    def _to_filter_gradient(self, call: Call, cotangent: Tensor) -> list[Tensor | None]:
        (input, _, backprop), attrs = call.inputs, call.attrs
        return [
            self.to_input(shapes.shape_of(input), cotangent, backprop, **attrs) if call.needs[0] else None,
            None,
            self.forward(input, cotangent, **attrs) if call.needs[2] else None,
        ]


CONV_2D = Family("Conv2D", 2, use_cudnn_on_gpu=True, explicit_paddings=())
CONV_3D = Family("Conv3D", 3)
DEPTHWISE = Family("DepthwiseConv2dNative", 2, depthwise=True, explicit_paddings=())


def _attributes(layout: Layout, strides: Any, padding: Any, dilations: Any) -> dict[str, Any]:
    return {
        "strides": layout.per_axis("strides", strides),
        "dilations": layout.per_axis("dilations", dilations),
        "data_format": layout.data_format,
        **layout.padding(padding),
    }


def _operands(input: Any, filters: Any) -> tuple[Tensor, Tensor]:
    """Both as tensors. A plain value takes the dtype of the other."""
    image, weights = CONV_2D.forward.signature.convert([input, filters])
    return image, weights


def _over_batch_axes(function: Callable[[Tensor], Tensor], x: Tensor, rank: int) -> Tensor:
    """Applies `function`, which takes one batch axis, to an `x` that may have several."""
    if x._shape is None or len(x._shape) <= rank + 2:
        return function(x)
    sizes = shapes.dims(x)
    batch, image = sizes[: -rank - 1], sizes[-rank - 1 :]
    result = function(shapes.reshape(x, [extents.product(batch), *image]))
    return shapes.reshape(result, [*batch, *shapes.dims(result)[1:]])


def _convolve(layout: Layout, input: Any, filters: Any, attrs: dict[str, Any], name: str | None) -> Tensor:
    image, weights = _operands(input, filters)
    if layout.rank == 1:
        weights = shapes.expand_dims(weights, 0)
    op = (CONV_3D if layout.rank == 3 else CONV_2D).forward
    return _over_batch_axes(
        lambda x: layout.lower(op(layout.lift(x), weights, name=name, **attrs)), image, layout.rank
    )


def conv1d(
    input: Any,
    filters: Any,
    stride: Any,
    padding: Any,
    data_format: str | None = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Correlates sequences with `filters` of shape [width, in / groups, out]."""
    layout = Layout.of(1, data_format)
    return _convolve(layout, input, filters, _attributes(layout, stride, padding, dilations), name)


def conv2d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Correlates images with `filters` of shape [height, width, in / groups, out].

    `padding` is "SAME", "VALID", or a [before, after] pair for each axis of `input`.
    """
    layout = Layout.of(2, data_format)
    return _convolve(layout, input, filters, _attributes(layout, strides, padding, dilations), name)


def conv3d(
    input: Any,
    filters: Any,
    strides: Any,
    padding: str,
    data_format: str | None = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Correlates volumes with `filters` of shape [depth, height, width, in / groups, out]."""
    layout = Layout.of(3, data_format)
    return _convolve(layout, input, filters, _attributes(layout, strides, padding, dilations), name)


def convolution(
    input: Any,
    filters: Any,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """`conv1d`, `conv2d` or `conv3d`, by the rank of `filters`. It may stride or dilate, but not both."""
    input, filters = _operands(input, filters)
    rank = filters.ndim or input.ndim
    if rank is None:
        raise ValueError("The rank of `input` or `filters` must be known. Give it with tf.ensure_shape.")
    layout = Layout.of(rank - 2, data_format)
    attrs = _attributes(layout, strides, padding, dilations)
    if max(attrs["strides"]) > 1 and max(attrs["dilations"]) > 1:
        raise ValueError(
            f"tf.nn.convolution takes strides ({strides}) or dilations ({dilations}) above 1, but not "
            "both. tf.nn.conv1d, conv2d and conv3d do."
        )
    return _convolve(layout, input, filters, attrs, name)


def atrous_conv2d(value: Any, filters: Any, rate: Any, padding: str, name: str | None = None) -> Tensor:
    """`conv2d` with a stride of 1 and a dilation of `rate`."""
    return conv2d(value, filters, 1, padding, dilations=rate, name=name)


def _transposed(
    layout: Layout, input: Any, filters: Any, output_shape: Any, attrs: dict[str, Any], name: str | None
) -> Tensor:
    image, weights = _operands(input, filters)
    sizes = casts.cast(convert_to_tensor(output_shape, dtype_hint=dtypes.int32), dtypes.int32)
    if not sizes.shape.is_compatible_with([layout.rank + 2]):
        raise ValueError(
            f"`output_shape` needs {layout.rank + 2} sizes, with the batch and channels, not {output_shape}."
        )
    if layout.rank == 1:
        weights, split = shapes.expand_dims(weights, 0), layout.first_spatial
        sizes = joining.concat([sizes[:split], [1], sizes[split:]], 0)
    op = (CONV_3D if layout.rank == 3 else CONV_2D).to_input
    return layout.lower(op(sizes, weights, layout.lift(image), name=name, **attrs))


def conv1d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv1d` on an input of `output_shape`. `filters` is [width, out, in]."""
    layout = Layout.of(1, data_format)
    attrs = _attributes(layout, strides, padding, dilations)
    return _transposed(layout, input, filters, output_shape, attrs, name)


def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = "NHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv2d` on an input of `output_shape`. `filters` is [height, width, out, in]."""
    layout = Layout.of(2, data_format)
    attrs = _attributes(layout, strides, padding, dilations)
    return _transposed(layout, input, filters, output_shape, attrs, name)


def conv3d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: str = "SAME",
    data_format: str | None = "NDHWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv3d` on an input of `output_shape`. `filters` is [depth, height, width, out, in]."""
    layout = Layout.of(3, data_format)
    attrs = _attributes(layout, strides, padding, dilations)
    return _transposed(layout, input, filters, output_shape, attrs, name)


def conv_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """`conv1d_transpose`, `conv2d_transpose` or `conv3d_transpose`, by the length of `output_shape`."""
    output_shape = convert_to_tensor(output_shape, dtype_hint=dtypes.int32)
    length = output_shape.shape[0] if output_shape.ndim == 1 else None
    if length is None:
        raise ValueError(
            f"`output_shape` must be a vector of known length, not of shape {output_shape.shape}."
        )
    layout = Layout.of(length - 2, data_format)
    attrs = _attributes(layout, strides, padding, dilations)
    return _transposed(layout, input, filters, output_shape, attrs, name)


def atrous_conv2d_transpose(
    value: Any, filters: Any, output_shape: Any, rate: Any, padding: str, name: str | None = None
) -> Tensor:
    """`conv2d_transpose` with a stride of 1 and a dilation of `rate`."""
    return conv2d_transpose(value, filters, output_shape, 1, padding, dilations=rate, name=name)


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """Correlates each channel with its own filters, of shape [height, width, channels, multiplier]."""
    attrs = _attributes(Layout.of(2, data_format), strides, padding, dilations)
    return DEPTHWISE.forward(input, filter, name=name, **attrs)


def depthwise_conv2d_backprop_input(
    input_sizes: Any,
    filter: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    """The gradient of `depthwise_conv2d` in its input."""
    attrs = _attributes(Layout.of(2, data_format), strides, padding, dilations)
    return DEPTHWISE.to_input(input_sizes, filter, out_backprop, name=name, **attrs)


def depthwise_conv2d_backprop_filter(
    input: Any,
    filter_sizes: Any,
    out_backprop: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    """The gradient of `depthwise_conv2d` in its filter."""
    attrs = _attributes(Layout.of(2, data_format), strides, padding, dilations)
    return DEPTHWISE.to_filter(input, filter_sizes, out_backprop, name=name, **attrs)


def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """`depthwise_conv2d`, then a 1x1 convolution that mixes the channels."""
    filtered = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    pointwise = convert_to_tensor(pointwise_filter, dtype_hint=filtered.dtype)
    if not pointwise.shape.is_compatible_with([1, 1, None, None]):
        raise ValueError(f"`pointwise_filter` must have shape [1, 1, in, out], not {pointwise.shape}.")
    return conv2d(filtered, pointwise, 1, "VALID", data_format, name=name)
