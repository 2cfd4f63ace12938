"""Top-level names for strings and tensor messages. They load on first use."""

from headrace.text.hashing import fingerprint
from headrace.text.numbers import as_string
from headrace.wire.tensors import make_ndarray, make_tensor_proto
