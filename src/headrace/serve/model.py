"""A named model: the versions that it serves, kept in step with the folders in its base path."""

from __future__ import annotations

import dataclasses
import re
import time
from typing import NamedTuple

from headrace.core import errors
from headrace.saving.model import folder
from headrace.serve.config import ModelConfig, Settings
from headrace.serve.failures import brief, invalid, log, not_found
from headrace.serve.scheduler import Scheduler
from headrace.serve.version import Version
from headrace.wire import files

_VERSION_NAME = re.compile(r"0*[0-9]{1,18}")

_Listing = list[tuple[str, int, int]]  # the path, size and time of each file


class Status(NamedTuple):
    state: str
    code: int = errors.OK
    message: str = ""


class _Serving(NamedTuple):
    """Replaced whole, so that a request never sees half of a switch."""

    versions: dict[int, Version]  # newest first
    labels: dict[str, int]


@dataclasses.dataclass
class _Candidate:
    """A version's folder that is not served: it may still be growing, or be broken."""

    listing: _Listing
    failures: int = 0
    retry_at: float = 0


class Model:
    def __init__(self, config: ModelConfig, settings: Settings, scheduler: Scheduler) -> None:
        self.config, self.scheduler, self._settings = config, scheduler, settings
        self._serving = _Serving({}, {})
        self._statuses: dict[int, Status] = {}
        self._candidates: dict[str, _Candidate] = {}
        self._complaint = ""

    @property
    def is_ready(self) -> bool:
        return bool(self._serving.versions)

    def version(self, number: int | None, label: str | None) -> Version:
        """The version with that number or label, or else the newest."""
        versions, labels = self._serving
        if label is not None:
            number = _labelled(labels, label)
        version = next(iter(versions.values()), None) if number is None else versions.get(number)
        if version is None:
            raise no_servable(self.config.name, number)
        return version

    def statuses(self, number: int | None, label: str | None) -> dict[int, Status]:
        """The state of that version, or else of all that were ever tried, newest first."""
        statuses, name = self._statuses.copy(), self.config.name
        if label is not None:
            number = _labelled(self._serving.labels, label)
        if number is None and statuses:
            return dict(sorted(statuses.items(), reverse=True))
        if number is None:
            raise not_found(f"Could not find any versions of model {name}")
        if number not in statuses:
            raise not_found(f"Could not find version {number} of model {name}")
        return {number: statuses[number]}

    def refresh(self, wait_for_copies: bool) -> bool:
        """Load what should be served, and only then switch to it. Returns whether a version was dropped.

        With `wait_for_copies`, a folder is loaded only if it has not changed since the last call.
        """
        config, old = self.config, self._serving
        paths = self._find_versions()
        most = None if config.versions else config.latest
        versions: dict[int, Version] = {}
        for number in sorted(paths, reverse=True):
            if len(versions) == most or (config.versions and number not in config.versions):
                continue
            if number in old.versions and old.versions[number].path == paths[number]:
                versions[number] = old.versions[number]
            elif version := self._try(number, paths[number], wait_for_copies):
                versions[number] = version
        versions, labels = versions or dict(old.versions), dict(config.labels)
        for label, number in config.labels.items():
            if number not in versions and (before := old.labels.get(label)) in old.versions:
                labels[label] = before
                versions.setdefault(before, old.versions[before])
        self._serving = _Serving(dict(sorted(versions.items(), reverse=True)), labels)
        self._candidates = {path: each for path, each in self._candidates.items() if path in paths.values()}
        for number, version in versions.items():
            self._statuses[number] = Status("AVAILABLE")
            if old.versions.get(number) is not version:
                log.info("Serving version %d of %s", number, config.name)
        for number in old.versions.keys() - versions.keys():
            self._statuses[number] = Status("END")
            log.info("Unloaded version %d of %s", number, config.name)
        return any(versions.get(number) is not version for number, version in old.versions.items())

    def _find_versions(self) -> dict[int, str]:
        base, paths, complaint = files.as_path(self.config.base_path), {}, ""
        try:
            names = sorted(name.rstrip("/") for name in files.listdir(base))
        except errors.OpError as error:
            complaint = error.message
        else:
            paths = {int(name): files.join(base, name) for name in names if _VERSION_NAME.fullmatch(name)}
            if not paths and folder.GRAPH_FILE in names:
                complaint = f"{base} is itself a SavedModel. Move it into a numbered folder, like {base}/1."
            elif not paths:
                complaint = f"{base} has no numbered folders."
            elif absent := sorted(set(self.config.versions) - paths.keys()):
                complaint = f"{base} lacks the versions {absent}."
        if complaint and complaint != self._complaint:
            log.warning("Waiting for versions of %s: %s", self.config.name, complaint)
        self._complaint = complaint
        return paths

    def _try(self, number: int, path: str, wait_for_copies: bool) -> Version | None:
        try:
            listing = _list(path)
        except errors.OpError:
            return None  # files come and go during a copy
        candidate = self._candidates.get(path)
        if candidate is None or candidate.listing != listing:
            candidate = self._candidates[path] = _Candidate(listing)
            if wait_for_copies:
                return None
        retries = self._settings.max_num_load_retries
        if 0 <= retries < candidate.failures or time.monotonic() < candidate.retry_at:
            return None
        self._statuses[number] = Status("LOADING")
        try:
            version = Version(number, path, self._settings)
            if _list(path) != listing:
                raise errors.AbortedError(None, None, "Its files changed while it was loading.")
        except Exception as error:  # whatever is wrong with it, the others go on being served
            candidate.failures += 1
            candidate.retry_at = time.monotonic() + self._settings.load_retry_interval_micros / 1e6
            self._statuses[number] = Status("END", getattr(error, "error_code", errors.UNKNOWN), str(error))
            log.error("Version %d of %s cannot be served: %s", number, self.config.name, error)
            return None
        del self._candidates[path]
        return version


def no_servable(name: str, number: int | None) -> errors.OpError:
    """TensorFlow Serving's error for a model or version that is not there. Clients look for its words."""
    request = f"Latest({name})" if number is None else f"Specific({name}, {number})"
    return not_found(f"Servable not found for request: {request}")


def _labelled(labels: dict[str, int], label: str) -> int:
    if label not in labels:
        raise invalid(f"There is no version label {brief(label)}. The labels are {sorted(labels)}.")
    return labels[label]


def _list(path: str) -> _Listing:
    paths = sorted(files.join(at, name) for at, _, names in files.walk(path) for name in names)
    return [(each, found.length, found.mtime_nsec) for each, found in zip(paths, map(files.stat, paths))]
