"""Jacobians, forward mode and tf.test.compute_gradient."""

import gc
import weakref

import numpy as np

from oracle import outcome, same_as_tensorflow


def numbers(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


def recurrence(tf, x, w):
    def step(i, h, outputs):
        h = tf.tanh(h * w + x[i])
        return i + 1, h, outputs.write(i, h)

    start = 0, tf.zeros_like(w), tf.TensorArray(tf.float32, 3)
    return tf.while_loop(lambda i, *_: i < 3, step, start)[2].stack()


@same_as_tensorflow
def test_jacobian(tf):
    w, table, unused = tf.Variable(numbers(2, 3)), tf.Variable(numbers(4, 2)), tf.Variable(1.0)

    def run(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = tf.nn.softmax((x + tf.gather(table, [1, 1, 3])) @ w)
        return [
            tape.jacobian(y, {"x": x, "rest": [w, table, unused]}),
            tape.jacobian(y, unused, "zero"),
            tape.jacobian(y, w, parallel_iterations=4),
            tape.jacobian(y, w, experimental_use_pfor=False),
            tape.batch_jacobian(y, x),
            tape.batch_jacobian(y, x, parallel_iterations=2),
            tape.batch_jacobian(y, x, experimental_use_pfor=False),
        ]

    x = tf.constant(numbers(3, 2))
    signatures = None, [tf.TensorSpec([None, 2])]
    return run(x), [tf.function(run, input_signature=each, autograph=False)(x) for each in signatures]


@same_as_tensorflow
def test_edges(tf):
    x, empty = tf.constant(numbers(2, 2)), tf.zeros([0, 2])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, empty])
        scalar, nothing, square = tf.reduce_sum(x * x), empty * 2, x * x
    return [
        tape.jacobian(scalar, x),
        tape.jacobian(nothing, empty),
        tape.batch_jacobian(tf.ones([2, 3]), x),
        outcome(tape.batch_jacobian, square, empty),
        outcome(tape.batch_jacobian, x[0], x),
    ]


@same_as_tensorflow
def test_jacobians_can_be_differentiated(tf):
    w = tf.Variable(numbers(2, 2))

    def run(x):
        with tf.GradientTape(persistent=True) as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = tf.nn.elu(tf.nn.bias_add(x @ w, w[0]))
            jacobian = inner.batch_jacobian(y, x)
            penalty = tf.reduce_sum(jacobian**2)
        return outer.gradient(penalty, w), outer.jacobian(jacobian, x)

    x = tf.constant(numbers(3, 2))
    return run(x), tf.function(run, autograph=False)(x)


@same_as_tensorflow
def test_jacobian_through_functions_and_control_flow(tf):
    w = tf.Variable([0.5, -0.3])

    def branch(x):
        return tf.cond(x[0, 0] > 0, lambda: tf.sin(x * w), lambda: x * x * w)

    def run(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.jacobian(y, [x, w])

    x, results = tf.constant(numbers(3, 2)), []
    for function in (branch, lambda x: recurrence(tf, x, w)):
        results.append(run(tf.function(function, autograph=False), x))
        results.append(tf.function(run, autograph=False)(function, x))
    return results


@same_as_tensorflow
def test_forward_mode(tf):
    w, x, other = tf.Variable(numbers(2, 3)), tf.constant(numbers(4, 2)), tf.constant(1.0)
    z = tf.constant([1 + 2j, -1j])

    def run():
        with tf.autodiff.ForwardAccumulator([w, x, z], [tf.ones([2, 3]), x * 2, z * 1j]) as accumulator:
            y = tf.nn.log_softmax(tf.gather(x, [0, 0, 3]) @ w)
            parts = tf.split(y * other, 3)
            stopped = tf.stop_gradient(y)
            complex_results = z * z, tf.abs(z)
        return [
            accumulator.jvp({"y": y, "parts": parts, "x": x, "none": [other, stopped]}),
            accumulator.jvp(other, "zero"),
            accumulator.jvp(complex_results[1]),
        ]

    return run(), tf.function(run, autograph=False)(), outcome(tf.autodiff.ForwardAccumulator, [x, x], [x, x])


def mixed_orders(tf, function, x, direction):
    forward = tf.autodiff.ForwardAccumulator
    with forward(x, direction) as outer, forward(x, direction) as inner:
        y = function(x)
    with forward(x, direction) as around, tf.GradientTape() as inside:
        inside.watch(x)
        gradient = inside.gradient(function(x), x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        with forward(x, direction) as within:
            tangent = within.jvp(function(x))
    return inner.jvp(y), outer.jvp(inner.jvp(y)), around.jvp(gradient), tape.gradient(tangent, x)


@same_as_tensorflow
def test_nested_forward_mode(tf):
    x, direction = tf.constant([0.5, 1.5]), tf.constant([1.0, -2.0])

    def function(x):
        return tf.sin(x) * tf.reduce_sum(x**3)

    return [
        mixed_orders(tf, function, x, direction),
        mixed_orders(tf, tf.function(function), x, direction)[:3],  # TensorFlow loses the last
        tf.function(lambda x: mixed_orders(tf, function, x, direction), autograph=False)(x),
    ]


def test_forward_mode_through_traced_control_flow_agrees_with_eager():
    import tensorflow as tf

    x, w = tf.constant(numbers(3, 2)), tf.constant([0.5, -0.3])
    for function in (
        lambda x: tf.cond(x[0, 0] > 0, lambda: tf.sin(x * x), lambda: tf.exp(x * x)),
        lambda x: recurrence(tf, x, w),
    ):
        expected = mixed_orders(tf, function, x, x + 1)
        inside = tf.function(lambda x: mixed_orders(tf, function, x, x + 1), autograph=False)(x)
        around = mixed_orders(tf, tf.function(function, autograph=False), x, x + 1)
        np.testing.assert_allclose(inside, expected, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(around, expected, rtol=1e-4, atol=1e-5)


def test_forward_mode_of_a_complex_product():
    import tensorflow as tf

    z = tf.constant(1 + 2j)
    with tf.autodiff.ForwardAccumulator(z, tf.constant(3j)) as accumulator:
        y = z * z
    assert accumulator.jvp(y).numpy() == 2 * (1 + 2j) * 3j


def test_forward_mode_keeps_no_history():
    import tensorflow as tf

    x = tf.constant(1.0)
    with tf.autodiff.ForwardAccumulator(x, 1.0) as accumulator:
        hidden = tf.exp(x)
        references = weakref.ref(hidden), weakref.ref(accumulator.jvp(hidden))
        hidden = hidden * hidden
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@same_as_tensorflow(tolerance=1e-3)
def test_compute_gradient(tf):
    check = tf.test.compute_gradient
    return [
        check(lambda a, b: tf.tanh(a @ b), [numbers(2, 3), numbers(3, 1)]),
        check(lambda a, b: tf.gather(a, [1, 1]) ** 3, [np.float64([1, 2]), 1.0], delta=0.5),
        check(lambda z: z * z * (1 + 2j), [np.complex128([1 + 1j, 2j])]),
        outcome(check, tf.exp, tf.ones([2])),
    ]
