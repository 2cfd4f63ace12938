"""3x3 convolutions with enough channels, against the array kernels in float64."""

import numpy as np
import pytest
import tensorflow as tf

import headrace
from headrace.compiler.cpu.target import current_target


def with_gradients(x, filters, bias, padding):
    with tf.GradientTape() as tape:
        tape.watch([x, filters])
        y = tf.nn.conv2d(x, filters, 1, padding) + bias
        loss = tf.reduce_sum(y * y)
    return [y, *tape.gradient(loss, [x, filters])]


def direct(monkeypatch, fn, *arguments):
    with monkeypatch.context() as patch:
        patch.setenv("HEADRACE_DISABLE", "winograd")
        return tf.function(fn)(*arguments)


def operands(rng, images, height, width, inputs, outputs, dtype="float32"):
    shapes = (images, height, width, inputs), (3, 3, inputs, outputs), (outputs,)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def assert_close(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize("seed", range(8))
def test_values_and_gradients_at_changing_sizes(seed, monkeypatch, capsys):
    rng = np.random.default_rng(seed)
    dtype, padding = ["float32", "float64"][seed % 4 == 3], ["SAME", "VALID"][seed % 2]
    if seed % 3 == 2 and "+avx2" in current_target().features:
        monkeypatch.setenv("HEADRACE_ISA", "avx2")
    step = tf.function(lambda *arguments: with_gradients(*arguments, padding))
    for call in range(3):
        if call != 1:
            channels = rng.choice([16, 17, 40, 64, 100, 150], 2)
        arguments = operands(rng, rng.integers(3, 9), *rng.integers(6, 24, 2), *channels, dtype)
        wide = [each.astype("float64") for each in arguments]
        expected = direct(monkeypatch, lambda *each: with_gradients(*each, padding), *wide)
        assert_close(step(*arguments), expected, 3e-6 if dtype == "float32" else 1e-13)
    headrace.explain(step, *arguments)
    assert "Winograd" in capsys.readouterr().out


def test_a_few_large_images_are_cut_into_bands(monkeypatch):
    rng = np.random.default_rng(0)
    step = tf.function(lambda *arguments: with_gradients(*arguments, "SAME"))
    for images, height, width in [(1, 64, 66), (3, 64, 49), (2, 48, 64), (5, 40, 50), (1, 64, 40)]:
        arguments = operands(rng, images, height, width, 16, 24)
        wide = [each.astype("float64") for each in arguments]
        expected = direct(monkeypatch, lambda *each: with_gradients(*each, "SAME"), *wide)
        assert_close(step(*arguments), expected, 3e-6)


def test_infinities_and_nan_reach_only_the_results_that_see_them(monkeypatch):
    x, filters, _ = operands(np.random.default_rng(0), 2, 9, 9, 16, 24)
    x[0, 3, 4, 5], x[0, 8, 8, 0], x[1, 0, 5, 9] = np.inf, -np.inf, np.nan
    cotangent = np.abs(np.random.default_rng(1).standard_normal((2, 9, 9, 24), np.float32))

    def both(x, filters, cotangent):
        gradient = tf.raw_ops.Conv2DBackpropFilter(
            input=x, filter_sizes=filters.shape, out_backprop=cotangent, strides=[1] * 4, padding="SAME"
        )
        return tf.nn.conv2d(x, filters, 1, "SAME"), gradient

    expected = direct(monkeypatch, both, x, filters, cotangent)
    for ours, theirs in zip(tf.function(both)(x, filters, cotangent), expected, strict=True):
        assert np.isinf(theirs).any() and np.isnan(theirs).any()
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_blank_regions_stay_exactly_zero_and_flat_ones_stay_tied():
    x, filters, _ = operands(np.random.default_rng(0), 1, 12, 12, 16, 16)
    x[:, :5], x[:, 7:] = 0, x[:, 7:8, :1]
    y = tf.function(tf.nn.conv2d)(x, filters, 1, "VALID").numpy()
    assert not y[:, :3].any()
    assert (y[:, 7:] == y[:, 7:8, :1]).all()
