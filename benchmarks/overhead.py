#!/usr/bin/env python3
"""Time the fixed costs of headrace beside TensorFlow's: start-up, small eager ops, a tf.function, Keras.

    overhead.py --reference REF/bin/python

Without `--reference`, it times headrace alone. Each library runs in processes of its own, and a time is the
best of several, as the machine may be busy.
"""

import argparse
import json
import time
import timeit

from harness import (
    add_headrace,
    new_parser,
    output_of,
    result_of,
)

START_UP = "import tensorflow as tf; (tf.constant(1.0) + 1).numpy()"
SETUP = """
import tensorflow as tf
x = tf.constant([1.0, 2.0, 3.0, 4.0])
m = tf.ones([4, 4])
v = tf.Variable(x)
function = tf.function(lambda x: x + 1)
"""
STATEMENTS = [
    "x + x",
    "x * 2.0",
    "x[1:3]",
    "tf.reduce_sum(x)",
    "tf.reshape(x, [2, 2])",
    "tf.matmul(m, m)",
    "tf.nn.relu(x)",
    "tf.constant(1.0)",
    "v.assign_add(x)",
    "function(x)",
]
KERAS_SETUP = """
import numpy as np
from tensorflow import keras
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(3, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
rows, labels = np.random.default_rng(0).random((8000, 4), np.float32), np.arange(8000) % 3
"""
# label: (statement, how many of the labelled thing it does)
KERAS_STATEMENTS = {
    "Keras fit, one step": ("model.fit(rows, labels, batch_size=8, verbose=0)", 1000),
    "Keras predict, 8 rows": ("model.predict(rows[:8], verbose=0)", 1),
    "Keras model(8 rows)": ("for _ in range(20): model(rows[:8])", 20),
}


def time_keras() -> dict[str, float]:
    """Seconds per Keras step or call on a tiny Dense model, in this process."""
    namespace: dict[str, object] = {}
    exec(KERAS_SETUP, namespace)
    return {
        label: min(timeit.repeat(statement, number=1, repeat=10, globals=namespace)) / count
        for label, (statement, count) in KERAS_STATEMENTS.items()
    }


def time_statements() -> dict[str, float]:
    """Seconds per statement, in this process."""
    namespace: dict[str, object] = {}
    exec(SETUP, namespace)
    calls = 1000
    return {s: min(timeit.repeat(s, number=calls, repeat=20, globals=namespace)) / calls for s in STATEMENTS}


def measure(python: list[str]) -> dict[str, float]:
    """Seconds for start-up and for each statement, under the command `python`."""
    start_ups = []
    for _ in range(5):
        start = time.perf_counter()
        output_of([*python, "-c", START_UP])
        start_ups.append(time.perf_counter() - start)
    statements = result_of([*python, __file__, "--measure"])
    return {"import and one op": min(start_ups), **statements}


def show(seconds: float) -> str:
    return f"{seconds * 1e3:9.0f} ms" if seconds >= 0.01 else f"{seconds * 1e6:9.2f} us"


def main() -> None:
    parser = new_parser(__doc__, needs_reference=False)
    add_headrace(parser)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(time_statements() | time_keras()))
        return

    ours = measure(args.headrace)
    theirs = measure(args.reference) if args.reference else {}
    print(f"{'':24}{'headrace':>12}" + (f"{'TensorFlow':>14}{'ours/theirs':>14}" if theirs else ""))
    for name, seconds in ours.items():
        comparison = f"  {show(theirs[name])}{seconds / theirs[name]:14.3f}" if theirs else ""
        print(f"{name:24}{show(seconds)}{comparison}")


if __name__ == "__main__":
    main()
