"""The tables of lowerings, keyed by TensorFlow's op names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.compiler.lower.shaped import Shaped
from headrace.compiler.program import Program
from headrace.core.dtypes import DType
from headrace.core.op import Op, Rule

# (site, Shaped inputs, **attrs) -> a Shaped of the right size. For primitives on numeric arrays.
LOWERINGS: dict[str, Callable[..., Any]] = {}
# (specializer, input tensors, **attrs) -> tensors. For ops on variables, lists and graphs.
SPECIAL_LOWERINGS: dict[str, Callable[..., Any]] = {}


class Site(NamedTuple):
    """The op being lowered, and the shape and dtype of its output."""

    program: Program
    op: Op
    shape: tuple[int, ...]
    dtype: DType
    fail_if: Callable[[Shaped], None]  # if any element is true, the op's own kernel runs, to raise


def lowering(*names: str, table: dict[str, Callable[..., Any]] = LOWERINGS) -> Callable[[Rule], Rule]:
    """Register a lowering. It may raise `NotKnown` to leave the op to its body or to the host."""

    def register(rule: Rule) -> Rule:
        table.update(dict.fromkeys(names, rule))
        return rule

    return register


def special_lowering(*names: str) -> Callable[[Rule], Rule]:
    return lowering(*names, table=SPECIAL_LOWERINGS)
