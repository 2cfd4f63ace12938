"""The variables, attributes and items that a branch or a loop body may change."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from headrace.core.tensor import TensorLike
from headrace.function.autograph import syntax

UNDEFINED: Any = object()  # the value of a slot that has none

# As `rewrite` writes it: the names that are read later; those that only closures or other functions may
# read; those that nothing reads; those that nothing reads unless a jump is taken; for each jump, its flag and
# then those that nothing reads once it is taken; and for each attribute or item (its text,
# () -> (owner, key), whether it is an item).
Names = tuple[str, ...]
Usage = tuple[Names, Names, Names, Names, tuple[Names, ...], tuple[tuple[str, Callable[[], Any], bool], ...]]


class Slot(NamedTuple):
    """An attribute or item of `owner`. A local variable is the contents of its cell."""

    name: str
    owner: Any
    key: Any
    is_item: bool
    needed: bool = False  # it is certainly read later, so it must have a value

    def get(self) -> Any:
        if self.is_item and isinstance(self.owner, Mapping):
            return self.owner.get(self.key, UNDEFINED)
        try:
            return self.owner[self.key] if self.is_item else getattr(self.owner, self.key)
        except (AttributeError, LookupError, ValueError):  # an empty cell raises the last
            return UNDEFINED

    def set(self, value: Any) -> None:
        if value is self.get():
            return
        if not self.is_item:
            delattr(self.owner, self.key) if value is UNDEFINED else setattr(self.owner, self.key, value)
        elif value is UNDEFINED:
            del self.owner[self.key]
        else:
            self.owner[self.key] = value

    @property
    def is_flag(self) -> bool:
        return self.name.startswith(syntax.FLAGS)

    @property
    def label(self) -> str:
        """What error messages call it."""
        return "the return value" if self.name == syntax.RESULT else f"'{self.name}'"


NO_USAGE: Usage = (), (), (), (), (), ()


class State:
    """The slots whose values pass through a graph's branch or loop, found from its body's closure."""

    def __init__(self, body: Any, usage: Usage) -> None:
        needed, shared, unread, self.moot_without_jump, by_flag, places = usage
        self.moot_after_jump = {flag: set(names) for flag, *names in by_flag}
        cells = dict(zip(body.__code__.co_freevars, body.__closure__ or ())) if any(usage) else {}

        def variable(name: str) -> Slot:
            if name in cells:
                return Slot(name, cells[name], "cell_contents", False, name in needed)
            return Slot(name, body.__globals__, name, True, name in needed)

        self.slots = [variable(name) for name in needed + shared]
        self._unread = [variable(name) for name in unread]
        for text, locate, is_item in places:
            # A path that does not exist yet leads into an object that the body makes for itself.
            with contextlib.suppress(NameError, AttributeError, LookupError):
                owner, key = locate()
                if not isinstance(owner, TensorLike) and not isinstance(key, TensorLike):
                    self.slots.append(Slot(text, owner, key, is_item))

    def checkpoint(self) -> Callable[[], None]:
        """A function that gives everything back the value that it has now."""
        saved = [(slot, slot.get()) for slot in self.slots + self._unread]

        def restore() -> None:
            for slot, value in saved:
                slot.set(value)

        return restore

    def clear_flags(self) -> None:
        """Note that no jump has been taken, as is known at the start of a loop's body."""
        for slot in self.slots:
            if slot.is_flag:
                slot.set(False)

    def get_after(self, before: list[Any]) -> list[Any]:
        """The values after a block. One that always jumps may drop some that only other paths read."""
        jumps = any(slot.is_flag for slot in self.slots)
        return [
            old if jumps and slot.needed and new is UNDEFINED else new
            for slot, old, new in zip(self.slots, before, self.get())
        ]

    def get(self) -> list[Any]:
        return [slot.get() for slot in self.slots]

    def set(self, values: Iterable[Any]) -> None:
        """Give each slot a value. Other variables of the body lose theirs, which would be out of date."""
        for slot, value in zip(self.slots, values, strict=True):
            slot.set(value)
        for slot in self._unread:
            slot.set(UNDEFINED)
