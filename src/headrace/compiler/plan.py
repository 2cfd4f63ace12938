"""The pipeline from a graph and example arguments to a plan, which any back end can run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from headrace.compiler.arena import lay_out
from headrace.compiler.coalesce import coalesce
from headrace.compiler.fuse import Fusion
from headrace.compiler.linearize import Linearization
from headrace.compiler.lower import Specializer
from headrace.compiler.lower.shaped import Shaped
from headrace.compiler.program import Program
from headrace.compiler.prune import Live
from headrace.compiler.realize import Realization
from headrace.compiler.steps import Buffer, Step
from headrace.core.context import override
from headrace.core.dtypes import DType
from headrace.core.graph import Graph
from headrace.core.tensor import EagerTensor, Tensor


class Plan(NamedTuple):
    steps: list[Step]
    outputs: list[
        tuple[Buffer, tuple[int, ...]] | EagerTensor
    ]  # where each lies and its shape, or a constant
    arena_bytes: int


def make_plan(
    graph: Graph, arguments: Sequence[Tensor], native: frozenset[DType], disabled: frozenset[str]
) -> Plan:
    """Plan `graph` for arguments shaped like these. `native` are the dtypes that the back end handles."""
    program = Program(disabled)
    root, specializer = program.root, Specializer(graph.name, program, native)
    with override(graph=specializer, recorders=()):
        inputs = [specializer.argument(position, example) for position, example in enumerate(arguments)]
        outputs = specializer.inline(graph, inputs)
        for tensor in outputs:
            if not isinstance(tensor, EagerTensor):
                held = specializer.held(tensor)
                root.results.append(held.value if isinstance(held, Shaped) else specializer.box(tensor))

    live = Live(root)
    realization = Realization(root, live, inline="inline" not in disabled)
    fusion = Fusion(root, live, realization, group="group" not in disabled)
    linear = Linearization(root, fusion)
    steps, results = linear.steps, linear.results
    if "coalesce" not in disabled:
        steps, leader = coalesce(steps, linear.buffers)
        results = [leader[buffer] for buffer in results]
    arena_bytes = lay_out(steps, linear.buffers, reuse="reuse" not in disabled)

    buffers = iter(results)
    places = [t if isinstance(t, EagerTensor) else (next(buffers), t._shape or ()) for t in outputs]
    return Plan(steps, places, arena_bytes)  # type: ignore[arg-type]
