"""A private path, by which programs read back what the TensorBoard callback wrote."""

from headrace.wire.records import read as tf_record_iterator
