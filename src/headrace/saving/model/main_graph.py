"""The half of a SavedModel that servers and sessions read: a graph, signatures, a saver and an init op."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import dtypes, nest
from headrace.core.resources import Asset, TrackableResource
from headrace.core.tensor import Tensor
from headrace.core.variable import Variable
from headrace.function.concrete import ConcreteFunction
from headrace.saving.graphs import attributes, exporting
from headrace.saving.model import structures
from headrace.saving.model.objects import SavedObjects
from headrace.wire import graph_protos

INIT_OP = "__saved_model_init_op"


def _strings(value: Any) -> Any:
    return np.array(np.frompyfunc(str.encode, 1, 1)(np.array(value, object)), object)


def _info(name: str, dtype: dtypes.DType, shape: Any) -> Any:
    fields = {"dtype": dtype.as_datatype_enum, "tensor_shape": attributes.shape_proto(shape)}
    return graph_protos.TensorInfo(name=name if ":" in name else f"{name}:0", **fields)


class MainGraph:
    """Fills a `MetaGraphDef`. `values[n]` names the tensor for object number n."""

    def __init__(
        self, meta: Any, graph: SavedObjects, library: exporting.LibraryWriter, asset_names: dict[int, str]
    ) -> None:
        self.meta, self.graph, self.library = meta, graph, library
        self.names = exporting.Names()
        self.values: dict[int, str] = {}
        self._fed: dict[int, str] = {}  # the assets' paths, which a reader feeds to the init op alone
        self._setup: list[str] = []
        for number, value in enumerate(graph.objects):
            if isinstance(value, Variable):
                self.values[number] = self._handle(value.name.removesuffix(":0"), value.dtype, value.shape)
            elif isinstance(value, Tensor):
                self.values[number] = self._constant("Const", value._storage)
            elif isinstance(value, Asset):
                self._asset(number, asset_names[number])
        resources = [n for n, value in enumerate(graph.objects) if isinstance(value, TrackableResource)]
        for number in resources:
            self.values[number] = self._call(self._method(number, "_create_resource"), [])
        for number in resources:
            self._setup.append(self._call(self._method(number, "_initialize"), [], self.values | self._fed))
        for key, concrete in graph.signatures.items():
            self._signature(key, concrete)
        init = self._add("NoOp", "NoOp", [f"^{name}" for name in self._setup])
        meta.signature_def[INIT_OP].outputs[INIT_OP].name = init
        meta.collection_def["saved_model_main_op"].node_list.value.append(init)

    def _add(self, name: str, op: str, inputs: Any = (), /, **attrs: Any) -> str:
        return exporting.add_node(self.meta.graph_def.node, self.names.node(name), op, inputs, **attrs).name

    def _constant(self, name: str, array: Any) -> str:
        return self._add(name, "Const", value=array, dtype=dtypes.as_dtype(array.dtype))

    def _handle(self, name: str, dtype: dtypes.DType, shape: Any) -> str:
        name = self.names.node(name)
        attrs = {"dtype": dtype, "shape": shape, "shared_name": name}
        return exporting.add_node(self.meta.graph_def.node, name, "VarHandleOp", **attrs).name

    def _asset(self, number: int, filename: str) -> None:
        fed = self._fed[number] = self._constant("asset_path_initializer", _strings(filename))
        self.meta.asset_file_def.add(filename=filename, tensor_info=_info(fed, dtypes.string, ()))
        handle = self._handle("asset_path", dtypes.string, ())
        self._setup.append(
            self._add(f"{handle}/Assign", "AssignVariableOp", [handle, fed], dtype=dtypes.string)
        )
        self.values[number] = self._add(f"{handle}/Read", "ReadVariableOp", [handle], dtype=dtypes.string)

    def _method(self, number: int, name: str) -> ConcreteFunction:
        return self.graph.traces[self.graph.children[number][name]][0]

    def _call(self, concrete: ConcreteFunction, arguments: list[str], values: Any = None) -> str:
        inputs = arguments + [(values or self.values)[number] for number in self.graph.bound[concrete]]
        return self._add(
            "StatefulPartitionedCall",
            "StatefulPartitionedCall",
            inputs,
            f=attributes.FunctionName(self.library.function(concrete.graph)),
            Tin=[tensor.dtype for tensor in concrete.inputs],
            Tout=[tensor.dtype for tensor in concrete.outputs],
        )

    def _signature(self, key: str, concrete: ConcreteFunction) -> None:
        signature = self.meta.signature_def[key]
        signature.method_name = "tensorflow/serving/predict"
        arguments = []
        for name, spec in sorted(concrete.structured_input_signature[1].items()):
            arguments.append(self._add(f"{key}_{name}", "Placeholder", dtype=spec.dtype, shape=spec.shape))
            signature.inputs[name].CopyFrom(_info(arguments[-1], spec.dtype, spec.shape))
        call = self._call(concrete, arguments)
        infos = iter(_info(f"{call}:{i}", t.dtype, t.shape) for i, t in enumerate(concrete.outputs))
        for name, value in sorted(concrete.structured_outputs.items()):
            parts = [next(infos) for _ in nest.flatten(value, expand_composites=True)]
            signature.outputs[name].CopyFrom(
                parts[0] if isinstance(value, Tensor) else _composite(value, parts)
            )

    def add_saver(self, keys: dict[int, str]) -> None:
        """Add the ops that write and restore the variables, whose checkpoint keys these are."""
        prefix = self._add("saver_filename", "Placeholder", dtype=dtypes.string, shape=())
        saves, restores = [], []
        if keys:
            types = [self.graph.objects[number].dtype for number in keys]
            handles = [self.values[number] for number in keys]
            names = self._constant("saver/tensor_names", _strings(list(keys.values())))
            common = [prefix, names, self._constant("saver/shape_and_slices", _strings([""] * len(keys)))]
            reads = [self._add("saver/Read", "ReadVariableOp", [h], dtype=t) for h, t in zip(handles, types)]
            saves = [self._add("saver/SaveV2", "SaveV2", common + reads, dtypes=types)]
            restored = self._add("saver/RestoreV2", "RestoreV2", common, dtypes=types)
            restores = [
                self._add("saver/Assign", "AssignVariableOp", [handle, f"{restored}:{index}"], dtype=dtype)
                for index, (handle, dtype) in enumerate(zip(handles, types))
            ]
        saved = self._add(
            "saver/saved", "Identity", [prefix, *(f"^{each}" for each in saves)], T=dtypes.string
        )
        saver = self.meta.saver_def
        saver.filename_tensor_name, saver.save_tensor_name, saver.version = f"{prefix}:0", f"{saved}:0", 2
        saver.restore_op_name = self._add("saver/restore_all", "NoOp", [f"^{each}" for each in restores])


def _composite(value: Any, parts: list[Any]) -> Any:
    if type(value).__name__ == "SparseTensor":
        fields = "indices_tensor_name", "values_tensor_name", "dense_shape_tensor_name"
        names = {field: part.name for field, part in zip(fields, parts)}
        shape = attributes.shape_proto(value.shape)
        return graph_protos.TensorInfo(coo_sparse=names, dtype=parts[1].dtype, tensor_shape=shape)
    spec = structures.encode(value._type_spec).type_spec_value
    return graph_protos.TensorInfo(composite_tensor={"type_spec": spec, "components": parts})
