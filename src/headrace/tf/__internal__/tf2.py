"""Which generation's behaviour is on."""

from headrace.compat.keras_private import tf2_enabled as enabled
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
