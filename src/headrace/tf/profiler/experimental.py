"""tf.profiler.experimental: take a profile, and mark parts of it."""

from headrace.profiler.api import Profile, ProfilerOptions, Trace, start, stop
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
