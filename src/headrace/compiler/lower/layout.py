"""How a tensor crosses from one block to another: as a loop variable, or as a branch's result."""

from __future__ import annotations

import math
from typing import NamedTuple

from headrace.compiler.ir import Value
from headrace.compiler.lower.dense_list import DenseList, ListType
from headrace.compiler.lower.shaped import Shaped
from headrace.compiler.lower.specialize import Specializer
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.shape import Shape
from headrace.core.tensor import Handle, Tensor


class Layout(NamedTuple):
    """An array of `shape`, a dense list, or with neither a value that Python holds."""

    dtype: DType
    shape: tuple[int, ...] | None = None
    dense: ListType | None = None

    @classmethod
    def of(cls, lower: Specializer, tensor: Tensor) -> Layout:
        held = lower.held(tensor)
        if isinstance(held, DenseList) and held.filled is None:
            return cls(tensor.dtype, dense=held.type)
        return cls(tensor.dtype, held.shape if isinstance(held, Shaped) else None)

    @property
    def is_boxed(self) -> bool:
        return self.shape is None and self.dense is None

    def join(self, other: Layout) -> Layout:
        """The layout that can hold what either holds."""
        if self.dense and other.dense and self.dense.length == other.dense.length:
            if other.dense.element is None or self.dense._replace(declared=None) == other.dense._replace(
                declared=None
            ):
                return self
            if self.dense.element is None:
                return other
        return self if self == other else Layout(self.dtype)

    @property
    def array_shape(self) -> tuple[int, ...]:
        if self.dense is None:
            return self.shape or ()
        return (0,) if self.dense.element is None else (self.dense.length, *self.dense.element)

    @property
    def array_dtype(self) -> DType:
        if self.dense is None:
            return self.dtype
        return dtypes.bool_ if self.dense.element is None else self.dense.dtype

    def undefined(self, lower: Specializer) -> Value:
        return lower.ir.undefined(math.prod(self.array_shape), self.array_dtype)

    def pack(self, lower: Specializer, tensor: Tensor) -> Value:
        if self.is_boxed:
            return lower.host.box(tensor)
        held = lower.held(tensor)
        array = held.data if isinstance(held, DenseList) else held
        if isinstance(array, Shaped):
            return array.value
        return lower.ir.fill(0, math.prod(self.array_shape), self.array_dtype)

    def receive(
        self, lower: Specializer, op: str, inputs: tuple[Value, ...], position: int, traced: Shape | Handle
    ) -> Tensor:
        """A tensor for a new `carry` or `result` value. `traced` is its shape in the graph."""
        size = 0 if self.is_boxed else math.prod(self.array_shape)
        value = lower.ir.node(op, inputs, position, size, self.array_dtype, boxed=self.is_boxed)
        if self.is_boxed:
            return lower.wrap(value, self.dtype, traced)
        array = Shaped(lower.ir, value, self.array_shape)
        if self.dense is None:
            return lower.tensor(array)
        return lower.list_tensor(DenseList(self.dense, None if self.dense.element is None else array))
