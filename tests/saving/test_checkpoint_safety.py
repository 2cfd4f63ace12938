"""Damage, kills, full disks and large values."""

import itertools
import os
import resource
import signal
import struct
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

from headrace.saving import checkpoint_restore
from headrace.wire import bundle, bundle_table, bundle_writer
from headrace.wire.bundle_protos import BundleEntryProto, TrackableObjectGraph

DATA = "ckpt.data-00000-of-00001"
KEY = b"numbers/.ATTRIBUTES/VARIABLE_VALUE"


def state(step):
    numbers, words = tf.Variable(tf.fill([40], float(step))), tf.Variable([str(step), "word"])
    return tf.train.Checkpoint(numbers=numbers, words=words)


def step_in(checkpoint):
    (step,) = {*checkpoint.numbers.numpy().tolist(), float(checkpoint.words.numpy()[0])}
    return step


def step_at(prefix):
    checkpoint = state(0)
    checkpoint.read(prefix).expect_partial()
    return step_in(checkpoint)


@pytest.mark.parametrize("name", ["ckpt.index", DATA])
@pytest.mark.parametrize("spare_memory", [0, 1 << 20])
def test_damage_names_the_file_and_changes_nothing(tmp_path, monkeypatch, name, spare_memory):
    monkeypatch.setattr(checkpoint_restore, "_SPARE_MEMORY", spare_memory)
    prefix, path = state(1).write(tmp_path / "ckpt"), tmp_path / name
    intact = path.read_bytes()
    flips = [intact[:at] + bytes([byte ^ 1 << at % 8]) + intact[at + 1 :] for at, byte in enumerate(intact)]
    unnoticed = 0
    for damaged in flips + [intact[:size] for size in range(0, len(intact), 7)]:
        path.write_bytes(damaged)
        checkpoint = state(0)
        try:
            checkpoint.read(prefix)
        except tf.errors.DataLossError as error:
            assert str(path) in error.message and step_in(checkpoint) == 0
        else:
            assert step_in(checkpoint) == 1
            unnoticed += 1
    assert unnoticed <= (0 if name == DATA else 53)  # an index has padding, and a block that nobody reads


@pytest.mark.parametrize(
    "change",
    [
        {"shape": {"dim": [{"size": 1 << 50}]}},
        {"shape": {"dim": [{"size": 1 << 50}]}, "size": 1 << 52},
        {"shape": {"dim": [{"size": 1 << 50}]}, "dtype": 7},
        {"shape": {"dim": [{"size": -4}, {"size": -10}]}},
        {"shape": {"dim": [{"size": 1 << 50}]}, "slices": [{"extent": [{}]}]},
        {"offset": -8},
    ],
)
def test_sizes_are_checked_before_memory_is_taken(tmp_path, change):
    prefix, index = state(1).write(tmp_path / "ckpt"), tmp_path / "ckpt.index"
    entries = bundle_table.decode(index.read_bytes())
    entries[KEY] = BundleEntryProto(**{"dtype": 1, "size": 160, "shape": {"dim": [{"size": 40}]}} | change)
    index.write_bytes(bundle_table.encode(entries | {KEY: entries[KEY].SerializeToString()}))
    with pytest.raises(tf.errors.DataLossError, match="ckpt"):
        tf.train.load_variable(prefix, KEY.decode())


def test_a_graph_that_points_outside_itself(tmp_path):
    graph = TrackableObjectGraph(nodes=[{"children": [{"node_id": 5, "local_name": "numbers"}]}])
    bundle_writer.write(
        tmp_path / "ckpt", {"_CHECKPOINTABLE_OBJECT_GRAPH": tf.constant(graph.SerializeToString())}
    )
    with pytest.raises(tf.errors.DataLossError, match="object graph"):
        state(0).read(tmp_path / "ckpt")


def test_snappy_blocks():
    import cramjam
    from google_crc32c import value as crc32c

    from headrace.wire.records import mask

    block = bytes(cramjam.snappy.compress_raw(b"abc" * 50)) + b"\1"
    table = block + struct.pack("<I", mask(crc32c(block)))
    assert bundle_table._block_at(table, 0, len(block) - 1) == b"abc" * 50


def savers(kind, folder):
    """A function that saves a step, and one that finds what was saved last."""
    if kind == "manager":
        save = lambda step: tf.train.CheckpointManager(state(step), folder, 1).save(step)
        return save, lambda: tf.train.latest_checkpoint(folder)
    return lambda step: state(step).write(folder / "best"), lambda: folder / "best"


def finishes(work):
    """Whether a forked child gets through `work`."""
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status == 0


@pytest.mark.parametrize("kind", ["manager", "same prefix"])
def test_a_kill_before_any_change_to_the_folder(tmp_path, kind):
    found = []
    for moment in itertools.count():
        folder, calls = tmp_path / str(moment), itertools.count()
        save, last = savers(kind, folder)
        save(1)

        def die(event, arguments):
            if event in ("os.rename", "os.remove", "os.link") and next(calls) == moment:
                os.kill(os.getpid(), signal.SIGKILL)

        is_done = finishes(lambda: (sys.addaudithook(die), save(2)))
        found.append(step_at(last()))
        save(2)
        save(3)
        assert step_at(last()) == 3
        assert len([path for path in folder.iterdir() if not path.name.startswith("checkpoint")]) == 2
        if is_done:
            break
    assert found == sorted(found) and set(found) == {1, 2}


@pytest.mark.parametrize("kind", ["manager", "same prefix"])
def test_a_full_disk(tmp_path, kind):
    save, last = savers(kind, tmp_path)
    save(1)
    before = sorted(os.listdir(tmp_path))

    def fail():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        with pytest.raises(tf.errors.OpError, match=str(tmp_path)):
            save(2)

    assert finishes(fail)
    assert step_at(last()) == 1 and sorted(os.listdir(tmp_path)) == before


def test_the_new_files_are_synced_before_the_old_are_deleted(tmp_path, monkeypatch):
    save, _ = savers("manager", tmp_path)
    save(1)
    calls = []
    for name in "fsync", "replace", "remove":
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *args, name=name, real=real: (calls.append(name), real(*args)))
    save(2)
    assert calls[:11] == ["fsync", "replace", "fsync"] * 3 + ["remove"] * 2  # data, index, list


def test_threads_that_save_to_one_prefix(tmp_path):
    def save(step):
        for _ in range(5):
            state(step).write(tmp_path / "ckpt")

    threads = [threading.Thread(target=save, args=[step]) for step in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert step_at(tmp_path / "ckpt") in (1, 2, 3) and sorted(os.listdir(tmp_path)) == [DATA, "ckpt.index"]


def test_a_damaged_list_is_not_taken_for_a_fresh_start(tmp_path):
    state(1).save(tmp_path / "ckpt")
    (tmp_path / "ckpt-1.index").unlink()
    with pytest.warns(UserWarning, match="is missing"):
        assert tf.train.latest_checkpoint(tmp_path) is None
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "ck')
    with pytest.raises(tf.errors.DataLossError, match="checkpoint is damaged"):
        tf.train.CheckpointManager(state(0), tmp_path, 1)


def test_no_second_copy_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_restore, "_SPARE_MEMORY", bundle.CHUNK)
    values = np.arange(4 << 20, dtype=np.float32).reshape(2048, -1)
    checkpoint = tf.train.Checkpoint(big=tf.Variable(tf.transpose(values)))
    tracemalloc.start()
    try:
        prefix = checkpoint.write(tmp_path / "ckpt")
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 4
    finally:
        tracemalloc.stop()
    checkpoint.big.assign(values)
    earlier = checkpoint.big.read_value()
    checkpoint.read(prefix)
    assert np.array_equal(checkpoint.big, values.T) and np.array_equal(earlier, values)
