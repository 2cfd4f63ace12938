"""Lowerings of tensor lists to dense arrays. What does not fit that form is left to the host."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from headrace.compiler.lower.dense_list import DenseList, ListType
from headrace.compiler.lower.linear import difference
from headrace.compiler.lower.rules import special_lowering
from headrace.compiler.lower.shaped import Shaped, concatenate
from headrace.compiler.lower.specialize import Specializer
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import Invalid, NotKnown
from headrace.core.shape import compatible, is_static, merge
from headrace.core.static import partial_value, require_value
from headrace.core.tensor import Tensor
from headrace.ops import lists
from headrace.ops.list_value import TensorList


def _dense(lower: Specializer, handle: Tensor) -> DenseList:
    held = lower.held(handle)
    if not isinstance(held, DenseList):
        raise NotKnown("the list is not of fixed size")
    return held


def _settled(lower: Specializer, handle: Tensor) -> DenseList:
    source = _dense(lower, handle)
    if source.filled is not None:
        raise NotKnown("the list is still growing")
    return source


def _new(lower: Specializer, element_shape: Tensor, length: int, dtype: DType) -> Tensor:
    if dtype not in lower.native and dtype is not dtypes.variant:
        raise NotKnown(f"native code does not handle {dtype.name}")
    if not isinstance(length, int) or length < 0:
        raise Invalid("bad length")
    return lower.list_tensor(
        DenseList(ListType(dtype, lists.decode_shape(partial_value(element_shape)), length), None)
    )


@special_lowering("EmptyTensorList")
def _empty(lower: Specializer, element_shape: Tensor, most: Tensor, element_dtype: DType) -> Tensor:
    if require_value(most) != -1:
        raise NotKnown("the list has a limit to its length")
    return _new(lower, element_shape, 0, element_dtype)


@special_lowering("TensorListReserve")
def _reserve(lower: Specializer, element_shape: Tensor, count: Tensor, element_dtype: DType) -> Tensor:
    return _new(lower, element_shape, require_value(count), element_dtype)


@special_lowering("TensorListFromTensor")
def _from_tensor(lower: Specializer, tensor: Tensor, element_shape: Tensor) -> Tensor:
    data = lower.array(tensor)
    declared = lists.TensorListFromTensor.shape_rule(tensor, element_shape).shape  # type: ignore[misc]
    return lower.list_tensor(DenseList(ListType(data.dtype, declared, data.shape[0], data.shape[1:]), data))


@special_lowering("TensorListLength")
def _length(lower: Specializer, handle: Tensor) -> Tensor:
    source = _dense(lower, handle)
    return lower.tensor(source.filled or Shaped.full(lower.ir, (), source.type.length, dtypes.int32))


def _readable(lower: Specializer, source: DenseList, element_shape: Tensor, dtype: DType) -> Shaped:
    """The list's data, if its elements are as a read expects."""
    expected, kind = lists.decode_shape(partial_value(element_shape)), source.type
    if dtype is not (dtypes.variant if kind.inner else kind.dtype):
        raise Invalid("the list holds another dtype")
    if not kind.inner and not (compatible(expected, kind.element) and compatible(expected, kind.declared)):
        raise Invalid("the elements have another shape")
    if source.data is not None:
        return source.data
    element = merge(expected, kind.declared)
    if not lower.is_native(dtype, element):
        raise NotKnown("the shape of the list's elements is not known")
    return Shaped.full(lower.ir, (kind.length, *element), 0, dtype)  # type: ignore[misc]


@special_lowering("TensorListStack")
def _stack(
    lower: Specializer, handle: Tensor, element_shape: Tensor, element_dtype: DType, num_elements: int
) -> Tensor:
    source = _settled(lower, handle)
    if source.type.inner or num_elements not in (-1, source.type.length):
        raise NotKnown("the list cannot be stacked")
    return lower.tensor(_readable(lower, source, element_shape, element_dtype))


def _position(lower: Specializer, source: DenseList, index: Tensor) -> Shaped:
    """`index`, checked against the list's length."""
    position = lower.array(index).cast(dtypes.int64)
    if position.shape:
        raise Invalid("the index must be a scalar")
    length = (
        position.coerce(source.type.length) if source.filled is None else source.filled.cast(dtypes.int64)
    )
    outside = (position < 0) | length.apply("le", position)

    def fail(operands: list[Tensor]) -> None:
        found, count = (int(tensor._storage) for tensor in operands)
        TensorList([None] * count, None, source.type.dtype).require_index(found)

    lower.host.raise_if(outside, [index, lower.tensor(length)], fail)
    return outside.select(position.coerce(0), position)


@special_lowering("TensorListGetItem")
def _get(
    lower: Specializer, handle: Tensor, index: Tensor, element_shape: Tensor, element_dtype: DType
) -> Tensor:
    source = _dense(lower, handle)
    data = _readable(lower, source, element_shape, element_dtype)
    row, *strides = data.strides
    item = data.strided(data.shape[1:], strides, shift=_position(lower, source, index) * row)
    return lower.list_tensor(DenseList(source.type.inner, item)) if source.type.inner else lower.tensor(item)


def _with_room(lower: Specializer, source: DenseList, item: Tensor) -> tuple[DenseList, Shaped, Shaped]:
    """The list once it knows what its elements look like, its data, and the item as an array."""
    kind = source.type
    if item.dtype is dtypes.variant:
        nested = _settled(lower, item)
        inner, array = nested.type, nested.data
        fits = kind.inner == inner or (kind.element is None and kind.dtype is dtypes.variant)
    else:
        inner, array = None, lower.array(item)
        fits = kind.dtype is item.dtype and not kind.inner and compatible(kind.declared, array.shape)
    if array is None or not fits or kind.element not in (None, array.shape):
        raise NotKnown("the list's elements differ in shape")
    data = source.data or Shaped.full(lower.ir, (kind.length, *array.shape), 0, array.dtype)
    return (
        replace(source, type=kind._replace(dtype=array.dtype, element=array.shape, inner=inner)),
        data,
        array,
    )


def _written(data: Shaped, position: Shaped, item: Shaped) -> Shaped:
    row, *strides = data.strides
    return data.scatter(item, strides, position.cast(dtypes.int64) * row)


@special_lowering("TensorListSetItem")
def _set(
    lower: Specializer, handle: Tensor, index: Tensor, item: Tensor, resize_if_index_out_of_bounds: bool
) -> Tensor:
    source, data, array = _with_room(lower, _dense(lower, handle), item)
    if resize_if_index_out_of_bounds and source.filled is not None:
        position = lower.array(index)
        if not position.shape and difference(position.value, source.filled.value) == 0:
            return _push(lower, handle, item)
    if resize_if_index_out_of_bounds:
        bounds = lower.array(index).value.bounds
        if (
            bounds is None
            or source.filled is not None
            or (bounds[0] != bounds[1] and bounds[1] >= source.type.length)
        ):
            raise NotKnown("the list may grow by an amount that depends on the data")
        length = max(source.type.length, bounds[1] + 1)
        data = data.pad([(0, length - source.type.length)] + [(0, 0)] * array.rank)
        source = replace(source, type=source.type._replace(length=length))
    return lower.list_tensor(replace(source, data=_written(data, _position(lower, source, index), array)))


@special_lowering("TensorListPushBack")
def _push(lower: Specializer, handle: Tensor, item: Tensor) -> Tensor:
    source, data, array = _with_room(lower, _dense(lower, handle), item)
    if source.filled is not None:
        return lower.list_tensor(
            replace(source, data=_written(data, source.filled, array), filled=source.filled + 1)
        )
    longer = source.type._replace(length=source.type.length + 1)
    return lower.list_tensor(DenseList(longer, concatenate([data, array.reshape((1, *array.shape))], 0)))


@special_lowering("ZerosLike")
def _zeros_like(lower: Specializer, x: Tensor) -> Tensor:
    if x.dtype is not dtypes.variant and is_static(x._shape) and x.dtype in lower.native:
        return lower.tensor(Shaped.full(lower.ir, x._shape, 0, x.dtype))  # type: ignore[arg-type]
    source = _dense(lower, x)
    data = source.data and Shaped.full(lower.ir, source.data.shape, 0, source.data.dtype)
    return lower.list_tensor(replace(source, data=data))


@special_lowering("AddN")
def _add_lists(lower: Specializer, *handles: Tensor, **attrs: Any) -> Tensor:
    sources = [_settled(lower, handle) for handle in handles]
    written = [source for source in sources if source.data is not None] or sources[:1]
    lengths = {source.type.length for source in sources}
    if len(lengths) > 1 or len({source.type._replace(declared=None) for source in written}) > 1:
        raise NotKnown("the lists differ in length or shape")
    arrays = [source.data for source in written if source.data and source.data.value.uniform != 0]
    return lower.list_tensor(
        replace(written[0], data=functools.reduce(Shaped.__add__, arrays)) if arrays else written[0]
    )
