"""`tf.raw_ops`, which is derived from the registry."""

import pytest

from oracle import outcome, same_as_tensorflow


@same_as_tensorflow
def test_inputs_attributes_and_outputs(tf):
    raw, x = tf.raw_ops, tf.constant([[1.0, 2.0], [4.0, 3.0]])
    return {
        "converted input": raw.AddV2(x=x, y=1),
        "defaults": raw.MatMul(a=x, b=x, transpose_b=True, transpose_a=None),
        "list input": raw.ConcatV2(values=[x, [[5, 6]]], axis=0),
        "list output": raw.Unpack(value=x, num=2),
        "named outputs": raw.TopKV2(input=x, k=1),
        "dtype attribute": raw.Cast(x=x, DstT="int32"),
        "list attribute": raw.Squeeze(input=x[None], axis=[0]),
        "string attribute": raw.MirrorPad(input=x, paddings=[[1, 0], [0, 0]], mode=b"REFLECT"),
    }


@same_as_tensorflow
def test_bad_calls(tf):
    raw = tf.raw_ops
    return [
        outcome(raw.AddV2, 1, 2),
        outcome(raw.AddV2, x=1),
        outcome(raw.AddV2, x=1, y=2, z=3),
        outcome(raw.AddV2, x=[1, 2], y=[1, 2, 3]),
        outcome(raw.AddN, inputs=1),
        outcome(getattr, raw, "NoSuchOp"),
    ]


def test_attributes_that_follow_from_the_inputs_are_checked():
    import tensorflow as tf

    assert tf.raw_ops.AddN(inputs=[1, 2], N=2, T=tf.float64).dtype == tf.float64
    with pytest.raises(ValueError, match="N is 3"):
        tf.raw_ops.AddN(inputs=[1, 2], N=3)
    with pytest.raises(ValueError, match="float64"):
        tf.raw_ops.AddN(inputs=[tf.constant(1.0)], T=tf.float64)
