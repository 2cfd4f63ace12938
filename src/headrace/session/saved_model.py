"""SavedModels in TensorFlow 1's style: a graph that a session runs, with named signatures."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from headrace.core import nest
from headrace.core.composite import CompositeTensor
from headrace.core.context import init_scope
from headrace.core.convert import convert_to_tensor
from headrace.core.trackable import Trackable
from headrace.function.concrete import ConcreteFunction
from headrace.saving.graphs import attributes
from headrace.saving.model import folder
from headrace.saving.model.load import select_graph
from headrace.saving.sandbox import Sandbox, is_within
from headrace.session import functions, meta_graph
from headrace.session.graph import Graph, GraphKeys, get_default_graph
from headrace.session.session import Session
from headrace.wire import files, graph_protos

_INIT_OP, _TRAIN_OP = "__saved_model_init_op", "__saved_model_train_op"
MAIN_OPS = ("saved_model_main_op", "legacy_init_op")
_ASSETS = "saved_model_assets"


def _assets(meta: Any, root: str, prefix: str) -> dict[str, str]:
    """The path to feed to each asset's tensor."""
    listed = list(meta.asset_file_def)
    if not listed and _ASSETS in meta.collection_def:
        packed = meta.collection_def[_ASSETS].any_list.value
        listed = [graph_protos.AssetFileDef.FromString(each.value) for each in packed]
    paths = {
        prefix + each.tensor_info.name: files.join(root, folder.ASSETS, each.filename) for each in listed
    }
    for path in paths.values():
        if not is_within(path, root):
            raise ValueError(f"The SavedModel in {root} names an asset outside its folder: {path}.")
    return paths


def _open(session: Session, meta: Any, root: str, scope: str | None = None, input_map: Any = None) -> Any:
    """Import the graph, restore the variables and fill the tables. Returns the assets' paths by tensor."""
    graph = session.graph
    prefix = meta_graph.add_to(graph, meta, scope, input_map, Sandbox(root))
    checkpoint, assets = folder.variables_prefix(root), _assets(meta, root, prefix)
    if meta.saver_def.restore_op_name and (files.exists(f"{checkpoint}.index") or _has_variables(meta)):
        saver = meta.saver_def
        session.run(prefix + saver.restore_op_name, {prefix + saver.filename_tensor_name: checkpoint})
    elif files.exists(f"{checkpoint}.index"):
        from headrace.session.saver import saver_of

        with graph.as_default():
            if (made := saver_of(meta, prefix)) is not None:
                made.restore(session, checkpoint)
    if _INIT_OP in meta.signature_def:
        init = [meta.signature_def[_INIT_OP].outputs[_INIT_OP].name]
    else:
        present = [meta.collection_def[key].node_list.value for key in MAIN_OPS if key in meta.collection_def]
        init = list(present[0]) if present else []
    if init:
        session.run([prefix + name for name in init], assets)
    return assets


def _has_variables(meta: Any) -> bool:
    return GraphKeys.GLOBAL_VARIABLES in meta.collection_def


def load(
    sess: Session, tags: Any, export_dir: Any, import_scope: str | None = None, **saver_kwargs: Any
) -> Any:
    """Load the graph that has exactly `tags` into a session, ready to run, and return its `MetaGraphDef`."""
    if unknown := saver_kwargs.keys() - {"input_map", "clear_devices"}:
        raise NotImplementedError(f"saved_model.load does not take {', '.join(unknown)}.")
    root = folder.current(export_dir)
    try:
        meta = select_graph(folder.read(root), set(nest.flatten(list(tags))), root)
    except ValueError as error:
        raise RuntimeError(str(error)) from None
    _open(sess, meta, root, import_scope, saver_kwargs.get("input_map"))
    return meta


def get_tensor_from_tensor_info(tensor_info: Any, graph: Any = None, import_scope: str | None = None) -> Any:
    """The dense, sparse or other composite tensor that a `TensorInfo` names."""

    def find(name: str) -> Any:
        return (graph or get_default_graph()).as_graph_element(
            f"{import_scope}/{name}" if import_scope else name
        )

    match tensor_info.WhichOneof("encoding"):
        case "coo_sparse":
            from headrace.ops.sparse.tensor import SparseTensor

            names = tensor_info.coo_sparse
            parts = names.indices_tensor_name, names.values_tensor_name, names.dense_shape_tensor_name
            return SparseTensor(*map(find, parts))
        case "composite_tensor":
            from headrace.saving.model import structures

            described = tensor_info.composite_tensor
            spec = structures.decode(graph_protos.StructuredValue(type_spec_value=described.type_spec))
            return nest.pack_sequence_as(spec, [find(part.name) for part in described.components], True)
    return find(tensor_info.name)


class _Signatures(Mapping[str, ConcreteFunction]):
    """A model's signatures. Each becomes a function when it is first asked for."""

    def __init__(self, session: Session, definitions: Any) -> None:
        self._session = session
        self._definitions = {k: v for k, v in sorted(definitions.items()) if k not in (_INIT_OP, _TRAIN_OP)}
        self._made: dict[str, ConcreteFunction] = {}

    def __getitem__(self, key: str) -> ConcreteFunction:
        if key not in self._made:
            signature, graph = self._definitions[key], self._session.graph
            with graph.as_default():
                feeds, fetches = (
                    {name: get_tensor_from_tensor_info(info) for name, info in sorted(side.items())}
                    for side in (signature.inputs, signature.outputs)
                )
            flat: dict[str, Any] = {}
            for name, value in feeds.items():
                is_composite = isinstance(value, CompositeTensor)
                flat |= {t.op.name: t for t in nest.flatten(value, True)} if is_composite else {name: value}
            self._made[key] = functions.prune(self._session, flat, fetches)
        return self._made[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._definitions)

    def __len__(self) -> int:
        return len(self._definitions)

    def __repr__(self) -> str:
        return f"_SignatureMap({list(self)})"


class LoadedGraph(Trackable):
    """What `tf.saved_model.load` gives for a model that has no objects."""

    def __init__(self, meta: Any, root: str) -> None:
        session = Session(graph=Graph())
        self.asset_paths = list(_open(session, meta, root).values())
        self.graph, self.signatures = session.graph, _Signatures(session, meta.signature_def)
        self.variables = [*map(session.eager_variable, self.graph.get_collection(GraphKeys.GLOBAL_VARIABLES))]
        self.trainable_variables = [variable for variable in self.variables if variable.trainable]
        self.tensorflow_version = meta.meta_info_def.tensorflow_version
        self.prune = functools.partial(functions.prune, session)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return {"variables": self.variables}


def load_v1(meta: Any, root: str) -> LoadedGraph:
    """The model whose `MetaGraphDef` this is, in the folder `root`."""
    try:
        return LoadedGraph(meta, root)
    except (KeyError, TypeError) as error:
        raise ValueError(f"The SavedModel in {root} cannot be loaded. {error}") from error


def build_tensor_info(tensor: Any) -> Any:
    """The `TensorInfo` that names a dense or a sparse tensor."""
    fields = {"dtype": tensor.dtype.as_datatype_enum, "tensor_shape": attributes.shape_proto(tensor.shape)}
    if not hasattr(tensor, "dense_shape"):
        return graph_protos.TensorInfo(name=tensor.graph.as_graph_element(tensor).name, **fields)
    names = {
        f"{part}_tensor_name": getattr(tensor, part).name for part in ("indices", "values", "dense_shape")
    }
    return graph_protos.TensorInfo(coo_sparse=names, **fields)


def build_signature_def(
    inputs: Any = None, outputs: Any = None, method_name: str | None = None, defaults: Any = None
) -> Any:
    """A `SignatureDef` from dicts of `TensorInfo`s."""
    if defaults:
        raise NotImplementedError("A signature cannot have `defaults`. Use placeholder_with_default.")
    return graph_protos.SignatureDef(inputs=inputs, outputs=outputs, method_name=method_name)


def predict_signature_def(inputs: Any, outputs: Any) -> Any:
    """A `SignatureDef` for prediction, from dicts of tensors."""
    if not inputs or not outputs:
        raise ValueError("A signature for prediction needs both `inputs` and `outputs`.")
    taken, given = (
        {key: build_tensor_info(tensor) for key, tensor in side.items()} for side in (inputs, outputs)
    )
    return build_signature_def(taken, given, "tensorflow/serving/predict")


class Builder:
    """Writes a session's graph and variables as a SavedModel. The folder gets them all at once, in `save`."""

    def __init__(self, export_dir: Any) -> None:
        self._folder = files.as_path(export_dir)
        if files.exists(self._folder) and files.listdir(self._folder):
            raise AssertionError(f"The folder {self._folder} is not empty. Export to another one.")
        self._model = graph_protos.SavedModel(saved_model_schema_version=1)
        self._values: dict[str, Any] = {}

    def add_meta_graph_and_variables(
        self,
        sess: Session,
        tags: Any,
        signature_def_map: Any = None,
        assets_collection: Any = None,
        legacy_init_op: Any = None,
        clear_devices: bool = False,
        main_op: Any = None,
        strip_default_attrs: bool = False,
        saver: Any = None,
    ) -> None:
        """Add the session's graph, and its variables' present values."""
        from headrace.session.saver import Saver

        if assets_collection or self._model.meta_graphs:
            raise NotImplementedError("A Builder writes one graph, without assets. Use tf.saved_model.save.")
        with sess.graph.as_default():
            saver = saver or Saver(allow_empty=True)
        meta = meta_graph.describe(sess.graph, saver.saver_def)
        meta.meta_info_def.tags.extend(tags)
        for key, signature in (signature_def_map or {}).items():
            meta.signature_def[key].CopyFrom(signature)
        if (init := legacy_init_op if main_op is None else main_op) is not None:
            meta.collection_def[MAIN_OPS[0]].node_list.value[:] = [init.name]
        with init_scope():
            values = sess.run(saver._variables) if saver._variables else {}
            self._values = {key: convert_to_tensor(value) for key, value in values.items()}
        self._model.meta_graphs.append(meta)

    def save(self, as_text: bool = False) -> bytes:
        """Write the model, and return the path of its main file."""
        from headrace.wire import bundle_writer

        if as_text:
            raise NotImplementedError("A SavedModel is written in binary. Leave out `as_text`.")
        with folder.staging(self._folder, self._model.SerializeToString()) as staged:
            if self._values:
                bundle_writer.write(folder.variables_prefix(staged), self._values)
        return files.join(self._folder, folder.GRAPH_FILE).encode()


def simple_save(
    session: Session, export_dir: Any, inputs: Any, outputs: Any, legacy_init_op: Any = None
) -> None:
    """Write a SavedModel for serving, whose default signature maps `inputs` to `outputs`."""
    builder, signatures = Builder(export_dir), {"serving_default": predict_signature_def(inputs, outputs)}
    builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=legacy_init_op)
    builder.save()
