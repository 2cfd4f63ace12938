"""Tensor lists: values in variant scalars, beneath `TensorArray` and the gradients of loops.

A list's cotangent is a list of the same length, in which an unwritten element is zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import from_array
from headrace.core.dtypes import ANY, INDEX, DType
from headrace.core.errors import Invalid
from headrace.core.graph import shape_or_handle
from headrace.core.op import REQUIRED, Call, Op
from headrace.core.shape import Shape
from headrace.core.static import partial_value, static_value
from headrace.core.tensor import Array, EagerTensor, Handle, Tensor, boxed
from headrace.ops import arithmetic, casts, comparison, creation, gather, joining, segments, shapes, sorting
from headrace.ops.list_value import TensorList, agreed_shape


def _op(signature: str, typed: bool = False, differentiable: bool = True, **attrs: Any) -> Op:
    """A list op. It is `typed` if no input tells the dtype of the elements, so that an attribute must."""
    variables = {"element_dtype": ANY, "shape_type": INDEX, "Tshape": INDEX}
    allowed: dict[str, Any] = {name: types for name, types in variables.items() if name in signature}
    if typed:
        attrs["element_dtype"], allowed["element_dtype"] = REQUIRED, ANY
    return Op(signature, attrs=attrs, differentiable=differentiable, **allowed)


EmptyTensorList = _op(
    "EmptyTensorList(element_shape: shape_type, max_num_elements: int32) -> handle: variant", True, False
)
TensorListReserve = _op(
    "TensorListReserve(element_shape: shape_type, num_elements: int32) -> handle: variant", True, False
)
TensorListFromTensor = _op(
    "TensorListFromTensor(tensor: element_dtype, element_shape: shape_type) -> output_handle: variant"
)
TensorListStack = _op(
    "TensorListStack(input_handle: variant, element_shape: int32) -> tensor: element_dtype",
    typed=True,
    num_elements=-1,
)
TensorListGetItem = _op(
    "TensorListGetItem(input_handle: variant, index: int32, element_shape: Tshape) -> item: element_dtype",
    typed=True,
)
TensorListSetItem = _op(
    "TensorListSetItem(input_handle: variant, index: int32, item: element_dtype) -> output_handle: variant",
    resize_if_index_out_of_bounds=False,
)
TensorListPushBack = _op(
    "TensorListPushBack(input_handle: variant, tensor: element_dtype) -> output_handle: variant"
)
TensorListPopBack = _op(
    "TensorListPopBack(input_handle: variant, element_shape: int32)"
    " -> output_handle: variant, tensor: element_dtype",
    typed=True,
)
TensorListLength = _op("TensorListLength(input_handle: variant) -> length: int32", differentiable=False)
TensorListElementShape = _op(
    "TensorListElementShape(input_handle: variant) -> element_shape: shape_type",
    differentiable=False,
    shape_type=REQUIRED,
)
TensorListResize = _op("TensorListResize(input_handle: variant, size: int32) -> output_handle: variant")
TensorListGather = _op(
    "TensorListGather(input_handle: variant, indices: int32, element_shape: int32) -> values: element_dtype",
    typed=True,
)
TensorListScatterIntoExistingList = _op(
    "TensorListScatterIntoExistingList(input_handle: variant, tensor: element_dtype, indices: int32)"
    " -> output_handle: variant"
)
TensorListScatter = _op(
    "TensorListScatter(tensor: element_dtype, indices: int32, element_shape: shape_type)"
    " -> output_handle: variant"
)
TensorListScatterV2 = _op(
    "TensorListScatterV2(tensor: element_dtype, indices: int32, element_shape: shape_type, "
    "num_elements: int32) -> output_handle: variant"
)
TensorListSplit = _op(
    "TensorListSplit(tensor: element_dtype, element_shape: shape_type, lengths: int64)"
    " -> output_handle: variant"
)
TensorListConcatV2 = _op(
    "TensorListConcatV2(input_handle: variant, element_shape: shape_type, leading_dims: int64)"
    " -> tensor: element_dtype, lengths: int64",
    typed=True,
)
TensorListConcat = _op(
    "TensorListConcat(input_handle: variant) -> tensor: element_dtype, lengths: int64",
    typed=True,
    element_shape=None,
)


def encode_shape(shape: Shape) -> Tensor:
    """A static shape as an `element_shape` input, in which -1 is an unknown size or rank."""
    sizes = -1 if shape is None else [-1 if size is None else size for size in shape]
    return from_array(np.array(sizes, np.int32), dtypes.int32)


def decode_shape(encoded: Array | None) -> Shape:
    """The shape that the value of an `element_shape` input stands for."""
    if encoded is None or not encoded.ndim:
        return None
    if encoded.ndim > 1:
        raise Invalid(f"`element_shape` must be a vector or -1, not of rank {encoded.ndim}.")
    return tuple(None if size is None or size < 0 else size for size in encoded.tolist())


def _declared(element_shape: Tensor) -> Shape:
    return decode_shape(partial_value(element_shape))


def _element_shape(handle: Tensor, dtype: DType, shape: Shape) -> Shape:
    """All that is known of a list's elements, given that they are used as having `dtype` and `shape`."""
    held = handle.handle_data
    if isinstance(handle, EagerTensor) and (handle._shape or not isinstance(handle._storage[()], TensorList)):
        raise Invalid("the handle must be a scalar that holds a tensor list.")
    if held is None:
        return shape
    if held.dtype is not dtype:
        raise Invalid(f"the list holds {held.dtype.name}, not {dtype.name}. Convert with tf.cast.")
    return agreed_shape(held.shape, shape)


def _stacked(count: int | None, element: Shape) -> Shape:
    return None if element is None else (count, *element)


def _row_shape(tensor: Tensor) -> Shape:
    if tensor._shape == ():
        raise Invalid("a scalar has no rows to make elements of.")
    return None if tensor._shape is None else tensor._shape[1:]


def _scalar(array: Array, name: str) -> int:
    if array.ndim:
        raise Invalid(f"`{name}` must be a scalar, but has shape {array.shape}.")
    return int(array)


def _size(array: Array) -> int:
    if _scalar(array, "size") < 0:
        raise Invalid(f"a list cannot have {array} elements.")
    return int(array)


def _rows(tensor: Array) -> list[Array]:
    return [tensor[row, ...] for row in range(len(tensor))]


def _stack(source: TensorList, items: Sequence[Array | None], shape: Shape) -> Array:
    found = {item.shape for item in items if item is not None}
    if len(found) > 1:
        raise Invalid(f"elements must have one shape to be stacked, but there are {sorted(found)}.")
    if len(items) == 1 and items[0] is not None:
        agreed_shape(source.element_shape, agreed_shape(items[0].shape, shape))
        return items[0][None]
    zero = source.zero_element(agreed_shape(found.pop(), shape) if found else shape)
    stacked = np.empty((len(items), *zero.shape), source.dtype.numpy)
    for row, item in enumerate(items):
        stacked[row, ...] = zero if item is None else item
    return stacked


def static_length(handle: Tensor) -> int | None:
    """The number of elements of a list, if that is known before its graph runs."""
    origin = _same_length_as(handle)
    if isinstance(origin, EagerTensor):
        return len(origin._storage[()]) if isinstance(origin._storage[()], TensorList) else None
    node = origin.op
    if node.op is TensorListFromTensor:
        return (node.inputs[0]._shape or [None])[0]
    if node.op in (TensorListReserve, TensorListResize):
        size = static_value(node.inputs[1])
        return None if size is None or size.ndim or size < 0 else int(size)
    return None


def _same_length_as(handle: Tensor) -> Tensor:
    """The earliest list that is sure to be as long as `handle`."""
    while not isinstance(handle, EagerTensor):
        node, index = handle.op, handle.value_index
        earlier: Tensor | None = None
        writes_within = node.op is TensorListSetItem and not node.attrs["resize_if_index_out_of_bounds"]
        if writes_within or node.type in ("Identity", "StopGradient", "ZerosLike"):
            earlier = node.inputs[0]
        elif node.type == "Placeholder":
            earlier = next((out for out, inside in node.graph.captures.values() if inside is handle), None)
        elif node.type == "While":
            body = node.attrs["body"]
            earlier = (
                node.inputs[index] if _same_length_as(body.outputs[index]) is body.inputs[index] else None
            )
        elif node.type in ("If", "Case"):
            first, *others = (_same_length_as(graph.outputs[index]) for graph in node.subgraphs)
            earlier = first if all(other is first for other in others) else None
        if earlier is None:
            break
        handle = earlier
    return handle


@EmptyTensorList.shape
@TensorListReserve.shape
def _new_list_shape(element_shape: Tensor, count: Tensor, element_dtype: DType) -> Handle:
    return Handle(_declared(element_shape), element_dtype)


@EmptyTensorList.kernel
def _empty_kernel(element_shape: Array, most: Array, element_dtype: DType) -> Array:
    return boxed(
        TensorList([], decode_shape(element_shape), element_dtype, _scalar(most, "max_num_elements"))
    )


@TensorListReserve.kernel
def _reserve_kernel(element_shape: Array, count: Array, element_dtype: DType) -> Array:
    return boxed(TensorList([None] * _size(count), decode_shape(element_shape), element_dtype))


@TensorListFromTensor.shape
def _from_tensor_shape(tensor: Tensor, element_shape: Tensor) -> Handle:
    agreed_shape(_declared(element_shape), _row_shape(tensor))
    return Handle(_declared(element_shape), tensor.dtype)


def _dtype_of(array: Array) -> DType:
    holds_objects = array.dtype == object and array.size and not isinstance(array.flat[0], bytes)
    return dtypes.variant if holds_objects else dtypes.as_dtype(array.dtype)


@TensorListFromTensor.kernel
def _from_tensor_kernel(tensor: Array, element_shape: Array) -> Array:
    return boxed(TensorList(_rows(tensor), decode_shape(element_shape), _dtype_of(tensor)))


@TensorListFromTensor.gradient
def _from_tensor_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    tensor = call.inputs[0]
    count = (tensor._shape or [None])[0]
    return [
        TensorListStack(
            cotangent,
            shapes.shape_of(tensor)[1:],
            element_dtype=tensor.dtype,
            num_elements=-1 if count is None else count,
        )
    ]


@TensorListStack.shape
def _stack_shape(handle: Tensor, element_shape: Tensor, element_dtype: DType, num_elements: int) -> Shape:
    element = _element_shape(handle, element_dtype, _declared(element_shape))
    return _stacked(static_length(handle) if num_elements < 0 else num_elements, element)


@TensorListStack.kernel
def _stack_kernel(handle: Array, element_shape: Array, element_dtype: DType, num_elements: int) -> Array:
    source = handle.item()
    if num_elements not in (-1, len(source)):
        raise Invalid(f"the list should have {num_elements} elements, but has {len(source)}.")
    return _stack(source, source.items(), decode_shape(element_shape))


@TensorListStack.gradient
def _stack_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    return [TensorListFromTensor(cotangent, encode_shape(_row_shape(call.outputs[0])))]


@TensorListGetItem.shape
def _get_shape(handle: Tensor, index: Tensor, element_shape: Tensor, element_dtype: DType) -> Shape:
    return _element_shape(handle, element_dtype, _declared(element_shape))


@TensorListGetItem.kernel
def _get_kernel(handle: Array, index: Array, element_shape: Array, element_dtype: DType) -> Array:
    source = handle.item()
    item = source.item(_scalar(index, "index"))
    if item is None:
        return source.zero_element(decode_shape(element_shape))
    agreed_shape(item.shape, decode_shape(element_shape))
    return item


@TensorListGetItem.gradient
def _get_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    handle, index, _ = call.inputs
    return [TensorListSetItem(creation.ZerosLike(handle), index, cotangent)]


def item_like(handle: Tensor, index: Tensor, like: Tensor) -> Tensor:
    """An element of a list, which is zeros in the shape of `like` if it is unwritten."""
    item = TensorListGetItem(handle, index, shapes.shape_of(like), element_dtype=like.dtype)
    if like.handle_data is not None and not isinstance(item, EagerTensor):
        item.handle_data = like.handle_data
    return item


@TensorListSetItem.shape
def _set_shape(handle: Tensor, index: Tensor, item: Tensor, **attrs: bool) -> Shape | Handle:
    return _push_shape(handle, item)


@TensorListSetItem.kernel
def _set_kernel(handle: Array, index: Array, item: Array, resize_if_index_out_of_bounds: bool) -> Array:
    source, position = handle.item(), _scalar(index, "index")
    if position < 0 or not resize_if_index_out_of_bounds:
        source.require_index(position)
    return boxed(source.changed(position, item, max(len(source), position + 1)))


@TensorListSetItem.gradient
def _set_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    handle, index, item = call.inputs
    of_item = item_like(cotangent, index, item)
    if not call.needs[0]:
        return [None, None, of_item]
    rest = TensorListSetItem(cotangent, index, creation.zeros_like(of_item))
    if call.attrs["resize_if_index_out_of_bounds"]:
        rest = TensorListResize(rest, TensorListLength(handle))
    return [rest, None, of_item]


@TensorListPushBack.shape
def _push_shape(handle: Tensor, item: Tensor) -> Shape | Handle:
    _element_shape(handle, item.dtype, item._shape)
    return shape_or_handle(handle)


@TensorListPushBack.kernel
def _push_kernel(handle: Array, item: Array) -> Array:
    source = handle.item()
    if len(source) == source.capacity:
        raise Invalid(f"the list is full, at {source.capacity} elements.")
    return boxed(source.changed(len(source), item, len(source) + 1))


@TensorListPushBack.gradient
def _push_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    item = call.inputs[1]
    rest, of_item = TensorListPopBack(cotangent, shapes.shape_of(item), element_dtype=item.dtype)
    return [rest, of_item]


@TensorListPopBack.shape
def _pop_shapes(handle: Tensor, element_shape: Tensor, element_dtype: DType) -> list[Shape | Handle]:
    return [shape_or_handle(handle), _element_shape(handle, element_dtype, _declared(element_shape))]


@TensorListPopBack.kernel
def _pop_kernel(handle: Array, element_shape: Array, element_dtype: DType) -> list[Array]:
    source = handle.item()
    if not len(source):
        raise Invalid("the list is empty, so nothing can be taken from it.")
    last = len(source) - 1
    item = _get_kernel(handle, np.array(last), element_shape, element_dtype)
    return [boxed(source.changed(last, None, last)), item]


@TensorListPopBack.gradient
def _pop_gradient(call: Call, *cotangents: Tensor | None) -> list[Tensor]:
    rest, item = (
        creation.zeros_like(t) if given is None else given for t, given in zip(call.outputs, cotangents)
    )
    return [TensorListPushBack(rest, item)]


TensorListLength.shape(lambda handle: ())
TensorListLength.kernel(lambda handle: len(handle.item()))
TensorListLength.known(static_length)


@TensorListElementShape.shape
def _element_shape_shape(handle: Tensor, shape_type: DType) -> Shape:
    held = handle.handle_data
    return None if held is None or held.shape is None else (len(held.shape),)


@TensorListElementShape.kernel
def _element_shape_kernel(handle: Array, shape_type: DType) -> Any:
    shape = handle.item().element_shape
    return -1 if shape is None else [-1 if size is None else size for size in shape]


TensorListResize.shape(lambda handle, size: shape_or_handle(handle))


@TensorListResize.kernel
def _resize_kernel(handle: Array, size: Array) -> Array:
    source, length = handle.item(), _size(size)
    if length == len(source):
        return handle
    if length == len(source) - 1:  # the gradient of appending
        return boxed(source.changed(length, None, length))
    return boxed(source.with_items(source.items()[:length] + [None] * (length - len(source))))


@TensorListResize.gradient
def _resize_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    return [TensorListResize(cotangent, TensorListLength(call.inputs[0]))]


def _index_count(indices: Tensor) -> int | None:
    if indices._shape is not None and len(indices._shape) != 1:
        raise Invalid(f"the indices must be a vector, but have shape {indices.shape}.")
    return None if indices._shape is None else indices._shape[0]


@TensorListGather.shape
def _gather_shape(handle: Tensor, indices: Tensor, element_shape: Tensor, element_dtype: DType) -> Shape:
    return _stacked(_index_count(indices), _element_shape(handle, element_dtype, _declared(element_shape)))


@TensorListGather.kernel
def _gather_kernel(handle: Array, indices: Array, element_shape: Array, element_dtype: DType) -> Array:
    source = handle.item()
    return _stack(source, [source.item(index) for index in indices.tolist()], decode_shape(element_shape))


@TensorListGather.gradient
def _gather_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    handle, indices, _ = call.inputs
    distinct, places = sorting.unique(indices)
    sums = segments.unsorted_segment_sum(cotangent, places, shapes.size(distinct))
    return [TensorListScatterIntoExistingList(creation.ZerosLike(handle), sums, distinct)]


@TensorListScatterIntoExistingList.shape
def _scatter_shape(handle: Tensor, tensor: Tensor, indices: Tensor) -> Shape | Handle:
    _element_shape(handle, tensor.dtype, _row_shape(tensor))
    count, rows = _index_count(indices), (tensor._shape or [None])[0]
    if None not in (count, rows) and count != rows:
        raise Invalid(f"there are {count} indices for {rows} rows.")
    return shape_or_handle(handle)


@TensorListScatterIntoExistingList.kernel
def _scatter_kernel(handle: Array, tensor: Array, indices: Array) -> Array:
    result = handle.item()
    for index, row in zip(indices, _rows(tensor)):
        result = _set_kernel(boxed(result), index, row, True)[()]
    return boxed(result)


@TensorListScatterIntoExistingList.gradient
def _scatter_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    handle, tensor, indices = call.inputs
    rows = TensorListGather(cotangent, indices, shapes.shape_of(tensor)[1:], element_dtype=tensor.dtype)
    zeros = creation.zeros_like(rows)
    rest = TensorListScatterIntoExistingList(cotangent, zeros, indices)
    # Of the rows that were written to one place, only the last counts.
    order = creation.range(shapes.size(indices))
    last = gather.gather(segments.unsorted_segment_max(order, indices, TensorListLength(cotangent)), indices)
    column = joining.concat([[-1], creation.ones_like(shapes.shape_of(tensor)[1:])], 0)
    rows = comparison.SelectV2(shapes.reshape(comparison.equal(last, order), column), rows, zeros)
    return [TensorListResize(rest, TensorListLength(handle)), rows]


@TensorListScatter.composite
def _scatter_body(tensor: Tensor, indices: Tensor, element_shape: Tensor) -> Tensor:
    return TensorListScatterV2(tensor, indices, element_shape, -1)


@TensorListScatterV2.composite
def _scatter_v2_body(tensor: Tensor, indices: Tensor, element_shape: Tensor, count: Tensor) -> Tensor:
    empty = TensorListReserve(element_shape, arithmetic.maximum(count, 0), element_dtype=tensor.dtype)
    return TensorListScatterIntoExistingList(empty, tensor, indices)


def _any_length(element: Shape) -> Shape:
    if element == ():
        raise Invalid("scalars cannot be joined end to end. Stack them instead.")
    return None if element is None else (None, *element[1:])


@TensorListSplit.shape
def _split_shape(tensor: Tensor, element_shape: Tensor, lengths: Tensor) -> Handle:
    _index_count(lengths)
    agreed_shape(_declared(element_shape), _stacked(None, _row_shape(tensor)))
    sizes, rows = static_value(lengths), (tensor._shape or [None])[0]
    if sizes is not None and rows is not None and (sizes.sum() != rows or (sizes < 0).any()):
        raise Invalid(f"the lengths {sizes.tolist()} do not divide {rows} rows.")
    return Handle(_declared(element_shape), tensor.dtype)


@TensorListSplit.kernel
def _split_kernel(tensor: Array, element_shape: Array, lengths: Array) -> Array:
    pieces, declared = np.split(tensor, np.cumsum(lengths))[:-1], decode_shape(element_shape)
    for piece in pieces:
        agreed_shape(declared, piece.shape)
    return boxed(TensorList(pieces, declared, _dtype_of(tensor)))


@TensorListSplit.gradient
def _split_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    tensor, _, lengths = call.inputs
    element = joining.concat([[-1], shapes.shape_of(tensor)[1:]], 0)
    return [TensorListConcatV2(cotangent, element, lengths, element_dtype=tensor.dtype)[0]]


@TensorListConcatV2.shape
def _concat_shapes(
    handle: Tensor, element_shape: Tensor, leading: Tensor, element_dtype: DType
) -> list[Shape]:
    return [_any_length(_element_shape(handle, element_dtype, _declared(element_shape))), (None,)]


@TensorListConcatV2.kernel
def _concat_kernel(handle: Array, element_shape: Array, leading: Array, element_dtype: DType) -> list[Any]:
    source = handle.item()
    items = source.items()
    element = agreed_shape(source.element_shape, decode_shape(element_shape))
    for item in items:
        element = element if item is None else agreed_shape(element, _any_length(item.shape))
    blank = TensorList([], None, element_dtype)
    if not items:
        return [blank.zero_element(element and (0, *element[1:])), []]
    for index, item in enumerate(items):
        if item is None and index < len(leading) and element:
            items[index] = blank.zero_element((int(leading[index]), *element[1:]))
        elif item is None:
            items[index] = source.zero_element(element)
    return [np.concatenate(items), [len(item) for item in items]]


@TensorListConcatV2.gradient
def _concat_gradient(call: Call, cotangent: Tensor, _: None) -> list[Tensor]:
    joined, lengths = call.outputs
    return [TensorListSplit(cotangent, encode_shape(_any_length(joined._shape)), lengths)]


@TensorListConcat.composite
def _concat_body(handle: Tensor, element_dtype: DType, element_shape: Shape) -> list[Tensor]:
    no_lengths = casts.cast(encode_shape(()), dtypes.int64)
    return TensorListConcatV2(handle, encode_shape(element_shape), no_lengths, element_dtype=element_dtype)
