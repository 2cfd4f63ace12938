"""`headrace.explain`: what a function compiles to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.function.polymorphic import Function, function


def explain(fn: Callable[..., Any], *args: Any, timed: bool = False, **kwargs: Any) -> None:
    """Print the kernels that `fn` compiles to for these arguments.

    Each line gives a kernel's loops and the ops fused into it. Steps that leave native code are
    marked PYTHON, with the reason. With `timed`, `fn` runs 20 times and each kernel's speed is shown,
    with its share of this machine's peak. Its variables are put back afterwards, but what it prints or
    does in Python happens each time.
    """
    from headrace.compiler.explain import describe, time_steps

    concrete, tensors = (fn if isinstance(fn, Function) else function(fn))._bind(args, kwargs)
    executable, arguments = concrete._executable, [*tensors, *concrete.graph.captured]
    if executable.interprets(arguments):
        text = f"{concrete.graph.name}: interpreted, as compiling would not pay (see HEADRACE_COMPILE)"
    else:
        runner = executable.compile(arguments)
        text = describe(concrete.graph.name, runner, time_steps(runner, arguments, 19) if timed else None)
    print(text)  # noqa: T201
