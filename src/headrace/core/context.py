"""The state that decides what calling an op does: one record per thread, and one per process."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from headrace.core.graph import Graph
    from headrace.core.op import Op
    from headrace.core.source import Source
    from headrace.core.tensor import Tensor

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
GPU = "/job:localhost/replica:0/task:0/device:GPU:0"


class Recorder(Protocol):
    """Something that listens to ops, such as a gradient tape."""

    def record(self, op: Op, inputs: Sequence[Tensor], outputs: list[Tensor], attrs: dict[str, Any]) -> None:
        """Hear one op. While tracing, `outputs` is the node's own list, which may later grow."""


class Place(NamedTuple):
    """Where code runs under a distribution strategy. A tf.function has a trace for each place."""

    strategy: Any
    replicas: int = 1  # on all workers together
    copy: int | None = None  # which of this process's copies of a variable the code sees, if only one
    number: int | None = None  # of the replica that runs the code, if one does

    @property
    def is_replica(self) -> bool:
        return self.number is not None


ALONE = Place(None, 1, 0, 0)  # where saved functions are traced: the first copies pass for ordinary variables


class Context(threading.local):
    def __init__(self) -> None:
        self.graph: Graph | None = None  # None: ops run at once
        self.recorders: tuple[Recorder, ...] = ()  # those opened in the current graph
        self.name_scope = ""  # empty, or ends in "/"
        self.device = ""  # what `tf.device` asks for
        self.placed = False  # while a device runs an op: the ops within it are not placed again
        self.place: Place | None = None  # None: outside the scopes of all strategies
        self.source: Source | None = None  # while replaying: where the user wrote the current node


class Settings:
    run_eagerly = False
    threads = 0  # 0: as many as the process may use
    run_large: Callable[..., Any] = staticmethod(lambda op, inputs, attrs: None)  # the compiler sets it
    transform_graph: Callable[[Graph], Graph] = staticmethod(lambda graph: graph)  # the user's graph passes

    def __init__(self) -> None:  # every op reads this, and an instance's attribute is the quickest to read
        self.placement: Any = None  # the module `placement.py`, once ops may run elsewhere than on CPU:0


context = Context()
settings = Settings()

# What a tensor's operators call, by method name. `ops` fills it, as core cannot import upward.
OPERATORS: dict[str, Callable[..., Any]] = {}


@contextlib.contextmanager
def override(**fields: Any) -> Iterator[None]:
    """Set fields of this thread's context for the length of a block."""
    saved = {name: getattr(context, name) for name in fields}
    context.__dict__.update(fields)
    try:
        yield
    finally:
        context.__dict__.update(saved)


def executing_eagerly() -> bool:
    """Whether ops run at once, rather than being added to a graph."""
    return context.graph is None


def inside_function() -> bool:
    """Whether a function is being traced."""
    return context.graph is not None and not context.graph.is_program


def init_scope() -> contextlib.AbstractContextManager[None]:
    """Leave all graphs and tapes for a block, so that its ops run once, now."""
    return override(graph=None, recorders=())
