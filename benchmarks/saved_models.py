"""From process start to a SavedModel's first answer, and the time of each later answer, beside TensorFlow.

    python benchmarks/saved_models.py --reference /path/to/tensorflow/python

TensorFlow exports each model, and both sides load that folder. "Cold" starts headrace with an empty kernel
cache, and "warm" with the one that the run before left. Figures are medians over fresh processes.

With `--programs FOLDER`, it times models of your own instead. Each `*.py` there is run on both sides, and
each call that it makes of a loaded SavedModel or of `Session.run` is repeated with the same inputs.
"""

import json
import os
import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import add_headrace, median_seconds, new_parser, output_of, print_row, result_of

SHAPES = {"mlp": (32, 784), "cnn": (8, 32, 32, 3), "lstm": (8, 50, 32)}


def export(parent):
    import keras
    import small_models

    keras.utils.set_random_seed(0)
    for name in SHAPES:
        getattr(small_models, name)().export(f"{parent}/{name}", verbose=False)


def serve(folder, started):
    import numpy as np
    import tensorflow as tf

    model = tf.saved_model.load(folder)
    x = tf.constant(np.random.default_rng(0).random(SHAPES[os.path.basename(folder)], np.float32))
    answer = model.serve(x).numpy()
    first = time.time() - float(started)
    later = median_seconds(lambda: model.serve(x).numpy(), calls=200)
    print(json.dumps({"first": first, "later": later, "answer": answer[0].tolist()}))


def repeat_calls(program):
    import tensorflow as tf

    found, timed_types, load = [], set(), tf.saved_model.load

    def time_calls(cls, method):
        original = getattr(cls, method)

        def repeating(*args, **kwargs):
            caller, result = sys._getframe(1), original(*args, **kwargs)
            if caller.f_code.co_filename == program:
                seconds = median_seconds(lambda: original(*args, **kwargs), seconds=0.3)
                found.append((caller.f_lineno, seconds))
            return result

        if not any(issubclass(cls, each) and method not in vars(cls) for each in timed_types):
            timed_types.add(cls)
            setattr(cls, method, repeating)

    def loading(*args, **kwargs):
        model = load(*args, **kwargs)
        functions = [each for each in vars(model).values() if hasattr(each, "get_concrete_function")]
        for each in [model, *functions, *model.signatures.values()]:
            if callable(each) and type(each) not in timed_types:
                time_calls(type(each), "__call__")
        return model

    time_calls(tf.compat.v1.Session, "run")
    tf.saved_model.load = loading
    sys.path.insert(0, os.path.dirname(program))
    runpy.run_path(program, run_name="__main__")
    print(json.dumps(found))


def worker(python, *arguments):
    return [*python, __file__, "--worker", *arguments]


def measure(python, folder, **environment):
    return result_of(worker(python, "serve", folder, time.time()), **environment)


def compare_programs(options):
    print("| Call | TensorFlow | headrace | Speed-up |")
    print("|---|---:|---:|---:|")
    for program in sorted(Path(options.programs).resolve().glob("[!_]*.py")):
        if not any(word in program.read_text() for word in ("saved_model", "Session")):
            continue
        theirs, ours = (
            result_of(worker(command, "repeat", program), PYTHONDONTWRITEBYTECODE="1")
            for command in (options.reference, options.headrace)
        )
        for (line, reference), (_, time_taken) in zip(theirs, ours, strict=True):
            cells = f"{reference * 1e3:.3f} ms | {time_taken * 1e3:.3f} ms | {reference / time_taken:.1f}x"
            print(f"| {program.name}:{line} | {cells} |", flush=True)


def main():
    parser = new_parser(__doc__)
    add_headrace(parser)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--programs", help="a folder of programs that load and call models")
    options = parser.parse_args()
    if options.programs:
        return compare_programs(options)
    print("| Model | First answer: TensorFlow | cold | warm | Later answers: TensorFlow | headrace |")
    print("|---|---:|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as parent:
        output_of(worker(options.reference, "export", parent))
        for name in SHAPES:
            folder, runs = f"{parent}/{name}", {"reference": [], "cold": [], "warm": []}
            for repeat in range(options.repeats):
                runs["reference"].append(measure(options.reference, folder))
                for kind in ("cold", "warm"):
                    cache = f"{parent}/cache-{name}-{repeat}"
                    runs[kind].append(measure(options.headrace, folder, HEADRACE_CACHE=cache))
            pairs = zip(runs["reference"][0]["answer"], runs["warm"][0]["answer"], strict=True)
            if max(abs(a - b) for a, b in pairs) > 1e-4:
                sys.exit(f"The two answers for {name} differ.")
            first, later = (
                {kind: statistics.median(each[key] for each in found) for kind, found in runs.items()}
                for key in ("first", "later")
            )
            cells = [f"{first['reference']:.2f} s"]
            cells += [f"{first[k]:.2f} s ({first['reference'] / first[k]:.1f}x)" for k in ("cold", "warm")]
            cells += [f"{later[kind] * 1e3:.2f} ms" for kind in ("reference", "warm")]
            print_row(name, *cells)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        {"export": export, "serve": serve, "repeat": repeat_calls}[sys.argv[2]](*sys.argv[3:])
    else:
        main()
