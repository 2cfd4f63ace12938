"""What ordinary ops and functions do when given a sparse tensor. `core/dispatch.py` sends them here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core import dtypes
from headrace.core.dtypes import as_dtype
from headrace.core.tensor import Tensor
from headrace.ops import casts, counting, reductions, shapes, special, unary
from headrace.ops.sparse import counts
from headrace.ops.sparse.tensor import SparseTensor

# These map 0 to 0, so they need only look at the stored values.
_KEEP_ZEROS = {
    unary.abs,
    unary.Neg,
    unary.Sign,
    unary.Square,
    unary.Sqrt,
    unary.Erf,
    unary.Tanh,
    special.BesselI1e,
}


def call(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of `target` for arguments that hold a sparse tensor, or NotImplemented."""
    if target in _KEEP_ZEROS:
        return args[0].with_values(target(args[0].values, **kwargs))
    return _OVERLOADS[target](*args, **kwargs) if target in _OVERLOADS else NotImplemented


def _shape(input: SparseTensor, out_type: Any = None, name: str | None = None) -> Tensor:
    return casts.cast(input.dense_shape, as_dtype(out_type or dtypes.int32), name)


def _size(input: SparseTensor, out_type: Any = None, name: str | None = None) -> Tensor:
    return reductions.reduce_prod(_shape(input, out_type), name=name)


def _rank(input: SparseTensor, name: str | None = None) -> Tensor:
    return shapes.size(input.dense_shape, name=name)


_OVERLOADS: dict[Any, Callable[..., Any]] = {
    shapes.shape: _shape,
    shapes.size: _size,
    shapes.rank: _rank,
    counting.bincount: counts.dense_bincount,
}
