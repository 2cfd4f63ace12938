"""tf.summary.experimental: default steps, and parts for new kinds of summary."""

from headrace.text.summary import get_step, set_step, summary_scope, write_raw_pb
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
