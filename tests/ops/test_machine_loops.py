"""The array kernels that run machine code, at sizes on both sides of where they start to."""

import numpy as np
import pytest

from oracle import same_as_tensorflow


@same_as_tensorflow
def test_long_random_streams(tf):
    tf.random.set_seed(2)
    generator = tf.random.Generator.from_state([-5, -1, 7], "philox")  # the counter carries, and wraps
    logits = np.float32([[0, -np.inf, 2, np.nan], [1, 1, 1, 1]])
    return {
        "uniform": [tf.random.uniform([n], seed=1) for n in (4092, 4096, 4101)],
        "wrapping": generator.uniform_full_int([4200], tf.uint32),
        "truncated": [tf.random.truncated_normal([5001], dtype=t, seed=1) for t in (tf.float32, tf.float64)],
        "shuffled": [tf.random.shuffle(tf.range(n), seed=1) for n in (1024, 1025, 5000)],
        "classes": [tf.random.categorical(logits, n, seed=1) for n in (1, 1, 0, 9)],
    }


@same_as_tensorflow
def test_many_strings(tf):
    generator = np.random.default_rng(0)
    strings = tf.constant(np.array([generator.bytes(n % 70) for n in range(2100)], object).reshape(-1, 2))
    return [
        (tf.strings.to_hash_bucket_fast(each, 2**62 + 1), tf.strings.length(each), tf.fingerprint(each))
        for each in (strings, strings[::-1, 1], strings[:9])
    ]


@same_as_tensorflow
def test_sequences(tf):
    generator = np.random.default_rng(0)
    said, true = generator.integers(0, 3, (2, 40, 9))
    words = np.array(["", "a", "b"])
    return {
        "numbers": tf.edit_distance(tf.sparse.from_dense(said), tf.sparse.from_dense(true), False),
        "words": tf.edit_distance(tf.sparse.from_dense(words[said]), tf.sparse.from_dense(words[true])),
        "fit": list(tf.nn.isotonic_regression(generator.normal(size=(5, 30)))),
    }


def test_a_real_transform_needs_some_points():
    import tensorflow as tf

    with pytest.raises(tf.errors.InvalidArgumentError, match="whole signal"):
        tf.signal.rfft(tf.ones(4), [0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tridiagonal_systems_with_many_right_hand_sides(dtype):
    import tensorflow as tf

    generator = np.random.default_rng(0)
    bands, rhs = generator.normal(size=(3, 40)).astype(dtype), generator.normal(size=(40, 131)).astype(dtype)
    dense = np.diag(bands[0, :-1], 1) + np.diag(bands[1]) + np.diag(bands[2, 1:], -1)
    np.testing.assert_allclose(dense @ tf.linalg.tridiagonal_solve(bands, rhs).numpy(), rhs, atol=1e-3)
    assert np.isnan(tf.linalg.tridiagonal_solve(bands * 0, rhs)).all()


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_large_matrices(dtype):
    import tensorflow as tf

    real, imaginary = np.random.default_rng(0).normal(size=(2, 2, 200, 200))
    x = real + 1j * imaginary if dtype is np.complex128 else real
    positive = x @ x.mT.conj() + np.eye(200)
    np.testing.assert_array_equal(tf.transpose(x, [2, 0, 1]), x.transpose(2, 0, 1))
    np.testing.assert_allclose(tf.linalg.inv(x), np.linalg.inv(x), atol=1e-8)
    np.testing.assert_allclose(tf.linalg.cholesky(np.tril(positive)), np.linalg.cholesky(positive), atol=1e-8)
    with pytest.raises(tf.errors.InvalidArgumentError, match="not invertible"):
        tf.linalg.inv(x * 0)
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.transpose(x, [0, 0, 1])
