"""tf.compat.v1.app."""

from headrace.compat.v1_flags import run
from headrace.tf._lazy import lazy_getattr as _lazy_getattr
from headrace.tf.compat.v1 import flags

__getattr__ = _lazy_getattr(__name__)
