"""tf.types.experimental: names for annotations and type checks."""

import numpy as _np

from headrace.core.tensor import TensorLike as _TensorLike
from headrace.function.concrete import ConcreteFunction
from headrace.function.keys import TraceType
from headrace.function.polymorphic import Function as GenericFunction
from headrace.function.polymorphic import Function as PolymorphicFunction
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

TensorLike = (
    _TensorLike | int | float | bool | str | bytes | complex | tuple | list | _np.ndarray | _np.generic
)

__getattr__ = _lazy_getattr(__name__)
