"""`headrace model`, `info` and `cache`."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from commands import in_new_process


class Model(tf.Module):
    def __init__(self):
        self.w = tf.Variable([[1.0, 2.0], [3.0, 4.0]])

    @tf.function(input_signature=[tf.TensorSpec([None, 2], name="x"), tf.TensorSpec([], tf.int8, name="n")])
    def scale(self, x, n):
        return {"y": x @ self.w * tf.cast(n, tf.float32)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="records")])
    def parse(self, records):
        features = {"age": tf.io.FixedLenFeature([2], tf.int64), "name": tf.io.FixedLenFeature([], tf.string)}
        parsed = tf.io.parse_example(records, features)
        return {"../age": tf.cast(parsed["age"], tf.bfloat16), "name": parsed["name"]}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    model, path = Model(), tmp_path_factory.mktemp("export")
    tf.saved_model.save(model, path, {"serving_default": model.scale, "parse": model.parse})
    return path


@pytest.fixture
def run(headrace, export):
    def run(*flags, key="serving_default"):
        return headrace("model", "run", "--dir", export, "--tag_set", "serve", "--signature_def", key, *flags)

    return run


def test_show(headrace, export):
    def show(*flags):
        return headrace("model", "show", "--dir", export, *flags)

    assert show().out == "The given SavedModel contains the following tag-sets:\n'serve'\n"
    assert show("--tag_set", "serve").out.endswith('key: "parse"\nSignatureDef key: "serving_default"\n')
    assert "'MatMul', " in show("--tag_set=serve", "--list_ops").out
    signature = show("--tag_set", "serve", "--signature_def", "serving_default").out.splitlines()
    assert signature[5:10] == [
        "  inputs['x'] tensor_info:",
        "      dtype: DT_FLOAT",
        "      shape: (-1, 2)",
        "      name: serving_default_x:0",
        "The given SavedModel SignatureDef contains the following output(s):",
    ]
    everything = show("--all").out
    assert "".join(f"  {line}\n" for line in signature) in everything
    assert (
        "  Function Name: 'scale'\n    Option #1\n" in everything
        and "x: TensorSpec(shape=(None, 2)" in everything
    )
    assert show("--all", "--json").json["graphs"][0]["signatures"]["parse"]["inputs"]["records"]["shape"] == [
        None
    ]
    assert "  w/.ATTRIBUTES/VARIABLE_VALUE: DT_FLOAT (2, 2)\n" in show("--variables").out
    for flags, said in [
        ("--tag_set=train", "'serve'"),
        ("--list_ops", "--tag_set"),
        ("--dir=missing", "no Saved"),
    ]:
        assert show(flags).status == 2 and said in show(flags).err


def test_show_lists_a_checkpoint(headrace):
    prefix = tf.train.Checkpoint(step=tf.Variable([1, 2, 3])).save("saved/ckpt")
    for path in ("saved", prefix, f"{prefix}.index"):
        variables = headrace("model", "show", "--dir", path, "--json").json["variables"]
        assert variables["step/.ATTRIBUTES/VARIABLE_VALUE"] == {"dtype": "DT_INT32", "shape": [3]}


def test_run_prints_and_saves(headrace, export, run):
    np.save("x.npy", [[1, 0]])
    flags = ["--inputs", "x=x.npy", "--input_exprs", "n=2", "--outdir", "out"]
    command = [
        "model",
        "run",
        f"--dir={export}",
        "--tag_set=serve",
        "--signature_def=serving_default",
        *flags,
    ]
    done = in_new_process(*command)
    assert done.out == "Result for output key y:\n[[2. 4.]]\nOutput y is saved to out/y.npy\n"
    np.savez("both.npz", a=[[0.0, 1.0]], b=1)
    flags = ["--inputs", "x=both.npz[a];n=both.npz[b]", "--outdir", "out"]
    assert "--overwrite" in run(*flags).err and np.load("out/y.npy").tolist() == [[2, 4]]
    assert run(*flags, "--overwrite").status == 0 and np.load("out/y.npy").tolist() == [[3, 4]]


@pytest.mark.parametrize(
    "x",
    [
        "[[1, 1.0]]",
        "[[1] * 2]",
        "np.ones((1, 2), dtype=np.float32)",
        "-numpy.arange(2).reshape(1, 2) * 0 + 1",
    ],
)
def test_expressions(run, x):
    assert run("--input_exprs", f"x={x}; n=1;", "--json").json == {"y": [[4, 6]]}


def test_examples_and_outputs_that_numpy_cannot_name(run):
    outcome = run(
        "--input_examples",
        'records=[{"name": ["a;é"], "age": [7, 0]}]',
        "--outdir=out",
        "--json",
        key="parse",
    )
    assert outcome.json == {"../age": [[7, 0]], "name": ["a;é"]}
    assert sorted(os.listdir("out")) == [".._age.npy", "name.npy"]
    assert np.load("out/.._age.npy").tolist() == [[7, 0]] and np.load("out/name.npy")[0] == "a;é".encode()


def test_run_a_model_from_tensorflow_1(headrace):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, bias = v1.placeholder(tf.float32), v1.placeholder_with_default(1.0, [])
        y = x * tf.Variable(3.0) + bias
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, "old", {"in/x": x, "bias": bias}, {"y": y})
    flags = "model run --dir old --tag_set serve --signature_def serving_default --json --input_exprs in/x=2"
    assert headrace(*flags.split()).json == {"y": 7}


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize(
    "flag, text, said",
    [
        ("--input_exprs", "n=1;x=open('sprung', 'w')", "not allowed"),
        ("--input_exprs", "n=1;x=np.save('sprung', 1)", "not allowed"),
        ("--input_exprs", "n=1;x=np.ones(1).tofile('sprung')", "not allowed"),
        ("--input_exprs", "n=1;x=np.ones(1).__class__", "not allowed"),
        ("--input_exprs", "n=9**9**9", "not allowed"),
        ("--input_exprs", "x=[[0] * 100000] * 100000", "at most"),
        ("--input_examples", "x=[{'a': open('sprung', 'w')}]", "cannot be read"),
        ("--inputs", "x=trap.pkl", "Pickles"),
        ("--inputs", "x=trap.npy", "Pickles"),
        ("--inputs", "x=two.npz", "['a', 'b']"),
        ("--inputs", "x=missing.npy", "missing.npy"),
        ("--inputs", "x", "KEY=VALUE"),
        ("--input_exprs", "n=1;n=2", "twice"),
        ("--input_exprs", "n=1", "'x' is needed"),
        ("--input_exprs", "z=1", "['n', 'x']"),
        ("--input_exprs", "n=1.5;x=[[1, 2]]", "int8"),
        ("--input_exprs", "n=300;x=[[1, 2]]", "int8"),
        ("--input_exprs", "n=1;x=[1, 2, 3]", "(3,)"),
        ("--signature_def", "other", "'parse'"),
        ("--allow_pickle", "true", "not supported"),
    ],
)
def test_bad_inputs_are_refused(run, flag, text, said):
    Path("trap.pkl").write_bytes(pickle.dumps(Trap()))
    np.save("trap.npy", np.array([Trap()]))
    np.savez("two.npz", a=1, b=2)
    outcome = run(flag, text)
    assert (outcome.status, outcome.out) == (2, "") and said in outcome.err
    assert not list(Path().glob("sprung*"))


def test_info_and_cache_clear(headrace, monkeypatch, tmp_path):
    from headrace.compiler.cpu import cache

    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path))
    assert headrace("cache", "clear").out.startswith("Removed 0 entries")
    cache.write("ab" * 32, b"code")
    (cache.folder() / "mine.txt").touch()
    facts = headrace("info", "--json").json
    assert facts["cache"] == {"folder": str(cache.folder()), "entries": 1, "bytes": 36}
    assert facts["versions"]["numpy"] == np.__version__ and facts["import_tensorflow_gives"] == "headrace"
    assert f"\nthreads: {facts['threads']}\n" in headrace("info").out
    assert headrace("cache").status == 2 and cache.read("ab" * 32) == b"code"
    assert headrace("cache", "clear", "--json").json == facts["cache"]
    assert os.listdir(cache.folder()) == ["mine.txt"]
    cache.write("ab" * 32, b"code")
    monkeypatch.setattr(cache, "_MOST_ENTRIES", 0)
    cache._trim()
    assert os.listdir(cache.folder()) == ["mine.txt"]
    monkeypatch.setenv("HEADRACE_ISA", "z80")
    assert headrace("info").status == 2
