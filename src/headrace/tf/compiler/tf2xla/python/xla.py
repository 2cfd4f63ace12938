"""A private path: see `tf/python`."""

from headrace.compat.keras_private import dynamic_update_slice
