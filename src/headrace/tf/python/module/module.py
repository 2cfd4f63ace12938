"""A private path: see `tf/python`."""

from headrace.core.module import Module
