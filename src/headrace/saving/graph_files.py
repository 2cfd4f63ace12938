"""`tf.io.write_graph`."""

from __future__ import annotations

from typing import Any

from headrace.wire import files


def write_graph(graph_or_graph_def: Any, logdir: Any, name: str, as_text: bool = True) -> str:
    """Write a graph or a message to the file `name` in `logdir`, and return its path."""
    as_graph_def = getattr(graph_or_graph_def, "as_graph_def", None)
    message = graph_or_graph_def if as_graph_def is None else as_graph_def()
    if files.as_path(logdir):
        files.makedirs(logdir)
    path = files.join(logdir, name)
    files.write_atomically(path, str(message).encode() if as_text else message.SerializeToString())
    return path
