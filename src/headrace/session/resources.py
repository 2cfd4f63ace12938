"""The variables, tables and random streams of one session."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.context import init_scope
from headrace.core.errors import FailedPreconditionError
from headrace.core.graph import Graph, Node
from headrace.core.op import REQUIRED, Effect, Op
from headrace.core.storage import Cell
from headrace.core.tensor import Array, EagerTensor, Tensor
from headrace.core.variable import ResourceVariable, Variable, new_handle
from headrace.ops import creation, random_seeds
from headrace.ops.legacy import references
from headrace.ops.variables import AssignVariableOp, ReadVariableOp

VARIABLES = (references.VarHandleOp, references.VariableV2, references.Variable)
TABLES = ("HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2")

# Variables that have not been assigned yet, and their names. A variable never comes back here, so only
# what is lowered before then needs the three ops below.
_unset: weakref.WeakKeyDictionary[Cell, str] = weakref.WeakKeyDictionary()

_STATEFUL: dict[str, Any] = {"effect": Effect.WRITES, "differentiable": False, "attrs": {"cell": REQUIRED}}
RequireSet = Op("_RequireVariableSet()", **_STATEFUL)
MarkSet = Op("_MarkVariableSet()", **_STATEFUL)
IsSet = Op("_IsVariableSet() -> is_initialized: bool", **_STATEFUL)
MarkSet.kernel(lambda cell: [] if _unset.pop(cell, None) else None)
IsSet.shape(lambda cell: ())
IsSet.kernel(lambda cell: cell not in _unset)


@RequireSet.kernel
def _require_set(cell: Cell) -> None:
    if cell in _unset:
        raise FailedPreconditionError(
            None,
            None,
            f"The variable `{_unset[cell]}` is uninitialized in this session. Run "
            "tf.compat.v1.global_variables_initializer() or its own initializer, or restore a checkpoint.",
        )


class Reference(NamedTuple):
    """What a reference variable's tensor is lowered to. Each use reads it anew."""

    handle: Tensor
    dtype: dtypes.DType

    def read(self) -> Tensor:
        if cell := unset_cell(self.handle):
            RequireSet(cell=cell)
        return ReadVariableOp(self.handle, dtype=self.dtype)


def unset_cell(value: Any) -> Cell | None:
    """The cell of the variable that `value` is the handle of, if it has not been assigned yet."""
    if not _unset or type(value) is not EagerTensor or value.dtype is not dtypes.resource:
        return None
    held = value._storage[()]
    return held if type(held) is Cell and held in _unset else None


def first_use(op: Op, attrs: dict[str, Any], position: int) -> Effect:
    """Whether an op first reads the variable that is its input at `position`, overwrites it, or neither."""
    if op is AssignVariableOp:
        return Effect.WRITES
    if not isinstance(attrs.get("f"), Graph):
        return Effect.READS
    aliases = {id(attrs["f"].inputs[position])}
    for node in attrs["f"].live_nodes():
        for index, tensor in enumerate(node.inputs):
            if id(tensor) in aliases and node.type == "Identity":
                aliases.add(id(node.outputs[0]))
            elif id(tensor) in aliases and (use := first_use(node.op, node.attrs, index)):
                return use
    return Effect.NONE


def declares_resource(node: Node) -> bool:
    """Whether a node names something that lasts from one run to the next."""
    return node.op in VARIABLES or node.op.name in (*TABLES, "Iterator", "IteratorV2")


class Resources:
    """Each is made on first use. Nodes with one `shared_name` get the same."""

    def __init__(self) -> None:
        self._made: dict[Any, Any] = {}

    def declared_by(self, node: Node) -> Any:
        """The handle, or the `Reference`, that the node of a variable, a table or an iterator stands for."""
        attrs = node.attrs
        key = node.type, attrs["container"], attrs["shared_name"] or node.name
        if key not in self._made:
            with init_scope():
                self._made.setdefault(
                    key, _new_variable(node) if node.op in VARIABLES else unshared(node.op, attrs)
                )
        return self._made[key]

    def value_of(self, node: Node) -> Array:
        """The present value of the variable that `node` declares."""
        cell = self._handle_of(node)._storage.item()
        _require_set(cell)
        return cell.read()

    def _handle_of(self, node: Node) -> Any:
        declared = self.declared_by(node)
        return declared.handle if isinstance(declared, Reference) else declared

    def eager_variable(self, declared: Any) -> Variable:
        """A `tf.Variable` on the cell of a graph's variable, which tapes then watch."""

        def make() -> Variable:
            handle = self._handle_of(declared.op)
            cell = handle._storage.item()
            value, name = EagerTensor(cell.read(), declared.dtype), f"{declared.op.name}/"
            with init_scope():
                variable = ResourceVariable(value, declared.trainable, name=name, shape=declared.shape)
            variable._handle = handle
            cell.handle_data = cell.handle_data._replace(owner=weakref.ref(variable))
            return variable

        return self.kept(declared.op, make)

    def kept(self, node: Node, make: Callable[[], Any]) -> Any:
        """What `make` gave when this was first asked of `node`."""
        if node not in self._made:
            self._made.setdefault(node, make())
        return self._made[node]

    def stream_of(self, node: Node) -> random_seeds.Stream:
        """A random op's own stream, so that with a seed each session draws the same numbers."""
        return self.kept(node, lambda: random_seeds.Stream(node.attrs["seed"], node.attrs["seed2"]))


def unshared(op: Op, attrs: dict[str, Any]) -> Tensor:
    """A new table or iterator, which is found by its handle and not by a name."""
    sharing = {"shared_name": "", "use_node_name_sharing": False}
    return op.apply([], {key: sharing.get(key, value) for key, value in attrs.items()})[0]


def _new_variable(node: Node) -> Any:
    dtype, output = node.attrs["dtype"], node.outputs[0]
    shape = output.handle_data.shape if output.handle_data else output._shape
    # Nothing reads this, so it takes no memory, however large a file says that the variable is.
    blank: Array = creation.zeros_array([], dtype.numpy)
    handle = new_handle(np.broadcast_to(blank, [size or 0 for size in shape or ()]), dtype, shape)
    _unset[handle._storage.item()] = node.name
    return handle if node.op is references.VarHandleOp else Reference(handle, dtype)
