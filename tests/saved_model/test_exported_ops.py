"""The first sample of every op record, and its gradient, as a graph file that TensorFlow and we run."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import oracle
import probes
from headrace.saving.graphs import exporting
from headrace.saving.graphs.importing import Library
from headrace.wire import graph_protos

RUN_ALL = """
import pickle, sys, tensorflow as tf, oracle
def run(data, feeds, fetches):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(data), name="")
        return [oracle.np.asarray(each, object if isinstance(each, bytes) else None)
                for each in session.run(fetches, feeds)]
graphs = pickle.load(open(sys.argv[1], "rb"))
pickle.dump({key: oracle.outcome(run, *graph) for key, graph in graphs.items()}, open(sys.argv[1], "wb"))
"""

CALLS = oracle.load(Path(__file__).with_name("first_calls.py")).CALLS
FORWARD_ONLY = {"image.extract_patches"}  # the gradient is made of an op that TensorFlow lacks


def traced(call):
    """The call and its gradient as a concrete function of flat tensors."""

    def function(*tensors):
        sources = [tensors[index] for index in call.having(probes.DIFFERENTIABLE)]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            results = tf.nest.flatten(call(tf, tensors), expand_composites=True)
            targets = [t * t for t in results if tf.is_tensor(t) and t.dtype.is_floating]
        if call.record.gradient and call.record.name not in FORWARD_ONLY and sources and targets:
            results += tape.gradient(targets, sources)
        return [tf.convert_to_tensor(each) for each in results if each is not None]

    return tf.function(function, autograph=False).get_concrete_function(*call.tensors(tf))


@pytest.fixture(scope="module")
def functions():
    return {key: traced(call) for key, call in CALLS.items()}


def arguments(key, concrete):
    return CALLS[key].tensors(tf) + concrete.captured_inputs


@pytest.fixture(scope="module")
def run_by_tensorflow(functions, tmp_path_factory):
    graphs = {}
    for key, concrete in functions.items():
        data = oracle.outcome(lambda: concrete.graph.as_graph_def().SerializeToString())
        feeds = {t.name: value.numpy() for t, value in zip(concrete.inputs, arguments(key, concrete))}
        graphs[key] = data, feeds, [tensor.name for tensor in concrete.outputs]
    path = Path(tmp_path_factory.mktemp("graphs"), "graphs")
    path.write_bytes(pickle.dumps(graphs))
    command = [*oracle.tensorflow_python(), "-c", RUN_ALL, str(path)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(oracle.TESTS)}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("key", CALLS)
def test_exported(key, functions, run_by_tensorflow):
    concrete = functions[key]
    inputs, tolerance = arguments(key, concrete), max(CALLS[key].record.tolerance or 0, 1e-3)
    library = exporting.LibraryWriter(graph_protos.FunctionDefLibrary())
    name = library.function(concrete.graph)
    reread = Library(library.library_def).graph(name, [(t.dtype, t._shape) for t in concrete.inputs])
    results, theirs = reread.replay(inputs), run_by_tensorflow[key]
    assert not isinstance(theirs, oracle.Raised), theirs.message[:700]
    if concrete.graph.effect:  # random numbers
        assert [np.shape(each) for each in theirs] == [tuple(each.shape) for each in results]
        return
    expected = concrete.graph.replay(inputs)
    oracle.assert_same(results, expected, 0)
    oracle.assert_same(theirs, expected, tolerance)
