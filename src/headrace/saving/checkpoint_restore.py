"""Matches a checkpoint's values to objects, now or when the objects come to exist."""

from __future__ import annotations

import bisect
import collections
import functools
import time
from typing import Any

import numpy as np

from headrace.core import errors
from headrace.core.context import init_scope, override
from headrace.core.device import devices
from headrace.core.shape import compatible
from headrace.core.trackable import ANY_CHILD, identity, slot_key
from headrace.core.variable import Variable
from headrace.saving.checkpoint_graph import (
    GRAPH_KEY,
    VARIABLE_VALUE,
    Children,
    ObjectGraph,
    acts_as_variable,
    as_variable,
    checkpoint_children,
    has_state,
    slot_of,
    trackable_children,
)
from headrace.saving.checkpoint_status import LoadStatus
from headrace.wire import files
from headrace.wire.bundle import Reader, reporting_damage
from headrace.wire.bundle_protos import TrackableObjectGraph

_SPARE_MEMORY = 1 << 26  # bytes of restored values that may be held beside those that they replace
_IGNORED_ATTRIBUTE = "OBJECT_CONFIG_JSON"  # Keras 2 wrote it, and nothing reads it

Match = tuple[Any, dict[str, str]]  # an object, and the checkpoint key of each of its tensors


def read_graph(reader: Reader) -> Any:
    """The nodes of a checkpoint's object graph."""
    stored = reader.read(GRAPH_KEY)
    with reporting_damage(reader.index_path):
        nodes = TrackableObjectGraph.FromString(stored.item() if stored.dtype == object else b"").nodes
        numbers = [0, *(child.node_id for node in nodes for child in node.children)]
        for slot in (slot for node in nodes for slot in node.slot_variables):
            numbers += slot.original_variable_node_id, slot.slot_variable_node_id
        if min(numbers) < 0 or max(numbers) >= len(nodes):
            raise ValueError("its object graph refers to objects that it lacks")
    return nodes


def _check_fit(reader: Reader, key: str, variable: Any) -> None:
    shape, dtype = reader.shape(key), reader.dtype(key)
    saved = f"{key} in the checkpoint {reader.prefix}"
    if not compatible(variable.shape._dims, shape):
        raise ValueError(
            f"Cannot restore the variable {variable.name!r} of shape {variable.shape} from {saved}, which "
            f"has shape {shape}. Build the model with the sizes that it was saved with."
        )
    if dtype != variable.dtype:
        message = f"Cannot restore {variable!r} from {saved}, which is {dtype.name}. Give it that dtype."
        raise errors.InvalidArgumentError(None, None, message)


def _overwrite(reader: Reader, key: str, variable: Variable) -> None:
    """Restore a verified value, having first let go of the one that it replaces."""
    cell, fresh = variable._handle._storage.item(), np.empty(reader.shape(key), variable.dtype.numpy)
    with cell.lock:
        try:
            cell.replace(fresh)
            reader.read(key, into=fresh)
        except KeyboardInterrupt:  # the variable must not stay half filled
            reader.read(key, into=fresh)
            raise


def _assign(target: Any, tensors: dict[str, Any]) -> None:
    if (variable := as_variable(target)) is not None:
        variable._restore_from_tensors(tensors)
    elif acts_as_variable(target):  # one of Keras's that will take its first value later
        target._initializer = lambda shape, dtype=None: tensors[VARIABLE_VALUE]
    else:
        target._restore_from_tensors(tensors)


def load(reader: Reader, matches: list[Match]) -> None:
    """Give objects their saved values. Misfits and damage are found before any object changes.

    The exception is a large checkpoint on remote storage, which would have to be fetched twice.
    """
    for target, keys in matches:
        if acts_as_variable(target):
            _check_fit(reader, keys[VARIABLE_VALUE], target)
    wanted = [key for _, keys in matches for key in keys.values()]
    is_small = sum(map(reader.size, wanted)) <= _SPARE_MEMORY
    ready = {key: reader.tensor(key) for key in wanted} if is_small else {}
    is_verified = not is_small and files.is_local(reader.prefix)
    for key in wanted if is_verified else ():
        reader.verify(key)
    with init_scope(), override(recorders=()):
        for target, keys in matches:
            variable = as_variable(target)
            if (
                is_verified
                and variable is not None
                and variable.device not in devices.custom
                and reader.size(keys[VARIABLE_VALUE]) > _SPARE_MEMORY
            ):
                _overwrite(reader, keys[VARIABLE_VALUE], variable)
            else:
                fetch = ready.__getitem__ if is_small else reader.tensor
                _assign(target, {name: fetch(key) for name, key in keys.items()})


class Restoration:
    """One restore. It lives for as long as its status does, or an object waits for a child from it."""

    def __init__(self, reader: Reader, children: Children, slots: bool) -> None:
        self.reader, self.children, self.slots = reader, children, slots
        self.matched: dict[int, Any] = {}  # by identity
        self.restored: set[int] = set()  # the identities of the matched objects that were given values
        self.unused: set[str] = set()  # checkpoint keys
        self._started = time.time_ns()

    def start(self, root: Any) -> None:
        raise NotImplementedError

    def unrestored(self, root: Any) -> list[str]:
        """The paths of the objects that have state, and were given none."""
        graph = ObjectGraph(root, self.children, self.slots)
        pairs = zip(graph.objects, graph.paths)
        return [path for value, path in pairs if has_state(value) and identity(value) not in self.restored]

    def _load(self, matches: list[Match], is_late: bool) -> None:
        # A late match must not undo a restore that was asked for after this one.
        due = [each for each in matches if not is_late or each[0]._self_restored_at <= self._started]
        load(self.reader, due)
        for target, _ in due:
            target.__dict__["_self_restored_at"] = self._started  # past any __setattr__
        for target, keys in matches:
            self.restored.add(identity(target))
            self.unused.difference_update(keys.values())


class _ByObject(Restoration):
    """Walks the saved graph and the living one side by side."""

    def start(self, root: Any) -> None:
        self._nodes = read_graph(self.reader)
        self._objects: dict[int, Any] = {}  # by node number
        self._slots_of: dict[int, list[tuple[int, Any]]] = {}  # by the optimizer's node, and the variable's
        for number, node in enumerate(self._nodes):
            for slot in node.slot_variables if self.slots else ():
                for end in number, slot.original_variable_node_id:
                    self._slots_of.setdefault(end, []).append((number, slot))
        skipped = {slot.slot_variable_node_id for node in self._nodes for slot in node.slot_variables}
        for number in range(len(self._nodes)):
            if self.slots or number not in skipped:
                self.unused.update(self._keys(number).values())
        self._walk(0, root, is_late=False)

    def _keys(self, number: int) -> dict[str, str]:
        """The checkpoint keys of a node's tensors. An attribute may own all the keys that begin with its."""
        keys, names = {}, self.reader.names
        for attribute in self._nodes[number].attributes:
            name, key = attribute.name, attribute.checkpoint_key
            if name == _IGNORED_ATTRIBUTE:
                continue
            if key in self.reader:
                family = [key]
            else:
                family = names[bisect.bisect(names, key) : bisect.bisect(names, key + "\x7f")] or [key]
            keys.update({name + each.removeprefix(key): each for each in family})
        return keys

    def _match(self, number: int, target: Any) -> list[Match]:
        keys = self._keys(number) if has_state(target) else {}
        if acts_as_variable(target):
            return [(target, {VARIABLE_VALUE: keys[VARIABLE_VALUE]})] if VARIABLE_VALUE in keys else []
        family = target._checkpoint_attribute
        keys = {name.removeprefix(family): key for name, key in keys.items() if name.startswith(family)}
        return [(target, keys)] if keys else []

    def _walk(self, first: int, start: Any, is_late: bool = True) -> None:
        pending, matches = collections.deque([(first, start)]), []
        awaited: list[tuple[Any, Any, int]] = []
        while pending:
            number, target = pending.popleft()
            if number in self._objects:
                continue
            self._objects[number] = self.matched[identity(target)] = target
            matches += self._match(number, target)
            saved = self._nodes[number].children
            children = trackable_children(target, self.children) if saved else {}
            links = [(target, each.local_name, each.node_id, children.get(each.local_name)) for each in saved]
            for parent, name, child_number, child in links + self._slot_links(number):
                if child is None:
                    awaited.append((parent, name, child_number))
                else:
                    pending.append((child_number, child))
        self._load(matches, is_late)
        if self.unused:
            self.reader.hold_open()
            for parent, name, number in awaited:
                parent._await_child(name, functools.partial(self._walk, number))

    def _slot_links(self, number: int) -> list[tuple[Any, Any, int, Any]]:
        """The slots whose optimizer and variable are both matched, now that node `number` is."""
        links = []
        for owner, slot in self._slots_of.get(number, ()):
            optimizer, variable = self._objects.get(owner), self._objects.get(slot.original_variable_node_id)
            if optimizer is not None and variable is not None:
                key, found = slot_key(variable, slot.slot_name), slot_of(optimizer, variable, slot.slot_name)
                links.append((optimizer, key, slot.slot_variable_node_id, found))
        return links


class _ByName(Restoration):
    """For a checkpoint from TensorFlow 1's Saver, whose keys are the names of variables."""

    def start(self, root: Any) -> None:
        self.reader.hold_open()
        self._walk(root, is_late=False)

    def _walk(self, start: Any, is_late: bool = True) -> None:
        matches: list[Match] = []
        objects = ObjectGraph(start, self.children, self.slots).objects
        fresh = [target for target in objects if identity(target) not in self.matched]
        for target in fresh:
            if (variable := as_variable(target)) is not None and variable._shared_name in self.reader:
                matches.append((target, {VARIABLE_VALUE: variable._shared_name}))
        self._load(matches, is_late)
        for target in fresh:
            self.matched[identity(target)] = target
            target._await_child(ANY_CHILD, self._walk)


def restore(
    root: Any, prefix: files.Path, children: Children = checkpoint_children, slots: bool = True
) -> LoadStatus:
    """Restore `root` and all under it from a checkpoint of either kind."""
    reader = Reader(prefix)
    restoration = (_ByObject if GRAPH_KEY in reader else _ByName)(reader, children, slots)
    restoration.start(root)
    return LoadStatus(restoration, root)
