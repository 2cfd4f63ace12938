"""Runs of array kernels between native stretches."""

import numpy as np
import pytest
import tensorflow as tf

import headrace


def positive(x):
    return tf.gather_nd(x, tf.where(x > 0))


def test_twins_run_once_unless_a_branch_hides_one(capsys):
    def twice(x):
        return tf.reduce_sum(positive(x)) * tf.reduce_max(positive(x))

    def apart(x):
        first = tf.cond(x[0] > 0, lambda: tf.reduce_sum(positive(x)), lambda: 1.0)
        return first * tf.reduce_max(positive(x))

    for function, count in (twice, 1), (apart, 2):
        for x in tf.constant([2.0, -1, 3]), tf.constant([-2.0, 4, 3]):
            assert tf.function(function)(x) == function(x)
        headrace.explain(function, x)
        assert capsys.readouterr().out.count("Where") == count


def test_a_failure_in_a_run_names_its_line_and_spoils_nothing():
    total = tf.Variable([0.0, 0.0])

    @tf.function
    def add(x):
        total.assign_add([1.0, 1.0])
        before = tf.gather(total, tf.where([True, x[0] > -9])[:, 0])
        total.assign_add(tf.reshape(positive(x) * 2, [2]))
        return before

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)Reshape.*test_host_steps\.py"):
        add(tf.constant([1.0, 2, 3]))
    before = add(tf.constant([1.0, -2, 3]))
    assert before.numpy().tolist() == [2, 2] and total.numpy().tolist() == [4, 8]


def test_results_take_their_ops_dtype_without_warnings():
    def function(x):
        kept = tf.boolean_mask(x, x != 0)
        return tf.reduce_sum(kept) + 1, 1 / tf.cast(kept - kept, tf.float32)

    x = tf.constant([-100, 0, -111, -100, -111], tf.int8)
    for found, expected in zip(tf.function(function)(x), function(x)):
        np.testing.assert_array_equal(found, expected, strict=True)
