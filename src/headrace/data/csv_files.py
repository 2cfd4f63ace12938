"""Datasets of the records in CSV files. `text.csv` splits and converts their fields."""

from __future__ import annotations

import codecs
import collections
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.errors import Invalid
from headrace.core.spec import TensorSpec
from headrace.core.tensor import Array
from headrace.data import arguments, experimental
from headrace.data.dataset import DatasetV2
from headrace.data.files import reader, strings
from headrace.data.pieces import AUTOTUNE, Block, Stream, failure
from headrace.data.staging import Arrays, Scalar
from headrace.text import csv as fields
from headrace.text.numbers import NotANumber, parse_numbers
from headrace.wire import files
from headrace.wire.lines import LONGEST_LINE, text_chunks

Numbered = tuple[list[bytes], Sequence[int]]  # records, and the line on which each starts
_HINT = "A file must be one table, with no title or notes around it."


def _records(name: bytes, compression: str, delimiter: bytes, use_quotes: bool) -> Iterator[Numbered]:
    """The records of a file. One goes on over the end of a line that lies within quotes."""
    end = re.escape(delimiter)
    quoted = rb'"(?:[^"]++|"")*+'
    ends_in_quotes = re.compile(rb'(?:(?:%s"|[^"%s]*+)%s)*+%s\Z' % (quoted, end, end, quoted)).match
    unfinished: list[bytes] = []
    line = 1
    for chunk in text_chunks(name, compression):
        if not (use_quotes and (unfinished or b'"' in chunk)):
            records = chunk.splitlines()
            yield records, range(line, line + len(records))
            line += len(records)
            continue
        records, starts = [], []
        for text in chunk.splitlines(keepends=True):
            is_odd = text.count(b'"') % 2
            if not is_odd if unfinished else is_odd and ends_in_quotes(text):
                unfinished.append(text)
            else:
                starts.append(line - len(unfinished))
                records.append(b"".join([*unfinished, text.rstrip(b"\r\n")]))
                unfinished = []
            line += 1
        yield records, starts
    if unfinished:
        place = f"{files.as_path(name)}, line {line - len(unfinished)}"
        raise errors.InvalidArgumentError(None, None, f"{place}: a quote opens here and is never closed.")


def _decoded(
    name: bytes, records: list[bytes], lines: Sequence[int], defaults: list[Array], **attrs: Any
) -> Stream:
    """The records as blocks. Halving finds each bad one, and keeps the others."""
    try:
        block = Block(fields.decode_kernel(strings(records), *defaults, **attrs), len(records))
    except Invalid as problem:
        if len(records) == 1:
            if records[0].isspace() and len(defaults) > 1 and attrs["field_delim"] not in records[0]:
                return  # a blank line
            text = str(problem).replace(" in record 0", "")
            if lines[0] != 1:
                text = text.replace(" If the first line is a header, skip it.", "")
            if attrs["field_delim"] not in records[0] and (found := re.search(b"[,;\t]", records[0])):
                text += f" For that separator, pass field_delim={found[0].decode()!r}."
            yield failure(errors.InvalidArgumentError, f"{files.as_path(name)}, line {lines[0]}: {text}")
            return
    else:
        yield block
        return
    half = len(records) // 2
    yield from _decoded(name, records[:half], lines[:half], defaults, **attrs)
    yield from _decoded(name, records[half:], lines[half:], defaults, **attrs)


def _rows(
    name: bytes,
    compression: str,
    defaults: list[Array],
    header: bool,
    delimiter: bytes,
    use_quotes: bool,
    na_value: bytes,
    selected: tuple[int, ...],
) -> Stream:
    attrs = {
        "field_delim": delimiter,
        "use_quote_delim": use_quotes,
        "na_value": na_value,
        "select_cols": selected,
    }
    has_one_column = len(defaults) == 1 and not selected  # then a blank line is a missing value
    for records, lines in _records(name, compression, delimiter, use_quotes):
        if not has_one_column and not all(records):
            lines, records = list(itertools.compress(lines, records)), list(filter(None, records))
        if header and records:
            records, lines, header = records[1:], lines[1:], False
        if records:
            yield from _decoded(name, records, lines, defaults, **attrs)
    if header:
        raise errors.InvalidArgumentError(None, None, f"{files.as_path(name)} is empty, so it has no header.")


def _selected_columns(count: int, select_cols: Any, exclude_cols: Any) -> tuple[int, ...]:
    selected, excluded = (
        () if each is None else tuple(np.array(each).tolist()) for each in (select_cols, exclude_cols)
    )
    problem = None
    if selected and excluded:
        problem = "pass `select_cols` or `exclude_cols`, not both."
    elif any(a >= b for a, b in itertools.pairwise((-1, *selected, *excluded))):
        problem = (
            f"the numbers of columns must rise strictly from 0 or more, but are {list(selected or excluded)}."
        )
    elif selected and len(selected) != count:
        problem = f"`select_cols` has {len(selected)} columns, but `record_defaults` has {count}."
    if problem:
        raise errors.InvalidArgumentError(None, None, f"CsvDataset: {problem}")
    return (
        tuple(c for c in range(count + len(excluded)) if c not in excluded)[:count] if excluded else selected
    )


class CsvDataset(DatasetV2):
    """A tuple of scalars for each record of CSV files.

    Each of `record_defaults` is the value for a column's empty fields, or a dtype if they must not be empty.
    """

    def __init__(
        self,
        filenames: Any,
        record_defaults: Any,
        compression_type: Any = None,
        buffer_size: Any = None,
        header: Any = False,
        field_delim: Any = ",",
        use_quote_delim: Any = True,
        na_value: Any = "",
        select_cols: Any = None,
        exclude_cols: Any = None,
    ) -> None:
        defaults = list(map(fields.as_default, record_defaults))
        delimiter = Scalar(field_delim, "field_delim", dtypes.string)
        selected = _selected_columns(len(defaults), select_cols, exclude_cols)
        try:
            fields.decode_shape(delimiter.tensor, *defaults, select_cols=selected)
            if len(arguments.known(delimiter, "`field_delim`")) != 1:
                raise Invalid(f"`field_delim` must be one byte, not {field_delim!r}.")
        except Invalid as problem:
            raise errors.InvalidArgumentError(None, None, f"CsvDataset: {problem}") from None
        given = (
            Arrays(defaults),
            arguments.flag(header, "header"),
            delimiter,
            arguments.flag(use_quote_delim, "use_quote_delim"),
            Scalar(na_value, "na_value", dtypes.string),
            selected,
        )
        spec = tuple(TensorSpec((), default.dtype) for default in defaults)
        self._become(reader(spec, filenames, None, _rows, compression_type, *given))


def _sample(
    name: str, compression: Any, encoding: str, delimiter: str, use_quotes: bool
) -> Iterator[list[str]]:
    """The fields of a file's records, as text."""
    quoting: Any = csv.QUOTE_MINIMAL if use_quotes else csv.QUOTE_NONE
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    with io.TextIOWrapper(
        files.open_read(name, compression), "utf-8-sig" if is_utf8 else encoding, newline=""
    ) as file:
        rows = csv.reader(file, delimiter=delimiter, quoting=quoting)
        try:
            while (row := _next_row(rows)) is not None:
                if len(row) > 1 or "".join(row).strip():
                    yield row
        except csv.Error as error:
            raise ValueError(f"{name}, line {rows.line_num}: {error}.") from None
        except UnicodeDecodeError as error:
            raise ValueError(
                f"{name} is not {encoding}: {error}. Save it as UTF-8, or pass `encoding`."
            ) from None


def _next_row(rows: Iterator[list[str]]) -> list[str] | None:
    usual = csv.field_size_limit(LONGEST_LINE)  # the module's own is 128 kB, for the whole process
    try:
        return next(rows, None)
    finally:
        csv.field_size_limit(usual)


def _column_names(paths: list[str], sampling: tuple[Any, ...]) -> list[str]:
    headers = [next(_sample(path, *sampling), None) for path in paths]
    for path, names in zip(paths, headers):
        if names is None:
            raise ValueError(f"{path} is empty, so it has no header.")
        if names != headers[0]:
            raise ValueError(
                f"All files must have the same header, but {path} has {names}, not {headers[0]}."
            )
    names = headers[0] or []
    if len(names) == 1 and (found := re.search("[;\t]", names[0])):
        raise ValueError(
            f"The header {names[0]!r} of {paths[0]} is one column. Pass field_delim={found[0]!r}."
        )
    return names


def _narrowest_type(texts: list[str]) -> DType:
    for dtype in (dtypes.int32, dtypes.int64, dtypes.float64) if texts else ():
        try:
            values = parse_numbers([text.encode() for text in texts], dtype)
        except NotANumber:
            continue
        fits_float32 = not (np.abs(values[np.isfinite(values)]) > np.finfo(np.float32).max).any()
        return dtypes.float32 if dtype is dtypes.float64 and fits_float32 else dtype
    return dtypes.string


def _inferred_defaults(rows: list[list[str]], width: int, columns: Sequence[int], na_value: str) -> list[Any]:
    for row in rows:
        if len(row) != width:
            raise ValueError(
                f"There are {width} columns, but this record has {len(row)} fields: {row}. {_HINT}"
            )
    types = [_narrowest_type([row[c] for row in rows if row[c] not in ("", na_value)]) for c in columns]
    return [convert_to_tensor(["" if dtype is dtypes.string else 0], dtype) for dtype in types]


def _column_numbers(chosen: Any, names: list[str]) -> list[int]:
    for column in chosen:
        if column not in (names if isinstance(column, str) else range(len(names))):
            raise ValueError(f"`select_columns` has {column!r}, but the columns are {names}.")
    numbers = sorted(names.index(column) if isinstance(column, str) else column for column in chosen)
    if len(set(numbers)) != len(numbers):
        raise ValueError(f"`select_columns` names a column twice: {chosen}.")
    return numbers


def make_csv_dataset(
    file_pattern: Any,
    batch_size: Any,
    column_names: Any = None,
    column_defaults: Any = None,
    label_name: Any = None,
    select_columns: Any = None,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    header: bool = True,
    num_epochs: Any = None,
    shuffle: bool = True,
    shuffle_buffer_size: Any = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: Any = None,
    num_parallel_reads: Any = None,
    sloppy: bool = False,
    num_rows_for_inference: Any = 100,
    compression_type: Any = None,
    ignore_errors: bool = False,
    encoding: str = "utf-8",
) -> DatasetV2:
    """Batches of CSV records as dicts of columns, each paired with its `label_name` column if that is given.

    Names come from the header, and dtypes from the first records, unless they are given. With no
    `num_epochs` it repeats without end.
    """
    paths = files.glob(file_pattern)
    if not paths:
        raise ValueError(f"No files match the pattern {file_pattern}.")
    if column_names is None and not header:
        raise ValueError("Files without a header need `column_names`.")
    sampling = compression_type, encoding, field_delim, use_quote_delim
    names = _column_names(paths, sampling) if column_names is None else list(column_names)
    if len(set(names)) != len(names):
        raise ValueError(f"Each column must have a name of its own, but the names are {names}. {_HINT}")
    columns = range(len(names)) if select_columns is None else _column_numbers(select_columns, names)
    if column_defaults is None:
        rows = (
            row for path in paths for row in itertools.islice(_sample(path, *sampling), int(header), None)
        )
        sample = list(itertools.islice(rows, num_rows_for_inference))
        column_defaults = _inferred_defaults(sample, len(names), columns, na_value)
    if len(column_defaults) != len(columns):
        raise ValueError(f"`column_defaults` has {len(column_defaults)} items for {len(columns)} columns.")
    names = [names[column] for column in columns]
    if label_name is not None and label_name not in names:
        raise ValueError(f"`label_name` is {label_name!r}, but the columns are {names}.")

    def records(path: Any) -> DatasetV2:
        selected = None if select_columns is None else columns
        options = header, field_delim, use_quote_delim, na_value, selected
        dataset = CsvDataset(path, column_defaults, compression_type, None, *options)
        return dataset.ignore_errors() if ignore_errors else dataset

    def by_name(*values: Any) -> Any:
        features = collections.OrderedDict(zip(names, values))
        return features if label_name is None else (features, features.pop(label_name))

    dataset = DatasetV2.from_tensor_slices(arguments.paths(paths, "file_pattern"))
    dataset = dataset.shuffle(len(paths), shuffle_seed) if shuffle else dataset
    dataset = dataset.interleave(records, num_parallel_reads or 1, num_parallel_calls=num_parallel_reads)
    dataset = experimental.epochs(dataset, num_epochs, shuffle, shuffle_buffer_size, shuffle_seed)
    dataset = dataset.batch(batch_size, drop_remainder=num_epochs is None).map(by_name)
    return dataset.prefetch(AUTOTUNE if prefetch_buffer_size is None else prefetch_buffer_size)
