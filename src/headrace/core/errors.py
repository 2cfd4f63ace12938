"""TensorFlow's exception classes, and the three that the engine raises among its own parts."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

OK, CANCELLED, UNKNOWN, INVALID_ARGUMENT, DEADLINE_EXCEEDED, NOT_FOUND, ALREADY_EXISTS = range(7)
PERMISSION_DENIED, RESOURCE_EXHAUSTED, FAILED_PRECONDITION, ABORTED, OUT_OF_RANGE = range(7, 12)
UNIMPLEMENTED, INTERNAL, UNAVAILABLE, DATA_LOSS, UNAUTHENTICATED = range(12, 17)


class Invalid(Exception):
    """Raised by a shape rule or a kernel: the arguments are wrong, and the message says how.

    The user never sees this class. It becomes ValueError while tracing and InvalidArgumentError
    when running, with the function they called, the inputs and their line added.
    """


class NotKnown(ValueError):
    """A rank, extent or value is needed now, but will only be known when the graph runs."""


class OperatorNotAllowedInGraphError(TypeError):
    """A symbolic tensor was used where Python needs a concrete value."""


class InaccessibleTensorError(ValueError):
    """A symbolic tensor was used outside the function that made it."""


class OpError(Exception):
    """An operation failed while running."""

    _code = UNKNOWN

    def __init__(self, node_def: Any, op: Any, message: str, error_code: Any = UNKNOWN, *args: Any) -> None:
        super().__init__(message)
        self.node_def, self.op, self.message = node_def, op, message
        self.error_code = error_code if type(self) is OpError else self._code
        self.experimental_payloads: dict[str, bytes] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.node_def, self.op, self.message, self.error_code)

    def __str__(self) -> str:
        return self.message


class CancelledError(OpError):
    """The operation was cancelled."""

    _code = CANCELLED


class UnknownError(OpError):
    """A failure that fits no other class."""

    _code = UNKNOWN


class InvalidArgumentError(OpError):
    """An operation was given a value, shape or dtype that it cannot use."""

    _code = INVALID_ARGUMENT


class DeadlineExceededError(OpError):
    """Time ran out."""

    _code = DEADLINE_EXCEEDED


class NotFoundError(OpError):
    """A file, resource or kernel does not exist."""

    _code = NOT_FOUND


class AlreadyExistsError(OpError):
    """Something to be created exists already."""

    _code = ALREADY_EXISTS


class PermissionDeniedError(OpError):
    """The caller may not do this."""

    _code = PERMISSION_DENIED


class ResourceExhaustedError(OpError):
    """Memory, disk or another resource ran out."""

    _code = RESOURCE_EXHAUSTED


class FailedPreconditionError(OpError):
    """Something is not in the state that the operation needs."""

    _code = FAILED_PRECONDITION


class AbortedError(OpError):
    """The operation was given up because of a concurrent one."""

    _code = ABORTED


class OutOfRangeError(OpError):
    """Reading went past the end."""

    _code = OUT_OF_RANGE


class UnimplementedError(OpError):
    """The operation does not support these arguments."""

    _code = UNIMPLEMENTED


class InternalError(OpError):
    """An invariant of the engine was broken."""

    _code = INTERNAL


class UnavailableError(OpError):
    """A service cannot be reached at present."""

    _code = UNAVAILABLE


class DataLossError(OpError):
    """Stored data is damaged or cut short."""

    _code = DATA_LOSS


class UnauthenticatedError(OpError):
    """Credentials are missing or wrong."""

    _code = UNAUTHENTICATED


@contextlib.contextmanager
def reporting_memory(what: str) -> Iterator[None]:
    """For large allocations outside an op's kernel: turn MemoryError into ResourceExhaustedError."""
    try:
        yield
    except MemoryError as error:
        raise ResourceExhaustedError(None, None, f"{what}: out of memory. {error}") from None
