"""Prometheus metrics, under TensorFlow Serving's names so that its dashboards keep working."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, Metric, UnknownMetricFamily
from prometheus_client.registry import Collector

from headrace.serve.failures import STATUSES

_PREFIX = ":tensorflow:serving:"


class Metrics(Collector):
    """`in_progress()` gives the number of requests that are waiting or running."""

    def __init__(self, in_progress: Callable[[], int]) -> None:
        self._in_progress = in_progress
        self._counts: collections.Counter[tuple[str, int]] = collections.Counter()
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(self)
        prometheus.ProcessCollector(registry=self._registry)
        latency = prometheus.Histogram(
            f"{_PREFIX}request_latency",
            "Microseconds taken by requests that succeeded.",
            ["model_name", "API", "entrypoint"],
            buckets=[10 * 1.8**power for power in range(33)],
            registry=self._registry,
        )
        self._latency = functools.cache(latency.labels)
        self.batch_sizes = prometheus.Histogram(
            f"{_PREFIX}batching_session:input_batch_size",
            "Rows in each batch, before padding.",
            buckets=[2**power for power in range(14)],
            registry=self._registry,
        )

    def record(self, model: str, method: str, entrypoint: str, code: int, seconds: float) -> None:
        """Count a finished request."""
        self._counts[model, code] += 1
        if not code:
            self._latency(model, method, entrypoint).observe(seconds * 1e6)

    def collect(self) -> Iterator[Metric]:
        # A Counter's name would have to end in `_total`.
        counts = UnknownMetricFamily(f"{_PREFIX}request_count", "Requests.", labels=["model_name", "status"])
        for (model, code), count in self._counts.copy().items():
            counts.add_metric([model, STATUSES[code][0]], count)
        yield counts
        yield GaugeMetricFamily("headrace_requests_in_progress", "Waiting or running.", self._in_progress())

    def page(self) -> bytes:
        """All metrics in Prometheus's text format."""
        return prometheus.generate_latest(self._registry)
