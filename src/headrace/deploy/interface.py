"""What a built model looks like from C."""

from __future__ import annotations

import math
from typing import NamedTuple

from headrace.core.dtypes import DType


class CannotBuild(ValueError):
    """The model or the request has no ahead-of-time build. The message says why."""


class Port(NamedTuple):
    """An input or an output."""

    name: str
    dtype: DType
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Interface(NamedTuple):
    """`NAME_run` takes the inputs, the outputs, the state if there is any, and the workspace."""

    name: str
    inputs: list[Port]
    outputs: list[Port]
    checks: list[str]  # the op that failed, for each status from 1 on
    state_bytes: int
    workspace_bytes: int
    stack_bytes: int
    weight_bytes: int
