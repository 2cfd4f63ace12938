"""A tensor list whose capacity and element shape are fixed, held as one array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from headrace.compiler.lower.shaped import Shaped
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.shape import Shape
from headrace.core.tensor import Array, EagerTensor, Tensor, boxed
from headrace.ops.list_value import TensorList


class ListType(NamedTuple):
    dtype: DType  # of the numbers
    declared: Shape  # what the list's maker said of its elements
    length: int
    element: tuple[int, ...] | None = None  # None until one is written
    inner: ListType | None = None  # if the elements are lists themselves

    def to_host(self, data: Array | None, length: int) -> Array:
        """The list as eager ops hold it."""
        if data is None:
            items: list[Array | None] = [None] * length
        elif self.inner:
            items = [self.inner.to_host(data[row], self.inner.length) for row in range(length)]
        else:
            items = [data[row, ...] for row in range(length)]
        return boxed(TensorList(items, self.declared, dtypes.variant if self.inner else self.dtype))


@dataclass(frozen=True, eq=False)
class DenseList:
    type: ListType
    data: Shaped | None  # [capacity, *element]; None while every element is an unwritten one
    filled: Shaped | None = None  # the length, in a loop that appends to the list; else `type.length`

    def export(self) -> tuple[list[Shaped], Callable[..., Tensor]]:
        """The arrays that Python needs in order to make the list, and how it does."""
        list_type = self.type

        def rebuild(data: Tensor | None = None, filled: Tensor | None = None) -> Tensor:
            length = list_type.length if filled is None else int(filled._storage)
            return EagerTensor(
                list_type.to_host(None if data is None else data._storage, length), dtypes.variant
            )

        return [part for part in (self.data, self.filled) if part is not None], rebuild
