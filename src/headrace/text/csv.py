"""Lines of CSV to typed columns."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor, from_array
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.loops import native
from headrace.text import csv_scanner
from headrace.text.kernels import batch_first_input, encoded, host_op, items, objects, shown
from headrace.text.numbers import NotANumber, parse_numbers
from headrace.transforms.batching import RULES

DecodeCSV = host_op(
    "DecodeCSV(records: string, record_defaults: OUT_TYPE[]) -> output: OUT_TYPE[]",
    attrs={"field_delim": ",", "use_quote_delim": True, "na_value": "", "select_cols": ()},
)
RULES[DecodeCSV.name] = batch_first_input

_COLUMN_TYPES = dtypes.INDEX | {dtypes.float32, dtypes.float64, dtypes.string}
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_PLAIN_NUMBER = re.compile(rb"-?\d[-+.eE\d]*")


@functools.cache
def _field_pattern(delimiter: bytes, use_quotes: bool) -> re.Pattern[bytes]:
    """Matches a field and the delimiter after it. Its groups are the quoted and the plain text."""
    end = re.escape(delimiter)
    if use_quotes:
        return re.compile(rb'(?:"((?:[^"]++|"")*+)"|([^"\r\n%s]*+))(?:%s|\Z)' % (end, end))
    return re.compile(rb"()([^\r\n%s]*+)(?:%s|\Z)" % (end, end))


def _split_record(record: bytes, delimiter: bytes, use_quotes: bool) -> list[bytes]:
    record = record.removeprefix(_BYTE_ORDER_MARK).strip(b"\r\n")
    pattern, position = _field_pattern(delimiter, use_quotes), 0
    fields: list[bytes] = []
    while position < len(record):
        match = pattern.match(record, position)
        if match is None:
            raise Invalid(
                f"field {len(fields)} of {shown(record)} is malformed. A field that holds quotes or line "
                "breaks must be in quotes, with its own quotes doubled."
            )
        fields.append(match[1].replace(b'""', b'"') if match[1] else match[2] or b"")
        position = match.end()
    return fields + [b""] if record.endswith(delimiter) or not record else fields


def _split_columns(
    records: list[bytes], delimiter: bytes, use_quotes: bool, count: int, selected: Sequence[int]
) -> list[list[bytes]]:
    joined = delimiter.join(records)
    special = [b"\r", b"\n", _BYTE_ORDER_MARK[:1], *([b'"'] if use_quotes else [])]
    if any(map(joined.__contains__, special)):
        is_special = re.compile(b"[%s]" % b"".join(special)).search
        rows = [
            _split_record(r, delimiter, use_quotes) if is_special(r) else r.split(delimiter) for r in records
        ]
        widths, fields = list(map(len, rows)), list(chain.from_iterable(rows))
    else:
        widths = [found + 1 for found in map(bytes.count, records, repeat(delimiter))]
        fields = joined.split(delimiter)
    least = selected[-1] + 1 if selected else count
    narrowest, widest = min(widths), max(widths)
    if narrowest < least or (widest > count and not selected):
        width = narrowest if narrowest < least else widest
        row = widths.index(width)
        raise Invalid(f"Expect {least} fields but have {width} in record {row}: {shown(records[row])}.")
    if narrowest == widest:
        return [fields[column::widest] for column in selected or range(count)]
    starts = np.cumsum([0, *widths[:-1]]).tolist()
    return [[fields[start + column] for start in starts] for column in selected]


def _convert_column(fields: list[bytes], dtype: DType, default: Array, na_value: bytes, index: int) -> Array:
    """The values of column `index`. Empty fields and `na_value` give `default`, if that has an element."""
    rows: Any = slice(None)
    column = np.empty(len(fields), dtype.numpy)
    if not all(fields) or (na_value and na_value in fields):
        rows = [row for row, field in enumerate(fields) if field and field != na_value]
        if not default.size:
            row = next(row for row, field in enumerate(fields) if field in (b"", na_value))
            raise Invalid(f"Field {index} is required but missing in record {row}. Give it a default.")
        column[:] = default.ravel()
        fields = [fields[row] for row in rows]
    try:
        column[rows] = objects(fields) if dtype is dtypes.string else parse_numbers(fields, dtype)
    except NotANumber as error:
        row, text = np.arange(len(column))[rows][error.args[0]], shown(fields[error.args[0]])
        hint = " If the first line is a header, skip it." if row == 0 else ""
        raise Invalid(f"Field {index} in record {row} is not a valid {dtype.name}: {text}.{hint}") from None
    return column


def _scanned_column(cells: csv_scanner.Cells, index: int, default: Array, na_value: bytes) -> Array:
    dtype, unread = as_dtype(default.dtype), ~cells.is_read[index]
    fields = [cells.data[start:end] for start, end in cells.spans[index, unread].tolist()]
    converted = _convert_column(fields, dtype, default, na_value, index)
    if dtype is dtypes.string:
        return converted
    column = cells.numbers[index].view(np.float64 if dtype.is_floating else np.int64).astype(dtype.numpy)
    column[unread] = converted
    return column


def _scan_columns(
    lines: list[bytes],
    defaults: Sequence[Array],
    delimiter: bytes,
    use_quotes: bool,
    na_value: bytes,
    selected: Sequence[int],
) -> list[Array] | None:
    """The columns of many ordinary lines, fast. None if a line is unusual or wrong."""
    if len(lines) < native.FEWEST_RECORDS or not defaults or delimiter in b'"\r\n':
        return None
    types = [as_dtype(default.dtype) for default in defaults]
    cells = csv_scanner.scan(lines, types, selected, delimiter, use_quotes)
    if (
        cells is None
        or _BYTE_ORDER_MARK in cells.data
        or (_PLAIN_NUMBER.fullmatch(na_value) and na_value in cells.data)
    ):
        return None
    views = {"f": cells.numbers.view(np.float64), "i": cells.numbers}
    try:
        return [
            views[default.dtype.kind][index].astype(default.dtype)
            if is_read
            else _scanned_column(cells, index, default, na_value)
            for index, (default, is_read) in enumerate(zip(defaults, np.all(cells.is_read, axis=1)))
        ]
    except Invalid:
        return None  # the full parser knows the row to blame


@DecodeCSV.shape
def decode_shape(records: Tensor, *defaults: Tensor, select_cols: Sequence[int], **attrs: Any) -> list[Shape]:
    for index, default in enumerate(defaults):
        if default._shape not in (None, (), (0,), (1,), (None,)):
            raise Invalid(
                f"the default of field {index} must be one value or none, but has shape {default.shape}."
            )
        if default.dtype not in _COLUMN_TYPES:
            raise Invalid(f"field {index} cannot be {default.dtype.name}. Read it as a wider type, and cast.")
    if select_cols and len(select_cols) != len(defaults):
        raise Invalid(f"{len(select_cols)} columns are selected, but there are {len(defaults)} defaults.")
    return [records._shape] * len(defaults)


@DecodeCSV.kernel
def decode_kernel(
    records: Array, *defaults: Array, field_delim: str, use_quote_delim: bool, na_value: str, select_cols: Any
) -> list[Array]:
    if len(delimiter := encoded(field_delim)) != 1:
        raise Invalid(f"`field_delim` must be one byte, not {field_delim!r}.")
    if not records.size:
        return [np.empty(records.shape, default.dtype) for default in defaults]
    lines, missing = items(records), encoded(na_value)
    if scanned := _scan_columns(lines, defaults, delimiter, use_quote_delim, missing, select_cols):
        return [column.reshape(records.shape) for column in scanned]
    columns = _split_columns(lines, delimiter, use_quote_delim, len(defaults), select_cols)
    return [
        _convert_column(fields, as_dtype(default.dtype), default, missing, index).reshape(records.shape)
        for index, (fields, default) in enumerate(zip(columns, defaults))
    ]


def as_default(default: Any) -> Tensor:
    """A column's default as the op takes it. A dtype alone stands for none."""
    if isinstance(default, DType):
        return from_array(np.empty(0, default.numpy), default)
    return convert_to_tensor(default)


def decode_csv(
    records: Any,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] | None = None,
    name: str | None = None,
) -> list[Tensor]:
    """A tensor for each column of the CSV lines in `records`.

    Each default gives its column's dtype and the value of empty fields. An empty default makes the
    column required.
    """
    defaults = list(map(as_default, record_defaults))
    selected = () if select_cols is None else tuple(map(int, select_cols))
    if any(before >= after for before, after in zip((-1, *selected), selected)):
        raise ValueError(f"`select_cols` must rise strictly from 0 or more, but is {list(selected)}.")
    if select_cols is not None and len(selected) != len(defaults):
        raise ValueError(f"`select_cols` has {len(selected)} columns, and `record_defaults` {len(defaults)}.")
    options = {"field_delim": field_delim, "use_quote_delim": use_quote_delim, "na_value": na_value}
    return DecodeCSV(records, *defaults, select_cols=selected, name=name, **options)
