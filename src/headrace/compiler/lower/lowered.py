"""The tensors that stand for the compiler's values while a graph is lowered."""

from __future__ import annotations

from headrace.compiler.ir import Value
from headrace.compiler.lower.dense_list import DenseList
from headrace.compiler.lower.memory import Variable
from headrace.compiler.lower.shaped import Shaped
from headrace.core.dtypes import DType
from headrace.core.shape import Shape
from headrace.core.tensor import Handle, SymbolicTensor, Tensor

Held = Shaped | Variable | DenseList | Value
Output = tuple[DType, Shape | Handle]


class Lowered(SymbolicTensor):
    held: Held
    has_recurring_shape = False  # it is not known here, but will probably be one of a few


def recurring(tensors: list[Tensor]) -> list[Tensor]:
    for tensor in tensors:
        tensor.has_recurring_shape = True  # type: ignore[attr-defined]
    return tensors
