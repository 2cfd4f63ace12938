"""Strings to code points and back."""

from __future__ import annotations

import codecs
import sys
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dispatch import elementwise as takes_ragged
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import shapes
from headrace.ops.ragged.tensor import RaggedTensor, flat_of, is_ragged
from headrace.text.kernels import (
    elementwise,
    host_op,
    items,
    objects,
    require_vector,
    rows_of,
    shown,
    splits_of,
)
from headrace.text.splitting import expand_strings, reduce_rows

_REPLACEMENT = 0xFFFD
_ERRORS = {"errors": "replace", "replacement_char": _REPLACEMENT}
_DECODING = {"input_encoding": REQUIRED, **_ERRORS, "replace_control_characters": False}
_DECODES: dict[str, Any] = {"attrs": _DECODING | {"Tsplits": dtypes.int64}, "Tsplits": dtypes.INDEX}
UnicodeDecode = host_op("UnicodeDecode(input: string) -> row_splits: Tsplits, char_values: int32", **_DECODES)
UnicodeDecodeWithOffsets = host_op(
    "UnicodeDecodeWithOffsets(input: string)"
    " -> row_splits: Tsplits, char_values: int32, char_to_byte_starts: int64",
    **_DECODES,
)
UnicodeEncode = host_op(
    "UnicodeEncode(input_values: int32, input_splits: Tsplits) -> output: string",
    attrs={"output_encoding": REQUIRED, **_ERRORS},
    Tsplits=dtypes.INDEX,
)
UnicodeTranscode = elementwise(
    "UnicodeTranscode(input: string) -> output: string", attrs=_DECODING | {"output_encoding": REQUIRED}
)

# Decoded text never holds a surrogate, so one stands for malformed bytes, and counts them.
_SURROGATES = range(0xD800, 0xE000)
_MARK = "headrace.mark"
codecs.register_error(_MARK, lambda error: (chr(_SURROGATES[error.end - error.start]), error.end))  # type: ignore[attr-defined]

_OUTPUT_ENCODINGS = ("UTF-8", "UTF-16-BE", "UTF-32-BE")
_FIRST_PRINTABLE = 0x20


def _codec(encoding: str) -> str:
    try:
        b" ".decode(encoding, "ignore")
    except LookupError:
        raise Invalid(f"there is no text encoding called {encoding!r}.") from None
    return codecs.lookup(encoding).name


def _text(string: bytes, codec: str) -> str:
    if codec in ("utf-16", "utf-32") and not string.startswith(
        tuple("\ufeff".encode(f"{codec}-{order}") for order in ("le", "be"))
    ):
        codec += "-be"  # what Unicode prescribes when there is no byte order mark
    return string.decode(codec, _MARK)


def _is_surrogate(codes: Array) -> Array:
    return (codes >= _SURROGATES.start) & (codes < _SURROGATES.stop)


def _widths(codes: Array, codec: str) -> Array:
    """The bytes that each character took."""
    distinct, inverse = np.unique(codes, return_inverse=True)
    mark = len("".encode(codec))
    widths = [
        code - _SURROGATES.start if code in _SURROGATES else len(chr(code).encode(codec, "replace")) - mark
        for code in distinct.tolist()
    ]
    return np.array(widths, np.int64)[inverse]


def _repair(
    splits: Array, codes: Array, bad: Array, errors: str, replacement: int
) -> tuple[Array, Array, Any]:
    """The splits and codes with the bad ones replaced or dropped, and an index of those that are left."""
    if errors not in ("strict", "replace", "ignore"):
        raise Invalid(f"`errors` must be 'strict', 'replace' or 'ignore', not {errors!r}.")
    if not 0 <= replacement <= sys.maxunicode:
        raise Invalid(f"`replacement_char` must be a code point, not {replacement}.")
    if errors == "ignore":
        return splits_of(~bad)[splits], codes[~bad], ~bad
    return splits, np.where(bad, replacement, codes), slice(None)


def _decode(
    strings: Array,
    with_offsets: bool,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
    Tsplits: Any = None,
) -> list[Array]:
    codec = _codec(input_encoding)
    texts = [_text(string, codec) for string in items(strings)]
    splits = splits_of(list(map(len, texts)))
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<i4")
    bad = _is_surrogate(codes)
    if errors == "strict" and bad.any():
        string = strings.flat[np.searchsorted(splits, bad.argmax(), "right") - 1]
        raise Invalid(f"{shown(string)} is not valid {input_encoding}. Pass errors='replace' to go on.")
    if replace_control_characters:
        bad |= codes < _FIRST_PRINTABLE
    new_splits, new_codes, kept = _repair(splits, codes, bad, errors, replacement_char)
    if not with_offsets:
        return [new_splits, new_codes]
    starts = splits_of(_widths(codes, codec))
    # Counting back from each string's end allows for a byte order mark at its start.
    origins = starts[splits[1:]] - np.fromiter(map(len, strings.flat), np.int64, strings.size)
    return [new_splits, new_codes, (starts[:-1] - np.repeat(origins, np.diff(splits)))[kept]]


@UnicodeEncode.kernel
def _encode(codes: Array, splits: Array, output_encoding: str, errors: str, replacement_char: int) -> Array:
    if output_encoding not in _OUTPUT_ENCODINGS:
        raise Invalid(f"`output_encoding` must be one of {_OUTPUT_ENCODINGS}, not {output_encoding!r}.")
    bad = (codes < 0) | (codes > sys.maxunicode) | _is_surrogate(codes)
    if errors == "strict" and bad.any():
        raise Invalid(f"{codes[bad][0]} is not the code point of a character.")
    splits, codes, _ = _repair(splits, codes, bad, errors, replacement_char)
    text = codes.astype("<i4").tobytes().decode("utf-32-le", "replace")
    return objects(row.encode(output_encoding) for row in rows_of(text, splits))


@UnicodeTranscode.kernel
def _transcode_kernel(strings: Array, output_encoding: str, **attrs: Any) -> Array:
    splits, codes = _decode(strings, False, **attrs)
    return _encode(codes, splits, output_encoding, "replace", _REPLACEMENT).reshape(strings.shape)


def _splits_shape(strings: Tensor) -> Shape:
    count = strings.shape.num_elements()
    return (None if count is None else count + 1,)


@UnicodeEncode.shape
def _encode_shape(codes: Tensor, splits: Tensor, **attrs: Any) -> Shape:
    require_vector(codes, "input_values")
    require_vector(splits, "input_splits")
    count = splits.shape.num_elements()
    return (count - 1 if count else None,)


UnicodeDecode.shape(lambda strings, **attrs: [_splits_shape(strings), (None,)])
UnicodeDecodeWithOffsets.shape(lambda strings, **attrs: [_splits_shape(strings), (None,), (None,)])
UnicodeDecode.kernel(lambda strings, **attrs: _decode(strings, False, **attrs))
UnicodeDecodeWithOffsets.kernel(lambda strings, **attrs: _decode(strings, True, **attrs))


def _decoded(op: Any, strings: Any, name: str | None, *options: Any) -> list[Any]:
    def expand(vector: Tensor) -> list[RaggedTensor]:
        splits, *results = op(vector, name=name, **dict(zip(_DECODING, options, strict=True)))
        return [RaggedTensor.from_row_splits(values, splits, validate=False) for values in results]

    return expand_strings(strings, expand)


def _characters(codes: Any, encoding: str, errors: str, replacement_char: int) -> Any:
    """Each code point as a string."""
    characters = unicode_encode(shapes.expand_dims(flat_of(codes), 1), encoding, errors, replacement_char)
    return codes.with_flat_values(characters) if is_ragged(codes) else characters


def unicode_decode(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> Any:
    """The code points of each string, along a new ragged axis."""
    options = input_encoding, errors, replacement_char, replace_control_characters
    return _decoded(UnicodeDecode, input, name, *options)[0]


def unicode_decode_with_offsets(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> tuple[Any, ...]:
    """The code points of each string, and the byte at which each starts."""
    options = input_encoding, errors, replacement_char, replace_control_characters
    return tuple(_decoded(UnicodeDecodeWithOffsets, input, name, *options))


def unicode_split(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    name: str | None = None,
) -> Any:
    """The characters of each string, along a new ragged axis."""
    codes = unicode_decode(input, input_encoding, errors, replacement_char, name=name)
    return _characters(codes, input_encoding, errors, replacement_char)


def unicode_split_with_offsets(
    input: Any,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    name: str | None = None,
) -> tuple[Any, Any]:
    """The characters of each string, and the byte at which each starts."""
    codes, offsets = unicode_decode_with_offsets(input, input_encoding, errors, replacement_char, name=name)
    return _characters(codes, input_encoding, errors, replacement_char), offsets


def unicode_encode(
    input: Any,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    name: str | None = None,
) -> Any:
    """A string for each innermost row of code points."""
    options = {"output_encoding": output_encoding, "errors": errors, "replacement_char": replacement_char}
    return reduce_rows(input, lambda codes, splits: UnicodeEncode(codes, splits, name=name, **options))


@takes_ragged()
def unicode_transcode(
    input: Any,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    name: str | None = None,
) -> Tensor:
    """Each string in another encoding."""
    options = dict(zip(_DECODING, [input_encoding, errors, replacement_char, replace_control_characters]))
    return UnicodeTranscode(input, output_encoding=output_encoding, name=name, **options)
