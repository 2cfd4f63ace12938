"""`tf.test`: checking gradients."""

from headrace.tf._lazy import lazy_getattr as _lazy_getattr
from headrace.transforms.gradient_check import compute_gradient

__getattr__ = _lazy_getattr(__name__)
