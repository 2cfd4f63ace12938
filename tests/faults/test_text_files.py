"""Text files as people save them read like clean ones, or get a message that names the cause."""

import os

import pytest
import tensorflow as tf

WORDS = ["the", "café", "new york"]
SAVED = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "blank last line": lambda text: f"{text}\n".encode(),
}
TABLE = "n,word\n" + "".join(f"{n},{word}\n" for n, word in enumerate(WORDS))
LIST = "\n".join(WORDS) + "\n"


def lines(path):
    return [line.decode() for line in tf.data.TextLineDataset(path).as_numpy_iterator()]


def vocabulary(path):
    source = tf.lookup.TextFileInitializer(path, tf.int64, tf.lookup.TextFileIndex.LINE_NUMBER, tf.string, -2)
    table = tf.lookup.StaticHashTable(source, "")
    return [word.decode() for word in table[tf.range(table.size())].numpy()]


def typed_csv(path):
    rows = tf.data.experimental.CsvDataset(path, [0, ""], header=True)
    return [word.decode() for _, word in rows.as_numpy_iterator()]


def inferred_csv(path):
    (batch,) = tf.data.experimental.make_csv_dataset(path, 9, num_epochs=1, shuffle=False)
    return [word.decode() for word in batch["word"].numpy()]


READERS = pytest.mark.parametrize(
    ("read", "text"), [(lines, LIST), (vocabulary, LIST), (typed_csv, TABLE), (inferred_csv, TABLE)]
)


def stored(folder, data):
    (folder / "file").write_bytes(data)
    return str(folder / "file")


@READERS
@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving(read, text, way, tmp_path):
    assert read(stored(tmp_path, SAVED[way](text))) == WORDS


@READERS
def test_utf16_is_named(read, text, tmp_path):
    with pytest.raises((tf.errors.InvalidArgumentError, ValueError), match="Save it as UTF-8"):
        read(stored(tmp_path, text.encode("utf-16")))


@READERS
def test_any_folder_name(read, text, tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9 [1,2] {x}%s")).mkdir()
    assert read(stored(folder, text.encode())) == WORDS


@pytest.mark.parametrize("read", [typed_csv, inferred_csv])
def test_csv_spaces_and_separators(read, tmp_path):
    assert read(stored(tmp_path, TABLE.replace("\n1", "\n  \n1").encode())) == WORDS
    with pytest.raises((tf.errors.InvalidArgumentError, ValueError), match="field_delim=';'"):
        read(stored(tmp_path, TABLE.replace(",", ";").encode()))


def test_blank_lines_after_a_vocabulary(tmp_path):
    assert vocabulary(stored(tmp_path, f"{LIST}\n\r\n\n".encode())) == WORDS
