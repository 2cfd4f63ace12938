"""What a run needs of a graph, in which order, and how its TensorFlow 1 loops and branches nest."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from typing import Any

from headrace.core.errors import InvalidArgumentError
from headrace.core.graph import Node
from headrace.core.op import Effect
from headrace.ops.legacy.dataflow import (
    ENTERS,
    EXITS,
    MERGES,
    NEXT_ITERATIONS,
    SWITCHES,
    ControlTrigger,
    LoopCond,
)

# Under which outcomes something runs: pairs of a predicate's id and its value.
Guard = frozenset[tuple[int, bool]]
ALWAYS: Guard = frozenset()


def malformed(problem: str) -> InvalidArgumentError:
    """The error for control flow that no `tf.cond` or `tf.while_loop` could have made."""
    return InvalidArgumentError(None, None, f"The graph's control flow is malformed: {problem}")


class Loop:
    """One frame, which the frame around it sees as a single op. The top of the graph is one too."""

    op = None

    def __init__(self, name: str, outer: Loop | None) -> None:
        self.name, self.outer = name, outer
        self.enters: list[Node] = []
        self.merges: list[Node] = []  # one for each loop variable
        self.switches: list[Node] = []
        self.exits: list[Node] = []
        self.condition: Node | None = None
        self.units: list[Any] = []  # the other nodes, and the loops inside
        self.inner: dict[str, Loop] = {}
        self.effect = Effect.NONE

    @property
    def inputs(self) -> list[Any]:
        return [node.inputs[0] for node in self.enters]

    @property
    def control_inputs(self) -> list[Node]:
        return [before for node in self.enters for before in node.control_inputs]

    @property
    def outputs(self) -> list[Any]:
        return [node.outputs[0] for node in self.exits]


class Structure:
    """The nodes that `goals` depend on, short of the tensors whose ids are in `fed`."""

    def __init__(self, nodes: Sequence[Node], fed: set[int], goals: Iterable[Node]) -> None:
        self.fed = fed
        needed = self._reach(goals)
        self.nodes = [node for node in nodes if node in needed]
        self.top = Loop("", None)
        self.guards: dict[Any, Guard] = {}
        self.predicates: dict[int, Any] = {}
        self.users: dict[int, list[Any]] = {}  # by the id of a tensor
        self._unit_of: dict[Node, Any] = {}
        self._sort_into_frames()
        self._arrange(self.top)

    def _direct(self, unit: Any) -> list[Node]:
        nodes = [tensor.op for tensor in unit.inputs if id(tensor) not in self.fed]
        return nodes + [node for node in unit.control_inputs if not self.is_replaced(node)]

    def is_replaced(self, node: Node) -> bool:
        """Whether feeds stand in for all that a node makes."""
        return bool(node.outputs) and all(id(tensor) in self.fed for tensor in node.outputs)

    def _reach(self, goals: Iterable[Node]) -> set[Node]:
        found: set[Node] = set()
        pending = list(goals)
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += self._direct(node)
        return found

    def _sort_into_frames(self) -> None:
        frames: dict[Node, Loop] = {}  # where a node's outputs are
        for node in self.nodes:
            frame = next((frames[each] for each in self._direct(node) if each in frames), self.top)
            frames[node] = frame
            for tensor in node.inputs:
                self.users.setdefault(id(tensor), []).append(node)
            if node.op in ENTERS:
                name = node.attrs["frame_name"]
                if name not in frame.inner:
                    frame.inner[name] = Loop(name, frame)
                    frame.units.append(frame.inner[name])
                frames[node] = frame.inner[name]
                frames[node].enters.append(node)
            elif node.op in EXITS and frame.outer is not None:
                frame.exits.append(node)
                frames[node], self._unit_of[node] = frame.outer, frame
            elif node.op in MERGES and any(tensor.op.op in NEXT_ITERATIONS for tensor in node.inputs):
                frame.merges.append(node)
            elif node.op in SWITCHES and node.inputs[1].op.op is LoopCond:
                frame.switches.append(node)
            else:
                frame.condition = node if node.op is LoopCond else frame.condition
                frame.units.append(node)
                self._unit_of[node] = node

    def unit_of(self, node: Node) -> Any:
        """The node, or the loop that it leads out of. None for a loop's other joints."""
        return self._unit_of.get(node)

    def before(self, unit: Any) -> list[Any]:
        """The units of its own frame that `unit` directly depends on."""
        return [self._unit_of[node] for node in self._direct(unit) if node in self._unit_of]

    def ancestors(self, frame: Loop, goals: Iterable[Any], done: set[Any]) -> list[Any]:
        """`goals` and all that they depend on in `frame`, in order, but for what is `done`."""
        found, pending = set(), list(goals)
        while pending:
            if (unit := pending.pop()) not in found and unit not in done:
                found.add(unit)
                pending += self.before(unit)
        return [unit for unit in frame.units if unit in found]

    def _arrange(self, frame: Loop) -> None:
        """Order a frame's units. Whatever is free to do so reads variables before they are changed."""
        for loop in frame.inner.values():
            self._arrange(loop)
        waits = {unit: set(self.before(unit)) for unit in frame.units}
        followers: dict[Any, list[Any]] = {}
        for unit, earlier in waits.items():
            for each in earlier:
                followers.setdefault(each, []).append(unit)
        ranks = {unit: (unit.effect is Effect.WRITES, n, unit) for n, unit in enumerate(frame.units)}
        ready = sorted(ranks[unit] for unit in frame.units if not waits[unit])
        frame.units = []
        while ready:
            unit = heapq.heappop(ready)[2]
            frame.units.append(unit)
            frame.effect = max(frame.effect, unit.effect)
            self.guards[unit] = self._guard(unit)
            for follower in followers.get(unit, ()):
                waits[follower].discard(unit)
                if not waits[follower]:
                    heapq.heappush(ready, ranks[follower])
        if stuck := next((unit for unit, earlier in waits.items() if earlier), None):
            raise malformed(f"`{stuck.name}` depends on itself, or on a value inside another loop.")

    def _guard(self, unit: Any) -> Guard:
        if unit.op is ControlTrigger:
            return ALWAYS
        if unit.op in MERGES:
            return frozenset.intersection(*map(self.guard_of, unit.inputs))
        return ALWAYS.union(*self.input_guards(unit))

    def input_guards(self, unit: Any) -> list[Guard]:
        """The guard of each input, then of each control input."""
        controls = [self.guards.get(self.unit_of(node), ALWAYS) for node in unit.control_inputs]
        return [*map(self.guard_of, unit.inputs), *controls]

    def guard_of(self, tensor: Any) -> Guard:
        """When a tensor has a value."""
        unit = None if id(tensor) in self.fed else self.unit_of(tensor.op)
        if unit is None:
            return ALWAYS
        if unit.op not in SWITCHES:
            return self.guards[unit]
        predicate = unit.inputs[1]
        while predicate.op.type == "Identity" and id(predicate) not in self.fed:
            predicate = predicate.op.inputs[0]
        self.predicates[id(predicate)] = predicate
        return self.guards[unit] | {(id(predicate), bool(tensor.value_index))}
