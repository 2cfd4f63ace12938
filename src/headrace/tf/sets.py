"""tf.sets."""

from headrace.ops.sparse.sets import difference, intersection, size, union
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
