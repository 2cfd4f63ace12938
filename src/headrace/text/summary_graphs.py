"""Graphs for TensorBoard to draw: their nodes' names, ops and inputs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from headrace.core.context import context
from headrace.core.graph import Graph
from headrace.core.tensor import Tensor
from headrace.text import summary
from headrace.wire import protos


def _outline(graph: Graph) -> Any:
    nodes = [
        {"name": node.name, "op": node.type, "input": [each.name.removesuffix(":0") for each in node.inputs]}
        for node in graph.nodes
    ]
    return protos.GraphOutline(node=nodes)


def require_eager(caller: str) -> None:
    if context.graph is not None:
        raise ValueError(f"tf.summary.{caller} cannot be called inside a tf.function.")


def graph(graph_data: Any) -> Tensor:
    """Record a graph, such as a concrete function's, or a `GraphDef`."""
    require_eager("graph")
    if isinstance(graph_data, Graph):
        graph_data = _outline(graph_data)
    elif type(graph_data).__name__ != "GraphDef":
        raise ValueError(f"`graph_data` must be a graph or a GraphDef, not {graph_data!r}.")
    return summary.record(0, lambda handle, _: handle.numpy().write(graph_def=graph_data.SerializeToString()))


def write_run(name: str, ran: Iterable[Graph], step: Any) -> None:
    """Record the graphs of the functions that ran, under one tag."""
    graphs = [{"pre_optimization_graph": _outline(each)} for each in ran]
    metadata = protos.SummaryMetadata(
        plugin_data={"plugin_name": "graph_run_metadata_graph", "content": b"1"}
    )
    with summary.summary_scope(name) as (tag, _):
        summary.write(tag, protos.RunOutline(function_graphs=graphs).SerializeToString(), step, metadata)
