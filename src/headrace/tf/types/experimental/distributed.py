"""tf.types.experimental.distributed."""

from headrace.distribute.values import Mirrored, PerReplica
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
