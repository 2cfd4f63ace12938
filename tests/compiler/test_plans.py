"""What functions compile to, as `headrace.explain` shows it."""

import collections
import importlib
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import headrace
from headrace.compiler import eager
from headrace.compiler.cpu import jit
from headrace.compiler.executable import Executable


@pytest.fixture
def explain(capsys):
    def text(*args, **kwargs):
        headrace.explain(*args, **kwargs)
        return capsys.readouterr().out

    return text


@pytest.fixture
def compilations(monkeypatch):
    """Counts the kernels that are looked for on disk or compiled."""
    keys, read = [], jit.cache.read
    monkeypatch.setattr(jit.cache, "read", lambda key: keys.append(key) or read(key))
    return keys


def test_bias_and_activation_join_the_product(explain):
    w, b = tf.Variable(tf.ones([20, 30])), tf.Variable(tf.ones([30]))
    header, kernel = explain(lambda x: tf.nn.relu(x @ w + b), tf.ones([8, 20])).splitlines()
    assert "1 kernels" in header
    assert "0 steps that leave native code" in header
    assert re.search(r"product \[8, 30\] over \[20\]: MatMul, AddV2, Relu \(test_plans.py:\d+\)", kernel)


def test_a_step_that_leaves_native_code_says_why(explain):
    text = explain(lambda x: tf.reduce_sum(tf.boolean_mask(x, x > 0)) * 2, tf.ones([8]))
    assert re.search(r"PYTHON Where .*: it has no native kernel", text)
    assert re.search(r"PYTHON Sum .*: a shape depends on the data", text)
    assert "Mul" in text.splitlines()[-1]
    assert "PYTHON" not in text.splitlines()[-1]


def test_timing_puts_the_variables_back(explain):
    w = tf.Variable(tf.ones([64, 64]))
    text = explain(lambda x: w.assign(x @ w)[0, 0], tf.ones([64, 64]), timed=True)
    assert re.search(r"peak: \d+ GFLOP/s in float32, \d+ GB/s in cache and \d+ GB/s in memory", text)
    assert re.search(r"\d+\.\d +\d+ +\d+ +\d+ +\d+% (compute|cache) +product", text)
    assert (w.numpy() == 1).all()


@pytest.mark.parametrize(
    "name", ["train_mlp_small", "train_cnn", "train_lstm", "train_transformer", "train_pinn", "simulate"]
)
def test_a_benchmark_step_never_leaves_native_code(name, explain, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    engine = importlib.import_module("engines").TensorFlow("graph")
    engine.runner = lambda step, arrays: explain(step, *map(tf.constant, arrays))
    text, _ = importlib.import_module("workloads").WORKLOADS[name](engine)
    assert " 0 steps that leave native code" in text


def test_a_loop_fills_its_list_in_place(explain):
    def running(x):
        rows = tf.TensorArray(tf.float32, 500).write(0, x)
        for step in tf.range(1, 500):
            rows = rows.write(step, tf.tanh(rows.read(step - 1)))
        return rows.stack()

    text = explain(running, tf.ones([100]))
    assert "PYTHON" not in text
    assert "copy 200,000 bytes" not in text


def test_an_elementwise_loop_runs_inside_its_kernel(explain):
    def decay(x, v):
        for _ in tf.range(300):
            x, v = x + v / 8, v - x / 8
        return x, v

    arguments = tf.linspace(0.0, 1.0, 5000), tf.ones([5000])
    assert "300 times" in explain(decay, *arguments)
    np.testing.assert_array_equal(tf.function(decay)(*arguments), decay(*arguments))


@pytest.mark.parametrize("signature", [None, [tf.TensorSpec([None, None, 24])]])
def test_a_third_size_compiles_nothing(signature, compilations):
    w = tf.Variable(np.random.default_rng(0).normal(size=(24, 48)).astype(np.float32))

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.softmax(tf.tanh(x @ w))[..., :5])
        return loss, tape.gradient(loss, w)

    function = tf.function(step, input_signature=signature)
    for number, shape in enumerate([(8, 11), (5, 13), (7, 12), (3, 29), (2, 3), (16, 24), (37, 41)]):
        x = tf.random.stateless_normal([*shape, 24], [number, 0])
        compilations.clear()
        results = function(x)
        assert number < 2 or not compilations
        for found, wanted in zip(results, step(x), strict=True):
            np.testing.assert_allclose(found, wanted, 1e-4, 1e-7)


def test_a_batch_of_unknown_shape_is_followed_by_compiled_code(explain):
    w = tf.Variable(tf.ones([3, 4]))

    def total(dataset):
        result = 0.0
        for batch in dataset:
            w.assign_add(w)
            result += tf.reduce_sum(tf.sqrt(batch @ w))
        return result

    dataset = tf.data.Dataset.from_tensor_slices(tf.ones([10, 3])).batch(4)
    assert "PYTHON Sqrt" not in explain(total, dataset)
    assert float(tf.function(total)(dataset)) == pytest.approx(16 * 6**0.5 + 16 * 12**0.5 + 8 * 24**0.5)


def test_large_eager_ops_are_compiled_and_report_their_own_line(compilations):
    x = np.random.default_rng(0).normal(size=(301, 157)).astype(np.float32)
    np.testing.assert_allclose(tf.matmul(x, x, transpose_a=True), x.T @ x, 1e-4, 1e-3)
    assert compilations
    labels = np.zeros(301, np.int32)
    tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x)
    with pytest.raises(tf.errors.InvalidArgumentError, match="labels - 1"):
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels - 1, x)


@pytest.mark.parametrize(("rows", "native"), [(40, True), (37, False)])
def test_a_sliding_slice_has_a_fixed_shape_if_it_stays_inside(rows, native, explain):
    def total(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = 0.0
            for batch in tf.range(5):
                result = result / 2 + tf.reduce_sum(x[batch * 8 : (batch + 1) * 8] ** 2)
        return result, tape.gradient(result, x)

    x = tf.reshape(tf.range(rows * 3.0), [rows, 3])
    assert ("PYTHON" not in explain(total, x)) == native
    for found, wanted in zip(tf.function(total)(x), total(x), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-6)


@pytest.mark.parametrize("rows", [3, 5, 10, 12])
@pytest.mark.parametrize("end", [lambda end, rows: end, tf.minimum])
def test_a_short_last_batch_stays_native(explain, rows, end):
    w = tf.Variable(tf.ones([3, 1]))

    def epoch(x):
        w.assign(tf.ones([3, 1]))
        losses = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        for start in tf.range(0, rows, 4):
            batch = x[start : end(start + 4, rows)]
            losses = losses.write(losses.size(), tf.reduce_mean(batch @ w))
            w.assign_sub(tf.reduce_sum(batch, 0)[:, None] / 99)
        return losses.stack(), w.read_value()

    x = tf.reshape(tf.range(rows * 3.0), [rows, 3])
    for found, wanted in zip(tf.function(epoch)(x), epoch(x), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-5)
    assert " 0 steps that leave native code" in explain(epoch, x)


def test_a_small_function_keeps_a_plan_for_each_of_many_lengths(monkeypatch):
    plans, compile = [], Executable.compile
    monkeypatch.setattr(Executable, "compile", lambda *given: plans.append(None) or compile(*given))
    total = tf.function(lambda x: tf.reduce_sum(x + 1), input_signature=[tf.TensorSpec([None])])
    for length in [*range(1, 81)] * 2:
        assert total(np.zeros(length, np.float32)) == length
    assert len(plans) == 80


def test_several_short_slices_leave_the_model_compiled(explain):
    w = tf.Variable(tf.ones([3, 1]))

    def total(x):
        result = 0.0
        for start in tf.range(0, 10, 2):
            result += tf.reduce_mean(x[start : start + 5] @ w)
        return result

    x = tf.reshape(tf.range(30.0), [10, 3])
    assert tf.function(total)(x).numpy() == pytest.approx(total(x).numpy())
    assert re.search(r"PYTHON MatMul .*compiled apart", explain(total, x))


def test_the_gradient_of_a_loop_with_a_short_last_batch():
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = 1.0
            for start in tf.range(0, 10, 4):
                result = tf.sin(result + tf.reduce_mean(x[start : start + 4] ** 2))
        return tape.gradient(result, x)

    x = tf.reshape(tf.range(30.0), [10, 3]) / 30
    np.testing.assert_allclose(tf.function(gradient)(x), gradient(x), 1e-4)


@pytest.mark.parametrize("outputs", [20, 96, 128])
def test_packed_weights_keep_to_the_groups_of_a_convolution(outputs):
    filters = tf.Variable(tf.random.stateless_normal([3, 3, 8, 8 * outputs], [1, 2]))
    image = tf.random.stateless_normal([1, 6, 6, 64], [3, 4])
    found = tf.function(lambda x: tf.nn.conv2d(x, filters, 1, "VALID"))(image)
    windows = np.lib.stride_tricks.sliding_window_view(image.numpy().reshape(6, 6, 8, 8), (3, 3), (0, 1))
    wanted = np.einsum("yxgcij,ijcgo->yxgo", windows, filters.numpy().reshape(3, 3, 8, 8, outputs))
    np.testing.assert_allclose(found, wanted.reshape(found.shape), atol=1e-4)


def test_plans_with_one_prologue_keep_its_results_until_a_variable_changes():
    rng = np.random.default_rng(0)
    w, frozen = (
        tf.Variable(rng.standard_normal((96, 256), np.float32)),
        rng.standard_normal((256, 128), np.float32),
    )
    function = tf.function(lambda x: x @ (w * 2) @ frozen, input_signature=[tf.TensorSpec([None, 96])])
    for step, rows in enumerate([16, 8, 16, 1, 8, 1100, 8, 16]):
        if step % 3 == 2:
            w.assign_add(tf.ones_like(w))
        x = rng.standard_normal((rows, 96), np.float32)
        np.testing.assert_allclose(function(x), x @ (w.numpy() * 2) @ frozen, rtol=1e-3, atol=0.05)
    executable = function.get_concrete_function()._executable
    first, second = (executable.compile([tf.ones([rows, 96]), w.handle]) for rows in (8, 16))
    assert first.start and first.table.prologue == second.table.prologue
    assert any(a is b and a.size == frozen.size for a in first._constants for b in second._constants)


def test_eager_arithmetic_stops_planning_for_shapes_that_do_not_come_back(monkeypatch):
    monkeypatch.setattr(eager, "_shapes_met", collections.defaultdict(set))
    eager._compiled.cache_clear()
    for rows in range(300, 400):
        photo = np.full((rows, 301), rows, np.float32)
        np.testing.assert_array_equal(tf.constant(photo) / 255, photo / 255)
    planned = eager._compiled.cache_info().currsize
    np.testing.assert_array_equal(tf.constant(photo) / 255, photo / 255)
    assert 0 < planned < 50 and eager._compiled.cache_info().currsize == planned + 1


def test_a_count_is_not_taken_from_a_list_that_the_loop_rewrites():
    def steps(x):
        strides, i, count = tf.TensorArray(tf.int32, 2, element_shape=()), tf.constant(0), 0
        while i < 12:
            i += 1 + strides.read(0)
            strides, count = strides.write(0, x), count + 1
        return count

    assert tf.function(steps)(tf.constant(3)) == 4
