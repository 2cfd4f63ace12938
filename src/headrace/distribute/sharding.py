"""How workers divide a pipeline: by its files, or by the rows of batches that all of them read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.core import nest
from headrace.core.errors import Invalid
from headrace.core.tensor import Tensor
from headrace.data import batching, files, mapping, nested, sequence, shuffling, staging
from headrace.data.iterator import random_stages_of
from headrace.data.options import AutoShardPolicy
from headrace.data.pieces import Plan

if TYPE_CHECKING:
    from headrace.distribute.workers import Workers

_READERS = (nested.flat_map, nested.interleave)
# Stages that pass on the same examples, whether they see all files at once or some at a time.
_INDIFFERENT = {
    *_READERS,
    batching.batch,
    batching.padded_batch,
    batching.rebatch,
    batching.unbatch,
    files.each_file,
    mapping.filtered,
    mapping.mapped,
    sequence.ignore_errors,
    sequence.prefetch,
    sequence.repeat,
    shuffling.shuffle,
}


def _chain(plan: Plan) -> list[Plan] | None:
    """The plans from the source up to this one, or None if the pipeline has several sources."""
    parents = [value for value in (plan.recipe[1] if plan.recipe else ()) if isinstance(value, Plan)]
    if len(parents) > 1:
        return None
    earlier = _chain(parents[0]) if parents else []
    return None if earlier is None else [*earlier, plan]


def _reads_files(source: Plan, stages: set[object]) -> bool:
    columns = source.table.columns if source.table else ()
    lists_names = len(columns) == 1 and columns[0].ndim == 1 and columns[0].dtype.hasobject
    return files.each_file in stages or (lists_names and not stages.isdisjoint(_READERS))


def own_files(plan: Plan, workers: Workers, policy: AutoShardPolicy) -> Plan | None:
    """The pipeline on this worker's files alone, or None if the workers are to divide rows instead."""
    if policy is AutoShardPolicy.DATA:
        return None
    if policy is AutoShardPolicy.HINT:
        raise Invalid("headrace lacks AutoShardPolicy.HINT. Shard in distribute_datasets_from_function.")
    source, *later = _chain(plan) or [plan]
    stages = {each.recipe[0] for each in later}
    is_possible = _reads_files(source, stages) and source.cardinality >= workers.size
    if policy is AutoShardPolicy.AUTO and not (is_possible and stages <= _INDIFFERENT):
        return None
    if not is_possible:
        raise Invalid(
            f"AutoShardPolicy.FILE needs a pipeline that reads one list of at least {workers.size} files. "
            "Use AutoShardPolicy.DATA."
        )
    own = sequence.shard(source, workers.size, workers.rank)
    for each in later:
        stage, values = each.recipe
        values = [own if isinstance(value, Plan) else value for value in values]
        own = stage(*values)._replace(recipe=(stage, values))
    return own


def shuffle_alike(plan: Plan, workers: Workers) -> None:
    """Give each shuffle the chief's seeds. Else workers would take rows of different batches."""
    stages = random_stages_of(plan)
    for stage, state in zip(stages, workers.broadcast([stage.state() for stage in stages])):
        stage.resume(*state)


def compute_batch_size(dataset: Any) -> Tensor:
    """The rows in a full element, as its shape or the last batching stage tells, or else -1."""
    stated = {leaf.shape[0] if leaf.shape.rank else None for leaf in nest.flatten(dataset.element_spec)}

    def size_of(plan: Plan) -> list[Any]:
        recipes = [each.recipe for each in _chain(plan) or () if each.recipe]
        batched = [values[1] for stage, values in recipes if stage in (batching.batch, batching.padded_batch)]
        sizes = [-1, *batched] if None in stated else [-1] if len(stated) > 1 else [*stated]
        return [np.array(sizes[-1], np.int64)]

    return staging.apply(staging.Inspect, size_of, [dataset], [staging.INT64])[0]
