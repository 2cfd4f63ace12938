"""`tf.profiler.experimental`. Until a profile starts, this loads nothing else of the profiler."""

from __future__ import annotations

import contextlib
import itertools
import os
import platform
import threading
import time
import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.core import errors

if TYPE_CHECKING:
    from headrace.profiler.recording import Recording

MOST_EVENTS = 100_000  # of each kind
_LONGEST_TEXT = 200


class ProfilerOptions(NamedTuple):
    """What a profile records.

    Attributes:
      host_tracer_level: 2 or 3 for everything, 1 to leave out eager ops, 0 for nothing of the engine.
      python_tracer_level: 1 to add the starting thread's calls of your own Python functions.
      device_tracer_level: a hint for accelerators. Kernels on the processor follow `host_tracer_level`.
      delay_ms: how long after `start` the recording begins.
    """

    host_tracer_level: int = 2
    python_tracer_level: int = 0
    device_tracer_level: int = 1
    delay_ms: int | None = None


class Capture:
    """A profile that is being taken. There is one at a time, in `Capture.current`."""

    current: Capture | None = None

    def __init__(self, options: ProfilerOptions, most_events: int = MOST_EVENTS) -> None:
        from headrace.profiler import hooks
        from headrace.profiler.recording import Recording

        delay = int((options.delay_ms or 0) * 1e6)
        self.recording, self._undo = Recording(most_events, delay), contextlib.ExitStack()
        self._undo.enter_context(hooks.engine_recorded(self.recording, options.host_tracer_level))
        if options.python_tracer_level:
            self._undo.enter_context(hooks.python_recorded(self.recording))
        Capture.current = self

    def end(self) -> Recording:
        Capture.current = None
        self._undo.close()
        self.recording.end()
        return self.recording


class _Started(NamedTuple):
    logdir: str
    part: Trace | None  # under `headrace profile`, it only marks a part of that command's profile


_lock = threading.Lock()
_started: _Started | None = None
_INHERITED = _Started("", None)  # in a forked child, whose `stop` must not write the parent's profile again


def _forget_in_child() -> None:
    global _lock, _started
    _lock = threading.Lock()
    if Capture.current:
        Capture.current.end()
    _started = _started and _INHERITED


os.register_at_fork(after_in_child=_forget_in_child)


def start(logdir: Any, options: ProfilerOptions | None = None) -> None:
    """Begin to record what all threads do. `stop` writes it under `logdir`."""
    global _started
    if not isinstance(logdir, str | bytes | os.PathLike):
        raise errors.InvalidArgumentError(None, None, f"`logdir` must be a path, not {logdir!r}.")
    if not isinstance(options, ProfilerOptions | None):
        raise TypeError(f"`options` must be a tf.profiler.experimental.ProfilerOptions, not {options!r}.")
    with _lock:
        if _started and _started is not _INHERITED:
            message = "A profile is already being taken. Call tf.profiler.experimental.stop first."
            raise errors.AlreadyExistsError(None, None, message)
        if Capture.current:
            _started = _Started(os.fsdecode(logdir), Trace("tf.profiler", logdir=logdir).__enter__())
        else:
            Capture(options or ProfilerOptions())
            _started = _Started(os.fsdecode(logdir), None)


def stop(save: bool = True) -> None:
    """End the profile. With `save`, write a trace and a report to `logdir/plugins/profile/<time>/`."""
    end_profile(save)


def end_profile(save: bool, logdir: Any = None) -> None:
    """`logdir` replaces the one that `start` was given."""
    global _started
    with _lock:
        started, _started = _started, None
        if started is None:
            message = "No profile is being taken. Call tf.profiler.experimental.start first."
            raise errors.UnavailableError(None, None, message)
        recording = None if started.part or Capture.current is None else Capture.current.end()
    folder = started.logdir if logdir is None else logdir
    if started.part:
        started.part.__exit__()
        if save:
            message = f"Nothing goes to {folder!r}: this part is marked in the report of `headrace profile`."
            warnings.warn(message, stacklevel=3)
    elif recording and save:
        from headrace.profiler.output import write_profile

        write_profile(recording, _new_folder(folder))


def _new_folder(logdir: str) -> str:
    """One that no other profile has, of this process or of another worker."""
    from headrace.wire import files

    name = f"{time.strftime('%Y_%m_%d_%H_%M_%S')}.{platform.node()}.{os.getpid()}"
    names = itertools.chain([name], (f"{name}.{number}" for number in itertools.count(2)))
    folders = (files.join(logdir, "plugins", "profile", each) for each in names)
    return next(folder for folder in folders if not files.exists(folder))


class Profile:
    """Profiles a `with` block, as `start` and `stop` would."""

    def __init__(self, logdir: Any, options: ProfilerOptions | None = None) -> None:
        self._logdir, self._options = logdir, options

    def __enter__(self) -> None:
        start(self._logdir, self._options)

    def __exit__(self, *exception: object) -> None:
        stop()


class Trace:
    """Marks a `with` block on the timeline, if a profile is being taken. Keywords are shown with it."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        self._name, self._metadata = name, kwargs
        self._begun: Any = None

    def set_metadata(self, **kwargs: Any) -> None:
        """Add keywords that were not known when the block began."""
        self._metadata.update(kwargs)

    def __enter__(self) -> Trace:
        if capture := Capture.current:
            self._begun = capture, capture.recording.here_and_now()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._begun and self._begun[0] is Capture.current:
            capture, (place, lane, begin) = self._begun
            note = {key: _text(value) for key, value in self._metadata.items() if key != "_r"}
            capture.recording.add_until_now(("mark", _text(self._name), "", place), lane, begin, note)
        self._begun = None


def _text(value: Any) -> str:
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value))[:_LONGEST_TEXT]
