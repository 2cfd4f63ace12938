"""Errors as a client sees them: a status code and a short message."""

from __future__ import annotations

import logging
import reprlib
from typing import Any

from headrace.core import errors
from headrace.core.source import without_place

log = logging.getLogger("headrace.serve")

_LONGEST_MESSAGE = 600  # characters; gRPC escapes each into up to 12 bytes, and allows 8 KB

# By number, the name of each status code and the HTTP status that TensorFlow Serving gives for it.
STATUSES = (
    ("OK", 200),
    ("CANCELLED", 499),
    ("UNKNOWN", 500),
    ("INVALID_ARGUMENT", 400),
    ("DEADLINE_EXCEEDED", 504),
    ("NOT_FOUND", 404),
    ("ALREADY_EXISTS", 409),
    ("PERMISSION_DENIED", 403),
    ("RESOURCE_EXHAUSTED", 429),
    ("FAILED_PRECONDITION", 400),
    ("ABORTED", 409),
    ("OUT_OF_RANGE", 400),
    ("UNIMPLEMENTED", 501),
    ("INTERNAL", 500),
    ("UNAVAILABLE", 503),
    ("DATA_LOSS", 500),
    ("UNAUTHENTICATED", 401),
)


class TooLarge(errors.ResourceExhaustedError):
    """A request is past the limit on its size."""

    def __init__(self, what: str, limit: int) -> None:
        super().__init__(None, None, f"{what} is over the limit of {limit:,} bytes (--max_request_bytes).")


def invalid(message: str) -> errors.OpError:
    return errors.InvalidArgumentError(None, None, message)


def not_found(message: str) -> errors.OpError:
    return errors.NotFoundError(None, None, message)


def unavailable(message: str) -> errors.OpError:
    return errors.UnavailableError(None, None, message)


def brief(value: Any) -> str:
    """A part of a request, cut short enough to quote."""
    return reprlib.repr(value)


def describe(error: Exception) -> tuple[int, str]:
    """The status code and message for a failed request. A fault of the server's own is logged instead."""
    if isinstance(error, errors.OpError):
        return error.error_code, without_place(error.message)[:_LONGEST_MESSAGE]
    if isinstance(error, MemoryError):
        return errors.RESOURCE_EXHAUSTED, "The server has too little memory for this request."
    log.error("A request failed", exc_info=error)
    return errors.INTERNAL, f"The server failed with {type(error).__name__}. Its log has the details."
