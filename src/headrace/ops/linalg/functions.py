"""The exponential, logarithm and square root of square matrices."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import COMPLEX, float32
from headrace.core.op import Call, Op
from headrace.core.tensor import Array, Tensor
from headrace.ops import (
    arithmetic,
    casts,
    comparison,
    control_flow,
    creation,
    diagonals,
    joining,
    reductions,
    shapes,
    unary,
)
from headrace.ops.linalg import matrices, solvers
from headrace.ops.linalg.matrices import LAPACK_TYPES, per_matrix
from headrace.ops.linalg.threads import on_one_thread

MatrixLogarithm = Op("MatrixLogarithm(input: T) -> output: T", T=COMPLEX)
MatrixSquareRoot = Op("MatrixSquareRoot(input: T) -> output: T", T=LAPACK_TYPES)

# A Padé degree, and the 1-norm up to which it is exact to rounding (Higham, 2005).
_SINGLE_PADE, _DOUBLE_PADE = (7, 3.9257), (13, 5.3719)


def _principal(function: Callable[[Array], Array], x: Array) -> Array:
    """`function` of each matrix: NaN where a real matrix has no real result."""

    def one(matrix: Array) -> Any:
        if not np.isfinite(matrix).all():
            return np.nan
        result = function(matrix)
        if result.dtype.kind == matrix.dtype.kind:
            return result
        noise = math.sqrt(np.finfo(matrix.dtype).eps) * len(matrix) * np.abs(result).max()
        return result.real if np.abs(result.imag).max() <= noise else np.nan

    with warnings.catch_warnings(action="ignore"):  # SciPy warns of singular matrices
        return matrices.each_matrix(one, x, x)


MatrixLogarithm.shape(matrices.square_shape)
MatrixLogarithm.kernel(on_one_thread(lambda x: _principal(matrices.scipy_linalg().logm, x)))
MatrixSquareRoot.shape(matrices.square_shape)
MatrixSquareRoot.kernel(on_one_thread(lambda x: _principal(matrices.scipy_linalg().sqrtm, x)))


@MatrixLogarithm.gradient
@MatrixSquareRoot.gradient
def _function_gradient(call: Call, grad: Tensor) -> list[Tensor]:
    """The top right block of f([[A, E], [0, A]]) is the derivative of f at A along E."""
    x, order = diagonals.adjoint(call.inputs[0]), shapes.extent(grad, -1)
    top, bottom = joining.concat([x, grad], -1), joining.concat([creation.zeros_like(x), x], -1)
    return [call.op(joining.concat([top, bottom], -2))[..., :order, order:]]


def logm(input: Any, name: str | None = None) -> Tensor:
    """The principal logarithm of each complex matrix."""
    return MatrixLogarithm(input, name=name)


def sqrtm(input: Any, name: str | None = None) -> Tensor:
    """The principal square root of each matrix: NaN if it is real and has a negative eigenvalue."""
    return MatrixSquareRoot(input, name=name)


def _pade(x: Tensor, degree: int) -> Tensor:
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [matrices.identity_for(x), x @ x]
    while 2 * len(powers) < degree:
        powers.append(powers[-1] @ powers[1])
    even, odd = (
        sum(weight * power for weight, power in zip(weights[start::2], powers, strict=True))
        for start in (0, 1)
    )
    odd = x @ odd
    return solvers.solve(even - odd, even + odd)


def expm(input: Any, name: str | None = None) -> Tensor:
    """The exponential of each matrix, by scaling, a Padé approximant and squaring."""
    given = convert_to_tensor(input)
    x = casts.widen(given)
    if x.dtype not in LAPACK_TYPES:
        raise ValueError(f"expm needs floats or complex numbers, not {x.dtype.name}. Use tf.cast.")
    degree, reach = _SINGLE_PADE if x.dtype.real_dtype is float32 else _DOUBLE_PADE
    norm = reductions.reduce_max(reductions.reduce_sum(unary.abs(shapes.stop_gradient(x)), -2), -1)
    needed = arithmetic.maximum(unary.ceil(unary.log(norm / reach) / math.log(2)), 0.0)
    halvings = per_matrix(comparison.SelectV2(unary.is_finite(needed), needed, 0.0))
    most = reductions.reduce_max(halvings)
    start = _pade(x * casts.cast(0.5**halvings, x.dtype), degree)

    def square(done: Tensor, power: Tensor) -> tuple[Tensor, Tensor]:
        # A finished matrix is kept out of the product, where it could overflow and spoil the gradient.
        active = done < halvings
        factor = comparison.SelectV2(active, power, 0.0)
        return done + 1.0, shapes.ensure_shape(
            comparison.SelectV2(active, factor @ factor, power), start.shape
        )

    _, result = control_flow.while_loop(
        lambda done, _: done < most, square, (creation.zeros([], most.dtype), start)
    )
    return casts.cast(result, given.dtype, name)
