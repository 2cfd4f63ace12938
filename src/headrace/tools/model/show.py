"""Describes a SavedModel or a checkpoint as plain data, and that data as text. No graph is loaded."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from headrace.saving.checkpoint_reader import load_checkpoint
from headrace.saving.checkpoint_state import latest_checkpoint
from headrace.saving.graphs import attributes
from headrace.saving.model import folder, structures
from headrace.wire import files, graph_protos

Description = dict[str, Any]


def dtype_name(number: int) -> str:
    """A dtype's name in graph files, such as DT_FLOAT."""
    known = graph_protos.TensorInfo.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number
    return known[number].name if number in known else f"DT_{number}"


def signature_of(meta: Any, key: str) -> Any:
    """The `SignatureDef` with this key. Raises ValueError."""
    if key not in meta.signature_def:
        raise ValueError(f"The model has no signature {key!r}. It has {sorted(meta.signature_def)}.")
    return meta.signature_def[key]


def describe_graph(meta: Any) -> Description:
    """The tags, signatures, ops and functions of a `MetaGraphDef`."""
    graph = meta.graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    return {
        "tags": sorted(meta.meta_info_def.tags),
        "signatures": {
            key: describe_signature(meta.signature_def[key]) for key in sorted(meta.signature_def)
        },
        "ops": sorted({node.op for node in nodes}),
        "functions": _functions(meta.object_graph_def),
    }


def describe_signature(signature: Any) -> Description:
    """The dtype, shape and tensor of each input and output."""

    def tensors(infos: Any) -> Description:
        return {
            key: {
                "dtype": dtype_name(info.dtype),
                "shape": attributes.read_shape(info.tensor_shape),
                "name": info.name,
            }
            for key, info in sorted(infos.items())
        }

    return {
        "inputs": tensors(signature.inputs),
        "outputs": tensors(signature.outputs),
        "method": signature.method_name,
    }


def _functions(objects: Any) -> dict[str, list[Description]]:
    """For each function of the saved object, the arguments of each trace."""
    found = {}
    for child in objects.nodes[0].children if objects.nodes else ():
        node = objects.nodes[child.node_id]
        names = [*node.function.concrete_functions, node.bare_concrete_function.concrete_function_name]
        traces = [
            _arguments(objects.concrete_functions[name])
            for name in names
            if name in objects.concrete_functions
        ]
        if traces:
            found[child.local_name] = traces
    return dict(sorted(found.items()))


def _arguments(trace: Any) -> Description:
    def described(proto: Any) -> Description:
        try:
            value = structures.decode(proto)
        except (TypeError, ValueError):  # a spec or dtype that we lack
            return {"type": proto.type_spec_value.type_spec_class_name or "unknown", "value": "?"}
        return {"type": type(value).__name__, "name": getattr(value, "name", None), "value": repr(value)}

    positional, named = trace.canonicalized_input_signature.tuple_value.values
    return {
        "arguments": [described(each) for each in positional.tuple_value.values],
        "named": {key: described(value) for key, value in sorted(named.dict_value.fields.items())},
    }


def describe_variables(path: str) -> Description:
    """The dtype and shape of each tensor of a SavedModel, or of the checkpoint with this prefix or folder."""
    if folder.contains_saved_model(path):
        path = folder.variables_prefix(folder.current(path))
    prefix = (
        latest_checkpoint(path) if files.isdir(path) else re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)
    )
    if prefix is None or not files.exists(f"{prefix}.index"):
        raise ValueError(
            f"There is no SavedModel or checkpoint at {path}. Give the folder that holds saved_model.pb, "
            "or a checkpoint's .index file."
        )
    reader = load_checkpoint(prefix)
    types = reader.get_variable_to_dtype_map()
    return {
        key: {"dtype": dtype_name(types[key].as_datatype_enum), "shape": shape}
        for key, shape in sorted(reader.get_variable_to_shape_map().items())
    }


def _shape(shape: Any) -> str:
    return "unknown_rank" if shape is None else f"({', '.join(str(-1 if n is None else n) for n in shape)})"


def variable_lines(variables: Description) -> Iterator[str]:
    """A line for each variable."""
    yield "The given checkpoint contains the following variables:"
    yield from (f"  {key}: {each['dtype']} {_shape(each['shape'])}" for key, each in variables.items())


def tag_lines(graphs: list[Description]) -> Iterator[str]:
    """A line for each graph."""
    yield "The given SavedModel contains the following tag-sets:"
    yield from (repr(", ".join(graph["tags"])) for graph in graphs)


def key_lines(graph: Description) -> Iterator[str]:
    """A line for each signature."""
    yield "The given SavedModel MetaGraphDef contains SignatureDefs with the following keys:"
    yield from (f'SignatureDef key: "{key}"' for key in graph["signatures"])


def signature_lines(signature: Description) -> Iterator[str]:
    """A signature's inputs, outputs and method."""
    for side in ("input", "output"):
        yield f"The given SavedModel SignatureDef contains the following {side}(s):"
        for key, tensor in signature[f"{side}s"].items():
            yield f"  {side}s['{key}'] tensor_info:"
            yield f"      dtype: {tensor['dtype']}"
            yield f"      shape: {_shape(tensor['shape'])}"
            yield f"      name: {tensor['name']}"
    yield f"Method name is: {signature['method']}"


def op_line(graph: Description) -> str:
    """The ops of a graph and of its functions."""
    ops = ", ".join(map(repr, graph["ops"]))
    return f"The MetaGraph with tag set {graph['tags']} contains the following ops: {{{ops}}}"


def all_lines(graphs: list[Description]) -> Iterator[str]:
    """Everything about each graph."""
    for graph in graphs:
        yield ""
        yield f"MetaGraphDef with tag-set: '{', '.join(graph['tags'])}' contains the following SignatureDefs:"
        for key, signature in graph["signatures"].items():
            yield from ("", f"signature_def['{key}']:")
            yield from (f"  {line}" for line in signature_lines(signature))
        yield op_line(graph)
        for number, (name, traces) in enumerate(graph["functions"].items()):
            yield from ("", "Concrete Functions:") if number == 0 else ("",)
            yield f"  Function Name: '{name}'"
            for option, trace in enumerate(traces, start=1):
                yield from (f"    Option #{option}", "      Callable with:")
                yield from (f"        {line}" for line in _trace_lines(trace))


def _trace_lines(trace: Description) -> Iterator[str]:
    for number, argument in enumerate(trace["arguments"], start=1):
        yield f"Argument #{number}"
        if argument["type"] == "TensorSpec":
            yield f"  {argument['name']}: {argument['value']}"
        else:
            yield from (f"  DType: {argument['type']}", f"  Value: {argument['value']}")
    for number, (name, argument) in enumerate(trace["named"].items(), start=1):
        yield from (f"Named Argument #{number}", f"  {name}: {argument['value']}")
