"""Shuffling in TensorFlow's seeded order, and its dataset of random numbers."""

from __future__ import annotations

import itertools
import os
from typing import Any, Protocol

import numpy as np

from headrace.core.errors import Invalid
from headrace.core.tensor import Array
from headrace.data.pieces import (
    BLOCK_ROWS,
    INFINITE,
    UNKNOWN,
    Block,
    Element,
    Failure,
    Piece,
    Plan,
    Stream,
    join,
    rows_per_block,
)
from headrace.data.sources import LARGEST
from headrace.ops import random_bits, random_seeds

Seeds = tuple[int, int]
_FIRST_ROWS = 64  # a map or an interleave gives a few single elements before its first block


def _philox_words(seeds: Seeds, first_block: int, blocks: int) -> Array:
    key = random_bits.words_of(np.array([seeds[0] % 2**64], np.uint64))
    counter = random_bits.words_of(np.array([first_block, seeds[1] % 2**64], np.uint64))
    return random_bits.philox(key, counter, blocks).reshape(-1)


class _Words:
    """The 32-bit words of a Philox stream."""

    def __init__(self, seeds: Seeds) -> None:
        self.seeds, self.blocks, self.spare = seeds, 0, np.empty(0, np.uint32)

    def take(self, count: int) -> Array:
        if len(self.spare) < count:
            blocks = max(-(-count // 4), min(self.blocks, BLOCK_ROWS))
            self.spare = np.concatenate([self.spare, _philox_words(self.seeds, self.blocks, blocks)])
            self.blocks += blocks
        words, self.spare = self.spare[:count], self.spare[count:]
        return words


class _Passes:
    """Gives each pass over a dataset its random words: the same each time, or new ones if `vary`."""

    def __init__(self, seeds: Seeds, vary: bool) -> None:
        if seeds == (0, 0):
            seeds = int.from_bytes(os.urandom(8)), int.from_bytes(os.urandom(8))
        self.vary = vary
        self.resume(*seeds, 0)

    def state(self) -> tuple[int, int, int]:
        """The seeds, and the number of the next pass."""
        return *self.seeds, self.started

    def resume(self, seed: int, seed2: int, started: int) -> None:
        self.seeds, self.started, self.numbers = (seed, seed2), started, itertools.count(started)

    def start(self) -> _Words:
        if not self.vary:
            return _Words(self.seeds)
        number = next(self.numbers)
        self.started = number + 1
        block, half = divmod(number, 2)
        first, second = _philox_words(self.seeds, block, 1)[2 * half : 2 * half + 2].tolist()
        return _Words((first, second))


def seeds_for(seed: Any) -> Seeds:
    """The two seeds of a random dataset, from its own and the global one. Zeros stand for no seed."""
    first, second = random_seeds.get_seed(seed)
    return first or 0, second or 0


def random_numbers(seed: int, seed2: int, vary: bool) -> Plan:
    passes = _Passes((seed, seed2), vary)

    def stream(words: _Words) -> Stream:
        while True:
            yield Block([words.take(BLOCK_ROWS).astype(np.int64)], BLOCK_ROWS)

    return Plan(lambda: stream(passes.start()), INFINITE, passes=passes)


class _Store(Protocol):
    """Keeps the elements in a shuffle buffer, so that only their tickets need to be moved about."""

    at_once: int  # how many elements to hand back together

    def put(self, piece: Piece) -> list[Any]: ...
    def pop(self, tickets: list[Any]) -> list[Piece]: ...


class _Loose:
    """Elements of any shapes, which are their own tickets."""

    at_once = BLOCK_ROWS

    def put(self, piece: Piece) -> list[Element]:
        if type(piece) is not Block:
            return [piece]
        # A view would keep its whole block alive. A column that all rows share is small.
        owned = [bool(column.strides[0]) for column in piece.columns]
        return [[array.copy() if own else array for array, own in zip(row, owned)] for row in piece]

    def pop(self, tickets: list[Any]) -> list[Piece]:
        return tickets


class _InPlace:
    """The rows of a table, which stay where they are until they are gathered."""

    def __init__(self, table: Block) -> None:
        self.table, self.seen, self.at_once = table, 0, rows_per_block(table.row_bytes)

    def put(self, piece: Piece) -> list[int]:
        self.seen += piece.size
        return list(range(self.seen - piece.size, self.seen))

    def pop(self, tickets: list[Any]) -> list[Piece]:
        return [self.table.gather(np.array(tickets))]


class _Stacked:
    """Elements of one shape, in columns that grow as needed."""

    def __init__(self, like: Block, most: int) -> None:
        self.rows = Block([np.empty((0, *c.shape[1:]), c.dtype) for c in like.columns], 0)
        self.at_once = rows_per_block(like.row_bytes)
        self.most = most + 2 * self.at_once
        self.free: list[int] = []

    def put(self, piece: Piece) -> list[int]:
        block = join([piece])
        if len(self.free) < block.size:
            old = self.rows
            size = max(old.size + block.size, min(2 * old.size, self.most))
            self.rows = Block([np.empty((size, *c.shape[1:]), c.dtype) for c in old.columns], size)
            for new, kept in zip(self.rows.columns, old.columns):
                new[: old.size] = kept
            self.free += range(old.size, size)
        tickets = self.free[-block.size :]
        del self.free[-block.size :]
        places = np.array(tickets)
        for column, values in zip(self.rows.columns, block.columns):
            column[places] = values
        return tickets

    def pop(self, tickets: list[Any]) -> list[Piece]:
        self.free += tickets
        return [self.rows.gather(np.array(tickets))]


class _Buffer:
    """Each draw picks one of the first `capacity` tickets, and moves the very first into its place."""

    def __init__(self, store: _Store, capacity: int, words: _Words) -> None:
        self.store, self.capacity, self.words = store, capacity, words
        self.tickets: list[Any] = []
        self.head = 0  # those before it are spent

    def add(self, piece: Piece) -> Stream:
        """Take in a piece, and give out elements for as long as the buffer is full."""
        step = self.store.at_once
        parts = [piece]
        if type(piece) is Block and piece.size > step:
            parts = [piece.part(start, start + step) for start in range(0, piece.size, step)]
        for part in parts:
            self.tickets += self.store.put(part)
            yield from self.drain(self.capacity - 1)

    def drain(self, keep: int) -> Stream:
        """Give out all but `keep` elements."""
        while (held := len(self.tickets) - self.head) > keep:
            count = min(held - keep, self.store.at_once)
            choices = self.capacity if keep else np.minimum(np.arange(held, held - count, -1), self.capacity)
            offsets = self.words.take(count).astype(np.int64) % choices
            tickets, drawn = self.tickets, []
            for front, offset in enumerate(offsets.tolist(), self.head):
                drawn.append(tickets[front + offset])
                tickets[front + offset] = tickets[front]
            tickets[self.head : self.head + count] = [None] * count
            self.head += count
            if 2 * self.head > len(tickets):
                del tickets[: self.head]
                self.head = 0
            yield from self.store.pop(drawn)


def shuffle(source: Plan, buffer_size: int, seed: int, seed2: int, reshuffle: bool, is_uniform: bool) -> Plan:
    if buffer_size < 1 and buffer_size != UNKNOWN:
        raise Invalid(f"`buffer_size` must be at least 1, not {buffer_size}.")
    capacity = LARGEST if buffer_size == UNKNOWN else buffer_size
    passes = _Passes((seed, seed2), reshuffle)

    def store_for(first: Piece) -> _Store:
        if source.table is not None:
            return _InPlace(source.table)
        if is_uniform and type(first) is Block and all(column.strides[0] for column in first.columns):
            return _Stacked(first, capacity)
        return _Loose()

    def stream(words: _Words) -> Stream:
        buffer = None
        early: list[Element] = []
        for piece in source.open():
            if type(piece) is Failure:
                yield piece
            elif buffer is None and type(piece) is not Block and len(early) < min(capacity - 1, _FIRST_ROWS):
                early.append(piece)
            else:
                buffer = buffer or _Buffer(store_for(piece), capacity, words)
                for each in (*early, piece):
                    yield from buffer.add(each)
                early.clear()
        buffer = buffer or _Buffer(_Loose(), capacity, words)
        for each in early:
            yield from buffer.add(each)
        yield from buffer.drain(0)

    return Plan(lambda: stream(passes.start()), source.cardinality, passes=passes)
