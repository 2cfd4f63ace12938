#!/usr/bin/env python3
"""Write docs/coverage.md from the op registry, the compiler's tables and the namespaces."""

import collections
import importlib
import inspect
import pkgutil
import textwrap
from pathlib import Path

import headrace.tf as tf
from headrace.compiler.lower.rules import LOWERINGS, SPECIAL_LOWERINGS
from headrace.core import dtypes
from headrace.core.op import OPS, Op
from headrace.core.signature import Argument

PAGE = Path(__file__).resolve().parent.parent / "docs" / "coverage.md"
INTRODUCTION = """\
# Coverage

The names that headrace has, and for each op whether it compiles and has a gradient. This page is generated:
run `python scripts/coverage_page.py` after adding a name or an op.

## Left out

Using one of these raises an `AttributeError` that gives the advice below. Other missing names raise one too.

| Name | What to do |
|---|---|
"""
LEFT_OUT = ("tf.tpu", "tf.experimental.dtensor", "tf.lite", "tf.feature_column", "tf.estimator")
LEGEND = """\
Each op is also a function of `tf.raw_ops`. Many public functions are built from several ops and have none
of their own.

| Column | Value | Meaning |
|---|---|---|
| Compiles | lowering | The compiler generates its machine code. |
| | body | It is made of other ops, and compiles as far as they do. |
| | no | Compiled code returns to Python to run it, unless its result is known when compiling. |
| Gradient | rule | It has a gradient of its own. |
| | body | The gradient goes through the ops that it is made of. |
| | none | Its inputs get no gradient: it is not differentiable, or it takes or gives no floats. |
| | missing | Asking for its gradient raises an error. |

Dtypes and shapes matter too: complex numbers, strings and shapes that depend on data run in Python.
`headrace.explain(function, *args)` marks each such step of a function as `PYTHON`.
"""
_CARRY_GRADIENTS = dtypes.INEXACT | {dtypes.resource, dtypes.variant}


def namespaces() -> dict[str, list[str]]:
    """The public names of each public namespace that has any."""
    found = {}
    for module in [
        "headrace.tf",
        *(each.name for each in pkgutil.walk_packages(tf.__path__, "headrace.tf.")),
    ]:
        path = module.removeprefix("headrace.")
        if "._" not in path and not path.startswith(("tf.python", "tf.compiler", "tf.raw_ops")):
            found[path] = public_names(module)
    found["tf"] = sorted(
        {*found["tf"], "initializers", "keras", "losses", "metrics", "optimizers"}
    )  # Keras's
    return {path: names for path, names in found.items() if names}


def public_names(module: str) -> list[str]:
    members = dict(inspect.getmembers(importlib.import_module(module)))
    return sorted(name for name, value in members.items() if name[0] != "_" and not inspect.ismodule(value))


def compiles(op: Op) -> str:
    if op.name in LOWERINGS or op.name in SPECIAL_LOWERINGS:
        return "lowering"
    return "body" if op.composite_rule else "no"


def gradient(op: Op) -> str:
    def may_carry(argument: Argument) -> bool:
        fixed = {dtype for dtype in dtypes.ANY if dtype.name == argument.type}
        return bool((fixed or op.signature.allowed.get(argument.type, dtypes.ANY)) & _CARRY_GRADIENTS)

    sides = op.signature.inputs, op.signature.outputs
    if not op.differentiable or not all(any(map(may_carry, side)) for side in sides):
        return "none"
    return "rule" if op.gradient_rule else "body" if op.composite_rule else "missing"


def tally(values: list[str]) -> str:
    return ", ".join(f"{value} {count}" for value, count in sorted(collections.Counter(values).items()))


def page() -> str:
    from headrace.tf._left_out import advice

    lines = [INTRODUCTION + "".join(f"| `{name}` | {advice(name)} |\n" for name in LEFT_OUT), "## Names\n"]
    for path, names in namespaces().items():
        listed = textwrap.fill(" ".join(f"`{name}`" for name in names), 110)
        lines.append(f"### {path}\n\n{listed}\n")
    ops = [OPS[name] for name in dir(tf.raw_ops) if not name.startswith("_")]
    lines += [
        f"## Ops\n\n{LEGEND}",
        f"Of {len(ops)} ops:\n",
        f"- Compiles: {tally(list(map(compiles, ops)))}",
        f"- Gradient: {tally(list(map(gradient, ops)))}\n",
        "| Op | Compiles | Gradient |\n|---|---|---|",
        *(f"| {op.name} | {compiles(op)} | {gradient(op)} |" for op in ops),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
