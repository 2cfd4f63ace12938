"""Reading and updating rows, elements and slices of a variable, without copying the rest of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core import storage
from headrace.core.context import OPERATORS
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import ANY, INDEX, NUMERIC, REAL, DType, int64
from headrace.core.errors import Invalid
from headrace.core.op import OPS, REQUIRED, Effect, Op
from headrace.core.shape import Shape, TensorShape, compatible
from headrace.core.static import require_rank
from headrace.core.tensor import EagerTensor, Tensor
from headrace.core.variable import Variable
from headrace.ops import creation, gather, joining, segments, shapes, slicing, variables

# (table, coordinates, updates, bad_indices_policy=) -> the updated table
Scatter = Callable[..., Tensor]

ResourceGather = Op(
    "ResourceGather(resource: resource, indices: Tindices) -> output: dtype",
    attrs={"batch_dims": 0, "validate_indices": True, "dtype": REQUIRED},
    effect=Effect.READS,
    dtype=ANY,
    Tindices=INDEX,
)
ResourceGatherNd = Op(
    "ResourceGatherNd(resource: resource, indices: Tindices) -> output: dtype",
    attrs={"dtype": REQUIRED},
    effect=Effect.READS,
    dtype=ANY,
    Tindices=INDEX,
)


@ResourceGather.composite
def _gather(
    resource: Tensor, indices: Tensor, batch_dims: int, validate_indices: bool, dtype: DType
) -> Tensor:
    return gather.gather(variables.ReadVariableOp(resource, dtype=dtype), indices, batch_dims=batch_dims)


@ResourceGatherNd.composite
def _gather_nd(resource: Tensor, indices: Tensor, dtype: DType) -> Tensor:
    return gather.gather_nd(variables.ReadVariableOp(resource, dtype=dtype), indices)


def _tensor_scatter(kind: str) -> Scatter:
    return lambda *operands, **attrs: OPS[f"TensorScatter{kind}"](*operands, **attrs)


def _scaling(divide: bool) -> Scatter:
    """Scales each row once, by the product of all that is meant for it."""

    def scatter(table: Tensor, coordinates: Tensor, updates: Tensor, **attrs: Any) -> Tensor:
        rows = coordinates[..., 0]
        products = segments.unsorted_segment_prod(updates, rows, shapes.extent(table, 0))
        op = "Mul" if not divide else "TruncateDiv" if table.dtype.is_integer else "RealDiv"
        scaled = OPS[op](gather.gather(table, rows), gather.gather(products, rows))
        return OPS["TensorScatterUpdate"](table, coordinates, scaled)

    return scatter


def _check_updates(shape: Shape, indices: Tensor, updates: Tensor, wanted: Shape) -> None:
    if not compatible(wanted, updates._shape):
        raise Invalid(
            f"indices of shape {indices.shape} into a variable of shape {TensorShape(shape)} need updates "
            f"of shape {TensorShape(wanted)}, not {updates.shape}."
        )


def _check_rows(shape: Shape, indices: Tensor, updates: Tensor, policy: str) -> None:
    if shape == ():
        raise Invalid("a scalar variable has no rows. Use assign.")
    if shape is not None and indices._shape is not None and updates._shape != ():
        _check_updates(shape, indices, updates, indices._shape + shape[1:])


def _row_operands(shape: Any, indices: Tensor, updates: Tensor) -> tuple[Tensor, Tensor]:
    """Row numbers as coordinates. A scalar update goes to every element."""
    wanted = [math.prod(shapes.dims(indices)), *shape[1:]]
    fit = shapes.broadcast_to if updates._shape == () else shapes.reshape
    return shapes.reshape(indices, [-1, 1]), fit(updates, wanted)


def _check_points(shape: Shape, indices: Tensor, updates: Tensor, policy: str) -> None:
    if indices.ndim == 1:
        _check_rows(shape, indices, updates, policy)
    else:
        _check_updates(shape, indices, updates, gather.indexed_shape(shape, indices, policy))


def _point_operands(shape: Any, indices: Tensor, updates: Tensor) -> tuple[Tensor, Tensor]:
    """A vector of indices names rows here, and not one point as it does for `gather_nd`."""
    return _row_operands(shape, indices, updates) if require_rank(indices) == 1 else (indices, updates)


def _scatter_in_place(
    cell: storage.Cell, scatter: Scatter, coordinates: Any, updates: Any, policy: str
) -> None:
    """Scatter into a copy of just the slices that are named, then write those back in one step."""
    shape, depth = cell.array.shape, coordinates._shape[-1]
    points, kept = gather.checked_coordinates(shape, coordinates._storage, policy)
    values = updates._storage.reshape(math.prod(coordinates._shape[:-1]), *shape[depth:])
    strides = np.array([math.prod(shape[axis + 1 : depth]) for axis in range(depth)], np.int64)
    touched, places = np.unique(points @ strides, return_inverse=True)
    table = cell.writable().reshape(math.prod(shape[:depth]), *shape[depth:])
    updated = scatter(
        EagerTensor(table[touched], updates.dtype),
        EagerTensor(places.astype(np.int64).reshape(-1, 1), int64),
        EagerTensor(values if kept is None else values[kept], updates.dtype),
    )
    table[touched] = updated._storage


def _declare(signature: str, scatter: Scatter, check: Any, operands: Any, **options: Any) -> Op:
    op = Op(signature, effect=Effect.WRITES, differentiable=False, on_tensors=True, Tindices=INDEX, **options)

    @op.shape
    def shape_rule(resource: Tensor, indices: Tensor, updates: Tensor, **attrs: Any) -> None:
        held = variables.held_shape(resource, updates.dtype)
        check(held, indices, updates, attrs.get("bad_indices_policy", ""))

    @op.kernel
    def kernel(resource: EagerTensor, indices: Tensor, updates: Tensor, **attrs: Any) -> None:
        cell, policy = resource._storage.item(), attrs.get("bad_indices_policy", "")
        with cell.lock:
            check(cell.array.shape, indices, updates, policy)
            coordinates, updates = operands(cell.array.shape, indices, updates)
            _scatter_in_place(cell, scatter, coordinates, updates, policy)

    @op.composite
    def body(resource: Tensor, indices: Tensor, updates: Tensor, **attrs: Any) -> None:
        table = variables.ReadVariableOp(resource, dtype=updates.dtype)
        policy = attrs.get("bad_indices_policy", "")
        check(table._shape, indices, updates, policy)
        updated = scatter(table, *operands(shapes.dims(table), indices, updates), bad_indices_policy=policy)
        variables.AssignVariableOp(resource, updated)

    return op


def _row_scatter(kind: str, allowed: frozenset[DType], scatter: Scatter | None = None) -> Op:
    signature = f"ResourceScatter{kind}(resource: resource, indices: Tindices, updates: dtype)"
    return _declare(signature, scatter or _tensor_scatter(kind), _check_rows, _row_operands, dtype=allowed)


def _point_scatter(kind: str, allowed: frozenset[DType]) -> Op:
    signature = f"ResourceScatterNd{kind}(ref: resource, indices: Tindices, updates: T)"
    attrs = {"use_locking": True, "bad_indices_policy": ""}
    return _declare(signature, _tensor_scatter(kind), _check_points, _point_operands, attrs=attrs, T=allowed)


ResourceScatterUpdate = _row_scatter("Update", ANY)
ResourceScatterAdd = _row_scatter("Add", NUMERIC)
ResourceScatterSub = _row_scatter("Sub", NUMERIC)
ResourceScatterMin = _row_scatter("Min", REAL)
ResourceScatterMax = _row_scatter("Max", REAL)
ResourceScatterMul = _row_scatter("Mul", NUMERIC, _scaling(divide=False))
ResourceScatterDiv = _row_scatter("Div", NUMERIC, _scaling(divide=True))
ResourceScatterNdUpdate = _point_scatter("Update", ANY)
ResourceScatterNdAdd = _point_scatter("Add", NUMERIC)
ResourceScatterNdSub = _point_scatter("Sub", NUMERIC)
ResourceScatterNdMin = _point_scatter("Min", REAL)
ResourceScatterNdMax = _point_scatter("Max", REAL)


def _batch_coordinates(indices: Any) -> Tensor:
    """Each index, after its own position along all but the last axis of `indices`."""
    indices = convert_to_tensor(indices)
    sizes = shapes.dims(indices)
    positions = [
        creation.positions_along(axis, len(sizes), size, indices.dtype)
        for axis, size in enumerate(sizes[:-1])
    ]
    return joining.stack([*(shapes.broadcast_to(each, sizes) for each in positions), indices], -1)


ResourceStridedSliceAssign = Op(
    "ResourceStridedSliceAssign(ref: resource, begin: Index, end: Index, strides: Index, value: T)",
    attrs={"begin_mask": 0, "end_mask": 0, "ellipsis_mask": 0, "new_axis_mask": 0, "shrink_axis_mask": 0},
    effect=Effect.WRITES,
    differentiable=False,
    on_tensors=True,
    T=ANY,
    Index=INDEX,
)


@ResourceStridedSliceAssign.kernel
def _assign_slice_kernel(ref: EagerTensor, *operands: EagerTensor, **masks: Any) -> None:
    *vectors, value = operands
    variables.held_shape(ref, value.dtype)
    cell = ref._storage.item()
    with cell.lock:
        table = EagerTensor(cell.writable(), value.dtype)
        part = slicing.StridedSlice(table, *vectors, **masks)._storage  # a view
        if not compatible(shapes.broadcast_shapes(part.shape, value._shape), part.shape):
            raise Invalid(f"a value of shape {value.shape} does not broadcast to the slice's {part.shape}.")
        part[...] = value._storage


@ResourceStridedSliceAssign.composite
def _assign_slice_body(ref: Tensor, *operands: Tensor, **masks: Any) -> None:
    table = variables.ReadVariableOp(ref, dtype=operands[-1].dtype)
    variables.AssignVariableOp(ref, slicing.TensorStridedSliceUpdate(table, *operands, **masks))


def _getitem(variable: Variable, index: Any) -> Tensor:
    """`variable[index]`: a tensor with a method `assign`, which writes to that part of the variable."""
    whole = variable.value()
    part: Any = slicing.getitem(whole, index)
    if type(whole) is type(part) is EagerTensor and 2 * part._storage.size <= whole._storage.size:
        part._storage = part._storage.copy()  # a view would make the next update copy everything

    def assign(value: Any, name: str | None = None) -> Any:
        vectors, masks = slicing.encode_subscript(index if isinstance(index, list | tuple) else (index,))
        keywords: dict[str, Any] = {"name": name, **masks}
        return variable._update(ResourceStridedSliceAssign.name, *vectors, value, **keywords)

    part.assign = assign  # type: ignore[union-attr]
    return part


OPERATORS["getitem_of_variable"] = _getitem
OPERATORS["batch_coordinates"] = _batch_coordinates
