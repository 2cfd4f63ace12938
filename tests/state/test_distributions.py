"""Gamma, Poisson, binomial and truncated normal samples."""

import numpy as np

from oracle import outcome, same_as_tensorflow

ALPHAS = [0.05, 0.7, 1.0, 1.5, 40.0]
RATES = [0.0, 0.3, 9.5, 10.0, 800.0]
COUNTS, PROBS = [[0.0], [7.0], [60.0], [5000.0]], [0.0, 0.1, 0.5, 0.8, 1.0]


@same_as_tensorflow
def test_gamma_streams(tf):
    tf.random.set_seed(3)
    traced = tf.function(lambda: tf.random.gamma([4], ALPHAS))
    return {
        "stateless": tf.random.stateless_gamma([50, 5], [1, 2], ALPHAS),
        "rates": tf.random.stateless_gamma([3, 2, 5], [3, 4], ALPHAS, [[1.0], [4.0]], tf.float64),
        "stateful": [tf.random.gamma([6], ALPHAS, 2.0, seed=5) for _ in range(2)],
        "traced": [traced(), traced()],
        "empty": tf.random.gamma([0], ALPHAS),
        "shape must end with alpha's": outcome(tf.random.stateless_gamma, [5, 2], [1, 2], ALPHAS),
    }


@same_as_tensorflow(tolerance=1e-4)
def test_gamma_gradients(tf):
    alpha, beta = tf.constant(ALPHAS), tf.constant([[0.5], [2.0]])
    with tf.GradientTape() as tape:
        tape.watch([alpha, beta])
        total = tf.random.stateless_gamma([9, 2, 5], [1, 2], alpha, beta)
    return tape.gradient(total, [alpha, beta])


@same_as_tensorflow
def test_poisson_streams(tf):
    tf.random.set_seed(3)
    return {
        "stateless": tf.random.stateless_poisson([200, 5], [1, 2], RATES),
        "double": tf.random.stateless_poisson([200, 5], [1, 2], np.float64(RATES), tf.float64),
        "integer rates": tf.random.stateless_poisson([20, 2], [1, 2], [3, 30], tf.int64),
        "stateful": [tf.random.poisson([6], RATES, seed=5) for _ in range(2)],
    }


@same_as_tensorflow
def test_binomial_streams(tf):
    generator = tf.random.Generator.from_seed(8)
    traced = tf.function(lambda: generator.binomial([3, 4, 5], COUNTS, PROBS))
    return {
        "stateless": tf.random.stateless_binomial([100, 4, 5], [1, 2], COUNTS, PROBS),
        "scalars": tf.random.stateless_binomial([7], [1, 2], 30, 0.4, tf.float32),
        "generator": [generator.binomial([2, 4, 5], COUNTS, PROBS), traced(), traced()],
        "state": generator.state.numpy(),
    }


def test_bad_parameters_end():
    import pytest
    import tensorflow as tf

    assert np.isnan(tf.random.stateless_gamma([2], [1, 2], [-1.0, np.nan])).all()
    assert np.isnan(tf.random.stateless_poisson([], [1, 2], np.nan, tf.float32))
    assert np.isnan(tf.random.stateless_binomial([2], [1, 2], [np.inf, 5], [0.3, np.nan], tf.float32)).all()
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large for int32"):
        tf.random.stateless_poisson([], [1, 2], 1e12)
    with pytest.raises(tf.errors.InvalidArgumentError, match="less than"):
        tf.random.stateless_parameterized_truncated_normal([2], [1, 2], minvals=3.0)


def test_truncated_normal_distribution_and_gradient():
    import tensorflow as tf
    from scipy import stats

    def draw(*parameters):
        return tf.random.stateless_parameterized_truncated_normal([2000], [1, 2], *parameters)

    for low, high in [(-2, 2), (0, np.inf), (-np.inf, np.inf), (-np.inf, -30), (50, 50.1)]:
        parameters = [tf.constant(x, tf.float64) for x in (1, 2, 1 + 2 * low, 1 + 2 * high)]
        with tf.GradientTape() as tape:
            tape.watch(parameters)
            samples = draw(*parameters)
        assert stats.kstest(samples.numpy(), stats.truncnorm(low, high, 1, 2).cdf).pvalue > 0.01
        for position, slope in enumerate(tape.gradient(samples, parameters)):
            moved = [x + 1e-6 * (i == position) for i, x in enumerate(parameters)]
            np.testing.assert_allclose(slope, np.sum(draw(*moved) - samples) / 1e-6, rtol=1e-3, atol=1e-3)
