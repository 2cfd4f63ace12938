"""How array kernels reach `headrace.loops`, which is built on the compiler and loads on first use."""

from __future__ import annotations

import functools
import importlib
import itertools
import sys
from typing import Any

from headrace.core.context import settings
from headrace.core.dtypes import as_dtype
from headrace.core.op import Op
from headrace.core.tensor import Array, EagerTensor

MANY = 64  # strings or keys: from here on, a loop saves more than its call costs
_PATIENCE = 2000  # slow calls that cost about as much as loading the compiler

_slow_calls = itertools.count()


@functools.cache
def loops(name: str) -> Any:
    """One module of that package."""
    return importlib.import_module(f"headrace.loops.{name}")


def is_at_hand() -> bool:
    """Whether a small input should take a loop too. Only for loops that give the very same results."""
    return "headrace.compiler.cpu.jit" in sys.modules or next(_slow_calls) > _PATIENCE


def compiled(op: Op, *arrays: Array, **attrs: Any) -> Array | None:
    """The result of a one-op function, which takes a plan for each shape; None if it cannot be compiled."""
    outputs: Any = settings.run_large(op, [EagerTensor(x, as_dtype(x.dtype)) for x in arrays], attrs)
    return outputs and outputs[0]._storage
