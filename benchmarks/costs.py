#!/usr/bin/env python3
"""What compare.py's workloads cost besides steady time: the first call, peak memory, and the use of cores.

costs.py --reference REF/bin/python [--only train_cnn ...]

Prints a Markdown table. Each figure is the best of a few processes. Linux only, as it pins cores.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile

from compare import NAMES
from harness import HEADRACE, new_parser, print_row

COMPARE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "compare.py")
CORES = sorted(os.sched_getaffinity(0))


def measure(python, name, mode="graph", cores=CORES, cache=None, seconds=0.5):
    job = json.dumps([name, "tensorflow", mode, seconds])
    with tempfile.TemporaryDirectory() as empty:
        process = subprocess.Popen(
            [*python, COMPARE, "--measure", job],
            env=os.environ | {"HEADRACE_CACHE": cache or empty},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        result = json.loads(process.stdout.read().splitlines()[-1])
        return result | {"megabytes": os.wait4(process.pid, 0)[2].ru_maxrss / 1024}


def best(repeats, *args, **kwargs):
    runs = [measure(*args, **kwargs) for _ in range(repeats)]
    return {key: min(run[key] for run in runs) for key in runs[0]}


@contextlib.contextmanager
def one_core_busy():
    command = [sys.executable, "-c", "while True: pass"]
    process = subprocess.Popen(command, preexec_fn=lambda: os.sched_setaffinity(0, CORES[-1:]))
    try:
        yield
    finally:
        process.kill()
        process.wait()


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--only", nargs="+", default=NAMES, metavar="WORKLOAD")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    ours, theirs = [*HEADRACE, "run"], args.reference
    print(
        "| Workload | First call, empty cache: ours / XLA (s) | Warm cache: ours / TF (s) "
        f"| Peak memory: ours / TF (MB) | {len(CORES)} cores over one | One core busy, over one core |"
    )
    print("|---" * 6 + "|")
    for name in args.only:
        with tempfile.TemporaryDirectory() as cache:
            cold = best(args.repeats, ours, name, seconds=0)
            warm = best(args.repeats + 1, ours, name, cache=cache)
            alone = best(args.repeats, ours, name, cores=CORES[:1])
            with one_core_busy():
                crowded = best(args.repeats, ours, name, cache=cache)
        plain, xla = (best(args.repeats, theirs, name, mode, seconds=0) for mode in ("graph", "xla"))
        cells = [
            f"`{name}`",
            f"{cold['first']:.2f} / {xla['first']:.2f}",
            f"{warm['first']:.2f} / {plain['first']:.2f}",
            f"{cold['megabytes']:.0f} / {plain['megabytes']:.0f}",
            f"{alone['seconds'] / warm['seconds']:.2f}x",
            f"{alone['seconds'] / crowded['seconds']:.2f}x",
        ]
        print_row(*cells)


if __name__ == "__main__":
    main()
