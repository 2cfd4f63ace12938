"""GradientTape, IndexedSlices and tf.gradients."""

import gc
import weakref

import numpy as np
import pytest

from oracle import assert_same, outcome, same_as_tensorflow


def both_modes(tf, function):
    return [outcome(function), outcome(tf.function(function, autograph=False))]


@same_as_tensorflow
def test_structures_and_unconnected_sources(tf):
    w, frozen, unused = tf.Variable([1.0, 2.0]), tf.Variable(3.0, trainable=False), tf.Variable([[1.0]])
    x, unwatched = tf.constant([0.5, -1.0]), tf.constant(2.0)

    def run():
        with tf.GradientTape(persistent=True) as tape:
            tape.watch({"x": x})
            hidden = w * x * frozen * unwatched
            y = tf.tanh(hidden) + hidden
        sources = {"w": w, "rest": (x, frozen, unused, unwatched, hidden)}
        return [
            tape.gradient(y, sources),
            tape.gradient(y, sources, unconnected_gradients="zero"),
            tape.gradient([y, hidden], w, [tf.constant([2.0, 3.0]), x]),
            tape.gradient(unwatched, unwatched),
            tape.gradient(w, w),
        ]

    return both_modes(tf, run)


@same_as_tensorflow
def test_integers_and_stops_carry_no_gradient(tf):
    x, n = tf.constant([1.5, 2.5]), tf.constant([1, 2])

    def run():
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([x, n])
            whole = tf.cast(x, tf.int32)
            targets = [whole, tf.cast(whole, tf.float32), tf.stop_gradient(x), x * tf.cast(n, tf.float32)]
            with tape.stop_recording():
                targets.append(x * x)
        return [tape.gradient(target, [x, n]) for target in targets]

    return both_modes(tf, run)


@same_as_tensorflow
def test_third_order_and_complex(tf):
    x, z = tf.Variable([0.3, 1.2]), tf.Variable([1 + 2j, -0.5j])

    def run():
        with tf.GradientTape() as third:
            with tf.GradientTape() as second:
                with tf.GradientTape() as first:
                    y = tf.sin(x) * tf.exp(x * x)
                dy = first.gradient(y, x)
            ddy = second.gradient(dy, x)
        with tf.GradientTape(persistent=True) as tape:
            square, length = z * z, tf.abs(z)
        return dy, ddy, third.gradient(ddy, x), tape.gradient(square, z), tape.gradient(length, z)

    return both_modes(tf, run)


@same_as_tensorflow
def test_watched_variables_and_reset(tf):
    a, b, c = tf.Variable(1.0, name="a"), tf.Variable(2.0, name="b"), tf.Variable(3.0, False, name="c")
    with tf.GradientTape() as automatic:
        y = b * a * c
    with tf.GradientTape(watch_accessed_variables=False) as manual:
        manual.watch(c)
        z = b * a * c
    with tf.GradientTape() as restarted:
        before = a * a
        restarted.reset()
        after = before * b
    gradients = [tape.gradient(t, [a, b, c]) for tape, t in ((automatic, y), (manual, z), (restarted, after))]
    return gradients, [[v.name for v in tape.watched_variables()] for tape in (automatic, manual, restarted)]


@same_as_tensorflow
def test_a_later_assignment_does_not_change_the_gradient(tf):
    v = tf.Variable([1.0, 2.0])

    def run():
        v.assign([1.0, 2.0])
        with tf.GradientTape() as tape:
            y = v * v
            v.assign_add([1.0, 1.0])
            y = y * v
        return tape.gradient(y, v)

    return both_modes(tf, run)


@same_as_tensorflow
def test_misuse(tf):
    x = tf.Variable(2.0)
    with tf.GradientTape() as used:
        y = x * x
    used.gradient(y, x)
    with tf.GradientTape(persistent=True) as tape:
        y = x * x
        entered_twice = outcome(tape.__enter__)
    return [
        entered_twice,
        outcome(used.gradient, y, x),
        outcome(tape.gradient, None, x),
        outcome(tape.gradient, y, [x, None]),
        outcome(tape.gradient, y, x, [1.0, 2.0]),
        outcome(tape.gradient, y, x, unconnected_gradients="zeros"),
        outcome(tape.watch, 1.0),
        outcome(tape.reset),
        outcome(tf.gradients, y, x),
    ]


@same_as_tensorflow
def test_gathers_give_slices(tf):
    table = tf.Variable(np.arange(8, dtype=np.float32).reshape(4, 2))

    def run():
        with tf.GradientTape(persistent=True) as tape:
            once = tf.gather(table, [3, 3, 0]) ** 2
            twice = tf.reduce_sum(once) + tf.reduce_sum(tf.gather(table, tf.constant([1], tf.int64)))
            mixed = twice + tf.reduce_sum(table)
        summed = tape.gradient(twice, table)
        return (
            tape.gradient(once, table),
            isinstance(summed, tf.IndexedSlices),
            summed + tape.gradient(mixed, table),
        )

    return both_modes(tf, run)


@same_as_tensorflow
def test_indexed_slices(tf):
    values, indices = tf.constant([[1.0, 2.0], [3.0, 4.0]]), tf.constant([2, 2])
    slices = tf.IndexedSlices(values, indices, tf.constant([3, 2]))
    return [
        tf.convert_to_tensor(slices),
        -slices,
        slices.shape,
        str(slices),
        repr(tf.type_spec_from_value(slices)),
        repr(tf.type_spec_from_value(tf.IndexedSlices(values, indices))),
        tf.function(lambda s: -s)(slices),
        outcome(tf.convert_to_tensor, tf.IndexedSlices(values, indices)),
    ]


@same_as_tensorflow
def test_tapes_and_functions(tf):
    w, x = tf.Variable([1.0, 2.0]), tf.constant([3.0, 4.0])
    cube = tf.function(lambda a, b: (a * b * w * w, a, a))
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y, same, twin = cube(x, x)
            total = y + 2 * same + 3 * twin + x
        first = inner.gradient(total, [w, x])
    with tf.GradientTape(persistent=True) as eager:
        z = tf.exp(w)
    return first, outer.gradient(first, [w, x]), tf.function(lambda: eager.gradient(z, w))()


@same_as_tensorflow
def test_a_gradient_taken_in_a_function_that_is_traced_inside_the_block(tf):
    w = tf.Variable([1.0, 2.0])
    with tf.GradientTape() as tape:
        square = w * w
        return tf.function(lambda x: tape.gradient(x * square * w, w))(tf.constant([3.0, 4.0]))


@same_as_tensorflow
def test_gradients_and_hessians_in_a_function(tf):
    w, unused = tf.Variable([1.0, 2.0]), tf.Variable(1.0)

    @tf.function
    def run(x):
        hidden = x * w
        y = hidden**3 + x
        return [
            tf.gradients(y, [x, w, unused]),
            tf.gradients([y, hidden], unused, unconnected_gradients="zero"),
            tf.gradients([y, hidden], [x, hidden], [x, None], stop_gradients=hidden),
            tf.hessians(tf.reduce_sum(y) ** 2, [x, hidden]),
        ]

    return run(tf.constant([[0.5, 1.0], [1.5, -1.0]]))


@same_as_tensorflow
def test_unknown_rank(tf):
    @tf.function(input_signature=[tf.TensorSpec(None)])
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.reduce_prod(tf.nn.softmax(x) * tf.roll(x, 1, 0), axis=-1)
        return tape.gradient(y, x)

    return slope([1.0, 2.0]), slope([[1.0, 2.0], [0.5, 3.0]])


def test_a_composite_source_gives_a_composite_gradient():
    import tensorflow as tf

    slices = tf.IndexedSlices(tf.constant([1.0, 2.0]), tf.constant([2, 2]), tf.constant([3]))
    with tf.GradientTape() as tape:
        tape.watch(slices)
        y = tf.convert_to_tensor(slices) ** 2
    assert_same(
        tape.gradient(y, slices),
        tf.IndexedSlices(tf.constant([6.0, 6.0]), slices.indices, slices.dense_shape),
    )


def test_keras_variables_are_sources():
    import tensorflow as tf

    class Wrapper:
        _should_act_as_resource_variable = True

        def __init__(self, value):
            self.value, self.handle = value, value.handle

        def __tf_tensor__(self, dtype=None, name=None):
            return tf.convert_to_tensor(self.value)

    wrapper = Wrapper(tf.Variable(3.0))
    with tf.GradientTape() as tape:
        y = tf.square(wrapper)
    assert tape.gradient(y, [wrapper])[0].numpy() == 6


def test_a_used_tape_frees_its_tensors():
    import tensorflow as tf

    x = tf.Variable(1.0)
    gc.disable()
    try:
        with tf.GradientTape() as tape:
            hidden = tf.exp(x)
            unrelated = tf.exp(tf.constant(1.0))
            y = hidden * hidden
        kept, ignored = weakref.ref(hidden), weakref.ref(unrelated)
        del hidden, unrelated
        assert kept() is not None and ignored() is None
        tape.gradient(y, x)
        assert kept() is None
    finally:
        gc.enable()


def test_no_recorder_outlives_its_block():
    import tensorflow as tf

    from headrace.core.context import context

    x = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        y = x * x
        tf.function(lambda: tape.gradient(y, x))()
    with pytest.raises(ZeroDivisionError), tf.GradientTape() as tape, tape.stop_recording():
        raise ZeroDivisionError
    assert context.recorders == ()


def test_a_long_chain_needs_no_recursion():
    import tensorflow as tf

    x = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        y = x
        for _ in range(5000):
            y = y + x
    assert tape.gradient(y, x).numpy() == 5001


def test_a_missing_gradient_names_the_op():
    import tensorflow as tf

    from headrace.core.op import OPS

    x = tf.Variable(1.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OPS["Floor"], "gradient_rule", None)
        patch.setattr(OPS["Floor"], "differentiable", True)
        with tf.GradientTape() as tape:
            y = tf.floor(x)
        with pytest.raises(LookupError, match="Floor.*custom_gradient"):
            tape.gradient(y, x)


def test_an_op_that_returns_its_own_input(monkeypatch):
    import tensorflow as tf

    from headrace.core.op import OPS

    monkeypatch.setattr(OPS["Identity"], "kernel_rule", None)
    monkeypatch.setattr(OPS["Identity"], "composite_rule", lambda x: x)
    x = tf.constant(3.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = x * x + OPS["Identity"](x)
    assert tape.gradient(y, x).numpy() == 7
