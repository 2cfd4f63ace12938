"""A private path: see `tf/python`."""

from headrace.compat.spec_names import get_name, lookup
