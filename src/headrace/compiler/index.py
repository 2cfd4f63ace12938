"""Index arithmetic: where an element lies, as a function of a kernel's loop counters."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Quotient:
    index: Index
    divisor: int


@dataclass(frozen=True, slots=True)
class Remainder:
    index: Index
    divisor: int


@dataclass(frozen=True, slots=True)
class Computed:
    """The result of one of the kernel's own instructions: a data-dependent offset."""

    instruction: int


Atom = int | Quotient | Remainder | Computed  # an int is the counter of that axis


@dataclass(frozen=True, slots=True)
class Index:
    """`constant` plus a sum of atoms times coefficients."""

    constant: int = 0
    terms: tuple[tuple[Atom, int], ...] = ()

    def __add__(self, other: Index) -> Index:
        total = dict(self.terms)
        for atom, coefficient in other.terms:
            total[atom] = total.get(atom, 0) + coefficient
        terms = [term for term in total.items() if term[1]]
        if len(terms) > 1:
            terms.sort(key=_term_order)
        return Index(self.constant + other.constant, tuple(terms))

    def __mul__(self, factor: int) -> Index:
        terms = tuple((atom, coefficient * factor) for atom, coefficient in self.terms if factor)
        return Index(self.constant * factor, terms)

    @property
    def is_affine(self) -> bool:
        return all(type(atom) is int for atom, _ in self.terms)

    def stride(self, axis: int) -> int:
        return next((coefficient for atom, coefficient in self.terms if atom == axis), 0)

    def leaves(self) -> Iterator[int | Computed]:
        for atom, _ in self.terms:
            if isinstance(atom, Quotient | Remainder):
                yield from atom.index.leaves()
            else:
                yield atom


_NOWHERE = Index()


def _term_order(term: tuple[Atom, int]) -> tuple[int, str]:
    return (term[0], "") if isinstance(term[0], int) else (-1, repr(term[0]))


def row_major_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


class Window(NamedTuple):
    """Elements picked from a flat array: `offset` plus every multiple of each (extent, stride), in order.

    Slices, transposes, broadcasts, reversals and sliding windows are all windows. Made by `of`,
    equal selections compare equal.
    """

    offset: int
    dims: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, extents: Iterable[int], strides: Iterable[int], offset: int = 0) -> Window:
        dims: list[tuple[int, int]] = []
        for extent, stride in zip(extents, strides, strict=True):
            if dims and dims[-1][1] == extent * stride:
                dims[-1] = dims[-1][0] * extent, stride
            elif extent != 1:
                dims.append((extent, stride))
        return cls(offset, tuple(dims))

    @classmethod
    def whole(cls, size: int) -> Window:
        return cls.of([size], [1])

    @property
    def size(self) -> int:
        return math.prod(extent for extent, _ in self.dims)

    @property
    def repeats(self) -> bool:
        """Whether some element may be picked more than once."""
        span = 0
        for extent, stride in sorted(self.dims, key=lambda dim: abs(dim[1])):
            if abs(stride) <= span:
                return True
            span += (extent - 1) * abs(stride)
        return False

    def avoids(self, other: Window) -> bool:
        """True only if the two share no element."""
        periods = {abs(stride) for _, stride in self.dims if stride} | {1 << 62}
        for period in periods:
            ours, theirs = self._residues(period), other._residues(period)
            if ours and theirs and (ours[1] < theirs[0] or theirs[1] < ours[0]):
                return True
        return False

    def _residues(self, period: int) -> tuple[int, int] | None:
        """The range of positions modulo `period`, unless it wraps round."""
        reaches = [(extent - 1) * stride for extent, stride in self.dims if stride % period]
        low = (self.offset + sum(reach for reach in reaches if reach < 0)) % period
        high = low + sum(map(abs, reaches))
        return (low, high) if high < period else None


class Axis(NamedTuple):
    extent: int
    reduced: bool = False
    counts_blocks: bool = False  # of a sum that is split


class _Split(Exception):
    def __init__(self, axis: int, inner: int) -> None:
        self.axis, self.inner = axis, inner


class Domain:
    """A kernel's loops. They start as few as possible, and are split when that keeps an index affine.

    If the blocks of a sum reach beyond its end, `length` is how many terms it really has.
    """

    def __init__(self, axes: Iterable[Axis], length: int | None = None) -> None:
        self.axes, self.length = [axis for axis in axes if axis.extent != 1], length
        self.may_split: Callable[[int, int], bool] = lambda axis, inner: True

    def solve(self, build: Callable[[], Result]) -> Result:
        """Call `build`, and again after each split that its indices ask for."""
        while True:
            try:
                return build()
            except _Split as split:
                axis = self.axes[split.axis]
                extents = axis.extent // split.inner, split.inner
                self.axes[split.axis : split.axis + 1] = [axis._replace(extent=each) for each in extents]

    def ragged(self) -> tuple[int, Index, int]:
        """The first reduced axis; its position over all blocks; and the number of such positions."""
        assert self.length is not None
        first, *inner = (number for number, axis in enumerate(self.axes) if axis.reduced)
        axes = [*(number for number, axis in enumerate(self.axes) if axis.counts_blocks), first]
        strides = row_major_strides([self.axes[number].extent for number in axes])
        count = self.length // math.prod(self.axes[number].extent for number in inner)
        return first, Index(0, tuple(zip(axes, strides, strict=True))), count

    def _along_sum(self, index: Index) -> tuple[Index, int]:
        """The terms of `index` that run through a ragged sum from block to block, and their last value."""
        if self.length is not None:
            first, position, count = self.ragged()
            summed = position * index.stride(first)
            if set(summed.terms) <= set(index.terms):
                return summed, (count - 1) * index.stride(first)
        return _NOWHERE, 0

    def _can_split(self, axis: int, inner: int) -> bool:
        if self.length is not None:
            first, _, count = self.ragged()
            if axis == first and count % inner:
                return False
        extent = self.axes[axis].extent
        return 1 < inner < extent and extent % inner == 0 and self.may_split(axis, inner)

    def flat(self, with_reduced: bool = True) -> Index:
        """The position in row-major order."""
        kept = [number for number, axis in enumerate(self.axes) if with_reduced or not axis.reduced]
        strides = row_major_strides([self.axes[number].extent for number in kept])
        return Index(0, tuple(zip(kept, strides, strict=True)))

    def through(self, window: Window, position: Index) -> Index:
        """Where the window's element number `position` lies."""
        result = Index(window.offset)
        for depth in reversed(range(len(window.dims))):
            extent, stride = window.dims[depth]
            position, digit = self._divide(position, extent) if depth else (Index(), position)
            result += digit * stride
        return result

    def _divide(self, index: Index, divisor: int) -> tuple[Index, Index]:
        inexact = {atom for atom, factor in index.terms if factor % divisor}
        summed, reach = self._along_sum(index)
        if abs(reach) < divisor:  # the blocks together stay below it, though their loops might not
            inexact.update(summed.leaves())
        exact = tuple((atom, factor // divisor) for atom, factor in index.terms if atom not in inexact)
        rest = Index(index.constant, tuple(term for term in index.terms if term[0] in inexact))
        low, high = self._range(rest)
        quotient = Index(low // divisor, exact)
        rest += Index(-(low // divisor) * divisor)
        if low // divisor == high // divisor:
            return quotient, rest
        for atom, factor in rest.terms:
            if isinstance(atom, int) and self._can_split(atom, inner := divisor // math.gcd(divisor, factor)):
                raise _Split(atom, inner)
        quotient += Index(0, ((Quotient(rest, divisor), 1),))
        return quotient, Index(0, ((Remainder(rest, divisor), 1),))

    def _range(self, index: Index) -> tuple[int, int]:
        summed, reach = self._along_sum(index)
        index = index + summed * -1 if summed.terms else index
        low, high = index.constant + min(0, reach), index.constant + max(0, reach)
        for atom, factor in index.terms:
            if isinstance(atom, int):
                top = self.axes[atom].extent - 1
            elif isinstance(atom, Quotient):
                top = self._range(atom.index)[1] // atom.divisor
            else:
                assert isinstance(atom, Remainder), "data-dependent offsets only address memory"
                top = atom.divisor - 1
            low, high = low + min(0, top * factor), high + max(0, top * factor)
        return low, high


@functools.lru_cache(4096)
def compose(outer: Window, inner: Window) -> Window | None:
    """The one window that picks what `outer` picks from the result of `inner`, if there is one."""
    domain = Domain([Axis(outer.size)])
    index = domain.solve(lambda: domain.through(inner, domain.through(outer, domain.flat())))
    if not index.is_affine:
        return None
    strides = map(index.stride, range(len(domain.axes)))
    return Window.of([axis.extent for axis in domain.axes], strides, index.constant)
