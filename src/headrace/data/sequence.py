"""Stages that choose, repeat and pair elements by their positions alone."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from headrace.core import errors
from headrace.core.errors import Invalid
from headrace.data import threads
from headrace.data.pieces import (
    AUTOTUNE,
    BLOCK_ROWS,
    INFINITE,
    UNKNOWN,
    Block,
    Failure,
    Plan,
    Reader,
    Stream,
    failure,
    repeated,
    size_of,
)
from headrace.data.sources import table

EMPTY = Plan(lambda: iter(()), 0)


def require_positive(**counts: int) -> None:
    """Raise `Invalid` for the first that is not."""
    for name, count in counts.items():
        if count <= 0:
            raise Invalid(f"`{name}` must be at least 1, not {count}.")


def take(source: Plan, count: int) -> Plan:
    if count < 0:
        return source
    if source.table is not None:
        return table(source.table.part(0, count))

    def stream() -> Stream:
        left = count
        for piece in source.open():
            size = size_of(piece)
            yield piece.part(0, left) if size > left else piece
            left -= size
            if left <= 0:
                return

    known = source.cardinality
    cardinality = count if known == INFINITE else UNKNOWN if known == UNKNOWN else min(known, count)
    return Plan(stream, cardinality) if count else EMPTY


def every(source: Plan, first: int, step: int) -> Plan:
    """The elements at `first`, `first + step` and so on."""
    if source.table is not None:
        return table(source.table.part(first, None, step))

    def stream() -> Stream:
        wait = first
        for piece in source.open():
            size = size_of(piece)
            if not size:
                yield piece
            elif size <= wait:
                wait -= size
            else:
                yield piece.part(wait, None, step) if type(piece) is Block else piece
                wait = (wait - size) % step

    known = source.cardinality
    return Plan(stream, known if known < 0 else max(0, -((first - known) // step)))


def skip(source: Plan, count: int) -> Plan:
    return EMPTY if count < 0 else every(source, count, 1)


def shard(source: Plan, num_shards: int, index: int) -> Plan:
    require_positive(num_shards=num_shards)
    if not 0 <= index < num_shards:
        raise Invalid(f"`index` must be between 0 and {num_shards - 1}, not {index}.")
    return every(source, index, num_shards)


def repeat(source: Plan, count: int) -> Plan:
    known, rows = source.cardinality, source.table

    def passes() -> Stream:
        for _ in itertools.count() if count < 0 else range(count):
            is_empty = True
            for piece in source.open():
                is_empty = False
                yield piece
            if is_empty and count < 0:
                return

    def copies() -> Stream:
        assert rows is not None
        block = Block([repeated(array, BLOCK_ROWS) for array in rows.row(0)], BLOCK_ROWS)
        yield from itertools.repeat(block) if count < 0 else itertools.repeat(block, count // BLOCK_ROWS)
        if count % BLOCK_ROWS:
            yield block.part(0, count % BLOCK_ROWS)

    if not count or not known:
        return EMPTY
    cardinality = INFINITE if count < 0 else known if known < 0 else known * count
    return Plan(copies if rows is not None and rows.size == 1 else passes, cardinality)


class _Chain:
    """Opens streams one after another. It stays flat, as a loop may concatenate thousands of datasets."""

    def __init__(self, *plans: Plan) -> None:
        self.parts: list[Callable[[], Stream]] = []
        for plan in plans:
            self.parts += plan.open.parts if isinstance(plan.open, _Chain) else [plan.open]

    def __call__(self) -> Stream:
        for part in self.parts:
            yield from part()


def concatenate(first: Plan, second: Plan) -> Plan:
    counts = first.cardinality, second.cardinality
    total = INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)
    return Plan(_Chain(first, second), total)


def zipped(*sources: Plan) -> Plan:
    tables = [source.table for source in sources if source.table is not None]
    if len(tables) == len(sources):
        size = min(each.size for each in tables)
        return table(Block([column[:size] for each in tables for column in each.columns], size))

    def stream() -> Stream:
        readers = [Reader(source.open()) for source in sources]
        while True:
            for reader in readers:
                reader.ready()
                if reader.held is None:
                    return
            count = min([reader.waiting for reader in readers])
            if count > 1:
                yield Block([column for reader in readers for column in reader.block(count).columns], count)
                continue
            parts = [reader.one() for reader in readers]
            failures = [part for part in parts if type(part) is Failure]
            yield failures[0] if failures else [array for part in parts for array in part or ()]

    counts = [source.cardinality for source in sources if source.cardinality != INFINITE]
    return Plan(stream, min(counts, default=INFINITE))  # UNKNOWN is less than any count


def prefetch(source: Plan, buffer_size: int) -> Plan:
    if buffer_size < AUTOTUNE:
        raise Invalid(f"`buffer_size` must be at least 0, or tf.data.AUTOTUNE, not {buffer_size}.")
    if not buffer_size or source.table is not None:
        return source
    return Plan(lambda: threads.ahead(source.open(), buffer_size), source.cardinality)


def ignore_errors(source: Plan, log_warning: bool) -> Plan:
    def stream() -> Stream:
        for piece in source.open():
            if type(piece) is not Failure or not isinstance(piece.error, errors.OpError):
                yield piece
            elif log_warning:
                from headrace.core.config import get_logger

                get_logger().warning("Dataset.ignore_errors skipped an element: %s", piece.error)

    return Plan(stream)


def assert_cardinality(source: Plan, expected: int) -> Plan:
    def mismatch(found: str) -> Failure:
        wanted = "infinitely many" if expected == INFINITE else expected
        message = f"The dataset was asserted to have {wanted} elements, but has {found}."
        return failure(errors.FailedPreconditionError, message)

    def stream() -> Stream:
        seen = 0
        for piece in source.open():
            if 0 <= expected < seen + size_of(piece):
                if seen < expected:
                    yield piece.part(0, expected - seen)
                yield mismatch("more")
                return
            seen += size_of(piece)
            yield piece
        if seen != expected:
            yield mismatch(str(seen))

    return Plan(stream, expected)
