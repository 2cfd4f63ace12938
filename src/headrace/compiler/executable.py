"""Runs a graph on eager tensors: compiled for each set of shapes, or interpreted if it is tiny."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from headrace.compiler.options import compile_policy, disabled_passes
from headrace.compiler.patience import Patience
from headrace.core import dtypes
from headrace.core.context import context
from headrace.core.graph import Const, Graph, Node
from headrace.core.shape import is_static
from headrace.core.tensor import EagerTensor, Tensor

if TYPE_CHECKING:
    from headrace.compiler.cpu.runner import Runner

# A graph keeps 64 plans, and up to 1,024 while they are small. The least recently made goes first.
_PLANS_KEPT, _MOST_PLANS = 64, 1024
_STEPS_KEPT = 20_000  # each takes about 4 KB
# Up to these, a call costs about as much interpreted, and compiling would never be repaid.
_FEW_OPS, _FEW_ELEMENTS = 3, 4096

Run = Callable[[Sequence[Tensor]], list[Tensor]]


class Executable:
    """Call it with an eager tensor for each of `graph.inputs`, while no tape is listening."""

    _type_of = operator.attrgetter("_storage.shape", "dtype")

    def __init__(self, graph: Graph) -> None:
        self.graph, self._nodes = graph, graph.live_nodes()
        self._policy, self._disabled = compile_policy(), disabled_passes()
        inputs = graph.inputs
        # Native code trusts its arguments' sizes, so plans go by what arrives, not by what was declared.
        self._varying = [
            at for at, tensor in enumerate(graph.parameters) if tensor.dtype is not dtypes.resource
        ]
        self._handles = [
            position for position, tensor in enumerate(inputs) if tensor.dtype is dtypes.resource
        ]
        self._passes_handles = any(tensor.dtype is dtypes.resource for tensor in graph.parameters)
        self._runs: dict[Hashable, Run] = {}
        self._room, self._patience = _PLANS_KEPT, Patience(self._nodes)

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        type_of = self._type_of
        key: Any = tuple([type_of(arguments[position]) for position in self._varying])
        if self._passes_handles:
            key = key, self._aliases(arguments)
        run = self._runs.get(key)
        if run is None:
            if self._policy == "auto" and self._patience.waits(key, arguments):
                return self._interpreter(arguments)
            run = self._runs[key] = self._prepare(arguments)
            if len(self._runs) > self._room:
                self._runs.pop(next(iter(self._runs.copy())), None)
        return run(arguments)

    def _aliases(self, arguments: Sequence[Tensor]) -> Hashable:
        """Which of the handles are one variable, and what each holds."""
        first: dict[int, int] = {}
        handles = [(position, arguments[position]) for position in self._handles]
        return tuple(
            (first.setdefault(id(handle._storage[()]), position), (handle.handle_data or ())[:2])
            for position, handle in handles
        )

    @functools.cached_property
    def _interpreter(self) -> Run:
        return _Interpreter(self.graph, self._nodes)

    def _prepare(self, arguments: Sequence[Tensor]) -> Run:
        if self.interprets(arguments):
            return self._interpreter
        runner = self.compile(arguments)
        self._room = min(max(_STEPS_KEPT // len(runner.plan.steps), _PLANS_KEPT), _MOST_PLANS)
        if self._passes_handles:
            return lambda arguments: runner(arguments, runner.cells(arguments))
        cells = runner.cells(arguments)
        return lambda arguments: runner(arguments, cells)

    def interprets(self, arguments: Sequence[Tensor]) -> bool:
        if self._policy != "auto":
            return self._policy == "never"
        nodes = [node for node in self._nodes if node.op is not Const]
        if len(nodes) > _FEW_OPS or any(node.subgraphs for node in nodes):
            return False
        shapes = [tensor._shape for tensor in arguments] + [t._shape for node in nodes for t in node.outputs]
        return all(math.prod(shape) <= _FEW_ELEMENTS for shape in shapes if is_static(shape))

    def compile(self, arguments: Sequence[Tensor]) -> Runner:
        from headrace.compiler.cpu.runner import Runner
        from headrace.compiler.cpu.table import Table
        from headrace.compiler.cpu.target import current_target
        from headrace.compiler.plan import make_plan
        from headrace.compiler.sizes import Templates

        target, family = current_target(), self.graph.family
        templates = Templates() if "share" in self._disabled else family.setdefault("templates", Templates())
        plan = make_plan(self.graph, arguments, target, self._disabled, Executable, templates.lengths)
        table = Table(plan, target, templates, threaded="threads" not in self._disabled)
        self._patience.note_plan(arguments, table.nanoseconds)
        return Runner(plan, table, family.setdefault("workspaces", []))


class _Interpreter:
    """Runs a graph with eager kernels. It is also the oracle for compiled code."""

    def __init__(self, graph: Graph, nodes: list[Node]) -> None:
        # Values are appended to one list: the arguments, the constants, then each node's outputs.
        constants = [node for node in nodes if node.op is Const]
        others = [node for node in nodes if node.op is not Const]
        tensors = [*graph.inputs, *(tensor for node in constants + others for tensor in node.outputs)]
        places = {id(tensor): place for place, tensor in enumerate(tensors)}
        self.constants = [EagerTensor(node.attrs["value"], node.attrs["dtype"]) for node in constants]
        self.steps = [(node, [places[id(tensor)] for tensor in node.inputs]) for node in others]
        self.outputs = [places[id(tensor)] for tensor in graph.outputs]

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        values, outer = [*arguments, *self.constants], context.source
        try:
            for node, places in self.steps:
                context.source = node.source
                values += node.op.run([values[place] for place in places], node.attrs)
        finally:
            context.source = outer
        # Tapes tell tensors apart by identity, so an output is never the argument itself.
        return [EagerTensor(values[place]._storage, values[place].dtype) for place in self.outputs]
