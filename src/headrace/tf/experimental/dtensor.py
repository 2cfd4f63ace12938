"""tf.experimental.dtensor: empty, but Keras imports it."""

from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
