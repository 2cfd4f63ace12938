"""Looking up rows of an embedding table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core import dispatch
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, casts, comparison, creation, gather, joining, reductions, shapes, sorting


@dispatch.overloadable
def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: str | None = None) -> Tensor:
    """The rows `ids` of `params`, each scaled down to an L2 norm of at most `max_norm` if that is given.

    A list holds the table in shards of consecutive rows, shared out as evenly as can be, longest first.
    """
    shards = params if isinstance(params, list) else [params]
    if params is None or not shards:
        raise ValueError("`params` must be a table, or a list of its shards.")
    ids = convert_to_tensor(ids)
    rows = gather.gather(shards[0], ids, name=name) if len(shards) == 1 else _from_shards(shards, ids, name)
    if max_norm is None:
        return rows
    if rows.ndim is None or ids.ndim is None:
        return arithmetic.clip_by_norm(rows, max_norm, creation.range(shapes.rank(ids), shapes.rank(rows)))
    return arithmetic.clip_by_norm(rows, max_norm, list(range(ids.ndim, rows.ndim)))


def _from_shards(shards: Sequence[Any], ids: Tensor, name: str | None) -> Tensor:
    """Reads only the wanted rows of each shard, so that its gradient names no others."""
    flat, count = shapes.reshape(ids, [-1]), len(shards)
    total = casts.cast(sum(shapes.shape(shard)[0] for shard in shards), ids.dtype)
    numbers = creation.range(count, dtype=ids.dtype)
    starts = numbers * (total // count) + arithmetic.minimum(numbers, total % count)
    # Ids outside the table fall to the first or the last shard, which refuses them.
    owners = reductions.reduce_sum(casts.cast(flat[:, None] >= starts[1:], ids.dtype), 1)
    positions = [gather.where(comparison.equal(owners, number))[:, 0] for number in range(count)]
    parts = [
        gather.gather(shard, gather.gather(flat, mine) - starts[number])
        for number, (shard, mine) in enumerate(zip(shards, positions))
    ]
    rows = gather.gather(joining.concat(parts, 0), sorting.argsort(joining.concat(positions, 0)))
    return shapes.reshape(rows, joining.concat([shapes.shape(ids), shapes.shape(rows)[1:]], 0), name=name)
