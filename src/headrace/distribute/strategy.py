"""The default strategy, whose one replica is the calling thread, and the questions about where code runs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import nest
from headrace.core.context import CPU, Place, context, override
from headrace.core.convert import constant, convert_to_tensor
from headrace.core.tensor import Tensor
from headrace.distribute.options import InputContext, ReduceOp, ValueContext, as_reduce_op
from headrace.distribute.values import container_of
from headrace.function.autograph.public import CALLS_BACK
from headrace.ops import casts, reductions, shapes

Callback = Callable[..., Any]
Keywords = dict[str, Any] | None


def require_arguments(args: Any) -> None:
    """Raise ValueError unless `args` can be a function's positional arguments."""
    if not isinstance(args, list | tuple):
        raise ValueError(f"`args` must be a list or tuple, not a {type(args).__name__}. Write args=(x,).")


def _mean(value: Any, axis: int) -> Tensor:
    """Unlike `tf.reduce_mean`, it keeps the fraction in a mean of integers."""
    value = convert_to_tensor(value)
    if not value.dtype.is_integer:
        return reductions.reduce_mean(value, axis)
    return reductions.reduce_sum(value, axis) / casts.cast(shapes.shape(value)[axis], value.dtype)


class StrategyExtended:
    """The part of a strategy that optimizers use, to place and update variables."""

    experimental_require_static_shapes = False
    worker_devices: tuple[str, ...] = (CPU,)

    @property
    def parameter_devices(self) -> tuple[str, ...]:
        """Where variables are kept, which is where the replicas run."""
        return self.worker_devices

    def colocate_vars_with(self, colocate_with_variable: Any) -> contextlib.AbstractContextManager[Any]:
        """A block whose variables live beside the given one."""
        return contextlib.nullcontext()

    def variable_created_in_scope(self, v: Any) -> bool:
        """Whether the variable belongs to this strategy."""
        return getattr(v, "_distribute_strategy", None) is None

    def value_container(self, value: Any) -> Any:
        """The distributed variable of which `value` is a copy, or else `value`."""
        return container_of(value)

    def reduce_to(self, reduce_op: ReduceOp | str, value: Any, destinations: Any, options: Any = None) -> Any:
        """The replicas' values combined, with a copy for each of a variable's if `destinations` is one."""
        return self.batch_reduce_to(reduce_op, [(value, destinations)], options)[0]

    def batch_reduce_to(
        self, reduce_op: ReduceOp | str, value_destination_pairs: Any, options: Any = None
    ) -> list[Any]:
        """`reduce_to` for each pair of a value and its destinations, all at once."""
        as_reduce_op(reduce_op)
        return [value for value, _ in value_destination_pairs]

    def update(
        self, var: Any, fn: Callback, args: Sequence[Any] = (), kwargs: Keywords = None, group: bool = True
    ) -> Any:
        """`fn(copy, *args, **kwargs)` for each copy of `var`. Without `group`, results come as tuples."""
        result = fn(var, *args, **(kwargs or {}))
        return result if group else nest.map_structure(lambda value: (value,), result)

    def _in_multi_worker_mode(self) -> bool:
        return False


class Strategy:
    """Spreads a computation over replicas. `get_strategy()` gives the default, which has one."""

    cluster_resolver: Any = None

    def __init__(self, extended: StrategyExtended) -> None:
        self.extended = extended

    @property
    def num_replicas_in_sync(self) -> int:
        """How many replicas there are, on all workers together."""
        return 1

    def scope(self) -> contextlib.AbstractContextManager[Strategy]:
        """A block in which to create the variables that this strategy's replicas use."""
        return contextlib.nullcontext(self)

    def run(
        self, fn: Callback, args: Sequence[Any] = (), kwargs: Keywords = None, options: Any = None
    ) -> Any:
        """`fn(*args, **kwargs)` on each replica, which gets its own part of each per-replica value."""
        require_arguments(args)
        if context.place is None:
            return fn(*args, **(kwargs or {}))
        self._require_no_other()
        with override(place=None):
            return fn(*args, **(kwargs or {}))

    setattr(run, CALLS_BACK, True)

    def _require_no_other(self) -> None:
        place = context.place
        if place and has_strategy() and (other := place.strategy) is not self:
            raise RuntimeError(f"Strategies cannot be mixed: {self!r} is used in the scope of {other!r}.")

    def _notice_user(self) -> None:
        """Called when code asks for the current strategy."""

    def reduce(self, reduce_op: ReduceOp | str, value: Any, axis: int | None) -> Any:
        """The sum or mean of `value` over the replicas, and along `axis` unless that is None."""
        reduce = reductions.reduce_sum if as_reduce_op(reduce_op) is ReduceOp.SUM else _mean
        return value if axis is None else nest.map_structure(lambda each: reduce(each, axis), value)

    def gather(self, value: Any, axis: int) -> Any:
        """The replicas' values, joined along `axis`."""
        return value

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """The value that each replica in this process holds."""
        return (value,)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """The dataset with each of its batches split among the replicas."""
        return dataset

    def distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: Any = None
    ) -> Any:
        """The dataset that `dataset_fn` makes, whose batches are each for one replica."""
        return dataset_fn(InputContext())

    def experimental_distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: Any = None
    ) -> Any:
        """An older name of `distribute_datasets_from_function`."""
        return self.distribute_datasets_from_function(dataset_fn, options)

    def experimental_distribute_values_from_function(self, value_fn: Callable[[ValueContext], Any]) -> Any:
        """What `value_fn` returns for each replica."""
        return value_fn(ValueContext())


class TPUStrategy(Strategy):
    """A class that Keras tests for. It has no instances."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "headrace does not provide tf.distribute.TPUStrategy. Use the default strategy, "
            "tf.distribute.get_strategy(), whose one replica already runs on all cores."
        )


class ReplicaContext:
    """What a function under `Strategy.run` can know of the other replicas, and do with them."""

    def __init__(self, strategy: Any, replica_id_in_sync_group: int) -> None:
        self.strategy, self._replica_id = strategy, replica_id_in_sync_group

    @property
    def num_replicas_in_sync(self) -> int:
        """How many replicas there are."""
        return self.strategy.num_replicas_in_sync

    @property
    def replica_id_in_sync_group(self) -> Tensor:
        """This replica's number, from 0."""
        return constant(self._replica_id)

    @property
    def devices(self) -> tuple[str, ...]:
        """The one device that this replica runs on."""
        devices = self.strategy.extended.worker_devices
        return (devices[self._replica_id % len(devices)],)

    def merge_call(self, merge_fn: Callback, args: Sequence[Any] = (), kwargs: Keywords = None) -> Any:
        """`merge_fn(strategy, *args, **kwargs)`, run once when all replicas in this process have come."""
        with override(place=Place(self.strategy)):
            return merge_fn(self.strategy, *args, **(kwargs or {}))

    setattr(merge_call, CALLS_BACK, True)

    def all_reduce(self, reduce_op: ReduceOp | str, value: Any, options: Any = None) -> Any:
        """The sum or mean over the replicas of each tensor in `value`. It has a gradient."""
        as_reduce_op(reduce_op)
        return value

    def all_gather(self, value: Any, axis: int, options: Any = None) -> Any:
        """The replicas' values, joined along `axis`. It has a gradient."""
        return value


DEFAULT = Strategy(StrategyExtended())
_ONLY_REPLICA = ReplicaContext(DEFAULT, 0)


def get_strategy() -> Strategy:
    """The strategy whose scope this code is in, or else the default one."""
    place = context.place
    if place is None or place.strategy is None:
        return DEFAULT
    place.strategy._notice_user()
    return place.strategy


def has_strategy() -> bool:
    """Whether a strategy other than the default is in use."""
    place = context.place
    return place is not None and place.strategy not in (None, DEFAULT)


def in_cross_replica_context() -> bool:
    """Whether this code runs once for all replicas, as it does in a scope and under `merge_call`."""
    return context.place is not None and not context.place.is_replica


def get_replica_context() -> ReplicaContext | None:
    """The current replica, or None in a cross-replica context."""
    place = context.place
    if place is None or place.strategy is None:
        return _ONLY_REPLICA
    return place.strategy._replicas[place.copy] if place.is_replica else None


def strategy_supports_no_merge_call() -> bool:
    """Whether a replica may update variables without meeting the others in `merge_call`."""
    return not has_strategy()


def maybe_merge_call(fn: Callback, strategy: Strategy, *args: Any, **kwargs: Any) -> Any:
    """`fn(strategy, *args, **kwargs)`, through `merge_call` if the strategy needs that."""
    replica = get_replica_context()
    if replica is None or replica is _ONLY_REPLICA:
        return fn(strategy, *args, **kwargs)
    return replica.merge_call(fn, args, kwargs)


_set_scope = contextlib.ExitStack()


def experimental_set_strategy(strategy: Strategy | None) -> None:
    """Stay in a strategy's scope from now on, without a `with` block. None leaves it again."""
    _set_scope.close()
    if has_strategy():
        raise RuntimeError("experimental_set_strategy cannot be called inside a strategy's scope.")
    if strategy is not None:
        _set_scope.enter_context(strategy.scope())
