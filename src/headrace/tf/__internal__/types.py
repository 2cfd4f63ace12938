"""The base class of everything that counts as a tensor."""

from headrace.core.tensor import TensorLike as Tensor
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
