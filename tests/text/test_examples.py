"""Parsing Examples and SequenceExamples."""

import pickle

import numpy as np

from modes import both_ways, eagerly
from oracle import assert_same, same_as_tensorflow


def feature(values):
    if values is None:
        return {}
    kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0]) if values else int]
    return {kind: {"value": values}}


def features(named):
    return {"feature": {name: feature(values) for name, values in named.items()}}


def example(tf, **named):
    return tf.train.Example(features=features(named)).SerializeToString(deterministic=True)


def sequence_example(tf, context, **lists):
    steps = {name: {"feature": list(map(feature, each))} for name, each in lists.items()}
    return tf.train.SequenceExample(
        context=features(context), feature_lists={"feature_list": steps}
    ).SerializeToString()


def records(tf):
    return [
        example(tf, n=[1], xs=[1.0, 2.0], ids=[-1, 2**62, 300, 4], s=[b"a", b""]),
        example(tf, n=[-5], ids=[], s=[b"x" * 200], other=[1.0]),
        example(tf, n=[7], xs=[3.0, 4.0], ids=[5, 6], s=None),
    ]


def schema(tf):
    io = tf.io
    return {
        "n": io.FixedLenFeature([], tf.int64),
        "xs": io.FixedLenFeature([2, 1], tf.float32, [8, 9]),
        "ids": io.FixedLenSequenceFeature([2], tf.int64, True, -7),
        "s": io.VarLenFeature(tf.string),
        "absent": io.FixedLenFeature([], tf.string, "none"),
        "other": io.RaggedFeature(tf.float32),
    }


@same_as_tensorflow
def test_every_kind_of_feature(tf):
    some, json = records(tf), '{"features": {"feature": {"n": {"int64List": {"value": ["3"]}}}}}'
    return {
        "batches": [both_ways(tf, tf.io.parse_example, x, schema(tf)) for x in (some, some * 5, some[0])],
        "none": eagerly(tf.io.parse_example, tf.constant([], tf.string), schema(tf)),
        "single": [both_ways(tf, tf.io.parse_single_example, x, schema(tf)) for x in some],
        "order": list(tf.io.parse_example(some, schema(tf))),
        "json": tf.io.parse_example(tf.io.decode_json_example(json), {"n": schema(tf)["n"]}),
    }


@same_as_tensorflow
def test_mistakes(tf):
    io = tf.io
    wrong = [
        {"xs": io.FixedLenFeature([2], tf.float32)},
        {"n": io.FixedLenFeature([2], tf.int64)},
        {"n": io.FixedLenFeature([], tf.float32)},
        {"n": io.VarLenFeature(tf.string)},
        {"n": io.FixedLenFeature([None], tf.int64)},
        {"n": io.FixedLenSequenceFeature([], tf.int64)},
        {"n": io.FixedLenSequenceFeature([2], tf.int64, True)},
        {"n": io.FixedLenFeature([], tf.int32)},
        {"xs": io.FixedLenFeature([2], tf.float32, 1.0)},
        {"n": tf.int64},
        {},
    ]
    return {
        "schemas": [[eagerly(io.parse_example, records(tf) * n, each) for n in (1, 5)] for each in wrong],
        "junk": [eagerly(io.parse_example, records(tf) * n + [b"\n\x05ab"], schema(tf)) for n in (1, 5)],
        "matrix": eagerly(io.parse_example, [records(tf)], schema(tf)),
        "not single": eagerly(io.parse_single_example, records(tf), schema(tf)),
    }


@same_as_tensorflow
def test_features_made_of_several_lists(tf):
    kind = tf.io.RaggedFeature
    some = [
        example(
            tf,
            v=[1.0, 2.0, 3.0, 4.0],
            splits=[0, 1, 4],
            lengths=[1, 3],
            starts=[0, 1],
            limits=[1, 4],
            ids=[0, 2, 2, 2],
            at=[5, 1, 0, 3],
        ),
        example(tf, splits=[0]),
        example(
            tf,
            v=[5.0, 6.0],
            splits=[0, 0, 2],
            lengths=[0, 2],
            starts=[0, 0],
            limits=[0, 2],
            ids=[1, 1],
            at=[2, 4],
        ),
    ]
    partitions = [
        kind.RowSplits("splits"),
        kind.RowLengths("lengths"),
        kind.RowStarts("starts"),
        kind.RowLimits("limits"),
    ]
    partitions += [kind.ValueRowIds("ids"), kind.UniformRowLength(2)]
    wanted = {type(each).__name__: kind(tf.float32, "v", [each]) for each in partitions}
    wanted["nested"] = kind(tf.float32, "v", [partitions[-1], partitions[1]])
    sparse = {"sparse": tf.io.SparseFeature("at", "v", tf.float32, 6)}
    return [eagerly(tf.io.parse_example, x, each) for x in (some, some[0]) for each in (wanted, sparse)]


@same_as_tensorflow
def test_sequence_examples(tf):
    io = tf.io
    some = [
        sequence_example(
            tf,
            {"n": [1], "s": [b"a"]},
            pairs=[[1.0, 2.0], [3.0, 4.0]],
            ids=[[1], [], [2, 3]],
            words=[[b"x"], [b"y", b"z"]],
        ),
        sequence_example(tf, {}, pairs=[[5.0, 6.0]]),
    ]
    context = {"n": io.FixedLenFeature([], tf.int64, 0), "s": io.VarLenFeature(tf.string)}
    lists = {
        "pairs": io.FixedLenSequenceFeature([2], tf.float32),
        "absent": io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
        "ids": io.VarLenFeature(tf.int64),
        "words": io.RaggedFeature(tf.string),
    }
    wrong = [{name: io.FixedLenSequenceFeature([], tf.int64)} for name in ("absent", "ids", "pairs")]
    return {
        "batch": both_ways(tf, io.parse_sequence_example, some, context, lists),
        "single": [both_ways(tf, io.parse_single_sequence_example, x, context, lists) for x in some],
        "mistakes": [eagerly(io.parse_single_sequence_example, some[0], None, each) for each in wrong],
        "context alone": eagerly(io.parse_example, some * 5, context),
    }


@same_as_tensorflow
def test_the_raw_op_groups_its_outputs(tf):
    parsed = tf.raw_ops.ParseExampleV2(
        serialized=records(tf),
        names=[],
        sparse_keys=["s", "ids"],
        dense_keys=["n"],
        ragged_keys=[],
        dense_defaults=[tf.constant([], tf.int64)],
        num_sparse=2,
        sparse_types=[tf.string, tf.int64],
        ragged_value_types=[],
        ragged_split_types=[],
        dense_shapes=[[]],
    )
    return list(parsed)


@same_as_tensorflow
def test_sparse_tensors_can_be_serialized(tf):
    x = tf.SparseTensor([[0, 1], [2, 0], [2, 3]], [1.0, 2.0, 3.0], [3, 4])
    rows = tf.io.serialize_many_sparse(x)
    return tf.io.serialize_sparse(x), rows, eagerly(tf.io.deserialize_many_sparse, rows, tf.float32)


def test_machine_code_agrees_with_protobuf_on_damaged_records():
    import tensorflow as tf

    from headrace.text import example_ops, example_scanner

    wanted = {b"n": tf.int64, b"xs": tf.float32, b"ids": tf.int64, b"s": tf.string}
    rng, sound, scanned = np.random.default_rng(0), records(tf), 0
    for turn in range(1500):
        record = bytearray(sound[turn % 3])
        record[rng.integers(min(len(record), 70))] = rng.choice([0, 1, 2, 8, 10, 18, 26, 127, 128, 255])
        data = bytes(record[: len(record) - (turn % 7 == 0)])
        found = example_scanner.scan([data, sound[0]], wanted)
        if found is None:
            continue
        batch = example_ops._Batch(np.array([data, sound[0]], object), np.empty(0, object), "Example")
        try:
            expected = batch.columns(list(wanted), list(wanted.values()))
        except example_ops.Invalid:
            continue  # protobuf also checks the features that nobody asked for
        assert_same(found, [column[1:] for column in expected], tolerance=0)
        scanned += 1
    assert 100 < scanned < 1400


def test_numbers_need_not_be_packed_and_may_outgrow_the_first_buffer():
    import tensorflow as tf

    wanted = {"v": tf.io.FixedLenSequenceFeature([], tf.int64, True)}
    unpacked = b"\n\r\n\x0b\n\x01v\x12\x06\x1a\x04\x08\x01\x08\x02"
    assert tf.io.parse_example([unpacked] * 9, wanted)["v"].numpy().tolist() == [[1, 2]] * 9
    assert (
        tf.io.parse_example([example(tf, v=[3] * 999)] * 9, wanted)["v"].numpy().tolist() == [[3] * 999] * 9
    )


def test_messages_can_be_pickled():
    import tensorflow as tf

    message = tf.train.Example.FromString(records(tf)[0])
    assert pickle.loads(pickle.dumps(message)) == message
