"""tf.math.special: special functions."""

from headrace.ops.special import (
    bessel_i0,
    bessel_i0e,
    bessel_i1,
    bessel_i1e,
    bessel_j0,
    bessel_j1,
    bessel_k0,
    bessel_k0e,
    bessel_k1,
    bessel_k1e,
    bessel_y0,
    bessel_y1,
    dawsn,
    expint,
    fresnel_cos,
    fresnel_sin,
    spence,
)
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
