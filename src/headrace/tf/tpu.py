"""tf.tpu is left out. It imports, and each name in it raises an error that says what to do."""

from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
