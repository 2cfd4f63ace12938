#!/usr/bin/env python3
"""Time ops beside TensorFlow's: on a small and a large input, eagerly and inside tf.function.

    ops.py --reference REF/bin/python [--only nn math] [--match 'top_k|sort'] [--keep times.json]

REF holds tensorflow-cpu, and `headrace` is on PATH. Each library runs in a process of its own, and a
time is the best of many short runs, as the machine may be busy.
"""

import argparse
import functools
import json
import os
import re
import shlex
import statistics
import time
import timeit
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from op_cases import FAMILIES
from overhead import output_of, show

Times = dict[str, list[float]]  # for each statement, a figure for each of COLUMNS

COLUMNS = ["eager, small", "function, small", "eager, large", "function, large"]
RUN_SECONDS = 0.0003  # shorter than the scheduler's time slice


def best_time(call: Callable[[], Any], seconds: float) -> float:
    call()  # traces and compiles
    timer, end = timeit.Timer(call), time.perf_counter() + seconds
    times = timer.repeat(2, 1)
    calls = max(1, int(RUN_SECONDS / min(times)))
    while time.perf_counter() < end:
        times.append(timer.timeit(calls) / calls)
    return min(times)


def time_family(name: str, statements: list[str], seconds: float) -> Times:
    """Seconds for each statement, in this process."""
    import numpy as np
    import tensorflow as tf

    def floats(generator: np.random.Generator, *shape: int) -> tf.Tensor:
        return tf.constant(generator.standard_normal(shape, np.float32))

    def grad(function: Callable[..., tf.Tensor], *inputs: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs)
        return tape.gradient(result, inputs, result)

    family, tensors = FAMILIES[name], (tf.Tensor, tf.RaggedTensor, tf.SparseTensor)
    times: Times = {statement: [] for statement in statements}
    for size in (family.small, family.large):
        seeded = functools.partial(floats, np.random.default_rng(0))
        scope = {"tf": tf, "np": np, "n": size, "floats": seeded, "grad": grad}
        exec(family.setup, scope)
        for statement in statements:
            # Tensors go in as arguments, or a function would be folded to a constant.
            words = set(re.findall(r"(?<![.\w])\w+", statement))
            names = sorted(word for word in words if isinstance(scope.get(word), tensors))
            eager = eval(f"lambda {', '.join(names)}: {statement}", scope)
            for run in (eager, tf.function(eager, autograph=False)):
                call = functools.partial(run, *[scope[each] for each in names])
                times[statement].append(best_time(call, seconds))
    return times


def measure(runner: str, wanted: dict[str, list[str]], seconds: float) -> dict[str, Times]:
    if not any(wanted.values()):
        return {}
    arguments = ["--measure", json.dumps(wanted), "--seconds", str(seconds)]
    printed = output_of([*shlex.split(runner), os.path.abspath(__file__), *arguments])
    return json.loads(printed.splitlines()[-1])


def reference_times(args: argparse.Namespace, wanted: dict[str, list[str]]) -> dict[str, Times]:
    """TensorFlow's times: those that were kept, and the rest measured now."""
    known = json.loads(args.keep.read_text()) if args.keep and args.keep.exists() else {}
    missing = {name: [each for each in wanted[name] if each not in known.get(name, ())] for name in wanted}
    for name, times in measure(args.reference, missing, args.seconds).items():
        known.setdefault(name, {}).update(times)
    if args.keep:
        args.keep.write_text(json.dumps(known))
    return known


def print_times(ours: Times, ratios: Times) -> None:
    for statement, times in ours.items():
        notes = [f"{ratio:6.2f}" for ratio in ratios[statement]] if ratios else [""] * len(times)
        print(*[show(seconds) + note for seconds, note in zip(times, notes)], "", statement)


def means_row(title: str, rows: Iterable[list[float]]) -> str:
    columns = list(zip(*rows))
    means = " | ".join(f"{statistics.geometric_mean(column):.2f}" for column in columns)
    return f"| {title} | {len(columns[0])} | {means} |"


def summarize(families: dict[str, Times]) -> None:
    """Print Markdown: the mean ratios to TensorFlow's time, and every statement that is slower somewhere."""
    everything = [row for ratios in families.values() for row in ratios.items()]
    print(f"\n| Family | Ops | {' | '.join(COLUMNS)} |\n|---|---|{'---|' * len(COLUMNS)}")
    for name, ratios in families.items():
        print(means_row(name, ratios.values()))
    print(means_row("all", [row for _, row in everything]))
    cases = [ratio for _, row in everything for ratio in row]
    behind, mean = sum(ratio > 1 for ratio in cases), statistics.geometric_mean(cases)
    print(
        f"\nOur time over TensorFlow's: {mean:.2f} as a geometric mean; over 1 in {behind} of {len(cases)}."
    )
    print(f"\n| Slower than TensorFlow | {' | '.join(COLUMNS)} |\n|---|{'---|' * len(COLUMNS)}")
    for statement, row in sorted(everything, key=lambda each: -max(each[1])):
        if max(row) > 1:
            print(f"| `{statement}` | {' | '.join(f'{ratio:.2f}' for ratio in row)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--headrace", default="headrace run", help="command that runs a program on headrace")
    parser.add_argument("--reference", help="interpreter with TensorFlow; without it, headrace alone")
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--match", default="", help="time only statements that this pattern is found in")
    parser.add_argument("--keep", type=Path, help="file that keeps TensorFlow's times between runs")
    parser.add_argument("--seconds", type=float, default=0.02, help="how long to repeat each case for")
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        cases = args.measure.items()
        print(json.dumps({name: time_family(name, each, args.seconds) for name, each in cases if each}))
        return

    wanted = {
        name: [each for each in FAMILIES[name].statements if re.search(args.match, each)]
        for name in args.only
    }
    if not any(wanted.values()):
        parser.error(f"no statement matches {args.match!r}")
    ours = measure(args.headrace, wanted, args.seconds)
    theirs = reference_times(args, wanted) if args.reference else {}
    ratios: dict[str, Times] = {name: {} for name in ours}
    print(*[f"{column:>{18 if theirs else 12}}" for column in COLUMNS])
    for name, times in ours.items():
        if theirs:
            ratios[name] = {each: [a / b for a, b in zip(times[each], theirs[name][each])] for each in times}
        print_times(times, ratios[name])
    if theirs:
        summarize(ratios)


if __name__ == "__main__":
    main()
