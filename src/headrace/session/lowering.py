"""Turns the part of a `tf.Graph` between some feeds and fetches into the ops of a function.

Variables and tables become a session's own, references become reads and writes, frames become While,
Switch and Merge become If, and tensor arrays become lists. The result compiles like any function.
"""

from __future__ import annotations

import copy
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.context import context, override
from headrace.core.convert import constant
from headrace.core.errors import InvalidArgumentError
from headrace.core.graph import Const, Graph, Node, Placeholder, shape_or_handle
from headrace.core.op import Effect, Op
from headrace.core.shape import generalize, refines
from headrace.core.static import static_value
from headrace.core.tensor import SymbolicTensor, Tensor
from headrace.ops import assertions, control_flow
from headrace.ops.legacy import dataflow, references
from headrace.ops.variables import VarIsInitializedOp
from headrace.saving.sandbox import GrantPaths
from headrace.session import iterators, tensor_arrays
from headrace.session import resources as state
from headrace.session.resources import Reference, Resources
from headrace.session.structure import Guard, Loop, Structure, malformed

_PASS_ON = (*dataflow.NEXT_ITERATIONS, dataflow.LoopCond)


def lower(
    graph: Any, feeds: Sequence[tuple[Any, Tensor]], fetches: Sequence[Any], resources: Resources
) -> Any:
    """Add what `fetches` need to the current graph. Returns their tensors, with None for each op."""
    fed = {id(tensor) for tensor, _ in feeds}
    goals = [each if isinstance(each, Node) else each.op for each in fetches if id(each) not in fed]
    structure = Structure(graph.nodes, fed, goals)
    given = {id(inside): outside for outside, inside in graph.captures.values()}
    scope = _Scope(structure, resources, given | {id(tensor): value for tensor, value in feeds}, fetches)
    for sandbox in _sandboxes(structure.nodes):
        GrantPaths(*(value for _, value in feeds if value.dtype is dtypes.string), sandbox=sandbox)
    scope.emit(structure.top.units)
    for goal in goals:
        if structure.unit_of(goal) not in structure.top.units:
            raise malformed(
                f"`{goal.name}` is inside a loop, so it cannot be fetched. Fetch the loop's result."
            )
        scope.force(structure.unit_of(goal))
    return [None if isinstance(each, Node) else scope.fetch(each) for each in fetches]


def _sandboxes(nodes: Sequence[Node]) -> set[Any]:
    """The guards of the imported ops that use files."""
    found = set()
    for node in nodes:
        if "sandbox" in node.attrs:
            found.add(node.attrs["sandbox"])
        elif "library" in node.attrs:
            found.add(node.attrs["library"].sandbox)
        for graph in node.subgraphs:
            found |= _sandboxes(graph.nodes)
    return found


class _Loosened(Exception):
    """A loop variable changes its shape, so the loop must be traced again."""


class _Scope:
    """The values of one frame's tensors, given the outcomes of some predicates (`facts`)."""

    def __init__(
        self, structure: Structure, resources: Resources, values: Any, fetches: Sequence[Any]
    ) -> None:
        self.structure, self.resources, self.frame = structure, resources, structure.top
        self.values: ChainMap[int, Any] = ChainMap(values)
        self.wanted = {*map(id, fetches), *structure.predicates}  # even if no op waits for them
        self.facts: dict[int, bool] = {}
        self.done: set[Any] = set()
        self.lists = tensor_arrays.lowering_for(structure)

    def child(self) -> _Scope:
        child = copy.copy(self)
        child.values, child.facts, child.done = self.values.new_child(), dict(self.facts), set(self.done)
        return child

    def value(self, tensor: Any) -> Any:
        if id(tensor) not in self.values:
            raise malformed(f"`{tensor.name}` is used where it has no value.")
        return self.values[id(tensor)]

    def tensor(self, tensor: Any) -> Any:
        value = self.value(tensor)
        return value.read() if isinstance(value, Reference) else value

    def fetch(self, tensor: Any) -> Tensor:
        problem = f"`{tensor.name}` has no value: it is in a branch that was not taken."
        if id(tensor) not in self.values:
            raise InvalidArgumentError(None, None, problem)
        for key, side in self.structure.guard_of(tensor):
            if key in self.values:
                assertions.Assert(self.tensor(self.structure.predicates[key]) == side, problem)
        return self.tensor(tensor)

    def _holds(self, guard: Guard) -> bool:
        return all(self.facts.get(key) == side for key, side in guard)

    def _undecided(self, guards: Sequence[Guard]) -> int | None:
        """A predicate that is computed already, and on which it depends whether one of `guards` holds."""
        possible = [g for g in guards if all(self.facts.get(key, side) == side for key, side in g)]
        return next((k for g in possible for k, _ in g if k not in self.facts and k in self.values), None)

    def emit(self, units: Sequence[Any]) -> None:
        """Lower each unit that is sure to run. The others wait for a Merge that needs them."""
        for unit in units:
            if unit in self.done or not self._holds(self.structure.guards[unit]):
                continue
            joins = unit.op in dataflow.MERGES or unit.op is dataflow.ControlTrigger
            predicate = self._undecided(self.structure.input_guards(unit)) if joins else None
            if predicate is not None:
                self._branch(predicate, unit)
                continue
            with override(source=getattr(unit, "source", None)):
                results = self._loop(unit) if isinstance(unit, Loop) else self._node(unit)
            for tensor, result in zip(unit.outputs, results):
                if id(tensor) not in self.structure.fed:
                    self.values[id(tensor)] = result
            self.done.add(unit)

    def force(self, unit: Any) -> None:
        """Lower a unit that may be in a branch, though nothing merges its result."""
        if unit not in self.done and (key := self._undecided([self.structure.guards[unit]])) is not None:
            self._branch(key, unit)

    def _branch(self, key: int, goal: Any) -> None:
        """Lower `goal`, and what it still waits for, for each outcome of a predicate."""
        predicate = self.tensor(self.structure.predicates[key])
        units = self.structure.ancestors(self.frame, [goal], self.done)
        if (known := static_value(predicate)) is not None:
            self.facts[key] = bool(known)
            self.emit(units)
            self.force(goal)
            return
        sides, graphs = [self.child(), self.child()], [Graph("cond_branch", context.graph) for _ in range(2)]
        for outcome, side, graph in zip((True, False), sides, graphs):
            side.facts[key] = outcome
            with graph.as_default():
                side.emit(units)
                side.force(goal)
        self.done |= sides[0].done | sides[1].done
        results = self._leaving(sides, graphs, goal)
        for side, graph in zip(sides, graphs):
            with graph.as_default():
                graph.finish([side._or_fake(name, like) for name, like in results.items()])
        self.values.update(zip(results, control_flow.add_branches(control_flow.If, predicate, graphs)))

    def _leaving(self, sides: Sequence[_Scope], graphs: Sequence[Graph], goal: Any) -> dict[int, Tensor]:
        """The values that must leave an If: the goal's, and those that gradients will use later."""
        results, merged = {}, set(map(id, goal.outputs))
        for side, graph in zip(sides, graphs):
            for key, value in side.values.maps[0].items():
                is_inside = isinstance(value, SymbolicTensor) and value.graph is graph
                if not (is_inside or (key in merged and goal.op in dataflow.MERGES)):
                    self.values[key] = value
                elif key in self.wanted or not self.done.issuperset(self.structure.users.get(key, ())):
                    results[key] = value
        return results

    def _or_fake(self, key: int, like: Tensor) -> Tensor:
        if key in self.values:
            return self.values[key]
        return control_flow.FakeParam(dtype=like.dtype, shape=like._shape)

    def _loop(self, loop: Loop) -> list[Any]:
        if loop.condition is None or not loop.merges:
            raise malformed(f"the loop `{loop.name}` has no condition. A tensor inside it cannot be fetched.")
        outside = self.child()
        outside.frame = loop
        outside.values.update({id(node.outputs[0]): self.value(node.inputs[0]) for node in loop.enters})
        edges = [sorted(merge.inputs, key=_is_back_edge) for merge in loop.merges]
        initial = [outside.tensor(pair[0]) for pair in edges]
        invariants = [shape_or_handle(tensor) for tensor in initial]

        def inside(variables: Sequence[Tensor], wanted: Sequence[Any]) -> list[Tensor]:
            scope = outside.child()
            scope._bind(loop, variables)
            scope.emit(self.structure.ancestors(loop, [tensor.op for tensor in wanted], scope.done))
            return [scope.tensor(tensor) for tensor in wanted]

        def body(variables: list[Tensor]) -> list[Tensor]:
            results = inside(variables, [pair[-1] for pair in edges])
            changed = [n for n, t in enumerate(results) if not refines(t._shape, variables[n]._shape)]
            for n in changed:
                invariants[n] = generalize(results[n]._shape, variables[n]._shape)
            if changed:
                raise _Loosened
            return results

        test = loop.condition.outputs
        while True:
            try:
                final = control_flow.add_loop(
                    lambda values: inside(values, test)[0], body, initial, invariants
                )
                break
            except _Loosened:
                continue
        outside._bind(loop, final)
        return [outside.value(node.inputs[0]) for node in loop.exits]

    def _bind(self, loop: Loop, variables: Sequence[Tensor]) -> None:
        self.values.update({id(merge.outputs[0]): value for merge, value in zip(loop.merges, variables)})
        for switch in loop.switches:
            self.values.update(dict.fromkeys(map(id, switch.outputs), self.value(switch.inputs[0])))

    def _node(self, node: Node) -> Sequence[Any]:
        op = node.op
        if op is Const:
            assert context.graph is not None
            return [context.graph.constant(node.attrs["value"], node.attrs["dtype"])]
        if op is Placeholder:
            if id(node.outputs[0]) not in self.values:
                raise InvalidArgumentError(None, node, _unfed(node))
            return []
        if op in dataflow.SWITCHES:
            return [self.value(node.inputs[0])] * 2
        if op in _PASS_ON:
            return [self.value(node.inputs[0])]
        if op in dataflow.MERGES:
            for index, tensor in enumerate(node.inputs):
                if self._holds(self.structure.guard_of(tensor)):
                    return [self.tensor(tensor), constant(index, dtypes.int32)]
            return []
        if state.declares_resource(node):
            return [self.resources.declared_by(node)]
        if op in references.ON_RESOURCES:
            return self._update(node)
        inputs = [self.tensor(tensor) for tensor in node.inputs]
        if op.name == "Identity" and node.outputs[0].dtype is dtypes.resource:
            return inputs
        if "library" in node.attrs and node.type in iterators.LATE_OPS:
            return iterators.lower_late(node, inputs, self.resources)
        if self.lists is not None and op in tensor_arrays.OPS:
            return self.lists.apply(node, inputs)
        attrs = (
            node.attrs | {"_stream": self.resources.stream_of(node)}
            if "_stream" in node.attrs
            else node.attrs
        )
        results = _apply(op, inputs, attrs)
        for result, declared in zip(results, node.outputs):
            # `set_shape` may have told it, as after a Python callback. What a file claims is not believed.
            if result._shape is None and node.node_def_proto is None:
                result.set_shape(declared.shape)
        return results

    def _update(self, node: Node) -> list[Any]:
        """Lower an op on references to its twin on resources."""
        twin = references.ON_RESOURCES[node.op]
        inputs = []
        for argument, tensor in zip(twin.signature.inputs, node.inputs):
            value = self.value(tensor)
            if argument.type == "resource" and not isinstance(value, Reference):
                raise node.op.failure(InvalidArgumentError, f"`{tensor.name}` is not a variable.", [])
            inputs.append(value.handle if argument.type == "resource" else self.tensor(tensor))
        attrs = {name: node.attrs[name] for name in twin.attrs}
        return _apply(twin, inputs, attrs) or [self.value(node.inputs[0])]


def _is_back_edge(tensor: Any) -> bool:
    return tensor.op.op in dataflow.NEXT_ITERATIONS


def _apply(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
    """Add an op, with checks on the variables that it takes and that have no value yet."""
    unset = {position: cell for position, value in enumerate(inputs) if (cell := state.unset_cell(value))}
    if unset and op is VarIsInitializedOp:
        return [state.IsSet(cell=unset[0])]
    uses = {cell: state.first_use(op, attrs, position) for position, cell in unset.items()}
    for cell in (cell for cell, use in uses.items() if use is Effect.READS):
        state.RequireSet(cell=cell)
    results = op.apply(inputs, attrs)
    for cell in (cell for cell, use in uses.items() if use is Effect.WRITES):
        state.MarkSet(cell=cell)
    return results


def _unfed(node: Node) -> str:
    tensor = node.outputs[0]
    return (
        f"You must feed a value for placeholder tensor '{node.name}' with dtype {tensor.dtype.name} and "
        f"shape {tensor.shape}. Add {tensor.name!r} to `feed_dict`."
    )
