"""`tf.queue.FIFOQueue`, which hands tensors between the threads of one process."""

from __future__ import annotations

import collections
import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes as types
from headrace.core import errors
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.shape import TensorShape
from headrace.core.static import get_static_value
from headrace.core.tensor import Array, EagerTensor, Tensor
from headrace.ops import control_flow, host

Element = Sequence[Array]


class _Channel:
    """The elements, and the waiting. Callers at each end are served in turn, so batches never interleave."""

    def __init__(self, capacity: float) -> None:
        self.capacity, self.is_closed, self.is_cancelled = capacity, False, False
        self.elements: collections.deque[Element] = collections.deque()
        self._changed = threading.Condition()
        self._writers: list[object] = []
        self._readers: list[object] = []

    @contextlib.contextmanager
    def _in_line(self, line: list[object]) -> Iterator[None]:
        line.append(ticket := object())
        try:
            self._changed.wait_for(lambda: line[0] is ticket)
            yield
        finally:
            line.remove(ticket)
            self._changed.notify_all()

    def put(self, elements: Sequence[Element]) -> None:
        cancelled = errors.CancelledError(None, None, "The queue is closed, and takes no more elements.")
        with self._changed:
            if self.is_closed:
                raise cancelled
            with self._in_line(self._writers):
                for element in elements:
                    self._changed.wait_for(lambda: self.is_cancelled or len(self.elements) < self.capacity)
                    if self.is_cancelled:
                        raise cancelled
                    self.elements.append(element)
                    self._changed.notify_all()

    def take(self, count: int, least: int) -> list[Element]:
        """`count` elements, or at `least` some once no more can come."""
        taken: list[Element] = []
        with self._changed, self._in_line(self._readers):
            try:
                while len(taken) < count:
                    self._changed.wait_for(lambda: self.elements or (self.is_closed and not self._writers))
                    if not self.elements:
                        break
                    taken.append(self.elements.popleft())
                    self._changed.notify_all()
                if len(taken) < least:
                    message = f"The queue is closed with {len(taken)} elements, but {count} were asked for."
                    raise errors.OutOfRangeError(None, None, message)
            except BaseException:
                self.elements.extendleft(reversed(taken))
                raise
        return taken

    def close(self, cancels: bool) -> None:
        with self._changed:
            self.is_closed, self.is_cancelled = True, self.is_cancelled or cancels
            self._changed.notify_all()


def _as_shapes(shapes: Any) -> list[TensorShape]:
    is_one = not isinstance(shapes, list | tuple) or all(size is None or type(size) is int for size in shapes)
    found = [TensorShape(each) for each in ([shapes] if is_one else shapes)]
    if not all(shape.is_fully_defined() for shape in found):
        raise ValueError(f"The shapes of a queue's elements must be fully defined, but are {found}.")
    return found


class FIFOQueue:
    """Tuples of tensors, first in first out. Calls block while it is full or empty, in functions too."""

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "fifo_queue",
    ) -> None:
        if shared_name:
            raise errors.UnimplementedError(None, None, "Queues cannot be shared by name. Share the object.")
        self.dtypes = [
            types.as_dtype(each) for each in (dtypes if isinstance(dtypes, list | tuple) else [dtypes])
        ]
        self.shapes = [TensorShape(None) for _ in self.dtypes] if shapes is None else _as_shapes(shapes)
        self.names = None if names is None else [names] if isinstance(names, str) else list(names)
        if not self.dtypes or {len(self.shapes), len(self.names or self.dtypes)} != {len(self.dtypes)}:
            raise ValueError("A queue needs some `dtypes`, and as many `shapes` and `names` if it has those.")
        self.name, self._channel = name, _Channel(math.inf if capacity < 0 else capacity)

    def _run(
        self, action: Callable[..., Any], inputs: Sequence[Any], dtypes: Sequence[Any], name: str | None
    ) -> list[Tensor]:
        """Call `action` on arrays, now or whenever the graph runs."""

        def token(tensors: list[Tensor]) -> list[Tensor]:
            results = action(*(tensor._storage for tensor in tensors)) or ()
            return [EagerTensor(np.asarray(x, dtype.numpy), dtype) for x, dtype in zip(results, dtypes)]

        return host.PyFunc(*inputs, token=token, Tout=tuple(dtypes), name=name)

    def _components(self, vals: Any) -> list[Tensor]:
        given = sorted(vals) if isinstance(vals, Mapping) else None
        if given != (self.names and sorted(self.names)):
            raise ValueError(
                f"A queue takes dicts just if it has names. It has {self.names}, and got {given}."
            )
        if self.names:
            vals = [vals[name] for name in self.names]
        vals = vals if isinstance(vals, list | tuple) else [vals]
        if len(vals) != len(self.dtypes):
            raise ValueError(f"The queue's elements have {len(self.dtypes)} components, not {len(vals)}.")
        return [convert_to_tensor(value, dtype) for value, dtype in zip(vals, self.dtypes)]

    def _check(self, shapes: Sequence[Any]) -> None:
        for declared, shape in zip(self.shapes, shapes):
            declared.assert_is_compatible_with(shape)

    def _structured(self, tensors: list[Tensor], leading: list[Any]) -> Any:
        for tensor, shape in zip(tensors, self.shapes):
            tensor.set_shape(TensorShape(leading).concatenate(shape))
        return dict(zip(self.names, tensors)) if self.names else tensors[0] if len(tensors) == 1 else tensors

    def enqueue(self, vals: Any, name: str | None = None) -> Any:
        """Add one element. Raises CancelledError if the queue is closed."""

        def put(*element: Array) -> None:
            self._check([array.shape for array in element])
            self._channel.put([element])

        tensors = self._components(vals)
        self._check([tensor.shape for tensor in tensors])
        self._run(put, tensors, [], name)
        return control_flow.last_node()

    def enqueue_many(self, vals: Any, name: str | None = None) -> Any:
        """Add an element for each row of the components."""

        def put(*batch: Array) -> None:
            self._check([array.shape[1:] for array in batch])
            rows = [[array[row, ...] for row in range(len(array))] for array in batch]
            self._channel.put(list(zip(*rows, strict=True)))

        tensors = self._components(vals)
        self._check([tensor.shape.with_rank_at_least(1)[1:] for tensor in tensors])
        self._run(put, tensors, [], name)
        return control_flow.last_node()

    def dequeue(self, name: str | None = None) -> Any:
        """Remove the oldest element. Raises OutOfRangeError if the queue is closed and empty."""
        return self._structured(self._run(lambda: self._channel.take(1, 1)[0], [], self.dtypes, name), [])

    def _batch(self, n: Any, is_whole: bool, name: str | None) -> Any:
        def take(count: Array) -> list[Array]:
            if count < 0 or any(shape.rank is None for shape in self.shapes):
                raise ValueError("a batch needs a size that is not negative, and a queue made with `shapes`.")
            taken = self._channel.take(int(count), int(count) if is_whole else min(int(count), 1))
            if not taken:
                return [np.empty([0, *shape]) for shape in self.shapes]
            return [np.stack(arrays) for arrays in zip(*taken)]

        count = convert_to_tensor(n, types.int32)
        known = get_static_value(count) if is_whole and context.graph is not None else None
        return self._structured(self._run(take, [count], self.dtypes, name), [known])

    def dequeue_many(self, n: Any, name: str | None = None) -> Any:
        """Remove `n` elements, stacked. Raises OutOfRangeError if the queue is closed with fewer."""
        return self._batch(n, True, name)

    def dequeue_up_to(self, n: Any, name: str | None = None) -> Any:
        """As `dequeue_many`, but a closed queue gives what it has left, if anything."""
        return self._batch(n, False, name)

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> Any:
        """Refuse further elements. Those that are waiting for room still go in, unless they are cancelled."""
        self._run(lambda: self._channel.close(cancel_pending_enqueues), [], [], name)
        return control_flow.last_node()

    def _scalar(self, read: Callable[[], Any], dtype: types.DType, name: str | None) -> Tensor:
        (result,) = self._run(lambda: [read()], [], [dtype], name)
        result.set_shape([])
        return result

    def is_closed(self, name: str | None = None) -> Tensor:
        """Whether `close` has run."""
        return self._scalar(lambda: self._channel.is_closed, types.bool_, name)

    def size(self, name: str | None = None) -> Tensor:
        """How many elements are in the queue."""
        return self._scalar(lambda: len(self._channel.elements), types.int32, name)
