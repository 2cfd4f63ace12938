"""A private path: see `tf/python`."""

from headrace.core.spec import TensorSpec
from headrace.core.tensor import Tensor
