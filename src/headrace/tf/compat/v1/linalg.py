"""tf.compat.v1.linalg."""

from headrace.tf.compat.v1 import norm
from headrace.tf.compat.v1._successors import successors as _successors

__getattr__ = _successors(__name__)
