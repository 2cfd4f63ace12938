"""The default strategy: one replica, which is the calling thread."""

from __future__ import annotations

import contextlib
import enum
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from headrace.core import nest
from headrace.core.convert import constant
from headrace.core.tensor import Tensor
from headrace.function.autograph.public import CALLS_BACK
from headrace.ops import reductions


class ReduceOp(enum.Enum):
    """How the values of several replicas are combined."""

    SUM = "SUM"
    MEAN = "MEAN"


def _as_reduce_op(value: ReduceOp | str) -> ReduceOp:
    return ReduceOp(value.upper() if isinstance(value, str) else value)


class InputContext:
    """Tells a function that makes a dataset which share of the input it is to read."""

    def __init__(
        self, num_input_pipelines: int = 1, input_pipeline_id: int = 0, num_replicas_in_sync: int = 1
    ) -> None:
        self.num_input_pipelines = num_input_pipelines
        self.input_pipeline_id = input_pipeline_id
        self.num_replicas_in_sync = num_replicas_in_sync

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        """Each replica's equal share of a batch."""
        size, left_over = divmod(global_batch_size, self.num_replicas_in_sync)
        if left_over:
            raise ValueError(
                f"A batch of {global_batch_size} does not divide among {self.num_replicas_in_sync} replicas."
            )
        return size


class ValueContext(NamedTuple):
    """Tells a function that makes a value which replica it is for."""

    replica_id_in_sync_group: int = 0
    num_replicas_in_sync: int = 1


class _Mode(threading.local):
    is_cross_replica = False


_mode = _Mode()


@contextlib.contextmanager
def _in_mode(is_cross_replica: bool) -> Iterator[None]:
    outer, _mode.is_cross_replica = _mode.is_cross_replica, is_cross_replica
    try:
        yield
    finally:
        _mode.is_cross_replica = outer


class StrategyExtended:
    """The part of a strategy that optimizers use, to place and update variables."""

    def colocate_vars_with(self, colocate_with_variable: Any) -> contextlib.AbstractContextManager[None]:
        """A block whose variables live beside the given one, as all do on a single device."""
        return contextlib.nullcontext()

    def variable_created_in_scope(self, v: Any) -> bool:
        """True: every variable belongs to the default strategy."""
        return True

    def value_container(self, value: Any) -> Any:
        """`value`, which is no part of a larger distributed value."""
        return value

    def reduce_to(self, reduce_op: ReduceOp | str, value: Any, destinations: Any, options: Any = None) -> Any:
        """The replicas' values combined, which is the one replica's own."""
        _as_reduce_op(reduce_op)
        return value

    def batch_reduce_to(
        self, reduce_op: ReduceOp | str, value_destination_pairs: Any, options: Any = None
    ) -> list[Any]:
        """`reduce_to` for each pair of a value and its destinations."""
        return [self.reduce_to(reduce_op, value, where) for value, where in value_destination_pairs]

    def update(
        self,
        var: Any,
        fn: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
        group: bool = True,
    ) -> Any:
        """`fn(var, *args, **kwargs)`. Without `group`, each result is a tuple with an item per replica."""
        result = fn(var, *args, **(kwargs or {}))
        return result if group else nest.map_structure(lambda value: (value,), result)

    def _in_multi_worker_mode(self) -> bool:
        return False


class Strategy:
    """Spreads a computation over replicas. `get_strategy()` gives the default, which has one."""

    cluster_resolver = None
    num_replicas_in_sync = 1

    def __init__(self, extended: StrategyExtended) -> None:
        self.extended = extended

    def scope(self) -> contextlib.AbstractContextManager[Strategy]:
        """A block in which to create the variables that this strategy's replicas use."""
        return contextlib.nullcontext(self)

    def run(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
        options: Any = None,
    ) -> Any:
        """`fn(*args, **kwargs)` on each replica."""
        if not isinstance(args, list | tuple):
            raise ValueError(f"`args` must be a list or tuple, not a {type(args).__name__}. Write args=(x,).")
        with _in_mode(is_cross_replica=False):
            return fn(*args, **(kwargs or {}))

    setattr(run, CALLS_BACK, True)

    def reduce(self, reduce_op: ReduceOp | str, value: Any, axis: int | None) -> Any:
        """The sum or mean of `value` over the replicas, and along `axis` unless that is None."""
        reduce = reductions.reduce_sum if _as_reduce_op(reduce_op) is ReduceOp.SUM else reductions.reduce_mean
        return value if axis is None else nest.map_structure(lambda each: reduce(each, axis), value)

    def gather(self, value: Any, axis: int) -> Any:
        """The replicas' values, joined along `axis`."""
        return value

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """The value that each replica in this process holds."""
        return (value,)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """The dataset with its batches split among the replicas."""
        return dataset

    def distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: Any = None
    ) -> Any:
        """The dataset that `dataset_fn` makes, whose batches are each for one replica."""
        return dataset_fn(InputContext())

    def experimental_distribute_values_from_function(self, value_fn: Callable[[ValueContext], Any]) -> Any:
        """What `value_fn` returns for each replica."""
        return value_fn(ValueContext())


class ReplicaContext:
    """What a function under `Strategy.run` can know of the other replicas, and do with them."""

    def __init__(self, strategy: Strategy, replica_id_in_sync_group: int) -> None:
        self.strategy, self._replica_id = strategy, replica_id_in_sync_group

    @property
    def num_replicas_in_sync(self) -> int:
        """How many replicas there are."""
        return self.strategy.num_replicas_in_sync

    @property
    def replica_id_in_sync_group(self) -> Tensor:
        """This replica's number, from 0."""
        return constant(self._replica_id)

    def merge_call(
        self, merge_fn: Callable[..., Any], args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """`merge_fn(strategy, *args, **kwargs)`, run once for all replicas."""
        with _in_mode(is_cross_replica=True):
            return merge_fn(self.strategy, *args, **(kwargs or {}))

    def all_reduce(self, reduce_op: ReduceOp | str, value: Any, options: Any = None) -> Any:
        """The sum or mean of `value` over the replicas."""
        return self.strategy.reduce(reduce_op, value, axis=None)

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """The replicas' values, joined along `axis`."""
        return self.strategy.gather(value, axis)


_DEFAULT = Strategy(StrategyExtended())
_ONLY_REPLICA = ReplicaContext(_DEFAULT, 0)


def get_strategy() -> Strategy:
    """The strategy in use, which is the default one."""
    return _DEFAULT


def has_strategy() -> bool:
    """Whether a strategy other than the default is in use."""
    return False


def in_cross_replica_context() -> bool:
    """Whether this code runs once for all replicas, as it does under `merge_call`."""
    return _mode.is_cross_replica


def get_replica_context() -> ReplicaContext | None:
    """The current replica, or None in a cross-replica context."""
    return None if _mode.is_cross_replica else _ONLY_REPLICA


def strategy_supports_no_merge_call() -> bool:
    """Whether a replica may update variables without meeting the others in `merge_call`."""
    return True


def maybe_merge_call(fn: Callable[..., Any], strategy: Strategy, *args: Any, **kwargs: Any) -> Any:
    """`fn(strategy, *args, **kwargs)`, which one replica can call with no `merge_call`."""
    return fn(strategy, *args, **kwargs)
