"""tf.train.Checkpoint."""

from __future__ import annotations

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.context import context, init_scope
from headrace.core.convert import convert_to_tensor
from headrace.core.tensor import Tensor
from headrace.core.trackable import AutoTrackable, as_trackable, identity
from headrace.core.variable import ResourceVariable, Variable
from headrace.ops import host
from headrace.saving import checkpoint_restore, checkpoint_state, turns
from headrace.saving.checkpoint_graph import ObjectGraph, checkpoint_children
from headrace.saving.checkpoint_status import SAVE_COUNTER, LoadStatus, NothingRestored
from headrace.wire import bundle_writer, files


@dataclasses.dataclass
class CheckpointOptions:
    """Options for saving and restoring.

    Each write callback is called after a save, with the prefix if it takes an argument. The device and the
    asynchronous modes are hints that change nothing: a save is complete when it returns.
    """

    experimental_io_device: str | None = None
    experimental_enable_async_checkpoint: bool = False
    experimental_write_callbacks: Sequence[Callable[..., Any]] | None = None
    enable_async: bool = False
    experimental_skip_slot_variables: bool = False
    experimental_sharding_callback: Any = None

    def __post_init__(self) -> None:
        if self.experimental_sharding_callback is not None:
            raise NotImplementedError(
                "headrace writes one data file for a checkpoint. Leave out `experimental_sharding_callback`."
            )
        for callback in self.experimental_write_callbacks or ():
            if len(inspect.signature(callback).parameters) > 1:
                raise AssertionError(f"A write callback takes the prefix or nothing, unlike {callback!r}.")


def _require_trackable(value: Any, name: str) -> Any:
    if (trackable := as_trackable(value)) is None and not isinstance(value, tuple):
        raise ValueError(
            f"A checkpoint cannot hold `{name}`, a {type(value).__name__}. It takes variables, modules, "
            "layers, optimizers, iterators, tables, and lists or dicts of them. Put a number or an array in "
            "a tf.Variable."
        )
    return trackable


def _as_prefix(path: Any) -> str:
    return files.as_path(path.numpy() if isinstance(path, Tensor) else path)


def require_eager(method: str) -> None:
    """Refuse to go on while a graph is being built."""
    if context.graph is not None:
        raise NotImplementedError(
            f"{method} works only in eager code. Call it outside the tf.function, or use Checkpoint.write "
            "inside. With a Session, use tf.compat.v1.train.Saver."
        )


class Checkpoint(AutoTrackable):
    """Saves and restores the state of the objects given by keyword or assigned as attributes.

    Values are matched by the names of the attributes that lead to them. If there is a `root`, those paths
    start at it, and the keywords count as its attributes.
    """

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        self._save_counter: Variable | None = None
        self._has_root = root is not None
        if root is not None:
            kwargs["root"] = root = _require_trackable(root, "root")
        taken = checkpoint_children(root) if root is not None else {}
        for name, value in sorted(kwargs.items()):
            child = _require_trackable(value, name)
            if name in taken and identity(taken[name]) != identity(child):
                raise ValueError(f"`root` has another child named {name!r}. Use a different keyword.")
            if name == SAVE_COUNTER:
                self._adopt_counter(value)
            else:
                setattr(self, name, value)
        if SAVE_COUNTER in taken:
            self._adopt_counter(taken[SAVE_COUNTER])

    def _adopt_counter(self, counter: Any) -> None:
        vars(self)["_save_counter"] = self._track_trackable(counter, SAVE_COUNTER)

    @property
    def save_counter(self) -> Any:
        """A variable that counts the calls of `save`, and is saved and restored with the rest."""
        if self._save_counter is None:
            with init_scope():
                self._adopt_counter(ResourceVariable(0, False, name=f"{SAVE_COUNTER}/", dtype=dtypes.int64))
        return self._save_counter

    @property
    def _top(self) -> Any:
        return vars(self)["root"] if self._has_root else self

    def _children_of(self, parent: Any) -> Mapping[str, Any]:
        children = checkpoint_children(parent)
        if self._has_root and parent is self._top:
            return {**children, **checkpoint_children(self)}
        return children

    def write(self, file_prefix: Any, options: CheckpointOptions | None = None) -> Any:
        """Save under exactly this prefix, and return it. It is neither counted nor listed as the latest."""
        if context.graph is not None:
            prefix = file_prefix if isinstance(file_prefix, Tensor) else files.as_path(file_prefix)
            prefix = convert_to_tensor(prefix, dtypes.string)
            return host.py_function(lambda path: self.write(path, options), [prefix], dtypes.string)
        options, prefix = options or CheckpointOptions(), _as_prefix(file_prefix)
        graph = ObjectGraph(self._top, self._children_of, not options.experimental_skip_slot_variables)
        with turns.writing(prefix) as is_ours:
            tensors = graph.tensors()  # on all workers, as some values are sums over them
            if is_ours:
                bundle_writer.write(prefix, tensors)
        for callback in options.experimental_write_callbacks or ():
            callback(*[prefix][: len(inspect.signature(callback).parameters)])
        return prefix

    def save(self, file_prefix: Any, options: CheckpointOptions | None = None) -> str:
        """Save as `file_prefix-N`, where N is the new `save_counter`, and list it as the latest."""
        require_eager("Checkpoint.save")
        prefix = f"{_as_prefix(file_prefix)}-{int(self.save_counter.assign_add(1))}"
        with turns.writing(prefix) as is_ours:
            prefix = self.write(prefix, options)
            if is_ours:
                checkpoint_state.record(os.path.dirname(prefix), [prefix])
        return prefix

    def read(self, save_path: Any, options: CheckpointOptions | None = None) -> LoadStatus | NothingRestored:
        """Restore what `write` saved. Objects that do not exist yet are restored when they are attached."""
        if save_path is None:
            return NothingRestored()
        require_eager("Restoring a checkpoint")
        slots = options is None or not options.experimental_skip_slot_variables
        return checkpoint_restore.restore(self._top, _as_prefix(save_path), self._children_of, slots)

    def restore(
        self, save_path: Any, options: CheckpointOptions | None = None
    ) -> LoadStatus | NothingRestored:
        """Like `read`, with `save_counter` too. The path may also be a SavedModel's folder, or None."""
        self.save_counter  # noqa: B018 (it is made on first use)
        if save_path is not None:
            inside = files.join(_as_prefix(save_path), "variables", "variables")
            save_path = inside if checkpoint_state.checkpoint_exists(inside) else save_path
        return self.read(save_path, options)

    def sync(self) -> None:
        """Does nothing, as a save is complete when it returns."""
