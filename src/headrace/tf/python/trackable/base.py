"""A private path: see `tf/python`."""

from headrace.core.trackable import Trackable
