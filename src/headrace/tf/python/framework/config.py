"""A private path: see `tf/python`."""

from headrace.core.config import disable_op_determinism, enable_op_determinism, is_op_determinism_enabled
