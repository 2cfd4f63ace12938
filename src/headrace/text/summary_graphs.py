"""Graphs for TensorBoard to draw: their nodes' names, ops and inputs."""

from __future__ import annotations

import threading
from typing import Any

from headrace.core.context import context
from headrace.core.graph import Graph
from headrace.core.tensor import Tensor
from headrace.function import concrete
from headrace.text import summary
from headrace.wire import protos

_traced: dict[int, Graph] = {}  # those that have run since `trace_on`
_is_tracing = threading.Event()


def _outline(graph: Graph) -> Any:
    nodes = [
        {"name": node.name, "op": node.type, "input": [each.name.removesuffix(":0") for each in node.inputs]}
        for node in graph.nodes
    ]
    return protos.GraphOutline(node=nodes)


def _require_eager(caller: str) -> None:
    if context.graph is not None:
        raise ValueError(f"tf.summary.{caller} cannot be called inside a tf.function.")


def graph(graph_data: Any) -> Tensor:
    """Record a graph, such as a concrete function's, or a `GraphDef`."""
    _require_eager("graph")
    if isinstance(graph_data, Graph):
        graph_data = _outline(graph_data)
    elif type(graph_data).__name__ != "GraphDef":
        raise ValueError(f"`graph_data` must be a graph or a GraphDef, not {graph_data!r}.")
    return summary.record(0, lambda handle, _: handle.numpy().write(graph_def=graph_data.SerializeToString()))


def _note(called: Graph) -> None:
    _traced[id(called)] = called


def trace_on(graph: bool = True, profiler: bool = False, profiler_outdir: str | None = None) -> None:
    """Start to note the graph of each tf.function that is called."""
    _require_eager("trace_on")
    if profiler:
        raise NotImplementedError("headrace has no profiler. See headrace.explain for a function's plan.")
    _is_tracing.set()
    if graph:
        concrete.call_listeners.add(_note)


def trace_off() -> None:
    """Stop noting graphs, and forget those that were noted."""
    concrete.call_listeners.discard(_note)
    _is_tracing.clear()
    _traced.clear()


def trace_export(name: str, step: Any = None, profiler_outdir: str | None = None) -> None:
    """Record the graphs that were noted since `trace_on`, and stop noting."""
    _require_eager("trace_export")
    if not _is_tracing.is_set():
        raise ValueError("There is no trace to export. Call tf.summary.trace_on first.")
    if profiler_outdir is not None:
        raise NotImplementedError("headrace has no profiler, so leave out `profiler_outdir`.")
    graphs = [{"pre_optimization_graph": _outline(each)} for each in list(_traced.values())]
    trace_off()
    metadata = protos.SummaryMetadata(
        plugin_data={"plugin_name": "graph_run_metadata_graph", "content": b"1"}
    )
    with summary.summary_scope(name) as (tag, _):
        summary.write(tag, protos.RunOutline(function_graphs=graphs).SerializeToString(), step, metadata)
