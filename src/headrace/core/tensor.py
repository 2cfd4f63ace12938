"""Tensors: eager ones hold an array, and symbolic ones name an output of a graph's node."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from headrace.core import dtypes
from headrace.core.advice import AbsentMethods
from headrace.core.context import CPU, GPU, OPERATORS
from headrace.core.dtypes import DType
from headrace.core.errors import OperatorNotAllowedInGraphError
from headrace.core.operators import Operators
from headrace.core.shape import Shape, TensorShape, compatible, merge

if TYPE_CHECKING:
    from headrace.core.graph import Graph, Node

Array = np.ndarray[Any, Any]


class Handle(NamedTuple):
    """What a resource or variant scalar stands for: a variable's value, or a list's elements.

    A shape rule returns one in place of a shape. The Python object inside an eager handle offers
    its own as `handle_data`.
    """

    shape: Shape
    dtype: DType
    owner: Any = None  # a weak reference to the Variable, if there is one


class TensorLike:
    """The base of everything for which `tf.is_tensor` is true."""


class Tensor(Operators, TensorLike, AbsentMethods):
    """An immutable array of one dtype."""

    dtype: DType
    device = CPU
    is_asset_path = False  # if so, its value changes when a model is saved, and no graph may build it in

    if TYPE_CHECKING:

        @property
        def _shape(self) -> Shape: ...
        @property
        def handle_data(self) -> Handle | None: ...
        def __getattr__(self, name: str) -> Any: ...

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self._shape)

    @property
    def ndim(self) -> int | None:
        return None if self._shape is None else len(self._shape)

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Add to what is known of this tensor's shape."""
        wanted = TensorShape(shape)
        if not compatible(self._shape, wanted._dims):
            raise ValueError(f"A tensor of shape {self.shape} cannot be given the shape {wanted}.")

    def __iter__(self) -> Iterator[Tensor]:
        if self._shape == ():
            raise TypeError("Cannot iterate over a scalar tensor.")
        return (self[row] for row in range(len(self)))

    def __round__(self, ndigits: int = 0) -> Any:
        return OPERATORS["round"](self, ndigits)

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        return self

    def __copy__(self) -> Tensor:
        return self

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self


class EagerTensor(Tensor):
    """A tensor with a value. Nothing writes to `_storage`, so tensors share arrays freely."""

    def __init__(self, storage: Array, dtype: DType) -> None:
        self._storage = storage
        self.dtype = dtype

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._storage.shape

    @property
    def handle_data(self) -> Handle | None:
        if self.dtype is dtypes.resource or self.dtype is dtypes.variant:
            return getattr(self._storage[()], "handle_data", None)
        return None

    @property
    def backing_device(self) -> str:
        return self.device

    def _twin(self) -> EagerTensor:
        """The same value on the same device, which tapes take for another tensor."""
        twin = EagerTensor(self._storage, self.dtype)
        if self.device is not CPU:
            twin.device = self.device
        return twin

    def numpy(self) -> Any:
        """A copy of the value: an array, or a NumPy scalar or `bytes` at rank 0."""
        storage = self._storage
        return storage.copy() if storage.ndim else storage[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is not False:
            return np.array(self._storage, dtype, order="C")
        view = np.asarray(self._storage, dtype, copy=False).view()
        view.flags.writeable = False
        return view

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        from headrace.core.dlpack import capsule_of

        return capsule_of(self, max_version, copy, stream=stream, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (2, 0) if self.device == GPU else (1, 0)  # as DLPack numbers them

    def __bool__(self) -> bool:
        if self._storage.size > 1:
            raise ValueError(
                f"The truth value of an array with more than one element is ambiguous, and this tensor has "
                f"shape {self.shape}. Use tf.reduce_any or tf.reduce_all, or choose by element with tf.where."
            )
        return bool(self._storage.size and self._storage)

    def __int__(self) -> int:
        return int(self._storage)

    def __float__(self) -> float:
        return float(self._storage)

    def __complex__(self) -> complex:
        return complex(self._storage)

    def __index__(self) -> int:
        return self._storage.__index__()

    def __len__(self) -> int:
        if not self._storage.ndim:
            raise TypeError("A scalar tensor has no len().")
        return len(self._storage)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._storage, self.dtype)

    def __format__(self, spec: str) -> str:
        return format(self.numpy(), spec)

    def _text(self, render: Any) -> str:
        if not self.dtype.is_numpy_compatible:
            return f"<{type(self._storage[()]).__name__}>"
        value = self.numpy()
        text = render(value.item() if render is repr and isinstance(value, np.generic) else value)
        return "\n" + text if "\n" in text else text

    def __repr__(self) -> str:
        return f"<tf.Tensor: shape={self.shape}, dtype={self.dtype.name}, numpy={self._text(repr)}>"

    def __str__(self) -> str:
        return f"tf.Tensor({self._text(str)}, shape={self.shape}, dtype={self.dtype.name})"


def _unpickle(storage: Array, dtype: DType) -> EagerTensor:
    return EagerTensor(storage, dtype)


class SymbolicTensor(Tensor):
    """Output `value_index` of the node `op`. It has a value only while its graph runs."""

    _shape: Shape = None
    handle_data: Handle | None = None
    _known: Array | None = None  # see `static.py`

    def __init__(self, op: Node, value_index: int, dtype: DType, shape: Shape | Handle) -> None:
        self.op, self.value_index, self.dtype = op, value_index, dtype
        if isinstance(shape, Handle):
            self._shape, self.handle_data = (), shape
        else:
            self._shape = shape

    @property
    def graph(self) -> Graph:
        return self.op.graph

    @property
    def device(self) -> str:  # type: ignore[override]
        """The device that was asked for, which may be none."""
        return self.op.device

    @property
    def name(self) -> str:
        return f"{self.op.name}:{self.value_index}"

    def set_shape(self, shape: Any) -> None:
        super().set_shape(shape)
        self._shape = merge(self._shape, TensorShape(shape)._dims)

    def __hash__(self) -> int:  # type: ignore[override]
        if not self.graph.is_program:
            raise TypeError("A tensor is unhashable. Use tensor.ref() as the key.")
        return id(self)

    def __eq__(self, other: object) -> Any:
        return self is other if self._compares_by_identity() else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return self is not other if self._compares_by_identity() else super().__ne__(other)

    def _compares_by_identity(self) -> bool:
        """It does in a `tf.Graph`, as in TensorFlow 1, but not for the code of our own ops."""
        return self.graph.is_program and not sys._getframe(2).f_globals["__name__"].startswith("headrace.")

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """The value in `session`, or in the default one."""
        return self.graph.evaluate(self, feed_dict, session)

    def __format__(self, spec: str) -> str:
        if spec:
            raise TypeError(f"{self!r} has no value to format while tracing. Use tf.print, or return it.")
        return str(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise NotImplementedError(
            f"{self!r} has no value while tracing, so NumPy cannot use it. "
            "Use TensorFlow ops, or wrap the NumPy code in tf.numpy_function."
        )

    def __int__(self) -> int:
        # We know more static values than TensorFlow, and Keras calls int() on any that has one.
        if self._known is None or self._known.dtype == object:
            raise TypeError(f"int() needs a value, and {self!r} has none while tracing. Use tf.cast.")
        return int(self._known)

    def __bool__(self) -> NoReturn:
        raise OperatorNotAllowedInGraphError(
            f"Using a symbolic `tf.Tensor` as a Python `bool` is not allowed: {self!r} has no value while "
            "tracing. Use tf.cond or tf.where, or let AutoGraph convert this function."
        )

    def __iter__(self) -> NoReturn:
        raise OperatorNotAllowedInGraphError(
            f"Iterating over a symbolic `tf.Tensor` is not allowed: {self!r} has no value while tracing. "
            "Use tf.unstack or tf.map_fn, or a `for` statement that AutoGraph converts (it does not convert "
            "comprehensions or unpacking)."
        )

    def __len__(self) -> NoReturn:
        raise TypeError(f"len() is not defined for the symbolic {self!r}. Use x.shape[0] or tf.shape(x)[0].")

    def __repr__(self) -> str:
        return f"<tf.Tensor '{self.name}' shape={self.shape} dtype={self.dtype.name}>"

    def __str__(self) -> str:
        shape = "" if self._shape is None else f", shape={self.shape}"
        return f'Tensor("{self.name}"{shape}, dtype={self.dtype.name})'


def boxed(value: Any) -> Array:
    """A rank-0 array that holds one Python object: the storage of a resource or variant."""
    box = np.empty((), object)
    box[()] = value
    return box


# Keras recognizes tensors by the text of their classes' module.
Tensor.__module__ = "tensorflow.python.framework.tensor"
EagerTensor.__module__ = SymbolicTensor.__module__ = "tensorflow.python.framework.ops"
