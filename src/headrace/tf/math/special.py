"""tf.math.special: special functions."""

from headrace.ops.special import bessel_i0, bessel_i0e, bessel_i1, bessel_i1e
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
