"""How a window slides over an image: the arguments and attributes that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace.core import errors
from headrace.core.errors import Invalid
from headrace.core.shape import Shape, compatible
from headrace.core.static import get_static_value
from headrace.core.tensor import Tensor
from headrace.ops import shapes, windows

Extents: TypeAlias = tuple[int | None, ...]

# By spatial rank: channels last, channels first.
FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


class Sliding(NamedTuple):
    """An op's attributes, checked, with an entry for each spatial axis."""

    channels_first: bool
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...] | None  # None is "SAME", whose amounts depend on the sizes

    def split(self, shape: Shape, what: str) -> tuple[int | None, Extents, int | None]:
        """The batch size, spatial sizes and channels of an image's shape."""
        rank = len(self.strides)
        if shape is None:
            return None, (None,) * rank, None
        if len(shape) != rank + 2:
            layout = FORMATS[rank][self.channels_first]
            raise Invalid(f"{what} must have the {rank + 2} axes {layout}, but has shape {list(shape)}.")
        return (shape[0], shape[2:], shape[1]) if self.channels_first else (shape[0], shape[1:-1], shape[-1])

    def join(self, batch: int | None, spatial: Extents, channels: int | None) -> Extents:
        """The inverse of `split`."""
        return (batch, channels, *spatial) if self.channels_first else (batch, *spatial, channels)

    def places(self, sizes: Extents, window: Extents) -> Extents:
        """The output's spatial sizes."""
        if self.pads is None:
            return tuple(None if n is None else -(-n // step) for n, step in zip(sizes, self.strides))
        counts: list[int | None] = []
        for size, taps, stride, dilation, pad in zip(sizes, window, self.strides, self.dilations, self.pads):
            if size is None or taps is None:
                counts.append(None)
                continue
            slack = size + sum(pad) - windows.span(taps, dilation)
            if slack < 0:
                dilated = f", dilated by {list(self.dilations)}," if max(self.dilations) > 1 else ""
                raise Invalid(
                    f"a window of {list(window)}{dilated} does not fit in the spatial sizes {list(sizes)}. "
                    "Use padding='SAME', a larger input, or fewer layers that shrink it."
                )
            counts.append(slack // stride + 1)
        return tuple(counts)

    def steps(self, shape: Any, window: Sequence[Any]) -> dict[str, Any]:
        """The attributes of a primitive, for an input of the static, channels-last `shape`."""
        pads = self.pads
        if pads is None:
            totals = [
                max(0, windows.span(taps, dilation) - 1 - (size - 1) % stride)
                for size, taps, stride, dilation in zip(shape[1:-1], window, self.strides, self.dilations)
            ]
            pads = tuple((total // 2, total - total // 2) for total in totals)
        return {"strides": self.strides, "dilations": self.dilations, "pads": pads}

    def to_channels_last(self, x: Tensor) -> Tensor:
        return shapes.transpose(x, [0, *range(2, len(self.strides) + 2), 1]) if self.channels_first else x

    def from_channels_last(self, x: Tensor) -> Tensor:
        last = len(self.strides) + 1
        return shapes.transpose(x, [0, last, *range(1, last)]) if self.channels_first else x


def read(
    rank: int,
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    dilations: Sequence[int] | None = None,
    explicit_paddings: Sequence[int] = (),
    **others: Any,
) -> Sliding:
    """Checks the attributes of an op over `rank` spatial axes."""
    if data_format not in FORMATS[rank]:
        raise Invalid(f"`data_format` must be one of {FORMATS[rank]}, not {data_format!r}.")
    first = data_format.startswith("NC")
    return Sliding(
        first,
        spatial_part("strides", strides, rank, first),
        (1,) * rank if dilations is None else spatial_part("dilations", dilations, rank, first),
        _read_pads(padding, explicit_paddings, rank, first),
    )


def spatial_part(name: str, values: Sequence[int], rank: int, channels_first: bool) -> tuple[int, ...]:
    """The spatial entries of an attribute that has one for every axis."""
    if not isinstance(values, tuple | list) or len(values) != rank + 2 or min(values) < 1:
        raise Invalid(f"`{name}` must be {rank + 2} positive integers, one for each axis, not {values}.")
    if max(values) >= 2**31:
        raise Invalid(f"`{name}` is {list(values)}, but each must be less than 2**31.")
    if values[0] != 1 or values[1 if channels_first else -1] != 1:
        message = f"`{name}` is {list(values)}, but must be 1 on the batch and channel axes."
        raise errors.UnimplementedError(None, None, message)
    return tuple(values[2:] if channels_first else values[1:-1])


def _read_pads(padding: str, amounts: Sequence[int], rank: int, channels_first: bool) -> Any:
    if padding not in ("SAME", "VALID", "EXPLICIT"):
        raise Invalid(f"`padding` must be 'SAME' or 'VALID', in capitals, not {padding!r}.")
    if padding != "EXPLICIT":
        if amounts:
            raise Invalid(f"`explicit_paddings` needs padding='EXPLICIT', not {padding!r}.")
        return None if padding == "SAME" else ((0, 0),) * rank
    if len(amounts) != 2 * (rank + 2) or min(amounts) < 0:
        raise Invalid(f"explicit padding needs {rank + 2} pairs of sizes, none negative, not {amounts}.")
    pairs = tuple(zip(amounts[::2], amounts[1::2]))
    if any(pairs[0] + pairs[1 if channels_first else -1]):
        raise Invalid(f"the batch and channel axes cannot be padded, but the padding is {pairs}.")
    return pairs[2:] if channels_first else pairs[1:-1]


def check_cotangent(cotangent: Tensor, output: Shape) -> None:
    """Raises `Invalid` unless `cotangent` can belong to a result of shape `output`."""
    if output is not None and not compatible(cotangent._shape, output):
        raise Invalid(
            f"the shapes disagree: the forward operation would give {list(output)}, but the tensor to "
            f"take back through it has shape {cotangent.shape}. Check the sizes, strides and padding."
        )


def integers(name: str, value: Any) -> tuple[int, ...]:
    """A user's integer or sequence of integers, which must be known now."""
    if type(value) is int:
        return (value,)
    array = np.asarray(get_static_value(value))
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"`{name}` must be an integer or a list of integers, not {value!r}.")
    return tuple(array.reshape(-1).tolist())


class Layout(NamedTuple):
    """The axes of a public function's input. One spatial axis runs as two, the first of size 1."""

    rank: int
    data_format: str  # of the op that runs

    @classmethod
    def of(cls, rank: int, data_format: str | None) -> Layout:
        """For the user's `data_format`. A name of none of the layouts is left for the op to refuse."""
        if rank not in FORMATS:
            raise ValueError(
                f"There must be 1, 2 or 3 spatial axes besides the batch and the channels, not {rank}."
            )
        last, first = FORMATS[max(rank, 2)]
        if data_format is None or data_format in (names[0] for names in FORMATS.values()):
            return cls(rank, last)
        return cls(rank, first if data_format in (names[1] for names in FORMATS.values()) else data_format)

    @property
    def channels_first(self) -> bool:
        return self.data_format.startswith("NC")

    @property
    def first_spatial(self) -> int:
        return 2 if self.channels_first else 1

    def per_axis(self, name: str, value: Any) -> tuple[int, ...]:
        """An attribute for all of the op's axes, from one number, one per spatial axis or one per axis."""
        values = (1,) if value is None else integers(name, value)
        if len(values) in (1, self.rank):
            spatial = values * (self.rank // len(values))
            values = (1, 1, *spatial) if self.channels_first else (1, *spatial, 1)
        elif len(values) != self.rank + 2:
            lengths = " or ".join(map(str, sorted({1, self.rank, self.rank + 2})))
            raise ValueError(f"`{name}` must have {lengths} entries, but is {list(values)}.")
        return (*values[: self.first_spatial], 1, *values[self.first_spatial :]) if self.rank == 1 else values

    def padding(self, padding: Any) -> dict[str, Any]:
        """The attributes for a padding's name, or for a [before, after] pair on each axis."""
        if not isinstance(padding, list | tuple):
            if padding == "EXPLICIT":
                raise ValueError("For explicit padding, pass a list with [before, after] for each axis.")
            return {"padding": padding}
        if self.rank == 3:
            raise ValueError("With three spatial axes `padding` is 'SAME' or 'VALID'. Pad with tf.pad first.")
        pairs = [integers("padding", pair) for pair in padding]
        if len(pairs) != self.rank + 2 or any(len(pair) != 2 for pair in pairs):
            raise ValueError(f"`padding` needs [before, after] for each of {self.rank + 2} axes: {padding}.")
        if self.rank == 1:
            pairs.insert(self.first_spatial, (0, 0))
        return {"padding": "EXPLICIT", "explicit_paddings": sum(pairs, ())}

    def lift(self, x: Tensor) -> Tensor:
        """The user's image as the op takes it."""
        return shapes.expand_dims(x, self.first_spatial) if self.rank == 1 else x

    def lower(self, x: Tensor) -> Tensor:
        """The inverse of `lift`."""
        return shapes.squeeze(x, [self.first_spatial]) if self.rank == 1 else x
