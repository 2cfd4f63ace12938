"""Static shapes: plain tuples inside the engine, and `TensorShape` for users."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeGuard, overload

# None is an unknown rank; a None entry is an unknown size.
Shape: TypeAlias = tuple[int | None, ...] | None


def compatible(a: Shape, b: Shape) -> bool:
    """Whether one tensor could have both shapes."""
    if a is None or b is None or a == b:
        return True
    return len(a) == len(b) and all(x is None or y is None or x == y for x, y in zip(a, b, strict=True))


def merge(a: Shape, b: Shape) -> Shape:
    """Everything that either shape knows. Raises ValueError if they disagree."""
    if a is None:
        return b
    if b is None or a == b:
        return a
    if not compatible(a, b):
        raise ValueError(f"Shapes {a} and {b} are not compatible")
    return tuple(y if x is None else x for x, y in zip(a, b, strict=True))


def generalize(a: Shape, b: Shape) -> Shape:
    """Only what both shapes agree on."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def is_static(a: Shape) -> TypeGuard[tuple[int, ...]]:
    """Whether the rank and every size are known."""
    return a is not None and None not in a


def refines(a: Shape, b: Shape) -> bool:
    """Whether every tensor of shape `a` also has shape `b`."""
    return generalize(a, b) == b


def as_size(value: Any) -> int | None:
    """One dimension as a non-negative int, or None if unknown."""
    if value is None:
        return None
    if isinstance(value, Dimension):
        return value.value
    try:
        size = int(operator.index(value))
    except TypeError:
        raise TypeError(
            f"Dimension value must be integer or None or have an __index__ method, got {value!r} "
            f"of type {type(value).__name__}"
        ) from None
    if size < 0:
        raise ValueError(f"Dimension {size} must be >= 0; write None for an unknown size")
    return size


def as_dims(dims: Any) -> Shape:
    """Anything that `TensorShape` accepts, as a plain `Shape`."""
    if type(dims) is tuple:
        for size in dims:
            if type(size) is not int or size < 0:
                break
        else:
            return dims
    elif dims is None:
        return None
    elif isinstance(dims, TensorShape):
        return dims._dims
    try:
        sizes = iter(dims)
    except TypeError:
        return (as_size(dims),)
    return tuple([as_size(size) for size in sizes])


def _arithmetic(function: Callable[[int, int], int]) -> Callable[[Dimension, Any], Dimension]:
    def method(self: Dimension, other: Any) -> Dimension:
        try:
            size = as_size(other)
        except TypeError:
            return NotImplemented
        return Dimension(None if self.value is None or size is None else function(self.value, size))

    return method


def _comparison(function: Callable[[int, int], bool]) -> Callable[[Dimension, Any], Any]:
    def method(self: Dimension, other: Any) -> Any:
        try:
            size = as_size(other)
        except (TypeError, ValueError):
            return NotImplemented
        return None if self.value is None or size is None else function(self.value, size)

    return method


class Dimension:
    """One size that may be unknown. Arithmetic and comparisons on an unknown size are unknown too."""

    __module__ = "tensorflow.python.framework.tensor_shape"
    __slots__ = ("_value",)

    def __init__(self, value: Any) -> None:
        self._value = as_size(value)

    @property
    def value(self) -> int | None:
        """The size, or None."""
        return self._value

    def __repr__(self) -> str:
        return f"Dimension({self._value})"

    def __str__(self) -> str:
        return "?" if self._value is None else str(self._value)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __index__(self) -> int:
        if self._value is None:
            raise TypeError("An unknown dimension has no integer value")
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return Dimension, (self._value,)

    def is_compatible_with(self, other: Any) -> bool:
        """Whether the two are equal or either is unknown."""
        return compatible((self._value,), (as_size(other),))

    def assert_is_compatible_with(self, other: Any) -> None:
        """Raises ValueError unless `is_compatible_with(other)`."""
        if not self.is_compatible_with(other):
            raise ValueError(f"Dimensions {self} and {other} are not compatible")

    def merge_with(self, other: Any) -> Dimension:
        """Whichever of the two is known. Raises ValueError if they disagree."""
        self.assert_is_compatible_with(other)
        return Dimension(other if self._value is None else self._value)

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(lambda a, b: b - a)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(lambda a, b: b // a)
    __mod__ = _arithmetic(operator.mod)
    __rmod__ = _arithmetic(lambda a, b: b % a)
    __eq__ = _comparison(operator.eq)  # type: ignore[assignment]
    __ne__ = _comparison(operator.ne)  # type: ignore[assignment]
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)


class TensorShape:
    """What is known of a tensor's shape before it is computed: any size, or the rank, may be unknown."""

    __module__ = "tensorflow.python.framework.tensor_shape"
    __slots__ = ("_dims",)

    def __init__(self, dims: Any) -> None:
        self._dims: Shape = as_dims(dims)

    @property
    def rank(self) -> int | None:
        """The number of dimensions, or None."""
        return None if self._dims is None else len(self._dims)

    ndims = rank

    @property
    def dims(self) -> list[Dimension] | None:
        """The sizes as `Dimension` objects, or None."""
        return None if self._dims is None else [Dimension(size) for size in self._dims]

    def __repr__(self) -> str:
        return f"TensorShape({None if self._dims is None else list(self._dims)})"

    def __str__(self) -> str:
        return "<unknown>" if self._dims is None else str(self._dims)

    def __bool__(self) -> bool:
        return self._dims is not None

    def __len__(self) -> int:
        if self._dims is None:
            raise ValueError("Cannot take the length of shape with unknown rank.")
        return len(self._dims)

    def __iter__(self) -> Iterator[int | None]:
        if self._dims is None:
            raise ValueError("Cannot iterate over a shape with unknown rank.")
        return iter(self._dims)

    @overload
    def __getitem__(self, key: int) -> int | None: ...
    @overload
    def __getitem__(self, key: slice) -> TensorShape: ...
    def __getitem__(self, key: int | slice) -> int | TensorShape | None:
        if not isinstance(key, slice):
            return None if self._dims is None else self._dims[key]
        if self._dims is not None:
            return TensorShape(self._dims[key])
        if key.step is not None:
            raise ValueError("A shape of unknown rank cannot be sliced with a step")
        start = key.start or 0
        if key.stop is None or start < 0 or key.stop < 0:
            return TensorShape(None)
        return TensorShape([None] * (key.stop - start))

    def __eq__(self, other: object) -> bool:
        try:
            return self._dims == as_dims(other)
        except TypeError:
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self._dims)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorShape, (self._dims,)

    def __add__(self, other: Any) -> TensorShape:
        return self.concatenate(other)

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def as_list(self) -> list[int | None]:
        """The sizes as a list. Raises ValueError if the rank is unknown."""
        if self._dims is None:
            raise ValueError("as_list() is not defined on an unknown TensorShape.")
        return list(self._dims)

    def num_elements(self) -> int | None:
        """The product of the sizes, or None if any is unknown."""
        return math.prod(self._dims) if is_static(self._dims) else None

    def is_fully_defined(self) -> bool:
        """Whether the rank and every size are known."""
        return is_static(self._dims)

    def is_compatible_with(self, other: Any) -> bool:
        """Whether one tensor could have both shapes."""
        return compatible(self._dims, as_dims(other))

    def is_subtype_of(self, other: Any) -> bool:
        """Whether every tensor of this shape also has the `TensorShape` `other`."""
        return isinstance(other, TensorShape) and refines(self._dims, other._dims)

    def concatenate(self, other: Any) -> TensorShape:
        """This shape's sizes followed by those of `other`."""
        tail = as_dims(other)
        return TensorShape(None if self._dims is None or tail is None else self._dims + tail)

    def merge_with(self, other: Any) -> TensorShape:
        """Everything that either shape knows. Raises ValueError if they disagree."""
        return TensorShape(merge(self._dims, as_dims(other)))

    def most_specific_compatible_shape(self, other: Any) -> TensorShape:
        """Only what both shapes agree on."""
        return TensorShape(generalize(self._dims, as_dims(other)))

    def most_specific_common_supertype(self, others: Sequence[Any]) -> TensorShape | None:
        """Only what all the shapes agree on; None if any of `others` is not a `TensorShape`."""
        dims = self._dims
        for other in others:
            if not isinstance(other, TensorShape):
                return None
            dims = generalize(dims, other._dims)
        return TensorShape(dims)

    def with_rank(self, rank: int) -> TensorShape:
        """This shape, known to have `rank` dimensions. Raises ValueError if it cannot."""
        self.assert_has_rank(rank)
        return TensorShape([None] * rank) if self._dims is None else self

    def with_rank_at_least(self, rank: int) -> TensorShape:
        """This shape. Raises ValueError if it has fewer than `rank` dimensions."""
        if self._dims is not None and len(self._dims) < rank:
            raise ValueError(f"Shape {self} must have rank at least {rank}")
        return self

    def with_rank_at_most(self, rank: int) -> TensorShape:
        """This shape. Raises ValueError if it has more than `rank` dimensions."""
        if self._dims is not None and len(self._dims) > rank:
            raise ValueError(f"Shape {self} must have rank at most {rank}")
        return self

    def assert_has_rank(self, rank: int) -> None:
        """Raises ValueError if the rank is known and is not `rank`."""
        if self.rank not in (None, rank):
            raise ValueError(f"Shape {self} must have rank {rank}")

    def assert_same_rank(self, other: Any) -> None:
        """Raises ValueError if both ranks are known and differ."""
        dims = as_dims(other)
        if self._dims is not None and dims is not None and len(self._dims) != len(dims):
            raise ValueError(f"Shapes {self} and {dims} must have the same rank")

    def assert_is_compatible_with(self, other: Any) -> None:
        """Raises ValueError unless `is_compatible_with(other)`."""
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {other} are incompatible")

    def assert_is_fully_defined(self) -> None:
        """Raises ValueError unless the rank and every size are known."""
        if not is_static(self._dims):
            raise ValueError(f"Shape {self} is not fully defined")
