"""What `headrace build` makes, beside the same model's compiled call from Python. One thread each.

    python benchmarks/built_models.py [MODEL ...]

It needs a C compiler, to link each object as a shared library. Figures are median milliseconds.
"""

import ctypes
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from headrace.deploy import targets
from headrace.deploy.build import build
from headrace.deploy.models import Model, trace

TRIPLE = targets.host_triple()
CPUS = ["native", "x86-64-v3", "x86-64"] if platform.machine() == "x86_64" else ["native", "armv8-a"]


def classifier(shape, *body):
    return keras.Sequential([keras.Input(shape), *body, layers.Dense(10, "softmax")])


def block(width):
    return [layers.Conv2D(width, 3, padding="same"), layers.BatchNormalization(), layers.ReLU()]


MODELS = {
    "MLP": lambda: classifier((784,), layers.Dense(512, "relu"), layers.Dense(256, "relu")),
    "CNN": lambda: classifier(
        (32, 32, 3), *block(32), layers.MaxPooling2D(), *block(64), layers.GlobalAveragePooling2D()
    ),
    "LSTM": lambda: classifier((50, 32), layers.LSTM(128)),
    "MobileNetV2": lambda: keras.applications.MobileNetV2(weights=None),
    "ResNet50": lambda: keras.applications.ResNet50(weights=None),
}


def milliseconds(call):
    call()
    times, end = [], time.perf_counter() + 0.4
    while time.perf_counter() < end or len(times) < 5:
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
    return f"{statistics.median(times) * 1e3:.3f}"


def time_built(function, cpu, x, wanted):
    built = build(function, "model", TRIPLE, cpu)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.o").write_bytes(built.object_file)
        subprocess.run(["cc", "-shared", "model.o", "-lm", "-o", "model.so"], cwd=folder, check=True)
        run = ctypes.CDLL(f"{folder}/model.so").model_run
    y, workspace = np.empty_like(wanted), np.empty(built.interface.workspace_bytes, np.uint8)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (x, y, workspace)]
    result = milliseconds(lambda: run(*pointers))
    np.testing.assert_allclose(y, wanted, 1e-3, 1e-6)
    return result


def row(name):
    model = MODELS[name]()
    x = np.random.default_rng(0).random((1, *model.input_shape[1:]), np.float32)
    function = trace(Model(lambda x: {"y": model(x)}, {"x": tf.TensorSpec(x.shape)}), {}, None)
    tensor = tf.constant(x)
    wanted = function(x=tensor)["y"].numpy()
    built = (time_built(function, cpu, x, wanted) for cpu in CPUS)
    return [name, milliseconds(lambda: function(x=tensor)), *built]


def main():
    tf.config.threading.set_intra_op_parallelism_threads(1)
    keras.utils.set_random_seed(0)
    print("| Model, batch 1 | From Python | " + " | ".join(f"`--cpu {cpu}`" for cpu in CPUS) + " |")
    print("|---" + "|--:" * (1 + len(CPUS)) + "|")
    for name in sys.argv[1:] or MODELS:
        print("| " + " | ".join(row(name)) + " |", flush=True)


if __name__ == "__main__":
    main()
