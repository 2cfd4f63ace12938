"""Jacobians: the backward pass, vectorized over the rows of an identity matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.context import context
from headrace.core.op import OPS
from headrace.core.shape import Shape, is_static
from headrace.core.tensor import Tensor
from headrace.ops import creation, joining, shapes
from headrace.transforms.backprop import Cotangent, Recording, value_of
from headrace.transforms.rows import Rows
from headrace.transforms.sources import carriers, is_variable
from headrace.transforms.vectorize import Vectorizer, map_rows


def jacobians(
    pull: Callable[[Tensor], Sequence[Cotangent]],
    target: Tensor,
    sources: Sequence[Tensor],
    zeros: bool = False,
    at_once: int | None = None,
) -> list[Tensor | None]:
    """The Jacobian of `target` for each source, given `pull` from its cotangent to theirs."""
    target = value_of(target)
    extents = shapes.shape_of(target)
    found = _pull_basis(lambda row: pull(shapes.reshape(row, extents)), _size(target), target.dtype, at_once)
    results: list[Tensor | None] = []
    for source, rows in zip(sources, found):
        if rows is None and not zeros:
            results.append(None)
            continue
        source = value_of(source)
        whole = joining.concat([extents, shapes.shape_of(source)], 0)
        result = creation.zeros(whole, source.dtype) if rows is None else shapes.reshape(rows, whole)
        result.set_shape(target.shape.concatenate(source.shape))
        results.append(result)
    return results


def jacobian(
    recording: Recording, target: Any, leaves: Sequence[Any], zeros: bool, at_once: int | None
) -> list[Tensor | None]:
    """What `GradientTape.jacobian` returns, as a flat list."""
    output, sources = _dense(target, "The target"), [_dense(leaf, "A source") for leaf in leaves]
    return jacobians(
        lambda row: recording.gradients([output], [row], sources), output, sources, zeros, at_once
    )


def batch_jacobian(recording: Recording, target: Any, source: Any, at_once: int | None) -> Tensor:
    """What `GradientTape.batch_jacobian` returns."""
    output, watched = _dense(target, "The target"), _dense(source, "The source")
    target, source = value_of(output), value_of(watched)
    _check_batches(target._shape, source._shape)
    extents, source_extents = shapes.shape_of(target), shapes.shape_of(source)

    def pull(row: Tensor) -> list[Cotangent]:
        cotangent = shapes.broadcast_to(shapes.reshape(row, extents[1:]), extents)
        return recording.gradients([output], [cotangent], [watched])

    count = _size(target, first_axis=1)
    (rows,) = _pull_basis(pull, count, target.dtype, at_once)
    whole = joining.concat([extents, source_extents[1:]], 0)
    if rows is None:
        result = creation.zeros(whole, source.dtype)
    else:
        rows = shapes.reshape(rows, [count, source_extents[0], _size(source, first_axis=1)])
        result = shapes.reshape(shapes.transpose(rows, [1, 0, 2]), whole)
    result.set_shape(target.shape.concatenate(source.shape[1:]))
    return result


def _check_batches(target: Shape, source: Shape) -> None:
    known = [shape for shape in (target, source) if shape is not None]
    if any(len(shape) < 2 for shape in known) or len({shape[0] for shape in known} - {None}) > 1:
        raise ValueError(
            "batch_jacobian needs a target and a source of rank 2 or more with the same first dimension, "
            f"but their shapes are {target} and {source}. Use `jacobian` if there is no batch axis."
        )


def _dense(value: Any, role: str) -> Tensor:
    if not isinstance(value, Tensor) and not is_variable(value):
        raise TypeError(f"{role} of a Jacobian must be one tensor or variable, not a {type(value).__name__}.")
    return carriers(value, role)[0]


def _size(tensor: Tensor, first_axis: int = 0) -> Any:
    if tensor._shape is not None and is_static(extents := tensor._shape[first_axis:]):
        return math.prod(extents)
    return OPS["Prod"](shapes.shape(tensor)[first_axis:], 0)


def _pull_basis(
    pull: Callable[[Tensor], Sequence[Cotangent]], count: Any, dtype: dtypes.DType, at_once: int | None
) -> list[Tensor | None]:
    """`pull` of each of the `count` unit vectors, stacked."""
    if at_once is not None and at_once < 1:
        raise ValueError(f"parallel_iterations must be None or at least 1, not {at_once}.")

    def basis(indices: Any) -> Tensor:
        return creation.one_hot(indices, count, dtype=dtype)

    if at_once == 1 and context.graph is None and count:
        # Nothing is traced, so this also serves custom gradients that are written in NumPy.
        columns = zip(*(pull(basis(index)) for index in range(count)))
        return [None if column[0] is None else joining.stack(column) for column in columns]
    if at_once is None or (isinstance(count, int) and count <= at_once):
        return Vectorizer(count).call(pull, [Rows(basis(creation.range(count)), True)])

    indices = shapes.reshape(creation.range((count + at_once - 1) // at_once * at_once), [-1, at_once])
    vectorizer = Vectorizer(at_once)
    blocks = map_rows(lambda block: vectorizer.call(pull, [Rows(basis(block), True)]), [indices])
    return [None if block is None else _join_blocks(block)[:count] for block in blocks]


def _join_blocks(blocks: Tensor) -> Tensor:
    extents = shapes.shape_of(blocks)
    return shapes.reshape(blocks, joining.concat([extents[:1] * extents[1:2], extents[2:]], 0))
