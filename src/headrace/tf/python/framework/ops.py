"""A private path: see `tf/python`."""

from headrace.core.placement import DeviceTensor
from headrace.core.tensor import EagerTensor, SymbolicTensor
