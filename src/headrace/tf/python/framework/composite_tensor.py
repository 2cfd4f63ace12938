"""A private path: see `tf/python`."""

from headrace.core.composite import CompositeTensor
