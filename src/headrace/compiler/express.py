"""Writes a group of jobs as one kernel. Views compose into indices, so they cost nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.compiler.fuse import Fusion, Job, Unit
from headrace.compiler.index import Axis, Computed, Domain, Index, Window
from headrace.compiler.ir import Value
from headrace.compiler.kernel import Access, Instruction, Kernel, Store
from headrace.core.dtypes import DType


def express(unit: Unit, fusion: Fusion) -> tuple[Kernel, list[Value], set[Value]]:
    """The kernel, the value in each of its buffers, and the values that it computes."""
    lead = unit.lead
    pattern = lead.target.attr.pattern if lead.kind == "dot" else None
    if pattern:
        loops = lead.target.attr.loops
        domain = Domain(Axis(extent, at >= len(loops) - 3) for at, extent in enumerate(loops))
        domain.may_split = lambda axis, inner: False
    elif lead.kind == "dot":
        domain = Domain([Axis(lead.target.size), Axis(lead.target.attr.terms, reduced=True)])
        domain.solve(lambda: _factors(domain, lead.target))
        # What follows the product must not cut the loops that its tiles run along too fine.
        domain.may_split = lambda axis, inner: inner >= (16 if domain.axes[axis + 1].reduced else 4)
    elif lead.kind in ("reduce", "scan"):
        _, outer, length, inner = lead.target.attr
        domain = Domain([Axis(outer), Axis(length, reduced=True), Axis(inner)])
    else:
        domain = Domain([Axis(lead.source.size)])
    writer = domain.solve(lambda: _Writer(unit, fusion, domain))
    instructions, stores = tuple(writer.instructions), tuple(writer.stores)
    kernel = Kernel(
        tuple(domain.axes), instructions, stores, len(writer.buffers), lead.in_order, _has_separate_rows(lead)
    )
    return kernel._replace(pattern=pattern), list(writer.buffers), writer.computed


def _has_separate_rows(job: Job) -> bool:
    if not (job.in_order and job.window and len(job.window.dims) > 1) or job.target.inputs[2].uniform is None:
        return False
    (_, stride), *rest = job.window.dims
    return abs(stride) > sum((extent - 1) * abs(step) for extent, step in rest)


def _factors(domain: Domain, dot: Value) -> list[Index]:
    return [domain.through(window, domain.flat()) for window in (dot.attr.left, dot.attr.right)]


class _Writer:
    def __init__(self, unit: Unit, fusion: Fusion, domain: Domain) -> None:
        self.fusion, self.domain = fusion, domain
        self.instructions: dict[Instruction, int] = {}
        self.stores: list[Store] = []
        self.buffers: dict[Value, int] = {}
        self.computed: set[Value] = set()
        self.evaluated: dict[tuple[Value, Index], int] = {}
        self.here = domain.flat(with_reduced=unit.lead.kind != "dot")
        for job in unit.jobs:
            self._write(job)

    def _write(self, job: Job) -> None:
        target, here = job.target, self.here
        if job.kind in ("map", "dot"):
            self.evaluated[target, here] = result = self._compute(target, here)
            if target in self.fusion.written:
                self.stores.append(Store(self._access(target, here), result))
            return
        result = self._evaluate(job.source, here)
        if job.window is not None:
            scatters = target.op == "scatter"
            index = self._through(job.window, here, target.inputs[2] if scatters else None)
            combine = target.attr.combine if scatters else None
            self.stores.append(
                Store(self._access(target, index), result, "update" if combine else "set", combine)
            )
        elif job.kind == "fill" or not any(axis.reduced for axis in self.domain.axes):
            self.stores.append(Store(self._access(target, here), result))
        else:
            index = self.domain.flat(with_reduced=job.kind == "scan")
            self.stores.append(Store(self._access(target, index), result, job.kind, target.attr.combine))

    def _access(self, value: Value, index: Index) -> Access:
        return Access(self.buffers.setdefault(value, len(self.buffers)), index)

    def _emit(self, op: str, dtype: DType, operands: tuple[int, ...] = (), attr: Any = None) -> int:
        return self.instructions.setdefault(Instruction(op, dtype, operands, attr), len(self.instructions))

    def _through(self, window: Window, index: Index, shift: Value | None) -> Index:
        position = self.domain.through(window, index)
        return (
            position if shift is None else position + Index(0, ((Computed(self._evaluate(shift, index)), 1),))
        )

    def _evaluate(self, value: Value, index: Index) -> int:
        if (value, index) not in self.evaluated:
            if self.fusion.realization.is_read(value):
                result = self._emit("load", value.dtype, attr=self._access(value, index))
            else:
                result = self._compute(value, index)
            self.evaluated[value, index] = result
        return self.evaluated[value, index]

    def _compute(self, value: Value, index: Index) -> int:
        if (number := value.uniform) is not None:
            return self._emit("const", value.dtype, attr=int(np.array(number).view(f"u{value.dtype.size}")))
        if value.op == "view":
            source, *shift = value.inputs
            return self._evaluate(source, self._through(value.attr, index, shift[0] if shift else None))
        self.computed.add(value)
        if value.op == "iota":
            return self._emit("iota", value.dtype, attr=index)
        if value.op == "dot":
            return self._emit(
                "dot", value.dtype, attr=tuple(map(self._access, value.inputs, _factors(self.domain, value)))
            )
        operands = tuple(self._evaluate(operand, index) for operand in value.inputs)
        return operands[0] if value.op == "copy" else self._emit(value.op, value.dtype, operands)
