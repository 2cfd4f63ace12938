"""tf.config.optimizer: compiler hints."""

from headrace.core.config import get_experimental_options, get_jit, set_experimental_options, set_jit
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
