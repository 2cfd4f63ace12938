"""From process start to a SavedModel's first answer, and the time of each later answer, beside TensorFlow.

    python benchmarks/saved_models.py --headrace .venv/bin/python --reference /path/to/tensorflow/python

TensorFlow exports each model, and both sides load that folder. "Cold" starts headrace with an empty kernel
cache, and "warm" with the one that the run before left. Figures are medians over fresh processes.

With `--programs FOLDER`, it times models of your own instead. Each `*.py` there is run on both sides, and
each call that it makes of a loaded SavedModel or of `Session.run` is repeated with the same inputs.
"""

import argparse
import json
import os
import runpy
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHAPES = {"mlp": (32, 784), "cnn": (8, 32, 32, 3), "lstm": (8, 50, 32)}


def export(parent):
    import keras
    from keras import layers

    def block(width):
        return [layers.Conv2D(width, 3, padding="same"), layers.BatchNormalization(), layers.ReLU()]

    bodies = {
        "mlp": [layers.Dense(512, "relu"), layers.Dense(256, "relu")],
        "cnn": [*block(32), layers.MaxPooling2D(), *block(64), layers.GlobalAveragePooling2D()],
        "lstm": [layers.LSTM(128)],
    }
    keras.utils.set_random_seed(0)
    for name, body in bodies.items():
        model = keras.Sequential([keras.Input(SHAPES[name][1:]), *body, layers.Dense(10, "softmax")])
        model.export(f"{parent}/{name}", verbose=False)


def serve(folder, started):
    import numpy as np
    import tensorflow as tf

    model = tf.saved_model.load(folder)
    x = tf.constant(np.random.default_rng(0).random(SHAPES[os.path.basename(folder)], np.float32))
    answer = model.serve(x).numpy()
    first, times = time.time() - float(started), []
    for _ in range(200):
        before = time.perf_counter()
        model.serve(x).numpy()
        times.append(time.perf_counter() - before)
    print(json.dumps({"first": first, "later": statistics.median(times), "answer": answer[0].tolist()}))


def repeat_calls(program):
    import tensorflow as tf

    found, timed_types, load = [], set(), tf.saved_model.load

    def time_calls(cls, method):
        original = getattr(cls, method)

        def repeating(*args, **kwargs):
            caller, result = sys._getframe(1), original(*args, **kwargs)
            if caller.f_code.co_filename == program:
                times, end = [], time.perf_counter() + 0.3
                while (before := time.perf_counter()) < end or len(times) < 5:
                    original(*args, **kwargs)
                    times.append(time.perf_counter() - before)
                found.append((caller.f_lineno, statistics.median(times)))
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


def run(command, *arguments, **environment):
    line = [*shlex.split(command), __file__, "--worker", *arguments]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return done.stdout


def measure(command, folder, **environment):
    return json.loads(run(command, "serve", folder, str(time.time()), **environment).splitlines()[-1])


def compare_programs(options):
    print("| Call | TensorFlow | headrace | Speed-up |")
    print("|---|---:|---:|---:|")
    for program in sorted(Path(options.programs).resolve().glob("[!_]*.py")):
        if not any(word in program.read_text() for word in ("saved_model", "Session")):
            continue
        theirs, ours = (
            json.loads(run(command, "repeat", str(program), PYTHONDONTWRITEBYTECODE="1").splitlines()[-1])
            for command in (options.reference, options.headrace)
        )
        for (line, reference), (_, time_taken) in zip(theirs, ours, strict=True):
            cells = f"{reference * 1e3:.3f} ms | {time_taken * 1e3:.3f} ms | {reference / time_taken:.1f}x"
            print(f"| {program.name}:{line} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--headrace", required=True, help="a Python that has headrace")
    parser.add_argument("--reference", required=True, help="a Python that has TensorFlow")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--programs", help="a folder of programs that load and call models")
    options = parser.parse_args()
    if options.programs:
        return compare_programs(options)
    print("| Model | First answer: TensorFlow | cold | warm | Later answers: TensorFlow | headrace |")
    print("|---|---:|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as parent:
        run(options.reference, "export", parent)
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
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        {"export": export, "serve": serve, "repeat": repeat_calls}[sys.argv[2]](*sys.argv[3:])
    else:
        main()
