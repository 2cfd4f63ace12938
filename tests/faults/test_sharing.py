"""What is shared with NumPy, or with a forked child."""

import contextlib
import threading

import numpy as np
import pytest
import tensorflow as tf

from children import assert_none_fail

Dataset = tf.data.Dataset


def reading(dataset):
    return lambda: next(iter(dataset))


def holding(value):
    return lambda: value


# Each takes an array, and gives a function that reads what was taken.
TAKERS = {
    "constant": lambda array: holding(tf.constant(array)),
    "memoryview": lambda array: holding(tf.convert_to_tensor(memoryview(array))),
    "an op's view": lambda array: holding(tf.reshape(array, [-1])),
    "assignment": lambda array: holding(tf.Variable(tf.zeros_like(array)).assign(array)),
    "argument": lambda array: holding(tf.function(lambda x: x)(array)),
    "numpy_function": lambda array: holding(tf.numpy_function(lambda: array, [], tf.float32)),
    "numpy API": lambda array: holding(tf.experimental.numpy.asarray(array)),
    "capture": lambda array: tf.function(lambda: tf.identity(array)).get_concrete_function(),
    "slices": lambda array: reading(Dataset.from_tensor_slices(array)),
}
GIVERS = {
    "numpy": lambda x: x.numpy(),
    "asarray": np.asarray,
    "static value": tf.get_static_value,
    "as_numpy_iterator": lambda x: next(Dataset.from_tensors(x).as_numpy_iterator()),
}


@pytest.mark.parametrize("name", TAKERS)
def test_an_array_that_was_handed_over(name):
    read = TAKERS[name](array := np.ones((300, 300), np.float32))
    array[:] = 7
    np.testing.assert_array_equal(read(), 1)


@pytest.mark.parametrize("name", GIVERS)
def test_an_array_that_was_handed_out(name):
    tensor = tf.constant([1.0, 1.0])
    with contextlib.suppress(ValueError):  # it may be read-only
        GIVERS[name](tensor)[:] = 7
    np.testing.assert_array_equal(tensor, 1)


def test_a_fork_while_another_thread_reads_an_iterator():
    is_reading, may_go_on = threading.Event(), threading.Event()

    def numbers():
        is_reading.set()
        may_go_on.wait()
        yield from range(3)

    iterator = iter(Dataset.from_generator(numbers, output_signature=tf.TensorSpec([], tf.int32)))
    (reader := threading.Thread(target=next, args=[iterator])).start()
    is_reading.wait()

    def read_in_child(_):
        with pytest.raises(tf.errors.FailedPreconditionError, match="forked"):
            next(iterator)

    try:
        assert_none_fail(read_in_child, [0], seconds=1)
    finally:
        may_go_on.set()
        reader.join()
    assert next(iterator) == 1
