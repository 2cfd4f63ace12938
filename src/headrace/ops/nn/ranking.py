"""The best few elements along any axis, and the nearest monotonic sequence."""

from __future__ import annotations

from typing import Any, NamedTuple

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Invalid
from headrace.core.op import Call, Op
from headrace.core.shape import Shape
from headrace.core.static import normalize_axis, require_rank
from headrace.core.tensor import Array, Tensor
from headrace.ops import casts, creation, gather, machine_code, segments, shapes, sorting


class ApproxTopK(NamedTuple):
    """The best values, best first, and where they are."""

    values: Tensor
    indices: Tensor


class MonotonicFit(NamedTuple):
    """The fitted values, and the number of the flat run that each belongs to."""

    output: Tensor
    segments: Tensor


def _swap_with_last(x: Tensor, axis: int) -> Tensor:
    order = list(range(require_rank(x)))
    try:
        axis = normalize_axis(axis, len(order))
    except Invalid as error:
        raise ValueError(str(error)) from None
    order[axis], order[-1] = order[-1], order[axis]
    return shapes.transpose(x, order)


def approx_top_k(
    input: Any,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
    name: str | None = None,
) -> ApproxTopK:
    """The `k` largest or smallest elements along an axis. The result is exact, so it meets any target."""
    x = _swap_with_last(convert_to_tensor(input), reduction_dimension)
    values, indices = sorting.top_k(x if is_max_k else -x, k, name=name)
    values = values if is_max_k else -values
    return ApproxTopK(*(_swap_with_last(each, reduction_dimension) for each in (values, indices)))


def approx_max_k(
    operand: Any,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
    name: str | None = None,
) -> ApproxTopK:
    """The `k` largest elements along an axis, exactly."""
    return approx_top_k(operand, k, reduction_dimension, name=name)


def approx_min_k(
    operand: Any,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
    name: str | None = None,
) -> ApproxTopK:
    """The `k` smallest elements along an axis, exactly."""
    return approx_top_k(operand, k, reduction_dimension, is_max_k=False, name=name)


IsotonicRegression = Op(
    "IsotonicRegression(input: T) -> output: output_dtype, segments: int32",
    attrs={"output_dtype": dtypes.float32},
    T=dtypes.REAL,
    output_dtype=dtypes.FLOATS,
)


@IsotonicRegression.shape
def _isotonic_shapes(input: Tensor, output_dtype: Any) -> list[Shape]:
    if input.ndim == 0:
        raise Invalid("the input needs at least one axis.")
    return [input._shape] * 2


@IsotonicRegression.kernel
def _isotonic_kernel(input: Array, output_dtype: Any) -> list[Array]:
    """Pools each run that rises into its mean."""
    return machine_code.loops("sequences").decreasing_fit(input)


@IsotonicRegression.gradient
def _isotonic_gradient(call: Call, cotangent: Tensor, _: Any) -> list[Tensor]:
    blocks = call.outputs[1]
    places = shapes.reshape(creation.range(shapes.size(blocks)), shapes.shape_of(blocks))
    ids = places[..., :1] + blocks
    means = segments.unsorted_segment_mean(cotangent, ids, shapes.size(blocks))
    return [casts.cast(gather.gather(means, ids), call.inputs[0].dtype)]


def isotonic_regression(inputs: Any, decreasing: bool = True, axis: int = -1) -> MonotonicFit:
    """The monotonic sequences nearest to those along `axis`."""
    x = convert_to_tensor(inputs)
    if not x.dtype.is_floating:
        x = casts.cast(x, dtypes.float32 if x.dtype.size < 4 else dtypes.float64)
    x = x if axis == -1 else _swap_with_last(x, axis)
    fitted, runs = IsotonicRegression(x if decreasing else -x, output_dtype=x.dtype)
    fitted = fitted if decreasing else -fitted
    return MonotonicFit(*(each if axis == -1 else _swap_with_last(each, axis) for each in (fitted, runs)))
