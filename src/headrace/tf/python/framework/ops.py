"""A private path: see `tf/python`."""

from headrace.core.tensor import EagerTensor, SymbolicTensor
