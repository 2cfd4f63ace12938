"""How ordinary ops come to accept ragged and sparse tensors.

Dense code never asks what it was given. Converting a ragged or sparse value to a tensor raises
`NotDenseError`, and the call is then handed to that value's `_dispatch`, as NumPy hands one to
`__array_function__`. The error is caught in two places:

- `Op.__call__`, on its path for inputs that are not tensors. This serves every elementwise op, and so
  every function that passes its arguments straight to such ops, at no cost to dense tensors.
- The decorators here, for functions that convert their arguments themselves. They cost one frame, so
  the hottest functions have a `try` of their own instead, which is free.

The ragged versions of `overloadable` functions are listed in `ops/ragged/overloads.py`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

from headrace.core.composite import CompositeTensor

Function = TypeVar("Function", bound=Callable[..., Any])


class NotDense(CompositeTensor):
    """A composite that stands for a tensor, but is never made dense unless the user says so."""

    _to_dense_hint: str

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> NoReturn:
        raise NotDenseError.about(self)

    def _map_values(self, function: Callable[[Any], Any]) -> Any:
        """This value with `function` of its stored elements."""
        raise NotDenseError.about(self)

    def _dispatch(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of an op or a decorated function that was given this value, or NotImplemented."""
        return NotImplemented


class NotDenseError(ValueError, TypeError):
    """A `NotDense` value stands where a tensor is needed. TensorFlow raises either of the two bases."""

    value: NotDense | None = None

    @classmethod
    def about(cls, value: NotDense) -> NotDenseError:
        error = cls(
            f"A dense tensor is needed here, but this is a {type(value).__name__}. {value._to_dense_hint}"
        )
        error.value = value
        return error

    def redirect(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Let the value at fault make the call. Raises this error if it cannot."""
        result = NotImplemented if self.value is None else self.value._dispatch(target, args, kwargs)
        if result is NotImplemented:
            raise self
        return result


def overloadable(function: Function) -> Function:
    """Decorates a function that has a version of its own for ragged or sparse arguments."""

    @functools.wraps(function)
    def dispatching(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except NotDenseError as error:
            return error.redirect(dispatching, args, kwargs)

    return cast(Function, dispatching)


def elementwise(*operands: str) -> Callable[[Function], Function]:
    """Decorates a function that maps the parameters `operands`, broadcast together, element by element.

    With none named, that is its first parameter. An operand may be a list of tensors.
    """

    def decorate(function: Function) -> Function:
        dispatching: Any = overloadable(function)
        dispatching.elementwise_operands = operands or function.__code__.co_varnames[:1]
        return dispatching

    return decorate
