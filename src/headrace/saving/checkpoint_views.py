"""Public ways into the object graph: listing it, and adding plain Python state to it."""

from __future__ import annotations

import abc
from typing import Any

from headrace.core.trackable import Trackable
from headrace.saving.checkpoint_graph import ObjectGraph, trackable_children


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
