"""tf.compat.v1.summary."""

from headrace.session.summaries import FileWriter, histogram, merge, merge_all, scalar
from headrace.tf._lazy import lazy_getattr as _lazy_getattr
from headrace.wire.protos import Event, Summary

__getattr__ = _lazy_getattr(__name__)
