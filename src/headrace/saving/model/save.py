"""`tf.saved_model.save`."""

from __future__ import annotations

import inspect
import os
import shutil
from typing import Any

from google.protobuf import message

from headrace.core import nest
from headrace.core.context import context, override
from headrace.core.resources import Asset, TrackableResource
from headrace.core.spec import TensorSpec
from headrace.core.tensor import Tensor
from headrace.core.trackable import ListWrapper, Trackable, TupleWrapper, _DictWrapper
from headrace.core.variable import Variable
from headrace.function.concrete import ConcreteFunction
from headrace.function.parameters import REQUIRED, Parameters
from headrace.function.polymorphic import Function
from headrace.saving import turns
from headrace.saving.graphs import attributes, exporting
from headrace.saving.model import folder, state, structures
from headrace.saving.model.main_graph import MainGraph
from headrace.saving.model.objects import SavedObjects, traces_of
from headrace.saving.model.options import SaveOptions
from headrace.saving.model.signatures import SignatureMap
from headrace.wire import bundle_writer, files, graph_protos

_IDENTIFIERS = {
    SignatureMap: "signature_map",
    ListWrapper: "trackable_list_wrapper",
    _DictWrapper: "trackable_dict_wrapper",
    TupleWrapper: "trackable_tuple_wrapper",
}
_OPTIMIZER = "tf_deprecated_optimizer"  # the one kind whose slots TensorFlow loads without Keras 2
_LARGEST_MESSAGE = (1 << 31) - 1


def save(obj: Any, export_dir: Any, signatures: Any = None, options: SaveOptions | None = None) -> None:
    """Write `obj`, with the variables, tables, assets and traced functions that it holds, as a SavedModel.

    `signatures` is a function or a dict of them for model servers to call. Each is a concrete function, or
    has an `input_signature`. A model that is already in `export_dir` is replaced, whole or not at all.
    """
    if context.graph is not None:
        raise AssertionError("tf.saved_model.save cannot run inside a tf.function. Call it eagerly.")
    if not isinstance(obj, Trackable):
        raise ValueError(f"tf.saved_model.save takes a trackable object, such as a tf.Module, not {obj!r}.")
    with override(recorders=(), place=None):
        graph = SavedObjects(obj, signatures)
        assets = _asset_names(graph)
        model = _describe(graph, assets, options or SaveOptions())
    with turns.writing(files.as_path(export_dir)) as is_ours:
        tensors = state.tensors(graph)  # on all workers, as some values are sums over them
        if is_ours:
            _write(export_dir, model, tensors, graph, assets)


def _write(export_dir: Any, model: bytes, tensors: Any, graph: SavedObjects, assets: dict[int, str]) -> None:
    with folder.staging(export_dir, model) as staged:
        bundle_writer.write(folder.variables_prefix(staged), tensors)
        for name, number in {name: number for number, name in assets.items()}.items():
            target = files.join(staged, folder.ASSETS, name)
            with files.open_read(_path_of(graph.objects[number])) as source, files.publishing(target) as copy:
                shutil.copyfileobj(source, copy)


def _path_of(asset: Asset) -> str:
    return os.fsdecode(asset.asset_path._storage.item())


def _asset_names(graph: SavedObjects) -> dict[int, str]:
    """The name of each asset's copy. Different files of one name are numbered."""
    by_path: dict[str, str] = {}
    names = {}
    for number, value in enumerate(graph.objects):
        if isinstance(value, Asset):
            path = _path_of(value)
            name = base = os.path.basename(path)
            count = 0
            while path not in by_path and name in by_path.values():
                name = f"{base}_{(count := count + 1)}"
            names[number] = by_path.setdefault(path, name)
    return names


def _describe(graph: SavedObjects, assets: dict[int, str], options: SaveOptions) -> bytes:
    """The contents of `saved_model.pb`."""
    model = graph_protos.SavedModel(saved_model_schema_version=1)
    meta = model.meta_graphs.add(meta_info_def={"tags": ["serve", *(options.extra_tags or ())]})
    meta.graph_def.versions.CopyFrom(exporting.versions())
    library = exporting.LibraryWriter(meta.graph_def.library, options.experimental_custom_gradients)
    main = MainGraph(meta, graph, library, assets)
    if not options.experimental_skip_saver:
        main.add_saver(state.variable_keys(graph))
    for concrete, bound in graph.bound.items():
        saved = meta.object_graph_def.concrete_functions[library.function(concrete.graph)]
        saved.bound_inputs.extend(bound)
        saved.canonicalized_input_signature.CopyFrom(structures.encode(concrete.structured_input_signature))
        saved.output_signature.CopyFrom(
            structures.encode(nest.map_structure(_spec, concrete.structured_outputs))
        )
    positions = {number: position for position, number in enumerate(assets)}
    for number, value in enumerate(graph.objects):
        if isinstance(value, Asset):
            kind: dict[str, Any] = {"asset": {"asset_file_def_index": positions[number]}}
        elif isinstance(value, Tensor):
            kind = {"constant": {"operation": main.values[number]}}
        elif number in graph.slots:
            kind = _user_object(_OPTIMIZER)
        else:
            kind = _kind(value, [library.function(each.graph) for each in graph.traces.get(number, ())])
        meta.object_graph_def.nodes.add(**graph.links(number), **kind)
    for alias, function in (options.function_aliases or {}).items():
        for each in nest.flatten(function):
            for concrete in traces_of(each):
                meta.meta_info_def.function_aliases[library.function(concrete.graph)] = alias
    _describe_gradients(meta.object_graph_def, library)
    try:
        data = model.SerializeToString(deterministic=True)
    except message.EncodeError:
        data = b""
    if not 0 < len(data) <= _LARGEST_MESSAGE:
        raise ValueError(
            "The model's graph exceeds 2 GB, the format's limit. Keep large arrays in variables."
        )
    return data


def _describe_gradients(object_graph: Any, library: exporting.LibraryWriter) -> None:
    for graph, forward, captured in library.gradients:
        saved = object_graph.concrete_functions[library.function(graph)]
        for name in captured:
            saved.bound_inputs.append(len(object_graph.nodes))
            object_graph.nodes.add(captured_tensor={"name": name, "concrete_function": forward})
        cotangents, gradients = [*map(_spec, graph.parameters)], [*map(_spec, graph.outputs)]
        saved.canonicalized_input_signature.CopyFrom(structures.encode(((None, *cotangents), {})))
        saved.output_signature.CopyFrom(
            structures.encode([None] * (len(cotangents) - len(gradients)) + gradients)
        )


def _spec(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return TensorSpec(leaf.shape, leaf.dtype)
    return None if leaf is None else leaf._type_spec


def _kind(value: Any, traces: list[str]) -> dict[str, Any]:
    """The fields of an object's `SavedObject`."""
    if isinstance(value, Variable):
        variable = {
            "name": value.name.removesuffix(":0"),
            "dtype": value.dtype.as_datatype_enum,
            "shape": attributes.shape_proto(value.shape),
            "trainable": bool(value.trainable),
            "synchronization": value.synchronization.value,
            "aggregation": value.aggregation.value,
        }
        return {"variable": variable}
    if isinstance(value, TrackableResource):
        return {"resource": {}}
    if isinstance(value, Function):
        spec = _function_spec(value._parameters, value.input_signature)
        return {"function": {"concrete_functions": traces, "function_spec": spec}}
    if isinstance(value, ConcreteFunction):
        keywords = [tensor.op.name for tensor in value.graph.parameters]
        is_signature = not value._declared.positional and len(keywords) > 1
        bare = {
            "concrete_function_name": traces[0],
            "argument_keywords": keywords,
            "allowed_positional_arguments": 0 if is_signature else len(keywords),
            "function_spec": _function_spec(value._declared, None),
        }
        return {"bare_concrete_function": bare}
    identifier = next((name for cls, name in _IDENTIFIERS.items() if isinstance(value, cls)), None)
    return _user_object(identifier or "_generic_user_object")


def _user_object(identifier: str) -> dict[str, Any]:
    return {"user_object": {"identifier": identifier, "version": {"producer": 1, "min_consumer": 1}}}


def _function_spec(parameters: Parameters, input_signature: Any) -> Any:
    def default(value: Any) -> Any:
        try:
            structures.encode(value)
        except structures.NotEncodable:
            return None  # no saved trace was made with it, as that could not be described either
        return value

    defaults = tuple(default(value) for _, value in parameters.positional if value is not REQUIRED)
    keywords = {
        name: default(value) for name, value in parameters.keyword_only.items() if value is not REQUIRED
    }
    arguments = inspect.FullArgSpec(
        args=[name for name, _ in parameters.positional],
        varargs=parameters.rest,
        varkw="kwargs" if parameters._takes_any_keyword else None,
        defaults=defaults or None,
        kwonlyargs=list(parameters.keyword_only),
        kwonlydefaults=keywords or None,
        annotations={},
    )
    return graph_protos.FunctionSpec(
        fullargspec=structures.encode(arguments), input_signature=structures.encode(input_signature)
    )
