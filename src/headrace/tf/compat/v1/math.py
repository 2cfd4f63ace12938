"""tf.compat.v1.math."""

from headrace.compat.v1 import in_top_k
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
