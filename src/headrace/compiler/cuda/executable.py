"""Runs a graph on the GPU, with a plan for each set of shapes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from headrace.compiler.cuda.card import card
from headrace.compiler.cuda.layout import Layout
from headrace.compiler.cuda.lowering import GPU_LOWERINGS
from headrace.compiler.cuda.runner import Runner
from headrace.compiler.cuda.schedule import Schedule, Wait
from headrace.compiler.executable import Executable
from headrace.compiler.ir import Value
from headrace.compiler.plan import Plan, Preferences, make_plan
from headrace.compiler.realize import Expression
from headrace.compiler.sizes import Templates
from headrace.core import dtypes, storage
from headrace.core.tensor import Tensor

_FOR_CACHES = frozenset({"pack", "winograd"})  # the passes that only suit a CPU
_MOST_RECOMPUTED = 40  # in expression cost
_LARGE = 1 << 20  # elements: fewer take about as long as their launch


def _recomputes(value: Value, expression: Expression, uses: float) -> bool:
    """Arithmetic is cheaper than a launch for a small value, and than a trip to memory for a large one."""
    if expression.cost > _MOST_RECOMPUTED or expression.strided:
        return False
    if value.size * uses <= _LARGE:
        return len(expression.reads) <= 3
    read = sum(min(each.size, value.size) * each.dtype.size for each in expression.reads)
    return value.size >= _LARGE and uses <= 8 and read <= 1.1 * value.size * value.dtype.size


_PREFERENCES = Preferences(GPU_LOWERINGS, _recomputes)


class _Machine:
    native_dtypes = dtypes.REAL | dtypes.BOOL
    panel_bytes = 0


class GpuExecutable(Executable):
    """Its arguments may lie on the host or on the GPU."""

    _type_of = operator.attrgetter("_shape", "dtype")

    def compile(self, arguments: Sequence[Tensor]) -> Any:
        return self._runner(*self._plan(arguments), is_single_op=False)

    def compile_single_op(self, arguments: Sequence[Tensor]) -> Runner | None:
        """None if the op would leave the GPU."""
        plan, schedule = self._plan(arguments)
        if any(isinstance(item, Wait) and item.step for item in schedule.everything):
            return None
        return self._runner(plan, schedule, is_single_op=True)

    def _plan(self, arguments: Sequence[Tensor]) -> tuple[Plan, Schedule]:
        templates = self.graph.family.setdefault("GPU templates", Templates())
        templates = Templates() if "share" in self._disabled else templates
        disabled = self._disabled | _FOR_CACHES
        with storage.lock:
            card()
            plan = make_plan(
                self.graph, arguments, _Machine(), disabled, GpuExecutable, templates.lengths, _PREFERENCES
            )
            return plan, Schedule(plan, templates)

    def _runner(self, plan: Plan, schedule: Schedule, is_single_op: bool) -> Runner:
        idle = self.graph.family.setdefault("GPU workspaces", [])
        with storage.lock:
            card()
            layout = Layout(plan, schedule, is_single_op)
            return Runner(plan, schedule, layout, idle, side_by_side="threads" not in self._disabled)
