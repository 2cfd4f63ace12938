"""`s3://` paths, against a real MinIO server on loopback."""

import os
import signal
import sys

import numpy as np
import pytest
import tensorflow as tf

from headrace.wire import files, filesystem
from servers import BUCKET, Minio

gfile = tf.io.gfile
PART = 5 << 20  # the least that S3 allows


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    minio = Minio(tmp_path_factory.mktemp("minio"))
    yield minio
    minio.stop()


@pytest.fixture
def root(server, monkeypatch, request):
    """An unused folder on the server."""
    server.point_clients_here(monkeypatch, attempts=2)
    monkeypatch.setattr("headrace.wire.s3._PART", PART)
    return f"s3://{BUCKET}/{request.node.name}"


def write(path, data, mode="wb"):
    with gfile.GFile(path, mode) as file:
        file.write(data)


def read(path):
    return tf.io.read_file(path).numpy()


def kind_raised(function, *args):
    with pytest.raises(tf.errors.OpError) as caught:
        function(*args)
    return type(caught.value).__name__


def tour(top):
    """What the calls of tf.io.gfile give in a folder."""
    odd = "layers=[64,32] 训练 it's 50% #1"
    gfile.makedirs(f"{top}/empty/inner")
    gfile.makedirs(f"{top}/a/{odd}")
    gfile.mkdir(f"{top}/made")
    write(f"{top}/a/{odd}/{odd}", b"one\n")
    write(f"{top}/a//x.txt", b"two\n", "ab")
    write(f"{top}/a/x.txt", b"three\n", "ab")
    write(f"{top}/a.txt", b"")
    gfile.copy(f"{top}/a/x.txt", f"{top}/a/y.txt")
    gfile.rename(f"{top}/a", f"{top}/b")
    gfile.rename(f"{top}/b/y.txt", f"{top}/z.txt")
    with gfile.GFile(f"{top}/z.txt") as file:
        seen = [file.readlines(), file.seek(2), file.read(3), file.tell(), file.size()]
    seen += [
        read(f"{top}/b/{odd}/{odd}"),
        read(f"{top}/a.txt"),
        gfile.isdir(f"{top}/b/"),
        gfile.exists(f"{top}/a"),
    ]
    seen += sorted(
        (at.removeprefix(top), sorted(folders), sorted(names)) for at, folders, names in gfile.walk(top)
    )
    seen += [path.removeprefix(top) for path in gfile.glob(f"{top}/*/*.txt")]
    seen += [kind_raised(call, f"{top}/absent") for call in (read, gfile.stat, gfile.listdir, gfile.remove)]
    seen.append(kind_raised(gfile.copy, f"{top}/z.txt", f"{top}/a.txt"))
    gfile.rmtree(f"{top}/b")
    gfile.remove(f"{top}/z.txt")
    return [seen, sorted(gfile.listdir(top))]


def test_gfile_is_as_on_disk(root, tmp_path):
    assert tour(root) == tour(str(tmp_path))
    gfile.copy(f"{root}/a.txt", tmp_path / "fetched")
    assert gfile.isdir(f"s3://{BUCKET}") and not gfile.exists("s3://no-such-bucket/file")
    assert "s3" in gfile.get_registered_schemes()


def test_more_keys_than_fit_in_one_listing(root):
    names = [f"{number:04}" for number in range(1010)]
    for name in names:
        write(f"{root}/{name}", b"")
    assert gfile.listdir(root) == names and len(gfile.glob(f"{root}/10*")) == 10
    gfile.rmtree(root)
    assert not gfile.exists(root)


def test_long_files_go_up_in_parts(root, server):
    import obstore

    from headrace.wire.s3 import _locate

    data = np.random.default_rng(0).bytes(2 * PART + 77)
    write(f"{root}/long", data)
    assert obstore.head(*_locate(f"{root}/long"))["e_tag"].endswith('-3"')
    with pytest.raises(ZeroDivisionError), files.publishing(f"{root}/long") as file:
        file.write(bytes(3 * PART))
        1 / 0
    assert read(f"{root}/long") == data and b"<Upload>" not in server.request("GET", "uploads=")[1]
    with gfile.GFile(f"{root}/long", "rb") as file:
        file.seek(PART - 3)
        assert file.read(9) == data[PART - 3 : PART + 6]
        write(f"{root}/long", data[::-1])
        assert kind_raised(file.read) == "AbortedError"  # rather than half of each


def test_records_datasets_and_summaries(root):
    with tf.io.TFRecordWriter(f"{root}/rows.gz", "GZIP") as writer:
        writer.write(b"row")
    rows = tf.data.TFRecordDataset(tf.data.Dataset.list_files(f"{root}/*.gz"), "GZIP")
    rows.cache(f"{root}/cache").save(f"{root}/saved")
    assert list(tf.data.Dataset.load(f"{root}/saved").as_numpy_iterator()) == [b"row"]
    writer = tf.summary.create_file_writer(f"{root}/logs")
    with writer.as_default():
        tf.summary.scalar("loss", 0.5, step=1)
    writer.flush()
    assert len(list(tf.data.TFRecordDataset(gfile.glob(f"{root}/logs/*")))) == 2
    writer.close()


def test_checkpoints(root):
    step = tf.Variable(0)
    checkpoint = tf.train.Checkpoint(step=step)
    for _ in range(4):
        step.assign_add(1)
        tf.train.CheckpointManager(checkpoint, root, 1).save()
        checkpoint.write(f"{root}/best")
    stems = [f"{name}.{end}" for name in ("best", "ckpt-4") for end in ("data-00000-of-00001", "index")]
    assert gfile.listdir(root) == sorted([*stems, "checkpoint"])
    for prefix in tf.train.latest_checkpoint(root), f"{root}/best":
        step.assign(0)
        checkpoint.restore(prefix).assert_consumed()
        assert int(step) == 4


def test_saved_models(root):
    model = tf.Module()
    model.w = tf.Variable(3.0)
    model.scale = tf.function(lambda x: model.w * x, input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(model, root)
    model.w.assign(4.0)
    tf.saved_model.save(model, root)
    assert float(tf.saved_model.load(root).scale(2.0)) == 8


def test_a_forked_child_is_refused(root):
    write(root, b"1")
    if (child := os.fork()) == 0:
        try:
            signal.alarm(20)
            os._exit(kind_raised(read, root) != "FailedPreconditionError")
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and read(root) == b"1"


def test_wrong_credentials_are_not_a_missing_file(root, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-password")
    for call in gfile.exists, gfile.listdir, read, tf.train.latest_checkpoint:
        assert kind_raised(call, root) == "PermissionDeniedError"


def test_the_server_goes_away_in_mid_write(root, server, monkeypatch):
    from headrace.wire import s3

    weights = tf.Variable(np.full(8 * PART, 1, np.uint8))
    checkpoint = tf.train.Checkpoint(weights=weights)
    manager = tf.train.CheckpointManager(checkpoint, root, 1)
    first = manager.save()
    weights.assign(np.full(8 * PART, 2, np.uint8))
    send, parts = s3._Upload._send_held, []

    def send_then_stop(upload):
        send(upload)
        parts.append(upload)
        if len(parts) == 7:
            server.stop()

    monkeypatch.setattr(s3._Upload, "_send_held", send_then_stop)
    try:
        with pytest.raises(tf.errors.UnavailableError, match="ckpt-2"):
            manager.save()
        assert kind_raised(tf.train.latest_checkpoint, root) == "UnavailableError"
    finally:
        server.stop()
        server.start()
    assert tf.train.latest_checkpoint(root) == manager.latest_checkpoint == first
    checkpoint.restore(first)
    assert np.all(weights.numpy() == 1)
    manager.save()
    assert len(gfile.listdir(root)) == 3


def test_without_the_extra(root, monkeypatch):
    monkeypatch.delitem(filesystem.FILE_SYSTEMS, "s3", raising=False)
    monkeypatch.delitem(sys.modules, "headrace.wire.s3")
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(tf.errors.UnimplementedError, match=r"headrace\[s3\]"):
        gfile.exists(root)
