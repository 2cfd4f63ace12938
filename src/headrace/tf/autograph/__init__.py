"""tf.autograph: Python control flow on tensors."""

from headrace.function.autograph.public import set_verbosity, to_code, to_graph
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
