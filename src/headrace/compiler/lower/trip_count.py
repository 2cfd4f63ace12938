"""Works out how often a loop runs, where its counters and limits are constants."""

from __future__ import annotations

from headrace.compiler.ir import Value

Line = tuple[int, int]  # a value in iteration k: start + k * step


def counter_step(carry: Value, following: Value) -> int | None:
    """What each iteration adds to an integer loop variable, if that is a constant."""
    if not (carry.dtype.is_integer and carry.size == 1):
        return None
    before, after = _line(following, {carry: (0, 0)}), _line(following, {carry: (1, 0)})
    return before[0] if before and after and after[0] - before[0] == 1 else None


def iterations(goes_on: Value, counters: dict[Value, Line]) -> int | None:
    """The number of iterations, given that there is a first, and the condition at the end of each."""
    if goes_on.uniform is not None:
        return None if goes_on.uniform else 1
    if goes_on.op == "and":
        first, second = (iterations(part, counters) for part in goes_on.inputs)
        return min(first, second) if first and second else None
    sides = [_line(side, counters) for side in goes_on.inputs] if goes_on.op in ("lt", "le") else [None]
    if not all(sides):
        return None
    (low, rising), (high, falling) = sides  # type: ignore[misc]
    gap, closing = high - low + (goes_on.op == "le"), rising - falling
    count = 1 if gap <= 0 else -(-gap // closing) + 1 if closing > 0 else None
    limits = goes_on.inputs[0].dtype
    ends = [start + step * ((count or 1) - 1) for start, step in ((low, rising), (high, falling))]
    return count if all(limits.min <= end <= limits.max for end in (low, high, *ends)) else None


def _line(value: Value, counters: dict[Value, Line], depth: int = 8) -> Line | None:
    if value in counters:
        return counters[value]
    if not (value.dtype.is_integer and value.size == 1 and depth):
        return None
    if value.uniform is not None:
        return int(value.uniform), 0
    match value.op, [_line(operand, counters, depth - 1) for operand in value.inputs]:
        case "add", [(a, b), (c, d)]:
            return a + c, b + d
        case "sub", [(a, b), (c, d)]:
            return a - c, b - d
        case "mul", [(a, b), (c, d)] if any(operand.uniform is not None for operand in value.inputs):
            return a * c, a * d + b * c
        case "cast", [line] if value.dtype.size > value.inputs[0].dtype.size and not value.dtype.is_unsigned:
            return line
    return None
