"""Measuring, changing, cutting and joining strings."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor, is_tensor
from headrace.core.dispatch import elementwise as takes_ragged
from headrace.core.errors import Invalid, OutOfRangeError
from headrace.core.shape import Shape, TensorShape, compatible, merge
from headrace.core.static import normalize_axis, require_rank, require_value, static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import creation, host, machine_code, shapes
from headrace.ops.ragged.tensor import is_ragged
from headrace.text.kernels import (
    each,
    elementwise,
    encoded,
    host_op,
    items,
    objects,
    require_scalar,
    rows_of,
    shown,
)
from headrace.transforms.batching import RULES
from headrace.transforms.rows import Rows, Unbatchable, broadcast_rows, past_rows

StringLength = elementwise("StringLength(input: string) -> output: int32", attrs={"unit": "BYTE"})
StringLower = elementwise("StringLower(input: string) -> output: string", attrs={"encoding": ""})
StringUpper = elementwise("StringUpper(input: string) -> output: string", attrs={"encoding": ""})
StringStrip = elementwise("StringStrip(input: string) -> output: string")
Substr = host_op(
    "Substr(input: string, pos: T, len: T) -> output: string", attrs={"unit": "BYTE"}, T=dtypes.INDEX
)
StringJoin = host_op("StringJoin(inputs: string[]) -> output: string", attrs={"separator": ""})
ReduceJoin = host_op(
    "ReduceJoin(inputs: string, reduction_indices: int32) -> output: string",
    attrs={"keep_dims": False, "separator": ""},
    kernel_validates=True,
)
UnsortedSegmentJoin = host_op(
    "UnsortedSegmentJoin(inputs: string, segment_ids: Tindices, num_segments: Tnumsegments)"
    " -> output: string",
    attrs={"separator": ""},
    Tindices=dtypes.INDEX,
    Tnumsegments=dtypes.INDEX,
)
RaggedText = host_op(
    "_RaggedText(values: T, splits: int64[]) -> text: string", attrs={"summarize": 3}, T=dtypes.ANY
)

_ALL_BYTES = bytes(range(256))
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def _counts_bytes(unit: str) -> bool:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise Invalid(f"`unit` must be 'BYTE' or 'UTF8_CHAR', not {unit!r}.")
    return unit == "BYTE"


@StringLength.kernel
def _length_kernel(strings: Array, unit: str) -> Array:
    if _counts_bytes(unit):
        if strings.size >= machine_code.MANY:
            return machine_code.loops("strings").lengths(strings, len)
        return each(len, strings, np.int32)
    return each(lambda string: len(string.translate(None, _CONTINUATION_BYTES)), strings, np.int32)


def _change_case(
    strings: Array, encoding: str, of_ascii: Callable[..., Any], of_text: Callable[..., Any]
) -> Array:
    if encoding not in ("", "utf-8"):
        raise Invalid(f"`encoding` must be 'utf-8', or empty for ASCII, not {encoding!r}.")
    if encoding:
        return each(lambda string: of_text(string.decode(errors="replace")).encode(), strings)
    changed = None
    if strings.size >= machine_code.MANY:
        changed = machine_code.loops("strings").translate(strings, of_ascii(_ALL_BYTES))
    return each(of_ascii, strings) if changed is None else changed


StringLower.kernel(lambda strings, encoding: _change_case(strings, encoding, bytes.lower, str.lower))
StringUpper.kernel(lambda strings, encoding: _change_case(strings, encoding, bytes.upper, str.upper))
StringStrip.kernel(lambda strings: each(bytes.strip, strings))


@Substr.shape
def _substr_shape(strings: Tensor, position: Tensor, length: Tensor, unit: str) -> Shape:
    if not compatible(position._shape, length._shape):
        raise Invalid(f"`pos` and `len` must have one shape, but have {position.shape} and {length.shape}.")
    return shapes.broadcast_shapes(strings._shape, position._shape)


@Substr.kernel
def _substr_kernel(strings: Array, positions: Array, lengths: Array, unit: str) -> Array:
    counts_bytes = _counts_bytes(unit)

    def cut(string: bytes, position: int, length: int) -> bytes:
        text: Any = string if counts_bytes else string.decode(errors="surrogateescape")
        if abs(position) > len(text):
            raise Invalid(f"pos {position} is out of range for the string {shown(string)}.")
        part = text[position:] if length < 0 else text[position:][:length]
        return part if counts_bytes else part.encode(errors="surrogateescape")

    operands = np.broadcast_arrays(strings, positions, lengths)
    return objects(map(cut, *map(items, operands)), operands[0].shape)


@StringJoin.shape
def _join_shape(*inputs: Tensor, separator: str) -> Shape:
    shape: Shape = None
    for tensor in inputs:
        if tensor._shape != ():
            if not compatible(shape, tensor._shape):
                raise Invalid(
                    f"all but scalars must have one shape, not {TensorShape(shape)} and {tensor.shape}."
                )
            shape = merge(shape, tensor._shape)
    return () if all(tensor._shape == () for tensor in inputs) else shape


@StringJoin.kernel
def _join_kernel(*inputs: Array, separator: str) -> Any:
    if not inputs:
        return b""
    shape = max(array.shape for array in inputs)
    if math.prod(shape) >= machine_code.MANY and all(array.shape in ((), shape) for array in inputs):
        joined = machine_code.loops("tokens").join(inputs, shape, encoded(separator))
        if joined is not None:
            return joined
    operands = np.broadcast_arrays(*inputs)
    return objects(map(encoded(separator).join, zip(*map(items, operands))), operands[0].shape)


def _batch_substr(op: Any, size: Any, strings: Rows, position: Rows, length: Rows, **attrs: Any) -> Any:
    if position.varies != length.varies:
        raise Unbatchable
    return op(*broadcast_rows([strings, position, length]), **attrs)


def _batch_join(op: Any, size: Any, *inputs: Rows, **attrs: Any) -> Any:
    widest = max(operand.rank for operand in inputs)
    if any(operand.varies and operand.rank < widest for operand in inputs):
        raise Unbatchable
    return op(*(operand.stacked(size) if operand.rank else operand.tensor for operand in inputs), **attrs)


RULES[Substr.name], RULES[StringJoin.name] = _batch_substr, _batch_join
RULES[ReduceJoin.name] = lambda op, size, x, axes, **attrs: op(x.tensor, past_rows(axes), **attrs)


def _joined_axes(axes: Any, rank: int) -> list[int]:
    normalized = [normalize_axis(axis, rank) for axis in np.ravel(axes).tolist()]
    if len(set(normalized)) < len(normalized):
        raise Invalid(f"the axes {normalized} hold one twice.")
    return normalized


def _reduced(shape: Any, axes: list[int], keep_dims: bool) -> Any:
    return tuple(
        1 if axis in axes else size for axis, size in enumerate(shape) if keep_dims or axis not in axes
    )


@ReduceJoin.shape
def _reduce_join_shape(strings: Tensor, axes: Tensor, keep_dims: bool, separator: str) -> Shape:
    return _reduced(strings._shape, _joined_axes(require_value(axes), require_rank(strings)), keep_dims)


@ReduceJoin.kernel
def _reduce_join_kernel(strings: Array, axes: Array, keep_dims: bool, separator: str) -> Array:
    if ((axes < -strings.ndim) | (axes >= strings.ndim)).any():
        raise ReduceJoin.failure(OutOfRangeError, f"axis {axes} is out of range for rank {strings.ndim}.", ())
    joined = _joined_axes(axes, strings.ndim)
    shape = _reduced(strings.shape, joined, keep_dims)
    # The first axis that is named is joined first, so it varies fastest.
    moved = np.moveaxis(strings, joined, range(-1, -len(joined) - 1, -1))
    rows = moved.reshape(math.prod(shape), math.prod(strings.shape[axis] for axis in joined))
    return objects(map(encoded(separator).join, rows.tolist()), shape)


@UnsortedSegmentJoin.shape
def _segment_join_shape(strings: Tensor, ids: Tensor, count: Tensor, separator: str) -> Shape:
    require_scalar(count, "num_segments")
    if strings._shape is None or ids._shape is None:
        return None
    if not compatible(strings._shape[: len(ids._shape)], ids._shape):
        raise Invalid(
            f"the shape of `inputs`, {strings.shape}, must start with that of the ids, {ids.shape}."
        )
    known = static_value(count)
    if known is not None and known < 0:
        raise Invalid(f"`num_segments` cannot be {known}.")
    return (None if known is None else int(known), *strings._shape[len(ids._shape) :])


@UnsortedSegmentJoin.kernel
def _segment_join_kernel(strings: Array, ids: Array, count: Array, separator: str) -> Array:
    if (outside := (ids < 0) | (ids >= count)).any():
        raise Invalid(f"the segment id {ids[outside][0]} is not in [0, {count}).")
    inner = strings.shape[ids.ndim :]
    width = math.prod(inner)
    joined = np.full(int(count) * width, b"", object)
    groups: dict[int, list[bytes]] = {}
    for target, string in zip(items(ids.reshape(-1, 1) * width + np.arange(width)), items(strings)):
        groups.setdefault(target, []).append(string)
    joined[list(groups)] = objects(map(encoded(separator).join, groups.values()))
    return joined.reshape(int(count), *inner)


RaggedText.shape(lambda *inputs, summarize: ())


@RaggedText.kernel
def _ragged_text_kernel(values: Array, *splits: Array, summarize: int) -> bytes:
    def text(value: Any) -> str:
        if isinstance(value, bytes):
            return repr(value)[1:] if value.isascii() else repr(value.decode(errors="replace"))
        if not isinstance(value, list):
            return f"{value:f}" if isinstance(value, float) else str(value).lower()
        if 0 <= 2 * summarize < len(value):
            head, tail = map(text, value[:summarize]), map(text, value[len(value) - summarize :])
            return f"[{', '.join([*head, '...', *tail])}]"
        return f"[{', '.join(map(text, value))}]"

    rows = values.tolist()
    for each_splits in reversed(splits):
        rows = rows_of(rows, each_splits)
    return text(rows).encode()


@takes_ragged()
def length(input: Any, unit: str = "BYTE", name: str | None = None) -> Tensor:
    """The length of each string, in "BYTE" or "UTF8_CHAR" units."""
    return StringLength(input, unit=unit, name=name)


@takes_ragged()
def lower(input: Any, encoding: str = "", name: str | None = None) -> Tensor:
    """Each string in lower case: its ASCII letters, or all if `encoding` is "utf-8"."""
    return StringLower(input, encoding=encoding, name=name)


@takes_ragged()
def upper(input: Any, encoding: str = "", name: str | None = None) -> Tensor:
    """Each string in upper case: its ASCII letters, or all if `encoding` is "utf-8"."""
    return StringUpper(input, encoding=encoding, name=name)


@takes_ragged()
def strip(input: Any, name: str | None = None) -> Tensor:
    """Each string without the ASCII white space at its ends."""
    return StringStrip(input, name=name)


@takes_ragged()
def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: str | None = None) -> Tensor:
    """At most `len` units of each string, from `pos` on. A negative `pos` counts from the end."""
    return Substr(input, pos, len, unit=unit, name=name)


@takes_ragged("inputs")
def join(inputs: Any, separator: str = "", name: str | None = None) -> Tensor:
    """Join a list of string tensors element by element. Scalars are repeated."""
    if not isinstance(inputs, list | tuple | np.ndarray) and getattr(inputs, "_storage", None) is None:
        raise TypeError(
            f"tf.strings.join takes a list of tensors, not {inputs!r}. See tf.strings.reduce_join."
        )
    return StringJoin(*inputs, separator=separator, name=name)


def unsorted_segment_join(
    inputs: Any, segment_ids: Any, num_segments: Any, separator: str = "", name: str | None = None
) -> Tensor:
    """Join the strings that have the same segment id, in order."""
    return UnsortedSegmentJoin(inputs, segment_ids, num_segments, separator=separator, name=name)


def reduce_join(
    inputs: Any, axis: Any = None, keepdims: bool = False, separator: str = "", name: str | None = None
) -> Any:
    """Join strings along some axes, or all."""
    if is_ragged(inputs):
        from headrace.ops.ragged.reductions import reduce_with

        return reduce_with(
            lambda data, ids, count: unsorted_segment_join(data, ids, count, separator),
            lambda dense, along: reduce_join(dense, along, separator=separator),
            inputs,
            axis,
            keepdims,
        )
    inputs = convert_to_tensor(inputs)
    if axis is None and inputs.ndim is not None:
        axis = np.arange(inputs.ndim, dtype=np.int32)[::-1]
    elif axis is None:
        axis = creation.range(shapes.rank(inputs) - 1, -1, -1)
    return ReduceJoin(inputs, axis, keep_dims=bool(keepdims), separator=separator, name=name)


def _ragged_text(ragged: Any, summarize: int) -> Tensor:
    splits = ragged.with_row_splits_dtype(dtypes.int64).nested_row_splits
    return RaggedText(ragged.flat_values, *splits, summarize=summarize)


def format(
    template: str, inputs: Any, placeholder: str = "{}", summarize: int = 3, name: str | None = None
) -> Tensor:
    """`template` with a tensor printed at each placeholder, showing `summarize` elements at each end."""
    inputs = [inputs] if is_tensor(inputs) else list(inputs)
    first, *rest = template.split(placeholder)
    if len(rest) != len(inputs):
        raise ValueError(f"The template has {len(rest)} placeholders, but there are {len(inputs)} inputs.")
    if not any(map(is_ragged, inputs)):
        return host.StringFormat(
            *inputs, template=template, placeholder=placeholder, summarize=summarize, name=name
        )
    pieces: list[Any] = [first]
    for value, text in zip(inputs, rest):
        pieces.append(
            _ragged_text(value, summarize) if is_ragged(value) else format("{}", [value], "{}", summarize)
        )
        pieces.append(text)
    return StringJoin(*pieces, name=name)
