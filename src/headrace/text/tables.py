"""`tf.lookup`: tables and their initializers. Tables are made at once, even while a function is traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core import dtypes
from headrace.core.context import init_scope
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import InvalidArgumentError, NotFoundError
from headrace.core.lifting import initial_tensor
from headrace.core.resources import Asset, TrackableResource
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.trackable import Trackable
from headrace.ops import assertions, casts, comparison, control_flow, gather, reductions, shapes
from headrace.ops.ragged.tensor import is_ragged
from headrace.ops.sparse.tensor import SparseTensor
from headrace.text import hashing, numbers, table_buckets, table_ops
from headrace.text.file_ops import path_operand


class TextFileIndex:
    """What a `TextFileInitializer` may take from a line, besides a column."""

    WHOLE_LINE, LINE_NUMBER = table_ops.WHOLE_LINE, table_ops.LINE_NUMBER


class TableInitializer(Trackable):
    """Fills a static table."""

    def __init__(self, key_dtype: Any, value_dtype: Any) -> None:
        self._key_dtype, self._value_dtype = as_dtype(key_dtype), as_dtype(value_dtype)

    @property
    def key_dtype(self) -> DType:
        return self._key_dtype

    @property
    def value_dtype(self) -> DType:
        return self._value_dtype

    def initialize(self, table: Any) -> Any:
        """Fill `table`."""
        raise NotImplementedError

    def _require_fit(self, table: Any) -> None:
        if (self.key_dtype, self.value_dtype) != (table.key_dtype, table.value_dtype):
            raise TypeError(
                f"The table maps {table.key_dtype.name} to {table.value_dtype.name}; this does not."
            )


class KeyValueTensorInitializer(TableInitializer):
    """Fills a table from a tensor of keys and one of values."""

    def __init__(
        self, keys: Any, values: Any, key_dtype: Any = None, value_dtype: Any = None, name: str | None = None
    ) -> None:
        self._keys, self._values = initial_tensor(keys, key_dtype), initial_tensor(values, value_dtype)
        super().__init__(self._keys.dtype, self._values.dtype)

    def initialize(self, table: Any) -> Any:
        """Fill `table`."""
        self._require_fit(table)
        table_ops.LookupTableImportV2(table.resource_handle, self._keys, self._values)
        return control_flow.last_node()


class TextFileInitializer(TableInitializer):
    """Fills a table with an entry for each line of a file. An index is a column or a `TextFileIndex`."""

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = None,
        value_index_offset: int = 0,
    ) -> None:
        super().__init__(key_dtype, value_dtype)
        if not isinstance(filename, Tensor) and not filename:
            raise ValueError("A TextFileInitializer needs a `filename`.")
        if vocab_size is not None and vocab_size <= 0:
            raise ValueError(f"`vocab_size` must be positive, not {vocab_size}.")
        for side, index, dtype in (
            ("key", key_index, self.key_dtype),
            ("value", value_index, self.value_dtype),
        ):
            if index < TextFileIndex.WHOLE_LINE:
                raise ValueError(f"`{side}_index` must be a column or a TextFileIndex, not {index}.")
            if index == TextFileIndex.LINE_NUMBER and dtype is not dtypes.int64:
                raise ValueError(f"Line numbers are int64, but `{side}_dtype` is {dtype.name}.")
            if index == TextFileIndex.WHOLE_LINE and dtype not in table_ops.KEYS:
                raise ValueError(
                    f"A whole line is a string or an integer, but `{side}_dtype` is {dtype.name}."
                )
        self._filename = path_operand(filename)
        if isinstance(self._filename, bytes | EagerTensor | Asset):
            asset = filename if isinstance(filename, Asset) else Asset(self._filename)
            self._filename = self._track_trackable(asset, "_filename")
        self._options: dict[str, Any] = {
            "key_index": key_index,
            "value_index": value_index,
            "vocab_size": -1 if vocab_size is None else vocab_size,
            "delimiter": delimiter,
            "offset": value_index_offset,
        }

    def initialize(self, table: Any) -> Any:
        """Fill `table`."""
        self._require_fit(table)
        table_ops.InitializeTableFromTextFileV2(table.resource_handle, self._filename, **self._options)
        return control_flow.last_node()


def _map_keys(keys: Any, dtype: DType, function: Callable[[Tensor], Tensor]) -> Any:
    """`function` of dense keys, or of the values of sparse or ragged ones."""
    if is_ragged(keys):
        return keys.with_flat_values(_map_keys(keys.flat_values, dtype, function))
    if isinstance(keys, SparseTensor):
        return keys.with_values(_map_keys(keys.values, dtype, function))
    keys = convert_to_tensor(keys, dtype_hint=dtype)
    if keys.dtype is not dtype:
        raise TypeError(
            f"The table's keys are {dtype.name}, not {keys.dtype.name}. Convert them with tf.cast."
        )
    return function(keys)


class LookupTable(Trackable):
    """What all tables have."""

    def __init__(self, key_dtype: Any, value_dtype: Any, name: str) -> None:
        self._key_dtype, self._value_dtype, self._name = as_dtype(key_dtype), as_dtype(value_dtype), name

    @property
    def key_dtype(self) -> DType:
        return self._key_dtype

    @property
    def value_dtype(self) -> DType:
        return self._value_dtype

    @property
    def name(self) -> str:
        return self._name

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        raise NotImplementedError

    def __getitem__(self, keys: Any) -> Any:
        return self.lookup(keys)


class HashTable(LookupTable, TrackableResource):
    """A table with a handle of its own."""

    def __init__(self, key_dtype: Any, value_dtype: Any, default_value: Any, name: str) -> None:
        super().__init__(key_dtype, value_dtype, name)
        if self.key_dtype not in table_ops.KEYS or self.value_dtype not in table_ops.VALUES:
            message = f"No table maps {self.key_dtype.name} to {self.value_dtype.name}. Cast them first."
            raise NotFoundError(None, None, message)
        self._default_value = initial_tensor(default_value, self.value_dtype)
        self._value_shape = self._default_value._shape
        with init_scope():
            self._resource_handle = self._create_resource()

    def size(self, name: str | None = None) -> Tensor:
        """The number of entries."""
        return table_ops.LookupTableSizeV2(self.resource_handle, name=name)

    def export(self, name: str | None = None) -> tuple[Tensor, Tensor]:
        """All keys and their values, in the order in which they were first inserted."""
        types = {"Tkeys": self.key_dtype, "Tvalues": self.value_dtype}
        keys, values = table_ops.LookupTableExportV2(self.resource_handle, name=name, **types)
        values.set_shape([None, *self._value_shape])
        return keys, values

    def _find(self, keys: Any, default: Any, name: str | None) -> Tensor:
        default = self._default_value if default is None else convert_to_tensor(default, self.value_dtype)
        return table_ops.LookupTableFindV2(
            self.resource_handle, keys, default, _value_shape=self._value_shape, name=name
        )


class StaticHashTable(HashTable):
    """A table that is filled once. Keys that it lacks give `default_value`."""

    def __init__(
        self,
        initializer: Any,
        default_value: Any,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        super().__init__(initializer.key_dtype, initializer.value_dtype, default_value, name or "hash_table")
        if self._value_shape:
            raise ValueError(f"`default_value` must be a scalar, but has shape {self._value_shape}.")
        self._initializer = initializer
        if isinstance(initializer, Trackable):
            self._track_trackable(initializer, "_initializer")
        with init_scope():
            self._initialize()

    def _create_resource(self) -> Tensor:
        return table_ops.HashTableV2(key_dtype=self.key_dtype, value_dtype=self.value_dtype)

    def _initialize(self) -> Any:
        return self._initializer.initialize(self)

    @property
    def default_value(self) -> Tensor:
        return self._default_value

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The value of each key. Keys may be sparse or ragged."""
        return _map_keys(keys, self.key_dtype, lambda dense: self._find(dense, None, name))


class StaticVocabularyTable(LookupTable):
    """Gives each key its id, and hashes other keys to `num_oov_buckets` ids that follow the vocabulary's."""

    def __init__(
        self,
        initializer: Any,
        num_oov_buckets: int,
        lookup_key_dtype: Any = None,
        name: str | None = None,
        experimental_is_anonymous: bool = False,
    ) -> None:
        if num_oov_buckets <= 0:
            raise ValueError(f"`num_oov_buckets` must be positive, not {num_oov_buckets}.")
        key_dtype = as_dtype(lookup_key_dtype or (initializer.key_dtype if initializer else dtypes.string))
        if key_dtype not in table_ops.KEYS:
            raise TypeError(f"`lookup_key_dtype` must be string, int32 or int64, not {key_dtype.name}.")
        self._table, self._num_oov_buckets = None, num_oov_buckets
        if initializer:
            types = initializer.key_dtype, initializer.value_dtype
            if types != (dtypes.int64 if key_dtype.is_integer else dtypes.string, dtypes.int64):
                raise TypeError(f"The initializer must map int64 or string keys to int64, not {types}.")
            self._table = StaticHashTable(initializer, -1)
            self._track_trackable(self._table, "_table")
        super().__init__(key_dtype, dtypes.int64, name or ("hash_table" if initializer else "hash_bucket"))

    @property
    def resource_handle(self) -> Tensor | None:
        return None if self._table is None else self._table.resource_handle

    def size(self, name: str | None = None) -> Tensor:
        """The number of ids, the buckets included."""
        known = convert_to_tensor(0, dtypes.int64) if self._table is None else self._table.size(name)
        return known + self._num_oov_buckets

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        """The id of each key. Keys may be sparse or ragged."""

        def find(dense: Tensor) -> Tensor:
            texts = dense
            if dense.dtype.is_integer:
                dense, texts = casts.cast(dense, dtypes.int64), numbers.as_string(dense)
            buckets = hashing.to_hash_bucket_fast(texts, self._num_oov_buckets)
            if self._table is None:
                return buckets
            ids = self._table.lookup(dense)
            return gather.where(comparison.equal(ids, -1), buckets + self._table.size(), ids, name=name)

        return _map_keys(keys, self.key_dtype, find)


class MutableHashTable(HashTable):
    """A table that can change. Each value has the shape of `default_value`."""

    _checkpoint_attribute = "table"

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        name: str = "MutableHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        self._checkpoint = checkpoint
        super().__init__(key_dtype, value_dtype, default_value, name)

    def _create_resource(self) -> Tensor:
        types = {"key_dtype": self.key_dtype, "value_dtype": self.value_dtype}
        if self._value_shape:
            return table_ops.MutableHashTableOfTensorsV2(value_shape=self._value_shape, **types)
        return table_ops.MutableHashTableV2(**types)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        keys, values = self.export()
        return {"-keys": keys, "-values": values}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        keys, values = restored_tensors["-keys"], restored_tensors["-values"]
        table_ops.LookupTableImportV2(self.resource_handle, keys, values)

    def _as_keys(self, keys: Any) -> Tensor:
        return convert_to_tensor(keys, self.key_dtype)

    def lookup(self, keys: Any, dynamic_default_values: Any = None, name: str | None = None) -> Tensor:  # type: ignore[override]
        """The value of each key. `dynamic_default_values` is one default, or one for each key."""
        return self._find(self._as_keys(keys), dynamic_default_values, name)

    def insert(self, keys: Any, values: Any, name: str | None = None) -> Any:
        """Set the value of each key."""
        values = convert_to_tensor(values, self.value_dtype)
        table_ops.LookupTableInsertV2(self.resource_handle, self._as_keys(keys), values, name=name)
        return control_flow.last_node()

    def remove(self, keys: Any, name: str | None = None) -> Any:
        """Forget those of `keys` that the table has."""
        table_ops.LookupTableRemoveV2(
            self.resource_handle, _map_keys(keys, self.key_dtype, self._as_keys), name=name
        )
        return control_flow.last_node()


class DenseHashTable(MutableHashTable):
    """A mutable table in which the two scalars `empty_key` and `deleted_key` may not be used."""

    def __init__(
        self,
        key_dtype: Any,
        value_dtype: Any,
        default_value: Any,
        empty_key: Any,
        deleted_key: Any,
        initial_num_buckets: int | None = None,
        name: str = "MutableDenseHashTable",
        checkpoint: bool = True,
        experimental_is_anonymous: bool = False,
    ) -> None:
        super().__init__(key_dtype, value_dtype, default_value, name, checkpoint)
        self._reserved = initial_tensor([empty_key, deleted_key], self.key_dtype)
        if self._reserved.ndim != 1:
            raise NotImplementedError(
                "headrace's DenseHashTable takes scalar keys. Join each vector into a string."
            )
        if len(set(self._reserved.numpy())) < 2:
            raise InvalidArgumentError(None, None, "`empty_key` and `deleted_key` must differ.")

    def _serialize_to_tensors(self) -> dict[str, Any]:
        keys, values = (tensor.numpy() for tensor in self.export())
        keys, values = table_buckets.to_buckets(keys, values, self._reserved.numpy()[0])
        return {"-keys": EagerTensor(keys, self.key_dtype), "-values": EagerTensor(values, self.value_dtype)}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        key_rows, value_rows = restored_tensors["-keys"], restored_tensors["-values"]
        keys, values = table_buckets.from_buckets(
            key_rows.numpy(), value_rows.numpy(), self._reserved.numpy()
        )
        values = values.reshape(len(keys), *self._value_shape)
        pairs = {"-keys": EagerTensor(keys, key_rows.dtype), "-values": EagerTensor(values, value_rows.dtype)}
        super()._restore_from_tensors(pairs)

    def _as_keys(self, keys: Any) -> Tensor:
        keys = super()._as_keys(keys)
        is_free = reductions.reduce_all(comparison.not_equal(shapes.expand_dims(keys, -1), self._reserved))
        assertions.assert_true(is_free, ["The table's empty_key and deleted_key cannot be used as keys."])
        return keys

    def lookup(self, keys: Any, name: str | None = None) -> Tensor:  # type: ignore[override]
        """The value of each key."""
        return super().lookup(keys, name=name)

    insert_or_assign = MutableHashTable.insert
    erase = MutableHashTable.remove
