"""tf.sysconfig."""

from headrace.testing.build import get_build_info
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
