"""C functions as steps of a plan."""

import ctypes

import numpy as np
import pytest
import tensorflow as tf

import headrace
from headrace.core import dtypes
from headrace.core.native import Addresses, Data, NativeCall
from headrace.core.op import Op

FLOATS = ctypes.POINTER(ctypes.c_float)


@ctypes.CFUNCTYPE(ctypes.c_int, FLOATS, ctypes.POINTER(FLOATS), ctypes.c_int64)
def mirror(source, targets, count):
    for at in range(count):  # wrong if the input shared its memory with an output
        targets[0][at], targets[1][at] = source[count - 1 - at], -source[at]
    return 7 * (source[0] < 0)


Mirror = Op("_TestMirror(x: T) -> mirrored: T, negated: T", T=frozenset({dtypes.float32}))
Mirror.shape(lambda x: [x._shape, x._shape])
Mirror.native(
    lambda x: NativeCall(
        "mirror", ctypes.cast(mirror, ctypes.c_void_p).value, (Data(0), Addresses((1, 2)), x._shape[0])
    )
)


def test_a_loop_calls_it_without_leaving_native_code(capsys):
    @tf.function
    def thrice(x):
        for _ in tf.range(3):
            x = Mirror(x)[0]
        return x

    np.testing.assert_array_equal(thrice(tf.range(5.0)), [4, 3, 2, 1, 0])
    headrace.explain(thrice, tf.range(5.0))
    text = capsys.readouterr().out
    assert "0 steps that leave native code" in text and "call mirror" in text


def test_a_status_raises_and_leaves_the_variable_whole():
    variable = tf.Variable([1.0, 2.0, -3.0])
    step = tf.function(lambda: variable.assign(Mirror(variable * 1 + 0)[0] + 0))
    step()
    with pytest.raises(tf.errors.InvalidArgumentError, match="mirror returned the status 7"):
        step()
    np.testing.assert_array_equal(variable, [-3, 2, 1])
