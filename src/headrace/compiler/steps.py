"""A plan's vocabulary: buffers, and the steps that use them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from headrace.compiler.ir import Origin
from headrace.core.dtypes import DType


@dataclass(eq=False)
class Buffer:
    """Memory for one value. `home` says whose it is, and `source` which:

    arena       the plan's own, at `offset`
    argument    the caller's; `source` is its position
    constant    `source` is its array
    variable    `source` is a Variable
    result      made for each call, and returned
    """

    number: int
    size: int
    dtype: DType
    boxed: bool  # a slot for an eager tensor, not memory
    home: str = "arena"
    source: Any = None
    offset: int = 0
    is_kept: bool = False  # made by the prologue, and needed by every later call

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.size


@dataclass(eq=False)
class Step:
    """The kinds, and their `detail`:

    kernel      a Kernel; `arguments` are its buffers
    copy        from reads[0] to writes[0]
    undefined   writes[0] begins its life here, to be written in parts
    host        a HostCall, and which of its outputs `writes` are
    label       a place to jump to; at the head of a counted loop, the count
    jump        the label to go to
    unless      the label to go to if the boolean in reads[0] is false
    """

    kind: str
    detail: Any = None
    reads: list[Buffer] = field(default_factory=list)
    writes: list[Buffer] = field(default_factory=list)  # whole
    updates: list[Buffer] = field(default_factory=list)  # in part
    arguments: list[Buffer] = field(default_factory=list)
    origins: tuple[Origin, ...] = ()
    may_pause: bool = True  # before it, each variable is wholly old or wholly new

    @property
    def is_direct_call(self) -> bool:
        return self.kind == "host" and self.detail[0].direct is not None
