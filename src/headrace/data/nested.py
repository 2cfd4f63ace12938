"""Stages that make datasets of datasets, and that flatten them again."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import errors
from headrace.core.tensor import boxed
from headrace.data import mapping, sources, threads
from headrace.data.functions import Bound
from headrace.data.pieces import (
    AUTOTUNE,
    INFINITE,
    UNKNOWN,
    Block,
    Element,
    Failure,
    Piece,
    Plan,
    Reader,
    Stream,
    failure,
    singly,
)
from headrace.data.sequence import require_positive
from headrace.data.staging import unbox

Opener = Callable[[Element], Piece]  # gives an element that is one dataset, or a failure


def _opened(function: Opener, piece: Piece) -> Stream:
    """The elements of the dataset that `function` makes of an element."""
    result: Piece = piece if type(piece) is Failure else function(piece)
    return iter([result]) if type(result) is Failure else unbox(result[0]).open()


def flat_map(source: Plan, function: Opener) -> Plan:
    def stream() -> Stream:
        for piece in singly(source.open()):
            yield from _opened(function, piece)

    return Plan(stream)


def interleave(
    source: Plan, function: Opener, cycle_length: int, block_length: int, parallel_calls: int
) -> Plan:
    if cycle_length == AUTOTUNE:
        cycle_length = threads.cores()
    require_positive(cycle_length=cycle_length, block_length=block_length)
    is_parallel = mapping.worker_count(parallel_calls) > 1

    def stream() -> Stream:
        inputs = singly(source.open())
        cycle: collections.deque[Reader | None] = collections.deque()
        unused = cycle_length  # places at the front of the cycle that have never had a reader
        while unused or cycle:
            if not unused and (rounds := _whole_rounds(cycle, block_length)) is not None:
                yield rounds
            reader, unused = (None, unused - 1) if unused else (cycle.popleft(), 0)
            while reader is None and (piece := next(inputs, None)) is not None:
                result: Piece = piece if type(piece) is Failure else function(piece)
                if type(result) is Failure:
                    yield result
                    continue
                inner = unbox(result[0]).open()
                reader = Reader(threads.ahead(inner, 2 * block_length) if is_parallel else inner)
            if reader is None:
                unused = 0
                continue
            taken = 0
            while taken < block_length:
                piece = reader.one()
                if piece is None:
                    reader = None
                    break
                taken += type(piece) is not Failure
                yield piece
            cycle.append(reader)

    return Plan(stream)


def _whole_rounds(cycle: Sequence[Reader | None], block_length: int) -> Block | None:
    """As many turns of the whole cycle as every reader has the rows for, as one block."""
    if not all(reader is not None and reader.waiting >= block_length for reader in cycle):
        return None
    readers = [reader for reader in cycle if reader is not None]
    held = [reader.held for reader in readers if reader.held is not None]
    # Rows that share an array would each get a copy of it.
    if not all(column.strides[0] for block in held for column in block.columns):
        return None
    if len({tuple(column.shape[1:] for column in block.columns) for block in held}) > 1:
        return None
    rounds = min(reader.waiting for reader in readers) // block_length
    size = rounds * block_length * len(readers)
    columns = []
    for parts in zip(*[reader.block(rounds * block_length).columns for reader in readers]):
        shape = parts[0].shape[1:]
        turns = np.stack([part.reshape(rounds, block_length, *shape) for part in parts], 1)
        columns.append(turns.reshape(size, *shape))
    return Block(columns, size)


def window(
    source: Plan, size: int, shift: int, stride: int, drop_remainder: bool, spans: list[slice]
) -> Plan:
    """Windows, each with a dataset for each of the `spans` of an element."""
    require_positive(size=size, shift=shift, stride=stride)
    reach = (size - 1) * stride + 1

    def datasets(held: collections.deque[Element]) -> Element:
        chosen = list(itertools.islice(held, 0, reach, stride))
        return [boxed(sources.listed([element[span] for element in chosen])) for span in spans]

    def tables(rows: Block) -> Element:
        return [boxed(sources.table(Block(rows.columns[span], rows.size))) for span in spans]

    def stream() -> Stream:
        held: collections.deque[Element] = collections.deque()
        gap = 0  # elements that lie between two windows
        for piece in source.open():
            if type(piece) is Failure:
                yield piece
                continue
            for end, element in enumerate(piece if type(piece) is Block else [piece], 1):
                if gap:
                    gap -= 1
                    continue
                held.append(element)
                if len(held) == reach:
                    is_inside = type(piece) is Block and end >= reach
                    yield tables(piece.part(end - reach, end, stride)) if is_inside else datasets(held)
                    gap = _discard(held, shift)
        while held and not drop_remainder:
            yield datasets(held)
            _discard(held, shift)

    known = source.cardinality
    return Plan(stream, known if known < 0 else len(range(0, known - (reach - 1) * drop_remainder, shift)))


def _discard(held: collections.deque[Element], count: int) -> int:
    """Drop the first `count` elements, and return how many of them were not there."""
    present = min(count, len(held))
    for _ in range(present):
        held.popleft()
    return count - present


def group_by_window(source: Plan, key_of: Bound, reduce: Bound, size_of: Bound) -> Plan:
    def reduced(key: int, group: list[Element]) -> Stream:
        return _opened(reduce, [np.array(key, np.int64), boxed(sources.listed(group))])

    def stream() -> Stream:
        groups: dict[int, list[Element]] = {}
        sizes: dict[int, int] = {}
        for piece in singly(source.open()):
            key: Any = piece if type(piece) is Failure else key_of.scalar(piece)
            if type(key) is Failure:
                yield key
                continue
            size = sizes.get(key) or size_of.scalar([np.array(key, np.int64)])
            if type(size) is not Failure and size < 1:
                size = failure(errors.InvalidArgumentError, f"A window's size must be positive, not {size}.")
            if type(size) is Failure:
                yield size
                continue
            sizes[key] = size
            groups.setdefault(key, []).append(piece)
            if len(groups[key]) == size:
                yield from reduced(key, groups.pop(key))
        for key in sorted(groups):
            yield from reduced(key, groups.pop(key))

    return Plan(stream, INFINITE if source.cardinality == INFINITE else UNKNOWN)


def group_by_reducer(source: Plan, key_of: Bound, first: Bound, step: Bound, last: Bound) -> Plan:
    def stream() -> Stream:
        states: dict[int, Element] = {}
        for piece in singly(source.open()):
            key: Any = piece if type(piece) is Failure else key_of.scalar(piece)
            state: Piece = key
            if type(key) is not Failure:
                state = states[key] if key in states else first([np.array(key, np.int64)])
            if type(state) is not Failure:
                state = step([*state, *piece])
            if type(state) is Failure:
                yield state
            else:
                states[key] = state
        for key in sorted(states):
            yield last(states[key])

    return Plan(stream)


def choose(choices: Plan, stop_on_empty: bool, *options: Plan) -> Plan:
    """For each number in `choices`, the next element of that one of `options`."""

    def stream() -> Stream:
        streams = {number: singly(option.open()) for number, option in enumerate(options)}
        for piece in singly(choices.open()):
            if type(piece) is Failure:
                yield piece
                continue
            number = int(piece[0])
            if not 0 <= number < len(options):
                message = f"The choice {number} is not the number of one of the {len(options)} datasets."
                yield failure(errors.InvalidArgumentError, message)
            elif number in streams:
                chosen = next(streams[number], None)
                if chosen is not None:
                    yield chosen
                    continue
                del streams[number]
                if stop_on_empty or not streams:
                    return

    is_endless = any(option.cardinality == INFINITE for option in options)
    return Plan(stream, INFINITE if is_endless else UNKNOWN)
