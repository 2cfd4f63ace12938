"""`tf.autodiff`: differentiation in reverse and in forward mode."""

from headrace.tf._lazy import lazy_getattr as _lazy_getattr
from headrace.transforms.forward import ForwardAccumulator
from headrace.transforms.tape import GradientTape

__getattr__ = _lazy_getattr(__name__)
