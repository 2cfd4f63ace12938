"""Checks the ops of a SavedModel, a GraphDef or a MetaGraphDef, from its messages alone."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf import message, text_format

from headrace.saving.graphs import attributes
from headrace.saving.graphs.importing import HANDLERS, MALFORMED, parse_reference
from headrace.saving.graphs.registry import CALLS_PYTHON, find_op
from headrace.saving.graphs.rewrites import REWRITES
from headrace.saving.model import folder
from headrace.session import iterators
from headrace.session.saved_model import MAIN_OPS
from headrace.tools.analysis.support import advice_for
from headrace.tools.findings import Finding, Level, Place
from headrace.tools.model.show import dtype_name
from headrace.wire import graph_protos

_NAMED_NODES = 3  # of those that share a finding


def check_graph_file(path: Path, is_named: bool) -> list[Finding]:
    """A finding for each op that cannot run. Raises OSError."""
    place = Place(str(path))
    if path.name in (folder.GRAPH_FILE, folder.TEXT_GRAPH_FILE):
        metas = folder.read(str(path.parent)).meta_graphs
        return list(dict.fromkeys(each for meta in metas for each in _check_model(meta, place)))
    if (graph := _read_graph(path)) is None:
        problem = Finding(place, "problem", "", "It holds no GraphDef or MetaGraphDef, or is damaged.")
        return [problem] if is_named else []
    nodes = _Nodes(graph)
    return list(nodes.findings(nodes.with_functions(graph.node), place, "problem", in_session=True))


def _read_graph(path: Path) -> Any:
    data = path.read_bytes()
    for empty in (graph_protos.GraphDef(), graph_protos.MetaGraphDef()):
        try:
            if path.suffix == ".pbtxt":
                text_format.Parse(data.decode("utf-8-sig"), empty, allow_unknown_field=True)
            else:
                empty.ParseFromString(data)
        except (message.DecodeError, text_format.ParseError, UnicodeError):
            continue
        graph = getattr(empty, "graph_def", empty)
        if graph.node and all(node.name and re.fullmatch(r"[\w>.-]+", node.op) for node in graph.node):
            return graph
    return None


def _check_model(meta: Any, place: Place) -> Iterator[Finding]:
    nodes = _Nodes(meta.graph_def)
    if meta.HasField("object_graph_def"):  # loading it reads these functions, and never the main graph
        callable_ones = nodes.with_functions([], meta.object_graph_def.concrete_functions)
        yield from nodes.findings(callable_ones, place, "problem", in_session=False)
        return
    everything = nodes.with_functions(meta.graph_def.node)
    needed = nodes.with_functions(_needed(meta)) if meta.signature_def else everything
    yield from nodes.findings(needed, place, "problem", in_session=True)
    spare = {label: node for label, node in everything.items() if label not in needed}
    yield from nodes.findings(spare, place, "note", in_session=True)


def _node_names(infos: Iterable[Any]) -> Iterator[str]:
    for info in infos:
        yield from _node_names(info.composite_tensor.components)
        names = [info.name, *(name for _, name in info.coo_sparse.ListFields())]
        yield from (parse_reference(name).node for name in names)


def _needed(meta: Any) -> list[Any]:
    """The nodes of a model from TensorFlow 1 that loading it, or one of its signatures, runs."""
    nodes = {node.name: node for node in meta.graph_def.node}
    setup = [meta.saver_def.restore_op_name]
    for key in MAIN_OPS:
        setup += meta.collection_def[key].node_list.value if key in meta.collection_def else []
    runs = [(set[str](), [parse_reference(name).node for name in setup])]
    for signature in meta.signature_def.values():
        runs.append(
            (set(_node_names(signature.inputs.values())), list(_node_names(signature.outputs.values())))
        )
    needed = {}
    for done, waiting in runs:  # what is fed is done from the start
        while waiting:
            if (name := waiting.pop()) in nodes and name not in done:
                done.add(name)
                needed[name] = nodes[name]
                waiting += [parse_reference(text).node for text in nodes[name].input]
    return list(needed.values())


class _Nodes:
    """The nodes of one graph and of its library."""

    def __init__(self, graph: Any) -> None:
        self.functions = {each.signature.name: each for each in graph.library.function}

    def with_functions(self, nodes: Iterable[Any], called: Iterable[str] = ()) -> dict[str, Any]:
        """These nodes and those of every function that they reach, by a label that locates each."""
        found = {node.name: node for node in nodes}
        waiting, seen = [*sorted(called), *self._called(found.values())], set()
        while waiting:
            if (name := waiting.pop()) in self.functions and name not in seen:
                seen.add(name)
                found |= {f"{node.name} in {name}": node for node in self.functions[name].node_def}
                waiting += self._called(self.functions[name].node_def)
        return found

    def _called(self, nodes: Iterable[Any]) -> Iterator[str]:
        for node in nodes if self.functions else ():
            yield node.op
            for value in node.attr.values():
                yield from (function.name for function in (value.func, *value.list.func))

    def findings(
        self, nodes: dict[str, Any], place: Place, level: Level, in_session: bool
    ) -> Iterator[Finding]:
        """One finding for each op and reason."""
        labels = collections.defaultdict(list)
        for label, node in nodes.items():
            if node.op not in self.functions and (
                reason := _op_lack(node.op, in_session) or _dtype_lack(node)
            ):
                labels[node.op, reason].append(label)
        for (op, reason), found in sorted(labels.items()):
            more = f" and {len(found) - _NAMED_NODES} more" if found[_NAMED_NODES:] else ""
            spare = " No signature needs it." if level == "note" else ""
            yield Finding(place, level, op, f"{reason} At: {', '.join(found[:_NAMED_NODES])}{more}.{spare}")


def _op_lack(op: str, in_session: bool) -> str | None:
    if op in CALLS_PYTHON:
        return "It calls Python in the program that wrote the graph, which no file holds. Write it with ops."
    if op == "PlaceholderV2" or op in REWRITES or find_op(op) or op in HANDLERS:
        return None
    if op in iterators.LATE_OPS:
        return None if in_session else "A loaded function cannot use tf.data. Build the dataset in Python."
    return advice_for(op) or (
        "headrace lacks this op. Export the model without it, or if it is custom install its plug-in."
    )


def _dtype_lack(node: Any) -> str | None:
    for value in node.attr.values():
        for number in filter(None, (value.type, *value.list.type)):
            try:
                attributes.read_dtype(number)
            except MALFORMED:
                name = dtype_name(number)
                return f"headrace lacks the dtype {name}. {advice_for(name[3:].lower()) or ''}".rstrip()
    return None
