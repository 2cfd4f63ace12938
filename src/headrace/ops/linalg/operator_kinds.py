"""The common linear operators: dense, triangular, diagonal, and those made of other operators."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import INEXACT, as_dtype, float32, int32
from headrace.core.shape import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import (
    arithmetic,
    assertions,
    casts,
    creation,
    diagonals,
    joining,
    matmul,
    reductions,
    shapes,
    unary,
)
from headrace.ops.linalg import matrices, solvers
from headrace.ops.linalg.operator import Hint, LinearOperator, agreed_hint, kept, oriented


def _kept_floats(value: Any, rank: int, name: str) -> Any:
    x = kept(value)
    if x.dtype not in INEXACT:
        raise TypeError(f"`{name}` must hold floats or complex numbers, not {x.dtype.name}.")
    if x.shape.rank is not None and x.shape.rank < rank:
        raise ValueError(f"`{name}` needs at least {rank} axes, but has shape {x.shape}.")
    return x


class LinearOperatorFullMatrix(LinearOperator):
    """The operator of a dense matrix."""

    def __init__(
        self,
        matrix: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorFullMatrix",
    ) -> None:
        self._matrix = _kept_floats(matrix, 2, "matrix")
        super().__init__(
            self._matrix.dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, is_square, name
        )

    @property
    def matrix(self) -> Any:
        """What the operator was made from."""
        return self._matrix

    def _shape(self) -> TensorShape:
        return self._matrix.shape

    def _shape_tensor(self) -> Tensor:
        return shapes.shape(self._matrix)

    def _to_dense(self) -> Tensor:
        return convert_to_tensor(self._matrix)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return matmul.matmul(self.to_dense(), x, adjoint_a=adjoint, adjoint_b=adjoint_arg)


class _Triangular(LinearOperator):
    """An operator whose eigenvalues are on its diagonal."""

    def _determinant(self) -> Tensor:
        return reductions.reduce_prod(self.diag_part(), -1)

    def _log_abs_determinant(self) -> Tensor:
        return reductions.reduce_sum(unary.log(unary.abs(self.diag_part())), -1)

    def _eigvals(self) -> Tensor:
        return self.diag_part()


class LinearOperatorLowerTriangular(_Triangular):
    """The operator of a square matrix's lower triangle."""

    def __init__(
        self,
        tril: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorLowerTriangular",
    ) -> None:
        self._tril, is_square = _kept_floats(tril, 2, "tril"), agreed_hint("is_square", is_square, True)
        super().__init__(
            self._tril.dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, is_square, name
        )

    @property
    def tril(self) -> Any:
        """What the operator was made from."""
        return self._tril

    def _shape(self) -> TensorShape:
        return self._tril.shape

    def _shape_tensor(self) -> Tensor:
        return shapes.shape(self._tril)

    def _to_dense(self) -> Tensor:
        return matrices.lower_part(self._tril)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return matmul.matmul(self.to_dense(), x, adjoint_a=adjoint, adjoint_b=adjoint_arg)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return solvers.triangular_solve(self._tril, oriented(rhs, adjoint_arg), adjoint=adjoint)


class _Diagonal(_Triangular):
    """An operator given by its `_diag_part`."""

    def _shape(self) -> TensorShape:
        shape = self.diag_part().shape
        return shape.concatenate(shape[-1:])

    def _shape_tensor(self) -> Tensor:
        shape = shapes.shape(self.diag_part())
        return joining.concat([shape, shape[-1:]], 0)

    def _to_dense(self) -> Tensor:
        return diagonals.diag(self.diag_part())

    def _log_abs_determinant(self) -> Tensor:
        return casts.cast(super()._log_abs_determinant(), self.dtype)

    def _column(self, adjoint: bool) -> Tensor:
        return (casts.conj(self.diag_part()) if adjoint else self.diag_part())[..., None]

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._column(adjoint) * oriented(x, adjoint_arg)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return oriented(rhs, adjoint_arg) / self._column(adjoint)

    def _linop_cholesky(self) -> LinearOperator:
        return LinearOperatorDiag(unary.sqrt(self.diag_part()), True, True, True)


class LinearOperatorDiag(_Diagonal):
    """The operator of a diagonal matrix."""

    def __init__(
        self,
        diag: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str = "LinearOperatorDiag",
    ) -> None:
        self._diag, is_square = _kept_floats(diag, 1, "diag"), agreed_hint("is_square", is_square, True)
        is_self_adjoint = agreed_hint(
            "is_self_adjoint", is_self_adjoint, self._diag.dtype.is_floating or None
        )
        super().__init__(
            self._diag.dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, is_square, name
        )

    @property
    def diag(self) -> Any:
        """What the operator was made from."""
        return self._diag

    def _diag_part(self) -> Tensor:
        return convert_to_tensor(self._diag)


def _order(num_rows: Any, assert_proper_shapes: bool) -> Tensor:
    order = convert_to_tensor(num_rows)
    if not order.dtype.is_integer:
        raise TypeError(f"`num_rows` must be an integer, not {order.dtype.name}.")
    order.shape.assert_has_rank(0)
    if assert_proper_shapes:
        assertions.assert_non_negative(order, message="`num_rows` cannot be negative.")
    return casts.cast(order, int32)


class LinearOperatorScaledIdentity(_Diagonal):
    """The identity times a number, or times each of a batch of them."""

    def __init__(
        self,
        num_rows: Any,
        multiplier: Any,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorScaledIdentity",
    ) -> None:
        self._num_rows, self._multiplier = _order(num_rows, assert_proper_shapes), kept(multiplier)
        dtype, is_square = self._multiplier.dtype, agreed_hint("is_square", is_square, True)
        is_self_adjoint = agreed_hint("is_self_adjoint", is_self_adjoint, dtype.is_floating or None)
        super().__init__(dtype, None, is_non_singular, is_self_adjoint, is_positive_definite, is_square, name)

    @property
    def multiplier(self) -> Any:
        """What the operator was made from."""
        return self._multiplier

    def _diag_part(self) -> Tensor:
        return self._multiplier[..., None] * creation.ones([self._num_rows], self.dtype)


class LinearOperatorIdentity(_Diagonal):
    """The operator that changes nothing, but broadcasts to `batch_shape`."""

    def __init__(
        self,
        num_rows: Any,
        batch_shape: Any = None,
        dtype: Any = None,
        is_non_singular: Hint = True,
        is_self_adjoint: Hint = True,
        is_positive_definite: Hint = True,
        is_square: Hint = True,
        assert_proper_shapes: bool = False,
        name: str = "LinearOperatorIdentity",
    ) -> None:
        if not all((is_non_singular, is_self_adjoint, is_positive_definite, is_square)):
            raise ValueError("The identity is non-singular, self-adjoint, positive definite and square.")
        batch = convert_to_tensor([] if batch_shape is None else batch_shape, int32)
        self._sizes = joining.concat([batch, [_order(num_rows, assert_proper_shapes)]], 0)
        super().__init__(as_dtype(dtype or float32), None, True, True, True, True, name)

    def _diag_part(self) -> Tensor:
        return creation.ones(self._sizes, self.dtype)


class _OfOperator(LinearOperator):
    """An operator made from another, whose hints it shares."""

    def __init__(
        self,
        operator: LinearOperator,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        self._operator = operator
        super().__init__(
            operator.dtype,
            is_non_singular=agreed_hint("is_non_singular", is_non_singular, operator.is_non_singular),
            is_self_adjoint=agreed_hint("is_self_adjoint", is_self_adjoint, operator.is_self_adjoint),
            is_positive_definite=agreed_hint(
                "is_positive_definite", is_positive_definite, operator.is_positive_definite
            ),
            is_square=agreed_hint("is_square", is_square, operator.is_square),
            name=name,
        )

    @property
    def operator(self) -> LinearOperator:
        """What the operator was made from."""
        return self._operator

    def _shape(self) -> TensorShape:
        shape = self._operator.shape
        return shape[:-2].concatenate([shape[-1], shape[-2]])

    def _shape_tensor(self) -> Tensor:
        shape = self._operator.shape_tensor()
        return joining.concat([shape[:-2], shape[-1:], shape[-2:-1]], 0)


class LinearOperatorAdjoint(_OfOperator):
    """The adjoint of an operator."""

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._operator.matmul(x, not adjoint, adjoint_arg)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._operator.solve(rhs, not adjoint, adjoint_arg)

    def _determinant(self) -> Tensor:
        return casts.conj(self._operator.determinant())

    def _log_abs_determinant(self) -> Tensor:
        return self._operator.log_abs_determinant()


class LinearOperatorInversion(_OfOperator):
    """The inverse of an operator."""

    @property
    def is_non_singular(self) -> Hint:
        """Always true."""
        return True

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._operator.solve(x, adjoint, adjoint_arg)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._operator.matmul(rhs, adjoint, adjoint_arg)

    def _determinant(self) -> Tensor:
        return 1.0 / self._operator.determinant()

    def _log_abs_determinant(self) -> Tensor:
        return -self._operator.log_abs_determinant()


class LinearOperatorComposition(LinearOperator):
    """The product of operators, of which the last acts first."""

    def __init__(
        self,
        operators: Sequence[LinearOperator],
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
    ) -> None:
        self._operators = tuple(operators)
        if not self._operators:
            raise ValueError("`operators` must hold at least one operator.")
        dtypes = {each.dtype for each in self._operators}
        if len(dtypes) > 1:
            raise TypeError(f"The operators must have one dtype, not {sorted(each.name for each in dtypes)}.")
        implied = all(each.is_non_singular for each in self._operators) or None
        is_non_singular = agreed_hint("is_non_singular", is_non_singular, implied)
        super().__init__(
            dtypes.pop(), None, is_non_singular, is_self_adjoint, is_positive_definite, is_square, name
        )

    @property
    def operators(self) -> list[LinearOperator]:
        """The factors."""
        return list(self._operators)

    def _shape(self) -> TensorShape:
        for left, right in itertools.pairwise(self._operators):
            left.domain_dimension.assert_is_compatible_with(right.range_dimension)
        batch = functools.reduce(
            shapes.broadcast_static_shape, [each.batch_shape for each in self._operators]
        )
        return batch.concatenate([self._operators[0].shape[-2], self._operators[-1].shape[-1]])

    def _shape_tensor(self) -> Tensor:
        sizes = [each.shape_tensor() for each in self._operators]
        batch = functools.reduce(shapes.broadcast_dynamic_shape, [shape[:-2] for shape in sizes])
        return joining.concat([batch, sizes[0][-2:-1], sizes[-1][-1:]], 0)

    def _has_square_factors(self) -> bool:
        return all(each.is_square for each in self._operators)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        x = oriented(x, adjoint_arg)
        for each in self._operators if adjoint else reversed(self._operators):
            x = each.matmul(x, adjoint)
        return x

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        if not self._has_square_factors():
            return super()._solve(rhs, adjoint, adjoint_arg)
        x = oriented(rhs, adjoint_arg)
        for each in reversed(self._operators) if adjoint else self._operators:
            x = each.solve(x, adjoint)
        return x

    def _log_abs_determinant(self) -> Tensor:
        if not self._has_square_factors():
            return super()._log_abs_determinant()
        return functools.reduce(arithmetic.add, [each.log_abs_determinant() for each in self._operators])
