"""What a `for` loop in a graph can run over."""

from __future__ import annotations

import abc
import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import OperatorNotAllowedInGraphError
from headrace.core.static import static_value
from headrace.core.tensor import SymbolicTensor, Tensor, TensorLike
from headrace.ops import arithmetic, comparison, creation, gather, shapes


class Cursor(abc.ABC):
    """Steps through a sequence inside a graph. Its position is a nest of tensors that the loop carries.

    A class such as a dataset makes itself iterable by returning one from a method `_graph_cursor()`.
    """

    @abc.abstractmethod
    def start(self) -> Any:
        """The first position."""

    @abc.abstractmethod
    def has_item(self, position: Any) -> Tensor:
        """Whether there is an item at `position`."""

    @abc.abstractmethod
    def item(self, position: Any) -> Any:
        """The item at `position`."""

    @abc.abstractmethod
    def advance(self, position: Any) -> Any:
        """The position after `position`."""

    def __iter__(self) -> NoReturn:
        raise OperatorNotAllowedInGraphError(
            "While tracing, only a `for` statement can iterate over a symbolic `tf.Tensor`. "
            "Use one, or tf.unstack or tf.map_fn."
        )


class Count(Cursor):
    """Integers from `first` towards `limit`, with no tensor to hold them."""

    def __init__(self, first: Any, limit: Any, step: Any = 1, upward: bool = True) -> None:
        self.first, self.limit, self.step, self.upward = first, limit, step, upward

    def start(self) -> Any:
        return convert_to_tensor(self.first)

    def has_item(self, position: Any) -> Tensor:
        return (comparison.less if self.upward else comparison.greater)(position, self.limit)

    def item(self, position: Any) -> Any:
        return position

    def advance(self, position: Any) -> Any:
        return position + self.step


class Rows(Count):
    """The slices along the first axis of one tensor, or side by side of several."""

    def __init__(self, tensors: Sequence[Tensor], zipped: bool = False) -> None:
        if any(tensor._shape == () for tensor in tensors):
            raise TypeError("Cannot iterate over a scalar tensor.")
        super().__init__(0, functools.reduce(arithmetic.minimum, [shapes.extent(t, 0) for t in tensors]))
        self.tensors, self.zipped = tensors, zipped

    def item(self, position: Any) -> Any:
        rows = tuple(gather.gather(tensor, position) for tensor in self.tensors)
        return rows if self.zipped else rows[0]


class Enumerated(Cursor):
    """Another cursor's items, each with its number."""

    def __init__(self, inner: Cursor, first: Any) -> None:
        self.inner, self.first = inner, first

    def start(self) -> Any:
        return convert_to_tensor(self.first), self.inner.start()

    def has_item(self, position: Any) -> Tensor:
        return self.inner.has_item(position[1])

    def item(self, position: Any) -> Any:
        return position[0], self.inner.item(position[1])

    def advance(self, position: Any) -> Any:
        return position[0] + 1, self.inner.advance(position[1])


def cursor_for(iterable: Any) -> Cursor | None:
    """A cursor over `iterable` if looping over it belongs in the graph, else None."""
    if context.graph is None:
        return None
    if isinstance(iterable, Cursor):
        return iterable
    if hasattr(type(iterable), "_graph_cursor"):
        return iterable._graph_cursor()
    if not isinstance(iterable, TensorLike):
        return None
    tensor = convert_to_tensor(iterable)
    if isinstance(tensor, SymbolicTensor) and tensor.op.op is creation.Range and tensor.dtype.is_integer:
        first, limit, step = tensor.op.inputs
        if known_step := static_value(step):
            return Count(first, limit, step, upward=bool(known_step > 0))
    return Rows([tensor])
