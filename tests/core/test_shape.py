"""TensorShape, Dimension and type specs."""

import itertools
import operator
import pickle

import numpy as np

from oracle import outcome, same_as_tensorflow

DIMS = [None, [], [2], [None], [2, 3], [None, 3], [2, 4]]


@same_as_tensorflow
def test_construction(tf):
    values = [
        *DIMS,
        3,
        [-1],
        [1.5],
        "a",
        [[1]],
        np.array([1, 2]),
        range(2),
        tf.constant(2),
        tf.constant([1, 2]),
    ]
    return [outcome(tf.TensorShape, value) for value in values]


@same_as_tensorflow
def test_one_shape(tf):
    probes = [str, bool, len, list, lambda s: pickle.loads(pickle.dumps(s)), lambda s: repr(s.dims)]
    probes += map(operator.attrgetter, ["rank", "ndims"])
    probes += map(
        operator.methodcaller, ["as_list", "num_elements", "is_fully_defined", "assert_is_fully_defined"]
    )
    probes += map(
        operator.itemgetter, [0, -1, 5, slice(1, None), slice(1, 3), slice(-1), slice(None, None, -1)]
    )
    with_rank = ["with_rank", "with_rank_at_least", "with_rank_at_most", "assert_has_rank"]
    probes += [operator.methodcaller(name, 1) for name in with_rank]
    return {str(dims): [outcome(probe, tf.TensorShape(dims)) for probe in probes] for dims in DIMS}


@same_as_tensorflow
def test_two_shapes(tf):
    names = [
        "is_compatible_with",
        "is_subtype_of",
        "merge_with",
        "concatenate",
        "most_specific_compatible_shape",
    ]
    names += ["assert_same_rank", "assert_is_compatible_with", "__eq__", "__ne__", "__add__", "__radd__"]
    return {
        f"{a} {b} {name}": outcome(getattr(tf.TensorShape(a), name), make(b))
        for a, b, name in itertools.product(DIMS, DIMS, names)
        for make in [tf.TensorShape if name == "is_subtype_of" else lambda dims: dims]
    }


@same_as_tensorflow
def test_dimensions(tf):
    dims = tf.TensorShape([6, None]).dims
    operations = [
        operator.add,
        operator.sub,
        operator.mul,
        operator.floordiv,
        operator.mod,
        operator.eq,
        operator.lt,
    ]
    pairs = itertools.product([*dims, 4], repeat=2)
    return [[outcome(lambda: repr(operation(a, b))) for operation in operations] for a, b in pairs]


@same_as_tensorflow
def test_tensor_specs(tf):
    specs = [tf.TensorSpec(dims) for dims in DIMS] + [
        tf.TensorSpec([2], tf.int32),
        tf.TensorSpec([2], name="x"),
    ]
    pairs = {
        f"{a} {b}": [
            a == b,
            a.is_compatible_with(b),
            a.is_subtype_of(b),
            a.most_specific_common_supertype([b]),
        ]
        for a, b in itertools.product(specs, specs)
    }
    x = tf.constant([1.0, 2.0])
    fits = [spec.is_compatible_with(x) for spec in specs]
    return (
        pairs,
        fits,
        len(set(specs * 2)),
        pickle.loads(pickle.dumps(specs)),
        tf.TensorSpec.from_tensor(x, "n"),
    )


@same_as_tensorflow
def test_type_spec_from_value(tf):
    values = [1, [1.0, 2], np.ones((2, 3)), "a", tf.constant([True]), None, {}, object()]
    return [outcome(lambda: repr(tf.type_spec_from_value(value))) for value in values]
