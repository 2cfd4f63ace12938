"""The checkpoint inside a SavedModel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.core import dtypes, errors, storage
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import DType
from headrace.core.shape import Shape, TensorShape, compatible, is_static
from headrace.core.tensor import Array, Tensor
from headrace.core.variable import Variable
from headrace.ops import creation
from headrace.saving.checkpoint_graph import GRAPH_KEY, VARIABLE_VALUE, ObjectGraph
from headrace.saving.checkpoint_restore import read_graph
from headrace.saving.model.options import LoadOptions
from headrace.wire.bundle import Reader
from headrace.wire.bundle_protos import TrackableObjectGraph


def variable_keys(graph: ObjectGraph) -> dict[int, str]:
    """The checkpoint key of each variable, by its number."""
    numbered = enumerate(zip(graph.objects, graph.paths))
    return {
        n: f"{path}/.ATTRIBUTES/{VARIABLE_VALUE}"
        for n, (each, path) in numbered
        if isinstance(each, Variable)
    }


def tensors(graph: ObjectGraph) -> dict[str, Any]:
    """What the checkpoint holds: variables as of one moment. Tables are filled by their saved functions."""
    message, keys = TrackableObjectGraph(), variable_keys(graph)
    for number in range(len(graph.objects)):
        message.nodes.add(**graph.links(number))
    for number, key in keys.items():
        name = graph.objects[number].name.removesuffix(":0")
        message.nodes[number].attributes.add(name=VARIABLE_VALUE, full_name=name, checkpoint_key=key)
    with storage.lock:
        values = {key: graph.objects[number]._snapshot() for number, key in keys.items()}
    values[GRAPH_KEY] = convert_to_tensor(message.SerializeToString(), dtypes.string)
    return values


class Stored:
    """The state of each saved object. The checkpoint has a graph of its own, which is matched by names."""

    def __init__(self, nodes: Sequence[Any], prefix: str, options: LoadOptions) -> None:
        self._may_lack = options.allow_partial_checkpoint or options.experimental_skip_checkpoint
        self._keys: dict[int, dict[str, str]] = {}
        self._prefix = prefix
        if options.experimental_skip_checkpoint:
            return
        self._reader = Reader(prefix)
        stored = read_graph(self._reader)
        matches, waiting = {0: 0}, [0]
        for number in waiting:
            theirs = {child.local_name: child.node_id for child in stored[matches[number]].children}
            for child in nodes[number].children:
                if child.node_id not in matches and child.local_name in theirs:
                    matches[child.node_id] = theirs[child.local_name]
                    waiting.append(child.node_id)
        for number in waiting:
            slots = stored[matches[number]].slot_variables
            theirs_by_variable = {
                (s.original_variable_node_id, s.slot_name): s.slot_variable_node_id for s in slots
            }
            for slot in nodes[number].slot_variables:
                place = matches.get(slot.original_variable_node_id), slot.slot_name
                if place in theirs_by_variable:
                    matches[slot.slot_variable_node_id] = theirs_by_variable[place]
        for number, match in matches.items():
            self._keys[number] = {each.name: each.checkpoint_key for each in stored[match].attributes}

    def value(self, number: int, name: str, dtype: DType, shape: Shape) -> Array:
        """The value of the variable with this number, which is declared to have `dtype` and `shape`."""
        key = self._keys.get(number, {}).get(VARIABLE_VALUE)
        if key is None:
            if self._may_lack and is_static(shape):
                return creation.zeros_array(shape, dtype.numpy)
            raise AssertionError(f"Its checkpoint {self._prefix} has no value for the variable {name!r}.")
        found = self._reader.dtype(key), self._reader.shape(key)
        if found[0] is not dtype or not compatible(found[1], shape):
            raise errors.DataLossError(
                None,
                None,
                f"The variable {name!r} is {dtype.name} of shape {TensorShape(shape)}, but {self._prefix} "
                f"has {found[0].name} of shape {found[1]} for it. The two files are not of one model.",
            )
        return self._reader.read(key)

    def table(self, number: int) -> dict[str, Tensor]:
        """The keys and values of the mutable table with this number, if the checkpoint has them."""
        stored = self._keys.get(number, {})
        keys = {name: stored.get(name, stored.get("table", "") + name) for name in ("-keys", "-values")}
        is_there = bool(stored) and all(key in self._reader for key in keys.values())
        return {name: self._reader.tensor(key) for name, key in keys.items()} if is_there else {}
