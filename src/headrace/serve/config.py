"""What to serve and how, from Python or from TensorFlow Serving's configuration files."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import text_format

from headrace.core import errors
from headrace.serve import protos
from headrace.wire import files

METRICS_PATH = "/monitoring/prometheus/metrics"


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    """A model whose versions are the numbered folders in `base_path`.

    The `latest` versions that load are served, or all if that is None, or else just `versions` if given.
    """

    name: str
    base_path: str | os.PathLike[str]
    latest: int | None = 1
    versions: Sequence[int] = ()
    labels: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in (self.name, *self.labels):
            if not name or "/" in name or ":" in name:
                raise ValueError(f"A model or label needs a name without / or :, not {name!r}.")
        if not self.base_path:
            raise ValueError(f"The model {self.name!r} needs a base_path.")
        if self.latest is not None:
            _require_at_least(1, latest=self.latest)


@dataclasses.dataclass(frozen=True)
class Batching:
    """How requests are joined. A batch is padded up to one of `sizes`, so that few plans are needed."""

    max_batch_size: int = 32
    batch_timeout_micros: int = 0
    num_batch_threads: int = 1
    max_enqueued_batches: int | None = None
    allowed_batch_sizes: Sequence[int] = ()

    def __post_init__(self) -> None:
        _require_at_least(0, batch_timeout_micros=self.batch_timeout_micros)
        _require_at_least(1, max_batch_size=self.max_batch_size, num_batch_threads=self.num_batch_threads)
        if self.max_enqueued_batches is not None:
            _require_at_least(1, max_enqueued_batches=self.max_enqueued_batches)
        sizes = self.sizes
        if sizes != sorted(set(sizes)) or sizes[0] < 1 or sizes[-1] != self.max_batch_size:
            raise ValueError(
                f"allowed_batch_sizes must be positive, rise, and end at {self.max_batch_size}, not {sizes}."
            )

    @property
    def sizes(self) -> list[int]:
        """The allowed sizes, or else the powers of two and the largest size."""
        powers = [1 << bit for bit in range((self.max_batch_size - 1).bit_length())]
        return list(self.allowed_batch_sizes) or [*powers, self.max_batch_size]


@dataclasses.dataclass(frozen=True)
class Settings:
    """What holds for all of a server's models. Each field has the name and meaning of a flag."""

    batching: Batching | None = None
    max_request_bytes: int = 64 << 20
    max_queue_length: int = 1024
    rest_api_timeout_in_ms: int = 30_000
    file_system_poll_wait_seconds: float = 1
    model_config_file_poll_wait_seconds: float = 0
    max_num_load_retries: int = 5
    load_retry_interval_micros: int = 60_000_000
    enable_model_warmup: bool = True
    enable_serialization_as_tensor_content: bool = False
    saved_model_tags: Sequence[str] = ("serve",)
    metrics_path: str | None = METRICS_PATH

    def __post_init__(self) -> None:
        _require_at_least(
            1,
            max_request_bytes=self.max_request_bytes,
            max_queue_length=self.max_queue_length,
            rest_api_timeout_in_ms=self.rest_api_timeout_in_ms,
        )


def _require_at_least(least: int, **values: int) -> None:
    for name, value in values.items():
        if value < least:
            raise ValueError(f"{name} must be at least {least}, not {value}.")


def _read(path: files.Path, message: Any) -> Any:
    try:
        with files.open_read(path) as file:
            return text_format.Parse(file.read().decode("utf-8-sig"), message)
    except (errors.OpError, text_format.ParseError, UnicodeError) as error:
        raise ValueError(f"{files.as_path(path)} cannot be read: {error}") from None


def read_models(path: files.Path) -> list[ModelConfig]:
    """The models in a `ModelServerConfig` in text form. Raises ValueError if it is not one."""
    config = _read(path, protos.ModelServerConfig())
    # A file that is being written again is empty for a moment, and must not take every model away.
    if not config.HasField("model_config_list"):
        raise ValueError(f"{files.as_path(path)} has no model_config_list.")
    models = []
    for entry in config.model_config_list.config:
        if entry.model_platform not in ("", "tensorflow"):
            raise ValueError(f"model_platform must be 'tensorflow', not {entry.model_platform!r}.")
        policy = entry.model_version_policy
        if policy.HasField("specific") and not policy.specific.versions:
            raise ValueError(f"The policy `specific` of the model {entry.name!r} lists no versions.")
        latest = None if policy.HasField("all") else policy.latest.num_versions or 1
        versions, labels = tuple(policy.specific.versions), dict(entry.version_labels)
        models.append(ModelConfig(entry.name, entry.base_path, latest, versions, labels))
    return models


def read_batching(path: files.Path) -> Batching:
    """The `BatchingParameters` in a text file."""
    given = _read(path, protos.BatchingParameters())
    if given.pad_variable_length_inputs:
        raise ValueError(
            "pad_variable_length_inputs is not supported, as it makes an answer depend on other requests. "
            "Leave it out: requests of equal lengths are batched together."
        )
    names = ("max_batch_size", "batch_timeout_micros", "num_batch_threads", "max_enqueued_batches")
    values = {name: getattr(given, name).value for name in names if given.HasField(name)}
    if given.enable_large_batch_splitting.value and given.HasField("max_execution_batch_size"):
        values["max_batch_size"] = given.max_execution_batch_size.value
    if given.allowed_batch_sizes:
        values.setdefault("max_batch_size", given.allowed_batch_sizes[-1])
    return Batching(**values, allowed_batch_sizes=tuple(given.allowed_batch_sizes))


def read_metrics_path(path: files.Path) -> str | None:
    """Where a `MonitoringConfig` in text form wants the metrics, if anywhere."""
    prometheus = _read(path, protos.MonitoringConfig()).prometheus_config
    return (prometheus.path or METRICS_PATH) if prometheus.enable else None
