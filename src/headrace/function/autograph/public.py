"""AutoGraph's public functions."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

LEAVE_ALONE = "autograph_info__"  # the attribute that marks a function as not to be converted
CALLS_BACK = "autograph_calls_back__"  # marks a method whose callable arguments are converted with its caller
_NOT_GIVEN: Any = object()


class Feature(enum.Enum):
    """TensorFlow's optional conversions. Here assertions and built-ins are always converted."""

    ALL = "ALL"
    AUTO_CONTROL_DEPS = "AUTO_CONTROL_DEPS"
    ASSERT_STATEMENTS = "ASSERT_STATEMENTS"
    BUILTIN_FUNCTIONS = "BUILTIN_FUNCTIONS"
    EQUALITY_OPERATORS = "EQUALITY_OPERATORS"
    LISTS = "LISTS"
    NAME_SCOPES = "NAME_SCOPES"


def check_features(features: Any) -> None:
    """Refuse the optional features that would change what a program means, as we lack them."""
    for feature in [features] if isinstance(features, Feature) else features or ():
        if Feature(feature) in (Feature.ALL, Feature.LISTS):
            raise NotImplementedError(f"headrace lacks AutoGraph's {feature}. For lists, use tf.TensorArray.")


def do_not_convert(func: Callable[..., Any] | None = None) -> Any:
    """Decorate a function that AutoGraph should run as it is, along with what it calls."""
    if func is None:
        return do_not_convert

    @functools.wraps(func)
    def unconverted(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    vars(unconverted)[LEAVE_ALONE] = None
    return unconverted


def set_loop_options(
    parallel_iterations: Any = _NOT_GIVEN,
    swap_memory: Any = _NOT_GIVEN,
    maximum_iterations: Any = _NOT_GIVEN,
    shape_invariants: Any = _NOT_GIVEN,
) -> Any:
    """As the first statement of a loop's body, give options to the `tf.while_loop` that it may become.

    `shape_invariants` is a list of (tensor, shape) pairs, for variables whose shape changes.
    """
    options = {
        "parallel_iterations": parallel_iterations,
        "swap_memory": swap_memory,
        "maximum_iterations": maximum_iterations,
        "shape_invariants": shape_invariants,
    }
    return {name: value for name, value in options.items() if value is not _NOT_GIVEN}


def to_graph(entity: Any, recursive: bool = True, experimental_optional_features: Any = None) -> Any:
    """A function or method, converted. Like TensorFlow's, a converted method takes `self` first."""
    from headrace.function.autograph import conversion

    function = _convertible(entity, recursive, experimental_optional_features)
    to_code(function)  # raises if there is no source
    return conversion.convert_function(function)


def to_code(entity: Any, recursive: bool = True, experimental_optional_features: Any = None) -> str:
    """The source of a function after conversion."""
    import ast

    from headrace.function.autograph import conversion

    tree = conversion.converted_tree(_convertible(entity, recursive, experimental_optional_features))
    if tree is None:
        raise ValueError(f"The source of {entity!r} cannot be found. Define it in a file or a notebook.")
    return ast.unparse(tree) + "\n"


def _convertible(entity: Any, recursive: bool, features: Any) -> FunctionType:
    check_features(features)
    if not recursive:
        raise NotImplementedError(
            "headrace always converts callees. Decorate those to skip with do_not_convert."
        )
    function = entity.__func__ if isinstance(entity, MethodType) else entity
    if not isinstance(function, FunctionType):
        raise ValueError(f"{entity!r} is not a Python function. For a tf.function, pass its python_function.")
    return function


def set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """Accepted for compatibility: AutoGraph logs nothing here. `to_code` shows what it makes."""
