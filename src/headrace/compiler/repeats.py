"""Moves a counted loop inside its kernel, where the body is one elementwise kernel that works in place.

Each thread then runs all iterations on a block that stays in its cache, and never waits for another.
"""

from __future__ import annotations

from dataclasses import replace

from headrace.compiler.kernel import Kernel
from headrace.compiler.steps import Step

_MOST_WORK = 1 << 32  # instructions on single elements in one step, so that Ctrl-C is still heard
_MOST_STEPS = 1000
_FEWEST_POINTS = 256  # fewer take as long, as each iteration waits for the last


def repeat_inside_kernels(steps: list[Step]) -> list[Step]:
    result: list[Step] = []
    for step in steps:
        result.append(step)
        if [each.kind for each in result[-5:]] == ["label", "unless", "kernel", "kernel", "jump"]:
            head, test, work, counting, jump = result[-5:]
            if (
                jump.detail is head
                and head.detail
                and _only_counts(counting, test)
                and _is_independent(work, counting)
            ):
                result[-5:] = _repeated(work, head.detail) or result[-5:]
    return result


def _only_counts(step: Step, test: Step) -> bool:
    """Whether it updates the loop's own counter and condition, and nothing else."""
    return len(step.reads) == 1 and set(step.writes) == {*step.reads, *test.reads} and not step.updates


def _is_independent(work: Step, counting: Step) -> bool:
    kernel: Kernel = work.detail
    is_map = not kernel.dot and not work.updates and all(store.kind == "set" for store in kernel.stores)
    return is_map and kernel.points > 1 and set(work.reads).isdisjoint(counting.writes)


def _repeated(work: Step, count: int) -> list[Step]:
    kernel: Kernel = work.detail
    most = _MOST_WORK // (max(kernel.points, _FEWEST_POINTS) * len(kernel.instructions))
    if most < 2 or count > most * _MOST_STEPS:
        return []
    return [
        replace(work, detail=kernel._replace(repeats=min(most, count - done)))
        for done in range(0, count, most)
    ]
