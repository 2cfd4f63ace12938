"""Local files and record files."""

import contextlib
import gzip
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

from headrace.wire import records
from oracle import asked_of_tensorflow, outcome, same_as_tensorflow

RECORDS = [b"", b"one", np.random.default_rng(0).bytes(300_000), b"x" * 50, b"last"]
COMPRESSIONS = ["", "GZIP", "ZLIB"]


@contextlib.contextmanager
def in_new_folder():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield


@same_as_tensorflow
def test_folders_and_patterns(tf):
    g = tf.io.gfile
    with in_new_folder():
        for path in "a/x.txt", "a/.y.txt", "a/b/z.csv", "top", "a/q[1]":
            tf.io.write_file(path, path)
        patterns = [
            "a/*.txt",
            "*",
            "*/*/?.csv",
            "a/[^x]*",
            "top",
            "a/b",
            "none/*",
            r"a/q\[1]",
            "a/**",
            "a/[w-y].txt",
        ]
        calls = [
            (g.listdir, "top"), (g.listdir, "none"),
            (g.mkdir, "a"), (g.mkdir, "p/q"), (g.makedirs, "a/b"),
            (g.makedirs, "top/sub"), (g.remove, "none"), (g.remove, "a"), (g.rmtree, "none"),
            (g.stat, "none"),
            (g.copy, "top", "a/x.txt"), (g.copy, "top", "a/x.txt", True), (g.copy, "none", "new"),
            (g.rename, "top", "a/x.txt"), (g.rename, "none", "new"), (g.rename, "top", "moved"),
            (tf.io.read_file, "a/x.txt"), (tf.io.read_file, "none"), (tf.io.read_file, "a"),
            (tf.io.read_file, ["a"]), (g.exists, "top"), (g.isdir, Path("a")), (g.isdir, "moved"),
            (g.join, "a", "b"), (g.join, "ram://a", "b"), (g.rmtree, "a"),
            (g.listdir, "."),
        ]  # fmt: skip
        return {
            "glob": {pattern: sorted(g.glob(pattern)) for pattern in patterns},
            "matching": tf.function(tf.io.matching_files)(tf.constant(["a/*.txt", "a/b/*"])),
            "walk": [
                [(top, sorted(a), sorted(b)) for top, a, b in g.walk("a", down)] for down in (True, False)
            ],
            "stat": [g.stat("top").length, g.stat("a").is_directory, g.exists(f"file://{os.getcwd()}/top")],
            "calls": [outcome(*call) for call in calls],
        }


@same_as_tensorflow
def test_gfile(tf):
    GFile = tf.io.gfile.GFile
    with in_new_folder():
        with GFile("f", "w") as file:
            file.write("é1\r\n")
            file.write(b"two\n")
            found = [file.tell(), outcome(file.read)]
        with GFile("f", "ab") as file:
            file.write("end")
        with GFile("f") as file:
            found += [
                file.size(),
                file.readline(),
                file.tell(),
                list(file),
                file.read(),
                outcome(file.write, ""),
            ]
        with GFile("f", "rb") as file:
            file.seek(-3, 2)
            found += [file.read(2), file.read(9), file.mode, file.name]
        return found + [GFile("f").read(), outcome(GFile("none").read), outcome(GFile, "f", "x")]


def test_a_folder_whose_name_looks_like_a_pattern(tmp_path):
    import tensorflow as tf

    path = tmp_path / "layers=[64,32]" / "训练.txt"
    tf.io.write_file(path, "kept")
    assert tf.io.gfile.glob(f"{path.parent}/*.txt") == [str(path)]
    tf.io.gfile.copy(path, path, overwrite=True)
    assert path.read_text() == "kept"


def test_text_read_in_pieces_keeps_its_characters_whole(tmp_path):
    import tensorflow as tf

    (tmp_path / "text").write_bytes("a😀é".encode())
    with tf.io.gfile.GFile(tmp_path / "text") as file:
        assert [file.read(2), file.read(1), file.read(1)] == ["a😀", "é", ""]


def written(tf, compression, contents=RECORDS):
    with in_new_folder():
        with tf.io.TFRecordWriter("records", compression) as writer:
            for record in contents:
                writer.write(record)
        return Path("records").read_bytes()


@asked_of_tensorflow
def files_of_tensorflow(tf):
    return {compression: written(tf, compression) for compression in COMPRESSIONS}


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_records_pass_to_and_from_tensorflow(tmp_path, compression):
    import zlib

    import tensorflow as tf

    (tmp_path / "theirs").write_bytes(files_of_tensorflow()[compression] * 2)
    assert list(records.read(tmp_path / "theirs", compression)) == RECORDS * 2
    unpack = {"": bytes, "GZIP": gzip.decompress, "ZLIB": zlib.decompress}[compression]
    assert unpack(written(tf, compression)) == files_of_tensorflow()[""]


def read_until_damage(path, data, compression=""):
    import tensorflow as tf

    path.write_bytes(data)
    found = []
    with pytest.raises(tf.errors.DataLossError, match=path.name) as caught:
        found.extend(records.read(path, compression))
    return found, str(caught.value)


def test_damage_anywhere_is_reported_after_the_records_before_it(tmp_path):
    contents = [b"first", b"", b"third!"]
    data, starts = b"".join(map(records.frame, contents)), [0, 21, 37]
    for position in range(len(data)):
        index = np.searchsorted(starts, position, "right") - 1
        flipped = data[:position] + bytes([data[position] ^ 4]) + data[position + 1 :]
        for damaged in [flipped] if position in starts else [flipped, data[:position]]:
            found, message = read_until_damage(tmp_path / "bad", damaged)
            assert found == contents[:index]
            assert f"offset {starts[index]} " in message


def test_damage_to_compressed_records(tmp_path):
    import tensorflow as tf

    data = written(tf, "GZIP")
    assert read_until_damage(tmp_path / "cut", data[:100_000], "GZIP")[0] == RECORDS[:2]
    assert read_until_damage(tmp_path / "trailer", data[:-8] + bytes(8), "GZIP")[0] == RECORDS
    assert "compression_type='GZIP'" in read_until_damage(tmp_path / "undeclared", data)[1]
    assert "not GZIP" in read_until_damage(tmp_path / "plain", written(tf, ""), "GZIP")[1]


@same_as_tensorflow
def test_writer_mistakes(tf):
    with in_new_folder():
        writer = tf.io.TFRecordWriter("records")
        found = [outcome(writer.write, "text"), outcome(writer.write, 3), writer.close(), writer.close()]
        return found + [
            outcome(writer.write, b"late"),
            outcome(writer.flush),
            outcome(tf.io.TFRecordWriter, "no/folder"),
            outcome(tf.io.TFRecordOptions, "BZ2"),
        ]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_writer_that_is_dropped_finishes_its_file(tmp_path, compression):
    records.TFRecordWriter(tmp_path / "records", compression).write(b"kept")
    assert list(records.read(tmp_path / "records", compression)) == [b"kept"]
