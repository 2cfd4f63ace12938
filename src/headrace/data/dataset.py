"""`tf.data.Dataset`: each method works out an element spec, and stages the plan that has such elements."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, nest
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.shape import TensorShape
from headrace.core.spec import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.static import static_value
from headrace.core.tensor import Tensor
from headrace.core.trackable import Trackable
from headrace.data import (
    arguments,
    batching,
    mapping,
    nested,
    sequence,
    shuffling,
    sources,
    staging,
    structure,
)
from headrace.data.functions import Function
from headrace.data.iterator import Iterator, NumpyIterator
from headrace.data.options import Options
from headrace.data.pieces import AUTOTUNE, INFINITE
from headrace.data.staging import Arrays, Scalar

Callback = Callable[..., Any]
Name = str | None


def _later(module: str) -> Any:
    """A part of tf.data that is built on `Dataset`, or that only some programs need."""
    return importlib.import_module(f"headrace.data.{module}")


def derive(spec: Any, stage: Callback, *given: Any) -> DatasetV2:
    """The dataset whose plan is `stage(*given)`, with plans for datasets and values for other arguments."""
    dataset = DatasetV2(staging.build(stage, *given))
    dataset._element_spec = spec
    dataset._options = tuple(
        each for source in given if isinstance(source, DatasetV2) for each in source._options
    )
    return dataset


def require_datasets(values: Sequence[Any], what: str) -> None:
    """Raise TypeError unless `values` are datasets, and at least one."""
    for value in values or [values]:
        if not isinstance(value, DatasetV2):
            raise TypeError(f"{what} must be a tf.data.Dataset, or several, not {value!r}.")


def dataset_function(function: Callback, spec: Any, what: str) -> Function:
    traced = Function(function, spec, what)
    if not isinstance(traced.result, DatasetV2):
        raise TypeError(
            f"{what} must return a dataset, but returns {traced.output_spec}. Did you mean `map`?"
        )
    return traced


class DatasetV2(CompositeTensor, staging.Argument, Trackable):
    """A sequence of elements of one nested type, computed as it is read.

    `deterministic` and `name` are accepted everywhere and change nothing: the order is always deterministic.
    """

    __module__ = "tensorflow.python.data.ops.dataset_ops"  # Keras recognizes datasets by this text

    _element_spec: Any
    _options: tuple[Options, ...] = ()

    def __init__(self, variant_tensor: Tensor) -> None:
        self._variant_tensor = variant_tensor

    def _become(self, other: DatasetV2) -> None:
        """Initialize a subclass, such as a reader of files, as a pipeline of other stages."""
        vars(self).update(vars(other))

    def _staged(self) -> tuple[Sequence[Tensor], Callback]:
        return [self._variant_tensor], staging.unbox

    def _then(self, stage: Callback, *given: Any) -> DatasetV2:
        return derive(self.element_spec, stage, self, *given)

    @property
    def element_spec(self) -> Any:
        """The specs of an element, nested like it."""
        return self._element_spec

    @property
    def _type_spec(self) -> DatasetSpec:
        return DatasetSpec(self.element_spec)

    def __repr__(self) -> str:
        return f"<{type(self).__name__.removesuffix('V2')} element_spec={self.element_spec}>"

    # Reading

    def __iter__(self) -> Iterator:
        return Iterator._over(self._variant_tensor, self.element_spec)

    def _graph_cursor(self) -> Any:
        return self.__iter__()._graph_cursor()

    def as_numpy_iterator(self) -> NumpyIterator:
        """An iterator that gives NumPy values in place of tensors."""
        if context.graph is not None:
            raise RuntimeError(
                "as_numpy_iterator() works only eagerly. In a tf.function, loop over the dataset."
            )
        if any(isinstance(leaf, DatasetSpec) for leaf in nest.flatten(self.element_spec)):
            raise TypeError("as_numpy_iterator() cannot convert nested datasets. Flatten them with flat_map.")
        return NumpyIterator(self)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if context.graph is not None:
            raise TypeError("len() of a dataset works only eagerly. In a tf.function, use cardinality().")
        count = int(self.cardinality())
        if count < 0:
            raise TypeError(f"The dataset {'is infinite' if count == INFINITE else 'length is unknown'}.")
        return count

    def cardinality(self) -> Tensor:
        """The length, or INFINITE_CARDINALITY, or UNKNOWN_CARDINALITY if only reading would tell."""
        return staging.apply(
            staging.Inspect, lambda plan: [np.array(plan.cardinality, np.int64)], [self], [staging.INT64]
        )[0]

    def _consume(self, spec: Any, run: Callback, *given: Any) -> Any:
        return structure.packer(spec)(
            staging.apply(staging.Consume, run, [self, *given], structure.flat_specs(spec))
        )

    def get_single_element(self, name: Name = None) -> Any:
        """The dataset's only element. Raises InvalidArgumentError if it has none or several."""
        return self._consume(self.element_spec, mapping.only_element)

    def reduce(self, initial_state: Any, reduce_func: Callback, name: Name = None) -> Any:
        """The state that is left once `reduce_func(state, element)` has replaced it for every element."""
        state = structure.normalize(initial_state)
        function, spec = arguments.stateful_function(
            reduce_func, structure.spec_of(state), self.element_spec, "`reduce_func`", has_output=False
        )
        return self._consume(spec, mapping.reduce, Arrays(structure.tensors_of(state)), function)

    # Sources

    @staticmethod
    def from_tensors(tensors: Any, name: Name = None) -> DatasetV2:
        """A dataset of one element."""
        value = structure.normalize(tensors)
        return derive(structure.spec_of(value), sources.single, Arrays(structure.tensors_of(value)))

    @staticmethod
    def from_tensor_slices(tensors: Any, name: Name = None) -> DatasetV2:
        """The rows of a tensor, or side by side of the tensors in tuples and dicts."""
        value = structure.normalize(tensors)
        spec = structure.spec_of(value)
        row_spec = batching.unbatch_spec(spec)
        if not structure.flat_specs(spec):
            raise ValueError("from_tensor_slices needs at least one tensor.")
        sizes = [leaf.shape[0] for leaf in nest.flatten(value) if getattr(leaf, "shape", None)]
        if len(set(sizes) - {None}) > 1:
            raise ValueError(
                f"from_tensor_slices needs tensors with equally many rows, but they have {sizes}."
            )
        return derive(row_spec, batching.slices, Arrays(structure.tensors_of(value)), spec)

    @staticmethod
    def from_generator(
        generator: Callback,
        output_types: Any = None,
        output_shapes: Any = None,
        args: Any = None,
        output_signature: Any = None,
        name: Name = None,
    ) -> DatasetV2:
        """Copies of what `generator(*args)` yields, which must fit `output_signature`. Each pass calls it."""
        if not callable(generator):
            raise TypeError("`generator` must be callable: pass the generator function, not its result.")
        spec = arguments.generator_spec(output_types, output_shapes, output_signature)
        tensors = [convert_to_tensor(each) for each in (() if args is None else args)]
        return derive(spec, sources.generated, generator, Arrays(tensors), spec)

    @staticmethod
    def range(*args: Any, **kwargs: Any) -> DatasetV2:
        """The numbers of Python's `range(*args)`, with the dtype `output_type`, or else int64."""
        if not 1 <= len(args) <= 3:
            raise ValueError(f"Dataset.range takes one, two or three bounds, not {len(args)}.")
        if unknown := kwargs.keys() - {"output_type", "name"}:
            raise TypeError(f"Dataset.range takes `output_type` and `name`, not {', '.join(unknown)}.")
        bounds = map(Scalar, (0, *args, 1) if len(args) == 1 else (*args, 1)[:3], ("start", "stop", "step"))
        spec = TensorSpec((), kwargs.get("output_type", dtypes.int64))
        return derive(spec, sources.numbers, *bounds, spec.dtype)

    @staticmethod
    def counter(start: Any = 0, step: Any = 1, dtype: Any = dtypes.int64, name: Name = None) -> DatasetV2:
        """Numbers from `start` on, without end."""
        return _later("recipes").counter(start, step, dtype)

    @staticmethod
    def random(seed: Any = None, rerandomize_each_iteration: Any = None, name: Name = None) -> DatasetV2:
        """Random integers below 2**32, as int64, without end."""
        varies = bool(rerandomize_each_iteration)
        return derive(staging.INT64, shuffling.random_numbers, *arguments.seeds(seed), varies)

    @staticmethod
    def list_files(file_pattern: Any, shuffle: Any = None, seed: Any = None, name: Name = None) -> DatasetV2:
        """The files that match any of the patterns: shuffled, or sorted if `shuffle` is False."""
        return _later("files").list_files(file_pattern, shuffle is None or shuffle, seed)

    # Combining datasets

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: Name = None) -> DatasetV2:
        """Elements of datasets side by side, nested as the datasets are, until the shortest ends."""
        if bool(args) == (datasets is not None):
            raise TypeError("Dataset.zip takes its datasets either by position or as `datasets`.")
        nested_datasets = datasets if not args else args[0] if len(args) == 1 else args
        parts = structure.leaves(nested_datasets)
        require_datasets(parts, "What Dataset.zip is given, in tuples or dicts but not lists,")
        spec = nest.pack_sequence_as(nested_datasets, [part.element_spec for part in parts])
        return derive(spec, sequence.zipped, *parts)

    def concatenate(self, dataset: DatasetV2, name: Name = None) -> DatasetV2:
        """These elements, then those of `dataset`."""
        require_datasets([dataset], "`dataset`")
        spec = structure.common_spec([self.element_spec, dataset.element_spec], "Concatenated datasets")
        return derive(spec, sequence.concatenate, self, dataset)

    @staticmethod
    def choose_from_datasets(
        datasets: Any, choice_dataset: Any, stop_on_empty_dataset: Any = True
    ) -> DatasetV2:
        """For each number in `choice_dataset`, the next element of that one of `datasets`."""
        return _later("recipes").choose(datasets, choice_dataset, stop_on_empty_dataset)

    @staticmethod
    def sample_from_datasets(
        datasets: Any,
        weights: Any = None,
        seed: Any = None,
        stop_on_empty_dataset: Any = False,
        rerandomize_each_iteration: Any = None,
    ) -> DatasetV2:
        """Elements of `datasets`, each taken from one that is drawn with the chances `weights`."""
        return _later("recipes").sample(
            datasets, weights, seed, stop_on_empty_dataset, rerandomize_each_iteration
        )

    # By position

    def take(self, count: Any, name: Name = None) -> DatasetV2:
        """The first `count` elements, or all for -1."""
        return self._then(sequence.take, Scalar(count, "count"))

    def skip(self, count: Any, name: Name = None) -> DatasetV2:
        """All but the first `count` elements, or none for -1."""
        return self._then(sequence.skip, Scalar(count, "count"))

    def shard(self, num_shards: Any, index: Any, name: Name = None) -> DatasetV2:
        """Every `num_shards`-th element, from number `index` on."""
        return self._then(sequence.shard, Scalar(num_shards, "num_shards"), Scalar(index, "index"))

    def repeat(self, count: Any = None, name: Name = None) -> DatasetV2:
        """`count` passes over the elements, or endlessly many."""
        return self._then(sequence.repeat, Scalar(-1 if count is None else count, "count"))

    def enumerate(self, start: Any = 0, name: Name = None) -> DatasetV2:
        """Pairs of an int64 number and an element."""
        return DatasetV2.zip(DatasetV2.range(start, sources.LARGEST), self)

    def shuffle(
        self, buffer_size: Any, seed: Any = None, reshuffle_each_iteration: Any = True, name: Name = None
    ) -> DatasetV2:
        """The elements in random order, each drawn from the next `buffer_size` that are left."""
        size, is_uniform = Scalar(buffer_size, "buffer_size"), structure.is_uniform(self.element_spec)
        varies = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        return self._then(shuffling.shuffle, size, *arguments.seeds(seed), varies, is_uniform)

    # With a function

    def apply(self, transformation_func: Callback) -> DatasetV2:
        """`transformation_func(self)`, which must be a dataset."""
        dataset = transformation_func(self)
        require_datasets([dataset], "The result of `transformation_func`")
        return dataset

    def map(
        self,
        map_func: Callback,
        num_parallel_calls: Any = None,
        deterministic: Any = None,
        synchronous: Any = None,
        use_unbounded_threadpool: Any = False,
        name: Name = None,
    ) -> DatasetV2:
        """`map_func` of each element. It is traced once, and a tuple is spread over its parameters."""
        if synchronous and num_parallel_calls is not None:
            raise ValueError("A synchronous map cannot have `num_parallel_calls`.")
        function = Function(map_func, self.element_spec, "`map_func`")
        if num_parallel_calls is None:
            num_parallel_calls = AUTOTUNE if function.is_pure and not synchronous else 1
        calls = Scalar(num_parallel_calls, "num_parallel_calls")
        return derive(function.output_spec, mapping.mapped, self, function, calls)

    def filter(self, predicate: Callback, name: Name = None) -> DatasetV2:
        """The elements for which `predicate` holds."""
        function = arguments.scalar_function(predicate, self.element_spec, "`predicate`", dtypes.bool_)
        return self._then(mapping.filtered, function)

    def take_while(self, predicate: Callback, name: Name = None) -> DatasetV2:
        """The elements before the first for which `predicate` fails."""
        function = arguments.scalar_function(predicate, self.element_spec, "`predicate`", dtypes.bool_)
        return self._then(mapping.take_while, function)

    def scan(self, initial_state: Any, scan_func: Callback, name: Name = None) -> DatasetV2:
        """The outputs of `scan_func(state, element)`, which returns a new state and an output."""
        state = structure.normalize(initial_state)
        function, _ = arguments.stateful_function(
            scan_func, structure.spec_of(state), self.element_spec, "`scan_func`", has_output=True
        )
        return derive(
            function.output_spec[1], mapping.scan, self, Arrays(structure.tensors_of(state)), function
        )

    def unique(self, name: Name = None) -> DatasetV2:
        """The first of each set of equal elements, which must be tensors of int32, int64 or string."""
        if getattr(self.element_spec, "dtype", None) not in (dtypes.int32, dtypes.int64, dtypes.string):
            raise TypeError(
                f"unique takes single tensors of int32, int64 or string, not {self.element_spec}."
            )
        return self._then(mapping.unique)

    def rejection_resample(
        self,
        class_func: Callback,
        target_dist: Any,
        initial_dist: Any = None,
        seed: Any = None,
        name: Name = None,
    ) -> DatasetV2:
        """Pairs of a class and an element, with some dropped so that classes follow `target_dist`."""
        return _later("recipes").rejection_resample(self, class_func, target_dist, initial_dist, seed)

    def ignore_errors(self, log_warning: Any = False, name: Name = None) -> DatasetV2:
        """The elements that can be computed without an error."""
        return self._then(sequence.ignore_errors, bool(log_warning))

    # Datasets of datasets

    def flat_map(self, map_func: Callback, name: Name = None) -> DatasetV2:
        """The elements of the datasets that `map_func` makes of each element, one dataset after another."""
        function = dataset_function(map_func, self.element_spec, "`map_func`")
        return derive(function.result.element_spec, nested.flat_map, self, function)

    def interleave(
        self,
        map_func: Callback,
        cycle_length: Any = None,
        block_length: Any = None,
        num_parallel_calls: Any = None,
        deterministic: Any = None,
        name: Name = None,
    ) -> DatasetV2:
        """Like `flat_map`, but `cycle_length` datasets take turns to give `block_length` elements."""
        function = dataset_function(map_func, self.element_spec, "`map_func`")
        cycle = Scalar(AUTOTUNE if cycle_length is None else cycle_length, "cycle_length")
        block = Scalar(1 if block_length is None else block_length, "block_length")
        calls = Scalar(1 if num_parallel_calls is None else num_parallel_calls, "num_parallel_calls")
        return derive(function.result.element_spec, nested.interleave, self, function, cycle, block, calls)

    def window(
        self, size: Any, shift: Any = None, stride: Any = 1, drop_remainder: Any = False, name: Name = None
    ) -> DatasetV2:
        """Windows of `size` elements `stride` apart, starting every `shift`, with a dataset for each leaf."""
        counts = (
            Scalar(size, "size"),
            Scalar(size if shift is None else shift, "shift"),
            Scalar(stride, "stride"),
        )
        drops = arguments.flag(drop_remainder, "drop_remainder")
        spans = [span for _, span in structure.spans(self.element_spec)]
        return derive(
            nest.map_structure(DatasetSpec, self.element_spec), nested.window, self, *counts, drops, spans
        )

    def group_by_window(
        self,
        key_func: Callback,
        reduce_func: Callback,
        window_size: Any = None,
        window_size_func: Any = None,
        name: Name = None,
    ) -> DatasetV2:
        """The elements of `reduce_func(key, window)`, for windows of elements with one int64 key."""
        if (window_size is None) == (window_size_func is None):
            raise ValueError("group_by_window needs one of `window_size` and `window_size_func`.")
        key_of = arguments.scalar_function(key_func, self.element_spec, "`key_func`", dtypes.int64)

        def size(key: Tensor) -> Tensor:
            return convert_to_tensor(
                arguments.converted(window_size_func)(key) if window_size_func else window_size, dtypes.int64
            )

        size_of = arguments.scalar_function(size, staging.INT64, "`window_size_func`", dtypes.int64)
        reduce = dataset_function(reduce_func, (staging.INT64, self._type_spec), "`reduce_func`")
        return derive(reduce.result.element_spec, nested.group_by_window, self, key_of, reduce, size_of)

    # Batches

    def batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        num_parallel_calls: Any = None,
        deterministic: Any = None,
        name: Name = None,
    ) -> DatasetV2:
        """Stacks of `batch_size` consecutive elements. The last may be smaller, unless it is dropped."""
        size, drops, known = arguments.batch_size(batch_size, drop_remainder)
        spec = self.element_spec
        return derive(
            batching.batch_spec(spec, known), batching.batch, self, size, drops, batching.stacker(spec)
        )

    def padded_batch(
        self,
        batch_size: Any,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: Any = False,
        name: Name = None,
    ) -> DatasetV2:
        """Like `batch`, with tensors padded to `padded_shapes`, where None is the longest in the batch."""
        size, drops, known = arguments.batch_size(batch_size, drop_remainder)
        spec, shapes, fills = arguments.padding(self.element_spec, padded_shapes, padding_values)
        given = self, size, drops, spec, Arrays(shapes), Arrays(fills)
        return derive(batching.batch_spec(spec, known), batching.padded_batch, *given)

    def ragged_batch(
        self,
        batch_size: Any,
        drop_remainder: Any = False,
        row_splits_dtype: Any = dtypes.int64,
        name: Name = None,
    ) -> DatasetV2:
        """Like `batch`, but tensors whose shapes are not static become ragged tensors."""
        size, drops, known = arguments.batch_size(batch_size, drop_remainder)
        batched, stack = _later("composites").ragged_batching(self.element_spec, row_splits_dtype, known)
        return derive(batched, batching.batch, self, size, drops, stack)

    def sparse_batch(self, batch_size: Any, row_shape: Any, name: Name = None) -> DatasetV2:
        """Batches of tensors of varying shape, as sparse tensors whose rows have the shape `row_shape`."""
        spec, stack = _later("composites").sparse_batching(self.element_spec, row_shape)
        return derive(spec, batching.batch, self, Scalar(batch_size, "batch_size"), False, stack)

    def bucket_by_sequence_length(
        self,
        element_length_func: Callback,
        bucket_boundaries: Any,
        bucket_batch_sizes: Any,
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: Any = False,
        no_padding: Any = False,
        drop_remainder: Any = False,
        name: Name = None,
    ) -> DatasetV2:
        """Padded batches of elements whose lengths lie between the same two of `bucket_boundaries`."""
        buckets = element_length_func, bucket_boundaries, bucket_batch_sizes
        padding = padded_shapes, padding_values, pad_to_bucket_boundary, no_padding
        return _later("recipes").bucket(self, *buckets, *padding, drop_remainder)

    def unbatch(self, name: Name = None) -> DatasetV2:
        """The rows of each element."""
        return derive(batching.unbatch_spec(self.element_spec), batching.unbatch, self, self.element_spec)

    def rebatch(self, batch_size: Any, drop_remainder: Any = False, name: Name = None) -> DatasetV2:
        """The rows of each element in new batches, of one size or of each of a list of sizes in turn."""
        rows, sizes = self.unbatch(), convert_to_tensor(batch_size, dtypes.int64)
        drops, known = arguments.flag(drop_remainder, "drop_remainder"), static_value(sizes)
        size = int(known.flat[0]) if known is not None and len(set(known.flat)) == 1 else None
        if size and not static_value(drops.tensor):
            before = [
                leaf.shape[0] for leaf in nest.flatten(self.element_spec) if getattr(leaf, "shape", None)
            ]
            size = size if any(count and count % size == 0 for count in before) else None
        spec = batching.batch_spec(rows.element_spec, size)
        return derive(
            spec, batching.rebatch, rows, Arrays([sizes]), drops, batching.stacker(rows.element_spec)
        )

    # Keeping elements

    def prefetch(self, buffer_size: Any, name: Name = None) -> DatasetV2:
        """The same elements. If they are slow to come, a thread computes up to `buffer_size` ahead."""
        return self._then(
            sequence.prefetch, Scalar(AUTOTUNE if buffer_size is None else buffer_size, "buffer_size")
        )

    def cache(self, filename: Any = "", name: Name = None) -> DatasetV2:
        """The same elements. The first complete pass keeps them for later ones, in memory or in a file."""
        return self._then(_later("caching").cache, arguments.path(filename, "filename"), self.element_spec)

    def save(
        self, path: Any, compression: Any = None, shard_func: Any = None, checkpoint_args: Any = None
    ) -> None:
        """Write all elements to the folder `path`, for `Dataset.load`."""
        _later("saved").save(self, path, compression, shard_func, checkpoint_args)

    @staticmethod
    def load(
        path: Any,
        element_spec: Any = None,
        compression: Any = None,
        reader_func: Any = None,
        wait: Any = False,
    ) -> DatasetV2:
        """The dataset that `save` wrote to `path`. `reader_func` may reorder the dataset of its shards."""
        return _later("saved").load(path, element_spec, reader_func, wait)

    def snapshot(
        self,
        path: Any,
        compression: Any = "AUTO",
        reader_func: Any = None,
        shard_func: Any = None,
        name: Name = None,
    ) -> DatasetV2:
        """Like `cache`, in a folder under `path` that is named for the pipeline's fingerprint."""
        return _later("saved").snapshot(self, path, compression, reader_func, shard_func)

    def fingerprint(self) -> Tensor:
        """A uint64 that is the same for pipelines of the same stages, functions and arguments."""
        return _later("fingerprint").of_dataset(self)

    def with_options(self, options: Options, name: Name = None) -> DatasetV2:
        """The same dataset with `options` merged into its own."""
        dataset = DatasetV2(self._variant_tensor)
        dataset._element_spec, dataset._options = (
            self.element_spec,
            (*self._options, Options().merge(options)),
        )
        return dataset

    def options(self) -> Options:
        """The options of this dataset and those that it is made of, read-only."""
        merged = Options()
        for options in (*self._options, Options()):
            merged = merged._merged(options, frozen=True)
        return merged


class DatasetSpec(TypeSpec):
    """The type of a dataset whose elements have the specs `element_spec`."""

    _stacks_as_variant = True

    def __init__(self, element_spec: Any, dataset_shape: Any = ()) -> None:
        self._element_spec, self._dataset_shape = element_spec, TensorShape(dataset_shape)

    @staticmethod
    def from_value(value: DatasetV2) -> DatasetSpec:
        """The spec of a dataset."""
        return DatasetSpec(value.element_spec)

    @property
    def element_spec(self) -> Any:
        """The specs of an element, nested like it."""
        return self._element_spec

    @property
    def value_type(self) -> Any:
        """The class of datasets."""
        return DatasetV2

    @property
    def _component_specs(self) -> TensorSpec:
        return TensorSpec(self._dataset_shape, dtypes.variant)

    def _to_components(self, value: DatasetV2) -> Tensor:
        return value._variant_tensor

    def _from_components(self, components: Tensor) -> DatasetV2:
        if self._dataset_shape.rank:
            raise NotImplementedError("A batch of datasets cannot be used. Unbatch it first.")
        dataset = DatasetV2(components)
        dataset._element_spec = self._element_spec
        return dataset

    def _serialize(self) -> tuple[Any, ...]:
        return self._element_spec, self._dataset_shape

    def _batch(self, batch_size: int | None) -> DatasetSpec:
        return DatasetSpec(self._element_spec, TensorShape([batch_size]) + self._dataset_shape)

    def _unbatch(self) -> DatasetSpec:
        if not self._dataset_shape.rank:
            raise ValueError("A dataset has no rows to slice. To flatten nested datasets, use flat_map.")
        return DatasetSpec(self._element_spec, self._dataset_shape[1:])
