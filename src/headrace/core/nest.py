"""Nested structures of sequences, mappings and records, whose other values are leaves.

Mappings are walked in the order of their sorted keys. With `expand_composites`, composite tensors and
their specs are walked too.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence
from typing import Any

from headrace.core.composite import CompositeTensor, TypeSpec

_LEAF, _SEQUENCE, _NAMEDTUPLE, _MAPPING, _ATTRS, _CUSTOM, _COMPOSITE, _SPEC = range(8)

Path = tuple[Any, ...]


@functools.lru_cache(maxsize=1024)
def _classify(cls: type) -> int:
    if issubclass(cls, CompositeTensor):
        return _COMPOSITE
    if issubclass(cls, TypeSpec):
        return _SPEC if getattr(cls, "_has_components", True) else _LEAF
    if hasattr(cls, "__tf_flatten__") and hasattr(cls, "__tf_unflatten__"):
        return _CUSTOM
    if issubclass(cls, Mapping):
        return _MAPPING
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _NAMEDTUPLE
    if hasattr(cls, "__attrs_attrs__"):
        return _ATTRS
    if issubclass(cls, Sequence | MappingView) and not issubclass(cls, str | bytes):
        return _SEQUENCE
    return _LEAF


def _kind(value: Any, expand_composites: bool) -> int:
    kind = _classify(type(value))  # type: ignore[arg-type]
    return _LEAF if kind >= _COMPOSITE and not expand_composites else kind


def sorted_keys(mapping: Mapping[Any, Any]) -> list[Any]:
    """The keys in the order in which a mapping is walked."""
    try:
        return sorted(mapping)
    except TypeError:
        raise TypeError(f"The keys of a nested mapping must be sortable, got {list(mapping)}") from None


def _children(value: Any, kind: int) -> Iterable[Any]:
    if kind <= _NAMEDTUPLE:
        return value
    if kind == _MAPPING:
        return [value[key] for key in sorted_keys(value)]
    if kind == _ATTRS:
        return [getattr(value, field.name) for field in value.__attrs_attrs__]
    if kind == _CUSTOM:
        return value.__tf_flatten__()[1]
    if kind == _COMPOSITE:
        return [value._type_spec._to_components(value)]
    return [value._component_specs]


def _items(value: Any, kind: int) -> list[tuple[Any, Any]]:
    """Each child, with the step that leads to it in a path."""
    if kind == _MAPPING:
        keys = sorted_keys(value)
    elif kind == _NAMEDTUPLE:
        keys = value._fields
    elif kind == _ATTRS:
        keys = [field.name for field in value.__attrs_attrs__]
    elif kind >= _COMPOSITE:
        keys = [_spec_of(value).value_type.__name__]
    else:
        return list(enumerate(_children(value, kind)))
    return list(zip(keys, _children(value, kind), strict=True))


def _spec_of(value: Any) -> TypeSpec:
    return value if isinstance(value, TypeSpec) else value._type_spec


def _rebuild(like: Any, kind: int, children: list[Any]) -> Any:
    cls = type(like)
    if kind == _SEQUENCE:
        return children if cls is list or isinstance(like, range | MappingView) else cls(children)
    if kind in (_NAMEDTUPLE, _ATTRS):
        return cls(*children)
    if kind == _MAPPING:
        by_key = dict(zip(sorted_keys(like), children, strict=True))
        ordered = {key: by_key[key] for key in like}
        if isinstance(like, defaultdict):
            return defaultdict(like.default_factory, ordered)
        return ordered if cls is dict else cls(ordered)
    if kind == _CUSTOM:
        return like.__tf_unflatten__(like.__tf_flatten__()[0], tuple(children))
    return _spec_of(like)._from_components(children[0])


def is_nested(seq: Any) -> bool:
    """Whether `seq` is a structure rather than a leaf."""
    return _kind(seq, False) != _LEAF


def is_mapping(obj: Any) -> bool:
    """Whether `obj` is walked by its keys."""
    return _kind(obj, False) == _MAPPING


def is_attrs(obj: Any) -> bool:
    """Whether `obj` is an instance of an attrs class."""
    return _kind(obj, False) == _ATTRS


def is_namedtuple(obj: Any) -> bool:
    """Whether `obj` is a named tuple."""
    return _kind(obj, False) == _NAMEDTUPLE


def children_of(structure: Any) -> list[Any]:
    """The direct parts of a structure, in the order of `flatten`."""
    return list(_children(structure, _kind(structure, False)))


def items_of(structure: Any) -> list[tuple[Any, Any]]:
    """The direct parts of a structure, each with its index, key or field name."""
    return _items(structure, _kind(structure, False))


def sequence_like(instance: Any, args: Iterable[Any]) -> Any:
    """A structure of the type of `instance` whose direct children are `args`."""
    return _rebuild(instance, _kind(instance, True), list(args))


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    """The leaves of `structure`, in order. A leaf gives a list of itself."""
    leaves: list[Any] = []
    _collect((structure,), expand_composites, leaves)
    return leaves


def _collect(values: Iterable[Any], expand_composites: bool, leaves: list[Any]) -> None:
    for value in values:
        kind = _classify(type(value))  # type: ignore[arg-type]
        if kind == _LEAF or (kind >= _COMPOSITE and not expand_composites):
            leaves.append(value)
        else:
            _collect(value if kind == _SEQUENCE else _children(value, kind), expand_composites, leaves)


def _fill(structure: Any, leaves: Iterator[Any], expand_composites: bool) -> Any:
    kind = _kind(structure, expand_composites)
    if kind == _LEAF:
        return next(leaves)
    children = [_fill(child, leaves, expand_composites) for child in _children(structure, kind)]
    return _rebuild(structure, kind, children)


def pack_sequence_as(structure: Any, flat_sequence: Any, expand_composites: bool = False) -> Any:
    """A structure like `structure` whose leaves are `flat_sequence`: the inverse of `flatten`."""
    if not is_nested(flat_sequence):
        raise TypeError(f"flat_sequence must be a list or tuple, got {type(flat_sequence).__name__}")
    leaves = iter(flat_sequence)
    try:
        packed = _fill(structure, leaves, expand_composites)
    except StopIteration:
        pass
    else:
        if next(leaves, leaves) is leaves:
            return packed
    raise ValueError(
        f"Could not pack sequence: the structure has {len(flatten(structure, expand_composites))} leaves, "
        f"but {len(flat_sequence)} values were given. Structure: {outline(structure)}"
    )


def map_structure(func: Callable[..., Any], *structure: Any, **kwargs: bool) -> Any:
    """Calls `func` on corresponding leaves of the structures, and arranges the results like the first.

    The keywords `check_types` and `expand_composites` are those of `assert_same_structure`.
    """
    if not callable(func):
        raise TypeError(f"func must be callable, got {func!r}")
    if not structure:
        raise ValueError("map_structure needs at least one structure")
    check_types = kwargs.pop("check_types", True)
    expand_composites = kwargs.pop("expand_composites", False)
    if kwargs:
        raise ValueError(f"map_structure takes check_types and expand_composites, not {', '.join(kwargs)}")
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types, expand_composites)
    columns = [flatten(each, expand_composites) for each in structure]
    results = [func(*leaves) for leaves in zip(*columns, strict=True)]
    return _fill(structure[0], iter(results), expand_composites)


class _Dot:
    def __repr__(self) -> str:
        return "."


def outline(structure: Any) -> str:
    """A structure as text for a message, with a dot for each leaf."""
    try:
        return repr(map_structure(lambda _: _Dot(), structure))
    except (TypeError, ValueError):  # A record may refuse dots as its fields.
        return repr(structure)


def _same_type(a: Any, b: Any, kind_a: int, kind_b: int) -> bool:
    if type(a) is type(b) or kind_a == kind_b == _MAPPING or min(kind_a, kind_b) >= _COMPOSITE:
        return True
    if kind_a == kind_b == _NAMEDTUPLE:
        return type(a).__name__ == type(b).__name__ and a._fields == b._fields
    return isinstance(a, list) and isinstance(b, list)


def _pairs(a: Any, b: Any, check_types: bool, expand_composites: bool) -> list[tuple[Any, Any, Any]]:
    """The (key, child of a, child of b) of two structures, which must match at their top level."""
    kind_a, kind_b = _kind(a, expand_composites), _kind(b, expand_composites)
    if check_types and not _same_type(a, b, kind_a, kind_b):
        raise TypeError(f"a {type(a).__name__} stands against a {type(b).__name__}")
    if check_types and kind_a == _MAPPING and set(a) != set(b):
        raise ValueError(f"the keys {list(a)} stand against the keys {list(b)}")
    if max(kind_a, kind_b) >= _COMPOSITE:
        both = min(kind_a, kind_b) >= _COMPOSITE
        if not both or _spec_of(a).most_specific_common_supertype([_spec_of(b)]) is None:
            raise ValueError(f"{a!r} and {b!r} have incompatible types")
    items, others = _items(a, kind_a), list(_children(b, kind_b))
    if len(items) != len(others):
        raise ValueError(f"{len(items)} elements stand against {len(others)}")
    return [(key, child, other) for (key, child), other in zip(items, others, strict=True)]


def _compare(a: Any, b: Any, check_types: bool, expand_composites: bool) -> None:
    a_is_leaf, b_is_leaf = _kind(a, expand_composites) == _LEAF, _kind(b, expand_composites) == _LEAF
    if a_is_leaf != b_is_leaf:
        leaf, nested = (a, b) if a_is_leaf else (b, a)
        raise ValueError(f"a {type(nested).__name__} stands against a single {type(leaf).__name__}")
    if not a_is_leaf:
        for _, child, other in _pairs(a, b, check_types, expand_composites):
            _compare(child, other, check_types, expand_composites)


def _mismatch(error: Exception, a: Any, b: Any) -> Exception:
    return (TypeError if isinstance(error, TypeError) else ValueError)(
        f"The two structures don't have the same nested structure: {error}.\n"
        f"First structure: {outline(a)}\nSecond structure: {outline(b)}"
    )


def assert_same_structure(
    nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False
) -> None:
    """Raises ValueError if the two are nested differently, or TypeError if their containers' types differ."""
    try:
        _compare(nest1, nest2, check_types, expand_composites)
    except (TypeError, ValueError) as error:
        raise _mismatch(error, nest1, nest2) from None


def _walk_up_to(
    shallow: Any, deep: Any, check_types: bool, expand_composites: bool, path: Path = ()
) -> Iterator[tuple[Path, Any]]:
    if _kind(shallow, expand_composites) == _LEAF:
        yield path, deep
        return
    if _kind(deep, expand_composites) == _LEAF:
        raise TypeError(f"a {type(shallow).__name__} stands against a single {type(deep).__name__}")
    for key, child, other in _pairs(shallow, deep, check_types, expand_composites):
        yield from _walk_up_to(child, other, check_types, expand_composites, (*path, key))


def flatten_with_tuple_paths(structure: Any, expand_composites: bool = False) -> list[tuple[Path, Any]]:
    """Each leaf with the indices, keys and field names that lead to it."""
    return list(_walk_up_to(structure, structure, False, expand_composites))


def yield_flat_paths(nest: Any, expand_composites: bool = False) -> Iterator[Path]:
    """The path of each leaf."""
    return (path for path, _ in flatten_with_tuple_paths(nest, expand_composites))


def flatten_up_to(
    shallow_tree: Any, input_tree: Any, check_types: bool = True, expand_composites: bool = False
) -> list[Any]:
    """The parts of `input_tree` that stand where `shallow_tree` has its leaves."""
    try:
        return [part for _, part in _walk_up_to(shallow_tree, input_tree, check_types, expand_composites)]
    except (TypeError, ValueError) as error:
        raise _mismatch(error, shallow_tree, input_tree) from None


def map_structure_up_to(shallow_tree: Any, func: Callable[..., Any], *inputs: Any, **kwargs: bool) -> Any:
    """Like `map_structure`, but descends only as far as `shallow_tree` does."""
    if not inputs:
        raise ValueError("map_structure_up_to needs at least one structure")
    columns = [flatten_up_to(shallow_tree, each, **kwargs) for each in inputs]
    results = [func(*parts) for parts in zip(*columns, strict=True)]
    return _fill(shallow_tree, iter(results), kwargs.get("expand_composites", False))


def list_to_tuple(structure: Any) -> Any:
    """`structure` with every list turned into a tuple."""
    kind = _kind(structure, False)
    if kind == _LEAF:
        return structure
    children = [list_to_tuple(child) for child in _children(structure, kind)]
    return tuple(children) if isinstance(structure, list) else _rebuild(structure, kind, children)
