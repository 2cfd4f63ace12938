"""The lowering of While.

The body is lowered until its assumptions hold: which loop variables keep their shapes, which
variables it assigns, and, if the number of iterations is a constant, how far each list grows. A last
iteration that slices less than the others, as a short last batch does, is lowered apart, after the loop.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from headrace.compiler.ir import Loop, Value
from headrace.compiler.lower.control import truth
from headrace.compiler.lower.dense_list import DenseList
from headrace.compiler.lower.layout import Layout
from headrace.compiler.lower.linear import difference
from headrace.compiler.lower.memory import Memory, Writes
from headrace.compiler.lower.rules import special_lowering
from headrace.compiler.lower.shaped import Shaped, concatenate
from headrace.compiler.lower.specialize import Specializer
from headrace.compiler.lower.trip_count import Line, iterations
from headrace.core import dtypes
from headrace.core.graph import Graph, shape_or_handle
from headrace.core.op import Effect
from headrace.core.tensor import Tensor
from headrace.ops.control_flow import derived

_GOES_ON, _ITERATION, _FIRST_SLOT = range(3)  # positions among the lowered loop's variables


@special_lowering("While")
def _while(lower: Specializer, *operands: Tensor, cond: Graph, body: Graph) -> list[Tensor]:
    starts = truth(lower, lower.inline(cond, operands)[0])
    return (
        list(operands) if starts.value.uniform == 0 else _Loop(lower, operands, cond, body, starts).lower_it()
    )


def _appends(body: Graph, slot: int) -> int | None:
    """How many elements the body appends to a loop variable, if it does nothing else to it.

    A write that may resize the list is taken for an append, until its index shows otherwise.
    """
    result, count = body.outputs[slot], 0
    while result.op.type in ("Identity", "TensorListPushBack") or result.op.attrs.get(
        "resize_if_index_out_of_bounds"
    ):
        result, count = result.op.inputs[0], count + (result.op.type != "Identity")
    return count if result is body.inputs[slot] else None


def _only_collects(cond: Graph, body: Graph, slot: int) -> bool:
    """Whether a loop variable is a list that the loop writes and never looks at."""
    chain = [body.outputs[slot]]
    while chain[-1].op.type in ("Identity", "TensorListPushBack", "TensorListSetItem"):
        chain.append(chain[-1].op.inputs[0])
    body_uses, cond_uses = (derived(graph, "uses", partial(_uses, graph)) for graph in (body, cond))
    return (
        chain[-1] is body.inputs[slot]
        and all(body_uses[id(tensor)] == 1 for tensor in chain)
        and not cond_uses[id(cond.inputs[slot])]
    )


def _uses(graph: Graph) -> Counter[int]:
    operands = [tensor for node in graph.live_nodes() for tensor in node.inputs]
    return Counter(map(id, [*operands, *graph.outputs]))


class _Body(NamedTuple):
    memory: Memory
    outputs: list[Tensor]
    goes_on: Shaped


def _slices_on_host(body: _Body) -> bool:
    """Whether the body needs a slice whose length may change between iterations."""
    block, held = body.memory.block, [getattr(tensor, "held", None) for tensor in body.outputs]
    pending: list[Any] = [
        *block.effects,
        *(each.data if isinstance(each, DenseList) else each for each in held),
    ]
    seen = set()
    while pending:
        value = pending.pop()
        value = value.value if isinstance(value, Shaped) else value
        if isinstance(value, Value) and value.block is block and value not in seen:
            if value.op == "host" and value.origin.op == "StridedSlice" and None in value.attr.output_shapes:
                return True
            seen.add(value)
            pending += value.inputs
    return False


class _Loop:
    def __init__(
        self, lower: Specializer, operands: Sequence[Tensor], cond: Graph, body: Graph, starts: Shaped
    ) -> None:
        self.lower, self.operands, self.cond, self.body, self.starts = lower, operands, cond, body, starts
        self.counters: dict[int, Line] = {}
        self._start_over(None)

    def _start_over(self, count: int | None) -> None:
        """Assume the best, for a loop of `count` iterations."""
        lower, operands = self.lower, self.operands
        appends = {slot: _appends(self.body, slot) for slot in range(len(operands))}
        self.layouts = {slot: Layout.of(lower, operands[slot]) for slot in appends if appends[slot] != 0}
        self.growth = {slot: each for slot, each in appends.items() if each and self.layouts[slot].dense}
        self.writes, self.count = Writes(), count

    def lower_it(self) -> list[Tensor]:
        settled = self._settle()
        count = self.count
        if count and count > 1 and _slices_on_host(settled):
            self._start_over(count - 1)
            if not _slices_on_host(settled := self._settle()):
                return self.lower.inline(self.body, self._finish(*settled))
            self._start_over(count)
            settled = self._settle()
        return self._finish(*settled)

    def _settle(self) -> _Body:
        """The first attempt whose assumptions all hold."""
        while True:
            memory, inputs, outputs, goes_on = self._attempt()
            layouts, writes = dict(self.layouts), self.writes
            is_revised = self._revise(memory, outputs)
            # The count can be read from an attempt that was wrong only about lists that nothing reads.
            is_trusted = writes == self.writes and all(
                layout == self.layouts[slot] or _only_collects(self.cond, self.body, slot)
                for slot, layout in layouts.items()
            )
            if not ((is_trusted and self._find_count(inputs, outputs, goes_on)) or is_revised):
                return _Body(memory, outputs, goes_on)

    def _attempt(self) -> tuple[Memory, list[Tensor], list[Tensor], Shaped]:
        lower, program = self.lower, self.lower.ir
        with lower.nested(is_loop=True, repeated=self.writes) as memory:
            iteration = Shaped(program, program.node("carry", (), _ITERATION, 1, dtypes.int64), ())
            iteration.value.bounds = (0, self.count - 1) if self.count else None
            inputs = list(self.operands)
            for slot in self.layouts:
                inputs[slot] = self._variable(slot, "carry", (), iteration)
            outputs = lower.inline(self.body, inputs)
            self.following = iteration + 1
            goes_on = (
                self.following < self.count
                if self.count
                else truth(lower, lower.inline(self.cond, outputs)[0])
            )
        return memory, inputs, outputs, goes_on

    def _variable(self, slot: int, op: str, inputs: tuple[Value, ...], iteration: Shaped) -> Tensor:
        """A loop variable after `iteration` iterations."""
        lower, layout = self.lower, self._at_capacity(slot)
        if slot in self.counters:
            start, step = self.counters[slot]
            return lower.tensor((iteration * step + start).cast(layout.dtype).reshape(layout.array_shape))
        traced = shape_or_handle(self.body.inputs[slot])
        tensor = layout.receive(lower, op, inputs, _FIRST_SLOT + slot, traced)
        dense = self.layouts[slot].dense
        if slot in self.growth and dense and op == "carry":
            filled = (iteration * self.growth[slot] + dense.length).cast(dtypes.int32)
            return lower.list_tensor(replace(tensor.held, filled=filled))
        return tensor

    def _at_capacity(self, slot: int) -> Layout:
        layout = self.layouts[slot]
        if slot in self.growth and layout.dense:
            length = layout.dense.length + self.growth[slot] * (self.count or 1)
            return layout._replace(dense=layout.dense._replace(length=length))
        return layout

    def _revise(self, memory: Memory, outputs: list[Tensor]) -> bool:
        """Widen what the attempt proved too narrow, and say whether there was any."""
        before = dict(self.layouts), dict(self.growth), self.writes
        self.writes |= memory.writes
        for slot, layout in self.layouts.items():
            held: Any = self.lower.held(outputs[slot])
            if slot in self.growth and layout.dense and isinstance(held, DenseList):
                self.layouts[slot] = layout._replace(dense=held.type._replace(length=layout.dense.length))
            elif slot in self.growth and self.count:  # its writes are not appends after all
                del self.growth[slot]
                self.layouts[slot] = Layout.of(self.lower, self.operands[slot])
            else:
                self.layouts[slot] = layout.join(Layout.of(self.lower, outputs[slot]))
        return before != (self.layouts, self.growth, self.writes)

    def _find_count(self, inputs: list[Tensor], outputs: list[Tensor], goes_on: Shaped) -> bool:
        """Learn the number of iterations, or give up on growing lists in place; say if either happened."""
        if self.count:
            return False
        lines, by_carry = {}, {}
        for slot, layout in self.layouts.items():
            if layout.shape is not None and layout.dtype.is_integer and math.prod(layout.shape) == 1:
                start, carry, following = (
                    self.lower.array(each[slot]).value for each in (self.operands, inputs, outputs)
                )
                step = difference(following, carry)
                if step is not None and start.uniform is not None and abs(int(start.uniform)) < 2**62:
                    lines[slot] = by_carry[carry] = int(start.uniform), step
        if self.starts.value.uniform and self.cond.effect < Effect.WRITES:
            self.count = iterations(goes_on.value, by_carry)
        if self.count:
            self.counters = lines
            # With the counters' ranges known, a shape that seemed to vary may not.
            varying = [slot for slot, layout in self.layouts.items() if layout.is_boxed]
            self.layouts |= {slot: Layout.of(self.lower, self.operands[slot]) for slot in varying}
            return True
        growing = [slot for slot in self.growth if self.layouts[slot].dense]
        self.layouts.update({slot: Layout(dtypes.variant) for slot in growing})
        return bool(growing)

    def _finish(self, memory: Memory, outputs: list[Tensor], goes_on: Shaped) -> list[Tensor]:
        lower, program = self.lower, self.lower.ir
        zero = Shaped.full(program, (), 0, dtypes.int64)
        initial = [self.starts.value, zero.value, *[zero.value] * len(outputs)]
        memory.block.results = [goes_on.value, self.following.value, *[zero.value] * len(outputs)]
        for slot in sorted(self.layouts.keys() - self.counters.keys()):
            initial[_FIRST_SLOT + slot] = self._initial(slot)
            with lower.resumed(memory):
                memory.block.results[_FIRST_SLOT + slot] = self._at_capacity(slot).pack(lower, outputs[slot])
        node = program.node("loop", initial, Loop(memory.block, self.count))
        if memory.block.effects:
            lower.memory.happen(node, memory.writes)
        results = list(self.operands)
        for slot in self.layouts:
            results[slot] = self._variable(slot, "result", (node,), zero + (self.count or 0))
        return results

    def _initial(self, slot: int) -> Value:
        lower, layout, operand = self.lower, self._at_capacity(slot), self.operands[slot]
        held = lower.held(operand)
        if not (
            slot in self.growth
            and layout.dense
            and isinstance(held, DenseList)
            and layout.array_shape != (0,)
        ):
            return layout.pack(lower, operand)
        if not held.type.length:
            return layout.undefined(lower)
        room = Shaped.full(lower.ir, layout.array_shape, 0, layout.array_dtype)
        if held.data is None:
            return room.value
        return concatenate([held.data, room.take(0, 0, room.shape[0] - held.type.length)], 0).value
