"""Upgrades files and trees, and writes each file whole or not at all."""

from __future__ import annotations

import collections
import os
import shutil
import stat
from pathlib import Path
from typing import BinaryIO, NamedTuple

from headrace.core import errors
from headrace.tools.analysis import sources
from headrace.tools.analysis.names import find_uses
from headrace.tools.findings import Finding, Place, in_order
from headrace.tools.terminal import counting
from headrace.tools.upgrade.plan import Era, era_of, plan_safety, plan_upgrade
from headrace.wire import files

_UNTOUCHED = "It is left as it was."


class Settings(NamedTuple):
    is_safety: bool  # change only the imports
    upgrades_old_import: bool  # also `import tensorflow.compat.v1 as tf`


def upgrade_files(targets: dict[Path, Path], settings: Settings) -> list[Finding]:
    """Write the upgrade of each source to its target, which may be itself."""
    paths = list(targets)
    eras = {path: _era_of(path) for path in counting(paths, "Reading")}
    votes = collections.Counter((folder, era) for path, era in eras.items() for folder in path.parents)
    findings = []
    for path in counting(paths, "Upgrading"):
        try:
            data = path.read_bytes()
            upgraded, found = _upgrade(path, data, eras[path] or _usual_era(path, votes), settings)
            if upgraded != data or targets[path] != path:
                _write(targets[path], upgraded, like=path)
        except (OSError, errors.OpError) as error:
            found = [Finding(Place(str(path)), "problem", "", f"{error} {_UNTOUCHED}")]
        findings += in_order(found)
    return findings


def _era_of(path: Path) -> Era | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None  # the second reading reports it
    return era_of(find_uses(sources.Document(path, data))) if sources.may_use_tensorflow(data) else None


def _usual_era(path: Path, votes: collections.Counter[tuple[Path, Era | None]]) -> Era:
    """A file that shows no sign of either version goes with most of its nearest neighbours."""
    for folder in path.parents:
        if votes[folder, 1] or votes[folder, 2]:
            return 2 if votes[folder, 2] > votes[folder, 1] else 1
    return 1


def _upgrade(path: Path, data: bytes, era: Era, settings: Settings) -> tuple[bytes, list[Finding]]:
    document = sources.Document(path, data)
    failures = [
        each._replace(message=f"{each.message.rstrip('.')}. {_UNTOUCHED}") for each in document.failures
    ]
    if not sources.may_use_tensorflow(data):
        return data, failures
    uses = find_uses(document)
    # Such an import may serve a cell that cannot be read.
    upgrades_old_import = settings.upgrades_old_import and not failures
    plan = plan_safety(uses, era) if settings.is_safety else plan_upgrade(uses, era, upgrades_old_import)
    if not plan.edits:
        return data, failures + plan.findings
    from headrace.tools.upgrade.rewrite import CannotRewrite, rewrite

    try:
        upgraded = document.with_code({piece: rewrite(piece, edits) for piece, edits in plan.edits.items()})
        if len(sources.Document(path, upgraded).pieces) != len(document.pieces):
            raise CannotRewrite("the result would not parse")
    except CannotRewrite as error:
        return data, [
            Finding(document.place, "problem", "", f"It cannot be rewritten: {error}. {_UNTOUCHED}")
        ]
    return upgraded, failures + plan.findings


def _write(target: Path, data: bytes, like: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with files.publishing(target.resolve()) as file:  # through a link, rather than over it
        _take_mode(file, like)
        file.write(data)


def _take_mode(file: BinaryIO, like: Path) -> None:
    os.fchmod(file.fileno(), stat.S_IMODE(like.stat().st_mode))


def sources_in(tree: Path) -> list[Path]:
    """The files of a tree that are upgraded. A link may lead out of the tree, so it is not followed."""
    return [path for path in sources.walk(tree) if path.suffix in sources.SUFFIXES and not path.is_symlink()]


def copy_others(tree: Path, target: Path, upgraded: set[Path]) -> None:
    """Copy all but the `upgraded` files, keeping links as links. Raises OSError and OpError."""

    def ignored(folder: str, names: list[str]) -> list[str]:
        paths = (Path(folder, name) for name in names)
        return [path.name for path in paths if path in upgraded or path.is_fifo() or path.is_socket()]

    def copy(source: str, destination: str) -> None:
        with open(source, "rb") as original, files.publishing(destination) as file:
            _take_mode(file, Path(source))
            shutil.copyfileobj(original, file)

    shutil.copytree(tree, target, symlinks=True, ignore=ignored, copy_function=copy, dirs_exist_ok=True)
