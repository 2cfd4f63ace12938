"""`headrace.explain`: what a function compiles to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.function.polymorphic import Function, function


def explain(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    """Print the kernels that `fn` compiles to for these arguments, without running it.

    Each line gives a kernel's loops and the ops fused into it. Steps that leave native code are
    marked PYTHON, with the reason.
    """
    from headrace.compiler.explain import describe

    concrete, tensors = (fn if isinstance(fn, Function) else function(fn))._bind(args, kwargs)
    executable, arguments = concrete._executable, [*tensors, *concrete.graph.captured]
    if executable.interprets(arguments):
        print(
            f"{concrete.graph.name}: interpreted, as it is too small to repay compiling or HEADRACE_COMPILE says so"
        )
    else:
        print(describe(concrete.graph.name, executable.compile(arguments)))
