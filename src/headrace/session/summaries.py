"""TensorFlow 1's summaries: tensors that a session computes, and that the caller hands to a `FileWriter`."""

from __future__ import annotations

from typing import Any, Self

from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.names import name_scope
from headrace.core.op import Op
from headrace.session.graph import GraphKeys, add_to_collections, get_collection
from headrace.text.event_files import EventFile
from headrace.text.legacy import HistogramSummary, MergeSummary, ScalarSummary
from headrace.wire import files, protos


def _summary(op: Op, name: str, value: Any, collections: Any, family: str | None) -> Any:
    if context.graph is None:
        raise RuntimeError("These summaries need a session. With eager execution, use tf.summary.")
    name = "".join(c if c.isalnum() or c in "-/._" else "_" for c in name).lstrip("/")
    with name_scope(f"{family}/{name}" if family else name) as scope:
        tag = scope.rstrip("/")
        summary = op(f"{family}/{tag}" if family else tag, convert_to_tensor(value))
    add_to_collections([GraphKeys.SUMMARIES] if collections is None else collections, summary)
    return summary


def scalar(name: str, tensor: Any, collections: Any = None, family: str | None = None) -> Any:
    """A serialized `Summary` of one number."""
    return _summary(ScalarSummary, name, tensor, collections, family)


def histogram(name: str, values: Any, collections: Any = None, family: str | None = None) -> Any:
    """A serialized `Summary` of how some numbers are spread."""
    return _summary(HistogramSummary, name, values, collections, family)


def merge(inputs: Any, collections: Any = None, name: str | None = None) -> Any:
    """One serialized `Summary` with the values of several."""
    merged = MergeSummary(*inputs, name=name)
    add_to_collections(collections or (), merged)
    return merged


def merge_all(key: str = "summaries", scope: str | None = None, name: str | None = None) -> Any:
    """All of the graph's summaries as one, or None if there are none."""
    found = get_collection(key, scope)
    return merge(found, name=name) if found else None


class FileWriter:
    """Writes an event file in `logdir`. Each event is flushed at once."""

    def __init__(
        self,
        logdir: Any,
        graph: Any = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        self._logdir = files.as_path(logdir)
        self._file = EventFile(self._logdir, filename_suffix or "")
        if (drawn := graph_def if graph is None else graph) is not None:
            self.add_graph(drawn)

    def get_logdir(self) -> str:
        """The folder."""
        return self._logdir

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """Add a `Summary`, or its bytes."""
        data = summary if isinstance(summary, bytes) else summary.SerializeToString()
        self._file.write(summary=protos.Summary.FromString(data), step=int(global_step or 0))

    def add_graph(self, graph: Any, global_step: Any = None, graph_def: Any = None) -> None:
        """Add a graph for TensorBoard to draw."""
        drawn = graph_def if graph is None else graph
        if hasattr(drawn, "nodes"):  # an outline, as a graph that calls Python has no `GraphDef`
            outline = protos.GraphOutline()
            for node in drawn.nodes:
                inputs = [*(t.name for t in node.inputs), *(f"^{each.name}" for each in node.control_inputs)]
                outline.node.add(name=node.name, op=node.type, input=inputs)
            drawn = outline
        self._file.write(graph_def=drawn.SerializeToString(), step=int(global_step or 0))

    def flush(self) -> None:
        """Nothing is ever waiting."""

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
