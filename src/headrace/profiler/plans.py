"""A plan in a profile: its steps as plain data, which keeps no model alive, and their times."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from headrace.compiler.cpu.journal import Journal, Ledger
from headrace.compiler.cpu.limits import work_of
from headrace.compiler.cpu.runner import Runner
from headrace.compiler.explain import describe_loops
from headrace.compiler.steps import Buffer, Step
from headrace.core import dtypes
from headrace.core.graph import Graph, Node
from headrace.core.source import describe_tensor
from headrace.core.tensor import Tensor
from headrace.profiler.places import Place, current_place, owner_of

_MOST_ARGUMENTS = 4


def is_collective(op_name: str) -> bool:
    return any(word in op_name for word in ("Collective", "AllReduce", "AllGather"))


class PlanRecord:
    """Events name a step by its position in the table plus `first`."""

    def __init__(
        self,
        name: str,
        graph: Graph | None,
        runner: Runner,
        arguments: Sequence[Tensor],
        journal: Journal,
        first: int,
    ) -> None:
        table = runner.table
        self.name, self.first, self.calls, self.place = name, first, 0, current_place()
        self.target, self.ledger = table.target, Ledger(journal, len(table.rows), first)
        passed = arguments[: len(graph.parameters)] if graph else arguments
        types = [describe_tensor(tensor) for tensor in passed if tensor.dtype is not dtypes.resource]
        self.signature = ", ".join(types[:_MOST_ARGUMENTS] + ["..."] * (len(types) > _MOST_ARGUMENTS))
        self.collectives = [
            position
            for position, step in enumerate(table.steps)
            if step.is_direct_call and is_collective(step.origins[0].op)
        ]
        self.steps: dict[int, dict[str, Any]] = {}  # by position
        self._undescribed: tuple[Graph | None, Runner] | None = graph, runner

    def time_in_collectives(self) -> int:
        return int(self.ledger.nanoseconds[self.collectives].sum()) if self.collectives else 0

    def describe(self, callers: Mapping[Node, Place]) -> None:
        """Fill `steps`, and let go of the plan."""
        pending, self._undescribed = self._undescribed, None
        if pending is None:
            return
        graph, runner = pending
        # A node's copies and gradients share its very `source` object, so that leads back to it.
        scopes: dict[int, str] = {}
        lines: dict[int, Place] = {}
        for node in _nodes(graph) if graph else ():
            if scope := node.name.rpartition("/")[0]:
                scopes.setdefault(id(node.source), scope)
            if line := callers.get(node):
                lines[id(node.source)] = line
        writers: dict[Buffer, int] = {}
        for position, step in enumerate(runner.table.steps):
            is_python = position in runner.table.python_steps
            if step.kind not in ("kernel", "copy", "host") or (is_python and _only_raises(step)):
                continue
            kind = "step" if is_python else "collective" if position in self.collectives else "kernel"
            self.steps[position] = _described(step, scopes, lines, self.place) | {
                "kind": kind,
                "inputs": sorted({writers[each] for each in step.reads + step.updates if each in writers}),
            }
            writers.update(dict.fromkeys(step.writes + step.updates, position))


def _only_raises(step: Step) -> bool:
    return step.kind == "host" and not step.detail[0].reason


def step_name(step: Step) -> str:
    counts = collections.Counter(origin.op for origin in step.origins)
    return ", ".join(op if count == 1 else f"{op} x{count}" for op, count in counts.items()) or "copy"


def step_detail(step: Step) -> str:
    if step.kind == "kernel":
        return describe_loops(step.detail)
    if step.kind == "copy":
        return "a value that Python holds" if step.writes[0].boxed else f"{step.writes[0].nbytes:,} bytes"
    return f"call {step.detail[0].direct.call.name}" if step.is_direct_call else step.detail[0].reason


def step_place(step: Step) -> Place | None:
    """The first of its ops' lines that is the user's own."""
    sources = (origin.source for origin in step.origins)
    return next(((each.file, each.line) for each in sources if owner_of(each.file) == "user"), None)


def _described(
    step: Step, scopes: dict[int, str], lines: dict[int, Place], called_at: Place
) -> dict[str, Any]:
    ops = [(op, scopes.get(id(source), ""), source.file, source.line) for op, source in step.origins]
    callers = (lines[id(source)] for _, source in step.origins if id(source) in lines)
    return {
        "name": step_name(step),
        "detail": step_detail(step),
        "scope": next((scope for _, scope, _, _ in ops if scope), ""),
        "place": step_place(step) or next(callers, called_at),
        "ops": ops,
        "work": work_of(step),
    }


def _nodes(root: Graph) -> Iterator[Node]:
    pending, seen = [root], {id(root)}
    while pending:
        for node in pending.pop().nodes:
            yield node
            pending += [graph for graph in node.subgraphs if id(graph) not in seen]
            seen.update(map(id, node.subgraphs))
