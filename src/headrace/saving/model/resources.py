"""Loaded tables and other resources."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import errors
from headrace.core.convert import convert_to_tensor
from headrace.core.op import OPS
from headrace.core.resources import TrackableResource
from headrace.core.tensor import Array, Tensor
from headrace.saving.graphs.importing import Library
from headrace.saving.graphs.registry import find_op

_DENSE_TABLE = "MutableDenseHashTableV2"
_MUTABLE_TABLES = ("MutableHashTableV2", "MutableHashTableOfTensorsV2", _DENSE_TABLE)
TABLES = ("HashTableV2", *_MUTABLE_TABLES)


def new_table(library: Library, node: Any, inputs: list[Tensor], name: str | None) -> list[Tensor]:
    """A table that is shared by its handle, whatever name its author's process knew it by."""
    op_name = node.op
    if op_name == _DENSE_TABLE:
        if any(tensor._shape != () for tensor in inputs):
            raise ValueError("headrace's dense tables take scalar keys.")
        op_name = _MUTABLE_TABLES["value_shape" in node.attr and bool(node.attr["value_shape"].shape.dim)]
    op = find_op(op_name)
    assert op is not None
    attrs = library.attrs_of(node, op) | {"shared_name": "", "use_node_name_sharing": False}
    return op.apply([], attrs, name)


class RestoredResource(TrackableResource):
    """A resource from a file. Its `_create_resource` and `_initialize` are loaded functions."""

    _lack: errors.UnimplementedError | None = None

    def _set_up(self, method: str) -> Any:
        """Interpret one of the two, as compiling would not pay. If it needs an unknown op, uses will fail."""
        try:
            trace = vars(self)[method].get_concrete_function()
            return trace._pack(trace.graph.replay(trace.captured_inputs))
        except errors.UnimplementedError as error:
            self._lack = self._lack or error
            return None

    @property
    def resource_handle(self) -> Tensor:
        """The handle."""
        if self._lack is not None:
            raise self._lack
        return super().resource_handle


class RestoredTable(RestoredResource):
    """A mutable table from a file, whose entries checkpoints keep."""

    _checkpoint_attribute = "table"

    def __init__(self, is_dense: bool) -> None:
        self._is_dense = is_dense

    def _reserved_keys(self) -> Array:
        """A dense table's empty key and deleted key: the two constants that it is made from."""
        graph = vars(self)["_create_resource"].get_concrete_function().graph
        return np.stack([node.attrs["value"] for node in graph.nodes if node.type == "Const"])

    def _serialize_to_tensors(self) -> dict[str, Any]:
        from headrace.text import table_buckets

        table = self.resource_handle._storage[()]
        found = OPS["LookupTableExportV2"](
            self.resource_handle, Tkeys=table.key_dtype, Tvalues=table.value_dtype
        )
        keys, values = (tensor._storage for tensor in found)
        if self._is_dense:
            keys, values = table_buckets.to_buckets(keys, values, self._reserved_keys()[0])
        return {"-keys": convert_to_tensor(keys), "-values": convert_to_tensor(values)}

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> None:
        from headrace.text import table_buckets

        keys, values = restored_tensors["-keys"]._storage, restored_tensors["-values"]._storage
        if self._is_dense:
            keys, values = table_buckets.from_buckets(keys, values, self._reserved_keys())
            values = values.reshape(len(keys), *self.resource_handle._storage[()].value_shape)
        OPS["LookupTableImportV2"](self.resource_handle, keys, values)


def restored(creator: Any) -> RestoredResource:
    """The object for a resource that the `FunctionDef` `creator` makes."""
    ops = {node.op for node in creator.node_def}
    return RestoredResource() if ops.isdisjoint(_MUTABLE_TABLES) else RestoredTable(_DENSE_TABLE in ops)
