"""The models of one server, the thread that watches their folders, and the bounds on work in progress."""

from __future__ import annotations

import asyncio
import gc
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from headrace.serve.config import ModelConfig, Settings, read_models
from headrace.serve.failures import log, unavailable
from headrace.serve.metrics import Metrics
from headrace.serve.model import Model, no_servable
from headrace.serve.scheduler import Scheduler

_T = TypeVar("_T")
_LARGEST_REQUESTS_HELD = 16
_LONG_WORK = 1 << 20  # bytes to convert, from which the event loop would be held up noticeably


class ModelServer:
    """Loads `models`, which is a list or the path of a model configuration file, and keeps them current."""

    def __init__(
        self, models: Sequence[ModelConfig] | str | os.PathLike[str], settings: Settings | None = None
    ) -> None:
        self.settings = settings or Settings()
        self.in_progress = self.bytes_held = 0
        self.metrics = Metrics(lambda: self.in_progress)
        self.models: dict[str, Model] = {}
        self._config_file, self._config_problem = None, ""
        if isinstance(models, str | os.PathLike):
            self._config_file, models = models, read_models(models)
        self._configure(models)
        self._refresh(wait_for_copies=False)
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="headrace-watch", daemon=True).start()

    def close(self) -> None:
        """Stop looking for new versions."""
        self._closed.set()

    @property
    def is_ready(self) -> bool:
        """Whether every model has a version to serve."""
        return all(model.is_ready for model in self.models.values())

    def model(self, name: str, number: int | None) -> Model:
        """The model of that name, whose version `number` is wanted."""
        if (model := self.models.get(name)) is None:
            raise no_servable(name, number)
        return model

    def _configure(self, configs: Sequence[ModelConfig]) -> None:
        if len({config.name for config in configs}) < len(configs):
            raise ValueError(f"Each model needs a name of its own: {[config.name for config in configs]}.")
        models = {}
        for config in configs:
            if (model := self.models.get(config.name)) is None:
                scheduler = Scheduler(self.settings.batching, self.metrics.batch_sizes.observe)
                model = Model(config, self.settings, scheduler)
            model.config, models[config.name] = config, model
        self.models = models

    def _refresh(self, wait_for_copies: bool) -> bool:
        dropped = [model.refresh(wait_for_copies) for model in self.models.values()]
        return any(dropped)

    def _reconfigure(self) -> bool:
        """Follow the configuration file, unless it is broken. Returns whether it has changed."""
        assert self._config_file is not None
        try:
            configs = read_models(self._config_file)
            has_changed = configs != [model.config for model in self.models.values()]
            self._configure(configs)
        except ValueError as error:
            if str(error) != self._config_problem:
                log.error("Keeping the earlier configuration: %s", error)
            self._config_problem = str(error)
            return False
        self._config_problem = ""
        return has_changed

    def _watch(self) -> None:
        folders = _Timer(self.settings.file_system_poll_wait_seconds)
        config = _Timer(self.settings.model_config_file_poll_wait_seconds if self._config_file else 0)
        has_garbage = False
        while (due := min(folders.due, config.due)) < math.inf:
            if self._closed.wait(due - time.monotonic()):
                return
            if has_garbage:
                gc.collect()  # a loaded model is full of cycles, and by now its last requests are done
            has_garbage = has_changed = False
            if config.has_rung():
                has_garbage = has_changed = self._reconfigure()
                config.restart()
            if folders.has_rung() or has_changed:
                try:
                    has_garbage |= self._refresh(wait_for_copies=folders.due < math.inf)
                except Exception:
                    log.exception("Looking for new versions failed")
                folders.restart()


class _Timer:
    """Rings `seconds` after each start, or never if that is not positive."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds if seconds > 0 else math.inf
        self.restart()

    def restart(self) -> None:
        self.due = time.monotonic() + self._seconds

    def has_rung(self) -> bool:
        return time.monotonic() >= self.due


class Ticket:
    """One request's place among those in progress. Entering raises UnavailableError if none is free."""

    def __init__(self, server: ModelServer) -> None:
        self._server, self._bytes = server, 0

    def __enter__(self) -> Ticket:
        if self._server.in_progress >= self._server.settings.max_queue_length:
            raise unavailable("The queue of requests is full (--max_queue_length). Try again later.")
        self._server.in_progress += 1
        return self

    def hold(self, size: int) -> None:
        """Count `size` more bytes as this request's, if the server has room for them."""
        server = self._server
        if server.bytes_held + size > _LARGEST_REQUESTS_HELD * server.settings.max_request_bytes:
            raise unavailable("Too many large requests are in progress. Try again later.")
        server.bytes_held += size
        self._bytes += size

    def __exit__(self, *_: object) -> None:
        self._server.in_progress -= 1
        self._server.bytes_held -= self._bytes


async def convert(size: int, function: Callable[..., _T], *arguments: Any) -> _T:
    """Call a function that converts `size` bytes: on a thread if they are many."""
    return function(*arguments) if size < _LONG_WORK else await asyncio.to_thread(function, *arguments)
