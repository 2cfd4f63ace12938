"""`tf.saved_model.load`. It makes only objects of our own classes, and runs no Python from the file."""

from __future__ import annotations

import functools
import importlib
import inspect
from typing import Any

from headrace.core import dtypes, errors, nest
from headrace.core.context import context, init_scope, override
from headrace.core.convert import from_array
from headrace.core.resources import Asset
from headrace.core.shape import TensorShape
from headrace.core.tensor import Tensor
from headrace.core.trackable import AutoTrackable, ListWrapper, Trackable, _DictWrapper
from headrace.core.variable import ResourceVariable, Variable
from headrace.saving.graphs import attributes
from headrace.saving.graphs.custom_gradients import SavedGradient
from headrace.saving.graphs.importing import MALFORMED, Library, Unrunnable
from headrace.saving.model import folder, resources, state, structures
from headrace.saving.model.functions import LoadedFunction, LoadedTrace, read_signature
from headrace.saving.model.options import LoadOptions
from headrace.saving.model.resources import RestoredResource
from headrace.saving.model.signatures import SignatureMap
from headrace.saving.sandbox import Sandbox
from headrace.wire import files

_LONGEST_LIST = 1 << 20  # what was not trackable leaves gaps, so a list may be longer than its children


class _UserObject(AutoTrackable):
    """Stands for an object of the program that saved the model."""


class _CallableUserObject(_UserObject):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["__call__"](*args, **kwargs)


class _Optimizer(_UserObject):
    """Holds an optimizer's slots, for the functions that train with them and for saving them again."""

    _slots: dict[str, dict[str, Variable]]  # by name, then by variable

    def __init__(self) -> None:
        vars(self)["_slots"] = {}  # past the tracking of attributes

    def get_slot_names(self) -> list[str]:
        """The names of the slots."""
        return list(self._slots)

    def get_slot(self, var: Any, slot_name: str) -> Variable:
        """What the optimizer keeps under `slot_name` for `var`. Raises `KeyError` if there is nothing."""
        return self._slots[slot_name][var._unique_id]


def load(export_dir: Any, tags: Any = None, options: LoadOptions | None = None) -> Any:
    """The object that was saved in `export_dir`, with its variables, functions and `signatures`.

    `tags` picks one of the graphs in a file from TensorFlow 1 that has several.
    """
    root = folder.current(export_dir)
    meta = select_graph(folder.read(root), tags, root)
    with init_scope(), override(name_scope=""):
        if not meta.HasField("object_graph_def"):
            # That takes a session, which is built on this package.
            return importlib.import_module("headrace.session.saved_model").load_v1(meta, root)
        try:
            return _Loader(meta, root, options or LoadOptions()).root()
        except (*MALFORMED, RecursionError, Unrunnable) as error:
            raise ValueError(f"The SavedModel in {root} cannot be loaded. {error}") from error


def select_graph(model: Any, tags: Any, where: str) -> Any:
    """The `MetaGraphDef` that has exactly these tags, or the only one if they are None."""
    wanted = None if tags is None else set(tags if isinstance(tags, set) else nest.flatten(tags))
    found = [set(meta.meta_info_def.tags) for meta in model.meta_graphs]
    if wanted is None and len(found) == 1:
        return model.meta_graphs[0]
    if wanted not in found:
        choices = " or ".join(str(sorted(each)) for each in found)
        is_old = wanted is not None and not model.meta_graphs[0].HasField("object_graph_def")
        kind = RuntimeError if is_old else ValueError
        raise kind(f"For the SavedModel in {where}, `tags` must be {choices}, not {tags!r}.")
    return model.meta_graphs[found.index(wanted)]


class _Loader:
    """Makes the objects. Loaded functions keep it, and so the variables that they use, alive."""

    def __init__(self, meta: Any, root: str, options: LoadOptions) -> None:
        self.meta, self.folder, self.options = meta, root, options
        self.nodes = list(meta.object_graph_def.nodes)
        self.library = Library(meta.graph_def.library, Sandbox(root))
        self.library.handlers |= dict.fromkeys(resources.TABLES, resources.new_table)
        self.constants = {node.name: node for node in meta.graph_def.node if node.op == "Const"}
        self.labels = {child.node_id: child.local_name for node in self.nodes for child in node.children}
        self.stored = state.Stored(self.nodes, folder.variables_prefix(root), options)
        self.objects: list[Any] = []
        for each in meta.graph_def.library.registered_gradients:
            self.library.gradients[each.registered_op_type] = functools.partial(
                self._gradient, each.gradient_func
            )

    def _gradient(self, name: str) -> SavedGradient:
        saved = self.meta.object_graph_def.concrete_functions[name]
        captures = [
            self.nodes[n].captured_tensor.name or _tensor_of(self.objects[n]) for n in saved.bound_inputs
        ]
        return SavedGradient(name, captures, structures.decode(saved.output_signature))

    def root(self) -> Any:
        self.objects += [self._make(number, node) for number, node in enumerate(self.nodes)]
        for value, node in zip(self.objects, self.nodes):
            for child in node.children:
                _attach(value, child.local_name, self.objects[child.node_id])
            for slot in node.slot_variables:
                ends = slot.original_variable_node_id, slot.slot_variable_node_id
                _attach_slot(value, slot.slot_name, *(self.objects[end] for end in ends))
        restored = {n: value for n, value in enumerate(self.objects) if isinstance(value, RestoredResource)}
        for resource in restored.values():
            resource._resource_handle = resource._set_up("_create_resource")
        for number, resource in restored.items():
            resource._set_up("_initialize")
            if isinstance(resource, resources.RestoredTable) and (entries := self.stored.table(number)):
                resource._restore_from_tensors(entries)
        root, info = self.objects[0], self.meta.meta_info_def
        vars(root).update(
            tensorflow_version=info.tensorflow_version, tensorflow_git_version=info.tensorflow_git_version
        )
        if self.options.experimental_load_function_aliases:
            vars(root)["function_aliases"] = self._aliases()
        return root

    def _aliases(self) -> dict[str, Any]:
        """By each alias, the function whose traces have it."""
        aliases, found = self.meta.meta_info_def.function_aliases, {}
        # A function's traces may be objects too, and come after it.
        for value in reversed(self.objects):
            for trace in value.concrete_functions if isinstance(value, LoadedFunction) else [value]:
                if isinstance(trace, LoadedTrace) and trace.name.decode() in aliases:
                    found[aliases[trace.name.decode()]] = value
        return found

    def _make(self, number: int, node: Any) -> Any:
        match node.WhichOneof("kind"):
            case "variable":
                return self._variable(number, node.variable)
            case "function":
                spec = node.function.function_spec
                label, signature = self.labels.get(number, "function"), read_signature(spec)
                traces = [self._trace(name, label, signature) for name in node.function.concrete_functions]
                return LoadedFunction(label, signature, _input_signature(spec), traces)
            case "bare_concrete_function":
                bare = node.bare_concrete_function
                label, signature = self.labels.get(number, "function"), read_signature(bare.function_spec)
                return self._trace(bare.concrete_function_name, label, signature)
            case "asset":
                return self._asset(self.meta.asset_file_def[node.asset.asset_file_def_index].filename)
            case "constant":
                array = attributes.read_array(self.constants[node.constant.operation].attr["value"].tensor)
                return from_array(array, dtypes.as_dtype(array.dtype))
            case "resource":
                methods = {child.local_name: self.nodes[child.node_id] for child in node.children}
                creator = methods["_create_resource"].function.concrete_functions[0]
                return resources.restored(self.library.definition(creator))
            case "captured_tensor":
                return None
        match node.user_object.identifier:
            case "signature_map":
                return SignatureMap({})
            case "trackable_list_wrapper" | "trackable_tuple_wrapper":
                return ListWrapper()
            case "trackable_dict_wrapper":
                return _DictWrapper()
        if node.slot_variables:
            return _Optimizer()
        is_callable = any(child.local_name == "__call__" for child in node.children)
        return _CallableUserObject() if is_callable else _UserObject()

    def _variable(self, number: int, saved: Any) -> Variable:
        dtype, shape = attributes.read_dtype(saved.dtype), attributes.read_shape(saved.shape)
        create = ResourceVariable if context.place is None else Variable  # which a strategy distributes
        return create(
            from_array(self.stored.value(number, saved.name, dtype, shape), dtype),
            trainable=saved.trainable,
            name=f"{saved.name or 'Variable'}/",
            synchronization=saved.synchronization,
            aggregation=saved.aggregation,
            shape=TensorShape(shape),
        )

    def _asset(self, filename: str) -> Asset:
        path = files.join(self.folder, folder.ASSETS, filename)
        try:
            self.library.sandbox.require(path)
        except errors.PermissionDeniedError as error:
            message = f"The asset {filename!r} lies outside the model's folder. {error.message}"
            raise errors.PermissionDeniedError(None, None, message) from None
        return Asset(path)

    def _trace(self, name: str, label: str, signature: inspect.Signature) -> LoadedTrace:
        if name not in self.meta.object_graph_def.concrete_functions:
            raise ValueError(f"It lacks the function {name!r}.")
        saved = self.meta.object_graph_def.concrete_functions[name]
        if not all(0 <= number < len(self.nodes) for number in saved.bound_inputs):
            raise ValueError(f"The function {name!r} captures an object that it lacks.")

        def captures() -> list[Tensor]:
            return [_tensor_of(self.objects[number]) for number in saved.bound_inputs]

        return LoadedTrace(self.library, name, saved, captures, label, signature)


def _input_signature(function_spec: Any) -> Any:
    try:
        return structures.decode(function_spec.input_signature)
    except structures.NotEncodable:
        return None  # a call says why it cannot be served


def _tensor_of(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Variable):
        return value.handle
    if not isinstance(value, Asset) and not hasattr(value, "resource_handle"):
        raise ValueError("The SavedModel is damaged: a function captures something that is not a tensor.")
    return value.asset_path if isinstance(value, Asset) else value.resource_handle


def _attach_slot(optimizer: Any, name: str, variable: Any, slot: Any) -> None:
    if isinstance(optimizer, _Optimizer) and isinstance(variable, Variable) and isinstance(slot, Variable):
        optimizer._slots.setdefault(name, {})[variable._unique_id] = slot


def _attach(parent: Any, name: str, child: Any) -> None:
    if isinstance(parent, SignatureMap):
        parent._signatures[name] = child
    elif isinstance(parent, _DictWrapper):
        parent[name] = child
    elif isinstance(parent, ListWrapper):
        if name.isdecimal():  # a named tuple also lists its items by name
            if int(name) > _LONGEST_LIST:
                raise ValueError(f"A list has the item {name}.")
            parent.extend([None] * (int(name) + 1 - len(parent)))
            parent[int(name)] = child
    elif isinstance(parent, _UserObject | RestoredResource):
        vars(parent)[name] = child
        if isinstance(child, Trackable):
            parent._track_trackable(child, name, overwrite=True)
