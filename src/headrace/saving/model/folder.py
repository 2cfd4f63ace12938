"""A SavedModel's folder: finding its files, and replacing them so that one whole model is always there.

A save over an earlier model goes whole into the sub-folder `.staged`, with `saved_model.pb` last. From then
on that copy is the model. Its files are put in their places, again with that file last, and it is removed.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from typing import Any

from google.protobuf import message, text_format

from headrace.core import errors
from headrace.wire import files, filesystem, graph_protos

GRAPH_FILE, TEXT_GRAPH_FILE = "saved_model.pb", "saved_model.pbtxt"
ASSETS, VARIABLES = "assets", "variables"
_STAGED = ".staged"
_REPLACED = re.compile(
    rf"{VARIABLES}/{VARIABLES}\..*|.*{filesystem.UNFINISHED}"
)  # shards, and stopped writes


def variables_prefix(folder: str) -> str:
    """The prefix of the model's checkpoint."""
    return files.join(folder, VARIABLES, VARIABLES)


def current(export_dir: Any) -> str:
    """The folder that holds the latest whole model, as a path that outlives a change of directory."""
    folder = files.as_path(export_dir)
    folder = folder if "://" in folder else os.path.abspath(folder)
    staged = files.join(folder, _STAGED)
    return staged if files.exists(files.join(staged, GRAPH_FILE)) else folder


def contains_saved_model(export_dir: Any) -> bool:
    """Whether the folder has the main file of a SavedModel."""
    folder = current(export_dir)
    return any(files.exists(files.join(folder, name)) for name in (GRAPH_FILE, TEXT_GRAPH_FILE))


def read(folder: str) -> Any:
    """The `SavedModel` message in a folder. Raises OSError if it is missing or damaged."""
    for name in (GRAPH_FILE, TEXT_GRAPH_FILE):
        if files.exists(path := files.join(folder, name)):
            with files.open_read(path) as file:
                data = file.read()
            try:
                if name == GRAPH_FILE:
                    model = graph_protos.SavedModel.FromString(data)
                else:
                    model = text_format.Parse(data, graph_protos.SavedModel(), allow_unknown_field=True)
            except (message.DecodeError, text_format.ParseError, UnicodeError) as error:
                raise OSError(f"{path} is damaged, or is not a SavedModel: {error}") from None
            if not model.meta_graphs:
                raise OSError(f"{path} is damaged: it holds no graph.")
            return model
    raise OSError(
        f"SavedModel file does not exist at: {folder}/{{{TEXT_GRAPH_FILE}|{GRAPH_FILE}}}. "
        "Pass the folder that holds that file. For a .keras or .h5 file, use keras.models.load_model."
    )


def _contents(folder: str) -> list[str]:
    """The files under a folder, relative to it."""
    return [files.join(at, name)[len(folder) + 1 :] for at, _, names in files.walk(folder) for name in names]


@contextlib.contextmanager
def staging(export_dir: Any, model: bytes) -> Iterator[str]:
    """A folder to write variables and assets into. If the block ends well, the model replaces the old one."""
    folder = files.as_path(export_dir)
    staged = files.join(folder, _STAGED)
    files.makedirs(folder)
    with files.locking(folder):
        if files.exists(files.join(staged, GRAPH_FILE)):
            _publish(staged, folder)  # an earlier save was stopped after it had become the model
        elif files.exists(staged):
            files.rmtree(staged)
        # A first model needs no second place, as it does not exist until its main file does.
        target = staged if contains_saved_model(folder) else folder
        try:
            files.makedirs(files.join(target, ASSETS))
            yield target
            files.write_atomically(files.join(target, GRAPH_FILE), model)
        except BaseException:
            with contextlib.suppress(errors.OpError):
                files.rmtree(staged)
            raise
        if target == staged:
            _publish(staged, folder)


def _publish(staged: str, folder: str) -> None:
    present = files.listdir(folder)
    for part in (VARIABLES, ASSETS):
        files.makedirs(files.join(folder, part))
        present += [f"{part}/{name}" for name in files.listdir(files.join(folder, part))]
    # Without its main file, no other reader can take a mixture of two models for one.
    for name in [GRAPH_FILE, TEXT_GRAPH_FILE, "fingerprint.pb", *filter(_REPLACED.fullmatch, present)]:
        if files.exists(path := files.join(folder, name)):
            files.remove(path)
    for name in sorted(_contents(staged), key=lambda name: name == GRAPH_FILE):
        _duplicate(files.join(staged, name), files.join(folder, name))
    files.remove(files.join(staged, GRAPH_FILE))
    if files.exists(staged):
        files.rmtree(staged)


def _duplicate(source: str, target: str) -> None:
    if files.exists(target):
        files.remove(target)  # it may be this very file, from a save that was stopped
    try:
        files.link(source, target)
    except errors.OpError:
        with files.open_read(source) as original, files.publishing(target) as copy:
            shutil.copyfileobj(original, copy)
