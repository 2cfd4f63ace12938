"""The LinearOperator classes, against TensorFlow's."""

import numpy as np

from oracle import outcome, same_as_tensorflow

RNG = np.random.default_rng(0)
SQUARE, WIDE = RNG.normal(size=(2, 3, 3)) + 3 * np.eye(3), RNG.normal(size=(3, 4))
RHS = RNG.normal(size=(3, 2))


def behaviour(operator):
    rhs = RHS.astype(operator.dtype.as_numpy_dtype)
    return {
        "shape": [operator.shape, operator.shape_tensor(), operator.batch_shape, operator.is_square],
        "dense": [operator.to_dense(), operator.diag_part(), operator.trace(), operator.H.to_dense()],
        "products": [operator @ rhs, operator.matmul(rhs.T, True, True), operator.matvec(rhs[:, 0])],
        "solutions": [operator.solve(rhs), operator.solve(rhs.T, True, True), operator.solvevec(rhs[:, 0])],
        "inverse": operator.inverse().to_dense(),
        "determinants": [operator.determinant(), operator.log_abs_determinant()],
        "wrong size": outcome(operator.matmul, rhs.T),
    }


@same_as_tensorflow
def test_each_kind(tf):
    kinds = tf.linalg
    full, diag = kinds.LinearOperatorFullMatrix(SQUARE), kinds.LinearOperatorDiag(WIDE[:2, :3])
    positive = kinds.LinearOperatorFullMatrix(WIDE @ WIDE.T, is_self_adjoint=True, is_positive_definite=True)
    operators = [
        full,
        diag,
        positive,
        positive.cholesky(),
        kinds.LinearOperatorDiag(WIDE[0, :3] + 1j),
        kinds.LinearOperatorLowerTriangular(SQUARE * (1 + 2j)),
        kinds.LinearOperatorIdentity(3, [2]),
        kinds.LinearOperatorScaledIdentity(3, [2.0, -3.0]),
        kinds.LinearOperatorAdjoint(full),
        kinds.LinearOperatorInversion(full),
        kinds.LinearOperatorComposition([full, positive.inverse(), full.H]),
        full @ diag,
        diag.solve(full),
    ]
    return [behaviour(operator) for operator in operators], positive.eigvals(), full.cond()


@same_as_tensorflow
def test_hints_and_checks(tf):
    full = tf.linalg.LinearOperatorFullMatrix
    return [
        outcome(full, WIDE, is_positive_definite=True, is_non_singular=False),
        outcome(full, [[1]]),
        outcome(full(WIDE).determinant),
        outcome(full(SQUARE).cholesky),
        outcome(full(SQUARE).matmul, np.float32(RHS)),
        outcome(full(SQUARE).assert_self_adjoint),
        outcome(full(np.ones((2, 2))).assert_non_singular),
        outcome(tf.linalg.LinearOperatorDiag([1.0, -1.0]).assert_positive_definite),
    ]


@same_as_tensorflow
def test_variables_are_read_at_each_use_and_subclasses_work(tf):
    class Doubling(tf.linalg.LinearOperator):
        def __init__(self):
            super().__init__(tf.float64)

        def _shape(self):
            return tf.TensorShape([3, 3])

        def _matmul(self, x, adjoint=False, adjoint_arg=False):
            return 2 * (tf.linalg.adjoint(x) if adjoint_arg else x)

    variable = tf.Variable(SQUARE)
    operator = tf.linalg.LinearOperatorLowerTriangular(variable) @ Doubling()

    @tf.function
    def gradient():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(operator.solve(RHS)) + operator.log_abs_determinant()
        return tape.gradient(loss, variable)

    before = gradient()
    variable.assign(SQUARE + 1)
    return before, gradient(), len(tf.linalg.LinearOperatorDiag(variable).trainable_variables)
