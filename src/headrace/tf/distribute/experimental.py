"""tf.distribute.experimental."""

from headrace.distribute.strategy import ValueContext
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
