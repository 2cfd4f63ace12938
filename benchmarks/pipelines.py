#!/usr/bin/env python3
"""Time tf.data pipelines beside TensorFlow's: in memory, from TFRecord files and from CSV.

    pipelines.py --reference REF/bin/python

REF holds tensorflow-cpu, and `headrace` is on PATH. Each library runs in a process of its own, on the same
files. A time is that of the best of several passes, as the machine may be busy. Both must give the same data.
"""

import argparse
import json
import math
import os
import shlex
import tempfile
import time
from typing import Any

import numpy as np
from overhead import output_of

ROWS, FEATURES, BATCH, PASSES = 50_000, 8, 128, 5


def table() -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    return rng.normal(size=(ROWS, FEATURES)).astype(np.float32), rng.integers(0, 10, ROWS)


def write_files(folder: str) -> None:
    import tensorflow as tf

    with (
        tf.io.TFRecordWriter(f"{folder}/table.tfrecord") as records,
        open(f"{folder}/table.csv", "w") as text,
    ):
        for row, label in zip(*table()):
            example = tf.train.Example()
            example.features.feature["x"].float_list.value.extend(row)
            example.features.feature["label"].int64_list.value.append(label)
            example.features.feature["tags"].int64_list.value.extend(range(int(abs(row[0]) * 20)))
            records.write(example.SerializeToString(deterministic=True))
            print(label, *(f"{value:.5f}" for value in row), sep=",", file=text)


def pipelines(folder: str) -> dict[str, Any]:
    """Datasets whose elements are batches of features and labels."""
    import tensorflow as tf

    features, labels = table()
    images = np.random.default_rng(1).integers(0, 256, (ROWS, 28, 28), np.uint8)
    schema = {
        "x": tf.io.FixedLenFeature([FEATURES], tf.float32),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }
    defaults = [0] + [0.0] * FEATURES
    auto = tf.data.AUTOTUNE

    def pair(parsed: Any) -> Any:
        return parsed["x"], parsed["label"]

    def varying(record: Any) -> Any:
        parsed = tf.io.parse_single_example(
            record, {"tags": tf.io.VarLenFeature(tf.int64), "label": schema["label"]}
        )
        return tf.sparse.to_dense(parsed["tags"]), parsed["label"]

    def stacked(label: Any, *columns: Any) -> Any:
        return tf.stack(columns, -1), label

    def decode(lines: Any) -> Any:
        return stacked(*tf.io.decode_csv(lines, defaults))

    def in_memory(data: Any, function: Any) -> Any:
        shuffled = tf.data.Dataset.from_tensor_slices((data, labels)).shuffle(10_000, seed=1)
        return shuffled.map(lambda x, label: (function(x), label), auto).batch(BATCH)

    records = tf.data.TFRecordDataset(f"{folder}/table.tfrecord")
    lines = tf.data.TextLineDataset(f"{folder}/table.csv")
    rows = tf.data.experimental.CsvDataset(f"{folder}/table.csv", defaults)
    found = {
        "shuffle, map, batch: rows": in_memory(features, lambda x: (x - 0.5) * 2.0),
        "shuffle, map, batch: images": in_memory(images, lambda x: tf.cast(x, tf.float32) / 255.0),
        "TFRecord: parse, batch": records.map(
            lambda r: pair(tf.io.parse_single_example(r, schema)), auto
        ).batch(BATCH),
        "TFRecord: batch, parse": records.batch(BATCH).map(
            lambda r: pair(tf.io.parse_example(r, schema)), auto
        ),
        "TFRecord: varying, padded": records.map(varying, auto).padded_batch(BATCH),
        "CSV lines: decode, batch": lines.map(decode, auto).batch(BATCH),
        "CSV lines: batch, decode": lines.batch(BATCH).map(decode, auto),
        "CsvDataset: batch": rows.batch(BATCH).map(stacked),
    }
    return {name: dataset.prefetch(auto) for name, dataset in found.items()}


def time_pipelines(folder: str) -> dict[str, tuple[float, float]]:
    """Seconds per pass in this process, and a checksum that depends on the order of the batches."""
    results = {}
    for name, dataset in pipelines(folder).items():
        batches = enumerate(dataset.as_numpy_iterator(), 1)
        checksum = sum(n * float(np.abs(x).sum(dtype=np.float64) + y.sum()) for n, (x, y) in batches)
        times = []
        for _ in range(PASSES):
            start = time.perf_counter()
            for _ in dataset:
                pass
            times.append(time.perf_counter() - start)
        results[name] = min(times), checksum
    return results


def run(runner: str, *arguments: str) -> str:
    return output_of([*shlex.split(runner), os.path.abspath(__file__), *arguments])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--headrace", default="headrace run", help="command that runs a program on headrace")
    parser.add_argument("--reference", help="interpreter with TensorFlow; without it, headrace alone")
    parser.add_argument("--write", help=argparse.SUPPRESS)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.write:
        write_files(args.write)
        return
    if args.measure:
        print(json.dumps(time_pipelines(args.measure)))
        return

    with tempfile.TemporaryDirectory() as folder:
        run(args.headrace, "--write", folder)
        ours = json.loads(run(args.headrace, "--measure", folder).splitlines()[-1])
        theirs = (
            json.loads(run(args.reference, "--measure", folder).splitlines()[-1]) if args.reference else {}
        )
    title = f"{ROWS} elements"
    print(f"{title:30}{'headrace':>12}" + (f"{'TensorFlow':>14}{'speed-up':>12}" if theirs else ""))
    for name, (seconds, checksum) in ours.items():
        comparison = ""
        if theirs:
            comparison = f"{theirs[name][0] * 1e3:11.1f} ms{theirs[name][0] / seconds:11.1f}x"
            comparison += "" if math.isclose(checksum, theirs[name][1], rel_tol=1e-6) else "  DIFFERENT DATA"
        print(f"{name:30}{seconds * 1e3:9.1f} ms{comparison}")


if __name__ == "__main__":
    main()
