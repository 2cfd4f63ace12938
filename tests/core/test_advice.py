"""Common mistakes raise what TensorFlow raises, and name the fix."""

import re

import pytest

from oracle import outcome, same_as_tensorflow


def appends_in_a_loop(tf):
    @tf.function
    def collect(x):
        found = []
        for _ in tf.range(3):
            found.append(x * 2)
        return tf.stack(found)

    return collect(tf.ones([2]))


def sets_an_item(x):
    x[0] = 1.0


MISTAKES = {
    "tf.TensorArray": appends_in_a_loop,
    "v[index].assign": lambda tf: sets_an_item(tf.Variable([0.0])),
    "tf.tensor_scatter_nd_update": lambda tf: sets_an_item(tf.ones([1])),
    "tf.transpose": lambda tf: tf.ones([2, 2]).T,
    "tf.reduce_mean": lambda tf: tf.ones([2]).mean(),
    "v.assign_add": lambda tf: (tf.Variable(1.0) - 1).assign(2.0),
    "tf.reduce_any": lambda tf: bool(tf.ones([2]) > 0),
    "the int32 one with tf.cast(..., tf.float32)": lambda tf: tf.range(2) + tf.ones([2]),
    "the float64 one with tf.cast(..., tf.float32)": lambda tf: tf.ones([2], "float64") + tf.ones([2]),
    "tf.cast(x, tf.float32)": lambda tf: tf.range(2) * 0.5,
    "gradient": lambda tf: tf.Variable(1.0).assign_sub(None),
    "tf.print": lambda tf: tf.function(lambda x: f"{x:.2f}")(tf.ones([])),
    "tf.py_function": lambda tf: tf.function(lambda x: x.numpy())(tf.ones([])),
    "tf.concat([x, y], axis)": lambda tf: tf.concat(tf.ones([2]), tf.ones([2])),
    "tf.math": lambda tf: tf.log,
    "compat.v1": lambda tf: tf.placeholder,
}


@same_as_tensorflow
def test_classes(tf):
    return {fix: outcome(mistake, tf) for fix, mistake in MISTAKES.items()}


@pytest.mark.parametrize("fix", MISTAKES)
def test_the_message_names_the_fix(fix):
    import tensorflow as tf

    with pytest.raises(Exception, match=re.escape(fix)):
        MISTAKES[fix](tf)


@same_as_tensorflow
def test_round(tf):
    values = [tf.constant(1.256), tf.constant(2.5, tf.float64), tf.constant([1.26, 12.0])]
    return [[round(x), round(x, 1), round(x, -1)] for x in values], round(tf.constant(17))
