"""A private path: see `tf/python`."""

from headrace.core.shape import Dimension, TensorShape
