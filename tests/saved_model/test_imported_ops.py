"""The first sample of every op record, traced by TensorFlow, as a function that we read and run."""

from pathlib import Path

import numpy as np

import oracle
from headrace.saving.graphs.importing import Library
from headrace.wire import graph_protos

CALLS = oracle.load(Path(__file__).with_name("first_calls.py")).CALLS
# What we compute with other ops, and so cannot read. MaxPool is lacked only across channels.
LACKED = (
    "CTCLoss",
    "InplaceUpdate",
    "InplaceAdd",
    "ExtractGlimpse",
    "FakeQuantWith",
    "ListDiff",
    "batch and channel",
)


def trace(tf, call):
    def function(*tensors):
        results = tf.nest.flatten(call(tf, tensors), expand_composites=True)
        return [tf.convert_to_tensor(each) for each in results if each is not None]

    tensors = call.tensors(tf)
    concrete = tf.function(function, autograph=False).get_concrete_function(*tensors)
    library = concrete.graph.as_graph_def().library
    library.function.append(concrete.function_def)
    return library.SerializeToString(), tensors + concrete.captured_inputs, concrete(*tensors)


@oracle.asked_of_tensorflow
def traced_by_tensorflow(tf):
    return {key: oracle.outcome(trace, tf, call) for key, call in CALLS.items()}


def test_imported():
    import tensorflow as tf

    faults = []
    for key, answer in traced_by_tensorflow().items():
        if isinstance(answer, oracle.Raised):
            continue
        library_def = graph_protos.FunctionDefLibrary.FromString(answer[0])
        inputs, expected = [*map(tf.constant, answer[1])], answer[2]
        types = [(tensor.dtype, tensor._shape) for tensor in inputs]
        graph = Library(library_def).graph(library_def.function[-1].signature.name, types)
        results = oracle.outcome(graph.replay, inputs)
        if isinstance(results, oracle.Raised):
            if "UnimplementedError" not in results.classes or not any(op in results.message for op in LACKED):
                faults.append(f"{key}: {results.message}")
        elif any("_stream" in node.attrs for node in graph.nodes):
            assert [*map(np.shape, results)] == [*map(np.shape, expected)], key
        else:
            faults += oracle.differences(results, expected, max(CALLS[key].record.tolerance or 0, 1e-3), key)
    assert not faults, "\n".join(faults)
