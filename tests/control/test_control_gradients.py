"""Gradients through calls, branches, loops and lists, held against the same program run eagerly."""

import numpy as np
import pytest
import tensorflow as tf

from oracle import assert_same, same_as_tensorflow


def traced(tf, function):
    return tf.function(function, autograph=False)


def repeat(tf, times, step, state):
    return tf.while_loop(lambda i, s: i < times, lambda i, s: (i + 1, step(i, s)), (0, state))[1]


def loop(tf, x, w):
    return repeat(tf, 3, lambda i, s: tf.tanh(s * w + 0.1), x)


def loop_without_counter(tf, x, w):
    return tf.while_loop(lambda s: tf.reduce_sum(s) < 9.0, lambda s: [s * (1.0 + w * w)], [x])[0]


def loop_that_never_runs(tf, x, w):
    return repeat(tf, 0, lambda i, s: s * w, x * x * w)


def nested_loops(tf, x, w):
    return repeat(tf, 3, lambda i, s: repeat(tf, i + 1, lambda j, r: tf.sin(r * w) + s, s) * 0.5, x)


def loop_that_swaps(tf, x, w):
    return repeat(tf, 3, lambda i, s: (s[1], s[2] * s[2], s[0] * w), (x, tf.ones_like(x), w * x))[1]


def loop_that_forgets(tf, x, w):
    return tf.add_n(repeat(tf, 2, lambda i, s: (s[1] * s[0], w * w), (x, x)))


def loop_that_grows(tf, x, w):
    step = lambda i, s: (i + 1, tf.concat([tf.sin(s), w * s[-1]], 0))
    return tf.while_loop(lambda i, s: i < 2, step, (0, x), (tf.TensorShape([]), tf.TensorShape([None])))[1]


def loop_over_slices(tf, x, w):
    return repeat(tf, 2, lambda i, s: tf.sin(s * x[i] + x[i + 1] * tf.gather(w, i)), 1.0)


def branches(tf, x, w):
    y = tf.cond(x[0] > 0, lambda: tf.exp(x * w) * x, lambda: x)
    return tf.cond(x[0] < 0, lambda: tf.sqrt(-y), lambda: tf.sin(y) * y)


def branches_in_loop(tf, x, w):
    options = lambda s: [lambda: tf.sin(s * w), lambda: s * s, lambda: repeat(tf, 2, lambda j, r: r * s, w)]
    return repeat(tf, 4, lambda i, s: tf.switch_case(tf.convert_to_tensor(i), options(s)), x)


def calls(tf, x, w):
    inner = traced(tf, lambda a, b: (tf.sin(a * b) * a, b, tf.size(a)))
    y, z, _ = inner(x, w)
    return repeat(tf, 2, lambda i, s: inner(s, s)[0], y * z)


def array_read_and_written(tf, x, w):
    start = tf.TensorArray(x.dtype, 4, clear_after_read=False).write(0, x)
    return repeat(tf, 3, lambda i, a: a.write(i + 1, tf.sin(a.read(i) * w) * a.read(0)), start).stack()


def array_that_grows(tf, x, w):
    empty = tf.TensorArray(x.dtype, 0, dynamic_size=True)
    return repeat(tf, 3, lambda i, a: a.write(a.size(), tf.sin(x * w[i])), empty).concat()


def array_scattered(tf, x, w):
    array = tf.TensorArray(x.dtype, 4).scatter([3, 0, 3], x * w).write(0, w[1] * w[0])
    return array.gather([3, 3, 0, 1])


def array_split(tf, x, w):
    array = tf.TensorArray(x.dtype, 2, infer_shape=False).split(x * w, [1, 2])
    return tf.sin(array.read(1))


def mapped_and_scanned(tf, x, w):
    y = tf.map_fn(lambda row: tf.sin(row * w), x)
    return tf.scan(lambda s, row: s * row + x, y, reverse=True) * tf.foldl(lambda s, row: s * row, w)


PROGRAMS = [
    loop, loop_without_counter, loop_that_never_runs, nested_loops, loop_that_swaps, loop_that_forgets,
    loop_that_grows, loop_over_slices, branches, branches_in_loop, calls, array_read_and_written,
    array_that_grows, array_scattered, array_split, mapped_and_scanned,
]  # fmt: skip
X, W = [0.3, 0.7, 1.1], [0.9, -0.4, 0.6]


def derivatives(tf, program, x, w, order):
    """The program's value and its gradients, then the gradients of a function of those, and so on."""
    if not order:
        return [program(x, w)]
    with tf.GradientTape() as tape:
        tape.watch(x)
        lower = derivatives(tf, program, x, w, order - 1)
        target = tf.add_n([tf.reduce_sum(tf.sin(tf.convert_to_tensor(each))) for each in lower[-2:]])
    found = tape.gradient(target, [x, w], unconnected_gradients="zero")
    return lower + [tf.convert_to_tensor(each) for each in found]


def eagerly(program, order):
    tf.config.run_functions_eagerly(True)
    try:
        return derivatives(tf, lambda x, w: program(tf, x, w), tf.constant(X), tf.Variable(W), order)
    finally:
        tf.config.run_functions_eagerly(False)


@pytest.mark.parametrize("shape", [[3], [None]], ids=["static", "dynamic"])
@pytest.mark.parametrize("tapes", ["inside", "outside"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_second_order(program, tapes, shape):
    if shape == [None] and program in (
        loop_that_swaps,
        loop_that_forgets,
        branches_in_loop,
        mapped_and_scanned,
    ):
        shape = [3]  # these mix x and w in one loop variable
    w, signature = tf.Variable(W), [tf.TensorSpec(shape)]
    if tapes == "inside":
        whole = lambda x: derivatives(tf, lambda x, w: program(tf, x, w), x, w, 2)
        found = tf.function(whole, signature, autograph=False)(tf.constant(X))
    else:
        function = tf.function(lambda x: program(tf, x, w), signature, autograph=False)
        found = derivatives(tf, lambda x, w: function(x), tf.constant(X), w, 2)
    assert_same(found, eagerly(program, 2), tolerance=1e-3)


@pytest.mark.parametrize("program", [loop, nested_loops, branches, array_read_and_written])
def test_third_order(program):
    w = tf.Variable(W)
    found = traced(tf, lambda x: derivatives(tf, lambda x, w: program(tf, x, w), x, w, 3))(tf.constant(X))
    assert_same(found, eagerly(program, 3), tolerance=2e-3)


@pytest.mark.parametrize("program", [loop, branches, calls, array_read_and_written])
def test_forward_mode(program):
    w = tf.constant(W)

    def tangent(function, x):
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
            y = function(x)
        return accumulator.jvp(y)

    x, function = tf.constant(X), lambda x: program(tf, x, w)
    expected = tangent(function, x)
    assert_same(traced(tf, lambda x: tangent(function, x))(x), expected, tolerance=1e-4)
    assert_same(tangent(traced(tf, function), x), expected, tolerance=1e-4)


@same_as_tensorflow(tolerance=1e-4)
def test_gradients_equal_tensorflows(tf):
    w = tf.Variable(W)
    return {
        program.__name__: traced(tf, lambda x: derivatives(tf, lambda x, w: program(tf, x, w), x, w, order))(
            tf.constant(X)
        )
        for program, order in [(loop, 2), (branches, 2), (nested_loops, 1), (mapped_and_scanned, 1)]
    }


@same_as_tensorflow
def test_variables_assigned_in_and_after_the_body(tf):
    counted, steady = tf.Variable(1.0), tf.Variable(2.0)

    def step(i, s):
        counted.assign_add(1.0)
        return s * counted * steady

    def inside(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = repeat(tf, 3, step, x)
        steady.assign(5.0)
        return y, tape.gradient(y, [x, counted, steady])

    x = tf.constant(1.0)
    first = traced(tf, inside)(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = traced(tf, lambda x: tf.cond(x > 0, lambda: step(0, x), lambda: x))(x)
    counted.assign(0.0)
    return first, y, tape.gradient(y, [x, counted, steady]), counted


@pytest.mark.parametrize("tapes", ["inside", "outside"])
def test_random_numbers_are_not_drawn_again(tapes):
    def slope(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return y, tape.gradient(y, x)

    noisy = lambda s: tf.cond(s[0] > 0, lambda: s * tf.random.uniform([4], 1, 2), lambda: s)
    function, x = lambda x: repeat(tf, 3, lambda i, s: noisy(s), x), tf.ones(4)
    y, found = (
        traced(tf, lambda x: slope(function, x))(x) if tapes == "inside" else slope(traced(tf, function), x)
    )
    np.testing.assert_allclose(found, y, rtol=1e-5)


@same_as_tensorflow
def test_unconnected_and_sparse_gradients(tf):
    table, unused = tf.Variable(np.eye(3, dtype="float32")), tf.Variable(1.0)
    function = traced(tf, lambda i: (tf.gather(table, i) * 2.0, tf.stop_gradient(unused * 2.0)))
    with tf.GradientTape() as tape:
        y = function(tf.constant([2, 0]))[0]
    sparse = tape.gradient(y, table)

    def inside():
        with tf.GradientTape() as tape:
            y = repeat(tf, 2, lambda i, s: (s[0] * 2.0, s[1] * unused), (table[0, 0], 1.0))[0]
        return tape.gradient(y, [table, unused])

    return sparse.values, sparse.indices, traced(tf, inside)()


@same_as_tensorflow
def test_py_function_is_differentiated_without_running_again(tf):
    runs = []

    def cube(x):
        runs.append(1)
        return x**3

    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.py_function(cube, [x], tf.float32)
        return tape.gradient(y, x)

    x = tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = traced(tf, lambda x: tf.py_function(cube, [x], tf.float32))(x)
    return slope(x), traced(tf, slope)(x), tape.gradient(y, x), len(runs)


def test_an_output_without_a_gradient_fails_only_when_asked():
    @tf.custom_gradient
    def opaque(x):
        def refuse(upstream):
            raise LookupError("no gradient")

        return x * 2.0, refuse

    x = tf.constant([0.5, 1.0])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y, z = traced(tf, lambda x: (tf.exp(x * x) * 2.0, opaque(x)))(x)
    np.testing.assert_allclose(tape.gradient(y, x), 2 * x * y, rtol=1e-5)
    with pytest.raises(LookupError):
        tape.gradient(z, x)


def test_a_loop_keeps_only_what_varies():
    w, table = tf.Variable(tf.eye(2)), tf.ones([5, 3, 2])

    def slope(x):
        with tf.GradientTape() as tape:
            rows = tf.TensorArray(x.dtype, 5).unstack(table)
            y = repeat(tf, 5, lambda i, s: tf.tanh((s * rows.read(i)) @ tf.transpose(w) * 2.0), x)
        return tape.gradient(y, w)

    graph = traced(tf, slope).get_concrete_function(tf.ones([3, 2])).graph
    body = next(node for node in graph.nodes if node.type == "While").attrs["body"]
    kept = [node.inputs[1].op.type for node in body.nodes if node.type == "TensorListPushBack"]
    assert sorted(kept) == ["Mul", "Tanh"]


@same_as_tensorflow
def test_what_feeds_only_unused_results_gets_zeros(tf):
    a, b, c = (tf.Variable(1.0) for _ in range(3))
    results = lambda: (a * 2, b * 2, tf.stop_gradient(c * 2))
    step = lambda i, s: (s[0] * a, s[1] * b, s[2] * tf.stop_gradient(c * 1))

    def slopes(function):
        with tf.GradientTape() as tape:
            y = function()[0]
        return tape.gradient(y, [a, b, c])

    functions = [
        traced(tf, results),
        lambda: tf.cond(a > 0, results, results),
        lambda: repeat(tf, 2, step, (1.0, 1.0, 1.0)),
    ]
    return [[traced(tf, lambda: slopes(f))(), slopes(traced(tf, f))] for f in functions]
