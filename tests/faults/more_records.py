"""Calls that have no op record, for the sweep of extreme arguments: text, composites, state and datasets."""

import numpy as np

from records import Record, args, fixed, floats, ints

WORDS = np.array([b"one two", "é 12".encode(), b"", b"-3.5e2", b"a,b"] * 2, object)
NUMERALS = np.array([b"12", b"-3", b"0", b"77"] * 3, object)
SPLITS, ROWS = fixed(np.int64([0, 2, 2, 5])), fixed(np.int64([0, 0, 2, 2, 2]))
PLACES, DENSE_SHAPE = fixed(np.int64([[0, 1], [1, 0], [2, 3]])), fixed(np.int64([3, 4]))
RECORDS = []


def add(name, *arguments):
    RECORDS.append(Record(name, [args(*arguments)]))


def add_call(name, call, *arguments):
    # Eagerly these check more, and earlier, than their graphs do. So does TensorFlow.
    is_stricter = name.startswith(("TensorArray", "sparse.", "decode_raw"))
    RECORDS.append(Record(name, [args(*arguments)], call=call, skip={"refusal": ""} if is_stricter else {}))


add("strings.substr", WORDS, np.int32(0), np.int32(2))
add("strings.substr", WORDS, 0, 2, None, "UTF8_CHAR")
add("strings.split", WORDS, " ", 2)
add("strings.ngrams", WORDS, 2, " ", "<", 1)
add("strings.to_hash_bucket_fast", WORDS, 7)
add("strings.to_number", NUMERALS)
add("strings.as_string", floats(9), 3, False, False, 8)
add("strings.reduce_join", WORDS.reshape(2, 5), 1)
add("strings.unsorted_segment_join", WORDS, ints(10, high=3), 3)
add("strings.unicode_encode", ints(2, 5, low=60, high=900), "UTF-8", "replace", 63)
add("strings.unicode_decode", WORDS, "UTF-8", "replace", 63)
add_call("decode_raw", lambda tf, x, size: tf.io.decode_raw(x, tf.int16, fixed_length=size), WORDS, 4)
add_call("decode_csv", lambda tf, x, at: tf.io.decode_csv(x, [0], select_cols=[at]), NUMERALS, 0)
add("ragged.range", np.int32([0, 2]), np.int32([3, 9]), np.int32([1, 2]))
add("ragged.segment_ids_to_row_splits", ROWS, 4)
add("ragged.row_splits_to_segment_ids", SPLITS)
add("RaggedTensor.from_value_rowids", floats(5), ROWS, 4)
add("RaggedTensor.from_tensor", floats(3, 4), np.int64([1, 0, 4]))
add("RaggedTensor.from_uniform_row_length", floats(6), 2)
add("math.bincount", ints(9), None, 3, 20)
add("sparse.bincount", ints(9), None, 0, 3, 20)


def add_ragged(name, call, *arguments):
    def on_ragged(tf, values, splits, *rest):
        return call(tf, tf.RaggedTensor.from_row_splits(values, splits), *rest)

    add_call(f"ragged {name}", on_ragged, floats(5), SPLITS, *arguments)


add_ragged("to_tensor", lambda tf, x, shape: x.to_tensor(shape=shape), [3, 4])
add_ragged("subscript", lambda tf, x, a, b, c: x[a:, :b:c], 1, 2, 1)
add_ragged("gather", lambda tf, x, at: tf.gather(x, at), np.int32([2, 0]))
add_ragged("sum", lambda tf, x, axis: tf.reduce_sum(x, axis), 1)
add_ragged("tile", lambda tf, x, times: tf.tile(x, times), [2, 2])
add_ragged("to_sparse", lambda tf, x: x.to_sparse())


def add_sparse(name, *arguments):
    def on_sparse(tf, places, values, shape, *rest):
        return getattr(tf.sparse, name)(tf.SparseTensor(places, values, shape), *rest)

    add_call(f"sparse.{name}", on_sparse, PLACES, floats(3), DENSE_SHAPE, *arguments)


add_sparse("to_dense")
add_sparse("reorder")
add_sparse("softmax")
add_sparse("reshape", [6, 2])
add_sparse("reduce_sum", 1)
add_sparse("transpose", [1, 0])
add_sparse("fill_empty_rows", 0.0)
add_sparse("slice", np.int64([1, 0]), np.int64([2, 3]))
add_sparse("sparse_dense_matmul", floats(4, 2))


def updated(method):
    def call(tf, updates, indices):
        with tf.init_scope():
            variable = tf.Variable(tf.ones([4, 2]))
        given = (indices[:, None], updates) if "nd" in method else (tf.IndexedSlices(updates, indices),)
        getattr(variable, method)(*given)
        return variable.read_value(), variable.sparse_read(indices)

    return call


for method in ("scatter_add", "scatter_update", "scatter_nd_sub"):
    add_call(method, updated(method), floats(2, 2), fixed(np.int32([3, 0])))


def tensor_array(tf, x, size, at, indices, grows):
    array = tf.TensorArray(tf.float32, size, grows, False, element_shape=[2]).unstack(x).write(at, x[0])
    return array.read(at), array.gather(indices), array.scatter(indices, x[:2]).stack()


for grows in (False, True):
    add_call(f"TensorArray {grows}", tensor_array, floats(3, 2), 3, np.int32(1), np.int32([2, 0]), grows)


def add_dataset(name, call, *arguments):
    def first_elements(tf, *given):
        with tf.init_scope():
            return list(call(tf.data.Dataset.range(9), *given).take(3))

    add_call(f"Dataset.{name}", first_elements, *arguments)


add_dataset("range", lambda data, *bounds: data.range(*bounds), 1, 9, 2)
add_dataset("batch", lambda data, size: data.batch(size), 2)
add_dataset("rebatch", lambda data, size: data.batch(3).rebatch(size), 2)
add_dataset("padded_batch", lambda data, size, to: data.batch(2).padded_batch(size, [to]), 2, 3)
add_dataset("shuffle", lambda data, size, seed: data.shuffle(size, seed), 4, 1)
add_dataset("repeat", lambda data, times, skipped: data.repeat(times).skip(skipped).take(times), 2, 3)
add_dataset("shard", lambda data, count, index: data.shard(count, index), 3, 1)
add_dataset("window", lambda data, *sizes: data.window(*sizes).flat_map(lambda each: each), 3, 2, 1)
add_dataset("interleave", lambda data, *sizes: data.interleave(data.range, *sizes), 2, 2, 2)
add_dataset("prefetch", lambda data, calls, size: data.map(lambda n: n + 1, calls).prefetch(size), 2, 2)
add_dataset("enumerate", lambda data, start: data.enumerate(start), 2)
