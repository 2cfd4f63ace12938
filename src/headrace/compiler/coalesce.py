"""Removes copies by letting both ends share memory, wherever no value that is still needed is overwritten.

This one pass makes variable updates, loop variables, scatters and results work in place. Sets of
buffers are integers, with a bit for each buffer's number.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from headrace.compiler.kernel import Kernel
from headrace.compiler.steps import Buffer, Step


def bits(buffers: Iterable[Buffer]) -> int:
    return sum({1 << buffer.number for buffer in buffers})


def live_after(steps: list[Step], buffers: list[Buffer]) -> list[int]:
    """For each step, the buffers whose contents may be read later."""
    variables = bits(buffer for buffer in buffers if buffer.home == "variable")
    at_exit = bits(buffer for buffer in buffers if buffer.home != "arena" or buffer.is_kept)
    at_label: dict[Step, int] = defaultdict(int)
    result, settled = [0] * len(steps), False
    while not settled:
        live, settled, assumed = at_exit, True, {}
        for position in reversed(range(len(steps))):
            step = steps[position]
            if step.kind in ("jump", "unless"):
                assumed[step.detail] = at_label[step.detail]
                live = at_label[step.detail] | (live if step.kind == "unless" else 0)
            result[position] = live
            live = live & ~bits(step.writes) | bits(step.reads + step.updates)
            if step.kind in ("host", "jump"):  # an error or an interrupt shows the variables to the user
                live |= variables
            elif step.kind == "label":
                at_label[step] = live
                settled &= assumed.get(step, live) == live
    return result


def _cannot_overwrite(step: Step, target: Buffer) -> int:
    """The buffers that a step reads anywhere but at the element of `target` that it is about to write."""
    if step.is_direct_call:
        return bits(step.reads) | bits(other for other in step.writes if other is not target)
    if step.kind != "kernel":
        return 0
    kernel: Kernel = step.detail
    stores = [store for store in kernel.stores if step.arguments[store.target.buffer] is target]
    in_step = len(stores) == 1 and stores[0].kind in ("set", "update") and not kernel.in_order
    unsafe = [step.arguments[access.buffer] for access in kernel.dot.attr] if kernel.dot else []
    for instruction in kernel.instructions:
        if instruction.op == "load" and not (in_step and instruction.attr.index == stores[0].target.index):
            unsafe.append(step.arguments[instruction.attr.buffer])
    return bits(unsafe) | bits(other for other in step.writes + step.updates if other is not target)


def coalesce(steps: list[Step], buffers: list[Buffer]) -> tuple[list[Step], dict[Buffer, Buffer]]:
    """The steps that remain, now on shared buffers, and the buffer that stands for each old one."""
    variables = [buffer for buffer in buffers if buffer.home == "variable"]
    # For each buffer, a pair per write: what must survive it, and the source if it is a copy.
    writes: dict[Buffer, list[tuple[int, int]]] = defaultdict(list)
    for step, live in zip(steps, live_after(steps, buffers), strict=True):
        touched = variables if step.kind == "host" and step.detail[0].touches_variables else []
        for buffer in step.writes + step.updates + touched:
            source = bits(step.reads) if step.kind == "copy" else 0
            writes[buffer].append((live | _cannot_overwrite(step, buffer), source))

    leader = {buffer: buffer for buffer in buffers}
    members = {buffer: [buffer] for buffer in buffers}
    masks = {buffer: 1 << buffer.number for buffer in buffers}

    assigned = {buffer for step in steps for buffer in step.writes if buffer.home in ("variable", "result")}

    def overwrites(writer: Buffer, victim: Buffer) -> bool:
        both = masks[writer] | masks[victim]
        return any(live & masks[victim] and not source & both for live, source in writes[writer])

    for copy in _most_frequent_first(steps):
        keep, drop = sorted(
            (leader[copy.reads[0]], leader[copy.writes[0]]), key=lambda end: end.home == "arena"
        )
        if keep is drop or drop.home != "arena" or (drop.is_kept and keep in assigned):
            continue
        if not (overwrites(keep, drop) or overwrites(drop, keep)):
            keep.is_kept |= drop.is_kept
            leader.update(dict.fromkeys(members[drop], keep))
            members[keep] += members.pop(drop)
            masks[keep] |= masks.pop(drop)
            writes[keep] += writes.pop(drop, [])
    return _renamed(steps, leader), leader


def _most_frequent_first(steps: list[Step]) -> list[Step]:
    """The copies: those in the deepest loops first, and then the largest."""
    heads = {step.detail for step in steps if step.kind == "jump"}
    open_loops: list[Step] = []
    depths = {}
    for step in steps:
        if step.kind == "jump" and open_loops and step.detail is open_loops[-1]:
            open_loops.pop()
        elif step.kind == "jump":
            heads.discard(step.detail)  # it leads forward
        elif step in heads:
            open_loops.append(step)
        elif step.kind == "copy":
            depths[step] = len(open_loops), step.writes[0].nbytes
    return sorted(depths, key=depths.__getitem__, reverse=True)


def _renamed(steps: list[Step], leader: dict[Buffer, Buffer]) -> list[Step]:
    kept = []
    unfinished: set[Buffer] = set()  # variables whose memory holds a value not yet assigned to them
    for step in steps:
        assigned = step.kind == "copy" and step.writes[0].home == "variable"
        for role in (step.reads, step.writes, step.updates, step.arguments):
            role[:] = [leader[buffer] for buffer in role]
        if step.kind != "copy" or step.reads != step.writes:
            step.may_pause = not unfinished
            unfinished.update(buffer for buffer in step.writes + step.updates if buffer.home == "variable")
            kept.append(step)
        if assigned:
            unfinished.discard(step.writes[0])
    return kept
