"""`tf.summary.trace_on` and `trace_export`: the graphs of the functions that ran, and a profile of them."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any, NamedTuple

from headrace.core import errors
from headrace.core.graph import Graph
from headrace.function import concrete
from headrace.profiler import api
from headrace.text.summary_graphs import require_eager, write_run


class _Tracing(NamedTuple):
    graphs: dict[int, Graph]  # those that have run
    is_profiled: bool
    outdir: str | None


_tracing: _Tracing | None = None


def _note(called: Graph) -> None:
    if tracing := _tracing:
        tracing.graphs[id(called)] = called


def trace_on(graph: bool = True, profiler: bool = False, profiler_outdir: str | None = None) -> None:
    """Start to note the graph of each tf.function that is called, and with `profiler` to take a profile."""
    global _tracing
    require_eager("trace_on")
    if _tracing:
        warnings.warn(
            "A trace is already on, so this call of tf.summary.trace_on does nothing.", stacklevel=2
        )
        return
    if profiler:
        api.start(profiler_outdir or "")
    _tracing = _Tracing({}, profiler, profiler_outdir)
    if graph:
        concrete.call_listeners.add(_note)


def trace_off() -> None:
    """Stop noting graphs, and forget those that were noted. A profile is ended and written."""
    _end(None)


def _end(outdir: str | None) -> None:
    global _tracing
    ended, _tracing = _tracing, None
    concrete.call_listeners.discard(_note)
    if ended and ended.is_profiled:
        outdir = ended.outdir if outdir is None else outdir
        with contextlib.suppress(errors.UnavailableError):  # the program has stopped it already
            api.end_profile(outdir is not None, outdir)
        if outdir is None:
            warnings.warn("The profile is dropped, as no `profiler_outdir` was given.", stacklevel=3)
    elif outdir is not None:
        warnings.warn("No profile was taken. Pass profiler=True to tf.summary.trace_on.", stacklevel=3)


def trace_export(name: str, step: Any = None, profiler_outdir: str | None = None) -> None:
    """Record the graphs that were noted since `trace_on`, stop noting, and write the profile, if any."""
    require_eager("trace_export")
    if _tracing is None:
        raise ValueError("There is no trace to export. Call tf.summary.trace_on first.")
    graphs = list(_tracing.graphs.values())
    _end(profiler_outdir)
    write_run(name, graphs, step)
