"""A value inside a vectorized function, and the moves that batching rules are made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from headrace.core.convert import convert_to_tensor
from headrace.core.shape import Shape
from headrace.core.static import require_rank
from headrace.core.tensor import Tensor
from headrace.ops import casts, joining, shapes


class Unbatchable(Exception):
    """An op's batching rule does not cover this use of it."""


class Rows(NamedTuple):
    """A value for every row: stacked along axis 0 if `varies`, else one tensor that all rows share."""

    tensor: Tensor
    varies: bool

    @property
    def rank(self) -> int:
        """The rank of one row."""
        return require_rank(self.tensor) - self.varies

    @property
    def row_shape(self) -> Shape:
        """The static shape of one row."""
        shape = self.tensor._shape
        return None if shape is None else shape[self.varies :]

    def shared(self) -> Tensor:
        """The tensor, for an operand that must be the same in all rows."""
        if self.varies:
            raise Unbatchable
        return self.tensor

    def stacked(self, size: Any) -> Tensor:
        """The tensor with a leading axis of `size` rows."""
        if self.varies:
            return self.tensor
        result = shapes.broadcast_to(self.tensor, prepend(size, shapes.shape_of(self.tensor)))
        result.set_shape([size if isinstance(size, int) else None] + self.tensor.shape)
        return result

    def aligned(self, rank: int) -> Tensor:
        """The tensor, such that its rows broadcast against others of rank `rank`."""
        tensor = self.tensor
        if self.varies:
            for _ in range(rank - self.rank):
                tensor = shapes.expand_dims(tensor, 1)
        return tensor


def prepend(first: Any, vector: Any) -> Tensor:
    """An integer vector with one more element in front."""
    vector = convert_to_tensor(vector)
    if vector._shape == ():
        vector = shapes.reshape(vector, [1])
    return joining.concat([shapes.reshape(casts.cast(first, vector.dtype), [1]), vector], 0)


def past_rows(axis: Rows) -> Tensor:
    """Axes of one row, as axes of the stack."""
    axes = axis.shared()
    return axes + casts.cast(axes >= 0, axes.dtype)


def move_axis(tensor: Tensor, source: int, destination: int) -> Tensor:
    """`tensor` with one axis moved, and the others in their order."""
    order = [axis for axis in range(require_rank(tensor)) if axis != source]
    order.insert(destination, source)
    return tensor if source == destination else shapes.transpose(tensor, order)


def broadcast_rows(operands: Sequence[Rows]) -> list[Tensor]:
    """The operands of an op that broadcasts, such that rows meet only their own."""
    if len(operands) == 1:
        return [operands[0].tensor]
    rank = max(operand.rank for operand in operands)
    return [operand.aligned(rank) for operand in operands]
