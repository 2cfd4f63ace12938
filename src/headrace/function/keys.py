"""The type of a call's arguments, as a flat tuple of tokens that decides which trace serves it.

A token is a tuple whose first item is its kind. A container's token is followed by its children's.
"""

from __future__ import annotations

import abc
import contextlib
import reprlib
import weakref
from collections.abc import Iterable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from headrace.core import nest
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor, to_array
from headrace.core.dtypes import DType, resource, variant
from headrace.core.op import out_of_scope
from headrace.core.shape import generalize, refines
from headrace.core.spec import CompositeTensor, TensorSpec, TypeSpec
from headrace.core.tensor import EagerTensor, Handle, SymbolicTensor, Tensor, TensorLike

Token = tuple[Any, ...]
Key = tuple[Token, ...]

# The token of a spec has one more item than a value's, its name or None, so no call matches it outright.
TENSOR = "tensor"  # the dtype's name, and the shape or Handle
TYPED = "typed"  # a TypeSpec or TraceType
NEST = "nest"  # the container's class, and its length or keys
KEYWORDS = "keywords"  # their names
VALUE = "value"  # the class, and a value that is compared by equality
OBJECT = "object"  # the id of an object that is compared by identity, and the function if it is a method
PLACE = "place"  # where under a distribution strategy the call is made; last, and absent outside of one

_PLAIN = frozenset({bool, int, str, bytes, type(None)})


class TraceType(abc.ABC):
    """What `__tf_tracing_type__` returns: a class's own rule for when two arguments share a trace."""

    @abc.abstractmethod
    def is_subtype_of(self, other: TraceType) -> bool:
        """Whether a trace made for `other` can serve this type."""

    @abc.abstractmethod
    def most_specific_common_supertype(self, others: Sequence[TraceType]) -> TraceType | None:
        """The narrowest type that covers this one and `others`, or None."""

    @abc.abstractmethod
    def placeholder_value(self, placeholder_context: Any) -> Any:
        """What the function receives while it is traced."""

    def to_tensors(self, value: Any) -> list[Tensor]:
        """The tensors inside `value`."""
        return []


class Opaque:
    """Stands in a signature for an object, without keeping it alive."""

    def __init__(self, token: Token, value: Any) -> None:
        self.token, self.text = token, f"<{type(value).__qualname__} at {id(value):#x}>"

    def __repr__(self) -> str:
        return self.text


def describe_call(args: Iterable[Any], kwargs: dict[str, Any]) -> tuple[Key, list[Any]]:
    """The key of a call in canonical form, and its tensors in order. A spec stands for its tensors."""
    tokens: list[Token] = []
    tensors: list[Any] = []
    describe(args, tokens, tensors)
    if kwargs:
        names = tuple(sorted(kwargs))
        tokens.append((KEYWORDS, names))
        describe([kwargs[name] for name in names], tokens, tensors)
    return tuple(tokens), tensors


def describe(values: Iterable[Any], tokens: list[Token], tensors: list[Any]) -> None:
    """Append the tokens and tensors of each of `values`. Every call runs this, so common kinds come first."""
    for value in values:
        kind = type(value)
        if kind is EagerTensor and (dtype := value.dtype) is not resource and dtype is not variant:
            tokens.append((TENSOR, dtype.name, value._storage.shape))
            tensors.append(value)
        elif kind is tuple or kind is list:
            tokens.append((NEST, kind, len(value)))
            describe(value, tokens, tensors)
        elif kind in _PLAIN:
            tokens.append((VALUE, kind, value))
        elif kind is float:
            tokens.append((VALUE, kind, value.hex()))  # so NaN equals itself, and -0.0 differs from 0.0
        elif kind is dict:
            keys = nest.sorted_keys(value)
            tokens.append((NEST, kind, *keys))
            describe([value[key] for key in keys], tokens, tensors)
        elif kind is np.ndarray:
            describe([EagerTensor(*to_array(value))], tokens, tensors)
        else:
            _describe_rare(value, tokens, tensors)


def _describe_rare(value: Any, tokens: list[Token], tensors: list[Any]) -> None:
    if isinstance(value, Tensor):
        if context.graph is None and isinstance(value, SymbolicTensor):
            raise out_of_scope(value)
        handle = value.handle_data
        tokens.append((TENSOR, value.dtype.name, Handle(*handle[:2]) if handle else value._shape))
        tensors.append(value)
    elif isinstance(value, TensorSpec):
        tokens.append((TENSOR, value.dtype.name, value.shape._dims, value.name))
        tensors.append(value)
    elif isinstance(value, TypeSpec | CompositeTensor):
        tokens.append((TYPED, value, None) if isinstance(value, TypeSpec) else (TYPED, value._type_spec))
        tensors.extend(nest.flatten(value, expand_composites=True))
    elif isinstance(value, Opaque):
        tokens.append(value.token)
    elif hasattr(type(value), "__tf_tracing_type__"):
        tokens.append((TYPED, _own_trace_type(value)))
    elif nest.is_nested(value):
        items = nest.items_of(value)
        extra = [value.__tf_flatten__()[0]] if hasattr(value, "__tf_flatten__") else []
        kind = (
            list if isinstance(value, list) else value.__class__
        )  # tracking wrappers count as what they wrap
        labels = [len(items)] if kind is list else [label for label, _ in items]
        tokens.append((NEST, kind, *labels, *extra))
        describe([child for _, child in items], tokens, tensors)
    elif isinstance(value, TensorLike):
        tokens.append((OBJECT, id(value)))
    elif hasattr(type(value), "__array__"):
        describe([EagerTensor(*to_array(value))], tokens, tensors)
    else:
        tokens.append(_object_token(value))


def _own_trace_type(value: Any) -> Any:
    trace_type = value.__tf_tracing_type__(None)
    if hasattr(trace_type, "to_tensors") and trace_type.to_tensors(value):
        raise NotImplementedError(
            f"The TraceType of {type(value).__name__} holds tensors, which headrace does not support. "
            "Give the class __tf_flatten__ and __tf_unflatten__ instead."
        )
    return trace_type


def _object_token(value: Any) -> Token:
    is_method = type(value) is MethodType
    owner = value.__self__ if is_method else value
    if is_method or type(owner).__eq__ is object.__eq__:
        with contextlib.suppress(TypeError):
            weakref.ref(owner)
            return (OBJECT, id(owner), value.__func__) if is_method else (OBJECT, id(owner))
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"tf.function cannot take {reprlib.repr(value)}: a {type(value).__name__} is not hashable, so "
            "calls with it cannot be told apart. Pass tensors, lists, dicts or an immutable object."
        ) from None
    return VALUE, type(value), value


def refuse_specs(function_name: str, tensors: list[Any]) -> None:
    """Raise if a call was given a spec where it needs a value."""
    for tensor in tensors:
        if isinstance(tensor, TypeSpec):
            raise ValueError(
                f"{function_name}() was called with {tensor}, which has no value. "
                "To trace without running, pass it to get_concrete_function."
            )


def fits(key: Key, traced: Key) -> bool:
    """Whether a trace made for `traced` can serve a call of type `key`."""
    return len(key) == len(traced) and all(map(_token_fits, key, traced))


def _token_fits(token: Token, traced: Token) -> bool:
    if token[0] == traced[0] == TYPED:
        return bool(token[1].is_subtype_of(traced[1]))
    if token[0] != TENSOR or traced[:2] != token[:2]:
        return token == traced
    if any(token[3:]) and token[3:] != traced[3:]:
        return False
    shape, wanted = token[2], traced[2]
    if isinstance(wanted, Handle):
        return isinstance(shape, Handle) and shape.dtype is wanted.dtype and refines(shape[0], wanted[0])
    return refines(() if isinstance(shape, Handle) else shape, wanted)


def common_supertype(key: Key, other: Key) -> Key | None:
    """The narrowest key that covers both, or None."""
    if len(key) != len(other):
        return None
    tokens = []
    for token, traced in zip(key, other):
        if token == traced:
            tokens.append(token)
        elif token[0] == traced[0] == TYPED:
            general = token[1].most_specific_common_supertype([traced[1]])
            if general is None:
                return None
            tokens.append((TYPED, general))
        elif (
            token[0] == TENSOR and token[:2] == traced[:2] and Handle not in (type(token[2]), type(traced[2]))
        ):
            tokens.append((*token[:2], generalize(token[2], traced[2]), *token[3:]))
        else:
            return None
    return tuple(tokens)


def conform_call(function_name: str, signature: dict[str, Any], arguments: dict[str, Any]) -> list[Any]:
    """The flat tensors of named arguments, converted as a signature asks. Raises TypeError on a misfit."""
    if signature.keys() != arguments.keys():
        raise TypeError(
            f"The signature of {function_name}() has {list(signature)}, but got {list(arguments)}."
        )
    conformed = []
    for name, expected in signature.items():
        try:
            conformed.append(conform(expected, arguments[name]))
        except (TypeError, ValueError) as error:
            message = f"The argument `{name}` does not fit the signature of {function_name}(): {error}"
            raise TypeError(message) from None
    return describe_call(conformed, {})[1]


def conform(expected: Any, value: Any) -> Any:
    """`value` with the structure of a signature's `expected`, and tensors where that has tensor specs.

    Raises TypeError or ValueError if it does not fit.
    """
    if isinstance(expected, TensorSpec):
        if not isinstance(value, TensorSpec):
            value = _as_tensor(value, expected.dtype)
        given = TensorSpec(value.shape, value.dtype)
        if not expected.is_compatible_with(given):
            raise TypeError(f"expected {_text(expected)}, got {_text(given)}")
    elif isinstance(expected, TypeSpec):
        if not expected.is_compatible_with(value):
            raise TypeError(f"expected a value of {expected}, got {reprlib.repr(value)}")
    elif nest.is_nested(expected):
        wanted = nest.items_of(expected)
        items = nest.items_of(value) if nest.is_nested(value) else None
        by_key = nest.is_mapping(expected) or nest.is_mapping(value)
        if (
            items is None
            or len(items) != len(wanted)
            or (by_key and dict(items).keys() != dict(wanted).keys())
        ):
            raise TypeError(f"expected the structure {nest.outline(expected)}, got {nest.outline(value)}")
        return nest.sequence_like(expected, [conform(a[1], b[1]) for a, b in zip(wanted, items)])
    elif not fits(describe_call([value], {})[0], describe_call([expected], {})[0]):
        raise TypeError(f"it was traced with {reprlib.repr(expected)}, got {reprlib.repr(value)}")
    return value


def _as_tensor(value: Any, dtype: DType) -> Tensor:
    return convert_to_tensor(value, None if isinstance(value, TensorLike) else dtype)


def _text(spec: TensorSpec) -> str:
    return f"a tensor of dtype {spec.dtype.name} and shape {spec.shape}"
