"""`tf.TensorArray`: a tensor list while tracing, and a Python list of tensors when running eagerly."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from headrace.core import dtypes, errors
from headrace.core.composite import CompositeTensor, TypeSpec
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shape import Shape, TensorShape, as_dims, compatible, is_static, merge
from headrace.core.spec import TensorSpec
from headrace.core.static import static_value
from headrace.core.tensor import Handle, SymbolicTensor, Tensor
from headrace.ops import assertions, casts, control_flow, creation, joining, lists

_MODULE = "tensorflow.python.ops.tensor_array_ops"


class TensorArray(CompositeTensor):
    """A list of tensors of one dtype that loops can carry. Each write returns the array to go on with.

    Args:
      dynamic_size: writing past the end makes the array longer.
      clear_after_read: when running eagerly, each element can be read once, unless this is False.
      infer_shape: all elements have one shape, which writes make known.
      element_shape: what is known of every element's shape. An unwritten element reads as zeros.
    """

    __module__ = _MODULE

    def __new__(cls, *args: Any, **kwargs: Any) -> TensorArray:
        is_eager = cls is TensorArray and context.graph is None and kwargs.get("flow") is None
        return super().__new__(_EagerTensorArray if is_eager else cls)

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Any = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if handle is not None:
            raise ValueError(
                "TensorArray: `handle` belongs to TensorFlow 1. Pass `size`, or another's `flow`."
            )
        if (size is None) == (flow is None):
            raise ValueError(
                "TensorArray needs either `size` or `flow`. To grow one, pass size=0, dynamic_size=True."
            )
        self._dtype, self._dynamic_size, self._infer_shape = as_dtype(dtype), bool(dynamic_size), infer_shape
        self._clear_after_read = clear_after_read is None or clear_after_read
        self._element_shape = as_dims(element_shape)
        if flow is None:
            self._reserve(_as_int32(size), name)
        elif isinstance(flow, Tensor) and flow.dtype is dtypes.variant:
            self._flow = flow
            if flow.handle_data is not None and compatible(self._element_shape, flow.handle_data.shape):
                self._element_shape = merge(self._element_shape, flow.handle_data.shape)
            elif isinstance(flow, SymbolicTensor):
                flow.handle_data = Handle(self._element_shape, self._dtype)
        else:
            raise TypeError(f"TensorArray: `flow` must be the `flow` of another one, not {flow!r}.")

    __new__.__wrapped__ = __init__  # type: ignore[attr-defined]  # what help() and editors should show

    def _reserve(self, size: Tensor, name: str | None) -> None:
        self._flow = lists.TensorListReserve(
            self._encoded_shape(), size, element_dtype=self._dtype, name=name
        )

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._dtype

    @property
    def element_shape(self) -> TensorShape:
        """What is known of every element's shape."""
        return TensorShape(self._element_shape)

    @property
    def dynamic_size(self) -> bool:
        """Whether the array can grow."""
        return self._dynamic_size

    @property
    def flow(self) -> Tensor:
        """The variant scalar that holds the elements."""
        return self._flow

    @property
    def handle(self) -> None:
        """None: the elements are in `flow`."""
        return None

    @property
    def _type_spec(self) -> TensorArraySpec:
        return TensorArraySpec(self._element_shape, self._dtype, self._dynamic_size, self._infer_shape)

    def __repr__(self) -> str:
        return f"<tf.TensorArray: element_shape={self.element_shape}, dtype={self._dtype.name}>"

    def _encoded_shape(self) -> Tensor:
        return lists.encode_shape(self._element_shape)

    def _as_elements(self, value: Any) -> Tensor:
        tensor = convert_to_tensor(value, dtype_hint=self._dtype)
        if tensor.dtype is not self._dtype:
            problem = f"the array holds {self._dtype.name}, not {tensor.dtype.name}. Convert with tf.cast."
            raise _failure(errors.InvalidArgumentError, problem)
        return tensor

    def _shape_after(self, written: Shape) -> Shape:
        """What is known of the elements once one of shape `written` is among them."""
        if not compatible(self._element_shape, written):
            raise ValueError(
                f"This TensorArray holds elements of shape {self.element_shape}, not {TensorShape(written)}. "
                "To mix shapes, pass infer_shape=False."
            )
        return merge(self._element_shape, written) if self._infer_shape else self._element_shape

    def _shape_after_rows(self, value: Tensor) -> Shape:
        return self._shape_after(value.shape.with_rank_at_least(1)[1:]._dims)

    def _shape_after_pieces(self, value: Tensor, lengths: Tensor) -> Shape:
        sizes = static_value(lengths)
        length = int(sizes.flat[0]) if sizes is not None and len(set(sizes.flat)) == 1 else None
        return self._shape_after(None if value._shape is None else (length, *value._shape[1:]))

    def _holding(self, flow: Tensor, element_shape: Shape) -> TensorArray:
        if isinstance(flow, SymbolicTensor):  # so that the shape survives loops and calls
            flow.handle_data = Handle(element_shape, self._dtype)
        spec = TensorArraySpec(element_shape, self._dtype, self._dynamic_size, self._infer_shape)
        return spec._from_components([flow])

    def identity(self) -> TensorArray:
        """An array with the same elements."""
        return self

    def grad(self, source: Any, flow: Any = None, name: str | None = None) -> TensorArray:
        """Not available, as in TensorFlow 2."""
        raise NotImplementedError("TensorArray.grad belongs to TensorFlow 1. Use tf.GradientTape.")

    def size(self, name: str | None = None) -> Tensor:
        """The number of elements."""
        return lists.TensorListLength(self.flow, name=name)

    def close(self, name: str | None = None) -> Any:
        """Do nothing: an array is freed when it is no longer used."""
        return control_flow.no_op(name)

    def read(self, index: Any, name: str | None = None) -> Tensor:
        """The element at `index`."""
        return lists.TensorListGetItem(
            self.flow, _as_int32(index), self._encoded_shape(), element_dtype=self._dtype, name=name
        )

    def write(self, index: Any, value: Any, name: str | None = None) -> TensorArray:
        """The array with `value` at `index`."""
        value = self._as_elements(value)
        shape = self._shape_after(value._shape)
        flow = lists.TensorListSetItem(
            self.flow, _as_int32(index), value, resize_if_index_out_of_bounds=self._dynamic_size, name=name
        )
        return self._holding(flow, shape)

    def stack(self, name: str | None = None) -> Tensor:
        """The elements as the rows of one tensor."""
        return lists.TensorListStack(self.flow, self._encoded_shape(), element_dtype=self._dtype, name=name)

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        """The elements at `indices` as the rows of one tensor."""
        return lists.TensorListGather(
            self.flow, _as_int32(indices), self._encoded_shape(), element_dtype=self._dtype, name=name
        )

    def concat(self, name: str | None = None) -> Tensor:
        """The elements joined along their first axis."""
        return lists.TensorListConcat(
            self.flow, element_dtype=self._dtype, element_shape=self._element_shape, name=name
        )[0]

    def unstack(self, value: Any, name: str | None = None) -> TensorArray:
        """The array whose elements are the rows of `value`."""
        value = convert_to_tensor(value, self._dtype)
        shape = self._shape_after_rows(value)
        return self._holding(lists.TensorListFromTensor(value, lists.encode_shape(shape), name=name), shape)

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> TensorArray:
        """The array with the rows of `value` at `indices`."""
        value = self._as_elements(value)
        shape = self._shape_after_rows(value)
        flow = lists.TensorListScatterIntoExistingList(self.flow, value, _as_int32(indices), name=name)
        if not self._dynamic_size:
            problem = (
                "TensorArray.scatter: an index is past the end. To grow the array, pass dynamic_size=True."
            )
            assertions.Assert(lists.TensorListLength(flow) <= self.size(), problem)
            flow = lists.TensorListResize(flow, self.size())  # keeps the length static
        return self._holding(flow, shape)

    def split(self, value: Any, lengths: Any, name: str | None = None) -> TensorArray:
        """The array whose elements are runs of rows of `value`, of the given `lengths`."""
        value, lengths = self._as_elements(value), casts.cast(lengths, dtypes.int64)
        shape = self._shape_after_pieces(value, lengths)
        return self._holding(
            lists.TensorListSplit(value, lists.encode_shape(shape), lengths, name=name), shape
        )


def _as_int32(value: Any) -> Tensor:
    tensor = convert_to_tensor(value, dtype_hint=dtypes.int32)
    return casts.cast(tensor, dtypes.int32) if tensor.dtype is dtypes.int64 else tensor


def _failure(kind: type[errors.OpError], problem: str) -> Exception:
    return kind(None, None, f"TensorArray: {problem}")


def _unless_tracing(method: Callable[..., Any]) -> Callable[..., Any]:
    """An eager array that a traced function uses acts as a tensor list there."""
    traced = getattr(TensorArray, method.__name__)

    @functools.wraps(traced)
    def either(*args: Any, **kwargs: Any) -> Any:
        return (method if context.graph is None else traced)(*args, **kwargs)

    return either


class _EagerTensorArray(TensorArray):
    """As in TensorFlow, writes change this array itself. Tapes follow the tensors that it holds."""

    def _reserve(self, size: Tensor, name: str | None) -> None:
        count = size.__index__()
        if count < 0:
            raise _failure(errors.InvalidArgumentError, f"`size` cannot be {count}.")
        with errors.reporting_memory("TensorArray"):
            self._elements: list[Tensor | None] = [None] * count
        self._cleared: set[int] = set()

    @property
    def flow(self) -> Tensor:
        flow = lists.TensorListReserve(self._encoded_shape(), len(self._elements), element_dtype=self._dtype)
        for index, element in enumerate(self._elements):
            flow = flow if element is None else lists.TensorListSetItem(flow, index, element)
        return flow

    def _out_of_range(self, index: int, hint: str = "") -> Exception:
        problem = f"index {index} is out of range for {len(self._elements)} elements.{hint}"
        return _failure(errors.OutOfRangeError, problem)

    def _element(self, index: int) -> Tensor:
        if not 0 <= index < len(self._elements):
            raise self._out_of_range(index)
        element = self._elements[index]
        if element is not None:
            return element
        if not is_static(self._element_shape):
            raise ValueError(
                f"Element {index} of this TensorArray was not written, and cannot read as zeros of the "
                f"partial shape {self.element_shape}. Write it first, or pass a full `element_shape`."
            )
        return creation.zeros(self._element_shape, self._dtype)

    def _replace(self, elements: list[Tensor], shape: Shape) -> TensorArray:
        self._elements, self._cleared, self._element_shape = list(elements), set(), shape
        return self

    def _nothing(self, row: Shape) -> Tensor:
        return creation.zeros([0, *row] if is_static(row) else [0], self._dtype)

    @_unless_tracing
    def size(self, name: str | None = None) -> Tensor:
        return convert_to_tensor(len(self._elements))

    @_unless_tracing
    def read(self, index: Any, name: str | None = None) -> Tensor:
        position = _position(index)
        if position in self._cleared:
            problem = f"element {position} was read already. To read twice, pass clear_after_read=False."
            raise _failure(errors.InvalidArgumentError, problem)
        element = self._element(position)
        if self._clear_after_read:
            self._elements[position] = None
            self._cleared.add(position)
        return element

    @_unless_tracing
    def write(self, index: Any, value: Any, name: str | None = None) -> TensorArray:
        position, value = _position(index), self._as_elements(value)
        if position < 0 or (position >= len(self._elements) and not self._dynamic_size):
            raise self._out_of_range(
                position, "" if position < 0 else " To grow the array, pass dynamic_size=True."
            )
        self._element_shape = self._shape_after(value._shape)
        self._elements += [None] * (position + 1 - len(self._elements))
        self._elements[position] = value
        self._cleared.discard(position)
        return self

    @_unless_tracing
    def stack(self, name: str | None = None) -> Tensor:
        return self.gather(range(len(self._elements)))

    @_unless_tracing
    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        elements = [self._element(index) for index in _as_int32(indices).numpy().tolist()]
        return joining.stack(elements) if elements else self._nothing(self._element_shape)

    @_unless_tracing
    def concat(self, name: str | None = None) -> Tensor:
        elements = [self._element(index) for index in range(len(self._elements))]
        return joining.concat(elements, 0) if elements else self._nothing(self.element_shape[1:]._dims)

    @_unless_tracing
    def unstack(self, value: Any, name: str | None = None) -> TensorArray:
        value = convert_to_tensor(value, self._dtype)
        shape = self._shape_after_rows(value)
        if len(value) > len(self._elements) and not self._dynamic_size:
            raise ValueError(
                f"{len(value)} rows do not fit a TensorArray of size {len(self._elements)}. "
                "Pass a larger `size`, or dynamic_size=True."
            )
        return self._replace(joining.unstack(value), shape)

    @_unless_tracing
    def scatter(self, indices: Any, value: Any, name: str | None = None) -> TensorArray:
        positions, rows = _as_int32(indices).numpy().tolist(), joining.unstack(self._as_elements(value))
        if len(positions) != len(rows):
            raise _failure(
                errors.InvalidArgumentError, f"there are {len(positions)} indices for {len(rows)} rows."
            )
        for position, row in zip(positions, rows):
            self.write(position, row)
        return self

    @_unless_tracing
    def split(self, value: Any, lengths: Any, name: str | None = None) -> TensorArray:
        value, lengths = self._as_elements(value), casts.cast(lengths, dtypes.int64)
        if lengths.ndim != 1 or (len(lengths) != len(self._elements) and not self._dynamic_size):
            problem = f"`lengths` must hold a length for each of {len(self._elements)} elements."
            raise _failure(errors.InvalidArgumentError, problem)
        return self._replace(joining.split(value, lengths), self._shape_after_pieces(value, lengths))


def _position(index: Any) -> int:
    return index if type(index) is int else convert_to_tensor(index).__index__()


class TensorArraySpec(TypeSpec):
    """The type of a `TensorArray`."""

    __module__ = _MODULE

    def __init__(
        self,
        element_shape: Any = None,
        dtype: Any = dtypes.float32,
        dynamic_size: bool = False,
        infer_shape: bool = True,
    ) -> None:
        self._element_shape, self._dtype = TensorShape(element_shape), as_dtype(dtype)
        self._dynamic_size, self._infer_shape = bool(dynamic_size), infer_shape

    @staticmethod
    def from_value(value: TensorArray) -> TensorArraySpec:
        """The type of `value`."""
        if not isinstance(value, TensorArray):
            raise TypeError(f"TensorArraySpec.from_value needs a TensorArray, not {value!r}.")
        return value._type_spec

    @property
    def value_type(self) -> Any:
        """`tf.TensorArray`."""
        return TensorArray

    @property
    def _component_specs(self) -> list[TensorSpec]:
        return [TensorSpec((), dtypes.variant)]

    def _to_components(self, value: TensorArray) -> list[Tensor]:
        return [value.flow]

    def _from_components(self, components: Any) -> TensorArray:
        return TensorArray(
            self._dtype,
            flow=components[0],
            dynamic_size=self._dynamic_size,
            infer_shape=self._infer_shape,
            element_shape=self._element_shape,
        )

    def _serialize(self) -> tuple[Any, ...]:
        return self._element_shape, self._dtype, self._dynamic_size, self._infer_shape
