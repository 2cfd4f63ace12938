"""The ops of lookup tables, and the object inside a table's handle."""

from __future__ import annotations

import math
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.dtypes import DType
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Effect
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor, boxed
from headrace.ops import machine_code
from headrace.text.kernels import encoded, host_op, items, objects, require_scalar, shown
from headrace.text.numbers import NotANumber, parse_numbers
from headrace.transforms.batching import RULES
from headrace.transforms.rows import Rows, Unbatchable
from headrace.wire.lines import text_chunks

WHOLE_LINE, LINE_NUMBER = -2, -1
KEYS = dtypes.INDEX | {dtypes.string}
VALUES = KEYS | {dtypes.float32, dtypes.float64, dtypes.bool_}


class Table:
    """A dict with typed keys and values. A static one is filled once."""

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: Any, is_static: bool) -> None:
        self.key_dtype, self.value_dtype, self.value_shape = key_dtype, value_dtype, tuple(value_shape)
        self.is_static = is_static
        self.entries: dict[Any, Any] = {}
        self.is_initialized = not is_static

    def require_keys(self, keys: Array) -> list[Any]:
        if keys.dtype != self.key_dtype.numpy:
            raise Invalid(
                f"the table's keys are {self.key_dtype.name}, not {dtypes.as_dtype(keys.dtype).name}."
            )
        return items(keys)

    def pairs(self, keys: Array, values: Array) -> list[tuple[Any, Any]]:
        if values.dtype != self.value_dtype.numpy or values.shape != keys.shape + self.value_shape:
            raise Invalid(
                f"the values must be {self.value_dtype.name} of shape {keys.shape + self.value_shape}, "
                f"not {dtypes.as_dtype(values.dtype).name} of shape {values.shape}."
            )
        return list(zip(self.require_keys(keys), values.reshape(keys.size, *self.value_shape).tolist()))

    def stacked(self, values: Any, shape: tuple[int, ...]) -> Array:
        if not self.value_shape:
            return np.fromiter(values, self.value_dtype.numpy, math.prod(shape)).reshape(shape)
        return np.array(list(values), self.value_dtype.numpy).reshape(shape + self.value_shape)

    def replace(self, keys: Array, values: Array) -> None:
        pairs = self.pairs(keys, values)
        entries = dict(pairs)
        if self.is_static and len(entries) < len(pairs):
            for key, value in pairs:
                if entries[key] is not value and entries[key] != value:
                    message = f"The key {key!r} has different values: {value!r} and {entries[key]!r}."
                    raise errors.FailedPreconditionError(None, None, message)
        if self.is_static and self.is_initialized and entries != self.entries:
            raise errors.FailedPreconditionError(
                None, None, "The table is initialized already, with other data."
            )
        self.entries, self.is_initialized = entries, True

    def require_mutable(self) -> dict[Any, Any]:
        if self.is_static:
            raise errors.UnimplementedError(
                None, None, "A static table cannot change. Use a MutableHashTable."
            )
        return self.entries


def _table(handle: Array) -> Table:
    if not isinstance(table := handle.item(), Table):
        raise Invalid("the handle does not belong to a lookup table.")
    return table


def _creating(name: str, is_static: bool, **attrs: Any) -> Any:
    sharing = {"container": "", "shared_name": "", "use_node_name_sharing": False}
    attrs = {**sharing, "key_dtype": REQUIRED, "value_dtype": REQUIRED, **attrs}
    op = host_op(
        f"{name}() -> table_handle: resource",
        attrs=attrs,
        effect=Effect.WRITES,
        key_dtype=KEYS,
        value_dtype=VALUES,
    )
    op.shape(lambda **attrs: ())

    @op.kernel
    def kernel(
        key_dtype: DType, value_dtype: DType, shared_name: str, value_shape: Any = (), **others: Any
    ) -> Array:
        if shared_name or others["use_node_name_sharing"]:
            raise errors.UnimplementedError(None, None, "Tables cannot be shared by name. Share the handle.")
        return boxed(Table(key_dtype, value_dtype, value_shape, is_static))

    return op


HashTableV2 = _creating("HashTableV2", is_static=True)
MutableHashTableV2 = _creating("MutableHashTableV2", is_static=False)
MutableHashTableOfTensorsV2 = _creating("MutableHashTableOfTensorsV2", is_static=False, value_shape=())

_READS: dict[str, Any] = {"effect": Effect.READS}
_WRITES: dict[str, Any] = {"effect": Effect.WRITES}
_PAIRS = "table_handle: resource, keys: Tin, values: Tout"
LookupTableFindV2 = host_op(
    "LookupTableFindV2(table_handle: resource, keys: Tin, default_value: Tout) -> values: Tout",
    attrs={"_value_shape": None},
    Tin=KEYS,
    Tout=VALUES,
    **_READS,
)
LookupTableSizeV2 = host_op("LookupTableSizeV2(table_handle: resource) -> size: int64", **_READS)
LookupTableExportV2 = host_op(
    "LookupTableExportV2(table_handle: resource) -> keys: Tkeys, values: Tvalues",
    attrs={"Tkeys": REQUIRED, "Tvalues": REQUIRED},
    Tkeys=KEYS,
    Tvalues=VALUES,
    **_READS,
)
LookupTableInsertV2 = host_op(f"LookupTableInsertV2({_PAIRS})", Tin=KEYS, Tout=VALUES, **_WRITES)
LookupTableImportV2 = host_op(f"LookupTableImportV2({_PAIRS})", Tin=KEYS, Tout=VALUES, **_WRITES)
LookupTableRemoveV2 = host_op("LookupTableRemoveV2(table_handle: resource, keys: Tin)", Tin=KEYS, **_WRITES)
InitializeTableFromTextFileV2 = host_op(
    "InitializeTableFromTextFileV2(table_handle: resource, filename: string)",
    attrs={"key_index": REQUIRED, "value_index": REQUIRED, "vocab_size": -1, "delimiter": "\t", "offset": 0},
    **_WRITES,
)

LookupTableSizeV2.shape(lambda handle: ())
LookupTableSizeV2.kernel(lambda handle: len(_table(handle).entries))
LookupTableExportV2.shape(lambda handle, **attrs: [(None,), None])
LookupTableImportV2.kernel(lambda handle, keys, values: _table(handle).replace(keys, values))


@LookupTableFindV2.shape
def _find_shape(handle: Tensor, keys: Tensor, default: Tensor, _value_shape: Shape) -> Shape:
    return None if keys._shape is None or _value_shape is None else keys._shape + _value_shape


@LookupTableFindV2.kernel
def _find_kernel(handle: Array, keys: Array, default: Array, _value_shape: Shape) -> Array:
    table = _table(handle)
    if not table.is_initialized:
        raise errors.FailedPreconditionError(None, None, "Table not initialized.")
    if default.dtype != table.value_dtype.numpy:
        raise Invalid(f"the default must be {table.value_dtype.name}, like the table's values.")
    is_plain = (
        not table.value_shape and keys.dtype == table.key_dtype.numpy and default.shape in ((), keys.shape)
    )
    if is_plain and keys.size >= machine_code.MANY:
        found = machine_code.loops("indexing").look_up(table.entries, keys, default)
        if found is not None:
            return found
    if default.shape == table.value_shape:
        defaults: Any = repeat(default.tolist())
    elif default.shape == keys.shape + table.value_shape:
        defaults = default.reshape(keys.size, *table.value_shape).tolist()
    else:
        raise Invalid(f"the default must have the shape {table.value_shape}, or one such for each key.")
    return table.stacked(map(table.entries.get, table.require_keys(keys), defaults), keys.shape)


def _batch_find(op: Any, size: Any, handle: Rows, keys: Rows, default: Rows, _value_shape: Shape) -> Any:
    if default.row_shape != _value_shape:
        raise Unbatchable
    return op(handle.shared(), keys.tensor, default.shared(), _value_shape=_value_shape)


RULES[LookupTableFindV2.name] = _batch_find


@LookupTableExportV2.kernel
def _export_kernel(handle: Array, Tkeys: DType, Tvalues: DType) -> list[Array]:
    table = _table(handle)
    if (Tkeys, Tvalues) != (table.key_dtype, table.value_dtype):
        raise Invalid(f"the table maps {table.key_dtype.name} to {table.value_dtype.name}.")
    entries = table.entries.copy()  # another thread may be inserting
    return [np.fromiter(entries, Tkeys.numpy), table.stacked(entries.values(), (len(entries),))]


@LookupTableInsertV2.kernel
def _insert_kernel(handle: Array, keys: Array, values: Array) -> None:
    table = _table(handle)
    table.require_mutable().update(table.pairs(keys, values))


@LookupTableRemoveV2.kernel
def _remove_kernel(handle: Array, keys: Array) -> None:
    table = _table(handle)
    entries = table.require_mutable()
    for key in table.require_keys(keys):
        entries.pop(key, None)


def _lines(path: bytes, count: int) -> list[bytes]:
    every_line = chain.from_iterable(chunk.removesuffix(b"\n").split(b"\n") for chunk in text_chunks(path))
    lines = [line.rstrip(b"\r") for line in islice(every_line, None if count < 0 else count)]
    while count < 0 and lines and not lines[-1]:
        lines.pop()
    if not all(lines):
        raise Invalid(f"line {lines.index(b'') + 1} of {shown(path)} is empty.")
    if len(lines) < count:
        raise Invalid(f"`vocab_size` is {count}, but {shown(path)} has only {len(lines)} lines.")
    return lines


def _column(
    lines: list[bytes], index: int, dtype: DType, delimiter: bytes, offset: int, path: bytes
) -> Array:
    if index == LINE_NUMBER:
        return np.arange(offset, offset + len(lines), dtype=dtype.numpy)
    texts = lines
    if index != WHOLE_LINE:
        rows = [line.split(delimiter) for line in lines]
        for number, row in enumerate(rows, 1):
            if len(row) <= index:
                raise Invalid(f"line {number} of {shown(path)} has no column {index}. Check the delimiter.")
        texts = [row[index] for row in rows]
    if dtype is dtypes.string:
        return objects(texts)
    try:
        numbers = parse_numbers(texts, dtype)
    except NotANumber as error:
        row = error.args[0]
        raise Invalid(
            f"{shown(texts[row])} in line {row + 1} of {shown(path)} is not {dtype.name}."
        ) from None
    return numbers + offset if dtype is dtypes.int32 else numbers


InitializeTableFromTextFileV2.shape(lambda handle, filename, **attrs: require_scalar(filename, "filename"))


@InitializeTableFromTextFileV2.kernel
def _from_file_kernel(
    handle: Array,
    filename: Array,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
) -> None:
    table, path = _table(handle), filename.item()
    if len(separator := encoded(delimiter)) != 1:
        raise Invalid(f"`delimiter` must be one byte, not {delimiter!r}.")
    lines = _lines(path, vocab_size)
    keys = _column(lines, key_index, table.key_dtype, separator, offset, path)
    table.replace(keys, _column(lines, value_index, table.value_dtype, separator, offset, path))
