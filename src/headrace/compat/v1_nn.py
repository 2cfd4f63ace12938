"""TensorFlow 1's spellings of the convolutions and poolings that `keras.backend` calls."""

from __future__ import annotations

from typing import Any

from headrace.core.tensor import Tensor
from headrace.ops import convolution as convolutions
from headrace.ops import pooling


def _either(**spellings: Any) -> Any:
    """The value of an argument that has two names."""
    given = [value for value in spellings.values() if value is not None]
    if len(given) > 1:
        raise ValueError(f"Pass only one of {' and '.join(spellings)}.")
    return given[0] if given else None


def avg_pool(
    value: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """The mean of each window of an image."""
    return pooling.avg_pool(_either(value=value, input=input), ksize, strides, padding, data_format, name)


def max_pool(
    value: Any,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
) -> Tensor:
    """The maximum of each window of an image."""
    return pooling.max_pool(_either(value=value, input=input), ksize, strides, padding, data_format, name)


def convolution(
    input: Any,
    filter: Any,
    padding: Any,
    strides: Any = None,
    dilation_rate: Any = None,
    name: str | None = None,
    data_format: str | None = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    """`tf.nn.convolution`, with its older parameters."""
    filters = _either(filter=filter, filters=filters)
    dilations = _either(dilation_rate=dilation_rate, dilations=dilations)
    return convolutions.convolution(input, filters, strides, padding, data_format, dilations, name)


def conv2d_transpose(
    value: Any = None,
    filter: Any = None,
    output_shape: Any = None,
    strides: Any = None,
    padding: Any = "SAME",
    data_format: str = "NHWC",
    name: str | None = None,
    input: Any = None,
    filters: Any = None,
    dilations: Any = None,
) -> Tensor:
    """`tf.nn.conv2d_transpose`, with its older parameters."""
    input, filters = _either(value=value, input=input), _either(filter=filter, filters=filters)
    return convolutions.conv2d_transpose(
        input, filters, output_shape, strides, padding, data_format, dilations, name
    )
