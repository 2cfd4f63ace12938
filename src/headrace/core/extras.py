"""The optional parts of an installation, and what to say when one is missing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


class MissingExtra(ModuleNotFoundError):
    """A package is missing, and the message names the extra that brings it."""


def how_to_install(extra: str) -> str:
    """The sentence that ends such a message."""
    return f"Install it with: pip install 'headrace[{extra}]'"


@contextlib.contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """A block that imports the packages of an extra. Raises `MissingExtra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{purpose} needs the package {error.name}. {how_to_install(extra)}"
        raise MissingExtra(message, name=error.name) from error
