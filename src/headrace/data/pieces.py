"""What flows between the stages of a pipeline: single elements, blocks of them, and failures."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace.core.errors import OpError
from headrace.core.tensor import Array

AUTOTUNE = -1
INFINITE, UNKNOWN = -1, -2

# The most that a stage computes at once: enough to hide Python's cost, and little enough to stay in cache.
BLOCK_ROWS = 4096
BLOCK_BYTES = 1 << 19

Element = Sequence[Array]  # an array for each tensor in the element, composite tensors taken apart


class Block:
    """Consecutive elements of equal shapes, stacked. A column that all of them share has stride 0."""

    __slots__ = ("columns", "size")

    def __init__(self, columns: Sequence[Array], size: int) -> None:
        self.columns, self.size = columns, size

    def part(self, start: int, stop: int | None = None, step: int = 1) -> Block:
        """A view of some of the rows."""
        chosen = slice(start, stop, step)
        return Block([column[chosen] for column in self.columns], len(range(self.size)[chosen]))

    def gather(self, indices: Array) -> Block:
        """A copy of the rows at `indices`."""
        return Block([_take(column, indices) for column in self.columns], len(indices))

    def row(self, index: int) -> Element:
        return [column[index, ...] for column in self.columns]

    def __iter__(self) -> Iterator[Element]:
        if not self.columns:
            return itertools.repeat((), self.size)
        return zip(*map(_rows_of, self.columns))

    @property
    def row_bytes(self) -> int:
        """The memory that one more row would take."""
        return sum(column.nbytes for column in self.columns if column.strides[0]) // max(self.size, 1)


def _take(column: Array, indices: Array) -> Array:
    if not column.strides[0]:
        return repeated(column[0, ...], len(indices))
    # `take` is faster, but would first copy a column that is not contiguous.
    return column.take(indices, 0) if column.flags.c_contiguous else column[indices]


def _rows_of(column: Array) -> Iterator[Array]:
    if column.ndim > 1:
        return iter(column)
    return map(column.__getitem__, zip(range(len(column)), itertools.repeat(...)))  # arrays, not scalars


def repeated(array: Array, count: int) -> Array:
    """A column that holds `array` in each of `count` rows, without copying it."""
    return np.broadcast_to(array, (count, *array.shape))


def rows_per_block(row_bytes: int) -> int:
    """How many elements of this size to handle at once."""
    return max(1, min(BLOCK_ROWS, BLOCK_BYTES // max(row_bytes, 1)))


class Failure:
    """An error in the place of an element. The stream goes on after it, as `ignore_errors` needs."""

    __slots__ = ("error",)

    def __init__(self, error: BaseException) -> None:
        self.error = error


def failure(kind: type[OpError], message: str) -> Failure:
    return Failure(kind(None, None, message))


Piece = Any  # an Element, a Block with at least one row, or a Failure
Stream = Iterator[Piece]


class Plan(NamedTuple):
    """A dataset whose arguments all have values."""

    open: Callable[[], Stream]  # does no work until the stream is first read
    cardinality: int = UNKNOWN
    table: Block | None = None  # all elements, if they are in memory side by side
    recipe: Any = None  # the stage and the arguments that made it, from which its fingerprint follows
    passes: Any = None  # of a random stage: what gives each pass its seeds


def size_of(piece: Piece) -> int:
    """The number of elements in a piece."""
    kind = type(piece)
    return piece.size if kind is Block else 0 if kind is Failure else 1


def singly(stream: Iterable[Piece]) -> Stream:
    """The same elements and failures, with no blocks."""
    for piece in stream:
        if type(piece) is Block:
            yield from piece
        else:
            yield piece


def elements(plan: Plan) -> Iterator[Element]:
    """The elements of one pass. The first failure is raised."""
    for piece in singly(plan.open()):
        if type(piece) is Failure:
            raise piece.error
        yield piece


def _stacked(arrays: Sequence[Array]) -> Array:
    # `np.array` is faster, but would take arrays of objects whose shapes differ for objects themselves.
    return (
        np.concatenate([array[None] for array in arrays]) if arrays[0].dtype.hasobject else np.array(arrays)
    )


def join(pieces: Sequence[Piece]) -> Block:
    """Elements and blocks as one block. Raises ValueError if their shapes differ."""
    if len(pieces) == 1 and type(pieces[0]) is Block:
        return pieces[0]
    if Block not in set(map(type, pieces)):
        return Block([_stacked(column) for column in zip(*pieces)], len(pieces))
    parts = [piece.columns if type(piece) is Block else [a[None] for a in piece] for piece in pieces]
    return Block([np.concatenate(column) for column in zip(*parts)], sum(map(size_of, pieces)))


class Reader:
    """Takes as many elements from a stream as its caller wants."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.held: Piece | None = None
        self.start = 0  # within a held block

    def ready(self) -> int:
        """Wait for the next piece. If it is a block, how many of its rows are left; else 0."""
        if self.held is None:
            self.held, self.start = next(self.stream, None), 0
        return self.waiting

    @property
    def waiting(self) -> int:
        """How many rows of a block are there for the taking."""
        return self.held.size - self.start if type(self.held) is Block else 0

    def one(self) -> Piece | None:
        """The next element or failure, or None at the end."""
        left = self.ready()
        piece: Any = self.held
        if left:
            piece, self.start = piece.row(self.start), self.start + 1
        if left <= 1:
            self.held = None
        return piece

    def block(self, count: int) -> Block:
        """The next `count` rows, which must be waiting."""
        held: Any = self.held
        self.start += count
        if self.start == held.size:
            self.held = None
        return held.part(self.start - count, self.start)
