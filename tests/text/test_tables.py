"""tf.lookup."""

import tempfile
from pathlib import Path

from modes import both_ways, eagerly
from oracle import same_as_tensorflow


def pairs(tf, keys=("a", "b"), values=(0, 1)):
    return tf.lookup.KeyValueTensorInitializer(list(keys), list(values), value_dtype=tf.int64)


def entries(table):
    return sorted(zip(*(part.numpy().tolist() for part in table.export())))


@same_as_tensorflow
def test_static_tables(tf):
    table = tf.lookup.StaticHashTable(pairs(tf), -1)
    keys = [tf.constant("b"), tf.constant([["a", "z"]]), tf.RaggedTensor.from_row_lengths(["b", "q"], [0, 2])]
    keys.append(tf.SparseTensor([[1]], ["a"], [3]))
    vocabulary = tf.lookup.StaticVocabularyTable(pairs(tf), 5)
    numbers = tf.lookup.StaticVocabularyTable(pairs(tf, tf.constant([10, 20], tf.int64)), 100, tf.int32)
    return {
        "found": [
            both_ways(tf, each.lookup, x, static=x is not keys[3])
            for each in (table, vocabulary)
            for x in keys
        ],
        "facts": [
            table.size(),
            vocabulary.size(),
            entries(table),
            table.default_value,
            table[keys[0]],
            table.key_dtype,
        ],
        "integers": numbers.lookup(tf.constant([20, 7])),
        "only buckets": tf.lookup.StaticVocabularyTable(None, 7).lookup(keys[1]),
        "wrong keys": eagerly(table.lookup, tf.constant([1])),
        "twice": [
            eagerly(lambda: tf.lookup.StaticHashTable(pairs(tf, "aa", v), -1).size())
            for v in ([1, 1], [1, 2])
        ],
        "lengths differ": eagerly(tf.lookup.StaticHashTable, pairs(tf, "abc"), -1),
        "no buckets": eagerly(tf.lookup.StaticVocabularyTable, pairs(tf), 0),
        "made while tracing": tf.function(lambda x: tf.lookup.StaticHashTable(pairs(tf), -1).lookup(x))(
            keys[1]
        ),
        "in a dataset": list(
            tf.data.Dataset.from_tensor_slices(list("abz" * 9)).map(vocabulary.lookup).batch(20)
        ),
    }


@same_as_tensorflow
def test_mutable_tables(tf):
    kinds = tf.lookup.experimental
    counts, vectors = (
        kinds.MutableHashTable(tf.string, tf.int64, 0),
        kinds.MutableHashTable(tf.int64, tf.float32, [0.0, 9.0]),
    )
    dense = kinds.DenseHashTable(tf.int64, tf.int64, -1, empty_key=0, deleted_key=-1)

    @tf.function
    def count(words):
        counts.insert(words, counts.lookup(words) + 1)
        return counts.lookup(words) * 2, counts.size()

    seen = [count(tf.constant(words)) for words in (["a", "b"], ["b", "c"], ["b"])]
    counts.remove(tf.constant(["a", "q"]))
    vectors.insert([1, 2], [[1.0, 2.0], [3.0, 4.0]])
    dense.insert_or_assign([1, 2], [5, 6])
    dense.erase(tf.constant([1], tf.int64))
    return {
        "counts": [seen, entries(counts), counts.lookup(["b", "z"], tf.constant([7, 8], tf.int64))],
        "vectors": [
            both_ways(tf, vectors.lookup, tf.constant([[2, 3]], tf.int64), static=False),
            entries(vectors),
        ],
        "dense": [dense.lookup([1, 2]), dense.size(), eagerly(dense.insert, [0], [1])],
        "wrong shape": eagerly(vectors.insert, [1], [1.0]),
    }


def from_file(tf, text, *args, **kwargs):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "words")
        path.write_bytes(text.encode())
        initializer = tf.lookup.TextFileInitializer(str(path), *args, **kwargs)
        return entries(tf.lookup.StaticHashTable(initializer, "" if args[2] == tf.string else -1))


@same_as_tensorflow
def test_tables_from_files(tf):
    line, number = (
        (tf.string, tf.lookup.TextFileIndex.WHOLE_LINE),
        (tf.int64, tf.lookup.TextFileIndex.LINE_NUMBER),
    )
    return [
        eagerly(from_file, tf, "a b\r\nc\n", *line, *number, value_index_offset=2),
        eagerly(from_file, tf, "a\nb\nc", *number, *line, vocab_size=2),
        eagerly(from_file, tf, "a,1.5\nb,2\n", tf.string, 0, tf.float32, 1, delimiter=","),
        eagerly(from_file, tf, "a\t1\n", tf.string, 0, tf.int64, 1, value_index_offset=2),
        eagerly(from_file, tf, "a\t1\n", tf.string, 0, tf.int32, 1, value_index_offset=2),
        eagerly(from_file, tf, "a\n", *line, *number, vocab_size=2),
        eagerly(from_file, tf, "a\n\nb\n", *line, *number),
        eagerly(from_file, tf, "a\na\n", *line, *number),
        eagerly(from_file, tf, "a\tx\n", tf.string, 0, tf.int64, 1),
        eagerly(from_file, tf, "a\n", tf.string, 0, tf.int64, 1),
        eagerly(from_file, tf, "a\n", *line, tf.string, -1),
    ]


def test_a_vocabulary_from_windows_reads_like_a_clean_one():
    import tensorflow as tf

    assert from_file(tf, "\ufeffa\r\nb\r\n\r\n", tf.string, -2, tf.int64, -1) == [(b"a", 0), (b"b", 1)]
