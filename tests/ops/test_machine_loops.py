"""The array kernels that run machine code, at sizes on both sides of where they start to."""

import numpy as np
import pytest

from oracle import outcome, same_as_tensorflow


@same_as_tensorflow
def test_long_random_streams(tf):
    tf.random.set_seed(2)
    generator = tf.random.Generator.from_state([-5, -1, 7], "philox")  # the counter carries, and wraps
    logits = np.float32([[0, -np.inf, 2, np.nan], [1, 1, 1, 1]])
    return {
        "uniform": [tf.random.uniform([n], seed=1) for n in (4092, 4096, 4101)],
        "wrapping": generator.uniform_full_int([4200], tf.uint32),
        "truncated": [tf.random.truncated_normal([5001], dtype=t, seed=1) for t in (tf.float32, tf.float64)],
        "shuffled": [tf.random.shuffle(tf.range(n), seed=1) for n in (1024, 1025, 5000)],
        "classes": [tf.random.categorical(logits, n, seed=1) for n in (1, 1, 0, 9)],
    }


@same_as_tensorflow
def test_many_strings(tf):
    generator = np.random.default_rng(0)
    strings = tf.constant(np.array([generator.bytes(n % 70) for n in range(2100)], object).reshape(-1, 2))
    return [
        (tf.strings.to_hash_bucket_fast(each, 2**62 + 1), tf.strings.length(each), tf.fingerprint(each))
        for each in (strings, strings[::-1, 1], strings[:9])
    ]


@same_as_tensorflow
def test_sequences(tf):
    generator = np.random.default_rng(0)
    said, true = generator.integers(0, 3, (2, 40, 9))
    words = np.array(["", "a", "b"])
    return {
        "numbers": tf.edit_distance(tf.sparse.from_dense(said), tf.sparse.from_dense(true), False),
        "words": tf.edit_distance(tf.sparse.from_dense(words[said]), tf.sparse.from_dense(words[true])),
        "fit": list(tf.nn.isotonic_regression(generator.normal(size=(5, 30)))),
    }


def test_a_real_transform_needs_some_points():
    import tensorflow as tf

    with pytest.raises(tf.errors.InvalidArgumentError, match="whole signal"):
        tf.signal.rfft(tf.ones(4), [0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tridiagonal_systems_with_many_right_hand_sides(dtype):
    import tensorflow as tf

    generator = np.random.default_rng(0)
    bands, rhs = generator.normal(size=(3, 40)).astype(dtype), generator.normal(size=(40, 131)).astype(dtype)
    dense = np.diag(bands[0, :-1], 1) + np.diag(bands[1]) + np.diag(bands[2, 1:], -1)
    np.testing.assert_allclose(dense @ tf.linalg.tridiagonal_solve(bands, rhs).numpy(), rhs, atol=1e-3)
    assert np.isnan(tf.linalg.tridiagonal_solve(bands * 0, rhs)).all()


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_large_matrices(dtype):
    import tensorflow as tf

    real, imaginary = np.random.default_rng(0).normal(size=(2, 2, 200, 200))
    x = real + 1j * imaginary if dtype is np.complex128 else real
    positive = x @ x.mT.conj() + np.eye(200)
    np.testing.assert_array_equal(tf.transpose(x, [2, 0, 1]), x.transpose(2, 0, 1))
    np.testing.assert_allclose(tf.linalg.inv(x), np.linalg.inv(x), atol=1e-8)
    np.testing.assert_allclose(tf.linalg.cholesky(np.tril(positive)), np.linalg.cholesky(positive), atol=1e-8)
    with pytest.raises(tf.errors.InvalidArgumentError, match="not invertible"):
        tf.linalg.inv(x * 0)
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.transpose(x, [0, 0, 1])


def _texts(count, alphabet=b"ab, \t\n\0\xff", longest=12):
    generator, letters = np.random.default_rng(count), np.frombuffer(alphabet, np.uint8)
    return np.array([generator.choice(letters, n % longest).tobytes() for n in range(count)], object)


def _parts(each):
    return each if isinstance(each, list) else [each.flat_values, each.nested_row_splits]


@same_as_tensorflow
def test_many_tokens(tf):
    answers = []
    for texts in _texts(5), _texts(100), np.array([b"", b"".join(_texts(200))], object):
        words = tf.strings.split(texts, ",")
        answers += [words, tf.strings.bytes_split(texts)]
        answers += [tf.strings.split(texts, *options) for options in ([], [", "], [",", 1], ["\0"])]
        for skips in True, False:
            answers.append(list(tf.raw_ops.StringSplit(input=texts, delimiter=", ", skip_empty=skips)))
        answers += [
            tf.strings.ngrams(words, 2),
            tf.strings.ngrams(words, [1, 3], "", ("<", "end")),
            tf.strings.ngrams(words, [6, 5], "--", "_", 1, preserve_short_sequences=True),
            tf.strings.ngrams(words, 4, preserve_short_sequences=True),
        ]
    return list(map(_parts, answers))


@same_as_tensorflow
def test_many_strings_compared_and_changed(tf):
    x, mixed = tf.constant(_texts(600, b"a\0", 4).reshape(20, 30)), _texts(300, bytes(range(256)))
    return {
        "equal": [x == "", tf.not_equal("a\0", x), x[::-1] == x, x != x[0], tf.transpose(x) == "aa"],
        "joined": [x + x[::-1], tf.strings.join(["<", tf.transpose(x), ""], ", "), x + x[0]],
        "case": [tf.strings.lower(mixed), tf.strings.upper(mixed.reshape(3, -1).T)],
        "unique": [list(tf.unique_with_counts(each)) for each in (x[0], tf.reshape(x, [-1]))],
    }


@same_as_tensorflow
def test_many_numbers(tf):
    whole = ["0", "-7", " 12", "2147483647", "-2147483648", "007"] * 20
    real = [*whole, "1.5", "-0.0", "1e-3", "2.5E+30", "1e39", "inf", ".5", "5.", "0.1234567890123456789"]
    answers = [tf.strings.to_number(whole, dtype) for dtype in (tf.int32, tf.int64)]
    answers += [tf.strings.to_number(real, dtype) for dtype in (tf.float32, tf.float64)]
    bad = [("", tf.float32), ("1x", tf.float32), ("1.5", tf.int32), ("2147483648", tf.int32)]
    return answers, [outcome(tf.strings.to_number, [*whole, text], dtype) for text, dtype in bad]


@same_as_tensorflow
def test_many_lookups(tf):
    words, numbers, answers = tf.strings.as_string(tf.range(300)), tf.range(-150, 150, dtype=tf.int64), []
    columns = [words, numbers * 2**40, tf.cast(numbers, tf.int32), tf.cast(numbers, tf.float32) / 3]
    for keys in words, numbers:
        for values in [*columns, tf.cast(numbers, tf.float64) / 3]:
            table = tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(keys[::2], values[::2]), values[1]
            )
            answers.append(table.lookup(tf.transpose(tf.reshape(keys, [20, 15]))))
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.bool, False)
    table.insert(words[:200], numbers[:200] % 3 == 0)
    return answers, table.lookup(words), table.lookup(words, dynamic_default_values=numbers % 2 == 0)


@same_as_tensorflow
def test_many_indices(tf):
    generator = np.random.default_rng(0)
    keys = generator.integers(-40, 40, 500)
    mask, ids = generator.random((3, 4, 5)) < 0.4, np.sort(generator.integers(1, 9, 50) * 2)
    answers = [list(tf.unique_with_counts(each)) for each in (keys << 56, keys.astype(np.int8), keys[:9])]
    answers += [tf.where(each) for each in (mask, mask.T, mask[:, :0], mask[0, 0])]
    sums = tf.raw_ops.SparseSegmentSum, tf.raw_ops.SparseSegmentMean, tf.raw_ops.SparseSegmentSqrtN
    for shape, dtype in ((7,), np.float32), ((7, 70), np.float32), ((7, 3, 43), np.float64):
        data = generator.random(shape).astype(dtype)
        answers += [op(data=data, indices=keys[:50] % 7, segment_ids=ids) for op in sums]
    for indices, segments in ([0, 7], [0, 1]), ([-1, 0], [0, 1]), ([0, 1, 2], [5, 6, 1]), ([0], [-1]):
        answers.append(outcome(lambda: sums[0](data=data, indices=indices, segment_ids=segments)))
    return answers


@same_as_tensorflow
def test_many_boxes(tf):
    generator = np.random.default_rng(0)
    boxes, scores = generator.random((400, 4), np.float32), generator.random(400, np.float32)
    boxes[::50, 2] = boxes[::50, 0]  # empty
    overlaps = (generator.random((400, 400), np.float32) ** 20).round(3)
    return [
        (
            tf.image.non_max_suppression(boxes, scores, limit, threshold, 0.1),
            tf.image.non_max_suppression_overlaps(overlaps, scores, limit, threshold),
        )
        for limit in (0, 16, 17, 1000)
        for threshold in (0.0, 0.4, 1.0)
    ]


@same_as_tensorflow
def test_many_coordinates(tf):
    tf.random.uniform([5000])  # which loads the compiler
    shape = [20, 30, 17]
    indices = np.argwhere(np.random.default_rng(0).random(shape) < 0.6)

    def dense(indices):
        return tf.sparse.to_dense(tf.SparseTensor(indices, tf.range(len(indices)), shape))

    wrong = [np.vstack([indices, last]) for last in ([19, 29, 17], [19, 31, -1], indices[0])]
    return dense(indices), [outcome(dense, each) for each in wrong]


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("target", [np.int32, np.int64])
def test_one_float_that_does_not_fit_saturates_wherever_it_is(source, target):
    import tensorflow as tf

    limits = np.iinfo(target)
    for value, wanted in (limits.max + 1, limits.max), (2 * limits.min, limits.min), (np.nan, 0):
        for place in 0, 40, 66:
            x = np.ones(67, source)
            x[place] = value
            assert tf.cast(x, target).numpy()[place] == wanted
