"""The generated arithmetic, at its edges and against exact references."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

FUNCTIONS = {
    "exp": (np.exp, -86, 88), "expm1": (np.expm1, -30, 88), "tanh": (np.tanh, -12, 12),
    "sigmoid": (special.expit, -80, 30), "log": (np.log, 1e-30, 1e30), "log1p": (np.log1p, -0.999, 1e6),
    "erf": (special.erf, -5, 5), "erfc": (special.erfc, -5, 3), "sin": (np.sin, -1e7, 1e7),
    "cos": (np.cos, -1e7, 1e7),
}  # fmt: skip
EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -3.0, 1e3, -1e3, 1e30, -1e30, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_good_to_a_few_places(name, dtype):
    reference, low, high = FUNCTIONS[name]
    magnitudes = np.geomspace(1e-20, max(-low, high), 20_000)
    x = np.concatenate([np.linspace(low, high, 20_001), magnitudes, -magnitudes])
    x = x[(low <= x) & (x <= high)].astype(dtype)
    wanted = reference(x.astype(np.float64))
    error = np.abs(tf.function(getattr(tf.math, name))(x).numpy() - wanted)
    assert (error / np.spacing(np.abs(wanted).astype(dtype))).max() <= (12 if name == "erfc" else 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*FUNCTIONS, "sqrt", "sign", "abs", "rint"])
def test_special_values(name, dtype):
    x, function = np.array(EDGES, dtype), getattr(tf.math, name)
    found, wanted = tf.function(function)(x).numpy(), function(x).numpy()
    np.testing.assert_allclose(found, wanted, 1e-6)
    if name != "sign":
        np.testing.assert_array_equal(np.signbit(found)[wanted == 0], np.signbit(wanted)[wanted == 0])


@pytest.mark.parametrize("name", ["pow", "maximum", "minimum", "floormod", "floordiv", "less", "not_equal"])
def test_pairs_of_special_values(name):
    x, function = np.array(EDGES, np.float32), getattr(tf.math, name)
    np.testing.assert_allclose(tf.function(function)(x, x[:, None]), function(x, x[:, None]), 1e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_integer_edges(dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.min + 1, -1 if limits.min else 3, 1, 7, limits.max], dtype)
    floats = np.array(EDGES, np.float32)

    def edges(x, y, floats):
        shifts = tf.bitwise.left_shift(x, y), tf.bitwise.right_shift(x, y)
        return [x // y, x % y, tf.truncatediv(x, y), *shifts, tf.cast(floats, dtype)]

    arguments = tf.constant(x), tf.constant(x[x != 0][:, None]), tf.constant(floats)
    for found, wanted in zip(tf.function(edges)(*arguments), edges(*arguments), strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_halves_round_after_each_op_and_accumulate_in_float32(dtype):
    x = tf.cast(np.random.default_rng(0).uniform(1, 2, (50, 3000)), dtype)
    found = tf.function(lambda x: (x * x + x, tf.reduce_mean(x, 1)))(x)
    exact = x.numpy()
    np.testing.assert_array_equal(found[0], exact * exact + exact)
    np.testing.assert_allclose(found[1].numpy().astype(float), exact.astype(float).mean(1), 1e-2)


def test_the_users_order_of_operations_survives():
    assert tf.function(lambda x: (x + 1e8) - 1e8)(tf.ones([40])).numpy().tolist() == [0] * 40
    assert (
        tf.function(lambda x: x * 0)(tf.constant([np.inf])).numpy().tobytes()
        == (tf.constant([np.inf]) * 0).numpy().tobytes()
    )


def test_python_keeps_its_denormals():
    tf.function(lambda x: x @ x)(tf.ones([200, 200]))
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (2, 0, 3)])
def test_empty_tensors(shape):
    def work(x):
        matrix = tf.reshape(x, [shape[0], int(np.prod(shape[1:]))])
        joined = tf.concat([x, x], 0), tf.pad(x, [[1, 1]] * len(shape))
        products = tf.matmul(matrix, matrix, transpose_a=True), tf.matmul(matrix, matrix, transpose_b=True)
        return [tf.reduce_sum(x), tf.reduce_max(x, 0), tf.cumsum(x), tf.tanh(x)[::-1], *joined, *products]

    for found, wanted in zip(tf.function(work)(tf.ones(shape)), work(tf.ones(shape)), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.int32, np.uint32])
def test_integer_division_is_exact_beside_multiples(dtype):
    generator, limits = np.random.default_rng(0), np.iinfo(dtype)
    x, y = generator.integers(limits.min, limits.max, (2, 3000), dtype, endpoint=True)
    y = y >> generator.integers(0, limits.bits, 3000, dtype) | 1
    x = np.stack([x, x - x % y, x - x % y - 1])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(tf.function(lambda x, y: [x // y, x % y])(x, y), [x // y, x % y])


def test_a_depthwise_filter_may_be_a_strided_view():
    x, w = (np.random.default_rng(0).normal(size=n).astype("f") for n in ([2, 9, 9, 24], [3, 3, 24, 5]))
    found = tf.function(lambda x, w: tf.nn.depthwise_conv2d(x, w[..., 2:3], [1] * 4, "SAME"))(x, w)
    np.testing.assert_allclose(found, tf.nn.depthwise_conv2d(x, w[..., 2:3], [1] * 4, "SAME"), atol=1e-5)
