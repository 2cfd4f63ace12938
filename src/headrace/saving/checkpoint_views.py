"""Public ways into the object graph: listing it, and adding plain Python state to it."""

from __future__ import annotations

import abc
from typing import Any

from headrace.core.trackable import Trackable
from headrace.saving.checkpoint_graph import GRAPH_KEY, ObjectGraph, trackable_children
from headrace.saving.checkpoint_restore import read_graph
from headrace.wire import files
from headrace.wire.bundle import Reader


class TrackableView:
    """The objects that would be saved with `root`."""

    def __init__(self, root: Trackable) -> None:
        self._root = root

    @property
    def root(self) -> Trackable:
        return self._root

    @classmethod
    def children(cls, obj: Trackable, save_type: Any = "checkpoint", **kwargs: Any) -> dict[str, Trackable]:
        """The direct children of `obj` by name."""
        return trackable_children(obj, lambda parent: parent._trackable_children(save_type, **kwargs))

    def descendants(self) -> list[Trackable]:
        """The root and all under it, breadth first."""
        return ObjectGraph(self._root, self.children, slots=False).objects


class CheckpointView:
    """The objects in a checkpoint, by their numbers. The root is 0."""

    def __init__(self, save_path: files.Path) -> None:
        reader = Reader(save_path)
        if GRAPH_KEY not in reader:
            raise ValueError(
                f"The checkpoint {save_path!r} holds variables by name. Use tf.train.list_variables."
            )
        self._nodes = read_graph(reader)

    def children(self, node_id: int) -> dict[str, int]:
        """The direct children of an object by name."""
        return {child.local_name: child.node_id for child in self._nodes[node_id].children}

    def descendants(self) -> list[int]:
        """The root and all under it, breadth first."""
        found, seen = [0], {0}
        for number in found:
            for child in self.children(number).values():
                if child not in seen:
                    seen.add(child)
                    found.append(child)
        return found

    def match(self, obj: Trackable) -> dict[int, Trackable]:
        """`obj` and what is under it, by the numbers that they would be restored from."""
        if not isinstance(obj, Trackable):
            raise ValueError(f"Only a trackable object, such as a tf.Module, can match, not {obj!r}.")
        matches, waiting = {0: obj}, [0]
        for number in waiting:
            ours = TrackableView.children(matches[number])
            for name, child in self.children(number).items():
                if name in ours and child not in matches:
                    matches[child] = ours[name]
                    waiting.append(child)
        return matches

    def diff(self, obj: Trackable) -> tuple[dict[int, Trackable], list[int], list[Trackable]]:
        """What matches, what only the checkpoint has, and what only `obj` has."""
        matches = self.match(obj)
        matched = set(map(id, matches.values()))
        return (
            matches,
            [number for number in self.descendants() if number not in matches],
            [each for each in TrackableView(obj).descendants() if id(each) not in matched],
        )


class PythonState(Trackable, abc.ABC):
    """The base of objects that put their state in a checkpoint as a string."""

    @abc.abstractmethod
    def serialize(self) -> str | bytes:
        """The state."""

    @abc.abstractmethod
    def deserialize(self, string_value: bytes) -> None:
        """Take back a saved state."""

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"py_state": self.serialize()}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        self.deserialize(restored_tensors["py_state"].numpy())
