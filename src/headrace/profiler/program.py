"""Runs a whole program under the profiler, in this process."""

from __future__ import annotations

import atexit
import os
import runpy
import signal
import sys
from collections.abc import Callable, Sequence

from headrace import _alias
from headrace.profiler.api import Capture, ProfilerOptions
from headrace.profiler.places import owner_of
from headrace.profiler.recording import Recording


def _exit_cleanly(number: int, _: object) -> None:
    sys.exit(128 + number)


def _terminate_as_usual() -> None:
    if signal.getsignal(signal.SIGTERM) is _exit_cleanly:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def run_profiled(
    command: Sequence[str],
    is_module: bool,
    options: ProfilerOptions,
    most_events: int,
    finish: Callable[[Recording], None],
) -> int:
    """Run a script or a module with its arguments, as `python` would, and return its exit status.

    `finish` is called when Python exits, however the program ended, once its threads are done.
    """
    _alias.install()
    sys.argv[:] = command
    sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(command[0]))
    signal.signal(signal.SIGTERM, _exit_cleanly)
    os.register_at_fork(after_in_child=_terminate_as_usual)
    capture = Capture(options, most_events)

    @atexit.register
    def write() -> None:
        if Capture.current is capture:  # in a forked child it is not
            finish(capture.end())

    try:
        if is_module:
            runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(command[0]), run_name="__main__")
    except (Exception, KeyboardInterrupt) as error:
        trace = error.__traceback__
        while trace and owner_of(trace.tb_frame.f_code.co_filename) in ("system", "launcher"):
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0
