"""Loops that write to a TensorArray with `dynamic_size`."""

import pytest

from oracle import same_as_tensorflow

# The size at the start, the number of iterations, and where iteration i writes.
APPENDS = {
    "counter": (0, 4, lambda i, array: i),
    "size": (0, 4, lambda i, array: array.size()),
    "once": (0, 1, lambda i, array: i),
    "after others": (2, 3, lambda i, array: i + 2),
}
OTHERS = {
    "within": (4, 4, lambda i, array: i),
    "past the end": (2, 4, lambda i, array: i),
    "gaps": (0, 3, lambda i, array: 2 * i),
    "backwards": (0, 4, lambda i, array: 3 - i),
    "one place": (1, 3, lambda i, array: 0 * i),
    "never": (2, 0, lambda i, array: i),
}


def differentiated(tf, size, count, place, reads=False):
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            array = tf.TensorArray(
                tf.float32, 0, dynamic_size=True, clear_after_read=False, element_shape=[2]
            )
            for i in range(size):
                array = array.write(i, x * x)
            state = x
            for i in tf.range(count):
                state = tf.sin(state) + x
                array = array.write(place(i, array), state)
                if reads:
                    state *= array.read(0)
            stacked = array.stack()
            loss = tf.reduce_sum(tf.cumsum(stacked) ** 2)
        return stacked, tape.gradient(loss, x)

    return tf.function(run)


@same_as_tensorflow
def test_values_and_gradients(tf):
    x = tf.constant([0.3, -0.7])
    return {
        name: [differentiated(tf, *case, reads)(x) for reads in (False, True)]
        for name, case in (APPENDS | OTHERS).items()
    }


@pytest.mark.parametrize("name", ["counter", "size", "once"])
def test_appending_stays_in_native_code(name, capsys, monkeypatch):
    import tensorflow as tf

    import headrace

    monkeypatch.setenv("HEADRACE_COMPILE", "always")
    headrace.explain(differentiated(tf, *APPENDS[name]), tf.ones([2]))
    assert " 0 steps that leave native code" in capsys.readouterr().out


def test_second_derivatives():
    import tensorflow as tf

    @tf.function
    def curvature(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                powers, power = tf.TensorArray(tf.float32, 0, dynamic_size=True).write(0, x), x
                for i in tf.range(1, 4):
                    power *= x
                    powers = powers.write(i, power)
                total = tf.reduce_sum(powers.stack())
            slope = inner.gradient(total, x)
        return slope, outer.gradient(slope, x)

    assert [float(each) for each in curvature(tf.constant(2.0))] == [1 + 4 + 12 + 32, 2 + 12 + 48]
