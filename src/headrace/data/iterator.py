"""Iterators over datasets, for eager code and for graphs."""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, errors, nest
from headrace.core.context import context, override, settings
from headrace.core.spec import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import Array, EagerTensor, Tensor, boxed
from headrace.core.trackable import Trackable
from headrace.data import staging, structure
from headrace.data.optional import Fetched, Optional
from headrace.data.pieces import Block, Element, Failure, Piece, Plan, failure, singly
from headrace.function.autograph.iteration import Cursor


def random_stages_of(plan: Plan) -> list[Any]:
    """What seeds each shuffle of a plan and of those that it is made from."""
    found, seen, pending = {}, set(), [plan]
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        if isinstance(value, Plan):
            seen.add(id(value))
            if value.passes is not None:
                found[id(value.passes)] = value.passes
            pending += value.recipe[1] if value.recipe else ()
        elif type(value) in (list, tuple):
            pending += value
    return list(found.values())


class Position:
    """One pass over a plan, which threads may share. It is the object inside an iterator's handle."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.random_stages = plan, random_stages_of(plan)
        self.seeds = [stage.state() for stage in self.random_stages]
        self.stream = singly(plan.open())
        self.peeked: Piece | None = None
        self.taken = 0  # elements and failures
        self.lock = threading.RLock()
        _positions.add(self)

    def state(self) -> Array:
        """How far this pass has come, and then what its shuffles started from."""
        return np.array([number % 2**64 for number in itertools.chain([self.taken], *self.seeds)], np.uint64)

    def resume(self, state: Array) -> None:
        """Go to where a `state` was taken, by running the same pass again up to there."""
        if state.shape != self.state().shape:
            message = "This iterator was saved from a dataset with other shuffles. Build the same dataset."
            raise errors.InvalidArgumentError(None, None, message)
        with self.lock:
            self.seeds = state[1:].reshape(-1, 3).tolist()
            for stage, seeds in zip(self.random_stages, self.seeds):
                stage.resume(*seeds)
            self.stream, self.peeked = self.plan.open(), None
            self.taken = left = int(state[0])
            rest = []
            while left > 0 and (piece := self._advance()) is not None:
                size = piece.size if type(piece) is Block else 1
                rest = [piece.part(left)] if size > left else []
                left -= size
            self.stream = singly(itertools.chain(rest, self.stream))

    def _advance(self) -> Piece | None:
        if settings.placement and not context.placed:  # a pipeline runs on the host, in any device's scope
            with override(placed=True):
                return self._advance()
        try:
            if not context.recorders:
                return next(self.stream, None)
            with override(recorders=()):
                return next(self.stream, None)
        except BaseException as error:  # it has ended the stream, which must not pass for the end of the data
            message = f"This iterator was stopped by {type(error).__name__}. Make a new one."
            self.stream = iter(lambda: failure(errors.CancelledError, message), None)
            with errors.reporting_memory("Dataset"):
                raise

    def has_next(self) -> bool:
        """Whether there is a next element or failure. It stays there, so that a `break` loses nothing."""
        with self.lock:
            if self.peeked is None:
                self.peeked = self._advance()
            return self.peeked is not None

    def next(self) -> Element | None:
        """The next element, or None at the end."""
        with self.lock:
            piece, self.peeked = self.peeked, None
            if piece is None:
                piece = self._advance()
            self.taken += piece is not None
        if type(piece) is Failure:
            raise piece.error
        return piece


def _end_interrupted_passes() -> None:
    """In a forked child, a pass that another thread was advancing can never go on."""
    message = "Another thread was reading this iterator when the process forked. Make a new one."
    for position in list(_positions):
        if position.lock.acquire(blocking=False):
            position.lock.release()
        else:
            position.lock = threading.RLock()
            position.stream = iter(lambda: failure(errors.FailedPreconditionError, message), None)


_positions: weakref.WeakSet[Position] = weakref.WeakSet()
os.register_at_fork(after_in_child=_end_interrupted_passes)


def _start(plan: Array) -> list[Array]:
    return [boxed(Position(staging.unbox(plan)))]


def _has_next(handle: Array) -> list[Array]:
    return [np.array(staging.unbox(handle).has_next())]


def _next_if_any(handle: Array) -> list[Array]:
    return [boxed(staging.unbox(handle).next())]


def _next(handle: Array) -> Element:
    element = staging.unbox(handle).next()
    if element is None:
        raise errors.OutOfRangeError(None, None, "End of sequence")
    return element


class _Resumable(Trackable):
    """Keeps a position in checkpoints."""

    _position: Any

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"POSITION": EagerTensor(self._position.state(), dtypes.uint64)}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        self._position.resume(restored_tensors["POSITION"].numpy())


class Iterator(CompositeTensor, _Resumable):
    """A place in a dataset, as `iter(dataset)` gives it. It can be passed into a tf.function."""

    def __init__(self, handle: Tensor, element_spec: Any) -> None:
        self._handle, self._element_spec = handle, element_spec
        self._position = staging.unbox(handle._storage) if isinstance(handle, EagerTensor) else None
        self._specs = structure.flat_specs(element_spec)
        self._dtypes = [spec.dtype for spec in self._specs]
        self._pack = structure.packer(element_spec)

    @classmethod
    def _over(cls, variant: Tensor, element_spec: Any) -> Iterator:
        return cls(staging.call(staging.Consume, _start, [variant], [staging.RESOURCE])[0], element_spec)

    @property
    def element_spec(self) -> Any:
        """The specs of an element, nested like it."""
        return self._element_spec

    def __iter__(self) -> Iterator:
        return self

    def __next__(self) -> Any:
        if self._position is None or context.graph is not None:
            return self.get_next()
        element = self._position.next()
        if element is None:
            raise StopIteration
        return self._pack(list(map(EagerTensor, element, self._dtypes)))

    next = __next__

    def get_next(self) -> Any:
        """The next element. Raises OutOfRangeError at the end."""
        return self._pack(staging.call(staging.Consume, _next, [self._handle], self._specs))

    def get_next_as_optional(self) -> Optional:
        """The next element as an optional, which is empty at the end."""
        if self._position is None or context.graph is not None:
            (variant,) = staging.call(staging.Consume, _next_if_any, [self._handle], [staging.VARIANT])
            return Optional(variant, self._element_spec)
        element = self._position.next()
        value = None if element is None else self._pack(list(map(EagerTensor, element, self._dtypes)))
        return Fetched(element, value, self._element_spec)

    def _graph_cursor(self) -> Cursor:
        return _Cursor(self)

    @property
    def _type_spec(self) -> IteratorSpec:
        return IteratorSpec(self._element_spec)


class _Cursor(Cursor):
    """A `for` loop in a graph. The iterator keeps the position, so the loop carries nothing."""

    def __init__(self, iterator: Iterator) -> None:
        self.iterator = iterator

    def start(self) -> Any:
        return ()

    def has_item(self, position: Any) -> Tensor:
        return staging.call(staging.Consume, _has_next, [self.iterator._handle], [staging.BOOL])[0]

    def item(self, position: Any) -> Any:
        return self.iterator.get_next()

    def advance(self, position: Any) -> Any:
        return ()


class IteratorSpec(TypeSpec):
    """The type of an iterator whose elements have the specs `element_spec`."""

    def __init__(self, element_spec: Any) -> None:
        self._element_spec = element_spec

    @staticmethod
    def from_value(value: Iterator) -> IteratorSpec:
        """The spec of an iterator."""
        return IteratorSpec(value.element_spec)

    @property
    def value_type(self) -> Any:
        """The class of iterators."""
        return Iterator

    @property
    def _component_specs(self) -> list[TensorSpec]:
        return [staging.RESOURCE]

    def _to_components(self, value: Iterator) -> list[Tensor]:
        return [value._handle]

    def _from_components(self, components: Sequence[Tensor]) -> Iterator:
        return Iterator(components[0], self._element_spec)

    def _serialize(self) -> tuple[Any, ...]:
        return (self._element_spec,)


class NumpyIterator(_Resumable):
    """Gives a dataset's elements with NumPy arrays in place of dense tensors."""

    def __init__(self, dataset: Any) -> None:
        self._iterator = iter(dataset)
        self._position = self._iterator._position
        self._is_dense = structure.is_dense(dataset.element_spec)

    def __iter__(self) -> NumpyIterator:
        return self

    def __next__(self) -> Any:
        iterator = self._iterator
        if not self._is_dense:
            return nest.map_structure(_to_numpy, next(iterator))
        element = iterator._position.next()
        if element is None:
            raise StopIteration
        return iterator._pack([array.copy() if array.ndim else array[()] for array in element])

    next = __next__


def _to_numpy(leaf: Any) -> Any:
    return leaf.numpy() if hasattr(leaf, "numpy") else leaf
