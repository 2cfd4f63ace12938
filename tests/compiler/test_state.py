"""Variables and errors in compiled code."""

import gc
import threading
import weakref

import numpy as np
import pytest
import tensorflow as tf


def test_a_read_is_not_changed_by_a_later_update():
    v = tf.Variable([1.0, 2.0])
    double = tf.function(lambda: v.assign(v * 2)[0])
    double()
    whole, part = v.read_value(), v.read_value()[1:]
    double()
    del whole
    double()
    assert part.numpy().tolist() == [4]
    assert v.numpy().tolist() == [8, 16]


def test_an_assigned_tensor_is_not_overwritten():
    start = tf.constant([1.0, 2.0])
    v = tf.Variable(start)
    tf.function(lambda: v.assign_add([1.0, 1.0]))()
    assert start.numpy().tolist() == [1, 2]


def test_variables_can_trade_values_and_be_passed_twice():
    def swap(a, b):
        old = a.read_value()
        a.assign(b + 1)
        b.assign(old)

    concrete = tf.function(swap)
    a, b = tf.Variable([1.0, 2.0]), tf.Variable([3.0, 4.0])
    concrete(a, b)
    assert (a.numpy().tolist(), b.numpy().tolist()) == ([4, 5], [1, 2])
    concrete(a, a)
    assert a.numpy().tolist() == [4, 5]


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.assign(w * 2),
        lambda w: w.assign_add(w),
        lambda w: w.scatter_add(tf.IndexedSlices(w.read_value(), tf.range(96))),
        lambda w: tf.function(lambda: w.assign(w * 2))(),
    ],
)
def test_work_kept_between_calls_follows_the_variables(change):
    w, x = tf.Variable(tf.ones([96, 256])), tf.ones([4, 96])
    function = tf.function(
        lambda x: tf.reduce_mean(x @ tf.sqrt(w * w)), input_signature=[tf.TensorSpec([None, 96])]
    )
    for expected in (96, 192, 384):
        assert [function(rows).numpy() for rows in (x, x, x[:2], x)] == [expected] * 4
        change(w)


def test_python_in_the_middle_sees_and_changes_variables():
    v, seen = tf.Variable(1.0), []

    def meddle():
        seen.append(float(v))
        v.assign(10.0)

    @tf.function
    def work():
        before = v + 0
        for _ in tf.range(2):
            v.assign_add(1.0)
            tf.py_function(meddle, [], [])
        return before, v * 2

    assert [float(result) for result in work()] == [1, 20]
    assert seen == [2, 11]


def test_a_bad_index_names_the_users_line_and_loses_nothing():
    table, count = tf.Variable(tf.ones([5, 3])), tf.Variable(0)

    @tf.function
    def step(rows):
        count.assign_add(1)
        picked = tf.gather(table, rows)
        table.assign(table * tf.reduce_sum(picked))

    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"(?s)tf.gather: .*7.*test_state.py:\d+: picked ="
    ):
        step(tf.constant([1, 7]))
    assert count.numpy() == 1
    assert (table.numpy() == 1).all()
    step(tf.constant([1, 2]))
    assert (table.numpy() == 6).all()


def test_an_assertion_stops_the_assignments_after_it():
    v = tf.Variable([1.0, 2.0])

    @tf.function
    def step(x):
        doubled = v * 2
        tf.debugging.assert_positive(x, message="not positive")
        v.assign(doubled)

    with pytest.raises(tf.errors.InvalidArgumentError, match="not positive"):
        step(tf.constant(-1.0))
    assert v.numpy().tolist() == [1, 2]


def test_only_what_runs_can_fail():
    @tf.function(input_signature=[tf.TensorSpec([None]), tf.TensorSpec([], tf.bool)])
    def work(x, fold):
        tf.gather(x, 99)
        return tf.cond(fold, lambda: tf.reduce_sum(tf.reshape(x, [2, 2])), lambda: x[0])

    assert work(tf.ones([3]), False) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"tf\.reshape"):
        work(tf.ones([3]), True)


def test_too_much_memory_is_an_error():
    def huge(x):
        square = tf.tanh(x[:, None] * x)
        return tf.reduce_sum(square @ square[:, :8])

    with pytest.raises(tf.errors.ResourceExhaustedError):
        tf.function(huge)(tf.ones([1_000_000]))


def test_threads_share_a_function_and_its_variables():
    w, x = tf.Variable(tf.zeros([128, 128])), tf.ones([128, 128])
    step = tf.function(lambda: w.assign_add(x @ x)[0, 0])
    uneven = []

    def work():
        for _ in range(50):
            step()
            uneven.append(np.ptp(w.numpy()))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not any(uneven)
    assert (w.numpy() == 128 * 200).all()


def test_a_dropped_function_frees_its_variables_and_memory():
    v = tf.Variable(tf.ones([64, 64]))
    function = tf.function(lambda x, v=v: tf.reduce_sum(tf.tanh(x @ v) @ v))
    function(tf.ones([64, 64]))
    (space,) = function.get_concrete_function(tf.ones([64, 64])).graph.family["workspaces"]
    left = [weakref.ref(space), weakref.ref(v.handle._storage[()])]
    del function, v, space
    gc.collect()
    assert [reference() for reference in left] == [None, None]


def test_a_result_lives_as_long_as_any_view_of_it():
    fill = tf.function(lambda x: tf.ones([300, 300]) * x)
    rows = [fill(tf.constant(float(number)))[7] for number in range(4)]
    assert [row.numpy().max() for row in rows] == [0, 1, 2, 3]
    addresses = {fill(tf.constant(9.0))._storage.ctypes.data for _ in range(5)}
    assert len(addresses) == 1


def test_a_cotangent_of_the_wrong_size_is_never_read_past_its_end():
    function, x = tf.function(lambda x: tf.tanh(x) * x), tf.ones([5000])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = function(x)
    tape.gradient(y, x, output_gradients=tf.ones([5000]))
    with pytest.raises(tf.errors.InvalidArgumentError):
        tape.gradient(y, x, output_gradients=tf.ones([7]))
