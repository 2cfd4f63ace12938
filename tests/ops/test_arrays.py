"""What the records of the array families cannot say."""

import random
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import probes
from headrace.core.op import OPS
from headrace.ops.slicing import Span, Take, parse_strided_slice
from oracle import assert_same

RECORDS = [
    record
    for path in sorted(Path(__file__).parent.glob("cases_arrays_*.py"))
    for record in probes.load_records(path)
]
FAMILIES = ("shapes", "creation", "joining", "padding", "scatter")
each_record = pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)


def trace(function, *specs):
    specs = [spec if isinstance(spec, tf.TensorSpec) else tf.TensorSpec(spec) for spec in specs]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def op_types(function):
    return [node.type for node in function.graph.get_operations()]


@each_record
def test_bodies_agree_with_kernels(record, monkeypatch):
    calls = probes.good_calls(record)
    expected = [probes.eager(tf, call) for call in calls]
    for op in OPS.values():
        if op.composite_rule and op.composite_rule.__module__.rpartition(".")[2] in FAMILIES:
            monkeypatch.setattr(op, "kernel_rule", None)
    assert_same([probes.eager(tf, call) for call in calls], expected)


@each_record
@pytest.mark.parametrize("knowledge", ["unknown_sizes", "unknown_rank"])
def test_gradients_need_no_static_shapes(record, knowledge, monkeypatch):
    monkeypatch.setenv("HEADRACE_COMPILE", "never")
    for call in probes.gradient_calls(record):
        if " as " in call.label:
            continue
        try:
            probes.trace_with(tf, call, knowledge)
        except ValueError:
            continue  # the records check that TensorFlow cannot trace it either
        tensors, weights = call.tensors(tf), probes.cotangents(tf, call)
        specs = [tf.TensorSpec(probes.SPEC_SHAPES[knowledge](t.shape), t.dtype) for t in tensors]
        function = trace(lambda *inputs: probes.gradients(tf, call, inputs, weights), *specs)
        assert_same(function(*tensors), probes.gradients(tf, call), where=call.label)


def random_subscript(rng):
    def bound():
        return rng.choice([None, rng.randint(-6, 6)])

    def item():
        return rng.choice([None, ..., rng.randint(-4, 4), *[slice(bound(), bound(), bound())] * 3])

    return tuple(item() for _ in range(rng.randint(0, 4)))


def test_subscripts_agree_with_numpy():
    rng = random.Random(0)
    for _ in range(1500):
        shape = [rng.randint(0, 4) for _ in range(rng.randint(0, 3))]
        array, index = np.arange(np.prod(shape), dtype="float32").reshape(shape), random_subscript(rng)
        x = tf.constant(array)
        try:
            expected = array[index]
        except (IndexError, ValueError):
            with pytest.raises(tf.errors.InvalidArgumentError):
                x[index]
            continue
        with tf.GradientTape():  # which rules out the short cut to NumPy
            through_op = x[index]
        with tf.Graph().as_default():
            assert x[index].shape == expected.shape, (shape, index)
        np.testing.assert_array_equal(through_op, expected, strict=True)
        np.testing.assert_array_equal(x[index], expected, strict=True)


def test_parsed_subscript():
    masks = {"begin_mask": 8, "ellipsis_mask": 4, "new_axis_mask": 2, "shrink_axis_mask": 17}
    index = parse_strided_slice([5, 6, 7, 8], [None, 0, 0, 0, -1], [0, 0, 0, 1, 0], [1, 1, 1, -2, 1], **masks)
    assert index == [Take(0, None), None, Span(None, 0, 1, 6), Span(3, 6, -2, 3), Take(4, 7)]
    assert parse_strided_slice([5, 5], [None, 1], [3, None], [1, 1]) == [
        Span(0, None, 1, None),
        Span(1, 1, 1, None),
    ]


def test_a_tensor_index_leaves_the_shape_static():
    function = trace(lambda x, i: x[i, 1:, ::2], [4, 5, 6], tf.TensorSpec([], tf.int32))
    assert function.graph.outputs[0].shape == (4, 3)


def test_subscripts_may_mix_integer_dtypes():
    x = tf.reshape(tf.range(6), [2, 3])
    function = trace(lambda i, k: x[i, k:], tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.int32))
    assert function(tf.constant(1, tf.int64), tf.constant(1)).numpy().tolist() == [4, 5]


@pytest.mark.parametrize(
    ("index", "error", "advice"),
    [
        ([0, 2], tf.errors.InvalidArgumentError, r"tf.gather\(x, \[0, 2\]\)"),
        (np.array([0, 2]), TypeError, "tf.gather"),
        ((slice(None), [0, 2]), TypeError, "tf.gather"),
        ((..., np.array([True, False, True])), TypeError, "tf.boolean_mask"),
        ([True, False, True], tf.errors.InvalidArgumentError, "tf.boolean_mask"),
        (np.array(1.0), TypeError, "tf.cast"),
    ],
)
def test_bad_subscripts_suggest_the_fix(index, error, advice):
    with pytest.raises(error, match=advice):
        tf.range(3)[index]


def test_static_sizes_flow_through_shape_vectors():
    def function(x):
        batch, _, channels = tf.unstack(tf.shape(x))
        wide = tf.shape(x, tf.int64)
        results = [
            tf.zeros([tf.shape(x)[0], 3]),
            tf.ones([batch, channels * 2]),
            tf.zeros(tf.gather(tf.shape(x), [2, 0])),
            tf.zeros(tf.cast(tf.slice(wide, [1], [-1]), tf.int32)),
            tf.zeros(tf.reverse(tf.identity(tf.shape(x)), [0])),
            tf.zeros(tf.broadcast_dynamic_shape(tf.shape(x), [7, 1, 1])),
            tf.range(tf.rank(x)),
        ]
        assert [t.shape for t in results] == [
            (None, 3),
            (None, 10),
            (5, None),
            (4, 5),
            (5, 4, None),
            (7, 4, 5),
            (3,),
        ]
        return results

    assert trace(function, [None, 4, 5])(tf.ones([7, 4, 5]))[1].shape == (7, 10)


def test_large_constants_stay_broadcasts_in_graphs():
    function = trace(lambda: [tf.zeros([512, 512]), tf.ones([512]), tf.zeros_like(tf.fill([512], 2.0))])
    assert op_types(function).count("Fill") == 4


def test_gathering_rows_has_a_sparse_gradient():
    table = tf.Variable(tf.ones([5, 2]))
    with tf.GradientTape(persistent=True) as tape:
        rows, columns = tf.gather(table, [[3], [1]]), tf.gather(table, [1], axis=1)
        repeated = tf.repeat(table, [1, 2, 0, 0, 1], 0)
    sparse = tape.gradient(rows, table)
    assert isinstance(sparse, tf.IndexedSlices)
    assert (sparse.indices.numpy().tolist(), sparse.values.shape) == ([3, 1], (2, 2))
    assert sparse.dense_shape.numpy().tolist() == [5, 2]
    assert isinstance(tape.gradient(columns, table), tf.Tensor)
    assert isinstance(tape.gradient(repeated, table), tf.Tensor)


def test_identity_keeps_composites_and_handles():
    slices = tf.identity(tf.IndexedSlices(tf.ones([1, 2]), tf.constant([3])))
    assert isinstance(slices, tf.IndexedSlices)
    variable = tf.Variable([1.0, 2.0])
    with tf.Graph().as_default():
        assert tf.identity(variable.handle).handle_data.shape == (2,)


def test_views_of_a_variable_keep_their_values():
    variable = tf.Variable([1.0, 2.0])
    variable.assign_add([1.0, 1.0])
    views = [tf.identity(variable), tf.reshape(variable, [2]), tf.broadcast_to(variable, [2])]
    variable.assign_add([1.0, 1.0])
    assert [view.numpy().tolist() for view in views] == [[2.0, 3.0]] * 3


def test_a_strided_slice_can_assign_to_its_variable():
    variable = tf.Variable([1, 2, 3])
    tf.strided_slice(variable, [1], [3], var=variable).assign([7, 8])
    assert variable.numpy().tolist() == [1, 7, 8]


def test_channels_first_blocks_mirror_channels_last():
    x = tf.reshape(tf.range(2 * 4 * 6 * 4), [2, 4, 6, 4])
    for function in tf.nn.space_to_depth, tf.nn.depth_to_space:
        first = function(tf.transpose(x, [0, 3, 1, 2]), 2, "NCHW")
        np.testing.assert_array_equal(tf.transpose(first, [0, 2, 3, 1]), function(x, 2))


def test_static_broadcast():
    assert tf.broadcast_static_shape(tf.TensorShape([None, 1, 3]), tf.TensorShape([2, None])) == (None, 2, 3)
    with pytest.raises(ValueError, match="do not broadcast"):
        tf.broadcast_static_shape(tf.TensorShape([2]), tf.TensorShape([3]))


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (tf.repeat, [np.ones(2), np.int32([3, -1])]),
        (tf.boolean_mask, [np.ones(5), np.ones(3, bool)]),
        (lambda x, k: tf.gather(x, k, axis=0, batch_dims=1), [np.ones((2, 2)), np.int32([0, 1])]),
    ],
)
def test_mistakes_that_tensorflow_lets_pass(function, arrays):
    with pytest.raises((tf.errors.InvalidArgumentError, ValueError)):
        function(*arrays)
    with pytest.raises((tf.errors.InvalidArgumentError, ValueError)):
        trace(lambda *a: function(*a), *[tf.TensorSpec([None] * a.ndim, a.dtype) for a in arrays])(*arrays)


def test_a_slice_that_does_not_fit_only_fails_if_it_runs():
    function = trace(lambda x: (tf.slice(x, [2], [2]), x + 1)[1], [3])
    assert function(tf.zeros([3])).shape == (3,)
