"""Long sums go in blocks, which keeps rounding from drifting and gives each thread a share."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence

from headrace.compiler.ir import Split
from headrace.compiler.kernel import Parts
from headrace.compiler.lower.shaped import Shaped


def split(extents: Sequence[int], longest: int, is_loose: bool, is_affine: bool = False) -> Split | None:
    """How to cut a sum over these nested axes. It depends on them alone, so results do too.

    With `is_affine`, only the outermost axis may be cut unevenly.
    """
    length = math.prod(extents)
    if length <= longest:
        return Split(1, length, is_loose) if is_loose else None
    whole_rows = [size for size in itertools.accumulate(reversed(extents), operator.mul) if size <= longest]
    row, following = max(whole_rows, default=1), extents[-len(whole_rows) - 1]
    rows = block_length(following, longest // row)
    if is_affine and following % rows and row * following < length:
        rows = following
    return Split(-(-length // (row * rows)), row * rows, is_loose)


def block_length(length: int, longest: int) -> int:
    """A length near `longest`: if possible one that leaves no rest, and an even number of blocks."""
    divisors = [block for block in range(longest, longest // 4, -1) if length % block == 0]
    evenly = even_length(length, longest)
    return next((block for block in divisors if length // block % 2 == 0), next(iter(divisors), evenly))


def even_length(length: int, longest: int) -> int:
    """The length of the fewest blocks, none over `longest`, that are as nearly equal as can be."""
    count = -(-length // longest)
    return -(-length // count)


def total(partial: Shaped, combine: str, count: int, is_loose: bool) -> Shaped:
    """The first `count` of [parts, *results], folded inside whichever kernel uses the outcome."""
    shape = partial.shape[1:]
    parts = Parts(count, math.prod(shape), combine, is_loose)
    value = partial.program.pure("total", (partial.value,), parts, parts.stride, partial.dtype)
    return partial.like(value, shape)
