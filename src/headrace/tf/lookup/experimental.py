"""tf.lookup.experimental: tables that can change."""

from headrace.text.tables import DenseHashTable, MutableHashTable
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
