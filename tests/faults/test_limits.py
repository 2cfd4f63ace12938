"""What is past a stated limit is refused before it costs anything, and what is within it works."""

import numpy as np
import pytest
import tensorflow as tf

from children import assert_none_fail
from headrace.wire import graph_protos, lines, records

FLOAT = tf.float32.as_datatype_enum


def call(name, function, argument):
    types = {"list": {"type": [FLOAT]}}
    attr = {"f": {"func": {"name": function}}, "Tin": types, "Tout": types}
    return {"name": name, "op": "PartitionedCall", "input": [argument], "attr": attr}


def function(name, nodes, result):
    arguments = {"input_arg": [{"name": "a", "type": FLOAT}], "output_arg": [{"name": "r", "type": FLOAT}]}
    return {"signature": {"name": name, **arguments}, "node_def": nodes, "ret": {"r": result}}


def run_nested(depth, calls):
    """Run a graph in which each function calls the next `calls` times, and the last negates."""
    negation = {"name": "n", "op": "Neg", "input": ["a"], "attr": {"T": {"type": FLOAT}}}
    functions = [function("f1", [negation], "n:y:0")]
    for level in range(2, depth + 1):
        nodes = [call(f"c{n}", f"f{level - 1}", f"c{n - 1}:output:0" if n else "a") for n in range(calls)]
        functions.append(function(f"f{level}", nodes, f"c{calls - 1}:output:0"))
    source = {"name": "x", "op": "Placeholder", "attr": {"dtype": {"type": FLOAT}}}
    graph = graph_protos.GraphDef(node=[source, call("y", f"f{depth}", "x")], library={"function": functions})
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x, y = tf.import_graph_def(graph, return_elements=["x:0", "y:0"])
        return session.run(y, {x: 2.0})


def test_nesting():
    assert run_nested(100, 1) == -2
    with pytest.raises(tf.errors.ResourceExhaustedError, match="more than 100 deep"):
        run_nested(101, 1)


def test_calls_that_multiply():
    assert run_nested(6, 2) == 2

    def refused(depth):
        with pytest.raises(tf.errors.ResourceExhaustedError, match="over 5,000,000 ops"):
            run_nested(depth, 2)

    assert_none_fail(refused, [23, 24, 30, 40, 46, 60, 99], seconds=5)


def test_a_record_that_claims_too_much(tmp_path):
    (tmp_path / "records").write_bytes(records.frame(b"first") + records._header(2**32 + 1))
    found = iter(tf.data.TFRecordDataset(tmp_path / "records"))
    assert next(found) == b"first"
    with pytest.raises(tf.errors.DataLossError, match="over the limit"):
        next(found)


def test_a_line_without_end(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_LINE", 1000)
    (tmp_path / "text").write_bytes(bytes(1 << 20))
    with pytest.raises(tf.errors.InvalidArgumentError, match="line of over 1,000 bytes"):
        list(tf.data.TextLineDataset(tmp_path / "text"))


def test_a_long_csv_field(tmp_path):
    text = "word " * 50_000
    (tmp_path / "t.csv").write_text(f'n,text\n1,"{text}"\n')
    (batch,) = tf.data.experimental.make_csv_dataset(str(tmp_path / "t.csv"), 1, num_epochs=1)
    assert batch["text"][0] == text


@pytest.mark.parametrize("index", [np.int32(-(2**31)), np.int64(2**32 + 1)])
def test_lengths_do_not_wrap_around(index, monkeypatch):
    monkeypatch.setenv("HEADRACE_COMPILE", "always")
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.function(lambda lengths: tf.reverse_sequence(tf.ones([1, 3]), lengths, 1))(tf.constant([index]))
