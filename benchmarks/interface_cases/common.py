"""The list of cases, and their seeded data."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

CASES: dict[str, Callable[[], Any]] = {}


def case(interface: str, small: tuple[Any, ...], large: tuple[Any, ...]) -> Callable[[Any], Any]:
    """Register a function as two cases, with these arguments."""

    def register(function: Any) -> Any:
        name = function.__name__.replace("_", " ")
        CASES[f"{interface}: {name}, small"] = functools.partial(function, *small)
        CASES[f"{interface}: {name}, large"] = functools.partial(function, *large)
        return function

    return register


def floats(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def weights(*shape: int) -> Any:
    return floats(*shape) / np.float32(np.sqrt(shape[0]))


def integers(limit: int, *shape: int) -> Any:
    return np.random.default_rng(shape).integers(1, limit, shape, np.int32)


def sequences(count: int, longest: int) -> list[Any]:
    """Token ids below 1000, of varying lengths."""
    return [integers(1000, length + 2) for length in integers(longest - 2, count)]


def sentences(count: int) -> list[str]:
    return [
        " ".join(f"Word{token}," if token % 9 else "the" for token in row) for row in sequences(count, 45)
    ]
