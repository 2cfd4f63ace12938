"""tf.compat.v1.flags."""

from absl.flags import *

from headrace.compat.v1_flags import FLAGS  # type: ignore[assignment]
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
