"""A private path: see `tf/python`."""

from headrace.core.config import is_op_determinism_enabled
