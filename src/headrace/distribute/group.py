"""All the replicas of a strategy, here and on other workers, and how their values are brought together."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.tensor import Tensor
from headrace.distribute import collectives
from headrace.distribute.options import ReduceOp
from headrace.ops import arithmetic, joining

if TYPE_CHECKING:
    from headrace.distribute.workers import Workers


@dataclasses.dataclass(eq=False)
class Group:
    """A replica on each of `devices`, in this process and in each of the `workers` if there are any."""

    devices: Sequence[str]
    workers: Workers | None = None
    bucket_bytes: int = collectives.BUCKET_BYTES
    accumulate: Callable[..., Any] | None = None  # in place of `tf.add_n`

    @property
    def count(self) -> int:
        """Of the replicas on all workers together."""
        return len(self.devices) * (self.workers.size if self.workers else 1)

    @property
    def numbers(self) -> range:
        """Of the replicas in this process."""
        first = self.workers.rank * len(self.devices) if self.workers else 0
        return range(first, first + len(self.devices))

    def combine(self, reduce_op: ReduceOp, columns: Sequence[Any], options: Any = None) -> list[Any]:
        """For each column, which holds a value's parts in this process, their sum or mean on all workers."""
        totals = [self._local_sum(list(map(collectives.as_summand, parts))) for parts in columns]
        if options is not None and options.timeout_seconds:
            raise NotImplementedError(
                "`timeout_seconds` cannot be set for one call. Give it to the strategy, in its "
                "`communication_options`."
            )
        if self.workers:
            bucket_bytes = (options and options.bytes_per_pack) or self.bucket_bytes
            totals = collectives.sums(self.workers, totals, bucket_bytes)
        if reduce_op is ReduceOp.SUM:
            return totals
        counts = [len(parts) * self.count // len(self.devices) for parts in columns]
        return [total if count == 1 else _divided(total, count) for total, count in zip(totals, counts)]

    def _local_sum(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        if not all(isinstance(part, IndexedSlices) for part in parts):
            return (self.accumulate or arithmetic.add_n)(list(map(convert_to_tensor, parts)))
        values, indices = [part.values for part in parts], [part.indices for part in parts]
        return IndexedSlices(joining.concat(values, 0), joining.concat(indices, 0), parts[0].dense_shape)

    def join(self, parts: Sequence[Any], axis: int) -> Tensor:
        """The parts of all replicas, one after another along `axis`."""
        local = joining.concat(list(map(collectives.as_gatherable, parts)), axis)
        return collectives.all_gather(self.workers, local, axis) if self.workers else local

    def first(self, value: Tensor, has_one_shape: bool) -> Tensor:
        """The chief's `value`."""
        return collectives.from_chief(self.workers, value, has_one_shape) if self.workers else value


def _divided(total: Any, count: int) -> Any:
    if isinstance(total, IndexedSlices):
        return IndexedSlices(total.values / count, total.indices, total.dense_shape)
    return total / count
