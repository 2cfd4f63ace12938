"""Distributed datasets: one more stage of a pipeline, whose elements hold a batch for each local replica."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import nest
from headrace.core.shape import TensorShape
from headrace.core.spec import CompositeTensor, NoneTensorSpec, TensorSpec
from headrace.core.static import static_value
from headrace.core.tensor import EagerTensor, Tensor
from headrace.data import batching, structure
from headrace.data.dataset import DatasetSpec, DatasetV2, derive, require_datasets
from headrace.data.iterator import Iterator
from headrace.data.options import AutoShardPolicy
from headrace.data.pieces import INFINITE, UNKNOWN, Element, Failure, Plan, Stream, singly
from headrace.distribute import sharding
from headrace.distribute.group import Group
from headrace.distribute.options import InputContext, InputReplicationMode
from headrace.distribute.values import PerReplicaSpec


class DistributedIterator(Iterator):
    """An iterator over a `DistributedDataset`."""


class DistributedDataset(CompositeTensor):
    """Batches to pass to `Strategy.run`. With one replica in the process, they are ordinary tensors."""

    __module__ = "tensorflow.python.distribute.input_lib"  # Keras recognizes it by this text

    def __init__(self, dataset: DatasetV2) -> None:
        self._dataset = dataset

    @property
    def element_spec(self) -> Any:
        """The specs of an element, nested like it."""
        return self._dataset.element_spec

    @property
    def cardinality(self) -> Any:
        """The number of steps, or a negative number as from `Dataset.cardinality`."""
        return self._dataset.cardinality().numpy()

    def __iter__(self) -> Iterator:
        return DistributedIterator._over(self._dataset._variant_tensor, self.element_spec)

    def _graph_cursor(self) -> Any:
        return self._dataset._graph_cursor()

    def reduce(self, initial_state: Any, reduce_func: Callable[[Any, Any], Any]) -> Any:
        """The state after `reduce_func(state, element)` for each element."""
        return self._dataset.reduce(initial_state, reduce_func)

    @property
    def _type_spec(self) -> DatasetSpec:
        return _DistributedDatasetSpec(self.element_spec)


class _DistributedDatasetSpec(DatasetSpec):
    @property
    def value_type(self) -> Any:
        return DistributedDataset

    def _to_components(self, value: Any) -> Tensor:
        return value._dataset._variant_tensor

    def _from_components(self, components: Tensor) -> Any:
        return DistributedDataset(super()._from_components(components))


class _Layout:
    """Where the arrays of each leaf lie in an element, and how to take rows of them."""

    def __init__(self, spec: Any) -> None:
        self.spans = [pair for pair in structure.spans(spec) if not isinstance(pair[0], NoneTensorSpec)]
        self.is_dense = structure.is_dense(spec)
        self.has_rows = all(getattr(leaf, "shape", TensorShape([])).rank != 0 for leaf, _ in self.spans)

    def split(self, element: Element, count: int, wanted: Sequence[int]) -> list[Element]:
        """Some of `count` pieces. They are as large as need be, so the last may be short or empty."""
        if self.is_dense:
            steps = [-(-len(array) // count) for array in element]
            return [[a[at * step : (at + 1) * step] for a, step in zip(element, steps)] for at in wanted]
        return [
            [array for leaf, span in self.spans for array in _piece(leaf, element[span], count, at)]
            for at in wanted
        ]

    def empty(self, like: Element | None) -> Element | None:
        """A batch of no rows, or None if elements are not batches."""
        if not self.has_rows:
            return None
        if like is not None:
            return self.split(like, 1, [1])[0]
        return [array for leaf, _ in self.spans for array in _no_rows(leaf)]

    def side_by_side(self, batches: Sequence[Element]) -> Element:
        """The element that holds a batch for each replica."""
        if len(batches) == 1:
            return batches[0]
        return [array for _, span in self.spans for batch in batches for array in batch[span]]


def _piece(leaf: Any, arrays: Element, count: int, at: int) -> Element:
    from headrace.ops.sparse import structure as sparse

    types = [spec.dtype for spec in structure.flat_specs(leaf)]
    value = structure.packer(leaf)(list(map(EagerTensor, arrays, types)))
    is_sparse = hasattr(value, "dense_shape")
    shape = value.dense_shape.numpy() if is_sparse else value.shape
    step = -(-shape[0] // count)
    start, stop = min(at * step, shape[0]), min((at + 1) * step, shape[0])
    if is_sparse:
        piece = sparse.slice_(value, [start] + [0] * (len(shape) - 1), [stop - start, *shape[1:]])
    else:
        piece = value[start:stop]
    return [tensor._storage for tensor in structure.tensors_of(piece)]


def _no_rows(leaf: Any) -> Element:
    sizes = [0, *(size or 0 for size in (leaf.shape[1:] if leaf.shape.rank else ()))]
    if isinstance(leaf, TensorSpec):
        return [np.empty(sizes, leaf.dtype.numpy)]
    values, *others = specs = structure.flat_specs(leaf)
    if hasattr(leaf, "ragged_rank"):  # its values, and then row splits
        flat = np.empty([0, *sizes[leaf.ragged_rank + 1 :]], values.dtype.numpy)
        return [flat, *(np.zeros(1, spec.dtype.numpy) for spec in others)]
    return [np.empty((0, len(sizes)), np.int64), np.empty(0, specs[1].dtype.numpy), np.array(sizes, np.int64)]


def _split_in_place(source: Plan, layout: _Layout, group: Group) -> Plan:
    """Every worker reads the same batches and keeps its own rows, so they need not talk."""
    count, wanted = group.count, group.numbers

    def stream() -> Stream:
        for piece in singly(source.open()):
            yield piece if type(piece) is Failure else layout.side_by_side(layout.split(piece, count, wanted))

    return Plan(stream, source.cardinality)


def _split_in_turn(source: Plan, layout: _Layout, count: int) -> Plan:
    def stream() -> Stream:
        for piece in singly(source.open()):
            yield from [piece] if type(piece) is Failure else layout.split(piece, count, range(count))

    return Plan(stream, source.cardinality * count if source.cardinality > 0 else source.cardinality)


def _dealt(layout: _Layout, group: Group, *sources: Plan) -> Plan:
    """A batch for each replica at each step. Those who have run out get empty ones, until all have."""
    local, workers = len(group.devices), group.workers

    def stream() -> Stream:
        streams, last = [singly(source.open()) for source in sources], None
        while True:
            batches: list[Any] = []
            for each in itertools.islice(itertools.cycle(streams), local):
                while type(batch := next(each, None)) is Failure:
                    yield batch
                batches.append(batch)
            present = [batch for batch in batches if batch is not None]
            last = present[-1] if present else last
            count = int(workers.counted_sum(len(present))) if workers else len(present)
            if count < group.count:
                if not count or (empty := layout.empty(last)) is None:
                    return
                batches = [empty if batch is None else batch for batch in batches]
            yield layout.side_by_side(batches)

    lengths = [source.cardinality for source in sources]
    if workers:
        lengths = list(itertools.chain(*workers.collect(lengths)))
    if min(lengths) < 0:
        return Plan(stream, INFINITE if INFINITE in lengths else UNKNOWN)
    return Plan(stream, -(-max(lengths) * len(sources) // local))


def _distributed(source: Plan, layout: _Layout, group: Group, policy: Any) -> Plan:
    workers = group.workers
    if workers is None:
        return _split_in_place(source, layout, group)
    own = source if policy is AutoShardPolicy.OFF else sharding.own_files(source, workers, policy)
    if own is None:
        sharding.shuffle_alike(source, workers)
        return _split_in_place(source, layout, group)
    return _dealt(layout, group, _split_in_turn(own, layout, group.count))


def _spec_for(spec: Any, local: int, rows: Callable[[int | None], int | None]) -> Any:
    """The spec of a distributed element. `rows` gives a replica's batch size from that in `spec`."""

    def leaf_spec(leaf: Any) -> Any:
        if isinstance(leaf, NoneTensorSpec):
            return leaf
        if getattr(leaf, "shape", TensorShape(None)).rank:
            leaf = batching.batch_spec(batching.unbatch_spec(leaf), rows(leaf.shape[0]))
        return leaf if local == 1 else PerReplicaSpec(*[leaf] * local)

    return nest.map_structure(leaf_spec, spec)


def _is_per_replica(options: Any) -> bool:
    return options is not None and options.experimental_replication_mode is InputReplicationMode.PER_REPLICA


def split_batches(dataset: Any, group: Group, options: Any) -> DistributedDataset:
    """See `Strategy.experimental_distribute_dataset`."""
    require_datasets([dataset], "`dataset`")
    if _is_per_replica(options):
        raise NotImplementedError("The mode PER_REPLICA is only for distribute_datasets_from_function.")
    count, layout = group.count, _Layout(dataset.element_spec)
    if count == 1:
        return DistributedDataset(dataset)
    if not layout.has_rows:
        raise ValueError(
            f"Elements of {dataset.element_spec} have no rows to split among replicas. Batch the dataset "
            "by the global batch size first."
        )
    policy = dataset.options().experimental_distribute.auto_shard_policy
    may_run_out = group.workers is not None and policy is not AutoShardPolicy.DATA

    def rows(size: int | None) -> int | None:
        return None if size is None or size % count or may_run_out else size // count

    spec = _spec_for(dataset.element_spec, len(group.devices), rows)
    return DistributedDataset(derive(spec, _distributed, dataset, layout, group, policy))


def from_function(
    dataset_fn: Callable[[InputContext], Any], group: Group, options: Any
) -> DistributedDataset:
    """See `Strategy.distribute_datasets_from_function`."""
    local, workers = len(group.devices), group.workers
    size, rank = (workers.size, workers.rank) if workers else (1, 0)
    each = local if _is_per_replica(options) else 1
    datasets = [dataset_fn(InputContext(size * each, rank * each + at, group.count)) for at in range(each)]
    require_datasets(datasets, "What `dataset_fn` returns")
    if group.count == 1:
        return DistributedDataset(datasets[0])
    given = structure.common_spec([dataset.element_spec for dataset in datasets], "The replicas' elements")
    is_endless = all(static_value(dataset.cardinality()) == INFINITE for dataset in datasets)
    spec = _spec_for(given, local, lambda size: size if is_endless else None)
    return DistributedDataset(derive(spec, _dealt, _Layout(given), group, *datasets))
