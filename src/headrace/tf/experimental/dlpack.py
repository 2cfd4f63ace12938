"""tf.experimental.dlpack: tensors that share their memory with other libraries."""

from headrace.core.dlpack import from_dlpack, to_dlpack
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
