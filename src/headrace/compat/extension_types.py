"""`tf.experimental.ExtensionType`: immutable records of tensors, declared by annotations."""

from __future__ import annotations

import functools
import inspect
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from headrace.compat import spec_names
from headrace.core import nest
from headrace.core.composite import CompositeTensor, TypeSpec
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shape import TensorShape
from headrace.core.spec import type_spec_from_value
from headrace.core.tensor import Tensor
from headrace.ops import comparison, reductions, shapes

_CONVERTERS: dict[Any, Callable[[Any], Any]] = {
    Tensor: convert_to_tensor,
    TensorShape: TensorShape,
    DType: as_dtype,
}
_HOLDERS = Tensor, CompositeTensor


def _converted(value: Any, kind: Any, path: str, is_spec: bool) -> Any:
    """`value` as a field of the annotated `kind`. In a spec, specs stand for tensors."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        for part in parts:
            try:
                return _converted(value, part, path, is_spec)
            except TypeError:
                continue
    elif origin is tuple and isinstance(value, list | tuple):
        parts = parts[:1] * len(value) if parts[1:] == (...,) else parts
        if len(parts) == len(value):
            return tuple(_converted(item, part, path, is_spec) for item, part in zip(value, parts))
    elif origin is Mapping and isinstance(value, Mapping):
        return {key: _converted(item, parts[1], f"{path}[{key!r}]", is_spec) for key, item in value.items()}
    elif origin is None and is_spec and issubclass(kind, _HOLDERS):
        if isinstance(value, TypeSpec) and issubclass(value.value_type, kind):
            return value
    elif origin is None and isinstance(value, kind):
        return value
    elif kind in _CONVERTERS:
        try:
            return _CONVERTERS[kind](value)
        except ValueError as error:
            raise TypeError(f"{path}: expected a {kind.__name__}, got {value!r}. {error}") from None
    raise TypeError(f"{path}: expected {'a spec for ' * is_spec}{kind}, got {value!r}.")


def _mapped(function: Callable[[Any], Any], kinds: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """`fields` with `function` applied to the leaves of these kinds, in the order of their declaration."""
    values = nest.map_structure(lambda x: function(x) if isinstance(x, kinds) else x, list(fields.values()))
    return dict(zip(fields, values))


def _leaves(kinds: Any, fields: Any) -> tuple[Any, ...]:
    return tuple(leaf for leaf in nest.flatten(list(fields.values())) if isinstance(leaf, kinds))


@functools.cache
def _kinds_of(cls: type) -> dict[str, Any]:
    """Each field's annotation. They are resolved on first use, as one may name the class itself."""
    hints = typing.get_type_hints(cls, localns={cls.__name__: cls})
    return {name: kind for name, kind in hints.items() if typing.get_origin(kind) is not ClassVar}


class _Record:
    """Fields that are set in the constructor, and never after."""

    _declared_by: ClassVar[type]

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        bound = _signature_of(self._declared_by).bind(*args, **kwargs)
        bound.apply_defaults()
        vars(self).update(bound.arguments)

    def __init_subclass__(cls) -> None:
        construct = cls.__init__

        @functools.wraps(construct)
        def checked(self: _Record, /, *args: Any, **kwargs: Any) -> None:
            if "_is_open" in vars(self):  # a subclass's constructor is calling
                return construct(self, *args, **kwargs)
            vars(self)["_is_open"] = True
            construct(self, *args, **kwargs)
            del vars(self)["_is_open"]
            self._convert_fields()
            self.__validate__()

        cls.__init__ = checked  # type: ignore[method-assign, assignment]

    def _convert_fields(self) -> None:
        for name, kind in _kinds_of(self._declared_by).items():
            if not hasattr(self, name):
                raise ValueError(f"Missing required fields: the constructor must set {name!r}.")
            vars(self)[name] = _converted(getattr(self, name), kind, name, isinstance(self, TypeSpec))

    def __validate__(self) -> None:
        """Raise if the fields do not fit together."""

    @classmethod
    def _of(cls, fields: Any) -> Self:
        record = object.__new__(cls)
        vars(record).update(fields)
        return record

    @property
    def _by_name(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in _kinds_of(self._declared_by)}

    def __setattr__(self, name: str, value: Any) -> None:
        if "_is_open" not in vars(self) or name not in _kinds_of(self._declared_by):
            raise AttributeError(f"Cannot mutate attribute `{name}`: only a constructor sets fields.")
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"Cannot mutate attribute `{name}`: only a constructor sets fields.")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._by_name.items())
        return f"{type(self).__qualname__}({fields})"


@functools.cache
def _signature_of(cls: type) -> inspect.Signature:
    parameters, kind = [], inspect.Parameter.POSITIONAL_OR_KEYWORD
    follows_default = False
    for name in _kinds_of(cls):
        default = getattr(cls, name, inspect.Parameter.empty)
        if follows_default and default is inspect.Parameter.empty:
            kind = inspect.Parameter.KEYWORD_ONLY  # type: ignore[assignment]
        follows_default |= default is not inspect.Parameter.empty
        parameters.append(inspect.Parameter(name, kind, default=default))
    return inspect.Signature(parameters)


class ExtensionTypeSpec(_Record, TypeSpec):
    """The base of each extension type's `Spec`, which has the same fields, with specs in place of tensors."""

    @classmethod
    def from_value(cls, value: Any) -> Self:
        """The spec of one value."""
        return cls._of(_mapped(type_spec_from_value, _HOLDERS, value._by_name))

    @property
    def value_type(self) -> Any:
        return self._declared_by

    @property
    def _component_specs(self) -> tuple[Any, ...]:
        return _leaves(TypeSpec, self._by_name)

    def _to_components(self, value: Any) -> tuple[Any, ...]:
        return _leaves(_HOLDERS, value._by_name)

    def _from_components(self, components: Any) -> Any:
        given = iter(components)
        return self.value_type._of(_mapped(lambda _: next(given), TypeSpec, self._by_name))

    def _serialize(self) -> tuple[Any, ...]:
        return tuple(self._by_name.items())

    @classmethod
    def _deserialize(cls, serialization: Any) -> Self:
        return cls._of(serialization)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._deserialize, (self._serialize(),)


class ExtensionType(_Record, CompositeTensor):
    """Subclass it, and annotate the fields: tensors, composite tensors, plain values, tuples and mappings.

    Its values pass through `tf.function`, control flow and `tf.nest`. `Spec` is made for each subclass, and
    takes the methods of a nested class of that name.
    """

    Spec: ClassVar[type[ExtensionTypeSpec]] = ExtensionTypeSpec

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        inherited, own = super(cls, cls).Spec, vars(cls).get("Spec")  # type: ignore[misc]
        names = {
            "__module__": cls.__module__,
            "__qualname__": f"{cls.__qualname__}.Spec",
            "_declared_by": cls,
        }
        cls._declared_by, cls.Spec = cls, type("Spec", (own, inherited) if own else (inherited,), names)
        if "__name__" in vars(cls):
            spec_names.register(f"{vars(cls)['__name__']}.Spec", cls.Spec)

    @property
    def _type_spec(self) -> ExtensionTypeSpec:
        return self.Spec.from_value(self)

    def __eq__(self, other: Any) -> Any:
        if type(other) is not type(self):
            return False
        first, second = (_mapped(_outline, _HOLDERS, each._by_name) for each in (self, other))
        if first != second:
            return False
        pairs = zip(nest.flatten(self, expand_composites=True), nest.flatten(other, expand_composites=True))
        return reductions.reduce_all([True, *(test for x, y in pairs for test in _same_tensors(x, y))])

    def __ne__(self, other: Any) -> Any:
        equal = self == other
        return ~equal if isinstance(equal, Tensor) else not equal

    __hash__ = None  # type: ignore[assignment]


def _outline(value: Any) -> Any:
    """All of a value but its tensors' shapes and elements."""
    if isinstance(value, ExtensionType):
        return type(value), _mapped(_outline, _HOLDERS, value._by_name)
    kind = Tensor if isinstance(value, Tensor) else type(value)
    return kind, [tensor.dtype for tensor in nest.flatten(value, expand_composites=True)]


def _same_tensors(x: Tensor, y: Tensor) -> list[Tensor]:
    pairs = (shapes.rank(x), shapes.rank(y)), (shapes.shape(x), shapes.shape(y)), (x, y)
    return [reductions.reduce_all(comparison.Equal(*pair, incompatible_shape_error=False)) for pair in pairs]
