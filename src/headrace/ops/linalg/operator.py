"""tf.linalg.LinearOperator: a batch of matrices that is known by what it does."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType, as_dtype
from headrace.core.module import Module
from headrace.core.shape import Dimension, TensorShape
from headrace.core.tensor import Tensor
from headrace.core.variable import Variable
from headrace.ops import assertions, casts, creation, diagonals, reductions, shapes
from headrace.ops.linalg import decompositions, determinants, solvers

Hint = bool | None


def kept(value: Any, dtype: DType | None = None) -> Any:
    """A variable itself, to be read at each use. Anything else as a tensor."""
    return value if isinstance(value, Variable) else convert_to_tensor(value, dtype)


def oriented(x: Tensor, adjoint: bool) -> Tensor:
    """`x` or its adjoint."""
    return diagonals.adjoint(x) if adjoint else x


def agreed_hint(name: str, given: Hint, implied: Hint) -> Hint:
    """What is known of a property, from the user's hint and from the operator's structure."""
    if None not in (given, implied) and given != implied:
        raise ValueError(f"`{name}` cannot be {given}: for this operator it is {implied}.")
    return implied if given is None else given


class LinearOperator(Module):
    """A batch of matrices. A subclass defines `_shape` and `_matmul`, and whatever else it can do quickly.

    All other methods fall back on the dense matrix. The `is_*` hints are promises, and are not checked.
    """

    def __init__(
        self,
        dtype: Any,
        graph_parents: Any = None,
        is_non_singular: Hint = None,
        is_self_adjoint: Hint = None,
        is_positive_definite: Hint = None,
        is_square: Hint = None,
        name: str | None = None,
        parameters: Any = None,
    ) -> None:
        super().__init__()
        if graph_parents:
            raise ValueError("`graph_parents` is obsolete. Keep tensors as attributes of the operator.")
        self._name, self._dtype = name or type(self).__name__, None if dtype is None else as_dtype(dtype)
        self._is_self_adjoint, self._is_positive_definite = is_self_adjoint, is_positive_definite
        self._is_non_singular = agreed_hint("is_non_singular", is_non_singular, is_positive_definite or None)
        self._is_square = agreed_hint(
            "is_square", is_square, self._is_non_singular or is_self_adjoint or None
        )
        self._parameters = None if parameters is None else tuple(dict(parameters).items())

    @property
    def dtype(self) -> Any:
        """The dtype of the matrices."""
        return self._dtype

    @property
    def parameters(self) -> dict[str, Any]:
        """What a subclass gave as `parameters`."""
        if self._parameters is None:
            raise NotImplementedError(f"{type(self).__name__} keeps no `parameters`. Read its properties.")
        return dict(self._parameters)

    @property
    def is_non_singular(self) -> Hint:
        """The hint, or None if it is not known."""
        return self._is_non_singular

    @property
    def is_self_adjoint(self) -> Hint:
        """The hint, or None if it is not known."""
        return self._is_self_adjoint

    @property
    def is_positive_definite(self) -> Hint:
        """The hint, or None if it is not known."""
        return self._is_positive_definite

    @property
    def is_square(self) -> Hint:
        """Whether rows and columns are equally many, or None if it is not known."""
        rows, columns = self.shape[-2], self.shape[-1]
        return agreed_hint("is_square", self._is_square, None if None in (rows, columns) else rows == columns)

    @property
    def shape(self) -> TensorShape:
        """The static shape of the dense matrices."""
        return self._shape()

    @property
    def batch_shape(self) -> TensorShape:
        """The static shape without the last two axes."""
        return self.shape[:-2]

    @property
    def tensor_rank(self) -> int | None:
        """The static rank of the dense matrices."""
        return self.shape.rank

    @property
    def range_dimension(self) -> Dimension:
        """The static number of rows."""
        return Dimension(self.shape[-2])

    @property
    def domain_dimension(self) -> Dimension:
        """The static number of columns."""
        return Dimension(self.shape[-1])

    def shape_tensor(self, name: str = "shape_tensor") -> Tensor:
        """`shape` as a tensor."""
        shape = self.shape
        return convert_to_tensor(shape.as_list() if shape.is_fully_defined() else self._shape_tensor())

    def batch_shape_tensor(self, name: str = "batch_shape_tensor") -> Tensor:
        """`batch_shape` as a tensor."""
        return self.shape_tensor()[:-2]

    def tensor_rank_tensor(self, name: str = "tensor_rank_tensor") -> Tensor:
        """`tensor_rank` as a tensor."""
        return shapes.size(self.shape_tensor(), name=name)

    def range_dimension_tensor(self, name: str = "range_dimension_tensor") -> Tensor:
        """`range_dimension` as a tensor."""
        return self.shape_tensor()[-2]

    def domain_dimension_tensor(self, name: str = "domain_dimension_tensor") -> Tensor:
        """`domain_dimension` as a tensor."""
        return self.shape_tensor()[-1]

    def matmul(self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "matmul") -> Any:
        """The product with matrices, or with another operator. Either side may be taken as its adjoint."""
        if isinstance(x, LinearOperator):
            factors = [self.H if adjoint else self, x.H if adjoint_arg else x]
            return _derived().LinearOperatorComposition(factors)
        x = self._operand(x, -2 if adjoint else -1, adjoint_arg)
        return self._matmul(x, adjoint=adjoint, adjoint_arg=adjoint_arg)

    def __matmul__(self, other: Any) -> Any:
        return self.matmul(other)

    def matvec(self, x: Any, adjoint: bool = False, name: str = "matvec") -> Tensor:
        """The product with vectors."""
        return self.matmul(convert_to_tensor(x)[..., None], adjoint)[..., 0]

    def solve(self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False, name: str = "solve") -> Any:
        """The x with `self @ x == rhs`. Either the operator or `rhs` may be taken as its adjoint."""
        self._require_square("solve")
        if self.is_non_singular is False:
            raise NotImplementedError("An operator that is declared singular cannot solve.")
        if isinstance(rhs, LinearOperator):
            return self.inverse().matmul(rhs, adjoint, adjoint_arg)
        return self._solve(self._operand(rhs, -1, adjoint_arg), adjoint=adjoint, adjoint_arg=adjoint_arg)

    def solvevec(self, rhs: Any, adjoint: bool = False, name: str = "solve") -> Tensor:
        """`solve` for vectors."""
        return self.solve(convert_to_tensor(rhs)[..., None], adjoint)[..., 0]

    def determinant(self, name: str = "det") -> Tensor:
        """The determinant of each matrix."""
        self._require_square("determinant")
        return self._determinant()

    def log_abs_determinant(self, name: str = "log_abs_det") -> Tensor:
        """The logarithm of each determinant's magnitude."""
        self._require_square("log_abs_determinant")
        return self._log_abs_determinant()

    def to_dense(self, name: str = "to_dense") -> Tensor:
        """The matrices as a tensor."""
        return self._to_dense()

    def diag_part(self, name: str = "diag_part") -> Tensor:
        """The diagonal of each matrix."""
        return self._diag_part()

    def trace(self, name: str = "trace") -> Tensor:
        """The sum of each diagonal."""
        return reductions.reduce_sum(self.diag_part(), -1, name=name)

    def add_to_tensor(self, x: Any, name: str = "add_to_tensor") -> Tensor:
        """The dense matrices plus `x`."""
        return self.to_dense() + x

    def eigvals(self, name: str = "eigvals") -> Tensor:
        """The eigenvalues of a self-adjoint operator, in no promised order."""
        if not self.is_self_adjoint:
            raise NotImplementedError("`eigvals` needs an operator made with is_self_adjoint=True.")
        return self._eigvals()

    def cond(self, name: str = "cond") -> Tensor:
        """The ratio of the largest singular value to the smallest."""
        values = decompositions.svd(self.to_dense(), compute_uv=False)
        return values[..., 0] / values[..., -1]

    def adjoint(self, name: str = "adjoint") -> LinearOperator:
        """The operator of the conjugate transposes."""
        return self if self.is_self_adjoint else _derived().LinearOperatorAdjoint(self)

    H = property(adjoint)

    def inverse(self, name: str = "inverse") -> LinearOperator:
        """The operator that undoes this one."""
        if self.is_square is False or self.is_non_singular is False:
            raise ValueError("Only a square, non-singular operator has an inverse.")
        return _derived().LinearOperatorInversion(self)

    def cholesky(self, name: str = "cholesky") -> LinearOperator:
        """The Cholesky factor, as an operator."""
        if not self._is_cholesky_safe():
            raise ValueError("`cholesky` needs is_self_adjoint=True and is_positive_definite=True.")
        return self._linop_cholesky()

    def assert_non_singular(self, name: str = "assert_non_singular") -> Any:
        """Fails if a matrix is singular to working precision."""
        limit = 1 / float(np.finfo(self.dtype.numpy).eps)
        condition = self.cond() * casts.cast(
            reductions.reduce_max(self.shape_tensor()[-2:]), self.dtype.real_dtype
        )
        return assertions.assert_less(condition, limit, message="The operator is singular.", name=name)

    def assert_positive_definite(self, name: str = "assert_positive_definite") -> Any:
        """Fails unless the real part of `x^H A x` is positive for every x but 0."""
        dense = self.to_dense()
        values = casts.real(decompositions.eigvalsh(dense + diagonals.adjoint(dense)))
        return assertions.assert_positive(values, message="The operator is not positive definite.", name=name)

    def assert_self_adjoint(self, name: str = "assert_self_adjoint") -> Any:
        """Fails unless each matrix equals its adjoint exactly."""
        dense, message = self.to_dense(), "The operator is not self-adjoint."
        return assertions.assert_equal(dense, diagonals.adjoint(dense), message=message, name=name)

    def _operand(self, value: Any, axis: int, is_adjoint: bool) -> Tensor:
        x = convert_to_tensor(value)
        if x.dtype is not self.dtype:
            raise TypeError(
                f"The operator is {self.dtype.name}, but its operand {x.dtype.name}. Use tf.cast."
            )
        sizes = self.shape[axis], x.shape.with_rank_at_least(2)[-1 if is_adjoint else -2]
        if None not in sizes and sizes[0] != sizes[1]:
            raise ValueError(f"An operator of shape {self.shape} does not fit an operand of shape {x.shape}.")
        return x

    def _require_square(self, method: str) -> None:
        if self.is_square is False:
            raise NotImplementedError(f"`{method}` needs a square operator, not one of shape {self.shape}.")

    def _is_cholesky_safe(self) -> bool:
        return bool(self.is_self_adjoint and self.is_positive_definite)

    def _shape(self) -> TensorShape:
        raise NotImplementedError(f"{type(self).__name__} must define `_shape`.")

    def _shape_tensor(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define `_shape_tensor`: its shape is dynamic.")

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define `_matmul`.")

    def _to_dense(self) -> Tensor:
        columns, batch = self.domain_dimension_tensor(), self.batch_shape_tensor()
        return shapes.ensure_shape(self.matmul(creation.eye(columns, None, batch, self.dtype)), self.shape)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        dense, rhs = self.to_dense(), oriented(rhs, adjoint_arg)
        if self._is_cholesky_safe():
            return solvers.cholesky_solve(solvers.cholesky(dense), rhs)
        batch = creation.zeros_like(dense[..., :1, :1]) + creation.zeros_like(rhs[..., :1, :1])
        return solvers.solve(dense + batch, rhs + batch, adjoint)

    def _determinant(self) -> Tensor:
        return determinants.det(self.to_dense())

    def _log_abs_determinant(self) -> Tensor:
        return determinants.slogdet(self.to_dense())[1]

    def _diag_part(self) -> Tensor:
        return diagonals.diag_part(self.to_dense())

    def _eigvals(self) -> Tensor:
        return decompositions.eigvalsh(self.to_dense())

    def _linop_cholesky(self) -> LinearOperator:
        factor = solvers.cholesky(self.to_dense())
        return _derived().LinearOperatorLowerTriangular(factor, is_non_singular=True, is_self_adjoint=False)


def _derived() -> Any:
    """The module of the subclasses, which imports this one."""
    from headrace.ops.linalg import operator_kinds

    return operator_kinds
