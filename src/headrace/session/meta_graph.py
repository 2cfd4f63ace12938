"""`MetaGraphDef`s: a graph with its collections and its saver's names."""

from __future__ import annotations

from typing import Any

from google.protobuf import message, text_format

from headrace.core.graph import Node
from headrace.core.tensor import SymbolicTensor
from headrace.saving.sandbox import Sandbox
from headrace.session import variables
from headrace.session.graph import Graph, GraphKeys
from headrace.session.importing import import_into
from headrace.wire import files, graph_protos

_OF_VARIABLES = (
    GraphKeys.GLOBAL_VARIABLES,
    GraphKeys.LOCAL_VARIABLES,
    GraphKeys.METRIC_VARIABLES,
    GraphKeys.MODEL_VARIABLES,
    GraphKeys.TRAINABLE_VARIABLES,
    GraphKeys.TRAINABLE_RESOURCE_VARIABLES,
    GraphKeys.MOVING_AVERAGE_VARIABLES,
    GraphKeys.GLOBAL_STEP,
)
_LISTS = {bytes: "bytes_list", str: "bytes_list", int: "int64_list", float: "float_list"}


def read(path: Any) -> Any:
    """The `MetaGraphDef` in a binary or a text file."""
    if not files.exists(path):
        raise OSError(f"The file {files.as_path(path)} does not exist.")
    with files.open_read(path) as file:
        data = file.read()
    try:
        return graph_protos.MetaGraphDef.FromString(data)
    except message.DecodeError:
        try:
            return text_format.Parse(data, graph_protos.MetaGraphDef(), allow_unknown_field=True)
        except (text_format.ParseError, UnicodeError) as error:
            raise OSError(f"{files.as_path(path)} is damaged, or is not a MetaGraph: {error}") from None


def add_to(graph: Graph, meta: Any, scope: str | None, input_map: Any, sandbox: Sandbox | None = None) -> str:
    """Import a `MetaGraphDef`'s graph and collections, and return the prefix that its names now have."""
    prefix = import_into(graph, meta.graph_def, input_map, [], scope or "", sandbox)[1]
    made: dict[str, variables.GraphVariable] = {}
    for key, collection in sorted(meta.collection_def.items()):
        kind = collection.WhichOneof("kind")
        for value in getattr(collection, kind).value if kind else ():
            try:
                if kind == "node_list":
                    value = graph.as_graph_element(prefix + value)
                elif kind == "bytes_list" and key in _OF_VARIABLES:
                    proto = graph_protos.VariableDef.FromString(value)
                    if proto.variable_name not in made:
                        made[proto.variable_name] = variables.from_proto(graph, proto, prefix.rstrip("/"))
                    value = made[proto.variable_name]
                    value._trainable |= key == GraphKeys.TRAINABLE_VARIABLES  # older files do not say
            except (KeyError, AttributeError, message.DecodeError) as error:
                raise ValueError(f"The graph's collection {key!r} is damaged. {error}") from None
            graph.add_to_collection(key, value)
    return prefix


def describe(graph: Graph, saver_def: Any = None, collection_list: Any = None) -> Any:
    """The `MetaGraphDef` of a graph. Python objects that no file can hold are left out of collections."""
    meta = graph_protos.MetaGraphDef(graph_def=graph.as_graph_def(add_shapes=True), saver_def=saver_def)
    for key in graph.get_all_collection_keys() if collection_list is None else collection_list:
        for value in graph.get_collection(key):
            if isinstance(value, variables.GraphVariable) and key in _OF_VARIABLES:
                meta.collection_def[key].bytes_list.value.append(value.to_proto().SerializeToString())
            elif isinstance(value, Node | SymbolicTensor | variables.GraphVariable):
                meta.collection_def[key].node_list.value.append(value.name)
            elif type(value) in _LISTS:
                listed = getattr(meta.collection_def[key], _LISTS[type(value)])
                listed.value.append(value.encode() if isinstance(value, str) else value)
    return meta
