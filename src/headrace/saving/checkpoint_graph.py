"""The graph of objects under a root, and saving their state with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from headrace.core import storage
from headrace.core.context import init_scope, override
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import string
from headrace.core.tensor import EagerTensor
from headrace.core.trackable import Trackable, as_trackable, identity
from headrace.core.variable import Variable
from headrace.wire import bundle_writer, files
from headrace.wire.bundle_protos import TrackableObjectGraph

GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
VARIABLE_VALUE = "VARIABLE_VALUE"

Children = Callable[[Any], Mapping[str, Any]]


def checkpoint_children(parent: Any) -> Mapping[str, Any]:
    """An object's children as a checkpoint sees them."""
    children = parent._trackable_children("checkpoint")
    if "_functional" in children:
        # A built keras.Sequential. Its layers move within this list as it is built, so it cannot name them.
        return {name: child for name, child in children.items() if name != "_layers"}
    return children


def trackable_children(parent: Any, children: Children) -> dict[str, Trackable]:
    """What `children` gives, with plain containers wrapped and all else that is not trackable dropped."""
    found = children(parent).items()
    return {name: child for name, value in found if (child := as_trackable(value)) is not None}


def acts_as_variable(value: Any) -> bool:
    """Whether this is a tf.Variable, or a wrapper of one such as Keras's."""
    return getattr(type(value), "_should_act_as_resource_variable", False)


def as_variable(value: Any) -> Variable | None:
    """The tf.Variable that an object is or wraps."""
    if isinstance(value, Variable):
        return value
    inner = getattr(value, "_value", None) if acts_as_variable(value) else None
    return inner if isinstance(inner, Variable) else None


def has_state(value: Any) -> bool:
    """Whether an object has tensors of its own to save."""
    return type(value)._serialize_to_tensors is not Trackable._serialize_to_tensors


def slot_of(optimizer: Any, variable: Any, name: str) -> Any:
    """The variable that an optimizer keeps beside `variable`, or None."""
    try:
        return optimizer.get_slot(variable, name)
    except (AttributeError, KeyError):
        return None


def _escape(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


class Slot(NamedTuple):
    original_variable_node_id: int
    slot_name: str
    slot_variable_node_id: int


class ObjectGraph:
    """The objects under a root, numbered breadth first, each with its shortest path."""

    def __init__(self, root: Any, children: Children = checkpoint_children, slots: bool = True) -> None:
        self.objects: list[Any] = []
        self.paths: list[str] = []
        self.children: list[dict[str, int]] = []
        self.slots: dict[int, list[Slot]] = {}
        self._numbers: dict[int, int] = {}
        self._number(root, "")
        for parent, path, numbers in zip(self.objects, self.paths, self.children):  # which grow meanwhile
            for name, child in trackable_children(parent, children).items():
                numbers[name] = self._number(child, f"{path}/{_escape(name)}" if path else _escape(name))
        if slots:
            self._add_slots()

    def _number(self, value: Any, path: str) -> int:
        number = self._numbers.setdefault(identity(value), len(self.objects))
        if number == len(self.objects):
            self.objects.append(value)
            self.paths.append(path)
            self.children.append({})
        return number

    def _add_slots(self) -> None:
        variables = [(number, value) for number, value in enumerate(self.objects) if acts_as_variable(value)]
        for owner, optimizer in enumerate(list(self.objects)):
            for name in optimizer.get_slot_names() if hasattr(type(optimizer), "get_slot_names") else ():
                for number, variable in variables:
                    if (slot := slot_of(optimizer, variable, name)) is not None:
                        path = f"{self.paths[number]}/.OPTIMIZER_SLOT/{self.paths[owner]}/{_escape(name)}"
                        self.slots.setdefault(owner, []).append(Slot(number, name, self._number(slot, path)))

    def links(self, number: int) -> dict[str, Any]:
        """An object's children and slots, as the fields of its message in a checkpoint or a SavedModel."""
        return {
            "children": [{"local_name": name, "node_id": at} for name, at in self.children[number].items()],
            "slot_variables": [slot._asdict() for slot in self.slots.get(number, ())],
        }

    def _leading_to_state(self) -> set[int]:
        parents: dict[int, list[int]] = {}
        for parent, children in enumerate(self.children):
            for child in children.values():
                parents.setdefault(child, []).append(parent)
        pending = [number for number, value in enumerate(self.objects) if has_state(value)] + list(self.slots)
        found = set(pending)
        while pending:
            fresh = set(parents.get(pending.pop(), ())) - found
            found |= fresh
            pending += fresh
        return found

    def describe(self) -> tuple[Any, dict[str, Any]]:
        """The `TrackableObjectGraph` message, and by checkpoint key each variable or tensor to be saved."""
        message, values, with_state = TrackableObjectGraph(), {}, self._leading_to_state()
        for number, (value, path) in enumerate(zip(self.objects, self.paths)):
            node = message.nodes.add(**self.links(number))
            node.has_checkpoint_values.value = number in with_state
            if not has_state(value):
                continue
            variable, family = as_variable(value), value._checkpoint_attribute
            state = value._serialize_to_tensors() if variable is None else {VARIABLE_VALUE: variable}
            start, full_name = f"{path}/.ATTRIBUTES/", "" if variable is None else variable._shared_name
            for name in [family] if family else state:
                node.attributes.add(name=name, full_name=full_name, checkpoint_key=start + _escape(name))
            values.update({start + _escape(family + name): item for name, item in state.items()})
        return message, values

    def tensors(self) -> dict[str, EagerTensor]:
        """All that a checkpoint of the objects holds. Variables are shared, not copied, as of one moment."""
        with init_scope(), override(recorders=()):
            message, values = self.describe()
            values[GRAPH_KEY] = convert_to_tensor(message.SerializeToString(), string)
            with storage.lock:
                return {key: _snapshot(value) for key, value in values.items()}


def _snapshot(value: Any) -> Any:
    return value._snapshot() if isinstance(value, Variable) else convert_to_tensor(value)


def save(root: Any, prefix: files.Path, children: Children = checkpoint_children) -> None:
    """Write a checkpoint of `root` and all under it."""
    bundle_writer.write(prefix, ObjectGraph(root, children).tensors())
