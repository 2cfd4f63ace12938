"""The base class of benchmarks that `tf.test.main` runs."""

from __future__ import annotations

import re
from typing import Any

from headrace.testing.case import evaluate


class Benchmark:
    """`--benchmark_filter=REGEX` runs the methods of subclasses whose names start with "benchmark"."""

    _running = ""

    def evaluate(self, tensors: Any) -> Any:
        """The structure `tensors`, with NumPy values in place of tensors."""
        return evaluate(tensors)

    def report_benchmark(
        self,
        iters: int | None = None,
        cpu_time: float | None = None,
        wall_time: float | None = None,
        throughput: float | None = None,
        extras: dict[str, Any] | None = None,
        name: str | None = None,
        metrics: list[dict[str, Any]] | None = None,
    ) -> None:
        """Prints the figures on one line."""
        figures = {"iters": iters, "cpu_time": cpu_time, "wall_time": wall_time, "throughput": throughput}
        figures |= (extras or {}) | {metric["name"]: metric["value"] for metric in metrics or ()}
        shown = " ".join(f"{key}={value}" for key, value in figures.items() if value is not None)
        print(f"{type(self).__name__}.{name or self._running}: {shown}")  # noqa: T201


def run_benchmarks(pattern: str, base: type[Benchmark] = Benchmark) -> None:
    """Runs the benchmarks whose `module.Class.method` matches `pattern`; "all" matches any."""
    for cls in base.__subclasses__():
        for method in dir(cls):
            full_name = f"{cls.__module__}.{cls.__name__}.{method}"
            if method.startswith("benchmark") and (pattern == "all" or re.search(pattern, full_name)):
                benchmark = cls()
                benchmark._running = method
                getattr(benchmark, method)()
        run_benchmarks(pattern, cls)
