"""Variables with a copy for each replica. The copies share memory until one of them is written."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from headrace.core.context import context, init_scope, override
from headrace.core.convert import convert_to_tensor
from headrace.core.device import device
from headrace.core.dtypes import as_dtype
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.lifting import initial_tensor
from headrace.core.shape import is_static
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.variable import ResourceVariable, VariableAggregation, VariableSynchronization
from headrace.distribute import replicas
from headrace.distribute.options import ReduceOp
from headrace.distribute.values import DistributedValues
from headrace.ops import gather

_ASSIGN = "AssignVariableOp"
_WHOLE_UPDATES = (_ASSIGN, "AssignAddVariableOp", "AssignSubVariableOp")
_ADDITIVE_SCATTERS = ("ResourceScatterAdd", "ResourceScatterSub")


class DistributedVariable(ResourceVariable, DistributedValues):
    """A replica sees its own copy. Other code reads the first copy, and writes all."""

    def __init__(self, strategy: Any, copies: Sequence[Any]) -> None:
        vars(self).update(vars(copies[0]))
        del vars(self)["_handle"]
        self._distribute_strategy, self._values = strategy, tuple(copies)
        for each in copies:
            each._distributed_container = weakref.ref(self)
            cell = each._handle._storage.item()
            cell.handle_data = cell.handle_data._replace(owner=each._distributed_container)

    @property
    def distribute_strategy(self) -> Any:
        """The strategy in whose scope it was made."""
        return self._distribute_strategy

    def _own_copy(self) -> Any:
        """The one copy that the running code is about, or None if it is about all."""
        place = context.place
        if place is None or place.copy is None or place.strategy not in (self._distribute_strategy, None):
            return None
        return self._values[place.copy]

    @property
    def _handle(self) -> Any:  # type: ignore[override]
        own = self._own_copy()
        return (self._values[0] if own is None else own)._handle

    def _update(self, op: str, *operands: Any, read_value: bool = True, **keywords: Any) -> Any:
        operands = (*operands[:-1], convert_to_tensor(operands[-1], self._dtype))
        own = self._own_copy()
        if own is None:
            targets = list(zip(self._values, self._operands_for_all(op, operands)))
        else:
            team = replicas.current.team
            if team and team.share and op in _WHOLE_UPDATES:
                operands = (team.share.unless_idle(operands[0], own if op == _ASSIGN else 0),)
            targets = [(own, self._operands_for_one(op, operands))]
        results = [each._update(op, *given, read_value=False, **keywords) for each, given in targets]
        return self if read_value else results[-1]

    def _operands_for_all(self, op: str, operands: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        return [operands] * len(self._values)

    def _operands_for_one(self, op: str, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        return operands

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Any:
        with override(place=None):  # a delayed restore may come while the first replica builds a layer
            return super()._restore_from_tensors(restored_tensors)

    def __deepcopy__(self, memo: dict[int, Any]) -> DistributedVariable:
        return type(self)(self._distribute_strategy, [copy.deepcopy(_unlinked(c)) for c in self._values])

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds an ordinary variable."""
        with init_scope():
            return _unlinked(self._values[0], self._snapshot()).__reduce__()

    __repr__ = DistributedValues.__repr__


def _unlinked(variable: Any, value: Any = None) -> ResourceVariable:
    """An ordinary variable like one of the copies."""
    with device(variable.device):
        return ResourceVariable(
            variable if value is None else value,
            variable.trainable,
            name=f"{variable._shared_name}/",
            constraint=variable.constraint,
            synchronization=variable.synchronization,
            aggregation=variable.aggregation,
            shape=variable.shape,
        )


class MirroredVariable(DistributedVariable):
    """The replicas' updates are combined as `aggregation` says. With NONE, each changes its own copy."""

    def _operands_for_one(self, op: str, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        place: Any = context.place
        if not place.is_replica or self._aggregation is VariableAggregation.NONE:
            return operands
        return place.strategy._replicas[place.copy].meet(operands, lambda each: self._aggregate(op, each))

    def _aggregate(self, op: str, proposals: list[tuple[Any, ...]]) -> tuple[Any, ...]:
        group, aggregation = self._distribute_strategy._group, self._aggregation
        if aggregation is VariableAggregation.ONLY_FIRST_REPLICA:
            has_one_shape = op in _WHOLE_UPDATES and is_static(self._shape)
            return tuple(group.first(convert_to_tensor(each), has_one_shape) for each in proposals[0])
        reduce_op = ReduceOp[aggregation.name]
        if op in _WHOLE_UPDATES:
            return tuple(group.combine(reduce_op, [[value for (value,) in proposals]]))
        if op not in _ADDITIVE_SCATTERS:
            raise NotImplementedError(
                f"The replicas' {op} cannot be combined by {aggregation.name}. Only whole updates, "
                "scatter_add and scatter_sub can."
            )
        slices = [IndexedSlices(values, convert_to_tensor(indices)) for indices, values in proposals]
        (total,) = group.combine(reduce_op, [slices])
        return total.indices, total.values


class SyncOnReadVariable(DistributedVariable):
    """Each replica keeps a value of its own. Reading from outside combines them as `aggregation` says."""

    def value(self) -> Tensor:
        if self._own_copy() is not None:
            return super().value()
        group, aggregation = self._distribute_strategy._group, self._aggregation
        if aggregation is VariableAggregation.ONLY_FIRST_REPLICA:
            return group.first(self._values[0].value(), is_static(self._shape))
        if aggregation is VariableAggregation.NONE:
            raise ValueError(
                f"The variable {self.name!r} is synchronized ON_READ, so reading it outside a replica needs "
                "an `aggregation`."
            )
        return group.combine(ReduceOp[aggregation.name], [[each.value() for each in self._values]])[0]

    def _snapshot(self) -> EagerTensor:
        if context.graph is not None or self._own_copy() is not None:
            return super()._snapshot()
        with override(recorders=()):
            return self.value()  # type: ignore[return-value]

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        if self._own_copy() is not None:
            return super().sparse_read(indices, name)
        return gather.gather(self.value(), indices, name=name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Tensor:
        if self._own_copy() is not None:
            return super().gather_nd(indices, name)
        return gather.gather_nd(self.value(), indices, name=name)

    def _operands_for_all(self, op: str, operands: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        group = self._distribute_strategy._group
        if self._aggregation is not VariableAggregation.SUM or group.count == 1:
            return super()._operands_for_all(op, operands)
        if op != _ASSIGN:
            raise ValueError(
                f"The variable {self.name!r} is the sum of the replicas' copies, so outside a replica it "
                "can only be assigned whole. Update it under strategy.run."
            )
        (total,), count = operands, group.count
        if not self._dtype.is_integer:
            return [(total / count,)] * len(self._values)
        return [
            (total // count + total % count if number == 0 else total // count,) for number in group.numbers
        ]


def _made_by_first_replica(name: Any) -> Any:
    """Replicas that all ask for a new variable get the same one."""
    team, place = replicas.current.team, context.place
    if team is None or place is None or not place.is_replica or not place.copy:
        return None
    made, asked = team.created.get(name, ()), team.reused.get((place.copy, name), 0)
    team.reused[place.copy, name] = asked + 1
    return made[asked] if asked < len(made) else None


def create(strategy: Any, next_creator: Callable[..., Any], **kwargs: Any) -> Any:
    """The variable creator of a mirrored strategy. All workers start from the chief's value."""
    name, group = kwargs["name"], strategy._group
    if (known := _made_by_first_replica(name)) is not None:
        return known
    synchronization = VariableSynchronization(kwargs["synchronization"] or 0)
    if synchronization is VariableSynchronization.NONE:
        raise ValueError("Under a strategy, `synchronization` must be AUTO, ON_WRITE or ON_READ, not NONE.")
    is_on_read = synchronization is VariableSynchronization.ON_READ
    if not is_on_read:
        kwargs["synchronization"] = VariableSynchronization.ON_WRITE
    if kwargs["initial_value"] is not None:
        value = initial_tensor(kwargs["initial_value"], kwargs["dtype"] and as_dtype(kwargs["dtype"]))
        if kwargs["aggregation"] is VariableAggregation.MEAN and not value.dtype.is_floating:
            raise ValueError(f"A variable of {value.dtype.name} cannot have the aggregation MEAN.")
        if group.workers and not is_on_read:
            value = EagerTensor(group.workers.broadcast(value._storage), value.dtype)
        kwargs["initial_value"] = value
    copies: list[Any] = []
    for index, device_name in enumerate(group.devices):
        if index:
            kwargs["name"] = f"{copies[0]._shared_name}/replica_{index}/"
        with device(device_name):
            copies.append(next_creator(**kwargs))
    made = (SyncOnReadVariable if is_on_read else MirroredVariable)(strategy, copies)
    if replicas.current.team is not None and context.place and context.place.copy == 0:
        replicas.current.team.created.setdefault(name, []).append(made)
    return made
