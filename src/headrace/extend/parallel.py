"""The parallel device: a custom device that runs each op once on each of several others."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, errors, nest
from headrace.core.context import override
from headrace.core.convert import convert_to_tensor
from headrace.core.device import device as device_scope
from headrace.core.device import existing
from headrace.core.errors import Invalid
from headrace.core.graph import Graph, graphs_in
from headrace.core.op import REQUIRED, Call, Effect, Op
from headrace.core.placement import moved, place_variable
from headrace.core.shape import Shape, generalize
from headrace.core.tensor import Array, EagerTensor, Handle, Tensor
from headrace.core.variable import Variable
from headrace.extend.devices import pack, register_device, unpack
from headrace.function.concrete import compile_placed
from headrace.ops import arithmetic, control_flow, gather, joining, reductions, variables

_MOST_AXES = 16  # an integer vector up to this long is taken for a shape or for axes

# They read the other components, so they are never folded while tracing.
_Sum = Op(
    "_ParallelSum(input: T) -> output: T", attrs={"of": REQUIRED}, effect=Effect.READS, T=dtypes.NUMERIC
)
_Stack = Op(
    "_ParallelStack(input: T) -> output: T", attrs={"of": REQUIRED}, effect=Effect.READS, T=dtypes.ANY
)
_COLLECTIVES = {_Sum: lambda parts: functools.reduce(arithmetic.add, parts), _Stack: joining.stack}


@_Sum.kernel
@_Stack.kernel
def _outside_kernel(input: Array, of: ParallelDevice) -> Array:
    raise Invalid(f"a collective needs a packed tensor, or the scope of its parallel device, {of.name}.")


@_Sum.shape
def _sum_shape(input: Tensor, of: ParallelDevice) -> Shape:
    return input._shape


@_Stack.shape
def _stack_shape(input: Tensor, of: ParallelDevice) -> Shape:
    return None if input._shape is None else (len(of.components), *input._shape)


@_Sum.gradient
def _sum_gradient(call: Call, cotangent: Tensor) -> Tensor:
    return _Sum(cotangent, **call.attrs)


@_Stack.gradient
def _stack_gradient(call: Call, cotangent: Tensor) -> Tensor:
    return gather.gather(_Sum(cotangent, **call.attrs), call.attrs["of"].device_ids)


def _has_collective(graph: Graph) -> bool:
    def search() -> bool:
        return any(
            node.op in _COLLECTIVES or any(map(_has_collective, node.subgraphs)) for node in graph.nodes
        )

    return control_flow.derived(graph, "has collective", search)


@dataclasses.dataclass(eq=False)
class _Parts:
    """The payload of a parallel tensor."""

    tensors: Sequence[Tensor]

    @functools.cached_property
    def shape(self) -> Shape:
        return functools.reduce(generalize, [tensor._shape for tensor in self.tensors])

    @property
    def handle_data(self) -> Handle | None:
        return self.tensors[0].handle_data

    def __repr__(self) -> str:
        if not self.tensors[0].dtype.is_numpy_compatible:
            return f"<{len(self.tensors)} handles>"
        return "{" + ", ".join(f"{t.device.split('device:')[1]}: {t.numpy()}" for t in self.tensors) + "}"


class _Components:
    """The `Device` behind a `ParallelDevice`."""

    takes_host_tensors = True

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    def require_count(self, values: Sequence[Any]) -> None:
        if len(values) != len(self.names):
            raise ValueError(
                f"This parallel device has {len(self.names)} components, so `pack` needs {len(self.names)} "
                f"values, not {len(values)}."
            )

    def pack(self, tensors: Sequence[Tensor]) -> _Parts:
        self.require_count(tensors)
        return _Parts([moved(tensor, name) for tensor, name in zip(tensors, self.names)])

    def unpack(self, payload: _Parts) -> Sequence[Tensor]:
        return payload.tensors

    def copy_in(self, array: Array) -> _Parts:
        return self.pack([EagerTensor(array, dtypes.as_dtype(array.dtype))] * len(self.names))

    def copy_out(self, payload: _Parts) -> Array:
        first, *others = (tensor._storage for tensor in payload.tensors)
        is_number = not first.dtype.hasobject
        is_value = payload.tensors[0].dtype.is_numpy_compatible
        if not (is_value and all(np.array_equal(first, each, equal_nan=is_number) for each in others)):
            problem = "The components of this parallel tensor differ, so it has no one value. Use `unpack`."
            raise errors.InvalidArgumentError(None, None, problem)
        return first

    def new_variable(self, payload: _Parts, handle_data: Handle) -> _Parts:
        handles = []
        for value, name in zip(payload.tensors, self.names):
            with override(device=name, placed=False):
                handles.append(place_variable(value, handle_data))
        return _Parts(handles)

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        rows = [self._spread(op, position, value) for position, value in enumerate(inputs)]
        if op in _COLLECTIVES:
            if attrs["of"]._device is not self:
                raise Invalid(f"this collective belongs to another parallel device, {attrs['of'].name}.")
            if len({part._shape for part in rows[0]}) > 1:
                raise Invalid(f"the components have the shapes {[part._shape for part in rows[0]]}, not one.")
            with override(device=self.names[0], placed=False):
                return [self.pack([_COLLECTIVES[op](rows[0])] * len(self.names))]
        if any(map(_has_collective, graphs_in(attrs))):
            return NotImplemented  # so it comes back op by op, and the components keep in step
        is_call = op is control_flow.PartitionedCall
        run = compile_placed(attrs["f"]) if is_call else functools.partial(op.run, attrs=attrs)
        results = []
        for index, name in enumerate(self.names):
            with override(device=name, placed=False):
                results.append(run([row[index] for row in rows]))
        if len(set(map(len, results))) > 1:
            raise Invalid("the components give different numbers of results.")
        return [_Parts(tensors) for tensors in zip(*results)]

    def _spread(self, op: Op, position: int, value: Any) -> Sequence[Tensor]:
        """An input for each component."""
        if isinstance(value, _Parts):
            return value.tensors
        if value.dtype is dtypes.resource and value.handle_data and value.handle_data.owner:
            raise Invalid("it uses a variable that is not on the parallel device. Make that in its scope.")
        is_shape = value.dtype in dtypes.INDEX and value.ndim == 1 and len(value) <= _MOST_AXES
        if not (value.ndim == 0 or is_shape or op is variables.AssignVariableOp):
            raise Invalid(
                f"input {position}, of shape {value.shape}, is not a parallel tensor. Give each component "
                f"its value with `pack`, as in device.pack([x] * {len(self.names)})."
            )
        return [value] * len(self.names)


class ParallelDevice:
    """In its `with` block, and on its tensors, each op runs once on each of the devices in `components`."""

    _numbers = itertools.count()

    def __init__(self, components: Sequence[Any]) -> None:
        if isinstance(components, str) or not components:
            raise ValueError(f"`components` must be a list of one or more devices, not {components!r}.")
        self.components = tuple(existing(getattr(each, "name", each)) for each in components)
        self._device = _Components(self.components)
        self.name = register_device(f"PARALLEL:{next(self._numbers)}", self._device)
        self._open = threading.local()  # each thread's scopes
        with override(graph=None, recorders=()):
            self.device_ids = pack(self.name, range(len(self.components)))  # each component's own number

    def __enter__(self) -> ParallelDevice:
        scope = device_scope(self.name)
        scope.__enter__()
        vars(self._open).setdefault("scopes", []).append(scope)
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.scopes.pop().__exit__()

    def pack(self, values: Sequence[Any]) -> Any:
        """One parallel tensor from a value for each component, or a nest of them from a nest for each.

        A list of numbers counts as a nest, so make a tensor or an array of it first.
        """
        self._device.require_count(values)
        return nest.map_structure(lambda *parts: pack(self.name, parts), *values, expand_composites=True)

    def unpack(self, value: Any) -> list[Any]:
        """For each component, its part of a parallel tensor or variable, or of a nest of them."""
        value = nest.map_structure(_read, value)
        rows = [self._parts(leaf) for leaf in nest.flatten(value, True)]
        return [
            nest.pack_sequence_as(value, [row[index] for row in rows], True)
            for index in range(len(self.components))
        ]

    def _parts(self, leaf: Any) -> Sequence[Any]:
        if leaf is None:
            return [None] * len(self.components)
        if getattr(leaf, "device", None) != self.name:
            raise ValueError(f"`unpack` needs a tensor of the parallel device {self.name}, not {leaf!r}.")
        return unpack(leaf)

    def all_reduce(self, value: Any, reduction: str = "sum") -> Tensor:
        """On every component, the "sum", "mean", "max" or "min" of all components' values."""
        if reduction == "sum":
            return _Sum(value, of=self)
        if reduction == "mean":
            return _Sum(value, of=self) / len(self.components)
        if reduction not in ("max", "min"):
            raise ValueError(f"`reduction` must be 'sum', 'mean', 'max' or 'min', not {reduction!r}.")
        reduce = reductions.reduce_max if reduction == "max" else reductions.reduce_min
        return reduce(self.all_gather(value), axis=0)

    def all_gather(self, value: Any) -> Tensor:
        """On every component, all components' values, stacked along a new first axis."""
        return _Stack(value, of=self)

    def broadcast(self, value: Any, source: int = 0) -> Tensor:
        """On every component, the value of the component `source`."""
        return self.all_gather(value)[source]


def _read(value: Any) -> Any:
    return convert_to_tensor(value) if isinstance(value, Variable) else value
