"""A private path: see `tf/python`."""

from headrace.core.spec import NoneTensorSpec
