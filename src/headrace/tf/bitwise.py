"""tf.bitwise: ops on the bits of integers."""

from headrace.ops.bitwise import bitwise_and, bitwise_or, bitwise_xor, invert, left_shift, right_shift
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
