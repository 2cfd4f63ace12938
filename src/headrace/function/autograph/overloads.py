"""Python's built-in functions, extended to the tensors of a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from headrace.core import dtypes
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import EagerTensor, TensorLike
from headrace.function.autograph.iteration import Enumerated, Rows, cursor_for
from headrace.ops import arithmetic, assertions, casts, comparison, creation, reductions, shapes


def is_staged(value: Any) -> bool:
    """Whether `value` is a tensor or variable and a graph is being traced."""
    return isinstance(value, TensorLike) and context.graph is not None


def _is_dataset(value: Any) -> bool:
    return (
        context.graph is not None and hasattr(type(value), "_graph_cursor") and hasattr(value, "cardinality")
    )


def _len(value: Any, /) -> Any:
    if _is_dataset(value):
        count = value.cardinality()
        assertions.Assert(count >= 0, ["len() needs a dataset whose length is finite and known."])
        return count
    if not is_staged(value):
        return len(value)
    tensor = convert_to_tensor(value)
    if tensor._shape == ():
        raise ValueError("len() needs a tensor with at least one axis, not a scalar.")
    return shapes.extent(tensor, 0)


def _range(*bounds: Any) -> Any:
    if not any(map(is_staged, bounds)):
        return range(*bounds)
    first, limit, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    # Python's range is empty where the limit lies behind the start, but TensorFlow's is an error.
    if is_staged(step):
        limit = comparison.SelectV2(
            step > 0, arithmetic.maximum(first, limit), arithmetic.minimum(first, limit)
        )
    else:
        limit = (arithmetic.maximum if step > 0 else arithmetic.minimum)(first, limit)
    return creation.range(first, limit, step)


def _caster(builtin: Any, dtype: dtypes.DType) -> Callable[..., Any]:
    def cast(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and is_staged(args[0]):
            return casts.cast(args[0], dtype)
        return builtin(*args, **kwargs)

    return cast


def _extreme(builtin: Any, of_two: Callable[..., Any], of_rows: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and is_staged(args[0]):
            rank = convert_to_tensor(args[0]).ndim
            if rank is not None and rank > 1:
                raise ValueError(f"{builtin.__name__}() cannot order the rows of a tensor of rank {rank}.")
            return of_rows(args[0])
        values = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
        if kwargs or not any(map(is_staged, values)):
            return builtin(*args, **kwargs)
        dtype = next(filter(is_staged, values)).dtype
        return functools.reduce(of_two, [convert_to_tensor(value, dtype) for value in values])

    return extreme


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if _is_dataset(iterable):
        return iterable.enumerate(start)
    cursor = None if isinstance(iterable, EagerTensor) else cursor_for(iterable)
    return enumerate(iterable, start) if cursor is None else Enumerated(cursor, start)


def _zip(*iterables: Any, strict: bool = False) -> Any:
    if any(map(_is_dataset, iterables)):
        if strict:
            raise ValueError("While tracing, zip() of datasets cannot be strict.")
        return next(filter(_is_dataset, iterables)).zip(iterables)
    if strict or not all(map(is_staged, iterables)) or all(isinstance(t, EagerTensor) for t in iterables):
        return zip(*iterables, strict=strict)
    return Rows([convert_to_tensor(iterable) for iterable in iterables], zipped=True)


# By the id of the built-in, as callees need not be hashable. `abs` needs nothing: tensors define it.
REPLACEMENTS: dict[int, Callable[..., Any]] = {
    id(len): _len,
    id(range): _range,
    id(int): _caster(int, dtypes.int32),
    id(float): _caster(float, dtypes.float32),
    id(max): _extreme(max, arithmetic.maximum, reductions.reduce_max),
    id(min): _extreme(min, arithmetic.minimum, reductions.reduce_min),
    id(enumerate): _enumerate,
    id(zip): _zip,
}
