"""Datasets on files: as TensorFlow reads them, as people save them, and damaged."""

import gzip
import os
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from oracle import outcome, same_as_tensorflow

BOM = b"\xef\xbb\xbf"
TABLE = b'id,city,price\n1,Z\xc3\xbcrich,2.5\n2,"Paris, ""TX""",1.5E+03\n3,,\n4,"New\nYork",8\n'
ROWS = [(1, "Zürich".encode(), 2.5), (2, b'Paris, "TX"', 1500.0), (3, b"", 0.0), (4, b"New\nYork", 8.0)]


def written(folder, name, content):
    path = os.path.join(folder, name)
    Path(path).write_bytes(content)
    return path


def values(dataset):
    return list(dataset.as_numpy_iterator())


@same_as_tensorflow
def test_readers(tf):
    with tempfile.TemporaryDirectory() as folder:
        texts = [written(folder, f"{n}.txt", b"a%d\r\n\nb\nc" % n * n) for n in range(4)]
        zipped = written(folder, "lines.gz", gzip.compress(b"x\ny\n"))
        deflated = written(folder, "fixed.z", zlib.compress(b"HH123456789F"))
        fixed = written(folder, "fixed", b"HH123456789F")
        records = os.path.join(folder, "records")
        tf.data.experimental.TFRecordWriter(records, "GZIP").write(tf.data.TextLineDataset(texts))
        Fixed, listed = tf.data.FixedLengthRecordDataset, tf.data.Dataset.list_files
        return {
            "lines": values(tf.data.TextLineDataset(texts)),
            "in turns": values(
                tf.data.TextLineDataset(listed(folder + "/*.txt", False), num_parallel_reads=3)
            ),
            "gzip": values(tf.data.TextLineDataset(Path(zipped), "GZIP")),
            "fixed": values(Fixed([fixed, fixed], 3, header_bytes=2, footer_bytes=1)),
            "fixed zlib": values(Fixed(deflated, 3, 2, 1, compression_type="ZLIB")),
            "misfit": outcome(lambda: values(Fixed(fixed, 5))),
            "records": values(tf.data.TFRecordDataset(records, "GZIP").batch(4)),
            "shuffled": [os.path.basename(name) for name in values(listed(folder + "/*", seed=4))],
            "no match": outcome(lambda: listed(folder + "/*.none")),
            "missing": outcome(lambda: values(tf.data.TextLineDataset(folder + "/none"))),
            "not names": outcome(lambda: tf.data.TextLineDataset([1])),
        }


@same_as_tensorflow
def test_csv(tf):
    Csv, make = tf.data.experimental.CsvDataset, tf.data.experimental.make_csv_dataset
    with tempfile.TemporaryDirectory() as folder:
        path = written(folder, "a.csv", TABLE)
        rows = b"".join(b"%d;%d;%de30;NA;x%d\n" % (n, n << 32, 10**n, n) for n in range(12))
        wide = written(folder, "b.csv", b"small;large;huge;none;word\n" + rows)
        options = {"field_delim": ";", "na_value": "NA"}
        return {
            "all": values(Csv(path, [tf.int64, "?", [7.0]], header=True)),
            "selected": values(Csv([path, path], [0, 0.0], header=True, select_cols=[0, 2])),
            "excluded": values(Csv(path, ["", ""], exclude_cols=[1])),
            "required": outcome(lambda: values(Csv(path, [0, tf.string, 0.0], header=True))),
            "too few": outcome(lambda: values(Csv(path, ["", ""]))),
            "ignored": values(Csv(path, [0, "", tf.float32]).ignore_errors()),
            "by name": values(make(path, 3, label_name="price", num_epochs=2, shuffle=False)),
            "shuffled": values(make(wide, 5, shuffle_seed=3, **options).take(4)),
            "chosen": values(
                make(wide, 20, select_columns=["word", 0], num_epochs=1, shuffle=False, **options)
            ),
            "no label": outcome(lambda: make(path, 1, label_name="cost")),
            "no files": outcome(lambda: make(folder + "/none*", 1)),
        }


@same_as_tensorflow
def test_examples_are_parsed_alike_singly_and_in_batches(tf):
    def example(n):
        kinds = {
            "n": tf.train.Feature(int64_list=tf.train.Int64List(value=[n])),
            "some": tf.train.Feature(float_list=tf.train.FloatList(value=[0.5] * (n % 3))),
        }
        return tf.train.Example(features=tf.train.Features(feature=kinds)).SerializeToString()

    fixed = {"n": tf.io.FixedLenFeature([], tf.int64), "absent": tf.io.FixedLenFeature([2], tf.int64, [7, 8])}
    padded = {"some": tf.io.FixedLenSequenceFeature([], tf.float32, allow_missing=True)}
    varying = {"some": tf.io.VarLenFeature(tf.float32)}
    with tempfile.TemporaryDirectory() as folder:
        with tf.io.TFRecordWriter(folder + "/examples") as writer:
            for n in range(30):
                writer.write(example(n))
        records = tf.data.TFRecordDataset(folder + "/examples")
        batched = tf.data.experimental.make_batched_features_dataset(
            folder + "/*", 8, fixed, label_key="n", num_epochs=1, shuffle_seed=1
        )
        sparse = records.map(lambda r: tf.io.parse_single_example(r, varying)["some"]).batch(7)
        return [
            values(records.map(lambda r: tf.io.parse_single_example(r, fixed)).batch(7)),
            values(records.batch(2).map(lambda r: tf.io.parse_example(r, fixed))),
            values(records.map(lambda r: tf.io.parse_single_example(r, padded))),
            values(sparse.map(tf.sparse.to_dense)),
            values(batched),
        ]


SAVED_AS = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: BOM + text,
    "windows": lambda text: text.replace(b"\n", b"\r\n").replace(b"New\r\n", b"New\n"),
    "blank last line": lambda text: text + b"\n",
    "no last newline": lambda text: text.rstrip(),
    "excel": lambda text: BOM + SAVED_AS["windows"](text) + b"\r\n",
}


@pytest.mark.parametrize("chunk", [3, 1 << 18])
@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_files_read_alike_however_they_were_saved(tmp_path, monkeypatch, saved_as, chunk):
    monkeypatch.setattr("headrace.data.files._CHUNK", chunk)
    save, Csv = SAVED_AS[saved_as], tf.data.experimental.CsvDataset
    path = written(tmp_path, "table.csv", save(TABLE))
    assert values(Csv(path, [0, "", 0.0], header=True)) == ROWS
    assert values(Csv(written(tmp_path, "bare.csv", save(TABLE.split(b"\n", 1)[1])), [0, "", 0.0])) == ROWS
    (columns,) = values(tf.data.experimental.make_csv_dataset(path, 9, num_epochs=1, shuffle=False))
    assert list(zip(columns["id"], columns["city"], columns["price"])) == ROWS
    assert values(tf.data.TextLineDataset(written(tmp_path, "lines", save(b"a\n\nb\n")))) == [b"a", b"", b"b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'1,"a\nb"\n\n2,c\nx,d\n', r"bad\.csv, line 5: Field 0 is not a valid int32"),
        (b'1,5" disk\n2,c\n', "line 1: field 1 .* is malformed"),
        (b'1,a\n2,"never\n3,closed\n', "line 2: a quote opens here"),
        ("1,a\n".encode("utf-16"), "is UTF-16"),
    ],
)
def test_a_bad_csv_record_is_named(tmp_path, content, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        values(tf.data.experimental.CsvDataset(written(tmp_path, "bad.csv", content), [0, ""]))


def test_semicolons_are_not_read_as_one_column(tmp_path):
    with pytest.raises(ValueError, match="Pass field_delim=';'"):
        tf.data.experimental.make_csv_dataset(written(tmp_path, "a.csv", b"a;b\n1;2\n"), 1)


@pytest.mark.parametrize("damage", ["truncated", "data", "length"])
def test_a_damaged_record_comes_after_the_whole_ones(tmp_path, damage):
    good, bad = str(tmp_path / "good"), str(tmp_path / "bad")
    with tf.io.TFRecordWriter(good) as writer:
        for n in range(100):
            writer.write(b"%04d" % n)
    content = bytearray(Path(good).read_bytes())
    content[1400 + (1 if damage == "length" else 13)] ^= 1
    Path(bad).write_bytes(content[:1414] if damage == "truncated" else content)
    records = tf.data.TFRecordDataset([bad, good]).map(tf.strings.to_number).prefetch(2)
    iterator = records.as_numpy_iterator()
    assert [next(iterator) for _ in range(70)] == list(range(70))
    with pytest.raises(tf.errors.DataLossError, match=f"offset 1400 of {bad}"):
        next(iterator)
    assert values(records.ignore_errors()) == [*range(70), *range(100)]


def counted(passes, count=20):
    def numbers():
        passes.append(None)
        yield from range(count)

    return tf.data.Dataset.from_generator(numbers, output_signature=tf.TensorSpec((), tf.int64))


@pytest.mark.parametrize("in_file", [False, True])
def test_only_a_complete_pass_is_cached(tmp_path, in_file):
    passes = []
    cached = counted(passes).cache(str(tmp_path / "cache") if in_file else "")
    assert values(cached.take(3)) == [0, 1, 2]
    assert os.listdir(tmp_path) == []
    assert values(cached) == values(cached) == list(range(20))
    assert len(passes) == 2


def test_a_cache_is_complete_at_the_last_element_of_a_known_length():
    passes = []
    cached = counted(passes).apply(tf.data.experimental.assert_cardinality(20)).cache()
    assert values(cached.take(20).repeat(3)) == list(range(20)) * 3
    assert len(passes) == 1


def test_a_cache_of_other_elements_is_refused(tmp_path):
    values(tf.data.Dataset.range(3).cache(tmp_path / "cache"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="Delete it"):
        values(tf.data.Dataset.range(3).batch(2).cache(tmp_path / "cache"))


def test_save_and_load(tmp_path):
    folder = tmp_path / "layers=[64,32]"
    rows = tf.RaggedTensor.from_row_lengths([1, 2, 3], [2, 0, 1])
    halves = tf.cast([0.5, 1, 2], tf.bfloat16)
    dataset = tf.data.Dataset.from_tensor_slices(({"word": ["a", "", "c\0"], "rows": rows}, halves, None))
    dataset.save(folder, "GZIP")
    loaded = tf.data.Dataset.load(folder)
    assert (loaded.element_spec, len(loaded)) == (dataset.element_spec, 3)
    np.testing.assert_equal(values(loaded), values(dataset))

    tf.data.Dataset.range(7).save(folder, shard_func=lambda n: n % 2)
    by_shard = tf.data.Dataset.load(folder, reader_func=lambda shards: shards.flat_map(lambda shard: shard))
    assert values(by_shard) == [0, 2, 4, 6, 1, 3, 5]
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.data.Dataset.range(3).map(lambda n: n // (n - 2)).save(folder)
    assert sorted(values(tf.data.Dataset.load(folder))) == list(range(7))
    with pytest.raises(tf.errors.NotFoundError):
        tf.data.Dataset.load(tmp_path / "none")


def test_a_snapshot_serves_only_the_same_pipeline(tmp_path):
    source = written(tmp_path, "lines", b"1\n2\n")

    def pipeline(factor):
        numbers = (
            tf.data.Dataset.from_tensors(source).flat_map(tf.data.TextLineDataset).map(tf.strings.to_number)
        )
        return numbers.map(lambda n: n * factor).snapshot(tmp_path / "snapshots")

    assert values(pipeline(2.0)) == [2, 4]
    Path(source).write_text("5\n")
    assert values(pipeline(2.0)) == [2, 4]
    assert values(pipeline(3.0)) == [15]
