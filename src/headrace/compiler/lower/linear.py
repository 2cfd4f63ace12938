"""Integer scalars as sums of others: enough to see that a loop counts, or that a slice has a fixed length."""

from __future__ import annotations

from collections import Counter

from headrace.compiler.ir import Value

Sum = dict[Value | None, int]  # the factor of each value; None stands for the number one


def as_sum(value: Value, depth: int = 8) -> Sum:
    if value.uniform is not None:
        return {None: int(value.uniform)}
    if depth and value.op in ("add", "sub", "mul", "cast"):
        first, last = (as_sum(operand, depth - 1) for operand in (value.inputs[0], value.inputs[-1]))
        source = value.inputs[0].dtype
        if value.op in ("add", "sub"):
            return combined(first, last, 1 if value.op == "add" else -1)
        if value.op == "mul" and (constant(first) is not None or constant(last) is not None):
            varying, factor = (last, first) if constant(first) is not None else (first, last)
            return combined({}, varying, factor.get(None, 0))
        if (
            value.op == "cast"
            and source.is_integer
            and (value.bounds or value.dtype.min <= source.min < source.max <= value.dtype.max)
        ):
            return first
    return {value: 1}


def combined(first: Sum, second: Sum, factor: int) -> Sum:
    total = Counter(first)
    total.update({term: own * factor for term, own in second.items()})
    return {term: own for term, own in total.items() if own}


def constant(total: Sum) -> int | None:
    return total.get(None, 0) if total.keys() <= {None} else None


def difference(high: Value, low: Value) -> int | None:
    """`high - low`, if that is a constant."""
    return constant(combined(as_sum(high), as_sum(low), -1))
