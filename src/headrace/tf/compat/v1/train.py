"""tf.compat.v1.train."""

from headrace.text.event_files import summary_iterator
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
