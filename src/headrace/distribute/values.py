"""Values that have a part for each replica in this process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import nest
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.spec import CompositeTensor, TypeSpec, type_spec_from_value
from headrace.core.tensor import Tensor


class DistributedValues:
    """A value for each replica. `Strategy.experimental_local_results` gives them as a tuple."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = tuple(values)

    @property
    def values(self) -> tuple[Any, ...]:
        """The parts, in the order of the replicas."""
        return self._values

    def _listed(self, text: Callable[[Any], str]) -> str:
        parts = ",\n".join(f"  {index}: {text(part)}" for index, part in enumerate(self._values))
        return f"{type(self).__name__}:{{\n{parts}\n}}"

    def __repr__(self) -> str:
        return self._listed(repr)

    def __str__(self) -> str:
        return self._listed(str)


class PerReplica(DistributedValues, CompositeTensor):
    """Values that may differ among replicas. `Strategy.run` hands each replica its own."""

    @property
    def _type_spec(self) -> PerReplicaSpec:
        return PerReplicaSpec(*map(type_spec_from_value, self._values))

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        place = context.place
        if place is None or not place.is_replica:
            raise ValueError(
                "A PerReplica is not a tensor outside a replica. Pass it to strategy.run, or combine its "
                "parts with strategy.reduce or strategy.gather."
            )
        return convert_to_tensor(self._values[place.copy or 0], dtype)


class Mirrored(PerReplica):
    """The same value on each replica, which therefore also serves as a tensor."""

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        return convert_to_tensor(self._values[0], dtype)

    def numpy(self) -> Any:
        """The value as a NumPy array."""
        return convert_to_tensor(self._values[0]).numpy()


class PerReplicaSpec(TypeSpec):
    """The type of a `PerReplica`: a spec for each part."""

    def __init__(self, *value_specs: TypeSpec) -> None:
        self._value_specs = value_specs

    @property
    def value_type(self) -> Any:
        """The class of per-replica values."""
        return PerReplica

    @property
    def _component_specs(self) -> tuple[TypeSpec, ...]:
        return self._value_specs

    def _to_components(self, value: PerReplica) -> tuple[Any, ...]:
        return value._values

    def _from_components(self, components: Sequence[Any]) -> PerReplica:
        return PerReplica(components)

    def _serialize(self) -> tuple[Any, ...]:
        return self._value_specs


def select(structure: Any, index: int) -> Any:
    """`structure` with one replica's part in place of each per-replica value."""
    leaves = nest.flatten(structure)
    if not any(isinstance(leaf, PerReplica) for leaf in leaves):
        return structure
    parts = [leaf.values[index] if isinstance(leaf, PerReplica) else leaf for leaf in leaves]
    return nest.pack_sequence_as(structure, parts)


def regroup(results: Sequence[Any], kind: type[PerReplica] = PerReplica) -> Any:
    """The replicas' structures as one. A leaf that is the same object in all of them stays as it is."""
    first = results[0]
    if all(result is first for result in results):
        return first
    if not nest.is_nested(first):
        containers = [container_of(result) for result in results]
        return containers[0] if all(each is containers[0] for each in containers) else kind(results)
    return nest.map_structure(lambda *parts: regroup(parts, kind), *results)


def container_of(value: Any) -> Any:
    """The distributed variable of which `value` is a copy, or else `value`."""
    container = value._distributed_container() if hasattr(value, "_distributed_container") else None
    return value if container is None else container
