"""Writes a `tf.Graph` as a `GraphDef`, and cuts down and freezes those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core.dtypes import int32
from headrace.core.graph import Node
from headrace.saving.graphs import attributes, exporting
from headrace.saving.graphs.importing import parse_reference
from headrace.wire import graph_protos

_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_PASSING = ("Identity", "Switch", "RefSwitch", "Enter", "RefEnter")


def graph_def_of(graph: Any, nodes: Sequence[Node], add_shapes: bool) -> Any:
    """A `GraphDef` of some nodes of a `tf.Graph`."""
    if graph.captures:
        raise ValueError(
            "This graph uses a table, a dataset or a variable that was made outside it, so it cannot be "
            "saved. Export that model with tf.saved_model.save."
        )
    result = graph_protos.GraphDef(versions=exporting.versions())
    result.library.function.extend(graph.imported_functions.values())
    exporting.write_nodes(nodes, result.node, exporting.LibraryWriter(result.library))
    by_name = {node.name: node for node in nodes}
    for node_def in result.node:
        if (node := by_name.get(node_def.name)) is None:
            continue
        if node_def.op == "Placeholder":  # an old file's empty shape would now mean a scalar
            node_def.attr["shape"].CopyFrom(attributes.to_proto("shape", node.outputs[0]._shape))
        if add_shapes and node.outputs:
            shapes = [tensor._shape for tensor in node.outputs]
            node_def.attr["_output_shapes"].CopyFrom(attributes.to_proto("_output_shapes", shapes))
    return result


def extract_sub_graph(graph_def: Any, dest_nodes: Sequence[str]) -> Any:
    """A `GraphDef` with only what the nodes named `dest_nodes` depend on."""
    if isinstance(dest_nodes, str):
        raise TypeError(f"`dest_nodes` must be a list of names, not {dest_nodes!r}.")
    nodes = {node.name: node for node in graph_def.node}
    kept, pending = set(), list(dest_nodes)
    while pending:
        if (name := pending.pop()) not in nodes:
            raise AssertionError(f"{name} is not in graph. Give names of ops, without `:0`.")
        if name not in kept:
            kept.add(name)
            pending += [parse_reference(text).node for text in nodes[name].input]
    result = graph_protos.GraphDef(library=graph_def.library, versions=graph_def.versions)
    result.node.extend(node for node in graph_def.node if node.name in kept)
    return result


def convert_variables_to_constants(
    sess: Any,
    input_graph_def: Any,
    output_node_names: Sequence[str],
    variable_names_whitelist: Any = None,
    variable_names_blacklist: Any = None,
) -> Any:
    """The part of a `GraphDef` that some nodes need, with its variables' values in `sess` as constants."""
    result = extract_sub_graph(input_graph_def, output_node_names)
    variables = [
        node
        for node in result.node
        if node.op in _VARIABLES
        and (variable_names_whitelist is None or node.name in variable_names_whitelist)
        and node.name not in (variable_names_blacklist or ())
    ]
    types = {node.name: node.attr["dtype"].type for node in variables}  # of what now carries a value
    for node in variables:
        value = sess._resources.value_of(sess.graph.get_operation_by_name(node.name))
        _replace(node, "Const", value=value, dtype=attributes.read_dtype(types[node.name]))
    pending = list(types)
    users: dict[str, list[Any]] = {}
    for node in result.node:
        for position, text in enumerate(node.input):
            if not text.startswith("^"):
                users.setdefault(parse_reference(text).node, []).append((node, position))
    resources = {node.name for node in input_graph_def.node if node.op == "VarHandleOp"}
    while pending:
        source = pending.pop()
        for node, position in users.get(source, ()):
            if node.op in _PASSING and position == 0:
                node.op, node.attr["T"].type = node.op.removeprefix("Ref"), types[source]
                types[node.name] = types[source]
                resources |= {node.name} if source in resources else set()
                pending.append(node.name)
            elif source in resources or (
                node.op.startswith(("Assign", "Apply", "Scatter")) and position == 0
            ):
                _read_constant(node, result)
    return result


def _replace(node: Any, op: str, **attrs: Any) -> None:
    node.op = op
    node.ClearField("attr")
    for key, value in attrs.items():
        node.attr[key].CopyFrom(attributes.to_proto(key, value))


def _read_constant(node: Any, graph_def: Any) -> None:
    """Make an op that took a variable's handle take its value."""
    attrs = {key: attributes.from_proto(value) for key, value in node.attr.items() if key[0] != "_"}
    if node.op == "ReadVariableOp":
        _replace(node, "Identity", T=attrs["dtype"])
    elif node.op == "ResourceGatherNd":
        _replace(node, "GatherNd", Tparams=attrs["dtype"], Tindices=attrs["Tindices"])
    elif node.op == "ResourceGather":
        axis = np.array(attrs.get("batch_dims", 0), np.int32)
        # The control input puts the constant in the same loop as the gather.
        inputs = [f"^{parse_reference(node.input[1]).node}"]
        constant = exporting.add_node(
            graph_def.node, f"{node.name}/axis", "Const", inputs, value=axis, dtype=int32
        )
        _replace(
            node,
            "GatherV2",
            Tparams=attrs["dtype"],
            Tindices=attrs["Tindices"],
            Taxis=int32,
            batch_dims=int(axis),
        )
        node.input.insert(2, constant.name)
    else:
        raise ValueError(
            f"The op {node.name!r} ({node.op}) changes a variable or passes it to a function, so the graph "
            "cannot be frozen. Freeze only inference, and read variables with tf.identity outside tf.cond "
            "and tf.while_loop."
        )
