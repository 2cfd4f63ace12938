import inspect
import sys

import tensorflow as tf

from commands import run
from oracle import same_as_tensorflow


@same_as_tensorflow
def test_a_constant_of_a_watched_tensor_keeps_its_gradient(tf):
    v = tf.Variable([1.0])
    with tf.GradientTape() as tape:
        y = tf.constant(v * 3)
    return tape.gradient(y, v)


def test_classes_show_their_parameters():
    assert list(inspect.signature(tf.TensorArray).parameters)[:2] == ["dtype", "size"]
    assert tf.errors.OpError(None, None, "", error_code=tf.errors.ABORTED).error_code == tf.errors.ABORTED


def test_names_that_load_on_first_use_are_listed_before_it():
    code = "import tensorflow as tf; assert {'Graph', 'SparseTensor', 'as_string', 'image'} <= set(dir(tf))"
    assert run([sys.executable, "-c", code]).status == 0
