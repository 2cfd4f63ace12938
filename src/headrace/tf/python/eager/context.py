"""A private path: see `tf/python`."""

from headrace.compat.keras_private import async_wait
from headrace.compat.keras_private import eager_context as context
from headrace.core.context import executing_eagerly


def _reset_context() -> None:
    """Does nothing: devices may be configured again at any time, with no reset."""
