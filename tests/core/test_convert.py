"""How Python and NumPy values become tensors."""

import collections
import enum
import fractions

import ml_dtypes
import numpy as np
import pytest

from oracle import asked_of_tensorflow, assert_same, outcome, same_as_tensorflow


class Level(enum.IntEnum):
    HIGH = 3


class ArrayLike:
    def __array__(self, dtype=None, copy=None):
        return np.array([1.5, 2.5], dtype)


VALUES = {
    "int": 3,
    "negative": -3,
    "int beyond 8 bits": 300,
    "int beyond 32 bits": 2**40,
    "int beyond 63 bits": 2**63 + 1,
    "int beyond 64 bits": 2**70,
    "float": 1.5,
    "whole float": 2.0,
    "float beyond float32": 1e300,
    "nan": float("nan"),
    "inf": float("inf"),
    "complex": 1 + 2j,
    "bool": True,
    "str": "é",
    "bytes": b"a\x00",
    "none": None,
    "enum": Level.HIGH,
    "empty": [],
    "nested empty": [[], []],
    "ints": [[1, 2], [3, 4]],
    "tuple": (1, 2),
    "deque": collections.deque([1, 2]),
    "mixed widths": [1, 2**40],
    "int then float": [1, 2.5],
    "float then int": [2.5, 1],
    "complexes": [2j, 1j],
    "np.complex64s": [np.complex64(1j)],
    "str arrays": [np.array(["a"])],
    "bools": [True, False],
    "bool then int": [True, 2],
    "int then bool": [2, True],
    "float then bool": [2.5, True],
    "strs": ["a", b"bc"],
    "str then int": ["a", 1],
    "int then str": [1, "a"],
    "holds none": [1, None],
    "ragged": [[1], [2, 3]],
    "ragged strs": [["a"], ["b", "c"]],
    "uneven depth": [1, [2]],
    "dict": {"a": 1},
    "set": {1},
    "fraction": fractions.Fraction(1, 2),
    "np.float64": np.float64(1.5),
    "np.float16": np.float16(1.5),
    "np.int64": np.int64(3),
    "np.uint8": np.uint8(3),
    "np.bool": np.True_,
    "np.str": np.str_("a"),
    "float64 array": np.array([1.5, 2.5]),
    "rank-0 array": np.array(1.5),
    "int64 array": np.array([1, 2]),
    "bool array": np.array([True, False]),
    "bfloat16 array": np.array([1.5], ml_dtypes.bfloat16),
    "big-endian array": np.array([1, 2], ">i4"),
    "transposed array": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "str array": np.array(["a", "bc"]),
    "object array": np.array(["a", b"b"], object),
    "object array of ints": np.array([1, 2], object),
    "date array": np.array(["2020-01-01"], "datetime64[D]"),
    "array-like": ArrayLike(),
    "np.float64s": [np.float64(1), np.float64(2)],
    "np.float32s": [np.float32(1), np.float32(2)],
    "np.int64s": [np.int64(1), np.int64(2)],
    "np.int32s": [np.int32(1), np.int32(2)],
    "np.uint8s": [np.uint8(1), np.uint8(2)],
    "np.float16s": [np.float16(1), np.float16(2)],
    "float then np.float64": [1.0, np.float64(2)],
    "np.float64 then float": [np.float64(2), 1.0],
    "np.float32 then float": [np.float32(2), 1.0],
    "np.float32 then np.float64": [np.float32(2), np.float64(1)],
    "int then np.int64": [1, np.int64(2)],
    "np.int64 then int": [np.int64(2), 1],
    "np.int64 then float": [np.int64(2), 1.5],
    "int then np.float64": [1, np.float64(2)],
    "float64 arrays": [np.ones(2), np.ones(2)],
    "float32 arrays": [np.ones(2, np.float32)] * 2,
    "int64 arrays": [np.arange(2), np.arange(2)],
    "uint8 arrays": [np.ones(2, np.uint8)] * 2,
    "ragged arrays": [np.ones(2), np.ones(3)],
}
DTYPES = [None, "float16", "float32", "float64", "uint8", "int32", "int64", "complex64", "bool", "string"]
DTYPES += ["uint32", "complex128"]  # Not uint64: a value out of its range crashes TensorFlow.


def conversions(tf, value):
    return {str(dtype): outcome(tf.convert_to_tensor, value, dtype) for dtype in DTYPES}


@asked_of_tensorflow
def tensorflow_conversions(tf):
    return {name: conversions(tf, value) for name, value in VALUES.items()}


@pytest.mark.parametrize("name", VALUES)
def test_conversion(name):
    import tensorflow as tf

    assert_same(conversions(tf, VALUES[name]), tensorflow_conversions()[name])


@same_as_tensorflow
def test_constant_with_shape(tf):
    cases = [
        (1, [2, 2]),
        ([1, 2, 3, 4], [2, 2]),
        ([1, 2], [2, 2]),
        ([1], [3]),
        ([], [0, 2]),
        ("a", [2]),
        (1, []),
    ]
    return [outcome(tf.constant, value, shape=shape) for value, shape in cases]


@same_as_tensorflow
def test_tensors_as_input(tf):
    x = tf.constant([1, 2])
    return {
        "same object": tf.convert_to_tensor(x) is x,
        "convert to other dtype": outcome(tf.convert_to_tensor, x, tf.float32),
        "constant": outcome(tf.constant, x),
        "constant of other dtype": outcome(tf.constant, x, tf.float32),
        "hint": outcome(tf.convert_to_tensor, x, dtype_hint=tf.float32),
        "list": outcome(tf.convert_to_tensor, [x, [3, 4]]),
        "list of other dtype": outcome(tf.convert_to_tensor, [x, [3, 4]], tf.float32),
        "list with a hint": outcome(tf.convert_to_tensor, [x, x], dtype_hint=tf.float32),
        "list with a variable": outcome(tf.convert_to_tensor, [[1, tf.Variable(2.0)]]),
        "list of mixed dtypes": outcome(tf.convert_to_tensor, [tf.constant(1), tf.constant(1.0)]),
        "list of mixed shapes": outcome(tf.convert_to_tensor, [x, 1]),
    }


@same_as_tensorflow
def test_dtype_hint(tf):
    values = [1, 1.5, "a", True, [], np.array([1.5]), np.array([1])]
    hints = [tf.int64, tf.float64, tf.string]
    return [[outcome(tf.convert_to_tensor, value, dtype_hint=hint) for hint in hints] for value in values]


@same_as_tensorflow
def test_shapes_and_dimensions(tf):
    shapes = [tf.TensorShape(dims) for dims in ([2, 3], [], [2**40], [None], None)]
    values = [*shapes, shapes[0].dims[0], range(3)]
    return [[outcome(tf.convert_to_tensor, v, dtype) for dtype in (None, tf.int64)] for v in values]


@same_as_tensorflow
def test_conversion_hooks(tf):
    class ByMethod:
        def __tf_tensor__(self, dtype=None, name=None):
            return tf.constant(7, dtype)

    class ByRegistry:
        pass

    def convert(value, dtype=None, name=None, as_ref=False):
        return tf.constant(8, dtype)

    tf.register_tensor_conversion_function(ByRegistry, convert)
    converted = [
        tf.convert_to_tensor(v, dtype) for v in (ByMethod(), ByRegistry()) for dtype in (None, "int64")
    ]
    return converted, outcome(tf.register_tensor_conversion_function, int, convert)


def test_values_that_tensorflow_refuses_eagerly_for_no_good_reason():
    import tensorflow as tf

    assert_same(tf.constant([1, 2j]), np.array([1, 2j]))
    assert_same(tf.constant([tf.constant(1), tf.constant(2)]), np.int32([1, 2]))


def test_a_tensor_does_not_follow_its_source():
    import tensorflow as tf

    array = np.zeros(2, np.float32)
    tensor = tf.convert_to_tensor(array)
    array[0] = 1
    tensor.numpy()[1] = 2
    assert tensor.numpy().tolist() == [0, 0]
