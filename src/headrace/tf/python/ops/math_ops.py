"""A private path: see `tf/python`."""

from headrace.ops.unary import is_nan
