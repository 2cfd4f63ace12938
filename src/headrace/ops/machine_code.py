"""How array kernels reach `headrace.loops`, which is built on the compiler and loads on first use."""

from __future__ import annotations

import importlib
from typing import Any


def loops(name: str) -> Any:
    """One module of that package."""
    return importlib.import_module(f"headrace.loops.{name}")
