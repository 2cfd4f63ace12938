"""The text file named `checkpoint`, which lists the checkpoints in its folder."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from google.protobuf import text_format

from headrace.core import errors
from headrace.core.source import current_source
from headrace.wire import files
from headrace.wire.bundle_protos import CheckpointState

_POLL_SECONDS = 1.0

_WARNED: dict[Any, Any] = {}  # so that a program that polls hears each warning once


def _state_path(folder: files.Path, name: str | None) -> str:
    return files.join(folder, name or "checkpoint")


def _is_absolute(path: str) -> bool:
    return os.path.isabs(path) or "://" in path


def checkpoint_exists(checkpoint_prefix: files.Path) -> bool:
    """Whether there is a checkpoint with this prefix."""
    return files.exists(f"{files.as_path(checkpoint_prefix)}.index")


def _locate(folder: files.Path, listed: str) -> str:
    if not _is_absolute(listed):
        return files.join(folder, listed)
    moved = files.join(folder, os.path.basename(listed))  # as it is if the folder was moved or downloaded
    is_at_hand = files.is_local(listed) and checkpoint_exists(listed)
    return moved if not is_at_hand and checkpoint_exists(moved) else listed


def get_checkpoint_state(checkpoint_dir: files.Path, latest_filename: str | None = None) -> Any:
    """The folder's `CheckpointState` with paths that can be opened, or None if it has none."""
    path = _state_path(checkpoint_dir, latest_filename)
    if not files.exists(path) or files.isdir(path):
        return None
    with files.open_read(path) as file:
        text = file.read()
    try:
        state = text_format.Merge(text.decode(), CheckpointState())
    except (text_format.ParseError, ValueError) as error:
        message = f"The list of checkpoints {path} is damaged ({error}). Delete it, and restore by prefix."
        raise errors.DataLossError(None, None, message) from None
    if not state.model_checkpoint_path:
        raise ValueError(f"{path} names no checkpoint. Delete it, and restore by prefix.")
    state.model_checkpoint_path = _locate(checkpoint_dir, state.model_checkpoint_path)
    listed = state.all_model_checkpoint_paths
    listed[:] = [_locate(checkpoint_dir, each) for each in listed]
    return state


def latest_checkpoint(checkpoint_dir: files.Path, latest_filename: str | None = None) -> str | None:
    """The prefix of the folder's most recent checkpoint, or None if it has none."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    if state is None:
        return None
    if not checkpoint_exists(state.model_checkpoint_path):
        source = current_source()
        text = f"The checkpoint {state.model_checkpoint_path} is listed as the latest, but is missing."
        warnings.warn_explicit(text, UserWarning, source.file, source.line, registry=_WARNED)
        return None
    return state.model_checkpoint_path


def generate_checkpoint_state_proto(
    save_dir: files.Path,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Sequence[str] | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> Any:
    """A `CheckpointState`. Relative paths become relative to `save_dir`, if that is relative too."""
    paths, times = list(all_model_checkpoint_paths or ()), all_model_checkpoint_timestamps
    if paths[-1:] != [model_checkpoint_path]:
        paths.append(model_checkpoint_path)
    if times and len(times) != len(paths):
        raise ValueError(
            f"There are {len(times)} timestamps for {len(paths)} checkpoints. Give one for each."
        )
    if not _is_absolute(folder := files.as_path(save_dir)):
        paths = [path if _is_absolute(path) else os.path.relpath(path, folder or ".") for path in paths]
    return _state(paths, times, last_preserved_timestamp)


def _state(paths: Sequence[str], times: Sequence[float] | None, last_preserved: float | None) -> Any:
    return CheckpointState(
        model_checkpoint_path=paths[-1],
        all_model_checkpoint_paths=paths,
        all_model_checkpoint_timestamps=times,
        last_preserved_timestamp=last_preserved,
    )


def _write(path: str, state: Any) -> None:
    files.write_atomically(path, text_format.MessageToString(state).encode())


def update_checkpoint_state(
    save_dir: files.Path,
    model_checkpoint_path: str,
    all_model_checkpoint_paths: Sequence[str] | None = None,
    latest_filename: str | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> None:
    """Replace a folder's list of checkpoints."""
    state = generate_checkpoint_state_proto(
        save_dir,
        model_checkpoint_path,
        all_model_checkpoint_paths,
        all_model_checkpoint_timestamps,
        last_preserved_timestamp,
    )
    _write(_state_path(save_dir, latest_filename), state)


def record(
    folder: str,
    paths: Sequence[str],
    times: Sequence[float] | None = None,
    last_preserved: float | None = None,
) -> None:
    """List checkpoints, oldest first, by paths that stay right when the folder is moved."""
    relative = [os.path.relpath(path, folder or ".") for path in paths]
    _write(_state_path(folder, None), _state(relative, times, last_preserved))


def _await_other(folder: files.Path, last: str | None, timeout: float | None) -> str | None:
    deadline = None if timeout is None else time.monotonic() + timeout
    while (latest := latest_checkpoint(folder)) in (None, last):
        pause = _POLL_SECONDS if deadline is None else min(_POLL_SECONDS, deadline - time.monotonic())
        if pause <= 0:
            return None
        time.sleep(pause)
    return latest


def checkpoints_iterator(
    checkpoint_dir: files.Path,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:
    """The folder's latest checkpoint, each time there is a new one.

    It ends when none has come for `timeout` seconds, unless `timeout_fn()` is then false.
    """
    last = None
    while True:
        latest = _await_other(checkpoint_dir, last, timeout)
        if latest is None:
            if timeout_fn is None or timeout_fn():
                return
            continue
        last, earliest_next = latest, time.monotonic() + min_interval_secs
        yield latest
        time.sleep(max(0, earliest_next - time.monotonic()))
