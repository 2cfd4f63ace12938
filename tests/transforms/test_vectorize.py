"""vectorized_map. Every op record is also vectorized, in tests/ops/test_vectorized_ops.py."""

import numpy as np
import pytest

from oracle import assert_same, outcome, same_as_tensorflow


def numbers(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


@same_as_tensorflow
def test_structures_and_shared_values(tf):
    w = tf.Variable(numbers(2, 3))

    def row(elements):
        a, b = elements["a"], elements["b"]
        return {"y": tf.linalg.matvec(w, a, transpose_a=True) + b, "shared": (w * 2, tf.shape(a), tf.size(a))}

    def run(a):
        return tf.vectorized_map(row, {"a": a, "b": tf.constant([5.0])})

    a = tf.constant(numbers(4, 2))
    return [
        run(a),
        [
            tf.function(run, input_signature=[tf.TensorSpec(shape)])(a)
            for shape in ([4, 2], [None, 2], [None, None])
        ],
        tf.vectorized_map(lambda x: tf.reshape(x, [2, 1]) * 2, tf.zeros([0, 2])),
        outcome(tf.vectorized_map, lambda pair: pair[0] + pair[1], (tf.ones([2]), tf.ones([3]))),
    ]


@same_as_tensorflow(tolerance=1e-4)
def test_per_example_gradients(tf):
    filters, dense = tf.Variable(numbers(2, 2, 2, 4) / 2), tf.Variable(numbers(16, 3) / 4)

    def gradients(example):
        image, label = example
        with tf.GradientTape() as tape:
            hidden = tf.nn.max_pool2d(
                tf.nn.relu(tf.nn.conv2d(image[None], filters, 1, "SAME")), 2, 2, "VALID"
            )
            logits = tf.reshape(hidden, [1, -1]) @ dense
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(label[None], logits)
        return tape.gradient(loss, [filters, dense])

    def run():
        examples = tf.constant(numbers(3, 4, 4, 2)), tf.constant([0, 2, 1])
        with tf.GradientTape() as tape:
            found = tf.vectorized_map(gradients, examples)
            penalty = tf.reduce_sum(found[0] ** 2)
        return found, tape.gradient(penalty, [filters, dense])

    return run(), tf.function(run, autograph=False)()


@same_as_tensorflow
def test_control_flow_and_fallback(tf):
    shared = tf.Variable(True)
    double = tf.function(lambda x: x * 2)

    def power(x):
        return tf.while_loop(lambda y: tf.reduce_sum(tf.abs(y)) < 9, lambda y: [y * 2], [x])[0]

    rows = [
        lambda x: double(x),
        lambda x: tf.cond(shared, lambda: x + 1, lambda: tf.zeros([3])),
        lambda x: tf.cond(x[0] > 0, lambda: x, lambda: -x),
        power,
        lambda x: tf.TensorArray(tf.float32, 2).write(0, x).write(1, x * x).stack(),
        lambda x: tf.unique(x)[1],
    ]
    x = tf.constant(numbers(4, 3))
    return [
        [tf.vectorized_map(row, x) for row in rows],
        [tf.function(lambda x: tf.vectorized_map(row, x), autograph=False)(x) for row in rows],
        outcome(tf.vectorized_map, rows[-1], x, fallback_to_while_loop=False),
    ]


def test_rows_can_index():
    import tensorflow as tf

    x, indices = tf.constant(numbers(3, 4)), tf.constant([3, -1, 0])
    picked = tf.vectorized_map(
        lambda e: (e[0][e[1]], x[e[1] % 3]), (x, indices), fallback_to_while_loop=False
    )
    assert_same(picked, (x.numpy()[range(3), indices], x.numpy()[[0, 2, 0]]))


def test_an_index_cannot_reach_another_row():
    import tensorflow as tf

    data, ids = tf.ones([2, 2]), tf.constant([[0, 2], [0, 1]])
    for row in (lambda e: tf.math.unsorted_segment_sum(*e, 2), lambda e: tf.gather(*e)):
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.vectorized_map(row, (data, ids))


def test_each_row_draws_its_own_random_numbers():
    import tensorflow as tf

    tf.random.set_seed(1)
    generator = tf.random.Generator.from_seed(1)
    draws = [
        lambda x: tf.random.normal([8]),
        lambda x: tf.function(lambda: tf.random.uniform([8], maxval=100, dtype=tf.int32))(),
        lambda x: tf.random.shuffle(tf.range(20)),
        lambda x: tf.random.categorical(tf.zeros([1, 50]), 8)[0],
        lambda x: tf.nn.dropout(tf.ones([40]), 0.5),
        lambda x: generator.normal([8]),
    ]
    for draw in draws:
        assert len(np.unique(tf.vectorized_map(draw, tf.zeros([3])), axis=0)) == 3
