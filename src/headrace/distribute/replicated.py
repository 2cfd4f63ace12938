"""What all strategies but the default one share: a scope, replicas on named devices, and perhaps workers."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace.core import nest
from headrace.core.context import Place, context, override
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import Tensor
from headrace.core.variable import variable_creator_scope
from headrace.distribute import inputs, keras_support, variables
from headrace.distribute.group import Group
from headrace.distribute.options import InputContext, ReduceOp, ValueContext, as_reduce_op
from headrace.distribute.replicas import Replica, Team
from headrace.distribute.strategy import Callback, Keywords, Strategy, StrategyExtended, require_arguments
from headrace.distribute.values import DistributedValues, Mirrored, PerReplica, regroup, select
from headrace.function import keys
from headrace.function.autograph.conversion import call_converted
from headrace.function.autograph.public import CALLS_BACK
from headrace.function.polymorphic import Function
from headrace.ops import casts, reductions, shapes
from headrace.saving.checkpoint_graph import as_variable


class Extended(StrategyExtended):
    """See `StrategyExtended`."""

    def __init__(self, strategy: Replicated, worker_devices: Sequence[str]) -> None:
        self._strategy, self.worker_devices = strategy, tuple(worker_devices)

    def _require_own(self, var: Any) -> None:
        if self._strategy._group.count > 1 and not self.variable_created_in_scope(var):
            raise ValueError(
                f"The variable {getattr(var, 'name', var)!r} was not created in this strategy's scope. "
                "Create the model, the optimizer and the metrics under `with strategy.scope():`."
            )

    def colocate_vars_with(self, colocate_with_variable: Any) -> contextlib.AbstractContextManager[Any]:
        self._require_own(colocate_with_variable)
        return self._strategy.scope()

    def variable_created_in_scope(self, v: Any) -> bool:
        return getattr(self.value_container(as_variable(v)), "_distribute_strategy", None) is self._strategy

    def reduce_to(self, reduce_op: ReduceOp | str, value: Any, destinations: Any, options: Any = None) -> Any:
        self._strategy._require_summable(as_reduce_op(reduce_op), value)
        return super().reduce_to(reduce_op, value, destinations, options)

    def batch_reduce_to(
        self, reduce_op: ReduceOp | str, value_destination_pairs: Any, options: Any = None
    ) -> list[Any]:
        strategy, pairs = self._strategy, list(value_destination_pairs)
        strategy._require_cross_replica("reduce_to")
        totals = strategy._group.combine(
            as_reduce_op(reduce_op), [_parts(value) for value, _ in pairs], options
        )
        counts = [len(_parts(_unwrapped(where))) for _, where in pairs]
        return [total if count == 1 else Mirrored([total] * count) for total, count in zip(totals, counts)]

    def update(
        self, var: Any, fn: Callback, args: Sequence[Any] = (), kwargs: Keywords = None, group: bool = True
    ) -> Any:
        strategy, place = self._strategy, context.place
        self._require_own(var)
        if place is not None and place.is_replica and place.strategy is strategy:
            replica = strategy._replicas[place.copy or 0]
            return replica.merge_call(lambda _, a, k: self.update(var, fn, a, k, group), (args, kwargs))
        results = []
        for index, each in enumerate(_parts(_unwrapped(var))):
            with override(place=Place(strategy, strategy._group.count, index)):
                results.append(fn(each, *select(args, index), **select(kwargs or {}, index)))
        merged = regroup(results, Mirrored)
        return merged if group else nest.map_structure(_parts, merged)

    def call_for_each_replica(self, fn: Callback, args: Sequence[Any] = (), kwargs: Keywords = None) -> Any:
        """The same as `Strategy.run`."""
        return keras_support.agreed(self._strategy, fn, self._strategy.run(fn, args, kwargs))

    def _in_multi_worker_mode(self) -> bool:
        return self._strategy._group.workers is not None


def _unwrapped(value: Any) -> Any:
    """The tf.Variable inside one of Keras's, or else `value`."""
    variable = as_variable(value)
    return value if variable is None else variable


def _parts(value: Any) -> tuple[Any, ...]:
    return value.values if isinstance(value, DistributedValues) else (value,)


class Replicated(Strategy):
    """A strategy for the replicas of a `Group`. `names` are those that it shows for their devices.

    A strategy's public names are TensorFlow's, so the other modules of this package read `_group`.
    """

    def __init__(self, group: Group, names: Sequence[str] | None = None) -> None:
        super().__init__(Extended(self, names or group.devices))
        self._group = group
        self._replicas = [Replica(self, index, number) for index, number in enumerate(group.numbers)]
        self._compiled: weakref.WeakKeyDictionary[Any, Function] = weakref.WeakKeyDictionary()

    @property
    def num_replicas_in_sync(self) -> int:
        return self._group.count

    def __deepcopy__(self, memo: dict[int, Any]) -> Replicated:
        return self

    def _create_variable(self, next_creator: Callback, **kwargs: Any) -> Any:
        return variables.create(self, next_creator, **kwargs)

    def scope(self) -> contextlib.AbstractContextManager[Strategy]:
        return _Scope(self)

    @contextlib.contextmanager
    def _entered(self) -> Iterator[None]:
        self._require_no_other()
        if context.place is not None and context.place.strategy is self:
            yield
            return
        with override(place=Place(self, self._group.count)), variable_creator_scope(self._create_variable):
            yield

    def _require_cross_replica(self, method: str) -> None:
        self._require_no_other()
        if context.place is not None and context.place.strategy is self and context.place.is_replica:
            raise RuntimeError(
                f"`{method}` is for all replicas at once, so it cannot be called under strategy.run. There, "
                "use all_reduce, all_gather or merge_call of tf.distribute.get_replica_context()."
            )

    def run(
        self, fn: Callback, args: Sequence[Any] = (), kwargs: Keywords = None, options: Any = None
    ) -> Any:
        require_arguments(args)
        self._require_cross_replica("run")
        if isinstance(fn, Function) and len(self._group.devices) > 1:
            return self._run_function(fn, args, kwargs or {})
        team = Team(self, lambda index: fn(*select(args, index), **select(kwargs or {}, index)))
        with self._entered():
            if self._group.workers and keras_support.is_running_step():
                team.share = keras_support.Share(self._group, args)
            return team.run()

    setattr(run, CALLS_BACK, True)

    def _run_function(self, fn: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run a tf.function as one graph for all replicas, in which they can meet."""
        if fn._cache not in self._compiled:
            strategy, signature, autograph = weakref.proxy(self), fn.input_signature, fn._autograph

            def on_each_replica(body: Callback, args: Any, kwargs: Any) -> Any:
                def one(*args: Any, **kwargs: Any) -> Any:
                    args = (*map(keys.conform, signature or (), args), *args[len(signature or ()) :])
                    return call_converted(body, *args, **kwargs) if autograph else body(*args, **kwargs)

                return strategy.run(one, args, kwargs)

            self._compiled[fn._cache] = Function(on_each_replica, None, False, fn._reduce_retracing)
        return self._compiled[fn._cache](fn.python_function, *fn._parameters.bind(tuple(args), kwargs))

    def _require_summable(self, reduce_op: ReduceOp, value: Any) -> None:
        if (
            reduce_op is ReduceOp.SUM
            and len(self._group.devices) > 1
            and not isinstance(value, DistributedValues)
        ):
            raise ValueError(f"Only a per-replica value can be summed over the replicas, not {value!r}.")

    def reduce(self, reduce_op: ReduceOp | str, value: Any, axis: int | None) -> Any:
        reduce_op, leaves = as_reduce_op(reduce_op), nest.flatten(value)
        self._require_cross_replica("reduce")
        if keras_support.wants_an_example():  # parts of uneven sizes, or of strings, have no mean
            return select(value, 0)
        if axis is None:
            for leaf in leaves:
                self._require_summable(reduce_op, leaf)
            return nest.pack_sequence_as(
                value, self._group.combine(reduce_op, [_parts(leaf) for leaf in leaves])
            )
        return nest.pack_sequence_as(value, [self._reduce_along(reduce_op, leaf, axis) for leaf in leaves])

    def _reduce_along(self, reduce_op: ReduceOp, value: Any, axis: int) -> Tensor:
        parts = [convert_to_tensor(part) for part in _parts(value)]
        parts *= len(self._group.devices) // len(parts)
        if self._group.workers and parts[0]._shape == ():  # Keras asks for the mean of its logs along axis 0
            return self._group.combine(reduce_op, [parts])[0]
        columns = [[reductions.reduce_sum(part, axis) for part in parts]]
        if reduce_op is ReduceOp.SUM:
            return self._group.combine(reduce_op, columns)[0]
        if not isinstance(axis, int):
            raise TypeError(f"For a MEAN, `axis` must be one integer, not {axis!r}.")
        total, count = self._group.combine(
            ReduceOp.SUM, [*columns, [shapes.shape(part)[axis] for part in parts]]
        )
        return total / casts.cast(count, total.dtype)

    def gather(self, value: Any, axis: int) -> Any:
        self._require_cross_replica("gather")
        return nest.map_structure(lambda leaf: self._group.join(_parts(leaf), axis), value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, DistributedValues):
            return value.values
        count = max((len(_parts(leaf)) for leaf in nest.flatten(value)), default=1)
        return tuple(
            nest.map_structure(lambda leaf, at=index: _parts(leaf)[at % len(_parts(leaf))], value)
            for index in range(count)
        )

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        return inputs.split_batches(dataset, self._group, options)

    def distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: Any = None
    ) -> Any:
        return inputs.from_function(dataset_fn, self._group, options)

    def experimental_distribute_values_from_function(self, value_fn: Callable[[ValueContext], Any]) -> Any:
        values = [value_fn(ValueContext(each._replica_id, self._group.count)) for each in self._replicas]
        if len(values) == 1:
            return values[0]
        return nest.map_structure(lambda *parts: PerReplica(parts), *values)


class _Scope:
    """What `Strategy.scope` returns. It may be entered any number of times."""

    def __init__(self, strategy: Replicated) -> None:
        self._strategy = strategy
        self._entries: list[contextlib.AbstractContextManager[None]] = []

    def __enter__(self) -> Strategy:
        entry = self._strategy._entered()
        entry.__enter__()
        self._entries.append(entry)
        return self._strategy

    def __exit__(self, *exception: Any) -> None:
        self._entries.pop().__exit__(*exception)
