"""Tensors, dtypes and exceptions as Python objects."""

import copy
import operator
import pickle

import numpy as np

from oracle import outcome, same_as_tensorflow
from records import COMPLEX, FLOATS, INTS, SMALL_INTS, UNSIGNED

DTYPE_NAMES = [*FLOATS, *COMPLEX, *INTS, *SMALL_INTS, *UNSIGNED, "bool", "string"]


def samples(tf):
    values = [1, 0.1, 1e-8, 1e10, True, "a", 1j, [], [0], [1.5, 2], [[1, 2], [3, 4]], ["a"], np.arange(2000)]
    named = {repr(value)[:20]: tf.constant(value) for value in values}
    return named | {name: tf.constant(0.1, name) for name in FLOATS}


def on_samples(tf, *functions):
    return {name: [outcome(function, x) for function in functions] for name, x in samples(tf).items()}


@same_as_tensorflow
def test_text(tf):
    return on_samples(tf, repr, str, "{}".format, "{:.2f}".format)


@same_as_tensorflow
def test_python_numbers(tf):
    def if_real(convert):
        return lambda x: None if x.dtype.is_complex else convert(x)

    def index(x):
        return operator.index(x) if x.dtype.is_integer else None

    return on_samples(tf, bool, if_real(int), if_real(float), complex, index, len, hash)


@same_as_tensorflow
def test_numpy_values(tf):
    return on_samples(
        tf, lambda x: type(x.numpy()).__name__, lambda x: np.asarray(x.numpy()).shape, lambda x: x.ndim
    )


@same_as_tensorflow
def test_copies(tf):
    return on_samples(tf, copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)))


@same_as_tensorflow
def test_iteration(tf):
    x = tf.constant([[1, 2], [3, 4]])
    return list(x), list(reversed(x)), outcome(iter, tf.constant(1)), 2 in x[0], list(tf.constant([]))


@same_as_tensorflow
def test_identity_and_attributes(tf):
    x, y = tf.constant([1.0]), tf.constant([1.0])
    x.note = "kept"
    return {
        "refs": [x.ref() == x.ref(), x.ref() == y.ref(), {x.ref(): 1}[x.ref()], x.ref().deref() is x],
        "note": x.note,
        "note on a copy": hasattr(copy.deepcopy(x), "note"),
        "device": x.device,
        "graph attributes": [hasattr(x, name) for name in ("name", "op", "graph")],
        "set_shape": [outcome(x.set_shape, shape) for shape in ([None], [2], None)],
        "item assignment": outcome(operator.setitem, x, 0, 1.0),
        "is_tensor": [tf.is_tensor(value) for value in (x, 1, np.ones(1), [x])],
        "classes": [
            (cls.__module__, cls.__name__) for cls in (type(x), tf.Tensor, tf.TensorShape, tf.Module)
        ],
        "static value": [tf.get_static_value(x), tf.get_static_value(3)],
    }


@same_as_tensorflow
def test_dtype_properties(tf):
    names = ["name", "as_datatype_enum", "base_dtype", "real_dtype", "size", "min", "max", "limits"]
    names += ["is_" + each for each in ("floating", "integer", "unsigned", "complex", "bool", "numeric")]
    names += ["is_quantized", "is_numpy_compatible"]
    dtypes = map(tf.as_dtype, DTYPE_NAMES)
    return {f"{dtype!r} {dtype}": {name: outcome(getattr, dtype, name) for name in names} for dtype in dtypes}


@same_as_tensorflow
def test_as_dtype(tf):
    values = [
        "float",
        "double",
        "half",
        "int",
        "f4",
        "str",
        float,
        int,
        bool,
        str,
        bytes,
        object,
        complex,
        1,
        99,
    ]
    values += [
        np.float32,
        np.dtype("int8"),
        np.dtype("U3"),
        np.str_,
        np.longlong,
        np.ones(1),
        None,
        1.0,
        True,
    ]
    return {repr(value): outcome(tf.as_dtype, value) for value in values}


@same_as_tensorflow
def test_dtype_comparisons(tf):
    others = ["float32", "int32", "nonsense", np.float32, np.dtype("float32"), float, None, 1, tf.float64]
    return {
        "equal": [[tf.float32 == other, tf.float32 != other] for other in others],
        "numpy": [np.dtype(tf.as_dtype(name).as_numpy_dtype).name for name in DTYPE_NAMES],
        "copies": [pickle.loads(pickle.dumps(tf.int8)), copy.deepcopy(tf.int8), tf.DType(3)],
        "compatible": [tf.float32.is_compatible_with(other) for other in ("float32", tf.int32)],
    }


@same_as_tensorflow
def test_exceptions(tf):
    names = ["Aborted", "AlreadyExists", "Cancelled", "DataLoss", "DeadlineExceeded", "FailedPrecondition"]
    names += [
        "Internal",
        "InvalidArgument",
        "NotFound",
        "OutOfRange",
        "PermissionDenied",
        "ResourceExhausted",
    ]
    names += ["Unauthenticated", "Unavailable", "Unimplemented", "Unknown"]
    errors = [getattr(tf.errors, name + "Error")(None, None, "why") for name in names]
    errors.append(tf.errors.OpError(None, None, "why", tf.errors.ABORTED))
    errors += [pickle.loads(pickle.dumps(error)) for error in errors]
    return [[type(e).__name__, str(e), e.message, int(e.error_code), e.op, e.node_def] for e in errors]
