"""Lists what programs and models use that headrace lacks, and what to use instead. Nothing is run.

A PATH is a Python file, a notebook, a SavedModel, a graph (.pb, .pbtxt or .meta), or a folder of them.
The exit status is 0 if there is no problem, 1 if there is, and 2 if the command could not run.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from headrace.cli.command import FOUND_PROBLEMS, UsageError, new_parser, print_json, print_lines
from headrace.tools.findings import as_report, has_problem, tally
from headrace.tools.terminal import counting


def main(arguments: Sequence[str]) -> int:
    parser = new_parser("check", __doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    options = parser.parse_args(arguments)
    from headrace.tools.check import check_file

    files = list(dict.fromkeys(file for path in options.paths for file in _files_in(path)))
    named = set(options.paths)
    findings = [each for file in counting(files, "Checking") for each in check_file(file, file in named)]
    if options.json:
        print_json(as_report(len(files), findings))
    else:
        print_lines([*findings, tally(len(files), findings, "problem", "note")])
    return FOUND_PROBLEMS if has_problem(findings) else 0


def _files_in(path: Path) -> list[Path]:
    from headrace.tools.check import files_in

    try:
        path.stat()
        files = files_in(path)
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from None
    if not files:
        raise UsageError(f"{path} holds no Python file, notebook, SavedModel or graph")
    return files
