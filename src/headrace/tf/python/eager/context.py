"""A private path: see `tf/python`."""

from headrace.compat.keras_private import async_wait
from headrace.compat.keras_private import eager_context as context
from headrace.core.context import executing_eagerly
