"""Objects that know their named children, so that state can be found from a root object."""

from __future__ import annotations

import functools
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any, SupportsIndex

ANY_CHILD = object()  # in place of a name: every child that is ever added


class _Awaited(dict[Any, list[Callable[[Any], None]]]):
    """By a missing child's name, the restores that have values for it. Copies of an object await nothing."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Awaited, ()


def slot_key(variable: Any, slot_name: str) -> tuple[int, str]:
    """The name under which an optimizer reports a new slot variable to `_child_added`."""
    return id(variable), slot_name


class Trackable:
    """An object with named dependencies. Subclasses need not call `__init__`."""

    __module__ = "tensorflow.python.trackable.base"

    _checkpoint_attribute = ""  # if set, the tensors are saved as one attribute, and their names are suffixes
    _self_restored_at = 0
    _self_awaited: _Awaited | None = None

    def _track_trackable(self, trackable: Trackable, name: str, overwrite: bool = False) -> Trackable:
        """Makes `trackable` the dependency called `name`, and returns it."""
        if not isinstance(trackable, Trackable):
            raise TypeError(f"Only a Trackable can be tracked, not {trackable!r}.")
        if getattr(self, "_manual_tracking", True):
            dependencies = vars(self).setdefault("_self_dependencies", {})
            if not overwrite and dependencies.get(name, trackable) is not trackable:
                raise ValueError(f"Another object is tracked as {name!r}. Pass overwrite=True to replace it.")
            dependencies[name] = trackable
            self._child_added(name, trackable)
        return trackable

    def _await_child(self, name: Any, restore: Callable[[Any], None]) -> None:
        """Have `restore` called with the child of this name when it is added."""
        vars(self).setdefault("_self_awaited", _Awaited()).setdefault(name, []).append(restore)

    def _child_added(self, name: Any, child: Trackable) -> None:
        if awaited := self._self_awaited:
            for restore in [*awaited.pop(name, ()), *awaited.get(ANY_CHILD, ())]:
                restore(child)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        """The tensors that a checkpoint keeps for this object itself, by name."""
        raise NotImplementedError

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Any:
        """Take back what `_serialize_to_tensors` gave."""
        raise NotImplementedError(f"{type(self).__name__} needs a _restore_from_tensors method.")

    def _delete_tracking(self, name: str) -> None:
        vars(self).get("_self_dependencies", {}).pop(name, None)

    def _lookup_dependency(self, name: str) -> Trackable | None:
        return self._trackable_children().get(name)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Trackable]:
        """The direct dependencies by name. Subclasses may answer differently for each `save_type`."""
        return dict(vars(self).get("_self_dependencies", {}))


class AutoTrackable(Trackable):
    """Tracks each Trackable that is assigned to an attribute, also inside lists, tuples and dicts."""

    __module__ = "tensorflow.python.trackable.autotrackable"

    def __setattr__(self, name: str, value: Any) -> None:
        if getattr(self, "_self_setattr_tracking", True):
            value = _wrap(value)
            child = as_trackable(value)
            if child is None:
                self._delete_tracking(name)
            else:
                self._track_trackable(child, name, overwrite=True)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._delete_tracking(name)
        super().__delattr__(name)


def no_automatic_dependency_tracking(method: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a method whose attribute assignments are neither wrapped nor tracked."""

    @functools.wraps(method)
    def untracked(self: Any, *args: Any, **kwargs: Any) -> Any:
        previous = getattr(self, "_self_setattr_tracking", True)
        self._self_setattr_tracking = False
        try:
            return method(self, *args, **kwargs)
        finally:
            self._self_setattr_tracking = previous

    return untracked


def _wrap(value: Any) -> Any:
    if type(value) in (dict, OrderedDict):
        return _DictWrapper(value)
    if isinstance(value, list) and not isinstance(value, Trackable):
        return ListWrapper(value)
    return value


def _unwrap(value: Any) -> Any:
    return value._storage if isinstance(value, ListWrapper | _DictWrapper) else value


def identity(value: Any) -> int:
    """Like `id`, but the same for all wrappers of one container."""
    return id(value._storage if isinstance(value, _Container) else value)


def as_trackable(value: Any) -> Trackable | None:
    """`value` or a wrapper of it, or None if it can have no state."""
    value = _wrap(value)
    if isinstance(value, Trackable):
        return value
    if isinstance(value, dict) and any(as_trackable(item) is not None for item in value.values()):
        return _DictWrapper(value)  # of a subclass, such as Keras's, which stays in its attribute as it is
    if isinstance(value, tuple) and any(as_trackable(item) is not None for item in value):
        return TupleWrapper(value)
    return None


def _on_storage(function: Callable[..., Any]) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return function(self._storage, *map(_unwrap, args), **kwargs)

    return method


def _storage_method(name: str) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._storage, name)(*args, **kwargs)

    return method


class _Container(Trackable):
    """Wraps a list, tuple or dict, whose items are its children."""

    _storage: Any
    _place: tuple[_Container, Any] | None = None  # of a container inside another, while it is still plain

    def _items(self) -> Iterable[tuple[Any, Any]]:
        return enumerate(self._storage)

    def _children_among(self, items: Iterable[tuple[Any, Any]]) -> dict[str, Trackable]:
        children = {}
        for key, value in items:
            if (child := as_trackable(value)) is not None:
                children[str(key)] = child
                if child is not value and isinstance(child, _Container):
                    child._place = self, key
        return children

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Trackable]:
        return self._children_among(self._items())

    def _await_child(self, name: Any, restore: Callable[[Any], None]) -> None:
        super()._await_child(name, restore)
        # Only changes made through this wrapper are noticed, so it takes the plain container's place.
        if self._place is not None and not isinstance(self._storage, tuple):
            (parent, key), self._place = self._place, None
            if not isinstance(parent._storage, tuple):
                parent._storage[key] = self

    def _items_added(self, items: Iterable[tuple[Any, Any]]) -> None:
        if self._self_awaited:
            for name, child in self._children_among(items).items():
                self._child_added(name, child)


class TupleWrapper(_Container):
    """Stands for a tuple among its owner's children. Tuples never change, so the attribute stays plain."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        self._storage = values

    def _items(self) -> Iterable[tuple[Any, Any]]:
        names = getattr(self._storage, "_fields", ())
        return [*zip(names, self._storage), *enumerate(self._storage)]


class ListWrapper(_Container, list[Any]):
    """A trackable view of a list. Changes made through either show in both."""

    __module__ = "tensorflow.python.trackable.data_structures"

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self._storage = values if isinstance(values, list) else list(values)

    def append(self, value: Any) -> None:
        self._storage.append(value)
        self._items_added([(len(self._storage) - 1, value)])

    def extend(self, values: Iterable[Any]) -> None:
        self._storage.extend(_unwrap(values))
        self._items_added(self._items())

    def insert(self, index: SupportsIndex, value: Any) -> None:
        self._storage.insert(index, value)
        self._items_added(self._items())

    def __setitem__(self, index: Any, value: Any) -> None:
        self._storage[index] = value
        self._items_added(self._items())

    def __iadd__(self, values: Iterable[Any]) -> ListWrapper:  # type: ignore[misc]
        self.extend(values)
        return self

    def __imul__(self, count: SupportsIndex) -> ListWrapper:  # type: ignore[misc]
        self._storage *= count
        return self

    def __radd__(self, other: list[Any]) -> list[Any]:
        return other + self._storage

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return type(self), (), {"_storage": self._storage}

    def __copy__(self) -> ListWrapper:
        return ListWrapper(self._storage.copy())

    def __repr__(self) -> str:
        return f"ListWrapper({self._storage!r})"

    # The list that this class inherits stays empty; it is there for code that checks the type.
    __len__ = _storage_method("__len__")
    __iter__ = _storage_method("__iter__")
    __reversed__ = _storage_method("__reversed__")
    __contains__ = _storage_method("__contains__")
    __getitem__ = _storage_method("__getitem__")
    __delitem__ = _storage_method("__delitem__")
    clear = _storage_method("clear")
    copy = _storage_method("copy")
    count = _storage_method("count")
    index = _storage_method("index")
    pop = _storage_method("pop")
    remove = _storage_method("remove")
    reverse = _storage_method("reverse")
    sort = _storage_method("sort")
    __add__ = _on_storage(operator.add)
    __mul__ = __rmul__ = _on_storage(operator.mul)
    __eq__ = _on_storage(operator.eq)
    __ne__ = _on_storage(operator.ne)
    __lt__ = _on_storage(operator.lt)
    __le__ = _on_storage(operator.le)
    __gt__ = _on_storage(operator.gt)
    __ge__ = _on_storage(operator.ge)


class _DictWrapper(_Container, MutableMapping[Any, Any]):
    """A trackable view of a dict. Changes made through either show in both."""

    __module__ = "tensorflow.python.trackable.data_structures"

    def __init__(self, value: Any = ()) -> None:
        self._storage = value if isinstance(value, dict) else dict(value)

    def _items(self) -> Iterable[tuple[Any, Any]]:
        return self._storage.items()

    def __setitem__(self, key: Any, value: Any) -> None:
        self._storage[key] = value
        self._items_added([(key, value)])

    # This satisfies isinstance(x, dict). Deriving from dict would let C code such as json read an empty one.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._storage)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._storage, name)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._storage)

    def __ior__(self, other: Any) -> _DictWrapper:  # type: ignore[misc]
        self.update(other)
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return type(self), (), {"_storage": self._storage}

    def __copy__(self) -> _DictWrapper:
        return _DictWrapper(self._storage.copy())

    def __repr__(self) -> str:
        return f"DictWrapper({self._storage!r})"

    def __str__(self) -> str:
        return str(self._storage)

    __len__ = _storage_method("__len__")
    __reversed__ = _storage_method("__reversed__")
    __getitem__ = _storage_method("__getitem__")
    __delitem__ = _storage_method("__delitem__")
    keys = _storage_method("keys")
    values = _storage_method("values")
    items = _storage_method("items")
    popitem = _storage_method("popitem")
    __eq__ = _on_storage(operator.eq)
    __or__ = _on_storage(operator.or_)
    __ror__ = _on_storage(lambda storage, other: other | storage)
