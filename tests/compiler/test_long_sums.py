"""Sums that go in blocks: awkward lengths, with whatever is fused into them."""

import numpy as np
import pytest
import tensorflow as tf

LENGTHS = [2, 3, 7, 16, 100, 255, 257, 300, 513, 521, 1024, 1031, 2062, 4099, 9001, 17_011]


def rows_and_columns(x):
    centred = x - tf.reduce_mean(x, 1, keepdims=True) - tf.reduce_max(x, [0, 1])
    return centred, tf.reduce_sum(centred * centred, [1, 2]), tf.reduce_min(x[..., ::2], 1)


def counts(x):
    flags = tf.cast(x > 0, tf.int32)
    return tf.reduce_sum(flags), tf.reduce_any(x > 3.5, [0, 1]), tf.argmax(x, 1), tf.reduce_sum(x[:, :, 0], 1)


def products(x):
    flat = tf.reshape(x, [-1, x.shape[-1]])
    return (
        tf.tanh(tf.matmul(flat, flat, transpose_a=True) / 100),
        tf.matmul(x, x[..., 1:], transpose_a=True),
        tf.einsum("btc,btd->cd", x[:, 1:], x[:, :-1]),
    )


def wide_product(x):
    wide = tf.tile(x[0], [1, 200 // x.shape[-1] + 1])
    return [tf.matmul(wide, wide, transpose_a=True) + 1]


@pytest.mark.parametrize("function", [rows_and_columns, counts, products, wide_product])
@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_lengths_gives_each_its_own_bits(function, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    batch, width = [(3, 20), (2, 5)][seed]
    shared = tf.function(function, input_signature=[tf.TensorSpec([batch, None, width])])
    for length in rng.choice(LENGTHS, 5, replace=False):
        x = rng.standard_normal((batch, length, width), np.float32)
        found, alone = shared(x), tf.function(function)(x)
        with monkeypatch.context() as patch:
            patch.setenv("HEADRACE_COMPILE", "never")
            expected = function(tf.constant(x, tf.float64))
        for ours, first, theirs in zip(found, alone, expected, strict=True):
            np.testing.assert_array_equal(ours, first)
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5 * length**0.5)
