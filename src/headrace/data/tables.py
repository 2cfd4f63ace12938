"""Lookup tables that are filled from a dataset."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.context import init_scope
from headrace.core.spec import TensorSpec
from headrace.data.dataset import DatasetV2
from headrace.data.experimental import assert_cardinality
from headrace.ops import creation, joining
from headrace.text.tables import KeyValueTensorInitializer, StaticHashTable, StaticVocabularyTable

_BATCH = 1 << 16
_FAST_HASH = ("fasthash", None)


class DatasetInitializer(KeyValueTensorInitializer):
    """Fills a table from a dataset of scalar (key, value) pairs, which is read at once."""

    def __init__(self, dataset: DatasetV2) -> None:
        specs = dataset.element_spec
        is_pair = isinstance(specs, tuple) and len(specs) == 2
        if not is_pair or not all(isinstance(spec, TensorSpec) and spec.shape.rank == 0 for spec in specs):
            raise ValueError(f"A table needs a dataset of scalar (key, value) pairs, not of {specs}.")
        self.dataset = dataset
        with init_scope():
            nothing = [creation.zeros([0], spec.dtype) for spec in specs]
            keys, values = (joining.concat(parts, 0) for parts in zip(nothing, *dataset.batch(_BATCH)))
        super().__init__(keys, values)


def table_from_dataset(
    dataset: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: Any = None,
    hasher_spec: Any = _FAST_HASH,
    key_dtype: Any = dtypes.string,
    name: str | None = None,
) -> StaticHashTable | StaticVocabularyTable:
    """A table of the first `vocab_size` (key, value) pairs. Other keys give the default, or go to buckets."""
    if num_oov_buckets < 0 or (vocab_size is not None and vocab_size < 1):
        raise ValueError("`num_oov_buckets` cannot be negative, and `vocab_size` must be positive.")
    if not (key_dtype.is_integer or key_dtype is dtypes.string):
        raise TypeError(f"A table's keys are integers or strings, not {key_dtype.name}.")
    if tuple(hasher_spec) != _FAST_HASH:
        raise NotImplementedError("Buckets are chosen by the fast hash alone. Leave out `hasher_spec`.")
    if vocab_size is not None:
        dataset = dataset.take(vocab_size).apply(assert_cardinality(vocab_size))
    initializer = DatasetInitializer(dataset)
    if num_oov_buckets:
        return StaticVocabularyTable(initializer, num_oov_buckets, key_dtype, name)
    if default_value is None:
        default_value = "" if initializer.value_dtype is dtypes.string else -1
    return StaticHashTable(initializer, default_value, name)
