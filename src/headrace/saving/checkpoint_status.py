"""What a restore returns: assertions about what matched, and a warning if nobody looks."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NoReturn

from headrace.core.source import current_source
from headrace.saving.checkpoint_graph import GRAPH_KEY

if TYPE_CHECKING:
    from headrace.saving.checkpoint_restore import Restoration

SAVE_COUNTER = "save_counter"
_MOST_LISTED = 8


def _listed(names: Collection[str]) -> str:
    shown = [name.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE") for name in sorted(names)[:_MOST_LISTED]]
    more = len(names) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def _describe(prefix: str, unrestored: Collection[str], unused: Collection[str]) -> str:
    problems = [f"it has no value for {_listed(unrestored)}"] if unrestored else []
    problems += [f"nothing took its values for {_listed(unused)}"] if unused else []
    return f"The checkpoint {prefix} does not match the objects: {'; '.join(problems)}."


def _without_counter(names: Collection[str]) -> list[str]:
    return [name for name in names if name.partition("/")[0] != SAVE_COUNTER]


class _Warning:
    """Given at most once for a restore, at the line that asked for it."""

    def __init__(self, prefix: str, unused: set[str]) -> None:
        self.prefix, self.unused, self.source, self.is_due = prefix, unused, current_source(), True

    def give(self, unrestored: Collection[str] = ()) -> None:
        unused = _without_counter(self.unused)
        if self.is_due and (unrestored or unused):
            self.is_due = False
            text = f"{_describe(self.prefix, unrestored, unused)} If that is meant, add .expect_partial()."
            warnings.warn_explicit(text, UserWarning, self.source.file, self.source.line)


def _warn_of_unrestored(warning: _Warning, restoration: Restoration, root: Any) -> None:
    if warning.is_due and (unrestored := _without_counter(restoration.unrestored(root))):
        warning.give(unrestored)


class LoadStatus:
    """The outcome of a restore so far. Objects that are attached later count from then on."""

    def __init__(self, restoration: Restoration, root: Any) -> None:
        self._restoration, self._root = restoration, root
        self._warning = _Warning(restoration.reader.prefix, restoration.unused)
        # Objects without a value are reported once expect_partial() can no longer be called. Values without
        # an object are reported once no object can come for them.
        if _without_counter(restoration.unrestored(root)):
            weakref.finalize(self, _warn_of_unrestored, self._warning, restoration, root)
        weakref.finalize(restoration, self._warning.give)

    def _require_none(self, unused: Collection[str]) -> LoadStatus:
        unrestored = self._restoration.unrestored(self._root)
        if GRAPH_KEY not in self._restoration.reader:
            unrestored = _without_counter(unrestored)
        if unrestored or unused:
            self._warning.is_due = False
            raise AssertionError(_describe(self._restoration.reader.prefix, unrestored, unused))
        return self

    def assert_consumed(self) -> LoadStatus:
        """Raise AssertionError unless every object has a saved value, and every saved value an object."""
        return self._require_none(self._restoration.unused)

    def assert_existing_objects_matched(self) -> LoadStatus:
        """Raise AssertionError unless every object that exists so far has a saved value."""
        return self._require_none(())

    def assert_nontrivial_match(self) -> LoadStatus:
        """Raise AssertionError if nothing but the root matched."""
        restoration = self._restoration
        if not restoration.restored and (len(restoration.matched) < 2 or GRAPH_KEY not in restoration.reader):
            self._warning.is_due = False
            raise AssertionError(
                f"Nothing but the root matched the checkpoint {restoration.reader.prefix}. Compare the names "
                "of the attributes with tf.train.list_variables."
            )
        return self

    def expect_partial(self) -> LoadStatus:
        """Say that values or objects may be left over, so that there is no warning."""
        self._warning.is_due = False
        return self

    def run_restore_ops(self, session: Any = None) -> None:
        """Does nothing, as values are restored at once."""

    initialize_or_restore = run_restore_ops


class NothingRestored:
    """The status of `restore(None)`."""

    def _fail(self) -> NoReturn:
        raise AssertionError("Nothing was restored, because the checkpoint's path was None.")

    assert_consumed = assert_existing_objects_matched = assert_nontrivial_match = _fail

    def run_restore_ops(self, session: Any = None) -> None:
        """Raise AssertionError, as there is nothing to restore."""
        self._fail()

    def initialize_or_restore(self, session: Any = None) -> None:
        """Does nothing, as variables have their initial values from the start."""

    def expect_partial(self) -> NothingRestored:
        """This status."""
        return self
