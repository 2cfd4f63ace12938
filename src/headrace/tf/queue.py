"""tf.queue: the first-in, first-out queue."""

from headrace.data.queues import FIFOQueue
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
