"""`tf.map_fn`, where the elements or the results are ragged or sparse."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.composite import TypeSpec
from headrace.core.convert import convert_to_tensor
from headrace.core.shape import TensorShape
from headrace.core.spec import TensorSpec, type_spec_from_value
from headrace.core.tensor import Tensor
from headrace.ops import control_flow, creation, shapes
from headrace.ops.extents import as_index
from headrace.ops.ragged import partition, rows
from headrace.ops.ragged.spec import RaggedTensorSpec
from headrace.ops.ragged.tensor import (
    as_tensor_or_ragged,
    assemble,
    flat_of,
    is_ragged,
    partitions_of,
    row_count,
)
from headrace.ops.sparse import rows as sparse_rows
from headrace.ops.sparse.tensor import SparseTensor, SparseTensorSpec
from headrace.ops.tensor_array import TensorArray


def _row(x: Any, position: Any) -> Any:
    if isinstance(x, SparseTensor):
        return sparse_rows.take_row(x, position)
    return rows.take_row(x, position) if is_ragged(x) else x[position]


def _count(x: Any) -> Any:
    return as_index(x.dense_shape[0] if isinstance(x, SparseTensor) else row_count(x), dtypes.int32)


def _row_spec(x: Any) -> TypeSpec:
    spec: Any = type_spec_from_value(x)
    return TensorSpec(None, x.dtype) if isinstance(x, Tensor) else spec._unbatch()


def _part_types(spec: Any) -> list[dtypes.DType]:
    if isinstance(spec, SparseTensorSpec):
        return [spec.dtype, dtypes.int64, dtypes.int64, dtypes.int64]
    return [spec.dtype] + (
        [spec.row_splits_dtype] * (spec.ragged_rank + 1) if isinstance(spec, RaggedTensorSpec) else []
    )


def _parts(spec: Any, result: Any) -> list[Any]:
    """One result as tensors, such that all results are joined by concatenating each part."""
    is_sparse = isinstance(result, SparseTensor)
    result = result if is_sparse else as_tensor_or_ragged(result, spec.dtype)
    depth = getattr(spec, "ragged_rank", 0)
    is_right_kind = is_sparse == isinstance(spec, SparseTensorSpec) and len(partitions_of(result)) == depth
    if not is_right_kind or result.dtype is not spec.dtype:
        raise ValueError(
            f"tf.map_fn: `fn` returned {type_spec_from_value(result)}, not {spec}. "
            "Describe its result in `fn_output_signature`."
        )
    if is_sparse:
        return [
            result.values,
            result.indices,
            shapes.shape(result.values, dtypes.int64),
            result.dense_shape[None],
        ]
    if isinstance(spec, TensorSpec):
        return [result[None]]
    lengths = [[row_count(result)], *(level.row_lengths() for level in partitions_of(result))]
    return [flat_of(result), *(as_index(each, spec.row_splits_dtype) for each in lengths)]


def _joined(spec: Any, parts: list[Tensor], count: int | None) -> Any:
    if isinstance(spec, SparseTensorSpec):
        return sparse_rows.from_parts(*parts)
    values, *lengths = parts
    outermost = lengths[0] if lengths else values
    outermost.set_shape([count] + outermost.shape[1:])
    return assemble(values, list(map(partition.of_lengths, lengths)))


def map_rows(fn: Callable[[Any], Any], elems: Any, signature: Any, back_prop: bool, name: str | None) -> Any:
    """See `tf.map_fn`. `signature` holds dtypes and specs, or is None if results are like the rows."""
    leaves = [x if isinstance(x, SparseTensor) else as_tensor_or_ragged(x) for x in nest.flatten(elems)]
    like = elems if signature is None else signature
    given = map(_row_spec, leaves) if signature is None else nest.flatten(signature)
    specs = [each if isinstance(each, TypeSpec) else TensorSpec(None, each) for each in given]
    for spec in specs:
        if not isinstance(spec, TensorSpec | RaggedTensorSpec | SparseTensorSpec):
            raise TypeError(f"tf.map_fn stacks dense, ragged and sparse tensors, so it cannot return {spec}.")
    count = _count(leaves[0])
    for other in leaves[1:]:
        partition.require(_count(other) == count, "tf.map_fn: all of `elems` must have equally many rows.")
    if partition.static_int(count) == 0:
        return nest.pack_sequence_as(like, list(map(_no_rows, specs)))
    shapes_seen: dict[tuple[int, int], Any] = {}

    def step(position: Tensor, arrays: list[list[TensorArray]]) -> tuple[Tensor, list[list[TensorArray]]]:
        result = fn(nest.pack_sequence_as(elems, [_row(x, position) for x in leaves]))
        nest.assert_same_structure(like, result, check_types=False)
        parts = [list(map(convert_to_tensor, _parts(*pair))) for pair in zip(specs, nest.flatten(result))]
        shapes_seen.update({(i, j): x.shape[1:] for i, each in enumerate(parts) for j, x in enumerate(each)})
        return position + 1, nest.map_structure(lambda array, x: array.write(position, x), arrays, parts)

    empty = [
        [TensorArray(dtype, count, dynamic_size=True, infer_shape=False) for dtype in _part_types(spec)]
        for spec in specs
    ]
    _, arrays = control_flow.while_loop(
        lambda i, _: i < count, step, (0, empty), back_prop=back_prop, name=name
    )
    joined = [
        [_concat(array, shapes_seen[i, j], count) for j, array in enumerate(each)]
        for i, each in enumerate(arrays)
    ]
    results = [_joined(spec, parts, partition.static_int(count)) for spec, parts in zip(specs, joined)]
    return nest.pack_sequence_as(like, results)


def _concat(array: TensorArray, inner: TensorShape, count: Tensor) -> Tensor:
    if inner.is_fully_defined():  # an empty last item gives the shape, should there be no other
        array = array.write(count, creation.zeros([0, *inner], array.dtype))
    joined = array.concat()
    joined.set_shape([None] + inner)
    return joined


def _no_rows(spec: Any) -> Any:
    sizes = [size or 0 for size in spec.shape.as_list()] if spec.shape else []
    if isinstance(spec, SparseTensorSpec):
        return SparseTensor(
            creation.zeros([0, len(sizes) + 1], dtypes.int64), creation.zeros([0], spec.dtype), [0, *sizes]
        )
    _, *levels = (creation.zeros([0], dtype) for dtype in _part_types(spec))
    return assemble(
        creation.zeros([0, *sizes[len(levels) :]], spec.dtype), list(map(partition.of_lengths, levels))
    )
