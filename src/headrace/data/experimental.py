"""The functions of `tf.data.experimental`. Most are older spellings of `Dataset`'s methods, for `apply`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from headrace.core import dtypes, errors, nest
from headrace.core.device import device as device_scope
from headrace.core.tensor import Tensor
from headrace.data import arguments, nested, recipes, sequence, sources, staging, structure
from headrace.data.dataset import Callback, DatasetSpec, DatasetV2, derive
from headrace.data.files import STRING, TFRecordDataset
from headrace.data.functions import Function
from headrace.data.iterator import Iterator
from headrace.data.optional import Optional
from headrace.data.pieces import AUTOTUNE, Element, Plan, elements
from headrace.data.staging import Arrays, Scalar
from headrace.ops import creation
from headrace.wire import records

Transformation = Callable[[DatasetV2], DatasetV2]


def cardinality(dataset: DatasetV2) -> Tensor:
    """See `Dataset.cardinality`."""
    return dataset.cardinality()


def assert_cardinality(expected_cardinality: Any) -> Transformation:
    """Makes a dataset's length known. Reading fails if it turns out to be another."""
    expected = Scalar(expected_cardinality, "expected_cardinality")
    return lambda dataset: dataset._then(sequence.assert_cardinality, expected)


def _element_at(source: Plan, index: int) -> Element:
    found = None if index < 0 else next(elements(sequence.skip(source, index)), None)
    if found is None:
        raise errors.OutOfRangeError(None, None, f"The dataset has no element number {index}.")
    return found


def at(dataset: DatasetV2, index: Any) -> Any:
    """Element number `index`. Unless the dataset is slices of tensors, those before it are read too."""
    return dataset._consume(dataset.element_spec, _element_at, Scalar(index, "index"))


def from_list(elements: Any, name: str | None = None) -> DatasetV2:
    """A dataset of the items of a list, whose shapes may differ."""
    if not isinstance(elements, list) or not elements:
        raise ValueError("from_list needs a list of at least one element.")
    values = list(map(structure.normalize, elements))
    spec = structure.common_spec(list(map(structure.spec_of, values)), "The elements")
    return derive(spec, _listed, *(Arrays(structure.tensors_of(value)) for value in values))


def _listed(*items: Element) -> Plan:
    return sources.listed(items)


def to_variant(dataset: DatasetV2) -> Tensor:
    """A variant scalar that stands for the dataset."""
    return dataset._variant_tensor


def from_variant(variant: Tensor, structure: Any) -> DatasetV2:
    """The dataset that `to_variant` took apart, given its element spec."""
    return DatasetSpec(structure)._from_components(variant)


def get_structure(dataset_or_iterator: Any) -> Any:
    """The element spec."""
    if not isinstance(dataset_or_iterator, DatasetV2 | Iterator):
        raise TypeError(f"Expected a dataset or an iterator, not {dataset_or_iterator!r}.")
    return dataset_or_iterator.element_spec


def get_next_as_optional(iterator: Iterator) -> Optional:
    """See `Iterator.get_next_as_optional`."""
    return iterator.get_next_as_optional()


def get_single_element(dataset: DatasetV2) -> Any:
    """See `Dataset.get_single_element`."""
    return dataset.get_single_element()


def Counter(start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64) -> DatasetV2:
    """See `Dataset.counter`."""
    return DatasetV2.counter(start, step, dtype)


class RandomDataset(DatasetV2):
    """See `Dataset.random`."""

    def __init__(
        self, seed: Any = None, rerandomize_each_iteration: Any = None, name: str | None = None
    ) -> None:
        self._become(DatasetV2.random(seed, rerandomize_each_iteration))


def choose_from_datasets(datasets: Any, choice_dataset: Any, stop_on_empty_dataset: Any = False) -> DatasetV2:
    """See `Dataset.choose_from_datasets`."""
    return recipes.choose(datasets, choice_dataset, stop_on_empty_dataset)


def sample_from_datasets(
    datasets: Any, weights: Any = None, seed: Any = None, stop_on_empty_dataset: Any = False
) -> DatasetV2:
    """See `Dataset.sample_from_datasets`."""
    return recipes.sample(datasets, weights, seed, stop_on_empty_dataset, None)


def save(
    dataset: DatasetV2,
    path: Any,
    compression: Any = None,
    shard_func: Any = None,
    checkpoint_args: Any = None,
) -> None:
    """See `Dataset.save`."""
    dataset.save(path, compression, shard_func, checkpoint_args)


def load(path: Any, element_spec: Any = None, compression: Any = None, reader_func: Any = None) -> DatasetV2:
    """See `Dataset.load`."""
    return DatasetV2.load(path, element_spec, compression, reader_func)


def snapshot(
    path: Any, compression: Any = "AUTO", reader_func: Any = None, shard_func: Any = None
) -> Transformation:
    """See `Dataset.snapshot`."""
    return lambda dataset: dataset.snapshot(path, compression, reader_func, shard_func)


def bucket_by_sequence_length(
    element_length_func: Callback,
    bucket_boundaries: Any,
    bucket_batch_sizes: Any,
    padded_shapes: Any = None,
    padding_values: Any = None,
    pad_to_bucket_boundary: Any = False,
    no_padding: Any = False,
    drop_remainder: Any = False,
) -> Transformation:
    """See `Dataset.bucket_by_sequence_length`."""
    buckets = element_length_func, bucket_boundaries, bucket_batch_sizes
    padding = padded_shapes, padding_values, pad_to_bucket_boundary, no_padding
    return lambda dataset: recipes.bucket(dataset, *buckets, *padding, drop_remainder)


def dense_to_ragged_batch(
    batch_size: Any, drop_remainder: Any = False, row_splits_dtype: Any = dtypes.int64
) -> Transformation:
    """See `Dataset.ragged_batch`."""
    return lambda dataset: dataset.ragged_batch(batch_size, drop_remainder, row_splits_dtype)


def dense_to_sparse_batch(batch_size: Any, row_shape: Any) -> Transformation:
    """See `Dataset.sparse_batch`."""
    return lambda dataset: dataset.sparse_batch(batch_size, row_shape)


def enumerate_dataset(start: Any = 0) -> Transformation:
    """See `Dataset.enumerate`."""
    return lambda dataset: dataset.enumerate(start)


def group_by_window(
    key_func: Callback, reduce_func: Callback, window_size: Any = None, window_size_func: Any = None
) -> Transformation:
    """See `Dataset.group_by_window`."""
    return lambda dataset: dataset.group_by_window(key_func, reduce_func, window_size, window_size_func)


def ignore_errors(log_warning: Any = False) -> Transformation:
    """See `Dataset.ignore_errors`."""
    return lambda dataset: dataset.ignore_errors(log_warning)


def rejection_resample(
    class_func: Callback, target_dist: Any, initial_dist: Any = None, seed: Any = None
) -> Transformation:
    """See `Dataset.rejection_resample`."""
    return lambda dataset: dataset.rejection_resample(class_func, target_dist, initial_dist, seed)


def scan(initial_state: Any, scan_func: Callback) -> Transformation:
    """See `Dataset.scan`."""
    return lambda dataset: dataset.scan(initial_state, scan_func)


def take_while(predicate: Callback) -> Transformation:
    """See `Dataset.take_while`."""
    return lambda dataset: dataset.take_while(predicate)


def unbatch() -> Transformation:
    """See `Dataset.unbatch`."""
    return DatasetV2.unbatch


def unique() -> Transformation:
    """See `Dataset.unique`."""
    return DatasetV2.unique


def map_and_batch(
    map_func: Callback,
    batch_size: Any,
    num_parallel_batches: Any = None,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
) -> Transformation:
    """A parallel `map`, then `batch`."""
    if num_parallel_batches is not None and num_parallel_calls is not None:
        raise ValueError("Pass `num_parallel_batches` or `num_parallel_calls`, not both.")
    calls = AUTOTUNE if num_parallel_calls is None else num_parallel_calls
    return lambda dataset: dataset.map(map_func, calls).batch(batch_size, drop_remainder)


def shuffle_and_repeat(buffer_size: Any, count: Any = None, seed: Any = None) -> Transformation:
    """`shuffle`, then `repeat`."""
    return lambda dataset: dataset.shuffle(buffer_size, seed).repeat(count)


def parallel_interleave(
    map_func: Callback,
    cycle_length: Any,
    block_length: Any = 1,
    sloppy: Any = False,
    buffer_output_elements: Any = None,
    prefetch_input_elements: Any = None,
) -> Transformation:
    """See `Dataset.interleave`."""
    return lambda dataset: dataset.interleave(map_func, cycle_length, block_length, cycle_length)


def prefetch_to_device(device: Any, buffer_size: Any = None) -> Transformation:
    """`prefetch`. Elements stay in the host's memory, from where every device reads them."""
    with device_scope(device):  # which checks the name
        return lambda dataset: dataset.prefetch(buffer_size)


def pad_to_cardinality(cardinality: Any, mask_key: str = "valid") -> Transformation:
    """Adds elements of zeros to a dataset of dicts until it is so long. `mask_key` tells which are real."""

    def zeros(spec: Any) -> Tensor:
        return creation.zeros([size or 0 for size in spec.shape], spec.dtype)

    def padded(dataset: DatasetV2) -> DatasetV2:
        if not isinstance(dataset.element_spec, Mapping):
            raise ValueError(f"pad_to_cardinality takes a dataset of dicts, not of {dataset.element_spec}.")
        count = int(dataset.cardinality())
        if not 0 <= count <= cardinality:
            raise ValueError(
                f"The dataset's cardinality must be known and at most {cardinality}, but is {count}."
            )
        filler = {**nest.map_structure(zeros, dataset.element_spec), mask_key: False}
        real = dataset.map(lambda element: {**element, mask_key: True})
        return real.concatenate(DatasetV2.from_tensors(filler).repeat(cardinality - count))

    return padded


@dataclasses.dataclass
class Reducer:
    """Folds a group: a first state from its key, the next from an element, and a result from the last."""

    init_func: Callback
    reduce_func: Callback
    finalize_func: Callback


def group_by_reducer(key_func: Callback, reducer: Reducer) -> Transformation:
    """One result for each group of elements that have the same int64 key, in the order of the keys."""

    def grouped(dataset: DatasetV2) -> DatasetV2:
        spec = dataset.element_spec
        key_of = arguments.scalar_function(key_func, spec, "`key_func`", dtypes.int64)
        first = Function(reducer.init_func, staging.INT64, "`init_func`")
        step, state_spec = arguments.stateful_function(
            reducer.reduce_func, first.output_spec, spec, "`reduce_func`", has_output=False
        )
        last = Function(reducer.finalize_func, state_spec, "`finalize_func`")
        return derive(last.output_spec, nested.group_by_reducer, dataset, key_of, first, step, last)

    return grouped


def parse_example_dataset(
    features: Any, num_parallel_calls: Any = 1, deterministic: Any = None
) -> Transformation:
    """`tf.io.parse_example` of each batch of records."""
    from headrace.text.examples import parse_example

    if features is None:
        raise ValueError("parse_example_dataset needs `features`.")
    return lambda dataset: dataset.map(lambda batch: parse_example(batch, features), num_parallel_calls)


def epochs(dataset: DatasetV2, count: Any, shuffle: bool, buffer_size: Any, seed: Any) -> DatasetV2:
    """`count` passes, each shuffled if that is asked for."""
    return (dataset.shuffle(buffer_size, seed) if shuffle else dataset).repeat(count)


def make_batched_features_dataset(
    file_pattern: Any,
    batch_size: Any,
    features: Any,
    reader: Any = None,
    label_key: Any = None,
    reader_args: Any = None,
    num_epochs: Any = None,
    shuffle: bool = True,
    shuffle_buffer_size: Any = 10000,
    shuffle_seed: Any = None,
    prefetch_buffer_size: Any = None,
    reader_num_threads: Any = None,
    parser_num_threads: Any = None,
    sloppy_ordering: bool = False,
    drop_final_batch: bool = False,
) -> DatasetV2:
    """Batches of parsed Examples from record files, paired with the feature `label_key` if given."""
    if label_key is not None and label_key not in features:
        raise ValueError(f"`label_key` is {label_key!r}, but the features are {list(features)}.")
    at_once = reader_num_threads or 1
    dataset = DatasetV2.list_files(file_pattern, shuffle, shuffle_seed).interleave(
        lambda path: (reader or TFRecordDataset)(path, *(reader_args or ())),
        at_once,
        num_parallel_calls=at_once,
    )
    dataset = epochs(dataset, num_epochs, shuffle, shuffle_buffer_size, shuffle_seed)
    dataset = dataset.batch(batch_size, drop_final_batch or num_epochs is None)
    dataset = dataset.apply(parse_example_dataset(features, parser_num_threads))
    if label_key is not None:
        dataset = dataset.map(lambda parsed: (parsed, parsed.pop(label_key)))
    return dataset.prefetch(prefetch_buffer_size)


def _write_records(source: Plan, filename: bytes, compression: bytes) -> list[Any]:
    with records.TFRecordWriter(filename, compression) as writer:
        for (record,) in elements(source):
            writer.write(record.item())
    return []


class TFRecordWriter:
    """Writes a dataset of strings to one TFRecord file."""

    def __init__(self, filename: Any, compression_type: Any = None) -> None:
        kind = Scalar("" if compression_type is None else compression_type, "compression_type", dtypes.string)
        self._target = arguments.path(filename, "filename"), kind

    def write(self, dataset: DatasetV2) -> None:
        """Write each element as a record."""
        if not isinstance(dataset, DatasetV2) or dataset.element_spec != STRING:
            raise TypeError(f"TFRecordWriter.write takes a dataset of string scalars, not {dataset!r}.")
        staging.apply(staging.Consume, _write_records, [dataset, *self._target], [])
