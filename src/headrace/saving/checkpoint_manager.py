"""tf.train.CheckpointManager."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

from headrace.saving import checkpoint_state, turns
from headrace.saving.checkpoint import Checkpoint, CheckpointOptions, require_eager
from headrace.wire import bundle_writer, files

_HOUR = 3600


class CheckpointManager:
    """Saves numbered checkpoints in a folder, and deletes all but the last `max_to_keep`.

    One is spared for good every `keep_checkpoint_every_n_hours`. With `checkpoint_interval`, saves that come
    sooner than so many steps of `step_counter` after the last are skipped. A new manager carries on from the
    list that an earlier one left in the folder.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: files.Path,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], Any] | None = None,
        last_checkpoint_step: int | None = None,
    ) -> None:
        if max_to_keep is not None and max_to_keep <= 0:
            raise ValueError(f"`max_to_keep` must be positive, or None to keep all, not {max_to_keep}.")
        if checkpoint_interval is not None and step_counter is None:
            raise ValueError("`checkpoint_interval` needs a `step_counter` variable to read the step from.")
        self._checkpoint, self._directory, self._max_to_keep = checkpoint, directory, max_to_keep
        self._folder = files.as_path(directory)
        self._checkpoint_prefix = files.join(directory, checkpoint_name)
        self._keep_checkpoint_every_n_hours = keep_checkpoint_every_n_hours
        self._step_counter, self._checkpoint_interval = step_counter, checkpoint_interval
        self._init_fn, self._last_checkpoint_step = init_fn, last_checkpoint_step

        now, state = time.time(), checkpoint_state.get_checkpoint_state(directory)
        self._latest_checkpoint = state.model_checkpoint_path if state else None
        self._last_preserved = min(state.last_preserved_timestamp, now) if state else now - 1
        # Those that may be deleted, oldest first. One that was listed without a time is not a manager's.
        listed = zip(state.all_model_checkpoint_paths, state.all_model_checkpoint_timestamps) if state else ()
        self._saved_at: dict[str, float] = {}
        for path, moment in listed:
            name = os.path.relpath(path, self._folder or ".")
            # A list that was copied from another folder must not get the originals deleted.
            if moment > self._last_preserved and os.path.dirname(name) == os.path.dirname(checkpoint_name):
                self._saved_at[files.join(directory, name)] = min(moment, now)

    @property
    def checkpoint(self) -> Checkpoint:
        return self._checkpoint

    @property
    def directory(self) -> files.Path:
        return self._directory

    @property
    def checkpoint_interval(self) -> int | None:
        return self._checkpoint_interval

    @property
    def latest_checkpoint(self) -> str | None:
        """The prefix of the most recent checkpoint, or None."""
        return self._latest_checkpoint

    @property
    def checkpoints(self) -> list[str]:
        """The prefixes of the checkpoints that will be deleted in their turn, oldest first."""
        return list(self._saved_at)

    def _is_due(self, step: int, check_interval: bool) -> bool:
        last, interval = self._last_checkpoint_step, self._checkpoint_interval
        if last is None or interval is None:
            return True
        return step != last and (not check_interval or step >= last + interval)

    def _step(self) -> int:
        return 0 if self._checkpoint_interval is None else int(self._step_counter.numpy())

    def save(
        self,
        checkpoint_number: Any = None,
        check_interval: bool = True,
        options: CheckpointOptions | None = None,
    ) -> str | None:
        """Save a checkpoint and return its prefix, or None if it is too soon for another."""
        require_eager("CheckpointManager.save")
        step = self._step()
        if not self._is_due(step, check_interval):
            return None
        count = self._checkpoint.save_counter.assign_add(1)
        number = int(count if checkpoint_number is None else checkpoint_number)
        prefix = f"{self._checkpoint_prefix}-{number}"
        with turns.writing(prefix) as is_ours:
            prefix = self._checkpoint.write(prefix, options)
            self._last_checkpoint_step, self._latest_checkpoint = step, prefix
            self._saved_at.pop(prefix, None)
            self._saved_at[prefix] = time.time()
            # The old ones stay listed until they are gone, so after a kill the next manager deletes them.
            self._record(is_ours)
            if self._max_to_keep is not None and (surplus := self.checkpoints[: -self._max_to_keep]):
                for old in surplus:
                    self._retire(old, is_ours)
                self._record(is_ours)
        return prefix

    def _record(self, is_ours: bool) -> None:
        if is_ours:
            times = list(self._saved_at.values())
            checkpoint_state.record(self._folder, self.checkpoints, times, self._last_preserved)

    def _retire(self, prefix: str, is_ours: bool) -> None:
        moment, hours = self._saved_at[prefix], self._keep_checkpoint_every_n_hours
        if hours and moment - hours * _HOUR >= self._last_preserved:
            self._last_preserved = moment
        elif is_ours:
            bundle_writer.remove(prefix)
        del self._saved_at[prefix]

    def restore_or_initialize(self) -> str | None:
        """Restore the latest checkpoint and return its prefix. If there is none, call `init_fn`."""
        if self._latest_checkpoint is not None:
            self._checkpoint.restore(self._latest_checkpoint)
            self._last_checkpoint_step = self._step()
        elif self._init_fn is not None:
            self._init_fn()
        return self._latest_checkpoint

    def sync(self) -> None:
        """Does nothing, as a save is complete when it returns."""
