"""Strings to tokens, and tokens to n-grams."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import machine_code, shapes
from headrace.ops.ragged.partition import uniform
from headrace.ops.ragged.tensor import RaggedTensor, as_tensor_or_ragged, assemble, is_ragged, partitions_of
from headrace.text.kernels import (
    encoded,
    host_op,
    items,
    objects,
    places,
    require_scalar,
    require_vector,
    rows_of,
    splits_of,
)

_WHITE_SPACE = b" \t\n\v\f\r"
_WIDEST_IN_MACHINE_CODE = 1 << 10  # tokens; a loop over absurd padding could not be interrupted
_SPARSE = "indices: int64, values: string, shape: int64"
StringSplitV2 = host_op(f"StringSplitV2(input: string, sep: string) -> {_SPARSE}", attrs={"maxsplit": -1})
StringSplit = host_op(
    f"StringSplit(input: string, delimiter: string) -> {_SPARSE}", attrs={"skip_empty": True}
)
StringNGrams = host_op(
    "StringNGrams(data: string, data_splits: Tsplits) -> ngrams: string, ngrams_splits: Tsplits",
    attrs=dict.fromkeys(
        ["separator", "ngram_widths", "left_pad", "right_pad", "pad_width", "preserve_short_sequences"],
        REQUIRED,
    ),
    Tsplits=dtypes.INDEX,
)


@StringSplitV2.shape
@StringSplit.shape
def _split_shape(strings: Tensor, separator: Tensor, **attrs: Any) -> list[Shape]:
    require_vector(strings, "input")
    require_scalar(separator, "sep")
    return [(None, 2), (None,), (2,)]


def _sparse(rows: list[list[bytes]]) -> list[Any]:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return [
        np.stack(places(lengths), 1),
        objects(chain.from_iterable(rows)),
        [len(rows), lengths.max(initial=0)],
    ]


def _split_many(strings: Array, delimiters: bytes, skip_empty: bool, skip_empty_strings: bool) -> Any:
    """The tokens from machine code, or None if that would not pay."""
    least = machine_code.MANY * (8 if delimiters else 1)  # bytes, for about so many tokens
    if len(strings) < machine_code.MANY and sum(map(len, items(strings))) < least:
        return None
    return machine_code.loops("tokens").split(strings, delimiters, skip_empty, skip_empty_strings)


@StringSplitV2.kernel
def _split_kernel(strings: Array, sep: Array, maxsplit: int) -> list[Any]:
    separator = sep.item() or None
    is_plain = maxsplit < 0 and len(sep.item()) < 2
    if is_plain and (tokens := _split_many(strings, separator or _WHITE_SPACE, not separator, False)):
        return tokens
    return _sparse([string.split(separator, maxsplit) if maxsplit else [string] for string in items(strings)])


@StringSplit.kernel
def _split_at_any_kernel(strings: Array, delimiter: Array, skip_empty: bool) -> list[Any]:
    if tokens := _split_many(strings, delimiter.item(), skip_empty, skip_empty_strings=True):
        return tokens
    if not delimiter.item():
        return _sparse(list(map(re.compile(b".", re.DOTALL).findall, items(strings))))
    split = re.compile(b"[%s]" % re.escape(delimiter.item())).split
    rows = [split(string) if string else [] for string in items(strings)]
    return _sparse([list(filter(None, row)) for row in rows] if skip_empty else rows)


@StringNGrams.shape
def _ngrams_shape(data: Tensor, splits: Tensor, **attrs: Any) -> list[Shape]:
    require_vector(data, "data")
    require_vector(splits, "data_splits")
    return [(None,), splits._shape]


@StringNGrams.kernel
def _ngrams_kernel(
    data: Array,
    splits: Array,
    separator: str,
    ngram_widths: Sequence[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> list[Array]:
    if min(ngram_widths, default=1) < 1:
        raise Invalid(f"each n-gram width must be positive, but they are {list(ngram_widths)}.")
    extras = encoded(separator), encoded(left_pad), encoded(right_pad)
    widths = [(width, width - 1 if pad_width < 0 else min(pad_width, width - 1)) for width in ngram_widths]
    if len(data) >= machine_code.MANY and max(pad_width, *ngram_widths, 0) < _WIDEST_IN_MACHINE_CODE:
        short_pads = max(pad_width, 0) if preserve_short_sequences else None
        if found := machine_code.loops("tokens").ngrams(data, splits, extras, widths, short_pads):
            return found
    join, left, right = extras[0].join, [extras[1]], [extras[2]]
    rows = []
    for tokens in rows_of(items(data), splits):
        grams: list[bytes] = []
        for width, pads in widths:
            padded = left * pads + tokens + right * pads
            if width <= len(padded):
                grams += map(join, zip(*(padded[start:] for start in range(width))))
        if preserve_short_sequences and tokens and not grams:
            grams = [join(left * pad_width + tokens + right * pad_width)]
        rows.append(grams)
    return [objects(chain.from_iterable(rows)), splits_of(list(map(len, rows)))]


def _uniform_partitions(tensor: Tensor) -> list[Any]:
    """The uniform partitions that give the axes of `tensor` back to its flattened elements."""
    sizes, partitions = shapes.dims(tensor), []
    rows = sizes[0]
    for size in sizes[1:]:
        partitions.append(uniform(size, rows, dtypes.int64))
        rows = rows * size
    return partitions


def expand_strings(strings: Any, expand: Callable[[Tensor], Sequence[RaggedTensor]]) -> list[Any]:
    """Give each string of a dense or ragged tensor a row. `expand` does that for a vector of them."""
    strings = as_tensor_or_ragged(strings, dtypes.string)
    if is_ragged(strings):
        return [
            assemble(rows, partitions_of(strings)) for rows in expand_strings(strings.flat_values, expand)
        ]
    if strings.ndim is None:
        strings = shapes.ensure_shape(strings, [None])  # as TensorFlow assumes
    expanded = expand(strings if strings.ndim == 1 else shapes.reshape(strings, [-1]))
    if strings.ndim == 0:
        return [rows.values for rows in expanded]
    return [assemble(rows, _uniform_partitions(strings)) for rows in expanded]


def _tokens(strings: Any, split: Callable[[Tensor], list[Tensor]]) -> Any:
    def expand(vector: Tensor) -> list[RaggedTensor]:
        indices, values, _ = split(vector)
        count = shapes.shape(vector, dtypes.int64)[0]
        return [RaggedTensor.from_value_rowids(values, indices[:, 0], count, validate=False)]

    return expand_strings(strings, expand)[0]


def split(input: Any, sep: Any = None, maxsplit: int = -1, name: str | None = None) -> Any:
    """The pieces of each string between `sep`, or between runs of white space, along a new ragged axis."""
    return _tokens(
        input,
        lambda strings: StringSplitV2(strings, "" if sep is None else sep, maxsplit=maxsplit, name=name),
    )


def bytes_split(input: Any, name: str | None = None) -> Any:
    """The bytes of each string, along a new ragged axis."""
    return _tokens(input, lambda strings: StringSplit(strings, "", skip_empty=False, name=name))


def ngrams(
    data: Any,
    ngram_width: Any,
    separator: str = " ",
    pad_values: Any = None,
    padding_width: int | None = None,
    preserve_short_sequences: bool = False,
    name: str | None = None,
) -> Any:
    """Runs of `ngram_width` tokens along the last axis, joined. It may be a list of widths.

    `pad_values` is a string, or a pair of them, to put at both ends of each row.
    """
    pads = (
        pad_values
        if isinstance(pad_values, list | tuple)
        else [pad_values if pad_values is not None else ""] * 2
    )
    if not all(isinstance(pad, str | bytes) for pad in pads) or len(pads) != 2:
        raise TypeError(f"`pad_values` must be a string or a pair of strings, not {pad_values!r}.")
    if padding_width is not None and (padding_width < 1 or pad_values is None):
        raise ValueError(f"`padding_width` must be positive, and needs `pad_values`. It is {padding_width}.")
    widths = tuple(ngram_width) if isinstance(ngram_width, list | tuple) else (ngram_width,)
    if any(width < 1 for width in widths):
        raise ValueError(f"Each n-gram width must be positive, but `ngram_width` is {ngram_width}.")
    attrs = {
        "separator": separator,
        "ngram_widths": widths,
        "left_pad": pads[0],
        "right_pad": pads[1],
        "pad_width": 0 if pad_values is None else padding_width or -1,
        "preserve_short_sequences": preserve_short_sequences,
    }

    def of_rows(values: Tensor, splits: Tensor) -> RaggedTensor:
        grams, gram_splits = StringNGrams(values, splits, name=name, **attrs)
        return RaggedTensor.from_row_splits(grams, gram_splits, validate=False)

    return reduce_rows(data, of_rows)


def reduce_rows(data: Any, function: Callable[[Tensor, Tensor], Any]) -> Any:
    """Replace the innermost rows of a dense or ragged tensor by `function(values, splits)`."""
    data = as_tensor_or_ragged(data)
    if not data.shape.rank:
        raise ValueError(f"The input needs a known rank of 1 or more, but has the shape {data.shape}.")
    if is_ragged(data):
        if data.values.shape.rank > 1:
            return data.with_values(reduce_rows(data.values, function))
        return function(data.values, data.row_splits)
    *outer, width = shapes.dims(data)
    count: Any = math.prod(outer)
    result = function(shapes.reshape(data, [-1]), uniform(width, count, dtypes.int64).row_splits())
    if not is_ragged(result):
        return shapes.reshape(result, outer)
    if not outer:
        return result.values
    dense = result.to_tensor()
    return shapes.reshape(dense, [*outer, shapes.extent(dense, 1)])
