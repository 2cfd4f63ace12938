#!/usr/bin/env python3
"""Time what users do through tf.data, Keras, tf.function, tapes, SavedModels and Session, beside TensorFlow.

    interfaces.py --reference REF/bin/python [--only WORD ...] [--keep FILE] [--all]

REF holds tensorflow-cpu and Keras, and `headrace` is on PATH. Each library runs in a process of its own.
Each case runs small and large. Its time is the best of several calls after the first, and the first call's
results must agree.
"""

import argparse
import json
import os
import shlex
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from overhead import output_of

BUDGET, FEWEST_CALLS = 0.15, 2  # seconds and calls for each case

Results = dict[str, tuple[float, list[float]]]  # by "interface: case, size": seconds, and a summary


def summary(result: Any) -> list[float]:
    """The size and the mean magnitude of each array in a result."""
    import tensorflow as tf

    arrays = [np.asarray(part, np.float64) for part in tf.nest.flatten(result) if part is not None]
    return [number for array in arrays for number in (array.size, float(np.abs(array).mean()))]


def best_time(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < FEWEST_CALLS or sum(times) < BUDGET:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def chosen_cases(words: list[str]) -> dict[str, Callable[[], Callable[[], Any]]]:
    """What sets up each case whose name has one of the words, or every case."""
    from interface_cases import all_cases

    return {name: case for name, case in all_cases().items() if not words or any(w in name for w in words)}


def time_cases(words: list[str], skipped: list[str]) -> Results:
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, case) in enumerate(chosen_cases(words).items()):
            if name not in skipped:
                os.chdir(Path(folder))
                os.mkdir(str(number))
                os.chdir(str(number))
                call = case()
                first = summary(call())
                results[name] = best_time(call), first
    return results


def measure(runner: str, words: list[str], skipped: list[str]) -> Results:
    command = [*shlex.split(runner), os.path.abspath(__file__), "--measure", json.dumps([words, skipped])]
    return json.loads(output_of(command).splitlines()[-1])


def agree(ours: list[float], theirs: list[float]) -> bool:
    return len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=1e-2, atol=1e-5)


def print_cases(ours: Results, theirs: Results) -> None:
    print("| Case | headrace (ms) | TensorFlow (ms) | Speed-up |\n|---|--:|--:|--:|")
    for name, (seconds, _) in ours.items():
        other = theirs[name][0] if name in theirs else float("nan")
        print(f"| {name} | {seconds * 1e3:.2f} | {other * 1e3:.2f} | {other / seconds:.2f}x |")


def print_interfaces(ours: Results, theirs: Results) -> None:
    speed_ups = {name: theirs[name][0] / seconds for name, (seconds, _) in ours.items()}
    print("| Interface | Cases | Speed-up, small | Speed-up, large | Slower than TensorFlow |")
    print("|---|--:|--:|--:|---|")
    for interface in dict.fromkeys(name.partition(": ")[0] for name in ours):
        found = {
            n.partition(": ")[2]: ratio for n, ratio in speed_ups.items() if n.startswith(interface + ":")
        }
        sizes = [[ratio for n, ratio in found.items() if n.endswith(size)] for size in ("small", "large")]
        means = " | ".join(f"{statistics.geometric_mean(ratios):.1f}x" if ratios else "" for ratios in sizes)
        slower = "; ".join(f"{name} ({ratio:.2f}x)" for name, ratio in found.items() if ratio < 1)
        print(f"| {interface} | {len(found)} | {means} | {slower} |")
    print(f"\nGeometric mean of {len(ours)} cases: {statistics.geometric_mean(speed_ups.values()):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--headrace", default="headrace run", help="command that runs a program on headrace")
    parser.add_argument("--reference", help="interpreter with TensorFlow; without it, headrace alone")
    parser.add_argument(
        "--only", nargs="+", default=[], help="time the cases with one of these in their name"
    )
    parser.add_argument("--keep", type=Path, help="file that keeps TensorFlow's times between runs")
    parser.add_argument("--all", action="store_true", help="print each case too")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(time_cases(*json.loads(args.measure))))
        return

    ours = measure(args.headrace, args.only, [])
    theirs: Results = json.loads(args.keep.read_text()) if args.keep and args.keep.exists() else {}
    if args.reference and ours.keys() - theirs.keys():
        theirs |= measure(args.reference, args.only, list(theirs))
        if args.keep:
            args.keep.write_text(json.dumps(theirs))
    is_compared = ours.keys() <= theirs.keys()
    if args.all or not is_compared:
        print_cases(ours, theirs)
        print()
    if is_compared:
        print_interfaces(ours, theirs)
        if different := [name for name in ours if not agree(ours[name][1], theirs[name][1])]:
            sys.exit(f"Different results: {'; '.join(different)}")


if __name__ == "__main__":
    main()
