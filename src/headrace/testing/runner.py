"""Running a test file as a program."""

from __future__ import annotations

import sys

from absl.testing import absltest

from headrace.testing.benchmark import run_benchmarks


def main(argv: list[str] | None = None) -> None:
    """Runs the main module's tests and exits, or with `--benchmark_filter=REGEX` runs its benchmarks."""
    for argument in sys.argv if argv is None else argv:
        flag, _, pattern = argument.partition("=")
        if flag.lstrip("-") in ("benchmark_filter", "benchmarks") and pattern:
            run_benchmarks(pattern)
            return
    absltest.main(**({} if argv is None else {"argv": argv}))
