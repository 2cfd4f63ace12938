"""Checks that stop a program. Each is the op Assert, unless the answer is known while tracing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from headrace.core import dispatch, dtypes, errors
from headrace.core.convert import convert_to_tensor, is_tensor
from headrace.core.dtypes import FLOATS, DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.graph import Node
from headrace.core.op import OPS, REQUIRED, Call, Effect, Op
from headrace.core.shape import TensorShape
from headrace.core.static import static_value
from headrace.core.tensor import Array, SymbolicTensor, Tensor
from headrace.ops import comparison, control_flow, host, joining, reductions, shapes, unary

Assert = Op(
    "Assert(condition: bool, data: T[])", attrs={"summarize": 3}, effect=Effect.WRITES, differentiable=False
)


@Assert.shape
def _assert_shape(condition: Tensor, *data: Tensor, summarize: int) -> None:
    if condition._shape not in (None, (), (1,), (None,)):
        raise Invalid(f"the condition must be a scalar, but has shape {condition.shape}. Use tf.reduce_all.")


@Assert.kernel
def _assert_kernel(condition: Array, *data: Array, summarize: int) -> None:
    if not condition:
        raise Invalid(_failure_text(data, summarize))


def _failure_text(data: Iterable[Array], summarize: int) -> str:
    words = []
    for array in data:
        shown = array.flat[: array.size if summarize < 0 else summarize]
        text = " ".join(
            x.decode(errors="replace") if isinstance(x, bytes) else host.element_text(x) for x in shown
        )
        words.append(f"[{text}{'...' if len(shown) < array.size else ''}]")
    return f"assertion failed: {' '.join(words)}"


def assert_true(
    condition: Any, data: Any, summarize: int | None = None, name: str | None = None
) -> Node | None:
    """Raise InvalidArgumentError unless `condition` holds, showing `summarize` elements of each in `data`."""
    if not isinstance(data, list | tuple):
        raise TypeError(f"tf.Assert: `data` must be a list of tensors and strings, not {data!r}.")
    Assert(condition, *data, summarize=3 if summarize is None else summarize, name=name)
    return control_flow.last_node()


def _check(holds: Tensor, data: Sequence[Any], message: Any, summarize: int | None, name: str | None) -> Any:
    """Assert that all of `holds` is true: at once, if it and the data are known."""
    condition, known = reductions.reduce_all(holds), static_value(holds)
    if known is not None and known.all():
        return control_flow.no_op(name)
    tensors = [convert_to_tensor(each) for each in (data if message is None else [message, *data])]
    values: list[Any] = [static_value(tensor) for tensor in tensors]
    if known is not None and all(value is not None for value in values):
        text = _failure_text(values, 3 if summarize is None else summarize)
        raise Assert.failure(errors.InvalidArgumentError, text, ())
    return assert_true(condition, tensors, summarize, name)


_COMPARISONS = {
    "==": "Equal", "!=": "NotEqual", "<": "Less", "<=": "LessEqual", ">": "Greater", ">=": "GreaterEqual",
}  # fmt: skip


@dispatch.elementwise("x", "y")
def _compare(symbol: str, x: Any, y: Any, message: Any, summarize: int | None, name: str | None) -> Any:
    x, y = convert_to_tensor(x), convert_to_tensor(y, dtype_hint=getattr(x, "dtype", None))
    data = [f"Condition x {symbol} y did not hold element-wise:", "x =", x, "y =", y]
    return _check(OPS[_COMPARISONS[symbol]](x, y), data, message, summarize, name)


def _compare_with_zero(symbol: str, x: Any, message: Any, summarize: int | None, name: str | None) -> Any:
    x = convert_to_tensor(x)
    data = [f"Condition x {symbol} 0 did not hold element-wise:", "x =", x]
    return _check(OPS[_COMPARISONS[symbol]](x, 0), data, message, summarize, name)


def assert_equal(
    x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Raise InvalidArgumentError unless `x == y` everywhere."""
    return _compare("==", x, y, message, summarize, name)


def assert_none_equal(
    x: Any, y: Any, summarize: int | None = None, message: Any = None, name: str | None = None
) -> Any:
    """Raise InvalidArgumentError unless `x != y` everywhere."""
    return _compare("!=", x, y, message, summarize, name)


def assert_less(
    x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Raise InvalidArgumentError unless `x < y` everywhere."""
    return _compare("<", x, y, message, summarize, name)


def assert_less_equal(
    x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Raise InvalidArgumentError unless `x <= y` everywhere."""
    return _compare("<=", x, y, message, summarize, name)


def assert_greater(
    x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Raise InvalidArgumentError unless `x > y` everywhere."""
    return _compare(">", x, y, message, summarize, name)


def assert_greater_equal(
    x: Any, y: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Raise InvalidArgumentError unless `x >= y` everywhere."""
    return _compare(">=", x, y, message, summarize, name)


def assert_positive(
    x: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Raise InvalidArgumentError unless `x > 0` everywhere."""
    return _compare_with_zero(">", x, message, summarize, name)


def assert_negative(
    x: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Raise InvalidArgumentError unless `x < 0` everywhere."""
    return _compare_with_zero("<", x, message, summarize, name)


def assert_non_negative(
    x: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Raise InvalidArgumentError unless `x >= 0` everywhere."""
    return _compare_with_zero(">=", x, message, summarize, name)


def assert_non_positive(
    x: Any, message: Any = None, summarize: int | None = None, name: str | None = None
) -> Any:
    """Raise InvalidArgumentError unless `x <= 0` everywhere."""
    return _compare_with_zero("<=", x, message, summarize, name)


@dispatch.elementwise("x", "y")
def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    message: Any = None,
    summarize: int | None = None,
    name: str | None = None,
) -> Any:
    """Raise InvalidArgumentError unless `|x - y| <= atol + rtol * |y|`. Both default to ten epsilons."""
    x = convert_to_tensor(x)
    y, real = convert_to_tensor(y, x.dtype), x.dtype.real_dtype
    if not real.is_floating:
        raise ValueError(f"assert_near compares floats, not {x.dtype.name}. Use assert_equal.")
    default = 10 * float(ml_dtypes.finfo(real.numpy).eps)
    rtol, atol = (convert_to_tensor(default if each is None else each, real) for each in (rtol, atol))
    data = ["x and y not equal to tolerance", "rtol =", rtol, "atol =", atol, "x =", x, "y =", y]
    return _check(unary.abs(x - y) <= atol + rtol * unary.abs(y), data, message, summarize, name)


def _prefixed(message: Any, problem: str) -> str:
    return f"{message}. {problem}" if message else problem


def _check_rank(
    x: Any, ranks: Sequence[Any], relation: str, test: Callable[..., Any], message: Any, name: str | None
) -> Any:
    x, wanted = convert_to_tensor(x), [convert_to_tensor(rank) for rank in ranks]
    for rank in wanted:
        if rank.dtype is not dtypes.int32:
            raise TypeError(f"A rank must be int32, not {rank.dtype.name}.")
        if rank._shape:
            raise ValueError(f"A rank must be a scalar, but this one has shape {rank.shape}.")
    known: list[Any] = [static_value(rank) for rank in wanted]
    if x.ndim is not None and all(rank is not None for rank in known):
        if any(test(x.ndim, rank) for rank in known):
            return control_flow.no_op(name)
        expected = " or ".join(map(str, known))
        problem = f"The tensor must have rank {relation}{expected}, but has rank {x.ndim}, shape {x.shape}."
        raise ValueError(_prefixed(message, problem))
    holds = reductions.reduce_any([test(shapes.rank(x), rank) for rank in wanted])
    data = [
        _prefixed(message, f"The tensor must have rank {relation}"),
        *wanted,
        "but has shape",
        shapes.shape(x),
    ]
    return assert_true(holds, data, -1, name)


def assert_rank(x: Any, rank: Any, message: Any = None, name: str | None = None) -> Any:
    """Raise unless `x` has this rank: ValueError if that is static, else InvalidArgumentError."""
    return _check_rank(x, [rank], "", operator.eq, message, name)


def assert_rank_at_least(x: Any, rank: Any, message: Any = None, name: str | None = None) -> Any:
    """Like `assert_rank`, but a higher rank will do."""
    return _check_rank(x, [rank], "at least ", operator.ge, message, name)


def assert_rank_in(x: Any, ranks: Any, message: Any = None, name: str | None = None) -> Any:
    """Like `assert_rank`, but any of `ranks` will do."""
    return _check_rank(x, list(ranks), "", operator.eq, message, name)


def assert_scalar(tensor: Any, message: Any = None, name: str | None = None) -> None:
    """Raise ValueError unless `tensor` is known to have rank 0."""
    shape = convert_to_tensor(tensor).shape
    if shape.rank != 0:
        raise ValueError(_prefixed(message, f"A scalar is needed, but this has shape {shape}."))


def _dtype_of(value: Any) -> DType:
    return as_dtype(value.dtype) if is_tensor(value) else convert_to_tensor(value).dtype


def assert_type(tensor: Any, tf_type: Any, message: Any = None, name: str | None = None) -> None:
    """Raise TypeError unless `tensor` has this dtype."""
    found, wanted = _dtype_of(tensor), as_dtype(tf_type)
    if found is not wanted:
        raise TypeError(_prefixed(message, f"The tensor must be {wanted.name}, but is {found.name}."))


def assert_integer(x: Any, message: Any = None, name: str | None = None) -> None:
    """Raise TypeError unless `x` has an integer dtype."""
    if not _dtype_of(x).is_integer:
        raise TypeError(_prefixed(message, f"The tensor must hold integers, but is {_dtype_of(x).name}."))


def assert_same_float_dtype(tensors: Any = None, dtype: Any = None) -> DType:
    """The one floating-point dtype that `tensors` and `dtype` have, or float32 if none is given."""
    found = {_dtype_of(tensor) for tensor in tensors or () if tensor is not None}
    found |= set() if dtype is None else {as_dtype(dtype)}
    if len(found) > 1 or not found <= FLOATS:
        raise ValueError(f"One floating-point dtype is needed, not {sorted(each.name for each in found)}.")
    return found.pop() if found else dtypes.float32


def assert_proper_iterable(values: Any) -> None:
    """Raise TypeError unless `values` can be iterated over and is no tensor, array or string."""
    if is_tensor(values) or isinstance(values, np.ndarray | str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"A collection such as a list is needed, not a {type(values).__name__}.")


def is_numeric_tensor(tensor: Any) -> bool:
    """Whether `tensor` is a tensor of numbers."""
    return isinstance(tensor, Tensor) and tensor.dtype.is_numeric


def _parse_pattern(pattern: Any) -> tuple[list[Any], bool]:
    """The sizes that a pattern gives for the last axes, and whether more axes may come first."""
    if not isinstance(pattern, Iterable):
        raise ValueError(f"assert_shapes: a shape must be a tuple of sizes and names, not {pattern!r}.")
    sizes = [int(size) if isinstance(size, str) and size.isdigit() else size for size in pattern]
    open_ends = [size is Ellipsis or (isinstance(size, str) and size == "*") for size in sizes]
    if any(open_ends[1:]):
        raise ValueError(f"assert_shapes: `...` or '*' may only come first, but the shape is {pattern!r}.")
    return sizes[sum(open_ends) :], any(open_ends)


def assert_shapes(
    shapes: Any, data: Any = None, summarize: int | None = None, message: Any = None, name: str | None = None
) -> None:
    """Check pairs of a tensor and a shape, such as `(x, ("N", 3))`, in which a name stands for one size.

    None or "." is any size, and `...` or "*" at the start is any further axes. A scalar counts as having
    shape (1,). What is static raises ValueError, and the rest InvalidArgumentError.
    """
    named: dict[Any, Any] = {}
    for value, pattern in shapes.items() if isinstance(shapes, Mapping) else shapes:
        if pattern is not None and not (isinstance(pattern, TensorShape) and pattern.rank is None):
            _check_pattern(convert_to_tensor(value), pattern, named, data, summarize, message)


def _check_pattern(
    x: Tensor, pattern: Any, named: dict[Any, Any], data: Any, summarize: Any, message: Any
) -> None:
    sizes, is_open = _parse_pattern(pattern)
    if is_open:
        assert_rank_at_least(x, len(sizes), message)
    else:
        assert_rank_in(x, [0, 1] if len(sizes) < 2 else [len(sizes)], message)
        sizes = sizes or [1]
    if x.ndim is None:
        padded = joining.concat([[1], shapes.shape(x)], 0)
        extents = [padded[axis] for axis in range(-len(sizes), 0)]
    else:
        extents = [1, *shapes.dims(x)][x.ndim + 1 - len(sizes) :]
    for size, extent in zip(sizes, extents):
        if size is None or (isinstance(size, str) and size == "."):
            continue
        is_number = isinstance(size, int | np.integer | Tensor)
        wanted = size if is_number else named.setdefault(size, extent)
        problem = _prefixed(message, f"The tensor must have shape {pattern}, with the size {size}")
        if isinstance(wanted, SymbolicTensor) or isinstance(extent, SymbolicTensor):
            if wanted is not extent:
                shown = data or [f"{problem} being", wanted, "but has shape", shapes.shape(x)]
                assert_true(comparison.equal(extent, wanted), shown, summarize)
        elif int(wanted) != extent:
            raise ValueError(f"{problem}{'' if is_number else f' being {wanted}'}, but has shape {x.shape}.")


CheckNumerics = Op(
    "CheckNumerics(tensor: T) -> output: T", attrs={"message": REQUIRED}, effect=Effect.WRITES, T=FLOATS
)
CheckNumerics.shape(lambda tensor, message: tensor._shape)


@CheckNumerics.composite
def _check_numerics_body(tensor: Tensor, message: str) -> Tensor:
    has_nan, has_inf = (
        reductions.reduce_any(unary.is_nan(tensor)),
        reductions.reduce_any(unary.is_inf(tensor)),
    )
    for found, what in ((has_nan & has_inf, "Inf and NaN"), (has_nan, "NaN"), (has_inf, "Inf")):
        Assert(~found, f"{message} : Tensor had {what} values")
    return shapes.identity(tensor)


@CheckNumerics.gradient
def _check_numerics_gradient(call: Call, cotangent: Tensor) -> list[Tensor]:
    return [CheckNumerics(cotangent, message=f"The gradient of: {call.attrs['message']}")]


@dispatch.elementwise()
def check_numerics(tensor: Any, message: str, name: str | None = None) -> Tensor:
    """`tensor` itself. Raises InvalidArgumentError if it, or its gradient, holds NaN or infinity."""
    return CheckNumerics(tensor, message=message, name=name)


def assert_all_finite(x: Any, message: str, name: str | None = None) -> Tensor:
    """`x` itself. Raises InvalidArgumentError if it holds NaN or infinity."""
    return check_numerics(x, message, name)
