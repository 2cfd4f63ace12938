"""Works out how often a loop runs, where its counters and limits are constants."""

from __future__ import annotations

from headrace.compiler.ir import Value
from headrace.compiler.lower.linear import as_sum

Line = tuple[int, int]  # a value in iteration k: start + k * step


def iterations(goes_on: Value, counters: dict[Value, Line]) -> int | None:
    """The number of iterations, given that there is a first, and the condition at the end of each."""
    if goes_on.uniform is not None:
        return None if goes_on.uniform else 1
    if goes_on.op == "and":
        first, second = (iterations(part, counters) for part in goes_on.inputs)
        return min(first, second) if first and second else None
    if goes_on.op not in ("lt", "le") or not (dtype := goes_on.inputs[0].dtype).is_integer:
        return None
    left, right = (_line(side, counters) for side in goes_on.inputs)
    if left is None or right is None:
        return None
    gap, closing = right[0] - left[0] + (goes_on.op == "le"), left[1] - right[1]
    if gap > 0 and closing <= 0:
        return None
    count = 1 if gap <= 0 else -(-gap // closing) + 1
    ends = [start + step * last for start, step in (left, right) for last in (0, count - 1)]
    return count if all(dtype.min <= end <= dtype.max for end in ends) else None


def _line(value: Value, counters: dict[Value, Line]) -> Line | None:
    start = step = 0
    for term, factor in as_sum(value).items():
        if term is not None and term not in counters:
            return None
        first, stride = (1, 0) if term is None else counters[term]
        start, step = start + first * factor, step + stride * factor
    return start, step
