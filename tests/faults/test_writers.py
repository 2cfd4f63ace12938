"""Each writer is killed before each of its file operations, and meets a full disk at many sizes.

Then the earlier value or the new one must load, and the next save must work.
"""

import contextlib
import itertools
import os
import resource
import signal
import sys

import numpy as np
import pytest
import tensorflow as tf

from children import failures
from headrace.compiler.cpu import cache
from headrace.data import element_files
from headrace.wire import records, tensors

FILE_EVENTS = {"open", "os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir"}


def module(value):
    result = tf.Module()
    result.first, result.second = (tf.Variable(np.full(300, value)) for _ in range(2))
    return result


def value_of(*arrays):
    (value,) = np.unique(np.concatenate(arrays))
    return value


def elements(value):
    return tf.data.Dataset.from_tensor_slices(np.full((4, 150), value))


def read_elements(dataset):
    rows = list(dataset.as_numpy_iterator())
    assert len(rows) == 4
    return value_of(*rows)


def restored(prefix):
    tf.train.Checkpoint(state=(state := module(0))).restore(prefix).assert_existing_objects_matched()
    return value_of(state.first, state.second)


def save_checkpoint(folder, value):
    state = tf.train.Checkpoint(state=module(value))
    tf.train.CheckpointManager(state, folder, max_to_keep=1).save(value)


def save_model(folder, value):
    model = module(value)
    model.number = tf.function(lambda: tf.constant([value], tf.int64), input_signature=[], autograph=False)
    tf.saved_model.save(model, folder)


def load_model(folder):
    model = tf.saved_model.load(folder)
    return value_of(model.first, model.second, model.number())


def cached(folder, value):
    return read_elements(elements(value).cache(f"{folder}/cache"))


# A cache has no earlier value: what is missing from it is made again, here as 1.
WRITERS = {
    "manager": (save_checkpoint, lambda folder: restored(tf.train.latest_checkpoint(folder))),
    "one prefix": (
        lambda folder, value: tf.train.Checkpoint(state=module(value)).write(f"{folder}/state"),
        lambda folder: value_of(*(tf.train.load_variable(f"{folder}/state", name) for name in NAMES)),
    ),
    "saved model": (save_model, load_model),
    "dataset": (
        lambda folder, value: elements(value).save(folder),
        lambda folder: read_elements(tf.data.Dataset.load(folder)),
    ),
    "dataset cache": (cached, lambda folder: cached(folder, 1)),
    "kernel cache": (
        lambda folder, value: cache.write("key", bytes([value]) * 5000),
        lambda folder: value_of(list(cache.read("key"))),
    ),
}
NAMES = [f"state/{name}/.ATTRIBUTES/VARIABLE_VALUE" for name in ("first", "second")]


def survive(name, root, monkeypatch, mishap, case):
    """Whether the mishap ended the process."""
    (save, load), folder = WRITERS[name], root / str(case)
    folder.mkdir()
    monkeypatch.setenv("HEADRACE_CACHE", str(root / f"kernels {case}"))
    if name != "dataset cache":
        save(str(folder), 1)

    def attempt(case):
        with mishap(case):
            save(str(folder), 2)

    found = failures(attempt, [case])
    assert not found or "SIGKILL" in found[0][1], found[0][1]
    assert load(str(folder)) in (1, 2)
    save(str(folder), 3)
    assert load(str(folder)) == 3 or name == "dataset cache"
    if name == "dataset cache":
        assert os.listdir(folder) == ["cache.elements"]
    return bool(found)


@contextlib.contextmanager
def killed_at(number):
    events = itertools.count()

    def kill(event, arguments):
        if event in FILE_EVENTS and ".py" not in str(arguments[0]) and next(events) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill)
    yield
    events = itertools.count(number + 1)


@contextlib.contextmanager
def disk_of(size):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        with contextlib.suppress(tf.errors.OpError):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("name", WRITERS)
def test_kills(name, tmp_path, monkeypatch):
    spared = next(at for at in itertools.count() if not survive(name, tmp_path, monkeypatch, killed_at, at))
    assert spared > 1


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk(name, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for size in (0, 100, 1000, 4000, 4900):
        assert not survive(name, tmp_path, monkeypatch, disk_of, size)


def test_two_passes_write_one_cache(tmp_path):
    dataset = tf.data.Dataset.range(5).filter(lambda n: n >= 0).cache(str(tmp_path / "cache"))
    next(slow := iter(dataset))
    assert len(list(dataset)) == 5
    assert len(list(slow)) == 4
    assert os.listdir(tmp_path) == ["cache.elements"]


def test_a_cache_without_a_count_still_opens(tmp_path):
    dataset = tf.data.Dataset.range(0).cache(str(tmp_path / "cache"))
    block = tensors.to_proto(np.int64([4, 5]), tf.int64).SerializeToString()
    parts = element_files._layout(dataset.element_spec), b"2", block
    (tmp_path / "cache.elements").write_bytes(b"".join(map(records.frame, parts)))
    assert list(dataset.as_numpy_iterator()) == [4, 5]
