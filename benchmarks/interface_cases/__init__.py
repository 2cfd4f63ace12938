"""The cases of interfaces.py. Each takes its sizes, sets up in an empty folder, and returns what to time."""

from collections.abc import Callable
from typing import Any

from interface_cases import functions, models, pipelines, sessions  # noqa: F401  (they register cases)
from interface_cases.common import CASES


def all_cases() -> dict[str, Callable[[], Any]]:
    return CASES
