"""Writing and reading a 1 GB checkpoint, beside TensorFlow: time, and memory beyond the variables' own.

    python benchmarks/checkpoints.py --reference /path/to/tensorflow/python

Each operation runs in a process of its own. Reads come from the page cache. headrace's writes are on the disk
when they return and TensorFlow's are not, so writes are also timed up to the end of an fsync of their files.
Linux only, as the peak memory comes from /proc.
"""

import glob
import json
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import add_headrace, new_parser, result_of

FLOATS = 1 << 28


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(operation, count, prefix):
    import numpy as np
    import tensorflow as tf

    def ramp(first):
        return np.arange(first, first + FLOATS // count, dtype=np.int32)

    shift = 0 if operation == "write" else 1
    checkpoint = tf.train.Checkpoint(weights=[tf.Variable(ramp(n + shift)) for n in range(count)])
    # A virtual machine pays for the first touch of each page, often several times what the operation costs.
    # Freeing as much as the page cache will need keeps that luck out of the figures.
    np.ones(FLOATS + FLOATS // 4, np.int32)
    before = megabytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    start = time.perf_counter()
    getattr(checkpoint, operation)(prefix)
    returned = time.perf_counter() - start
    for path in glob.glob(f"{prefix}.*"):
        with open(path) as file:
            os.fsync(file.fileno())
    durable, extra = time.perf_counter() - start, megabytes("VmHWM") - before
    assert np.array_equal(checkpoint.weights[-1].numpy(), ramp(count - 1))
    return returned, durable, extra


def run(python, *arguments):
    return result_of([*python, __file__, "--worker", *arguments])


def main():
    parser = new_parser(__doc__)
    add_headrace(parser)
    parser.add_argument("--folder", help="where to write; default: the temporary folder")
    parser.add_argument("--repeats", type=int, default=3, help="the median of each figure is shown")
    options = parser.parse_args()
    print(
        "| Variables | Engine | Write, s | Write and sync, s | Write, extra MB | Read, s | Read, extra MB |"
    )
    print("|---|---|---|---|---|---|---|")
    for count in 64, 1:
        rows = {"headrace": [], "TensorFlow": []}
        for _ in range(options.repeats):
            for name, python in zip(rows, [options.headrace, options.reference]):
                with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                    written = run(python, "write", count, f"{folder}/ckpt")
                    read, _, extra = run(python, "read", count, f"{folder}/ckpt")
                rows[name].append([*written, read, extra])
        for name, figures in rows.items():
            medians = [statistics.median_high(column) for column in zip(*figures)]
            print("| {} | {} | {:.2f} | {:.2f} | {:.0f} | {:.2f} | {:.0f} |".format(count, name, *medians))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        print(json.dumps(measure(sys.argv[2], int(sys.argv[3]), sys.argv[4])))
    else:
        main()
