"""What becomes of a library that was built for TensorFlow's C++ interface."""

from __future__ import annotations

import os
from typing import Any, NoReturn

from headrace.core import errors


def load_op_library(library_filename: Any) -> NoReturn:
    """Raises NotFoundError, with what to do: such a library needs TensorFlow's own C++ runtime."""
    path = os.fsdecode(library_filename)
    missing = "" if os.path.exists(path) else " (Nor is there such a file.)"
    raise errors.NotFoundError(
        None,
        None,
        f"{path} cannot be loaded: a library built for TensorFlow links against its C++ runtime, which "
        f"headrace does not have.{missing} Register each op with headrace.register_op, under the same name. "
        "Its kernel can be other ops, a NumPy function, or the same loop as a plain C function.",
    )


def load_library(library_location: Any) -> NoReturn:
    """Raises NotFoundError, as `load_op_library` does."""
    load_op_library(library_location)
