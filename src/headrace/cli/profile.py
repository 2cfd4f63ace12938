"""Runs a Python program on headrace, and records where its time goes.

Writes report.html, a page that opens in any browser, and trace.json, a Chrome trace for Perfetto.
A summary goes to standard error. The exit status is the program's own.
"""

from __future__ import annotations

import argparse
import functools
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from headrace.cli.command import COULD_NOT_RUN, UsageError, new_parser, print_json, print_lines
from headrace.cli.program import add_program, program_of, standin_environment
from headrace.core import errors
from headrace.profiler.api import MOST_EVENTS, ProfilerOptions

if TYPE_CHECKING:
    from headrace.profiler.recording import Recording

_MOST_EVENTS_ALLOWED = 10_000_000


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("profile", __doc__)
    add = parser.add_argument
    add("-o", "--output", default="profile", metavar="FOLDER", help="where to write (default: %(default)s)")
    add(
        "--max-events",
        type=int,
        default=MOST_EVENTS,
        metavar="N",
        help="how many events of each kind the timeline keeps; totals count all (default: %(default)s)",
    )
    add("--delay", type=float, default=0, metavar="SECONDS", help="begin to record only after this long")
    add("--python", action="store_true", help="also record calls of the program's own Python functions")
    add("--json", action="store_true", help="print the summary as a last line of JSON on standard output")
    add_program(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    program = program_of(options)
    if not 1 <= options.max_events <= _MOST_EVENTS_ALLOWED:
        raise UsageError(f"--max-events must be from 1 to {_MOST_EVENTS_ALLOWED:,}")
    if not 0 <= options.delay < 1e9:
        raise UsageError("--delay must be a number of seconds that is not negative")
    finish = functools.partial(_finish, folder=_writable(options.output), as_json=options.json)

    from headrace.profiler.program import run_profiled

    os.environ.update(standin_environment())  # for the program's child processes
    what = ProfilerOptions(python_tracer_level=int(options.python), delay_ms=round(options.delay * 1000))
    return run_profiled(program, options.is_module, what, options.max_events, finish)


def _writable(folder: str) -> str:
    """Found out now, and not after a long run. Absolute, as the program may change its directory."""
    from headrace.wire import files

    try:
        files.makedirs(folder)
    except errors.OpError as error:
        raise UsageError(f"cannot make the folder {folder!r}: {error.message}") from None
    if not files.is_local(folder):
        return folder
    if not os.access(folder, os.W_OK):
        raise UsageError(f"cannot write in the folder {folder!r}")
    return os.path.abspath(folder)


def _finish(recording: Recording, folder: str, as_json: bool) -> None:
    from headrace.profiler import output, summary

    sys.stderr.write("headrace profile: writing the report\n")
    try:
        findings = output.write_profile(recording, folder)
    except errors.OpError as error:
        sys.stdout.flush()
        sys.stderr.write(f"headrace profile: cannot write the report: {error.message}\n")
        os._exit(COULD_NOT_RUN)  # Python is exiting already, and would keep the program's status
    report, trace = (os.path.join(folder, name) for name in (output.REPORT, output.TRACE))
    if as_json:
        print_json(summary.as_data(findings) | {"report": report, "trace": trace}, indent=None)
    else:
        print_lines([*summary.as_lines(findings), f"Report: {report}", f"Trace:  {trace}"], sys.stderr)
