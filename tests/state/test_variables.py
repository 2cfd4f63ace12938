import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import tensorflow as tf

from oracle import outcome, same_as_tensorflow


def describe(v):
    return [v, v.name, v.shape, v.dtype, v.trainable, v.synchronization.name, v.aggregation.name, repr(v)]


@same_as_tensorflow
def test_construction(tf):
    on_read = tf.VariableSynchronization.ON_READ
    with tf.name_scope("outer"):
        scoped = [tf.Variable(1.0), tf.Variable(1.0, name="w"), tf.Variable(1.0, name="whole/")]
    variables = [
        *scoped,
        tf.Variable(3),
        tf.Variable(1, dtype="float64", trainable=False),
        tf.Variable("text"),
        tf.Variable(np.eye(2)),
        tf.Variable(lambda: [1, 2], dtype=tf.int64),
        tf.Variable([tf.constant(1.0), 2.0]),
        tf.Variable(tf.Variable([True])),
        tf.Variable([1.0], shape=[None]),
        tf.Variable([1.0], shape=tf.TensorShape(None)),
        tf.Variable(1.0, synchronization=on_read, aggregation=tf.VariableAggregation.SUM),
        tf.Variable(1.0, True, synchronization=on_read, aggregation=2),
    ]
    return [describe(v) for v in variables]


@same_as_tensorflow
def test_bad_construction(tf):
    return [
        outcome(tf.Variable),
        outcome(tf.Variable, 1.5, dtype="int32"),
        outcome(tf.Variable, tf.constant(1), dtype="float32"),
        outcome(tf.Variable, [1.0], shape=[2]),
        outcome(tf.Variable, 1.0, aggregation="sum"),
        outcome(tf.Variable, 1.0, synchronization=9),
        outcome(tf.Variable, 1.0, constraint=3),
        outcome(tf.Variable, [[1], [2, 3]]),
    ]


@same_as_tensorflow
def test_python_protocols(tf):
    v, scalar = tf.Variable([1.0, 2.0], name="v"), tf.Variable(2.5)
    copies = [copy.deepcopy(v), pickle.loads(pickle.dumps(v))]
    v.assign([5.0, 6.0])

    def add_in_place(v):
        v += 1

    return {
        "copies": [describe(each) for each in copies],
        "copy": copy.copy(v) is v,
        "numbers": [int(scalar), float(scalar), complex(scalar), bool(scalar), list(v), np.asarray(v, "f8")],
        "operators": [v + 1, 2 * v, np.float32([1, 2]) - v, -v, v == v, v > 5, v[::-1]],
        "kinds": [tf.is_tensor(v), isinstance(v, tf.Tensor), type(v).__name__, v.is_initialized()],
        "reference": {v.ref(): 1}[v.ref()],
        "refused": [
            outcome(call, v)
            for call in (hash, len, add_in_place, lambda v: tf.convert_to_tensor(v, tf.int32))
        ],
        "scalar": outcome(list, scalar),
    }


def updates(tf):
    slices = tf.IndexedSlices
    rows = slices(tf.constant([[2.0, 3.0], [4.0, -5.0], [8.0, 1.0]]), tf.constant([2, 0, 2]))
    nested = slices(tf.ones([2, 1, 2]), tf.constant([[1], [0]], tf.int64))
    points, amounts = [[0, 1], [2, 0], [0, 1]], [10.0, -20.0, 30.0]
    return {
        "assign": lambda v: v.assign(np.ones((3, 2))),
        "chain": lambda v: v.assign_add(v).assign_sub([[1, 1]] * 3),
        "update": lambda v: v.scatter_update(rows),
        "add": lambda v: v.scatter_add(rows),
        "sub": lambda v: v.scatter_sub(rows),
        "mul": lambda v: v.scatter_mul(rows),
        "div": lambda v: v.scatter_div(rows),
        "min": lambda v: v.scatter_min(rows),
        "max": lambda v: v.scatter_max(rows),
        "nested indices": lambda v: v.scatter_add(nested),
        "nested product": lambda v: v.scatter_mul(slices(nested.values * 3, nested.indices)),
        "scalar update": lambda v: v.scatter_add(slices(1.5, [0, 0])),
        "scalar index": lambda v: v.scatter_update(slices([7.0, 8.0], 1)),
        "no rows": lambda v: v.scatter_add(slices(tf.zeros([0, 2]), tf.zeros([0], tf.int32))),
        "batch": lambda v: v.batch_scatter_update(slices([[7.0], [8.0], [9.0]], [[1], [0], [1]])),
        "batch of rows": lambda v: v.batch_scatter_update(slices([[7.0, 8.0]], [1])),
        "nd update": lambda v: v.scatter_nd_update(points, amounts),
        "nd add": lambda v: v.scatter_nd_add(points, amounts),
        "nd sub": lambda v: v.scatter_nd_sub(points, amounts),
        "nd min": lambda v: v.scatter_nd_min(points, amounts),
        "nd max": lambda v: v.scatter_nd_max(points, amounts),
        "nd rows": lambda v: v.scatter_nd_add([[1]], [[1.0, 2.0]]),
        "element": lambda v: v[1, -1].assign(9),
        "slice": lambda v: v[::-2, None].assign([[[1, 2]], [[3, 4]]]),
        "broadcast slice": lambda v: v[..., 0].assign(0.5),
        "tensor index": lambda v: v[tf.constant(1) :].assign([7.0, 8.0]),
    }


def table(tf):
    return tf.Variable([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])


@same_as_tensorflow
def test_updates(tf):
    results = {}
    for name, update in updates(tf).items():
        v = table(tf)
        before = v.read_value()
        results[name] = [update(v), v, before]
    return results


@same_as_tensorflow
def test_updates_in_a_function(tf):
    variables = {name: table(tf) for name in updates(tf)}
    step = tf.function(lambda: {name: update(variables[name]) + 0 for name, update in updates(tf).items()})
    return [step(), step(), variables]


@pytest.mark.parametrize("name", updates(tf))
def test_the_body_that_is_compiled_does_what_the_kernel_does(name):
    by_kernel, by_body = table(tf), table(tf)
    updates(tf)[name](by_kernel)
    with tf.Graph().as_default() as graph:
        updates(tf)[name](by_body)
    values = {id(inside): outside for outside, inside in graph.captures.values()}
    for node in graph.live_nodes():
        inputs = [values[id(tensor)] for tensor in node.inputs]
        if node.op.composite_rule and not node.outputs:
            node.op.composite_rule(*inputs, **node.attrs)
        else:
            values.update(zip(map(id, node.outputs), node.op.apply(inputs, node.attrs)))
    np.testing.assert_allclose(by_body.numpy(), by_kernel.numpy(), rtol=1e-6)


def bad_updates(tf):
    slices = tf.IndexedSlices
    return {
        "shape": lambda v: v.assign([1.0]),
        "dtype": lambda v: v.assign(tf.ones([3, 2], tf.int32)),
        "text": lambda v: v.assign("a"),
        "broadcast": lambda v: v.assign_add(1.0),
        "rows": lambda v: v.assign_sub([[1.0, 2.0]]),
        "not slices": lambda v: v.scatter_add(tf.ones([3, 2])),
        "past the end": lambda v: v.scatter_add(slices(tf.ones([2, 2]), [0, 3])),
        "negative": lambda v: v.scatter_update(slices(tf.ones([2, 2]), [0, -1])),
        "negative factor row": lambda v: v.scatter_mul(slices(tf.fill([2, 2], 2.0), [0, -1])),
        "count": lambda v: v.scatter_add(slices(tf.ones([3, 2]), [0, 1])),
        "nd past the end": lambda v: v.scatter_nd_add([[0, 0], [1, 2]], [1.0, 1.0]),
        "nd count": lambda v: v.scatter_nd_update([[0, 0]], [1.0, 1.0]),
        "element": lambda v: v[3].assign([1.0, 2.0]),
        "slice dtype": lambda v: v[0].assign(tf.constant([1, 2])),
        "read past the end": lambda v: v.sparse_read([3]),
    }


@same_as_tensorflow
def test_bad_updates(tf):
    return {name: outcome(update, table(tf)) for name, update in bad_updates(tf).items()}


@same_as_tensorflow
def test_bad_updates_in_a_function(tf):
    v = table(tf)
    return {name: outcome(tf.function(lambda: bad_updates(tf)[name](v) + 0)) for name in bad_updates(tf)}


@pytest.mark.parametrize("name", bad_updates(tf))
def test_a_bad_update_changes_nothing(name):
    v = table(tf)
    with pytest.raises((TypeError, ValueError, tf.errors.InvalidArgumentError)):
        bad_updates(tf)[name](v)
    np.testing.assert_array_equal(v.numpy(), table(tf).numpy())


@same_as_tensorflow
def test_other_dtypes(tf):
    slices = tf.IndexedSlices
    divide = tf.function(lambda v: v.scatter_div(slices([2, -2], [0, 1])) + 0)
    return [
        tf.Variable([-5, 7]).scatter_div(slices([2, -2], [0, 1])),
        divide(tf.Variable([-5, 7])),
        outcome(tf.Variable([5]).scatter_div, slices([0], [0])),
        tf.Variable(["a", "b"]).scatter_update(slices(["c"], [1])),
        tf.Variable(["a", "b"])[0].assign("c"),
        tf.Variable([True, False]).scatter_nd_update([[1]], [True]),
        tf.Variable([1, 2], dtype=tf.bfloat16).assign_add([1, 1]),
        tf.Variable([1, 2], dtype=tf.float16).scatter_add(slices([1, 1], [0, 0])),
        tf.Variable([1, 2, 3]).scatter_nd_add([1], [10]),
        outcome(tf.Variable([1]).scatter_nd_update, [[0, 0]], [1]),
        tf.Variable(1j).assign_sub(2),
        tf.Variable(2**31 - 1).assign_add(1),
        outcome(tf.Variable("a").assign_add, "b"),
    ]


@same_as_tensorflow
def test_a_shape_that_changes(tf):
    v = tf.Variable([1.0], shape=tf.TensorShape(None))
    rows = tf.Variable(tf.zeros([0, 2]), shape=[None, 2])
    grow = tf.function(lambda: rows.assign(tf.concat([rows, [[1.0, 2.0]]], 0)) + 0)
    return [
        v.assign([[1.0, 2.0]]).numpy(),
        outcome(v.assign_add, [1.0]),
        outcome(v[0].assign, [1.0, 2.0, 3.0]),
        outcome(rows.assign, [1.0]),
        [grow(), grow(), tf.shape(rows), rows.shape],
    ]


@same_as_tensorflow
def test_gradients(tf):
    v, frozen = table(tf), tf.Variable(2.0, trainable=False)
    reads = [
        lambda: v * v * frozen,
        lambda: v[1:, 0] ** 2,
        lambda: v.sparse_read([[2], [2]]) ** 2,
        lambda: tf.gather(v, [0, 2]) ** 2,
        lambda: v.gather_nd([[0, 1], [0, 1]]) ** 2,
        lambda: v.assign(v * 2) ** 2,
    ]
    results = []
    for read in reads:
        with tf.GradientTape() as tape:
            y = read()
        results.append([y, tape.gradient(y, [v, frozen])])
    return results


@same_as_tensorflow
def test_gradients_of_rows_stay_sparse_in_and_around_a_function(tf):
    v = table(tf)

    def gradient(read):
        with tf.GradientTape() as tape:
            y = read() ** 2
        return tape.gradient(y, v)

    rows = lambda: v.sparse_read([2, 0, 2])
    return [tf.function(lambda: gradient(rows))(), tf.convert_to_tensor(gradient(tf.function(rows)))]


@same_as_tensorflow
def test_creators(tf):
    seen = []

    def outer(next_creator, **kwargs):
        seen.append([sorted(kwargs), kwargs["name"]])
        return next_creator(**kwargs)

    def inner(next_creator, **kwargs):
        return next_creator(**{**kwargs, "name": "renamed"})

    with tf.variable_creator_scope(outer), tf.variable_creator_scope(inner):
        v = tf.Variable(1.0, False)
    with tf.variable_creator_scope(lambda next_creator, **kwargs: "anything"):
        other = tf.Variable(1.0)
    return [seen, describe(v), other, tf.Variable(2.0).name]


@same_as_tensorflow
def test_creation_while_tracing(tf):
    made, calls = [], []

    def initializer():
        calls.append(1)
        return tf.fill([2], 3.0)

    @tf.function
    def step(x):
        if not made:
            made.append(tf.Variable(initializer))
            made.append(tf.Variable(made[0] * 2))
            made.append(tf.Variable(x + 1))
            made.append(tf.Variable(lambda: tf.zeros_like(x)))
            made.append(tf.Variable([x[0], 2.0]))
        return [v.assign_add(x) + 0 for v in made]

    return [step(tf.constant([1.0, 2.0])), step(tf.constant([10.0, 20.0])), len(calls)]


@same_as_tensorflow
def test_no_value_while_tracing(tf):
    v, seen = tf.Variable([1.0]), []

    @tf.function(autograph=False)
    def look():
        seen.extend([repr(v), outcome(v.numpy), outcome(bool, v), outcome(list, v), v.value().shape])

    look()
    return seen


def test_an_initial_value_that_needs_an_unknown_argument_is_explained():
    graph = tf.__internal__.FuncGraph("scratch")
    with graph.as_default(), pytest.raises(ValueError, match="has no value until"):
        tf.Variable(graph.parameter(tf.float32, (2,)) + 1)


def test_each_index_in_a_vector_gets_its_update():
    assert tf.Variable([1, 2, 3]).scatter_nd_add([1, 2], [10, 20]).numpy().tolist() == [1, 12, 23]


def test_a_subclass_is_a_working_variable():
    class Counter(tf.Variable):
        def __init__(self, step):
            super().__init__(0)
            self.step = step

        def tick(self):
            return self.assign_add(self.step)

    counter = Counter(3)
    counter.tick()
    twin = copy.deepcopy(counter)
    assert (int(twin.tick()), int(counter)) == (6, 3)
    assert twin._unique_id != counter._unique_id


def test_updates_reach_no_array_that_the_user_holds():
    source = np.zeros(4, np.float32)
    tensor = tf.constant(source)
    v = tf.Variable(source)
    v.assign(tensor).assign_add(tf.ones(4))
    held = [v.numpy(), v.value(), v[1:], tf.reshape(v, [2, 2])]
    v.assign_add(tf.ones(4)).scatter_nd_add([[1]], [1.0])[2].assign(7)
    assert not source.any() and not tensor.numpy().any()
    assert all((np.asarray(each) == 1).all() for each in held)


def test_updates_of_parts_do_not_copy_the_table():
    v = tf.Variable(tf.zeros([100, 4]))
    v.assign_add(tf.ones([100, 4]))
    cell = v.handle._storage[()]
    array = weakref.ref(cell.array)
    kept = [v.sparse_read(3), v.gather_nd([3]), v[3]]
    v.scatter_add(tf.IndexedSlices(tf.ones([1, 4]), [3])).scatter_nd_sub([[3, 0]], [1.0])[3, 1].assign(5)
    assert array() is cell.array
    assert v[3].numpy().tolist() == [1, 5, 2, 2]
    assert all((each.numpy() == 1).all() for each in kept)


def test_threads_lose_no_update():
    v, one = tf.Variable(tf.zeros([5000])), tf.ones([5000])
    threads = [threading.Thread(target=lambda: [v.assign_add(one) for _ in range(200)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (v.numpy() == 800).all()


def test_a_dropped_variable_is_freed_at_once():
    gc.disable()
    try:
        v = tf.Variable([1.0])
        v[0].assign(2.0)
        cell = weakref.ref(v.handle._storage[()])
        del v
        assert cell() is None
    finally:
        gc.enable()
