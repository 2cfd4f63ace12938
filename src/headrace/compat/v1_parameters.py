"""Gives a function the parameters that it had in TensorFlow 1, where nothing else has changed."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple


class Successor(NamedTuple):
    """What a function made by `older` calls. It keeps this as `successor`, for `headrace upgrade` to read."""

    function: Callable[..., Any]
    parameters: dict[str, str]  # the new name of each old one; empty for a hint


def older(function: Callable[..., Any], parameters: str, **shown: Any) -> Callable[..., Any]:
    """`function` with these parameters, in this order.

    `old>new` is passed on as `new`, and may stand beside it. `old>` is a hint that changes nothing here.
    `shown` has the defaults that were written otherwise then, and meant the same.
    """
    targets = {
        old: new if arrow else old for old, arrow, new in (t.partition(">") for t in parameters.split())
    }
    current = inspect.signature(function).parameters
    kind, declared, is_optional = inspect.Parameter.POSITIONAL_OR_KEYWORD, [], False
    for old, new in targets.items():
        is_alone = list(targets.values()).count(new) == 1
        default = current[new].default if new and is_alone else None
        if default is inspect.Parameter.empty and is_optional:
            default = None
        default = shown.get(old, default)
        is_optional = default is not inspect.Parameter.empty
        declared.append(inspect.Parameter(old, kind, default=default))
    signature = inspect.Signature(declared)

    def call(*args: Any, **kwargs: Any) -> Any:
        passed: dict[str, Any] = {}
        for old, value in signature.bind(*args, **kwargs).arguments.items():
            new = targets[old]
            if new and (value is not None or current[new].default is inspect.Parameter.empty):
                if passed.get(new) is not None and value is not None:
                    names = " and ".join(f"`{each}`" for each in targets if targets[each] == new)
                    raise ValueError(f"{function.__name__} takes only one of {names}.")
                passed[new] = passed.get(new) if value is None else value
        return function(**passed)

    call.__name__, call.__doc__, call.__signature__ = function.__name__, function.__doc__, signature  # type: ignore[attr-defined]
    call.successor = Successor(function, targets)  # type: ignore[attr-defined]
    return call
