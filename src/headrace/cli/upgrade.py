"""Rewrites TensorFlow 1 scripts and notebooks to names that run today, and reports what needs a person.

  headrace upgrade --infile old.py --outfile new.py
  headrace upgrade --intree old --outtree new
  headrace upgrade --intree project --inplace

The exit status is 0 if nothing needs a person, 1 if something does, and 2 if the command could not run.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from headrace.cli.command import FOUND_PROBLEMS, UsageError, new_parser, print_json, print_lines
from headrace.tools.findings import as_report, has_problem, tally


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("upgrade", __doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--infile", type=Path, metavar="FILE", help="a Python file or a notebook")
    source.add_argument("--intree", type=Path, metavar="FOLDER", help="a folder of them")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--outfile", type=Path, metavar="FILE", help="where the file goes")
    target.add_argument("--outtree", type=Path, metavar="FOLDER", help="a new or empty folder for the tree")
    target.add_argument("--inplace", action="store_true", help="replace the files themselves")
    add = parser.add_argument
    add("--copyotherfiles", type=str.lower, choices=["true", "false"], default="true", help="into --outtree")
    add("--reportfile", type=Path, default="report.txt", metavar="FILE", help="(default: %(default)s)")
    add("--mode", choices=["DEFAULT", "SAFETY"], default="DEFAULT", help="SAFETY changes only the imports")
    add("--no_upgrade_compat_v1_import", action="store_true", help="keep `import tensorflow.compat.v1 as tf`")
    add("--no_import_rename", action="store_true", help="never import compat.v2, which is the rule anyway")
    add("--print_all", action="store_true", help="print each change too, and not just what needs a person")
    add("--json", action="store_true", help="print all findings as JSON")
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    from headrace.core.errors import OpError
    from headrace.tools.upgrade import project
    from headrace.wire.files import write_atomically

    settings = project.Settings(options.mode == "SAFETY", not options.no_upgrade_compat_v1_import)
    try:
        targets = _tree_targets(options) if options.intree else _file_targets(options)
        _require_place_for_report(options.reportfile, targets)
        if options.outtree and options.copyotherfiles == "true":
            project.copy_others(options.intree, options.outtree, set(targets))
        findings = project.upgrade_files(targets, settings)
        summary = tally(len(targets), findings, "change", "problem", "note")
        by_urgency = sorted(findings, key=lambda each: each.level == "change")
        report = [summary, *by_urgency]
        write_atomically(options.reportfile.resolve(), "".join(f"{each}\n" for each in report).encode())
    except (OSError, OpError) as error:
        raise UsageError(str(error)) from None
    if options.json:
        print_json(as_report(len(targets), findings))
    else:
        print_lines(each for each in findings if options.print_all or each.level != "change")
        print_lines([f"{summary}. The report is in {options.reportfile}"])
    return FOUND_PROBLEMS if has_problem(findings) else 0


def _file_targets(options: argparse.Namespace) -> dict[Path, Path]:
    if options.outtree:
        raise UsageError("--infile goes with --outfile or --inplace")
    if not options.infile.is_file():
        raise UsageError(f"{options.infile} is not a file")
    if options.outfile and options.outfile.exists() and not options.outfile.is_file():
        raise UsageError(f"{options.outfile} is not a plain file")
    return {options.infile: options.outfile or options.infile}


def _tree_targets(options: argparse.Namespace) -> dict[Path, Path]:
    from headrace.tools.upgrade.project import sources_in

    tree, target = options.intree, options.outtree
    if options.outfile:
        raise UsageError("--intree goes with --outtree or --inplace")
    if not tree.is_dir():
        raise UsageError(f"{tree} is not a folder")
    if target and target.resolve().is_relative_to(tree.resolve()):
        raise UsageError("--outtree must lie outside --intree. To replace the files, use --inplace")
    if target and target.exists() and any(target.iterdir()):
        raise UsageError(f"{target} is not empty")
    return {path: (target or tree) / path.relative_to(tree) for path in sources_in(tree)}


def _require_place_for_report(report: Path, targets: dict[Path, Path]) -> None:
    if not report.parent.is_dir() or (report.exists() and not report.is_file()):
        raise UsageError(f"--reportfile must be a plain file in a folder that exists, and {report} is not")
    if report.resolve() in {path.resolve() for pair in targets.items() for path in pair}:
        raise UsageError(f"the report would replace {report}")
