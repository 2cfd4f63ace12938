"""The pipeline from a graph and example arguments to a plan, which any back end can run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from headrace.compiler.arena import lay_out
from headrace.compiler.coalesce import coalesce
from headrace.compiler.fuse import Fusion
from headrace.compiler.ir import Block
from headrace.compiler.linearize import Linearization
from headrace.compiler.lower import Specializer
from headrace.compiler.lower.rules import LOWERINGS
from headrace.compiler.lower.shaped import Shaped
from headrace.compiler.program import Program
from headrace.compiler.prune import Live
from headrace.compiler.realize import Realization, Recomputes
from headrace.compiler.repeats import repeat_inside_kernels
from headrace.compiler.steady import move_to_prologue, pack_weights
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
    start: Step  # the steps before it need only run when a variable that the plan reads has changed


class Machine(Protocol):
    """What planning needs to know of a back end."""

    @property
    def native_dtypes(self) -> frozenset[DType]: ...

    @property
    def panel_bytes(self) -> int:
        """The width of the columns that its products take at once."""


class Preferences(NamedTuple):
    """Where a back end differs from the CPU in what is worth doing."""

    lowerings: Mapping[str, Callable[..., Any]] = {}  # in the place of the usual ones
    recomputes: Recomputes | None = None


_USUAL = Preferences()


def make_plan(
    graph: Graph,
    arguments: Sequence[Tensor],
    machine: Machine,
    disabled: frozenset[str],
    executable: Callable[[Graph], object],
    lengths: dict[Hashable, int] | None = None,
    preferences: Preferences = _USUAL,
) -> Plan:
    """Plan `graph` for arguments shaped like these. `executable` wraps parts that must be compiled later."""
    program = Program(disabled, {} if lengths is None else lengths)
    root, rules = program.root, {**LOWERINGS, **preferences.lowerings}
    specializer = Specializer(graph.name, program, machine.native_dtypes, executable, rules)
    with override(graph=specializer, recorders=()):
        inputs = [specializer.argument(position, example) for position, example in enumerate(arguments)]
        outputs = specializer.inline(graph, inputs)
        for tensor in outputs:
            if not isinstance(tensor, EagerTensor):
                held = specializer.held(tensor)
                root.results.append(held.value if isinstance(held, Shaped) else specializer.host.box(tensor))

    live = Live(root)
    prologue = Block(None) if "prologue" in disabled else move_to_prologue(root, live)
    if "pack" not in disabled:
        pack_weights(live, machine.panel_bytes)
    live = Live(root)
    realization = Realization(root, live, "inline" not in disabled, preferences.recomputes)
    fusion = Fusion(prologue, root, live, realization, group="group" not in disabled)
    linear = Linearization(prologue, root, fusion)
    steps, results = linear.steps, linear.results
    if "coalesce" not in disabled:
        steps, leader = coalesce(steps, linear.buffers)
        results = [leader[buffer] for buffer in results]
    if not disabled & {"repeat", "coalesce"}:
        steps = repeat_inside_kernels(steps)
    arena_bytes = lay_out(steps, linear.buffers, reuse="reuse" not in disabled)

    buffers = iter(results)
    places = [t if isinstance(t, EagerTensor) else (next(buffers), t._shape or ()) for t in outputs]
    return Plan(steps, places, arena_bytes, linear.start)  # type: ignore[arg-type]
