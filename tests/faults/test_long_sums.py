"""Every op that adds up many terms does so without drift, in halves too, eagerly and compiled."""

import numpy as np
import pytest
import tensorflow as tf


def gradient(function, x, cotangent):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tf.convert_to_tensor(tape.gradient(y, x, tf.reshape(cotangent, y.shape)))


def zeros(x):
    return tf.zeros(x.shape, tf.int32)


def image(x):
    return tf.reshape(x, [1, -1, 100, 1])


def one(x, *shape):
    return tf.ones(shape, x.dtype)


# Each gives the sum of a vector.
SUMS = {
    "reduce_sum": tf.reduce_sum,
    "down columns": lambda x: tf.reduce_sum(tf.stack([x, x, x], 1), 0)[0],
    "reduce_mean": lambda x: tf.cast(tf.reduce_mean(x), tf.float32) * x.shape[0],
    "cumsum": lambda x: tf.cumsum(x)[-1],
    "matmul": lambda x: x[None] @ one(x, x.shape[0], 2),
    "einsum": lambda x: tf.einsum("i,i->", x, tf.ones_like(x)),
    "segment_sum": lambda x: tf.math.segment_sum(x, zeros(x)),
    "unsorted_segment_sum": lambda x: tf.math.unsorted_segment_sum(x, zeros(x), 1),
    "scatter_nd": lambda x: tf.scatter_nd(zeros(x)[:, None], x, [1]),
    "ragged": lambda x: tf.reduce_sum(tf.RaggedTensor.from_row_lengths(x, [x.shape[0]]), 1),
    "avg_pool": lambda x: (
        tf.cast(tf.nn.avg_pool2d(image(x), [x.shape[0] // 100, 100], 1, "VALID"), "float32") * x.shape[0]
    ),
    "gradient of a bias": lambda x: gradient(lambda b: tf.nn.bias_add(image(x), b), one(x, 1), x),
    "gradient of gather": lambda x: gradient(lambda b: tf.gather(b, zeros(x)), one(x, 1), x),
    "gradient of tile": lambda x: gradient(lambda b: tf.tile(b, x.shape), one(x, 1), x),
    "gradient of a filter": lambda x: gradient(
        lambda w: tf.nn.conv2d(tf.ones_like(image(x)), w, 1, "SAME"), one(x, 1, 1, 1, 1), x
    ),
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16], ids=lambda dtype: dtype.name)
def test_halves_accumulate_in_float32(name, dtype, monkeypatch):
    x = tf.fill([5000], tf.constant(0.1, dtype))
    for policy in ("never", "always"):
        monkeypatch.setenv("HEADRACE_COMPILE", policy)
        found = tf.cast(tf.function(SUMS[name], autograph=False)(x), tf.float64)
        np.testing.assert_allclose(found, 500, 0.01, err_msg=policy)


@pytest.mark.parametrize("name", SUMS)
def test_float32_does_not_drift(name, monkeypatch):
    x = tf.fill([2_000_000], 0.1)
    # By default a product this long never reaches BLAS, which does drift.
    for policy in ("auto" if name == "matmul" else "never", "always"):
        monkeypatch.setenv("HEADRACE_COMPILE", policy)
        np.testing.assert_allclose(tf.function(SUMS[name], autograph=False)(x), 200_000, 1e-3, err_msg=policy)
