"""Whole training steps give the CPU's results and run as one graph, and NVRTC compiles their kernels."""

import sys
from pathlib import Path

import emulator
import numpy as np
import pytest
import tensorflow as tf

from headrace.compiler.cuda import jit, schedule

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import engines
import gpu as benchmark
import workloads


@pytest.fixture
def sources(monkeypatch):
    """Those of all kernels that the test uses."""
    found, functions = {}, jit.functions

    def noting(sources):
        found.update(dict.fromkeys(sources := list(sources)))
        return functions(sources)

    monkeypatch.setattr(jit, "functions", noting)
    return found


def losses(workload, engine, steps, monkeypatch):
    monkeypatch.setattr(workloads, "rng", np.random.default_rng(0))
    step, _ = workload(engine("graph"))
    return [float(step()) for _ in range(steps)]


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_plain_workload(name, gpu, sources, monkeypatch):
    found = losses(workloads.WORKLOADS[name], engines.TensorFlow, 2, monkeypatch)
    with tf.device("CPU"):
        monkeypatch.setenv("HEADRACE_COMPILE", "never")
        expected = losses(workloads.WORKLOADS[name], engines.TensorFlow, 2, monkeypatch)
    np.testing.assert_allclose(found, expected, 1e-4)
    if gpu:
        if name != "simulate":  # which is so few kernels that they are launched directly
            assert [gpu.calls[each] for each in ("cuGraphInstantiateWithFlags", "cuGraphLaunch")] == [1, 2]
            assert not gpu.calls["cuLaunchKernel"]
        emulator.compile_with_nvrtc(sources)


def test_mixed_precision_step(gpu, libraries_take_all, sources, monkeypatch):
    workload = workloads.sized(
        workloads.transformer, batch=2, length=16, width=32, heads=2, layers=1, words=40
    )
    found = losses(workload, benchmark.MixedTensorFlow, 3, monkeypatch)
    with tf.device("CPU"):
        monkeypatch.setenv("HEADRACE_COMPILE", "never")
        np.testing.assert_allclose(found, losses(workload, benchmark.MixedTensorFlow, 3, monkeypatch), 1e-2)
    if gpu:
        assert gpu.calls["cublasGemmEx"] and gpu.calls["cublasGemmStridedBatchedEx"]
        emulator.compile_with_nvrtc([*sources, schedule.SET_CONDITION])


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize("layer", ["LSTM", "GRU"])
def test_keras_fit(layer, gpu, monkeypatch):
    keras = pytest.importorskip("keras")
    numbers = np.random.default_rng(0)
    x, y = numbers.integers(1, 20, (16, 5)), numbers.integers(3, size=16)
    x[::2, 3:] = 0

    def fit():
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Embedding(20, 4, mask_zero=True), getattr(keras.layers, layer)(6)]
        model = keras.Sequential([*layers, keras.layers.Dropout(0.2), keras.layers.Dense(3, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy")
        return model.fit(x, y, 8, epochs=2, shuffle=False, verbose=0).history["loss"], model.weights[0]

    found, weights = fit()
    assert "GPU:0" in weights.value.device
    assert not gpu or gpu.calls["cuGraphLaunch"] >= 4
    tf.config.set_visible_devices([], "GPU")
    monkeypatch.setenv("HEADRACE_COMPILE", "never")
    expected, wanted = fit()
    np.testing.assert_allclose(found, expected, 1e-5)
    np.testing.assert_allclose(weights, wanted, atol=1e-5)
