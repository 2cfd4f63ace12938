"""A plan as the GPU takes it: launches, library calls and host steps, in nested loops and branches."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from headrace.compiler.cuda import jit
from headrace.compiler.cuda.api import array
from headrace.compiler.cuda.card import card
from headrace.compiler.cuda.libraries import LibraryCall, rehearse
from headrace.compiler.cuda.point import ENTRY, THREADS, Specification, ceiling
from headrace.compiler.index import Computed, Index, Quotient, Remainder
from headrace.compiler.kernel import Access, Instruction, Kernel
from headrace.compiler.plan import Plan
from headrace.compiler.sizes import Templates, without_offsets
from headrace.compiler.steps import Buffer, Step

Addresses = Mapping[Buffer, int]

FLAG = "the failed check"  # stands among the buffers that a launch reads or writes
_MOST_BLOCKS = 1 << 16
_NARROW = 1 << 30  # up to here, an index and a grid's stride beyond it fit 32 bits

_COPY = f"""extern "C" __global__ void {ENTRY}(const u8* from, u8* to, u64 size, const int* failed) {{
  if (failed && *failed) return;
  const u64 first = (u64)blockIdx.x * {THREADS} + threadIdx.x;
  for (u64 at = first; at < size / 16; at += (u64)gridDim.x * {THREADS})
    ((Pack<u32, 4>*)to)[at] = ((const Pack<u32, 4>*)from)[at];
  if (first < size % 16) to[size / 16 * 16 + first] = from[size / 16 * 16 + first];
}}
"""
SET_CONDITION = f"""
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(u64 handle, u32 value);
extern "C" __global__ void {ENTRY}(const u8* condition, u64 handle, const int* failed) {{
  if (threadIdx.x == 0) cudaGraphSetConditional(handle, *condition && !*failed);
}}
"""


def _check_source(operands: int) -> str:
    """The first check to fail leaves its number, and copies of the operands that its message will show."""
    pointers = "".join(f"const u8* from{at}, u8* to{at}, " for at in range(operands))
    sizes = "".join(f"u64 size{at}, " for at in range(operands))
    copies = "".join(
        f"  for (u64 at = threadIdx.x; at < size{at}; at += {THREADS}) to{at}[at] = from{at}[at];\n"
        for at in range(operands)
    )
    return (
        f'extern "C" __global__ void {ENTRY}(const u8* bad, {pointers}{sizes}'
        "u64 number, int* failed, int* told) "
        f"{{\n  if (!*bad || *failed) return;\n{copies}  __syncthreads();\n"
        "  if (threadIdx.x == 0) *failed = *told = (int)number;\n}\n"
    )


@dataclass(eq=False)
class Launch:
    """A generated kernel. Its parameters are `pointers`, each a buffer and an offset, and then `numbers`."""

    source: str
    blocks: int
    pointers: list[tuple[Buffer, int]]
    numbers: list[int]
    reads: set[object]
    writes: set[object]
    function: int = 0

    def parameters(self, addresses: Addresses) -> Any:
        """As the driver takes them: an array of pointers, here to the words that follow it."""
        words = [addresses[buffer] + offset for buffer, offset in self.pointers] + self.numbers
        both = array(ctypes.c_uint64, words + words)
        first = ctypes.addressof(both) + 8 * len(words)
        both[: len(words)] = range(first, first + 8 * len(words), 8)
        return both


@dataclass(eq=False)
class Call:
    """A library's work."""

    call: LibraryCall
    step: Step

    def rehearse(self) -> None:
        rehearse(self.call, tuple(buffer.nbytes for buffer in self.step.reads + self.step.writes))

    def run(self, addresses: Addresses) -> None:
        self.call([addresses[buffer] for buffer in self.step.reads + self.step.writes])


@dataclass(eq=False)
class Loop:
    condition: Buffer
    count: int | None
    body: list[Item]


@dataclass(eq=False)
class Branch:
    condition: Buffer
    sides: tuple[list[Item], list[Item]]


@dataclass(eq=False)
class Wait:
    """Python must learn here whether a check has failed, and then serves `step`, if there is one."""

    step: Step | None = None


@dataclass(eq=False)
class Stretch:
    """Items that need no Python between them, which are replayed as one graph."""

    items: list[Item]
    graphs: dict[Any, Any] = field(default_factory=dict)


Item = Launch | Call | Loop | Branch | Wait | Stretch


def flatten(items: list[Item]) -> Iterator[Item]:
    """Each item, and all that it holds."""
    for item in items:
        yield item
        if isinstance(item, Loop):
            yield from flatten(item.body)
        elif isinstance(item, Branch):
            yield from flatten(item.sides[0] + item.sides[1])


def in_stretches(items: list[Item]) -> list[Item]:
    """With each longest run of items that holds no host step joined into a Stretch."""
    result: list[Item] = []
    for item in items:
        if not any(isinstance(each, Wait) for each in flatten([item])):
            if result and isinstance(result[-1], Stretch):
                result[-1].items.append(item)
            else:
                result.append(Stretch([item]))
        elif isinstance(item, Loop):
            result.append(Loop(item.condition, item.count, in_stretches(item.body)))
        elif isinstance(item, Branch):
            result.append(Branch(item.condition, (in_stretches(item.sides[0]), in_stretches(item.sides[1]))))
        else:
            result.append(item)
    return result


def _raises(step: Step) -> bool:
    return step.kind == "host" and not step.detail[0].reason and not step.is_direct_call


class Schedule:
    """`checks` has each step that only raises, and the buffers that keep its operands if it comes to that.

    A graph runs on after a failed check. Kernels that write to a variable then do nothing, and so do those
    that follow computed offsets, which one of the former may have left unwritten.
    """

    def __init__(self, plan: Plan, templates: Templates) -> None:
        self.checks: list[tuple[Step, dict[Buffer, Buffer]]] = []
        self._steps, self._generalize, self._card = plan.steps, templates.for_plan(), card()
        self._positions = {step: position for position, step in enumerate(plan.steps)}
        self._has_checks = any(map(_raises, plan.steps))
        start = self._positions[plan.start]
        self.prologue, self.body = self._items(0, start), self._items(start, len(plan.steps))
        self.everything = list(flatten(self.prologue + self.body))

    def load(self) -> None:
        """Compile what is new."""
        launches = [item for item in self.everything if isinstance(item, Launch)]
        functions = jit.functions(launch.source for launch in launches)
        for launch in launches:
            launch.function = functions[launch.source]

    def _items(self, position: int, end: int) -> list[Item]:
        items: list[Item] = []
        while position < end:
            step = self._steps[position]
            if step.kind == "unless":
                item, position = self._control(position)
                items.append(item)
                continue
            position += 1
            if step.kind == "kernel":
                items.append(self._kernel(step))
            elif step.kind == "copy" and not step.writes[0].boxed:
                items.append(self._copy(step))
            elif step.is_direct_call and isinstance(call := step.detail[0].direct.call, LibraryCall):
                items += [Wait()] * self._is_guarded(step) + [Call(call, step)]  # it cannot heed the flag
            elif step.kind in ("host", "copy"):
                items.append(Wait(step))
        return items

    def _control(self, position: int) -> tuple[Item, int]:
        """The loop, branch or check that begins here, and the position after it."""
        (condition,), skipped = self._steps[position].reads, self._positions[self._steps[position].detail]
        label = self._steps[skipped - 1].detail  # where the jump at the end of the first block leads
        end = self._positions[label]
        if end < position:
            return Loop(condition, label.detail, self._items(position + 1, skipped - 1)), skipped
        if skipped == position + 3 and end == skipped + 1 and _raises(self._steps[position + 1]):
            return self._check(condition, self._steps[position + 1]), end
        return Branch(condition, (self._items(position + 1, skipped - 1), self._items(skipped, end))), end

    def _is_guarded(self, step: Step) -> bool:
        assigns = any(buffer.home == "variable" for buffer in step.writes + step.updates)
        return self._has_checks and (assigns or (step.kind == "kernel" and _follows_offsets(step.detail)))

    def _launch(
        self, step: Step, source: str, blocks: int, pointers: list[tuple[Buffer, int]], numbers: list[int]
    ) -> Launch:
        reads: set[object] = {*step.reads, *[FLAG] * self._is_guarded(step)}
        blocks, numbers = max(min(blocks, _MOST_BLOCKS), 1), [number % 2**64 for number in numbers]
        return Launch(source, blocks, pointers, numbers, reads, {*step.writes, *step.updates})

    def _copy(self, step: Step) -> Launch:
        size, pointers = step.writes[0].nbytes, [(step.reads[0], 0), (step.writes[0], 0)]
        flag = self._card.flag.address * self._is_guarded(step)
        return self._launch(step, _COPY, ceiling(size, 16 * THREADS), pointers, [size, flag])

    def _check(self, condition: Buffer, step: Step) -> Launch:
        copies = {each: Buffer(-1, each.size, each.dtype, False) for each in step.reads if not each.boxed}
        self.checks.append((step, copies))
        pointers = [(condition, 0), *((buffer, 0) for pair in copies.items() for buffer in pair)]
        numbers = [*(each.nbytes for each in copies), len(self.checks)]
        numbers += self._card.flag.address, self._card.mailbox_address
        return Launch(_check_source(len(copies)), 1, pointers, numbers, {condition, *copies}, {FLAG})

    def _kernel(self, step: Step) -> Launch:
        buffers = list(dict.fromkeys(step.arguments))
        merged = _renumbered(step.detail, [buffers.index(buffer) for buffer in step.arguments])
        kernel, offsets = without_offsets(merged, [buffer.dtype.size for buffer in buffers])
        template, sizes = self._generalize(kernel, step.origins)
        specification = Specification(
            template,
            tuple(buffer.dtype for buffer in buffers),
            tuple(offset % 16 == 0 for offset in offsets),
            len(sizes),
            is_wide=max(_largest_index(kernel), *(buffer.size for buffer in buffers)) >= _NARROW,
            is_guarded=self._is_guarded(step),
        )
        source, blocks = jit.render(specification)
        numbers = sizes + [self._card.flag.address] * specification.is_guarded
        return self._launch(step, source, blocks(kernel), list(zip(buffers, offsets, strict=True)), numbers)


def _follows_offsets(kernel: Kernel) -> bool:
    loads = [instruction.attr for instruction in kernel.instructions if instruction.op == "load"]
    accesses = loads + [store.target for store in kernel.stores]
    return any(isinstance(leaf, Computed) for access in accesses for leaf in access.index.leaves())


def _renumbered(kernel: Kernel, numbers: list[int]) -> Kernel:
    """With one pointer for all uses of a buffer, so that the compiler may take pointers to be distinct."""

    def access(old: Access) -> Access:
        return old._replace(buffer=numbers[old.buffer])

    def instruction(old: Instruction) -> Instruction:
        if old.op == "dot":
            return old._replace(attr=tuple(map(access, old.attr)))
        return old._replace(attr=access(old.attr)) if old.op == "load" else old

    return kernel._replace(
        instructions=tuple(map(instruction, kernel.instructions)),
        stores=tuple(store._replace(target=access(store.target)) for store in kernel.stores),
        buffers=max(numbers) + 1,
    )


def _largest_index(kernel: Kernel) -> int:
    """A bound on the numbers that its index arithmetic meets, computed offsets aside."""
    met = [kernel.points, kernel.repeats]

    def reach(index: Index) -> int:
        total = abs(index.constant)
        for atom, step in index.terms:
            if isinstance(atom, int):
                total += abs(step) * kernel.axes[atom].extent
            elif isinstance(atom, Quotient | Remainder):
                dividend = reach(atom.index)
                total += abs(step) * (
                    dividend // atom.divisor if isinstance(atom, Quotient) else atom.divisor
                )
        met.append(total)
        return total

    for op, _, _, attr in kernel.instructions:
        if op in ("iota", "load"):
            reach(attr if op == "iota" else attr.index)
    return max(met)
