"""tf.profiler: where a program's time goes."""

from headrace.tf._lazy import lazy_dir as _lazy_dir
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
__dir__ = _lazy_dir(__name__)
