"""custom_gradient, recompute_grad and grad_pass_through."""

import gc
import weakref

import pytest

from oracle import assert_same, outcome, same_as_tensorflow


def slopes(tf, function, x, *others):
    """The value, and the first and second derivatives."""
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = function(x)
        first = inner.gradient(y, [x, *others])
    return y, first, outer.gradient(first[0], x)


def everywhere(tf, function, x, *others):
    """`slopes` eagerly, inside a function, around one, and around a function that calls another."""
    traced = tf.function(function, autograph=False)
    return [
        slopes(tf, function, x, *others),
        tf.function(lambda x: slopes(tf, function, x, *others), autograph=False)(x),
        slopes(tf, traced, x, *others),
        slopes(tf, tf.function(lambda x: traced(x) * 1.0, autograph=False), x, *others),
    ]


def doubled_exp(tf):
    @tf.custom_gradient
    def f(x):
        e = tf.exp(x)
        return e + 1, lambda dy: 2 * dy * e * x

    return f


@same_as_tensorflow
def test_closures_and_second_order(tf):
    return everywhere(tf, doubled_exp(tf), tf.constant([0.5, -1.0]))


def test_in_control_flow():
    import tensorflow as tf

    f = doubled_exp(tf)

    def looped(x):
        return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, f(y) * 0.1), (0, x))[1]

    def branched(x):
        return tf.cond(x[0] > 0, lambda: f(x), lambda: x)

    x = tf.constant([0.5, -1.0])
    for function in (looped, branched):
        eager, *traced = everywhere(tf, function, x)
        assert_same(traced, [eager] * 3)


def test_vectorized():
    """TensorFlow's vectorized_map drops the custom gradient."""
    import tensorflow as tf

    f, x = doubled_exp(tf), tf.constant([0.5, -1.0])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y, mapped = f(x), tf.vectorized_map(f, x)
    expected = 2 * tf.exp(x) * x
    assert_same(tape.jacobian(y, x), tf.eye(2) * expected)
    assert_same((mapped, tape.gradient(mapped, x)), (y, expected))


@same_as_tensorflow
def test_variables_and_methods(tf):
    class Scale:
        def __init__(self):
            self.a, self.b, self.frozen = tf.Variable(2.0), tf.Variable(3.0), tf.Variable(4.0, False)

        @tf.custom_gradient
        def __call__(self, x):
            def grad(dy, variables):
                return dy * x * self.a, [tf.reduce_sum(dy) * 10 * v for v in variables]

            return x * self.b * self.a * self.frozen, grad

    scale = Scale()
    return everywhere(tf, lambda x: scale(x), tf.constant([0.5, -1.0]), scale.a, scale.b)


@same_as_tensorflow
def test_structures(tf):
    @tf.custom_gradient
    def f(pair, factor):
        result = {"product": pair[0] * pair[1] * factor, "count": tf.size(pair[0]), "same": pair[0]}
        return result, lambda count, product, same: ((product * pair[1] + same, 5 * product), None)

    return everywhere(tf, lambda x: f((x, x * x), 2.0)["product"], tf.constant([0.5, -1.0]))


@same_as_tensorflow
def test_nested_for_a_custom_second_order(tf):
    @tf.custom_gradient
    def f(x):
        @tf.custom_gradient
        def slope(x):
            return 3 * x, lambda ddy: 7 * ddy

        return x * x, lambda dy: dy * slope(x)

    return everywhere(tf, f, tf.constant([0.5, -1.0]))


@same_as_tensorflow
def test_a_gradient_that_calls_its_own_function(tf):
    @tf.custom_gradient
    def flip(x):
        return tf.reverse(x, [0]), lambda dy: 2 * flip(dy)

    @tf.function(autograph=False)
    def orders(x):
        results = [flip(x) ** 6]
        for _ in range(4):
            results += tf.gradients(results[-1], x)
        return results

    return orders(tf.constant([0.5, -1.0]))


@same_as_tensorflow
def test_mistakes(tf):
    x, v = tf.constant(1.0), tf.Variable(2.0)

    def refuse(dy):
        raise NotImplementedError

    mistakes = [
        lambda x: (x * v, lambda dy: dy),
        lambda x: (x * v, lambda dy, variables: (dy, [])),
        lambda x: (x, lambda dy: (dy, dy)),
        lambda x: (x, refuse),
    ]
    never_differentiated = tf.function(tf.custom_gradient(mistakes[-1]), autograph=False)(x)
    return never_differentiated, [outcome(slopes, tf, tf.custom_gradient(f), x) for f in mistakes]


@same_as_tensorflow
def test_recompute_and_pass_through(tf):
    w, x = tf.Variable([2.0, 3.0]), tf.constant([0.5, -1.0])
    block = tf.recompute_grad(lambda a, b: tf.tanh(a * w) * b)
    nested = tf.recompute_grad(lambda a: block(a, a) + a)
    rounded = tf.grad_pass_through(lambda a: tf.round(a * w))

    def run():
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            results = [block(x, x), nested(x), rounded(x)]
        return results, [tape.gradient(y, [x, w]) for y in results]

    return run(), tf.function(run, autograph=False)()


def test_recompute_keeps_no_intermediates_and_has_a_second_order():
    import tensorflow as tf

    made = []

    def f(x):
        hidden = tf.exp(x)
        made.append(weakref.ref(hidden))
        return hidden * hidden

    x = tf.constant(0.5)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.recompute_grad(f)(x)
    gc.collect()
    assert made[0]() is None
    assert tape.gradient(y, x).numpy() == pytest.approx(2 * y.numpy())
    assert slopes(tf, tf.recompute_grad(f), x)[2].numpy() == pytest.approx(4 * y.numpy())


def test_recompute_decorates_methods():
    import tensorflow as tf

    class Block:
        w = tf.Variable(3.0)

        @tf.recompute_grad
        def __call__(self, x):
            return x * x * self.w

    assert_same(slopes(tf, Block(), tf.constant(2.0), Block.w)[1], list(tf.constant([12.0, 4.0])))
