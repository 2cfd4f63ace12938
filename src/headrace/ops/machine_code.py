"""How array kernels reach `headrace.loops`, which is built on the compiler and loads on first use."""

from __future__ import annotations

import functools
import importlib
from typing import Any

MANY = 64  # strings or keys: from here on, a loop saves more than its call costs


@functools.cache
def loops(name: str) -> Any:
    """One module of that package."""
    return importlib.import_module(f"headrace.loops.{name}")
