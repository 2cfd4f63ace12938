"""Beyond the records: accuracy, lean gradients, sparse values, and where we differ from TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from oracle import same_as_tensorflow

nan, inf = np.nan, np.inf


@pytest.fixture(params=["eager", "compiled"])
def run(request, monkeypatch):
    """Calls a function on arrays, and gives its result as an array."""
    monkeypatch.setenv("HEADRACE_COMPILE", "always")

    def call(function, *arrays):
        if request.param == "compiled":
            function = tf.function(lambda *xs, inner=function: inner(*xs), autograph=False)
        return np.asarray(function(*map(tf.constant, arrays)))

    return call


def derivative(function):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.reduce_sum(function(x))
        return tape.gradient(y, x)

    return gradient


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (tf.math.cumprod, [4, 0, 5], [1, 24, 0]),
        (tf.math.cumprod, [0, 3, 0], [4, 0, 0]),
        (lambda x: tf.math.cumprod(x, exclusive=True, reverse=True), [4, 0, 5], [0, 5, 1]),
        (derivative(tf.math.cumprod), [4, 0, 5], [6, 10, 4]),
        (derivative(tf.reduce_prod), [0, 0, 5], [5, 5, 0]),
        (lambda x: x**0, [0, 2], [0, 0]),
        (lambda x: tf.math.xdivy(x, 2.0), [0, 1], [0.5, 0.5]),
        (lambda x: tf.norm(x) ** 2, [0, 0], [0, 0]),
    ],
)
def test_gradients_at_zeros(run, function, x, expected):
    np.testing.assert_allclose(run(derivative(function), np.float32(x)), expected)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (tf.reduce_mean, np.full(70000, 1.5, np.float16), 1.5),
        (lambda x: tf.reduce_mean(x, 0), np.full((300_000, 2), 0.1, np.float32), 0.1),
        (lambda x: tf.add_n(tf.unstack(x)), np.float16([2048] + [1] * 24), 2072),
        (lambda x: tf.cumsum(x)[-1], np.ones(4096, np.float16), 4096),
        (
            lambda x: tf.math.unsorted_segment_mean(x, tf.zeros_like(x, tf.int32), 1),
            np.full(300_000, 0.1, np.float32),
            0.1,
        ),
        (
            lambda x: tf.math.segment_mean(x, tf.zeros([300_000], tf.int32)),
            np.full((300_000, 2), 0.1, np.float32),
            0.1,
        ),
        (tf.reduce_mean, np.int32([2**31 - 1] * 3), 2**31 - 1),
    ],
)
def test_long_sums_do_not_drift(run, function, x, expected):
    np.testing.assert_allclose(run(function, x), expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", [tf.uint8, tf.int32, tf.int64, tf.uint64])
def test_floats_saturate_as_integers(run, dtype):
    result = run(lambda x: tf.cast(x, dtype), np.float32([nan, 1e30, -1e30, inf, 2.9]))
    assert result.tolist() == [0, dtype.max, dtype.min, dtype.max, 2]


@pytest.mark.parametrize("divide", [tf.truncatediv, tf.truncatemod])
def test_truncating_by_zero_is_refused(run, divide):
    with pytest.raises(tf.errors.InvalidArgumentError, match="zero"):
        run(divide, np.int32([7]), np.int32([0]))


@pytest.mark.parametrize("length", [9, 200])
def test_sorting_is_stable_and_puts_nan_last(run, length):
    x = np.random.default_rng(0).choice(np.float32([nan, inf, -inf, 0, 1, 2]), (3, length))
    np.testing.assert_array_equal(run(tf.sort, x), np.sort(x))
    np.testing.assert_array_equal(run(tf.argsort, x), np.argsort(x, kind="stable"))
    largest_first = np.argsort(-np.nan_to_num(x, nan=9, posinf=8), kind="stable")
    np.testing.assert_array_equal(run(lambda x: tf.math.top_k(x, 2).indices, x), largest_first[:, :2])


def gradient_ops(function, *shapes):
    def backward(*xs):
        with tf.GradientTape() as tape:
            tape.watch(xs)
            y = function(*xs)
        return tape.gradient(y, xs)

    graph = tf.function(backward, autograph=False).get_concrete_function(*map(tf.TensorSpec, shapes)).graph
    return [node.type for node in graph.get_operations()]


def test_gradients_of_static_shapes_are_lean():
    ops = gradient_ops(lambda x, w, b: tf.reduce_mean((x @ w + b) ** 2), (8, 3), (3, 4), (4,))
    assert not {"Shape", "Reshape", "BroadcastGradientArgs", "Log", "SelectV2", "Transpose"} & set(ops)
    assert ops.index("RealDiv") < ops.index("BroadcastTo")


def test_a_bias_needs_no_run_time_axes_under_an_unknown_batch():
    assert "BroadcastGradientArgs" not in gradient_ops(lambda x, b: x * 2.0 + b, (None, 4), (4,))


@same_as_tensorflow
def test_gradients_find_broadcasting_at_run_time(tf):
    def gradients(x, y):
        with tf.GradientTape() as tape:
            tape.watch([x, y])
            z = tf.reduce_mean(x * y, -1) + tf.reduce_prod(x - y, -1) + tf.reduce_max(x / y, -1)
        return tape.gradient(z, [x, y])

    values = np.float32([[1, 2, 3], [4, 6, 5]])
    return [
        tf.function(gradients, input_signature=[tf.TensorSpec(shape)] * 2)(x, y)
        for shape in ([None, None], None)
        for x, y in [(values, values[:1] + 7), (values[:, :1], values + 7), (values, values + 7)]
    ]


@same_as_tensorflow
def test_indexed_slices_stay_sparse(tf):
    rows = tf.IndexedSlices(tf.constant([[3.0, 4.0], [1.0, -2.0]]), tf.constant([2, 0]), tf.constant([3, 2]))
    results = [
        tf.cast(rows, tf.float64),
        tf.scalar_mul(2.0, rows),
        tf.clip_by_value(rows, 0.0, 2.0),
        tf.clip_by_norm(rows, 1.0),
        tf.clip_by_global_norm([rows, tf.ones(2)], 1.0)[0][0],
    ]
    return [(r.values, r.indices, r.dense_shape) for r in results], tf.add_n([rows, tf.ones([3, 2])])


@same_as_tensorflow
def test_variables_and_plain_values_are_operands(tf):
    v = tf.Variable([[1.0, 2.0], [3.0, 4.0]])
    return [
        [v + 1, 1 - v, v / 2, v @ v, -v, abs(v), v > 2, v == 2, tf.reduce_sum(v), tf.cast(v, tf.int32)],
        [tf.add_n([v, v]), tf.einsum("ii", v), tf.norm(v), tf.add("a", "b"), tf.sqrt(4.0), tf.argmax([1, 3])],
        [tf.constant(1) == None, tf.constant(1) != None],  # noqa: E711
    ]


def test_a_confusion_matrix_of_one_hot_rows_is_refused():
    with pytest.raises(ValueError, match="argmax"):
        tf.math.confusion_matrix(tf.eye(3), tf.eye(3))
