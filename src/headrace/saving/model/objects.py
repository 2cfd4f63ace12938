"""The objects that go into a SavedModel, numbered from the root outward, and what their functions capture."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

from headrace.core import dtypes
from headrace.core.context import ALONE, override
from headrace.core.resources import Asset, TrackableResource
from headrace.core.source import current_source
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.trackable import AutoTrackable, Trackable
from headrace.core.variable import Variable
from headrace.function.concrete import ConcreteFunction
from headrace.function.polymorphic import Function
from headrace.saving.checkpoint_graph import ObjectGraph, acts_as_variable, as_variable, has_state
from headrace.saving.model import signatures, structures


def children_of(value: Any) -> dict[str, Any]:
    """An object's children in a SavedModel: those in a checkpoint, and its functions."""
    if isinstance(value, Function | ConcreteFunction | Variable):
        return {}
    children = dict(value._trackable_children("savedmodel", cache={}))
    if isinstance(value, AutoTrackable):
        for cls in type(value).__mro__:
            for name, member in vars(cls).items():
                if isinstance(member, Function) and isinstance(method := getattr(value, name), Function):
                    children.setdefault(name, method)
    if isinstance(value, TrackableResource):
        children |= _resource_functions(value)
    return children


def _resource_functions(resource: TrackableResource) -> dict[str, Function]:
    from headrace.text import table_ops

    handle = resource.resource_handle

    def create() -> Tensor:
        return resource._create_resource()

    def initialize() -> int:
        resource._initialize()
        table = handle._storage[()]
        # A mutable table's entries are kept as constants, which every reader of the format restores.
        if isinstance(table, table_ops.Table) and not table.is_static:
            types = table.key_dtype, table.value_dtype
            arrays = table_ops.LookupTableExportV2.run([handle], dict(zip(("Tkeys", "Tvalues"), types)))
            table_ops.LookupTableImportV2(handle, *arrays)
        return 1

    bodies = {"_create_resource": create, "_initialize": initialize, "_destroy_resource": lambda: 1}
    return {name: Function(body, input_signature=[], autograph=False) for name, body in bodies.items()}


def traces_of(function: Function | ConcreteFunction) -> list[ConcreteFunction]:
    """The traces that can be saved: those whose Python arguments a file can describe."""
    if isinstance(function, ConcreteFunction):
        return [function]
    traces = []
    for concrete in function._list_all_concrete_functions():
        with contextlib.suppress(structures.NotEncodable):
            structures.encode(concrete.structured_input_signature)
            traces.append(_undistributed(function, concrete))
    return list(dict.fromkeys(traces))


def _undistributed(function: Function, concrete: ConcreteFunction) -> ConcreteFunction:
    """The trace, or one for the same arguments that knows of no replicas and no copies of variables."""
    if not concrete._is_placed and not any(hasattr(v, "distribute_strategy") for v in concrete.variables):
        return concrete
    args, kwargs = concrete.structured_input_signature
    with override(place=ALONE):
        return function.get_concrete_function(*args, **kwargs)


class SavedObjects(ObjectGraph):
    """The objects under a root and its signatures. Constants that functions capture come last."""

    def __init__(self, root: Trackable, served: Any) -> None:
        self._root = as_variable(root) if acts_as_variable(root) else root
        self._methods: dict[Function, Function] = {}
        self.signatures: dict[str, ConcreteFunction] = {}
        # Tracing may create variables anywhere, so it comes before the walk that counts.
        for value in ObjectGraph(root, self._children, slots=False).objects:
            if isinstance(value, Function):
                traces_of(value)
        if served is None:
            served = signatures.default_for(children_of(root), root)
        self.signatures = signatures.canonical(served)
        super().__init__(self._root, self._children)
        self.traces = {
            number: traces_of(value)
            for number, value in enumerate(self.objects)
            if isinstance(value, Function | ConcreteFunction)
        }
        self._warn_of_lost_functions()
        self._by_tensor: dict[int, int] = {}
        for number, value in enumerate(self.objects):
            if isinstance(value, Variable | TrackableResource | Asset):
                self._by_tensor[_identity(tensor_of(value))] = number
            elif isinstance(value, Trackable) and has_state(value):
                raise NotImplementedError(
                    f"The {type(value).__name__} at {self.paths[number]!r} has state of its own, which a "
                    "SavedModel would lose. Keep it in a tf.Variable, or save it with tf.train.Checkpoint."
                )
        self.bound: dict[ConcreteFunction, list[int]] = {
            concrete: [self._captured(tensor, concrete, number) for tensor in concrete.captured_inputs]
            for number, traces in self.traces.items()
            for concrete in traces
        }

    def _warn_of_lost_functions(self) -> None:
        lost = [
            self.paths[number]
            for number, traces in self.traces.items()
            if not traces and self.objects[number]._list_all_concrete_functions()
        ]
        if lost:
            source = current_source()
            text = (
                f"The functions at {lost} cannot be called after loading: a SavedModel cannot describe the "
                "arguments that they were traced with. Give them tensors and plain Python values."
            )
            warnings.warn_explicit(text, UserWarning, source.file, source.line)

    def _children(self, parent: Any) -> dict[str, Any]:
        """Each lookup of a method, and each wrapper of a variable, stands for the one thing behind it."""
        children = children_of(parent)
        for name, child in children.items():
            if isinstance(child, Function):
                children[name] = self._methods.setdefault(child, child)
            elif (variable := as_variable(child)) is not None:
                owner = variable.handle.handle_data.owner()  # type: ignore[union-attr]
                children[name] = variable if owner is None else owner
        if parent is self._root:
            _require_free_signatures(children.get("signatures"))
            children["signatures"] = signatures.SignatureMap(self.signatures)
        return children

    def _captured(self, tensor: Tensor, concrete: ConcreteFunction, user: int) -> int:
        """The number of the object behind a captured tensor. A constant becomes an object now."""
        if not isinstance(tensor, EagerTensor):
            raise ValueError(
                f"{concrete.graph.name}() cannot be saved: it uses {tensor!r} of another function."
            )
        if _identity(tensor) not in self._by_tensor:
            if not tensor.dtype.is_numpy_compatible:
                held = tensor.handle_data
                owner = held and held.owner and held.owner()
                what = "a table, an iterator or the like" if owner is None else f"the variable {owner.name!r}"
                raise AssertionError(
                    f"Tried to export a function which references an 'untracked' resource: the function at "
                    f"{self.paths[user]!r} uses {what}, which cannot be reached from the "
                    "saved object. Assign it to an attribute of that object."
                )
            self._by_tensor[_identity(tensor)] = len(self.objects)
            self.objects.append(tensor)
            self.children.append({})
        return self._by_tensor[_identity(tensor)]


def _require_free_signatures(child: Any) -> None:
    if child is not None and not isinstance(child, signatures.SignatureMap):
        raise ValueError("The saved object has an attribute `signatures`, which is reserved. Rename it.")


def tensor_of(value: Variable | TrackableResource | Asset) -> Tensor:
    """The tensor through which functions use an object."""
    if isinstance(value, Variable):
        return value.handle
    return value.asset_path if isinstance(value, Asset) else value.resource_handle


def _identity(tensor: Tensor) -> int:
    return id(tensor._storage[()] if tensor.dtype is dtypes.resource else tensor)
