"""tf.compat.v1.metrics."""

from headrace.session.metrics import accuracy, mean
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
