"""Running sums and products along an axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import FLOATS, INDEX, NUMERIC, DType
from headrace.core.errors import Invalid, NotKnown
from headrace.core.op import Call, Op, Weight
from headrace.core.shape import Shape
from headrace.core.static import normalize_axis, require_rank, require_value, static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import casts, comparison, creation, joining, reductions, shapes
from headrace.ops.elementwise import Cotangents, widened

_LONGEST_PLAIN_SUM = 256  # longer ones run in double precision, as in compiled code


def _scan_shape(x: Tensor, axis: Tensor, exclusive: bool, reverse: bool) -> Shape:
    if axis._shape not in (None, ()):
        raise Invalid(f"the axis must be a scalar, not of shape {axis.shape}.")
    along = static_value(axis)
    if along is not None and x._shape is not None:
        normalize_axis(int(along), len(x._shape))
    return x._shape


def _scan(name: str, types: frozenset[DType], combine: np.ufunc) -> Op:
    def kernel(x: Array, axis: Array, exclusive: bool, reverse: bool) -> Array:
        x = widened(x)
        result = np.empty_like(x)
        step = -1 if reverse else 1
        source, target = (array.swapaxes(int(axis), 0)[::step] for array in (x, result))
        if exclusive:
            target[:1] = combine.identity
            source, target = source[:-1], target[1:]
        is_long_sum = combine is np.add and x.dtype.kind in "fc" and len(source) > _LONGEST_PLAIN_SUM
        combine.accumulate(source, 0, np.result_type(x, np.float64) if is_long_sum else x.dtype, target)
        return result

    op = Op(
        f"{name}(x: T, axis: Tidx) -> out: T",
        attrs={"exclusive": False, "reverse": False},
        weight=Weight.LIGHT if combine is not np.logaddexp else None,
        T=types,
        Tidx=INDEX,
    )
    op.shape(_scan_shape)
    op.kernel(kernel)
    return op


Cumsum = _scan("Cumsum", NUMERIC, np.add)
Cumprod = _scan("Cumprod", NUMERIC, np.multiply)
CumulativeLogsumexp = _scan("CumulativeLogsumexp", FLOATS, np.logaddexp)


def _sum_backward(call: Call, terms: Tensor) -> Tensor:
    """For each input of a scan, the sum of `terms` over the outputs that it went into."""
    return Cumsum(terms, call.inputs[1], exclusive=call.attrs["exclusive"], reverse=not call.attrs["reverse"])


Cumsum.gradient(lambda call, grad: [_sum_backward(call, grad), None])


@Cumprod.gradient
def _cumprod_gradient(call: Call, grad: Tensor) -> Cotangents:
    # Dividing the products by a factor fails at zeros. Only the first zero has a slope, and it gets
    # products that were made without it.
    x, axis = casts.conj(call.inputs[0]), call.inputs[1]
    is_zero = comparison.Equal(x, 0.0)
    zeros_so_far = Cumsum(casts.cast(is_zero, dtypes.int32), axis, reverse=call.attrs["reverse"])
    is_first = is_zero & comparison.Equal(zeros_so_far, 1)
    without_first = Cumprod(comparison.SelectV2(is_first, 1.0, x), axis, **call.attrs)
    divided = _sum_backward(call, grad * casts.conj(call.outputs[0])) / comparison.SelectV2(is_zero, 1.0, x)
    return [comparison.SelectV2(is_first, _sum_backward(call, grad * without_first), divided), None]


@CumulativeLogsumexp.composite
def _cumulative_logsumexp_body(x: Tensor, axis: Tensor, exclusive: bool, reverse: bool) -> Tensor:
    along = require_value(axis) % require_rank(x)
    length = shapes.dims(x)[along]
    if isinstance(length, Tensor):
        raise NotKnown("The length of the scanned axis must be known.")

    def part(tensor: Tensor, start: int | None, stop: int | None) -> Tensor:
        return tensor[(slice(None),) * along + (slice(start, stop),)]

    total = casts.widen(joining.reverse(x, [along]) if reverse else x)
    reach = 1  # each round doubles how far back an element has looked
    while reach < length:
        pairs = joining.stack([part(total, reach, None), part(total, None, -reach)])
        total = joining.concat([part(total, None, reach), reductions.reduce_logsumexp(pairs, 0)], along)
        reach *= 2
    if exclusive:
        nothing = creation.zeros_like(part(total, None, 1)) - math.inf
        total = joining.concat([nothing, part(total, None, -1)], along)
    return casts.cast(joining.reverse(total, [along]) if reverse else total, x.dtype)


def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Running sums. `exclusive` leaves each element out of its own, and `reverse` starts from the end."""
    return Cumsum(x, axis, exclusive=bool(exclusive), reverse=bool(reverse), name=name)


def cumprod(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """Running products, with the options of `cumsum`."""
    return Cumprod(x, axis, exclusive=bool(exclusive), reverse=bool(reverse), name=name)


def cumulative_logsumexp(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """`log(cumsum(exp(x)))`, without overflow."""
    return CumulativeLogsumexp(x, axis, exclusive=bool(exclusive), reverse=bool(reverse), name=name)
