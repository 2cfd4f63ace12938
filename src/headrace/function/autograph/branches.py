"""Stages a Python branch whose condition is a tensor."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph
from headrace.core.spec import TypeSpec
from headrace.core.tensor import Tensor, TensorLike
from headrace.function.autograph import syntax, values
from headrace.function.autograph.state import NO_USAGE, UNDEFINED, Slot, State
from headrace.ops import control_flow, shapes

_SIDES = "in the main branch", "in the else branch"
_UNREAD: Any = object()  # stands for a value on a path where nothing will read it
# In each graph, the cells of variables that a branch left unset, because both its sides jump past their uses.
_abandoned: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


def as_condition(test: Any, construct: str) -> Tensor:
    """`test` as a scalar of dtype bool."""
    tensor = convert_to_tensor(test if isinstance(test, TensorLike) else bool(test))
    if tensor.dtype is not dtypes.bool_ or tensor._shape:
        raise ValueError(
            f"The condition of {construct} must be a bool scalar, but has dtype {tensor.dtype.name} and "
            f"shape {tensor.shape}. Compare it, reduce it with tf.reduce_all or tf.reduce_any, choose by "
            "element with tf.where, or write `is not None`."
        )
    return shapes.reshape(tensor, []) if tensor._shape is None else tensor


def choose(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any], construct: str) -> Any:
    """The value of one of two expressions."""
    return branch(test, then, otherwise, State(None, NO_USAGE), construct)


def branch(
    test: Any, then: Callable[[], Any], otherwise: Callable[[], Any], state: State, construct: str = "`if`"
) -> Any:
    """Add a conditional to the graph. `state` takes its outputs, and the chosen block's value is returned."""
    test = as_condition(test, construct)
    restore, before = state.checkpoint(), state.get()
    graphs, outcomes = [], []
    for name, block in ("if_true", then), ("if_false", otherwise):
        graphs.append(Graph(name, context.graph))
        try:
            with graphs[-1].as_default():
                result = block()
            outcomes.append([*_outcome(state, before, graphs[-1]), result])
        finally:
            restore()
    merger = _Merger(graphs, construct)
    slots = [*state.slots, Slot(f"the value of {construct}", None, None, False)]
    merged = [merger.merge(slot, a, b) for slot, a, b in zip(slots, *outcomes)]
    outputs = merger.emit(test)
    *changed, result = nest.map_structure(lambda v: outputs[v.index] if type(v) is _Output else v, merged)
    state.set(value.value if type(value) is _Same else value for value in changed)
    return result.value if type(result) is _Same else result


def _outcome(state: State, before: list[Any], graph: Graph) -> list[Any]:
    """The state's values at the end of a branch, with those that nothing will read marked."""
    found = state.get_after(before)
    flags = {
        slot.name: value for slot, value in zip(state.slots, found) if slot.is_flag and value is not False
    }
    moot = set() if flags else set(state.moot_without_jump)
    if any(value is True for value in flags.values()):
        moot = set.intersection(*(state.moot_after_jump.get(flag, set()) for flag in flags))
    abandoned = _abandoned.pop(graph, ())
    for index, slot in enumerate(state.slots):
        may_be_unset = slot.name == syntax.RESULT or any(slot.owner is cell for cell in abandoned)
        if slot.name in moot or (may_be_unset and found[index] is UNDEFINED):
            found[index] = _UNREAD
    return found


def _fake(like: Tensor) -> Tensor:
    return control_flow.FakeParam(dtype=like.dtype, shape=like._shape)


class _Output:
    """Stands for an output of the conditional that is yet to be made."""

    def __init__(self, index: int) -> None:
        self.index = index


class _Same:
    """Holds a value that both branches left alone, so that it stays the very same object."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Merger:
    """Collects the outputs of two branch graphs: a pair for each leaf in which they differ."""

    def __init__(self, graphs: list[Graph], construct: str) -> None:
        self.graphs, self.construct = graphs, construct
        self.outputs: tuple[list[Any], list[Any]] = [], []
        self.types: list[TypeSpec] = []

    def merge(self, slot: Slot, first: Any, second: Any) -> Any:
        if first is second:
            if first is _UNREAD and not slot.is_item and context.graph is not None:
                _abandoned.setdefault(context.graph, []).append(slot.owner)
            return _Same(slot.get() if first is _UNREAD else first)
        if first is UNDEFINED or second is UNDEFINED:
            if slot.needed and first is not _UNREAD and second is not _UNREAD:
                raise ValueError(
                    f"{slot.label} must also be initialized {_SIDES[second is UNDEFINED]}, as the condition "
                    "is a tensor and it is used later. Set it in both branches, or before them."
                )
            return UNDEFINED
        if first is _UNREAD:
            return nest.map_structure(lambda leaf: self.leaf(slot, _UNREAD, leaf), second)
        if second is _UNREAD:
            return nest.map_structure(lambda leaf: self.leaf(slot, leaf, _UNREAD), first)
        values.check_structure(slot.label, first, second, _SIDES)
        return nest.map_structure(lambda a, b: self.leaf(slot, a, b), first, second)

    def leaf(self, slot: Slot, *pair: Any) -> Any:
        given = [leaf for leaf in pair if leaf is not _UNREAD]
        if pair[0] is pair[1] or given[0] is None:
            return given[0]
        leaves = list(pair)
        for side in sorted((0, 1), key=lambda side: pair[side] is _UNREAD):
            with self.graphs[side].as_default():
                if pair[side] is _UNREAD:
                    leaves[side] = nest.map_structure(_fake, leaves[1 - side], expand_composites=True)
                else:
                    leaves[side] = values.as_graph_value(pair[side], slot.label, self.construct)
        self.types.append(values.common_type(slot.label, leaves[0], leaves[1], _SIDES))
        for outputs, leaf in zip(self.outputs, leaves):
            outputs.append(leaf)
        return _Output(len(self.outputs[0]) - 1)

    def emit(self, test: Tensor) -> list[Any]:
        """Add the conditional, and return its value for each pair."""
        for graph, outputs in zip(self.graphs, self.outputs):
            graph.finish(nest.flatten(outputs, expand_composites=True))
        tensors = control_flow.add_branches(control_flow.If, test, self.graphs, "cond")
        return nest.pack_sequence_as(self.types, tensors, expand_composites=True)
