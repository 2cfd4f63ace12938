"""tf.__internal__: what libraries such as Keras build on."""

from headrace.compat.keras_private import FuncGraph
from headrace.core.composite import CompositeTensor
from headrace.core.tensor import EagerTensor, SymbolicTensor
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
