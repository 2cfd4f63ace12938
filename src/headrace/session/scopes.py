"""`variable_scope` and `get_variable`: variables that are shared by name."""

from __future__ import annotations

import collections as containers
import contextlib
import dataclasses
import enum
import functools
from collections.abc import Iterator
from typing import Any

from headrace.compat import v1_initializers
from headrace.core import dtypes, names
from headrace.core.context import context, override
from headrace.core.convert import convert_to_tensor
from headrace.core.shape import TensorShape
from headrace.core.variable import VariableAggregation, VariableSynchronization
from headrace.session import variables
from headrace.session.graph import GraphKeys, executing_eagerly_outside_functions, get_default_graph


class _Reuse(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _Reuse.AUTO_REUSE


@dataclasses.dataclass(eq=False)
class VariableScope:
    """The prefix and the defaults that `get_variable` uses."""

    reuse: Any
    name: str = ""
    initializer: Any = None
    regularizer: Any = None
    custom_getter: Any = None
    original_name_scope: str = ""
    dtype: Any = dtypes.float32
    constraint: Any = None

    def reuse_variables(self) -> None:
        """From now on, `get_variable` returns existing variables."""
        self.reuse = True

    def get_collection(self, name: Any) -> list[Any]:
        """The items of a collection that were made in this scope."""
        return get_default_graph().get_collection(name, self.name + "/")

    def trainable_variables(self) -> list[Any]:
        """This scope's trainable variables."""
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def global_variables(self) -> list[Any]:
        """This scope's global variables."""
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)


class _Store:
    """One graph's current scope, and its variables by name."""

    def __init__(self) -> None:
        self.scope = VariableScope(reuse=False)
        self.variables: dict[str, Any] = {}
        self.opened: containers.Counter[str] = containers.Counter()

    def unused_name(self, name: str) -> str:
        candidate, count = name, 0
        while self.opened[_joined(self.scope.name, candidate)]:
            count += 1
            candidate = f"{name}_{count}"
        return candidate


def _store() -> _Store:
    graph = get_default_graph()
    graph.variable_scopes = graph.variable_scopes or _Store()
    return graph.variable_scopes


def _joined(scope: str, name: str) -> str:
    return f"{scope}/{name}" if scope else name


def _refuse_partitioner(partitioner: Any) -> None:
    if partitioner is not None:
        raise NotImplementedError("Variables cannot be partitioned. Leave out `partitioner`.")


def get_variable_scope() -> VariableScope:
    """The innermost open variable scope."""
    return _store().scope


@contextlib.contextmanager
def variable_scope(
    name_or_scope: Any,
    default_name: str | None = None,
    values: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    reuse: Any = None,
    dtype: Any = None,
    use_resource: bool | None = None,
    constraint: Any = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:
    """A block in which `get_variable` prefixes names and takes these defaults. Inner scopes inherit them."""
    _refuse_partitioner(partitioner)
    store = _store()
    outer, opened = store.scope, store.opened.copy()
    if name_or_scope is None and default_name is None:
        raise TypeError("variable_scope needs `name_or_scope` or `default_name`.")
    if name_or_scope is None and reuse:
        raise ValueError("To reuse variables, give `name_or_scope` rather than `default_name`.")
    label: Any
    if isinstance(name_or_scope, VariableScope):
        scope, label = dataclasses.replace(name_or_scope), name_or_scope.name.rpartition("/")[2]
    else:
        label = default_name if name_or_scope is None else name_or_scope
        name = store.unused_name(label) if name_or_scope is None else label
        scope = dataclasses.replace(outer, name=_joined(outer.name, name))
    if custom_getter is not None and scope.custom_getter is not None:
        custom_getter = _chained(custom_getter, scope.custom_getter)
    given = {"initializer": initializer, "regularizer": regularizer, "custom_getter": custom_getter}
    given |= {"reuse": reuse or None, "dtype": dtype, "constraint": constraint}
    vars(scope).update({key: value for key, value in given.items() if value is not None})
    with names.name_scope(label) if label and auxiliary_name_scope else contextlib.nullcontext():
        if not isinstance(name_or_scope, VariableScope):
            scope.original_name_scope = context.name_scope
        store.scope = scope
        store.opened[scope.name] += 1
        try:
            yield scope
        finally:
            store.scope = outer
            if isinstance(name_or_scope, VariableScope):
                store.opened = opened
            else:  # so that, entered again, the scope gives its inner ones the same names
                for inner in [name for name in store.opened if name.startswith(scope.name + "/")]:
                    del store.opened[inner]


def _chained(inner: Any, outer: Any) -> Any:
    return lambda getter, *args, **kwargs: inner(functools.partial(outer, getter), *args, **kwargs)


def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool | None = None,
    collections: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Any = None,
    constraint: Any = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """A new variable in the current scope, or under `reuse` the one that has this name.

    Without an initializer, floats start Glorot-uniform and other dtypes at zero.
    """
    _refuse_partitioner(partitioner)
    scope = get_variable_scope()
    getter = custom_getter or scope.custom_getter
    return (_get if getter is None else functools.partial(getter, _get))(
        name=_joined(scope.name, name),
        shape=shape,
        dtype=dtype,
        initializer=scope.initializer if initializer is None else initializer,
        regularizer=regularizer or scope.regularizer,
        reuse=scope.reuse,
        trainable=trainable,
        collections=collections,
        validate_shape=validate_shape,
        constraint=constraint or scope.constraint,
        synchronization=synchronization,
        aggregation=aggregation,
    )


def _get(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    reuse: Any = None,
    collections: Any = None,
    **options: Any,
) -> Any:
    store, is_eager = _store(), executing_eagerly_outside_functions()
    if is_eager and reuse is True:
        raise RuntimeError("Eager variables are not shared by name. Keep the variable and pass it on.")
    if name in store.variables and not is_eager:
        return _reused(store.variables[name], name, shape, dtype, reuse)
    if reuse is True:
        raise ValueError(f"Variable {name} does not exist. To make it, use reuse=tf.compat.v1.AUTO_REUSE.")
    with override(name_scope=""):
        initial, dtype = _initial_value(name, shape, dtype, initializer)
        variable = variables.create(collections, initial_value=initial, name=name, dtype=dtype, **options)
    if not is_eager:
        store.variables[name] = variable
        with names.name_scope(f"{name}/Regularizer/"):
            if regularizer is not None and (loss := regularizer(variable)) is not None:
                get_default_graph().add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)
    return variable


def _reused(variable: Any, name: str, shape: Any, dtype: Any, reuse: Any) -> Any:
    if not reuse:
        raise ValueError(f"Variable {name} already exists. To share it, set `reuse` in the variable scope.")
    if not variable.shape.is_compatible_with(shape) or dtype not in (None, variable.dtype):
        raise ValueError(f"{variable!r} cannot be shared as one of shape {shape} and dtype {dtype}.")
    return variable


def _initial_value(name: str, shape: Any, dtype: Any, initializer: Any) -> tuple[Any, Any]:
    if initializer is not None and not callable(initializer):
        if shape is not None:
            raise ValueError(
                f"The initializer of {name} is a value, which has its own shape. Leave out `shape`."
            )
        return initializer, dtype
    dtype = dtypes.as_dtype(dtype or get_variable_scope().dtype)
    if shape is None and initializer is not None:
        return lambda: convert_to_tensor(initializer()), None
    if not TensorShape(shape).is_fully_defined():
        raise ValueError(f"The shape of the new variable {name} must be fully known, but is {shape}.")
    if initializer is None:
        initializer = v1_initializers.GlorotUniform if dtype.is_floating else v1_initializers.Zeros
    make = initializer() if isinstance(initializer, type) else initializer
    return lambda: make(TensorShape(shape).as_list(), dtype=dtype), dtype


@contextlib.contextmanager
def name_scope(name: str | None, default_name: str | None = None, values: Any = None) -> Iterator[str]:
    """`tf.name_scope`, with a name to use if `name` is None. With neither, it goes back to the top."""
    with names.name_scope((default_name if name is None else name) or "") as scope:
        yield scope
