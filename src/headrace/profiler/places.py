"""Which line of the user's program something belongs to. Libraries such as Keras are looked through."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType

import headrace
from headrace.core.context import context

Place = tuple[str, int]  # a file and a line
NOWHERE: Place = "", 0

_OURS = os.path.dirname(headrace.__file__) + os.sep
_PYTHONS = os.path.dirname(os.__file__) + os.sep


@functools.lru_cache(maxsize=4096)
def owner_of(file: str) -> str:
    """Whose file it is: `user`, `library`, `system`, or `launcher` for what starts a program."""
    if file == "<frozen runpy>":
        return "launcher"
    if file.startswith((_OURS, "<frozen ")):
        return "system"
    if {"site-packages", "dist-packages"} & set(file.split(os.sep)):
        return "library"
    return "system" if file.startswith(_PYTHONS) else "user"


def current_place() -> Place:
    """The innermost line that is the user's own, or else the innermost in a library."""
    fallback, source = NOWHERE, context.source
    if source is not None:
        fallback = source.file, source.line
        if owner_of(source.file) == "user":
            return fallback
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (owner := owner_of(frame.f_code.co_filename)) != "launcher":
        if owner == "user":
            return frame.f_code.co_filename, frame.f_lineno
        if owner == "library" and fallback is NOWHERE:
            fallback = frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return fallback
