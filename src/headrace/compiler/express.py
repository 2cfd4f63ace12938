"""Writes a group of jobs as one kernel. Views compose into indices, so they cost nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.compiler.fuse import Fusion, Job, Unit
from headrace.compiler.index import Axis, Computed, Domain, Index, Window
from headrace.compiler.ir import Split, Value
from headrace.compiler.kernel import Access, Instruction, Kernel, Limit, Store
from headrace.core.dtypes import DType


def express(unit: Unit, fusion: Fusion) -> tuple[Kernel, list[Value], set[Value]]:
    """The kernel, the value in each of its buffers, and the values that it computes."""
    lead = unit.lead
    pattern = lead.target.attr.pattern if lead.kind == "dot" else None
    split = lead.target.attr.split if lead.kind in ("dot", "reduce") else None
    domain = _loops(lead, split)
    writer = domain.solve(lambda: _Writer(unit, fusion, domain, split))
    axes, limit = domain.axes, None
    if split and domain.length:
        first, position, count = domain.ragged()
        before = Index(0, tuple(term for term in position.terms if term[0] != first))
        limit = Limit(first, Index(count) + before * -1, split.is_loose)
        if split.parts == 1:
            axes = [axis._replace(extent=1) if axis.counts_blocks else axis for axis in axes]
    kernel = Kernel(
        tuple(axes),
        tuple(writer.instructions),
        tuple(writer.stores),
        len(writer.buffers),
        lead.in_order,
        _has_separate_rows(lead),
        pattern=pattern,
        limit=limit,
    )
    return kernel, list(writer.buffers), writer.computed


def _loops(lead: Job, split: Split | None) -> Domain:
    if lead.kind not in ("dot", "reduce", "scan"):
        return Domain([Axis(lead.source.size)])
    attr = lead.target.attr
    length = attr.terms if lead.kind == "dot" else attr.length
    slots, block = (split.slots, split.block) if split else (1, length)
    ragged = length if split and (split.is_loose or slots * block != length) else None
    blocks, terms = Axis(slots, counts_blocks=True), [Axis(block, reduced=True)]
    if lead.kind != "dot":
        return Domain([Axis(attr.outer), blocks, *terms, Axis(attr.inner)], ragged)
    if attr.pattern:
        *results, images, height, width = attr.loops
        terms = [Axis(extent, reduced=True) for extent in (images * block // length, height, width)]
        domain = Domain([blocks, *map(Axis, results), *terms], ragged)
        domain.may_split = lambda axis, inner: False
        return domain
    domain = Domain([blocks, Axis(lead.target.size // slots), *terms], ragged)
    domain.solve(lambda: _factors(domain, lead.target))
    # What follows the product must not cut the loops that its tiles run along too fine.
    domain.may_split = lambda axis, inner: inner >= (16 if domain.axes[axis + 1].reduced else 4)
    return domain


def _has_separate_rows(job: Job) -> bool:
    if not (job.in_order and job.window and len(job.window.dims) > 1) or job.target.inputs[2].uniform is None:
        return False
    (_, stride), *rest = job.window.dims
    return abs(stride) > sum((extent - 1) * abs(step) for extent, step in rest)


def _factors(domain: Domain, dot: Value) -> list[Index]:
    left, right, terms, split = dot.attr[:4]
    position = domain.flat()
    if split:
        extents = [split.slots, left.size // terms, split.block]
        position = domain.through(Window.of(extents, [split.block, terms, 1]), position)
    return [domain.through(window, position) for window in (left, right)]


class _Writer:
    def __init__(self, unit: Unit, fusion: Fusion, domain: Domain, split: Split | None) -> None:
        self.fusion, self.domain = fusion, domain
        self.instructions: dict[Instruction, int] = {}
        self.stores: list[Store] = []
        self.buffers: dict[Value, int] = {}
        self.computed: set[Value] = set()
        self.evaluated: dict[tuple[Value, Index], int] = {}
        self.here = domain.flat(with_reduced=unit.lead.kind != "dot")
        if split and unit.lead.kind == "reduce":
            _, outer, length, inner, _ = unit.lead.target.attr
            extents, strides = (
                [outer, split.slots, split.block * inner],
                [length * inner, split.block * inner, 1],
            )
            self.here = domain.through(Window.of(extents, strides), self.here)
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
            _, outer, _, inner, split = target.attr
            if split:
                layout = Window.of([outer, split.slots, inner], [inner, outer * inner, 1])
                index = self.domain.through(layout, index)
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
        if value.op == "total":
            return self._emit(
                "load", value.dtype, attr=self._access(value.inputs[0], index)._replace(parts=value.attr)
            )
        if value.op == "iota":
            return self._emit("iota", value.dtype, attr=index)
        if value.op == "dot":
            factors = _factors(self.domain, value)
            assert all(factor.is_affine for factor in factors), value.attr
            return self._emit("dot", value.dtype, attr=tuple(map(self._access, value.inputs, factors)))
        operands = tuple(self._evaluate(operand, index) for operand in value.inputs)
        return operands[0] if value.op == "copy" else self._emit(value.op, value.dtype, operands)
