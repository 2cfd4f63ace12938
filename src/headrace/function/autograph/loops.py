"""Stages a Python loop whose length depends on a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core import nest
from headrace.core.context import context
from headrace.core.graph import Graph
from headrace.core.shape import TensorShape, refines
from headrace.core.tensor import Tensor
from headrace.function.autograph import branches, syntax, values
from headrace.function.autograph.iteration import Cursor
from headrace.function.autograph.state import UNDEFINED, Slot, State
from headrace.ops import assertions, comparison, control_flow

Thunk = Callable[[], Any]

_SIDES = "before the loop", "after one iteration"


def while_loop(holds: Thunk, first: Tensor | None, body: Thunk, state: State, options: Thunk | None) -> None:
    """Run `body` while `holds()`. If asking has effects, `first` is the answer that was already given."""

    def condition() -> Tensor:
        return branches.as_condition(holds(), "`while`")

    def repeat(position: Any) -> Any:
        body()
        return () if first is None else condition()

    if first is None:
        _Loop(state, options).stage((), lambda position: condition(), repeat)
    else:
        _Loop(state, options).stage(branches.as_condition(first, "`while`"), lambda answer: answer, repeat)


def for_loop(
    cursor: Cursor, body: Callable[[Any], None], going: Thunk | None, state: State, options: Thunk | None
) -> None:
    """Run `body` on each of a cursor's items, for as long as `going()`."""

    def condition(position: Any) -> Tensor:
        more = cursor.has_item(position)
        return more if going is None else comparison.logical_and(more, going())

    def repeat(position: Any) -> Any:
        body(cursor.item(position))
        return cursor.advance(position)

    _Loop(state, options).stage(cursor.start(), condition, repeat)


class _Loop:
    """One loop. It carries a position, and each leaf of its state that can be a tensor."""

    def __init__(self, state: State, options: Thunk | None) -> None:
        self.state = state
        self.options = dict(options()) if options else {}
        self.invariants = {id(value): shape for value, shape in self.options.pop("shape_invariants", ())}
        self.initial = state.get()

    def stage(self, start: Any, condition: Callable[[Any], Tensor], repeat: Callable[[Any], Any]) -> None:
        slots = self.state.slots
        self.guess_missing_values(start, condition, repeat)
        self.initial = [nest.map_structure(self.prepare, value) for value in self.initial]
        carried = [leaf for leaf in nest.flatten(self.initial) if type(leaf) is _Carried]

        def load(tensors: Any) -> list[Any]:
            remaining = iter(tensors)
            loaded = nest.map_structure(lambda v: next(remaining) if type(v) is _Carried else v, self.initial)
            self.state.set(loaded)
            return loaded

        def test(position: Any, tensors: Any) -> Tensor:
            load(tensors)
            return condition(position)

        def step(position: Any, tensors: Any) -> tuple[Any, list[Any]]:
            loaded = load(tensors)
            self.state.clear_flags()
            position = repeat(position)
            pairs = zip(slots, self.initial, self.state.get_after(loaded))
            return position, [leaf for pair in pairs for leaf in _next_values(*pair)]

        invariants = nest.map_structure(_own_invariant, start), [leaf.invariant for leaf in carried]
        _, final = control_flow.while_loop(
            test, step, (start, [leaf.value for leaf in carried]), shape_invariants=invariants, **self.options
        )
        load(final)

    def prepare(self, leaf: Any) -> Any:
        """A leaf of the state as `_Carried`, or as it is if it must stay the same object throughout."""
        if leaf is None or leaf is UNDEFINED or type(leaf) is _Carried:
            return leaf
        try:
            value = values.as_graph_value(leaf, "", "")
        except TypeError:
            return leaf
        return _Carried(
            value, self.invariants[id(leaf)] if id(leaf) in self.invariants else _own_invariant(value)
        )

    def guess_missing_values(self, start: Any, condition: Callable[[Any], Tensor], repeat: Any) -> None:
        """Start from zeros where only the body gives a value. Tracing it once more tells their form."""
        slots = self.state.slots
        missing = [
            index
            for index, (slot, value) in enumerate(zip(slots, self.initial))
            if value is None or (value is UNDEFINED and slot.needed)
        ]
        if not missing:
            return
        restore = self.state.checkpoint()
        with Graph("first_iteration", context.graph).as_default():
            self.state.set(nest.map_structure(_tensor_if_possible, self.initial))
            self.state.clear_flags()
            repeat(start)
            found = {index: nest.map_structure(_tensor_if_possible, slots[index].get()) for index in missing}
        restore()
        guessed = []
        for index, value in found.items():
            slot = slots[index]
            if value is not None and value is not UNDEFINED:
                self.initial[index] = nest.map_structure(lambda leaf, slot=slot: _guess(leaf, slot), value)
                if slot.name not in (syntax.RESULT, *self.state.moot_without_jump):
                    guessed.append(slot.label)
            elif slot.name == syntax.RESULT:
                self.initial[index] = value
        if guessed:
            message = (
                f"This loop must run at least once, as only its body gives a value to {', '.join(guessed)}."
            )
            assertions.Assert(condition(start), [message])


class _Carried:
    """A loop variable: its first value, and the shape or spec that all its values have."""

    def __init__(self, value: Any, invariant: Any) -> None:
        self.value, self.invariant = value, invariant


def _own_invariant(value: Any) -> Any:
    return value.shape if isinstance(value, Tensor) else value._type_spec


def _tensor_if_possible(leaf: Any) -> Any:
    try:
        return values.as_graph_value(leaf, "", "")
    except TypeError:
        return leaf


def _guess(like: Any, slot: Slot) -> Any:
    if like is None:
        return None
    like = values.as_graph_value(like, slot.label, "a loop")
    return _Carried(values.filler(like, slot.label), _own_invariant(like))


def _next_values(slot: Slot, before: Any, after: Any) -> list[Any]:
    """The carried leaves of a slot's value after the body, checked against those before."""
    if before is UNDEFINED:
        return []
    if after is UNDEFINED:
        raise ValueError(f"{slot.label} is deleted in a loop on a tensor, but is used again.")
    values.check_structure(slot.label, before, after, _SIDES)
    leaves = []
    for old, new in zip(nest.flatten(before), nest.flatten(after)):
        if type(old) is _Carried:
            leaves.append(values.as_graph_value(new, slot.label, "a loop"))
            values.common_type(slot.label, old.value, leaves[-1], _SIDES)
            _check_shape(slot, old, leaves[-1])
        elif new is not old:
            values.as_graph_value(old, slot.label, "a loop")
    return leaves


def _check_shape(slot: Slot, old: _Carried, new: Any) -> None:
    if isinstance(new, Tensor) and isinstance(old.value, Tensor):
        allowed = TensorShape(getattr(old.invariant, "shape", old.invariant))
        if not refines(new._shape, allowed._dims):
            raise ValueError(
                f"{slot.label} has shape {allowed} {_SIDES[0]}, but shape {new.shape} {_SIDES[1]}. Keep its "
                "shape (tf.ensure_shape can restore a lost one), or let it vary with "
                "tf.autograph.experimental.set_loop_options(shape_invariants=[(variable, shape)])."
            )
