"""Stages that stack elements into batches, and that take batches apart."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.core import errors, nest
from headrace.core.errors import Invalid
from headrace.core.shape import Shape, TensorShape
from headrace.core.spec import NoneTensorSpec, TensorSpec
from headrace.core.tensor import Array
from headrace.data import sources, structure
from headrace.data.pieces import Block, Element, Failure, Piece, Plan, Stream, failure, join, singly
from headrace.data.sequence import require_positive

_SHORT_ROW = 2048  # bytes: up to this, one masked assignment pads faster than a loop over the rows

# From the arrays of one leaf in several elements to those of the leaf in their batch. Raises `Invalid`.
Stacker = Callable[[Sequence[Element]], Element]


def _is_plain(leaf: Any) -> bool:
    """Whether a batch of such values is just a stack of their arrays."""
    return isinstance(leaf, TensorSpec | NoneTensorSpec) or getattr(leaf, "_stacks_as_variant", False)


def batch_spec(spec: Any, size: int | None) -> Any:
    """The spec of `size` elements, stacked."""
    return nest.map_structure(lambda leaf: _leaf_rules(leaf).batch_spec(leaf, size), spec)


def unbatch_spec(spec: Any) -> Any:
    """The spec of one row of a batch."""
    return nest.map_structure(lambda leaf: _leaf_rules(leaf).row_spec(leaf), spec)


class Dense:
    """How plain tensors are batched. `composites` has the same four rules for ragged and sparse ones."""

    @staticmethod
    def batch_spec(leaf: Any, size: int | None) -> Any:
        return leaf if isinstance(leaf, NoneTensorSpec) else leaf._batch(size)

    @staticmethod
    def row_spec(leaf: Any) -> Any:
        if isinstance(leaf, TensorSpec) and leaf.shape.rank == 0:
            raise ValueError(
                "A scalar has no rows. Only tensors of rank 1 or more can be sliced or unbatched."
            )
        return leaf if isinstance(leaf, NoneTensorSpec) else leaf._unbatch()

    @staticmethod
    def stack(leaf: Any, parts: Sequence[Element]) -> Element:
        return _stack(parts)

    @staticmethod
    def rows(leaf: Any, arrays: Element) -> list[Element]:
        return list(_as_block(arrays))


def _leaf_rules(leaf: Any) -> Any:
    if _is_plain(leaf):
        return Dense
    from headrace.data import composites

    return composites.rules_for(leaf)


def _stack(pieces: Sequence[Piece]) -> Element:
    try:
        return join(pieces).columns
    except ValueError:
        first, *others = singly(pieces)
        a, b = next((a, b) for other in others for a, b in zip(first, other) if a.shape != b.shape)
        raise Invalid(
            f"Cannot batch tensors with different shapes: {list(a.shape)} and {list(b.shape)}. "
            "Use padded_batch or ragged_batch, or give the elements one shape first."
        ) from None


def by_leaf(spec: Any, stackers: Sequence[Stacker]) -> Stacker:
    """Stacks whole elements, given how to stack each of their leaves."""
    spans = [span for _, span in structure.spans(spec)]

    def stack(pieces: Sequence[Piece]) -> Element:
        rows = list(singly(pieces))
        return [array for span, each in zip(spans, stackers) for array in each([row[span] for row in rows])]

    return stack


def leaf_stacker(leaf: Any) -> Stacker:
    """How `batch` stacks values of one spec."""
    return functools.partial(_leaf_rules(leaf).stack, leaf)


def stacker(spec: Any) -> Stacker:
    """How `batch` stacks elements."""
    leaves = nest.flatten(spec)
    return _stack if all(map(_is_plain, leaves)) else by_leaf(spec, [leaf_stacker(leaf) for leaf in leaves])


def _attempt(make: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return make(argument)
    except Invalid as problem:
        return failure(errors.InvalidArgumentError, str(problem))
    except errors.OpError as error:
        return Failure(error)


def batch(source: Plan, size: int, drop_remainder: bool, stack: Stacker) -> Plan:
    require_positive(batch_size=size)

    def stream() -> Stream:
        held: list[Piece] = []
        count = 0
        for piece in source.open():
            kind = type(piece)
            if kind is Failure:
                held, count = [], 0
                yield piece
                continue
            if kind is not Block:
                held.append(piece)
                count += 1
                if count == size:
                    yield _attempt(stack, held)
                    held, count = [], 0
                continue
            start = 0
            while start < piece.size:
                whole = 0 if count or stack is not _stack else (piece.size - start) // size
                stop = start + whole * size if whole else min(piece.size, start + size - count)
                part, start = piece.part(start, stop), stop
                if whole:
                    yield Block([c.reshape(whole, size, *c.shape[1:]) for c in part.columns], whole)
                    continue
                held.append(part)
                count += part.size
                if count == size:
                    yield _attempt(stack, held)
                    held, count = [], 0
        if held and not drop_remainder:
            yield _attempt(stack, held)

    known = source.cardinality
    return Plan(stream, known if known < 0 else known // size if drop_remainder else -(-known // size))


def pad(shape: Shape, fill: Array, parts: Sequence[Element]) -> Element:
    """Stack tensors, each padded at its end to `shape`, in which None stands for the longest."""
    assert shape is not None
    arrays = [part[0] for part in parts]
    shapes = {array.shape for array in arrays}
    if any(len(each) != len(shape) for each in shapes):
        raise Invalid(f"Elements of shapes {sorted(shapes)} cannot be padded to {TensorShape(shape)}.")
    longest = tuple(map(max, zip(*shapes)))
    target = tuple(most if size is None else size for size, most in zip(shape, longest))
    if shapes == {target}:
        return _stack(parts)
    if any(most > size for size, most in zip(target, longest)):
        message = f"Elements as large as {longest} cannot be padded to the smaller shape {target}."
        raise errors.DataLossError(None, None, message)
    padded = np.full((len(arrays), *target), fill, arrays[0].dtype)
    if padded[0].nbytes <= _SHORT_ROW and all(each[1:] == target[1:] for each in shapes):
        lengths = np.fromiter(map(len, arrays), np.intp, len(arrays))
        padded[np.arange(target[0]) < lengths[:, None]] = np.concatenate(arrays)
    else:
        for row, array in zip(padded, arrays):
            row[tuple(map(slice, array.shape))] = array
    return [padded]


def padded_batch(
    source: Plan, size: int, drop_remainder: bool, spec: Any, shapes: list[Array], fills: list[Array]
) -> Plan:
    targets = [tuple(None if extent < 0 else extent for extent in shape.tolist()) for shape in shapes]
    stackers = [functools.partial(pad, shape, fill) for shape, fill in zip(targets, fills)]
    return batch(source, size, drop_remainder, by_leaf(spec, stackers))


def _common_size(sizes: Sequence[int]) -> int:
    if len(set(sizes)) != 1:
        raise Invalid(f"All parts must have the same number of rows, but they have {list(sizes)}.")
    return sizes[0]


def _as_block(arrays: Element) -> Block:
    if not all(array.ndim for array in arrays):
        raise Invalid("A scalar has no rows. Only tensors of rank 1 or more can be sliced or unbatched.")
    return Block(arrays, _common_size([len(array) for array in arrays]))


def slices(arrays: Element, spec: Any) -> Plan:
    """The rows of one element of `spec`."""
    if all(map(_is_plain, nest.flatten(spec))):
        return sources.table(_as_block(arrays))
    spans = [(leaf, arrays[span]) for leaf, span in structure.spans(spec)]
    columns = [_leaf_rules(leaf).rows(leaf, parts) for leaf, parts in spans if parts]
    _common_size([len(column) for column in columns])
    return sources.listed([[array for part in row for array in part] for row in zip(*columns)])


def unbatch(source: Plan, spec: Any) -> Plan:
    is_plain = all(map(_is_plain, nest.flatten(spec)))

    def rows(element: Element) -> Stream:
        return (sources.table(_as_block(element)) if is_plain else slices(element, spec)).open()

    def stream() -> Stream:
        for piece in singly(source.open()):
            found: Any = piece if type(piece) is Failure else _attempt(rows, piece)
            yield from [found] if type(found) is Failure else found

    sizes: set[Any] = {
        leaf.shape[0] for leaf in nest.flatten(spec) if isinstance(leaf, TensorSpec) and leaf.shape
    } - {None}
    known = source.cardinality
    return Plan(stream, known if known < 0 else known * sizes.pop()) if sizes else Plan(stream)


def rebatch(rows: Plan, sizes: list[Array], drop_remainder: bool, stack: Stacker) -> Plan:
    """Batches of `rows` whose sizes go round a list."""
    cycle = sizes[0].reshape(-1).tolist()
    require_positive(batch_size=min(cycle, default=0))

    def stream() -> Stream:
        remaining = singly(rows.open())
        for size in itertools.cycle(cycle):
            held = []
            for piece in remaining:
                if type(piece) is Failure:
                    yield piece
                    continue
                held.append(piece)
                if len(held) == size:
                    break
            if len(held) == size or (held and not drop_remainder):
                yield _attempt(stack, held)
            if len(held) < size:
                return

    return Plan(batch(rows, cycle[0], drop_remainder, stack).open if len(set(cycle)) == 1 else stream)
