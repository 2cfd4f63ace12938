"""What `headrace build` makes, beside the same model's compiled call from Python. One thread each.

    python benchmarks/built_models.py [MODEL ...]

It needs a C compiler, to link each object as a shared library. Figures are median milliseconds.
"""

import ctypes
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import small_models
import tensorflow as tf
from harness import (
    median_seconds,
    print_header,
    print_row,
)

from headrace.deploy import targets
from headrace.deploy.build import build
from headrace.deploy.models import Model, trace

TRIPLE = targets.host_triple()
CPUS = ["native", "x86-64-v3", "x86-64"] if platform.machine() == "x86_64" else ["native", "armv8-a"]


MODELS = {
    "MLP": small_models.mlp,
    "CNN": small_models.cnn,
    "LSTM": small_models.lstm,
    "MobileNetV2": lambda: keras.applications.MobileNetV2(weights=None),
    "ResNet50": lambda: keras.applications.ResNet50(weights=None),
}


def milliseconds(call):
    call()
    return f"{median_seconds(call, seconds=0.4) * 1e3:.3f}"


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
    print_header("Model, batch 1", "From Python", *(f"`--cpu {cpu}`" for cpu in CPUS))
    for name in sys.argv[1:] or MODELS:
        print_row(*row(name))


if __name__ == "__main__":
    main()
