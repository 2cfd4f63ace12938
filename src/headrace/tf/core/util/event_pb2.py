"""A private path, by which programs read back what the TensorBoard callback wrote."""

from headrace.wire.protos import Event
