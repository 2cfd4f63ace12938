"""Ops that graphs written by TensorFlow hold, and that no function of ours makes outside a `tf.Graph`."""

from headrace.ops.legacy import arrays, dataflow, references, training  # noqa: F401
