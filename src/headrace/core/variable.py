"""tf.Variable: a named, mutable tensor. The ops that its methods call are in `ops/variables.py`."""

from __future__ import annotations

import contextlib
import enum
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from headrace.core import dtypes
from headrace.core.context import OPERATORS, context, init_scope, settings
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType, as_dtype
from headrace.core.lifting import initial_tensor
from headrace.core.op import OPS
from headrace.core.operators import Operators
from headrace.core.shape import Shape, TensorShape, as_dims, compatible, merge
from headrace.core.storage import Cell
from headrace.core.tensor import Array, EagerTensor, Handle, Tensor, TensorLike, boxed
from headrace.core.trackable import Trackable


class VariableSynchronization(enum.Enum):
    """When the copies of a distributed variable are brought into agreement."""

    AUTO = 0
    NONE = 1
    ON_WRITE = 2
    ON_READ = 3


class VariableAggregation(enum.Enum):
    """How the copies of a distributed variable are combined."""

    NONE = 0
    SUM = 1
    MEAN = 2
    ONLY_FIRST_REPLICA = 3


class _Creators(threading.local):
    stack: tuple[Callable[..., Any], ...] = ()


creators = _Creators()
_serial_numbers = itertools.count(1)

# The constructor's parameters, in order. A creator is given all of them by keyword.
_CREATOR_DEFAULTS: dict[str, Any] = {
    "initial_value": None,
    "trainable": None,
    "validate_shape": True,
    "caching_device": None,
    "name": None,
    "variable_def": None,
    "dtype": None,
    "import_scope": None,
    "constraint": None,
    "synchronization": VariableSynchronization.AUTO,
    "aggregation": VariableAggregation.NONE,
    "shape": None,
    "experimental_enable_variable_lifting": None,
}


@contextlib.contextmanager
def variable_creator_scope(variable_creator: Callable[..., Any]) -> Iterator[None]:
    """In this block and thread, `tf.Variable(...)` returns `variable_creator(next_creator, **kwargs)`."""
    outer = creators.stack
    creators.stack = (*outer, variable_creator)
    try:
        yield
    finally:
        creators.stack = outer


def new_handle(array: Array, dtype: DType, shape: Shape, owner: Any = None) -> EagerTensor:
    """A resource tensor for a new cell that holds `array`, and may later hold any value of `shape`."""
    return EagerTensor(boxed(Cell(array, Handle(shape, dtype, owner))), dtypes.resource)


def _default_creator(**kwargs: Any) -> Variable:
    # Creators pass each other keywords of their own, such as `colocate_with`.
    program = context.graph and context.graph.program
    create = program.new_variable if program else ResourceVariable
    return create(**{key: value for key, value in kwargs.items() if key in _CREATOR_DEFAULTS})


class _ThroughCreators(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not Variable:
            return super().__call__(*args, **kwargs)
        positional = dict(zip(_CREATOR_DEFAULTS, args))
        if len(positional) < len(args) or positional.keys() & kwargs.keys():
            raise TypeError(f"tf.Variable takes each of {', '.join(_CREATOR_DEFAULTS)} at most once.")
        if not creators.stack and context.graph is None:
            return ResourceVariable(*args, **kwargs)
        create: Callable[..., Any] = _default_creator
        for creator in creators.stack:
            create = functools.partial(creator, create)
        return create(**(_CREATOR_DEFAULTS | positional | kwargs))


def _member(kind: type[enum.Enum], value: Any) -> Any:
    try:
        return kind(0 if value is None else value)
    except ValueError:
        raise ValueError(f"{value!r} is not a tf.{kind.__name__}. Use one of {list(kind)}.") from None


class Variable(Operators, TensorLike, Trackable, metaclass=_ThroughCreators):
    """A tensor whose value can be replaced. Tapes watch it by themselves if it is `trainable`.

    `initial_value` may be a callable, and is computed at once even inside a tf.function. `shape`
    may be vaguer than that value's, to let later values differ. Updates are always atomic, so
    `use_locking` changes nothing.
    """

    __module__ = "tensorflow.python.ops.variables"
    _should_act_as_resource_variable = True
    _in_graph_mode = False

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        import_scope: str | None = None,
        constraint: Callable[..., Any] | None = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        shape: Any = None,
        experimental_enable_variable_lifting: bool | None = True,
    ) -> None:
        if variable_def is not None or import_scope is not None:
            raise ValueError("headrace cannot make a variable from a `variable_def`. Pass `initial_value`.")
        if experimental_enable_variable_lifting is False and context.graph is not None:
            raise NotImplementedError(
                "headrace has no variables local to a function call. Leave out "
                "`experimental_enable_variable_lifting`, and assign the starting value in the function."
            )
        if initial_value is None:
            raise ValueError("A tf.Variable needs an `initial_value`.")
        if constraint is not None and not callable(constraint):
            raise ValueError(f"`constraint` must be a function or None, not {constraint!r}.")
        self._set_modes(trainable, constraint, synchronization, aggregation)

        value = initial_tensor(initial_value, None if dtype is None else as_dtype(dtype))
        self._dtype = value.dtype
        self._shape: Shape = value._shape if shape is None else as_dims(shape)
        if not compatible(self._shape, value._shape):
            raise ValueError(f"The initial value has shape {value.shape}, but `shape` is {self.shape}.")
        name = name or "Variable"
        self._take_name(name.rstrip("/") if name.endswith("/") else context.name_scope + name)
        held = Handle(self._shape, self._dtype, weakref.ref(self))
        if settings.placement:
            self._handle = settings.placement.place_variable(value, held)
        else:
            self._handle = new_handle(value._storage, held.dtype, held.shape, held.owner)

    def _set_modes(self, trainable: Any, constraint: Any, synchronization: Any, aggregation: Any) -> None:
        self._synchronization = _member(VariableSynchronization, synchronization)
        self._aggregation = _member(VariableAggregation, aggregation)
        on_read = self._synchronization is VariableSynchronization.ON_READ
        self._trainable, self._constraint = not on_read if trainable is None else trainable, constraint

    def _take_name(self, name: str) -> None:
        self._shared_name, self._unique_id = name, f"{name}_{next(_serial_numbers)}"

    @property
    def name(self) -> str:
        return f"{self._shared_name}:0"

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self._shape)

    @property
    def handle(self) -> Tensor:
        return self._handle

    @property
    def trainable(self) -> bool:
        return self._trainable

    @property
    def constraint(self) -> Callable[..., Any] | None:
        return self._constraint

    @property
    def synchronization(self) -> VariableSynchronization:
        return self._synchronization

    @property
    def aggregation(self) -> VariableAggregation:
        return self._aggregation

    @property
    def device(self) -> str:
        return self._handle.device

    @property
    def initializer(self) -> None:
        """None: a variable has its value from the start."""

    @property
    def initial_value(self) -> NoReturn:
        raise RuntimeError(
            "A variable does not keep its initial value. Use read_value() for the current one."
        )

    def get_shape(self) -> TensorShape:
        """The same as `shape`."""
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Add to what is known of the shape of this variable's values."""
        wanted = TensorShape(shape)
        current = self._handle._storage.item().read().shape
        if not (compatible(self._shape, wanted._dims) and compatible(current, wanted._dims)):
            raise ValueError(f"A variable of shape {current} cannot be given the shape {wanted}.")
        self._shape = merge(self._shape, wanted._dims)
        cell = self._handle._storage.item()
        cell.handle_data = cell.handle_data._replace(shape=self._shape)

    def is_initialized(self, name: str | None = None) -> Tensor:
        """True, as a tensor."""
        return OPS["VarIsInitializedOp"](self._handle, name=name)

    def value(self) -> Tensor:
        """The current value. Later updates leave it as it is."""
        return OPS["ReadVariableOp"](self._handle, dtype=self._dtype)

    def read_value(self) -> Tensor:
        """The same as `value()`."""
        return self.value()

    def numpy(self) -> Any:
        """A copy of the current value."""
        return self._snapshot().numpy()

    def _snapshot(self) -> EagerTensor:
        """The current value, unseen by tapes."""
        if context.graph is not None:
            raise NotImplementedError(
                f"{self!r} has no value while tracing. Use it in TensorFlow ops, or show it with tf.print."
            )
        if type(self._handle) is not EagerTensor:  # a custom device keeps it
            with init_scope():
                return OPS["ReadVariableOp"](self._handle, dtype=self._dtype)
        return EagerTensor(self._handle._storage.item().read(), self._dtype)

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"VARIABLE_VALUE": self}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Any:
        return self.assign(restored_tensors["VARIABLE_VALUE"])

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        """The rows at `indices`. The gradient is an `IndexedSlices`."""
        return OPS["ResourceGather"](self._handle, indices, dtype=self._dtype, name=name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Tensor:
        """The elements or slices that the last axis of `indices` points to."""
        return OPS["ResourceGatherNd"](self._handle, indices, dtype=self._dtype, name=name)

    def assign(
        self, value: Any, use_locking: bool | None = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Replace the value. Like every update, it returns a variable that shares this one's value."""
        value = convert_to_tensor(value, self._dtype)
        if value._shape != self._shape and not compatible(self._shape, value._shape):
            raise ValueError(
                f"Cannot assign a value of shape {value.shape} to the variable {self.name!r} of shape "
                f"{self.shape}. To let its shape change, create it with shape=tf.TensorShape(None)."
            )
        return self._update("AssignVariableOp", value, name=name, read_value=read_value)

    def assign_add(
        self, delta: Any, use_locking: bool | None = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Add `delta`, which has the variable's shape."""
        return self._update("AssignAddVariableOp", delta, name=name, read_value=read_value)

    def assign_sub(
        self, delta: Any, use_locking: bool | None = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        """Subtract `delta`, which has the variable's shape."""
        return self._update("AssignSubVariableOp", delta, name=name, read_value=read_value)

    def scatter_update(self, sparse_delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        """Replace rows with those of an `IndexedSlices`."""
        return self._update("ResourceScatterUpdate", *_indices_and_values(sparse_delta), name=name)

    def scatter_add(self, sparse_delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        """Add an `IndexedSlices` to rows. Each repeat of an index counts."""
        return self._update("ResourceScatterAdd", *_indices_and_values(sparse_delta), name=name)

    def scatter_sub(self, sparse_delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        """Subtract an `IndexedSlices` from rows."""
        return self._update("ResourceScatterSub", *_indices_and_values(sparse_delta), name=name)

    def scatter_mul(self, sparse_delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        """Multiply rows by an `IndexedSlices`."""
        return self._update("ResourceScatterMul", *_indices_and_values(sparse_delta), name=name)

    def scatter_div(self, sparse_delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        """Divide rows by an `IndexedSlices`. Integers round toward zero."""
        return self._update("ResourceScatterDiv", *_indices_and_values(sparse_delta), name=name)

    def scatter_min(self, sparse_delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        """Lower rows to at most the values of an `IndexedSlices`."""
        return self._update("ResourceScatterMin", *_indices_and_values(sparse_delta), name=name)

    def scatter_max(self, sparse_delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        """Raise rows to at least the values of an `IndexedSlices`."""
        return self._update("ResourceScatterMax", *_indices_and_values(sparse_delta), name=name)

    def batch_scatter_update(
        self, sparse_delta: Any, use_locking: bool = False, name: str | None = None
    ) -> Any:
        """Like `scatter_update`, with all but the last axis of the indices as batch axes."""
        indices, values = _indices_and_values(sparse_delta)
        return self.scatter_nd_update(OPERATORS["batch_coordinates"](indices), values, name)

    def scatter_nd_update(self, indices: Any, updates: Any, name: str | None = None) -> Any:
        """Replace the elements or slices that the last axis of `indices` points to."""
        return self._update("ResourceScatterNdUpdate", indices, updates, name=name)

    def scatter_nd_add(self, indices: Any, updates: Any, name: str | None = None) -> Any:
        """Add to the elements or slices at `indices`."""
        return self._update("ResourceScatterNdAdd", indices, updates, name=name)

    def scatter_nd_sub(self, indices: Any, updates: Any, name: str | None = None) -> Any:
        """Subtract from the elements or slices at `indices`."""
        return self._update("ResourceScatterNdSub", indices, updates, name=name)

    def scatter_nd_min(self, indices: Any, updates: Any, name: str | None = None) -> Any:
        """Lower the elements or slices at `indices` to at most `updates`."""
        return self._update("ResourceScatterNdMin", indices, updates, name=name)

    def scatter_nd_max(self, indices: Any, updates: Any, name: str | None = None) -> Any:
        """Raise the elements or slices at `indices` to at least `updates`."""
        return self._update("ResourceScatterNdMax", indices, updates, name=name)

    def _update(self, op: str, *operands: Any, read_value: bool = True, **keywords: Any) -> Any:
        """Apply an op whose first input is the handle, and whose last has this variable's dtype."""
        OPS[op](self._handle, *operands[:-1], convert_to_tensor(operands[-1], self._dtype), **keywords)
        if read_value:
            return _UnreadVariable.of(self)
        return None if context.graph is None else context.graph.nodes[-1]

    def __getitem__(self, index: Any) -> Any:
        return OPERATORS["getitem_of_variable"](self, index)

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        return self.value()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self._snapshot().__array__(dtype, copy)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.value())

    def __bool__(self) -> bool:
        return bool(self.value())

    def __int__(self) -> int:
        return int(self._snapshot())

    def __float__(self) -> float:
        return float(self._snapshot())

    def __complex__(self) -> complex:
        return complex(self._snapshot())

    def _refuse_augmented_assignment(self, other: Any) -> NoReturn:
        raise RuntimeError(
            "`+=` and its like do not update a tf.Variable. Use v.assign_add(x) or v.assign(...) "
            "to change it, or `v = v + x` to get a new tensor."
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _refuse_augmented_assignment

    def __copy__(self) -> Variable:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        with init_scope():
            value = self._snapshot()
        state = {key: item for key, item in vars(self).items() if key not in ("_handle", "_unique_id")}
        return _restore, (type(self), value, self._shape, self._shared_name), state

    def __repr__(self) -> str:
        head = f"<tf.Variable '{self.name}' shape={self.shape} dtype={self._dtype.name}"
        if type(self._handle) is not EagerTensor:
            return f"{head}, device={self.device!r}>"
        return f"{head}>" if context.graph is not None else f"{head}, numpy={self._snapshot()._text(repr)}>"


class ResourceVariable(Variable):
    """The class of what `tf.Variable(...)` returns. Calling it passes the creators by."""

    __module__ = "tensorflow.python.ops.resource_variable_ops"


class _UnreadVariable(ResourceVariable):
    """What an update returns: the updated variable under another name, read only if it is used."""

    _updated: Variable

    @staticmethod
    def of(variable: Variable) -> _UnreadVariable:
        unread = object.__new__(_UnreadVariable)
        unread._updated = variable  # keeps the handle's owner alive; an unread one's own entry replaces it
        vars(unread).update(vars(variable))
        return unread

    @property
    def name(self) -> str:
        return "UnreadVariable"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._updated.__reduce__()


def _restore(kind: type[Variable], value: Tensor, shape: Shape, name: str) -> Variable:
    variable = object.__new__(kind)
    Variable.__init__(variable, value, shape=TensorShape(shape), name=f"{name}/")
    return variable


def _indices_and_values(sparse_delta: Any) -> tuple[Any, Any]:
    from headrace.core.indexed_slices import IndexedSlices

    if not isinstance(sparse_delta, IndexedSlices):
        raise TypeError(f"`sparse_delta` must be a tf.IndexedSlices(values, indices), not {sparse_delta!r}.")
    return sparse_delta.indices, sparse_delta.values
