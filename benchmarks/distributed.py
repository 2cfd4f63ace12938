#!/usr/bin/env python3
"""A training step on two workers beside TensorFlow's, the cost of an all-reduce, and a projection from them.

    distributed.py --reference REF/bin/python

Run it with a Python that has headrace[mpi]. Each worker, TensorFlow's too, gets half of this machine's cores.
The step is a custom loop, as TensorFlow cannot run Keras's `fit` on several workers.
"""

import argparse
import json
import math
import os
import subprocess

from harness import (
    HEADRACE,
    free_port,
    median_seconds,
    new_parser,
    print_header,
    print_row,
    result_of,
)

ROWS = 64  # of a batch, for each worker
MODELS = {"small": [64, 128, 128, 10], "large": [1024, 1024, 1024, 1024, 10]}  # widths of dense layers
MESSAGE_BYTES = [4, 4 << 10, 256 << 10, 4 << 20, 32 << 20]
MACHINES = [8, 16, 32, 64, 128, 256]
NETWORKS = {"25 Gb/s Ethernet": (20e-6, 25e9 / 8), "200 Gb/s InfiniBand": (2e-6, 200e9 / 8)}  # s, bytes/s
PROJECTED_ROWS = [64, 1024]
BUCKET_BYTES = 4 << 20


def seconds_each(call, calls):
    """The median, after two calls to warm up. The count is fixed, as all workers must make the same calls."""
    call()
    call()
    return median_seconds(call, calls)


def training_step(tf, strategy, widths, rows):
    import keras

    keras.utils.set_random_seed(0)
    with strategy.scope():
        hidden = [keras.layers.Dense(width, "relu") for width in widths[1:-1]]
        model = keras.Sequential([keras.Input(widths[:1]), *hidden, keras.layers.Dense(widths[-1])])
        optimizer = keras.optimizers.SGD(1e-4, momentum=0.9)
        optimizer.build(model.trainable_variables)

    def replica_step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    step = tf.function(lambda x, y: strategy.reduce("SUM", strategy.run(replica_step, (x, y)), None))
    batch = tf.random.normal((rows, widths[0])), tf.range(rows) % widths[-1]
    return lambda: float(step(*batch))


def all_reduce_seconds(tf, strategy, size):
    count = max(2, min(100, (4 << 20) // size))

    @tf.function
    def repeated(x):
        for _ in tf.range(count):
            x = strategy.reduce("SUM", x, None)
        return x[0]

    zeros = tf.zeros(size // 4)
    return seconds_each(lambda: float(repeated(zeros)), 11) / count


def work(engine):
    import tensorflow as tf

    strategy, found = tf.distribute.MultiWorkerMirroredStrategy(), {}
    for name, widths in MODELS.items():
        calls = 2000 if (name, engine) == ("small", "headrace") else 30
        found[name] = seconds_each(training_step(tf, strategy, widths, ROWS), calls)
        if engine == "headrace":
            for rows in PROJECTED_ROWS:
                alone = training_step(tf, tf.distribute.get_strategy(), widths, rows)
                found[f"{name} alone {rows}"] = seconds_each(alone, max(5, calls * ROWS // rows))
    if engine == "headrace":
        found["all-reduce"] = [all_reduce_seconds(tf, strategy, size) for size in MESSAGE_BYTES]
    if strategy.cluster_resolver.task_id == 0:
        print(json.dumps(found))


def run_tensorflow(python):
    from headrace.distribute.launching import own_cores

    cluster = {"worker": [f"localhost:{free_port()}" for _ in range(2)]}
    cores, workers = sorted(os.sched_getaffinity(0)), []
    try:
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            worker = subprocess.Popen(
                [*python, __file__, "--work", "tensorflow"],
                env=os.environ | {"TF_CONFIG": config, "TF_CPP_MIN_LOG_LEVEL": "3"},
                stdout=subprocess.PIPE,
                preexec_fn=lambda index=index: os.sched_setaffinity(0, own_cores(cores, index, 2)),
            )
            workers.append(worker)
        return json.loads(workers[0].communicate(timeout=150)[0].splitlines()[-1])
    finally:
        for worker in workers:
            worker.kill()


def run_headrace():
    return result_of([*HEADRACE, "launch", "-n", 2, __file__, "--work", "headrace"])


def table(header, rows):
    print_header(*header)
    for row in rows:
        print_row(*row)
    print()


def parameters(name):
    widths = MODELS[name]
    return sum((before + 1) * after for before, after in zip(widths, widths[1:]))


def projected_seconds(name, machines, link, ours):
    """Reduce-scatter and all-gather by halving, over MPI's measured costs plus those of a link."""
    latency, bandwidth = link
    measured = dict(zip(MESSAGE_BYTES, ours["all-reduce"]))
    size, hops = 4 * parameters(name), 2 * math.log2(machines)
    messages = math.ceil(size / BUCKET_BYTES) + 2  # the optimizer's count of steps, and the loss
    per_byte = 1 / bandwidth + measured[BUCKET_BYTES] / BUCKET_BYTES
    return messages * hops * (latency + measured[4]) + 2 * (1 - 1 / machines) * size * per_byte


def report(ours, theirs):
    print(f"Measured: a step on two workers, with {ROWS} rows each.\n")
    rows = []
    for name in MODELS:
        row = [name, f"{parameters(name):,}", f"{ours[f'{name} alone {ROWS}'] * 1e3:.3f}"]
        row.append(f"{ours[name] * 1e3:.3f}")
        rows.append(
            row + ([f"{theirs[name] * 1e3:.2f}", f"{theirs[name] / ours[name]:.1f}"] if theirs else [])
        )
    header = ["Model", "Parameters", "One worker's share alone, ms", "headrace, ms"]
    table(header + (["TensorFlow, ms", "Times as fast"] if theirs else []), rows)

    print("Measured: an all-reduce between two workers on one machine, from compiled code.\n")
    pairs = zip(MESSAGE_BYTES, ours["all-reduce"])
    table(["Bytes", "µs", "GB/s"], [[f"{n:,}", f"{t * 1e6:.1f}", f"{n / t / 1e9:.2f}"] for n, t in pairs])

    print(
        "A PROJECTION, not a measurement: the large model's step in ms (and the part of it spent computing),"
    )
    print(
        "on machines as fast as one worker here. The networks are assumed, without contention or stragglers:"
    )
    print(
        "; ".join(f"{name} with {link[0] * 1e6:g} µs of latency" for name, link in NETWORKS.items()) + ".\n"
    )
    cases = [(name, rows) for name in NETWORKS for rows in PROJECTED_ROWS]

    def cell(machines, network, rows):
        alone = ours[f"large alone {rows}"]
        total = alone + projected_seconds("large", machines, NETWORKS[network], ours)
        return f"{total * 1e3:.1f} ({alone / total:.0%})"

    header = ["Machines", *(f"{name}, {rows} rows each" for name, rows in cases)]
    table(header, [[machines, *(cell(machines, *case) for case in cases)] for machines in MACHINES])


def main():
    parser = new_parser(__doc__, needs_reference=False)
    parser.add_argument("--work", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work(options.work)
    else:
        report(run_headrace(), options.reference and run_tensorflow(options.reference))


if __name__ == "__main__":
    main()
