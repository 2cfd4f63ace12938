"""One record per op drives all of its checks. A file `cases_<family>.py` lists them:

    from records import FLOATS, INTS, Record, args, fixed, floats, ints

    RECORDS = [
        Record("math.add", [args(floats(2, 3), floats(3))], dtypes=FLOATS + INTS),
        Record("tile", [args(ints(2), fixed(np.int32([3])))], dtypes=INTS, bad=[args(ints(2), [1, 2])]),
        Record("gather", [args(floats(4, 3), ints(2, high=3), axis=1)], tolerance=0),
        Record("nn.relu", [args(floats(5))], edges=[args(np.float32([0, np.nan, -np.inf]))]),
        Record("tail", [args(floats(3), floats(2))], call=lambda tf, x, y: x[1:] + y),
    ]

NumPy arrays in a sample, also inside lists, become tensors (and arguments of the tf.function); all else is
passed as it is. A cases file must not import headrace: the real TensorFlow loads it too.

Select with `pytest tests/ops -k arrays` or `-k "arrays and gather and test_eager"`. The checks:

    eager               dtype, shape and value against TensorFlow, for samples, their `dtypes` and edges
    gradient            first-order gradients against TensorFlow's, where it has them
    finite_differences  gradients along a random direction in float64, to second order
    bad, bad_traced     the exception's class against TensorFlow's, eagerly and inside tf.function
    compiled            one compiled function of all samples against eager
    compiled_gradient   likewise for their gradients
    static_shapes       the inferred shape fits the actual one, and says all that TensorFlow's does
    unknown_sizes       likewise when traced with every size None; the graph must also give eager's values
    unknown_rank        the inferred shape fits, and the values are eager's, where TensorFlow can trace it
    signature           parameter names and defaults against TensorFlow's (records without `call`)
"""

import dataclasses
import itertools
import zlib
from collections.abc import Callable, Mapping, Sequence

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np

FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
INTS = ("int32", "int64")
SMALL_INTS = ("int8", "int16")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")


@dataclasses.dataclass
class Args:
    positional: tuple
    keywords: dict


def args(*positional, **keywords):
    """The arguments of one call."""
    return Args(positional, keywords)


@dataclasses.dataclass
class Record:
    # A dotted name under `tf`, or any label if `call(tf, *args, **kwargs)` is given.
    name: str
    samples: Sequence[Args]
    call: Callable | None = None
    # Each sample also runs with its float arrays (or, having none, its integers) cast to each of these.
    # Floats become integers by rounding away from zero, and unsigned by losing their sign.
    dtypes: Sequence[str] = ()
    # Samples with kinks, ties or non-finite values: not recast, and not checked by finite differences.
    edges: Sequence[Args] = ()
    bad: Sequence[Args] = ()
    # True checks to second order, 1 to first order, False not at all.
    gradient: bool | int = True
    # Relative and absolute. It loosens each dtype's own tolerance; 0 asks for exact values.
    tolerance: float | None = None
    # Checks to leave out, each with its reason: {"unknown_rank": "why"}.
    skip: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self):
        restart_seeds()


@dataclasses.dataclass
class raw:
    """Passes a NumPy array as it is, not as a tensor."""

    array: np.ndarray


@dataclasses.dataclass
class fixed:
    """A tensor that is never recast or differentiated, such as indices beside integer data."""

    array: np.ndarray


@dataclasses.dataclass
class dtype:
    """Passes `tf.as_dtype(name)`."""

    name: str


_draws = itertools.count()


def restart_seeds():
    """Keeps one record's samples from depending on the records before it."""
    global _draws
    _draws = itertools.count()


def _generator(*key):
    return np.random.default_rng(zlib.crc32(repr((next(_draws), key)).encode()))


def floats(*shape, low=-3.0, high=3.0, dtype="float32"):
    """Seeded values, uniform in [low, high)."""
    return np.asarray(_generator(shape).uniform(low, high, shape)).astype(dtype)


def positive(*shape, dtype="float32"):
    """Seeded values in [0.25, 3)."""
    return floats(*shape, low=0.25, dtype=dtype)


def complexes(*shape, dtype="complex64"):
    """Seeded complex values."""
    return np.asarray(floats(*shape) + 1j * floats(*shape)).astype(dtype)


def ints(*shape, low=0, high=10, dtype="int32"):
    """Seeded integers in [low, high)."""
    return np.asarray(_generator(shape).integers(low, high, shape)).astype(dtype)


def bools(*shape):
    """Seeded truth values."""
    return ints(*shape, high=2, dtype="bool")
