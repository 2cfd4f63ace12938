"""The switch that gives tensors NumPy's type promotion, array indexing and methods."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.context import OPERATORS
from headrace.core.convert import is_tensor
from headrace.core.operators import Operators
from headrace.core.static import require_rank
from headrace.core.tensor import Tensor
from headrace.ops import gather, joining, shapes, slicing
from headrace.ops.numpy_api import layout, products, statistics, ufuncs
from headrace.ops.numpy_api.promotion import asarray, preferences, promoted

_PROMOTING = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "eq", "ne")
_METHODS = {
    "T": property(layout.transpose),
    "size": property(layout.size),
    "astype": asarray,
    "clip": ufuncs.clip,
    "flatten": layout.flatten,
    "max": statistics.amax,
    "min": statistics.amin,
    "ravel": layout.ravel,
    "reshape": lambda x, *shape, order="C": layout.reshape(x, shape[0] if len(shape) == 1 else shape, order),
    "tolist": lambda x: x.numpy().tolist(),
    "transpose": layout.transpose,
    "__pos__": ufuncs.positive,
}
_plain_operators: dict[str, Callable[..., Any]] = {}


def _is_numeric(value: Any) -> bool:
    if isinstance(value, Operators):
        dtype = value.dtype  # type: ignore[attr-defined]
        return hasattr(value, "__tf_tensor__") and (dtype.is_numeric or dtype.is_bool)
    return isinstance(value, int | float | complex | list | tuple | np.ndarray | np.number)


def _promoting(operator: Callable[..., Any], x: Any, y: Any) -> Any:
    if not (_is_numeric(x) and _is_numeric(y)):
        return operator(x, y)
    # NumPy's scalars count as Python's, so that ops which compute with them keep their dtypes.
    return operator(*promoted(*(each.item() if isinstance(each, np.number) else each for each in (x, y))))


def _is_array(item: Any) -> bool:
    if is_tensor(item) or isinstance(item, np.ndarray):
        return len(item.shape) > 0
    return isinstance(item, list | tuple)


def _getitem(x: Any, index: Any) -> Any:
    """Subscripts as NumPy does, where arrays of indices and masks may stand beside slices."""
    items = index if isinstance(index, tuple) else (index,)
    if not any(map(_is_array, items)):
        return _plain_operators["getitem"](x, index)
    x, subscript = asarray(x), list[Any]()
    for item in items:
        if item is None or item is Ellipsis or isinstance(item, slice):
            subscript.append(item)
        else:
            item = asarray(item)
            subscript += layout.nonzero(item) if item.dtype.is_bool else [item]
    unnamed = require_rank(x) - sum(item is not None and item is not Ellipsis for item in subscript)
    if unnamed < 0:
        raise IndexError(f"Too many indices for a tensor of shape {x.shape}.")
    subscript = [each for item in subscript for each in ([slice(None)] * unnamed if item is ... else [item])]
    x = slicing.getitem(x, tuple(slice(None) if isinstance(item, Tensor) else item for item in subscript))
    axes = [axis for axis, item in enumerate(subscript) if isinstance(item, Tensor)]
    indices = layout.broadcast_arrays(*(layout.from_front(subscript[a], shapes.extent(x, a)) for a in axes))
    picked = gather.gather_nd(layout.moveaxis(x, axes, range(len(axes))), joining.stack(indices, -1))
    # The indices' axes take the place of the indexed ones if those are neighbours, and else come first.
    first, rank = axes[0] if axes[-1] - axes[0] < len(axes) else 0, require_rank(indices[0])
    return layout.moveaxis(picked, range(rank), range(first, first + rank))


def experimental_enable_numpy_behavior(
    prefer_float32: bool = False, dtype_conversion_mode: str = "legacy"
) -> None:
    """From now on, operators promote and index as NumPy's do, and tensors have `T`, `astype` and more."""
    if dtype_conversion_mode not in ("legacy", "off"):
        raise ValueError(
            f"headrace does not provide dtype_conversion_mode={dtype_conversion_mode!r}, which needs weakly "
            "typed tensors. Use 'legacy', which follows NumPy."
        )
    disable_numpy_behavior()
    preferences.float32 = bool(prefer_float32)
    _plain_operators.update({name: OPERATORS[name] for name in (*_PROMOTING, "matmul", "getitem")})
    OPERATORS["getitem"] = _getitem
    if dtype_conversion_mode == "legacy":
        OPERATORS.update({name: functools.partial(_promoting, OPERATORS[name]) for name in _PROMOTING})
        OPERATORS["matmul"] = products.matmul
    for name, method in _METHODS.items():
        setattr(Tensor, name, method)


def disable_numpy_behavior() -> None:
    """Undoes `experimental_enable_numpy_behavior`."""
    if _plain_operators:
        OPERATORS.update(_plain_operators)
        _plain_operators.clear()
        preferences.float32 = False
        for name in _METHODS:
            delattr(Tensor, name)
