"""tf.strings, and the encodings of tf.io, against TensorFlow."""

import functools
import gzip
import zlib

import numpy as np
import pytest

from modes import both_ways, eagerly
from oracle import assert_same, same_as_tensorflow

WORDS = [["  Hello, Wörld\t", ""], ["a b  c", "ßΣ😀x"]]
BROKEN = [b"a\xffb\xe2\x82c\xf0\x9f", b"\x01\xed\xa0\x80z", "é😀".encode(), b""]


def ragged(tf):
    return tf.RaggedTensor.from_row_lengths(["a b", "C", " é "], [2, 0, 1])


@same_as_tensorflow
def test_elementwise_functions(tf):
    s, run = tf.strings, functools.partial(both_ways, tf)
    calls = {
        "length": s.length,
        "characters": lambda x: s.length(x, "UTF8_CHAR"),
        "lower": s.lower,
        "upper": lambda x: s.upper(x, "utf-8"),
        "lower utf-8": lambda x: s.lower(x, "utf-8"),
        "strip": s.strip,
        "substr": lambda x: s.substr(x, 0, 2),
        "join": lambda x: s.join([x, "-", x], "+"),
        "murmur": lambda x: s.to_hash_bucket(x, 2**62),
        "farm": lambda x: s.to_hash_bucket_fast(x, 2**62),
        "sip": lambda x: s.to_hash_bucket_strong(x, 2**62, [1, 2**40]),
        "match": lambda x: s.regex_full_match(x, r"\pL.*"),
        "base64": lambda x: tf.io.decode_base64(tf.io.encode_base64(x)),
        "padded base64": lambda x: tf.io.encode_base64(x, True),
        "transcode": lambda x: s.unicode_transcode(x, "UTF-8", "UTF-16-BE"),
    }
    return {name: [run(call, x) for x in (WORDS, "Ab", ragged(tf))] for name, call in calls.items()}


@same_as_tensorflow
def test_substrings(tf):
    cases = [
        (-3, 2),
        (5, 1),
        (6, 1),
        (-6, 1),
        ([0, 1], [2, 3]),
        ([[0], [1]], [[2], [1]]),
        ([0, 1], 1),
    ]
    return [
        eagerly(tf.strings.substr, ["héll", "world"], *case, unit)
        for case in cases
        for unit in ("BYTE", "UTF8_CHAR")
    ]


@same_as_tensorflow
def test_joins(tf):
    s, cube = tf.strings, np.array(list("abcdefghijkl"), object).reshape(2, 3, 2)
    nested = tf.RaggedTensor.from_row_lengths(ragged(tf), [1, 2])
    return {
        "dense": [
            both_ways(tf, s.reduce_join, cube, axis, separator="-") for axis in (None, 0, -1, [0, 2], [2, 0])
        ],
        "kept": eagerly(s.reduce_join, cube, 1, True),
        "empty": eagerly(s.reduce_join, cube[:, :0], 1),
        "bad axis": eagerly(s.reduce_join, cube, 3),
        "ragged": [
            eagerly(s.reduce_join, x, axis, separator=",")
            for x in (ragged(tf), nested)
            for axis in (0, 1, -1, None)
        ],
        "segments": both_ways(tf, s.unsorted_segment_join, cube, [[2, 0, 2], [0, 0, 2]], 3, ":"),
        "bad segment": eagerly(s.unsorted_segment_join, ["a"], [1], 1),
        "mismatch": eagerly(s.join, [["a"], ["b", "c"]]),
        "rows of a tensor": eagerly(s.join, tf.constant(["a", "b"])),
        "format": [eagerly(s.format, "<{}>", x) for x in (tf.range(9), ragged(tf), nested, tf.constant(1.5))],
        "long ragged": eagerly(
            s.format, "{} {}", [tf.RaggedTensor.from_row_lengths(tf.range(9.0), [8, 1]), 2]
        ),
        "placeholders": eagerly(s.format, "{} {}", [1]),
    }


@same_as_tensorflow
def test_numbers(tf):
    s = tf.strings
    texts = [
        "1",
        " -2 ",
        "+3",
        "1.5e3",
        "1_0",
        "",
        "inf",
        "-Infinity",
        "nan",
        "0x1p3",
        "1e50",
        "3000000000",
        "1 2",
    ]
    options = [
        {},
        {"precision": 2},
        {"scientific": True},
        {"shortest": True},
        {"width": 7, "fill": "0"},
        {"fill": "x"},
    ]
    values = [[1.5, -1e-7, np.inf], [3, -40], [True], np.array([1 + 2j]), np.float16([0.1]), np.uint8([200])]
    return {
        "parsed": {
            f"{t} {d}": eagerly(s.to_number, t, d) for t in texts for d in ("float32", "int32", "int64")
        },
        "printed": {f"{x} {each}": eagerly(tf.as_string, x, **each) for x in values for each in options},
        "traced": both_ways(tf, s.to_number, [["1", "2"]]),
        "fingerprint": [
            eagerly(tf.fingerprint, x) for x in (WORDS, ["a", "b"], [["a"]], [[1, 2], [3, 4]], 1)
        ],
    }


@same_as_tensorflow
def test_regular_expressions(tf):
    texts = ["aab, é.b!\v  [x]\\", "", "b", "xay", b"\xff\xe2\x82 \xed\xa0\x80\xc0\x80!"]
    patterns = [
        "a",
        "a*",
        "",
        "^",
        "$",
        r"\b",
        "(a)(x)?",
        "[[:punct:]]",
        r"\s+",
        "[^a]",
        r"\.b",
        ".",
        "é",
        "(",
        "(?i)A",
    ]
    patterns += [r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']', "[a-b]+", "a|", "(?=a)"]
    patterns += [r"\W+", "([^ a-z]+)", "([.,!])", r"[^\s[:alpha:]]", r"[]a]", r"[^]a]", r"[^\w]+?"]
    replace = tf.strings.regex_replace
    return {
        "all": {
            f"{pattern} {rewrite} {everywhere}": eagerly(replace, texts, pattern, rewrite, everywhere)
            for pattern in patterns
            for rewrite, everywhere in [("", True), (r"-\\", True), (r"<\0>", True), ("-", False)]
        },
        "groups": both_ways(tf, replace, texts, tf.constant("(a)(x)?"), r"\2\1\1"),
        "match": both_ways(tf, tf.strings.regex_full_match, texts, tf.constant("x?a?.")),
    }


def test_a_limit_adds_no_empty_token_and_a_negative_length_takes_the_rest():
    import tensorflow as tf

    assert tf.strings.split(["ab"], maxsplit=1).to_list() == [[b"ab"]]
    assert [tf.strings.substr("abc", 1, -1, unit).numpy() for unit in ("BYTE", "UTF8_CHAR")] == [b"bc"] * 2


def test_a_rewrite_may_only_name_groups_that_exist():
    import tensorflow as tf

    with pytest.raises(tf.errors.InvalidArgumentError, match="group from 0 to 1"):
        tf.strings.regex_replace("a", "(a)", r"\2")


@same_as_tensorflow
def test_splitting(tf):
    s, lines = tf.strings, [" a  b c ", "", "x,,y,"]
    return {
        "ranks": [
            both_ways(tf, f, x, static=x is not lines)
            for f in (s.split, s.bytes_split)
            for x in ("a b", lines, WORDS, ragged(tf))
        ],
        "limits": {
            f"{sep} {n}": eagerly(s.split, lines[: 2 if sep is None else 3], sep, n)
            for sep in (None, ",", "  ")
            for n in (-1, 0, 1)
        },
        "unknown rank": eagerly(
            tf.function(lambda x: s.split(x), input_signature=[tf.TensorSpec(None, tf.string)]), lines
        ),
        "any of": eagerly(tf.raw_ops.StringSplit, input=lines, delimiter=", ", skip_empty=False),
    }


@same_as_tensorflow
def test_ngrams(tf):
    rows = tf.RaggedTensor.from_row_lengths(list("abcdef"), [4, 0, 2])
    inputs = [list("abc"), [list("abc"), list("def")], rows, tf.RaggedTensor.from_row_lengths(rows, [1, 2])]
    options = [
        {"ngram_width": 2},
        {"ngram_width": [1, 3], "separator": "|", "pad_values": ("<", ">")},
        {"ngram_width": 5, "pad_values": "_", "padding_width": 1, "preserve_short_sequences": True},
        {"ngram_width": 4},
        {"ngram_width": 0},
        {"ngram_width": 2, "padding_width": 1},
    ]
    found = [[eagerly(tf.strings.ngrams, x, **each) for x in inputs] for each in options]
    return found, [both_ways(tf, tf.strings.ngrams, x, 2) for x in inputs]


@same_as_tensorflow
def test_unicode(tf):
    s = tf.strings
    decoders = [
        s.unicode_decode,
        s.unicode_decode_with_offsets,
        s.unicode_split,
        s.unicode_split_with_offsets,
    ]
    codes = [[72, 0x1F600], [0x110000, 233]]
    return {
        "ranks": [
            both_ways(tf, f, x, "UTF-8") for f in decoders[1:3] for x in ("é😀", WORDS[1], WORDS, ragged(tf))
        ],
        "errors": [
            eagerly(f, BROKEN, "UTF-8", how) for f in decoders for how in ("replace", "ignore", "strict")
        ],
        "controls": eagerly(s.unicode_decode, BROKEN, "UTF-8", "replace", 63, True),
        "encodings": [
            eagerly(s.unicode_decode_with_offsets, text.encode(name), name)
            for text, name in [
                ("a😀é", "UTF-16-BE"),
                ("aé", "ISO-8859-1"),
                ("a日本", "Shift_JIS"),
                ("aé", "UTF-32-BE"),
            ]
        ],
        "unknown": eagerly(s.unicode_decode, "a", "nonsense"),
        "encode": [
            both_ways(tf, s.unicode_encode, x, "UTF-8")
            for x in (codes, codes[0], [codes], s.unicode_decode(WORDS, "UTF-8"))
        ],
        "bad codes": [eagerly(s.unicode_encode, codes, "UTF-32-BE", how) for how in ("replace", "strict")],
        "scripts": eagerly(s.unicode_script, [*range(0, 0x500, 7), 0x4E00, 0x3042, 0x10300, 0xD800, -1]),
    }


@same_as_tensorflow
def test_raw_bytes_and_tensors(tf):
    io, data = tf.io, [b"abcdefgh", b"\0\0\x80?1234"]
    arrays = [
        np.float32(1),
        np.int64([[1, -2]]),
        np.array([b"a", b""], object),
        np.zeros((0, 2)),
        np.array([True]),
    ]
    arrays += [np.float16([1, 2]), np.complex64([1j, 2]), np.uint16([7])]
    protos = [tf.make_tensor_proto(x) for x in arrays] + [tf.make_tensor_proto([1.5, 2], shape=[2, 2])]
    return {
        "raw": [
            eagerly(io.decode_raw, data, d, little)
            for d in ("uint8", "int16", "float32", "float64")
            for little in (True, False)
        ],
        "traced": [both_ways(tf, io.decode_raw, data, tf.int32, fixed_length=n) for n in (None, 4, 12)],
        "bad": [eagerly(io.decode_raw, x, tf.int16) for x in ("abc", ["ab", "abcd"], "")],
        "serialized": [io.serialize_tensor(x) for x in arrays],
        "parsed": [io.parse_tensor(io.serialize_tensor(x), tf.as_dtype(x.dtype)) for x in arrays],
        "unparsable": [
            eagerly(io.parse_tensor, x, tf.int32) for x in (io.serialize_tensor(1.0), "junk", ["a"])
        ],
        "protos": [proto.SerializeToString() for proto in protos],
        "arrays": [tf.make_ndarray(proto) for proto in protos],
        "base64": [eagerly(io.decode_base64, x) for x in ("YQ", "YQ==", "Y", "a+b/", "-_-_")],
        "compressed": [
            eagerly(io.decode_compressed, x, kind)
            for x, kind in [
                (gzip.compress(b"abc"), "GZIP"),
                (zlib.compress(b"abc"), "ZLIB"),
                (b"abc", "ZLIB"),
                (b"a", ""),
            ]
        ],
    }


@same_as_tensorflow
def test_csv(tf):
    decode, defaults = tf.io.decode_csv, [0, "none", 0.5]
    lines = [
        '1,"a,""b""",2e1',
        ",,",
        '" 4 ","",inf',
        "1,a",
        "1,a,2,3",
        "x,a,1",
        '1,a"b,1',
        '1,"a,1',
        "1.0,a,1",
        "",
        '1,"a\nb",1',
    ]
    return {
        "lines": {line: eagerly(decode, line, defaults) for line in lines},
        "batch": both_ways(tf, decode, [lines[:3]], defaults),
        "required": [
            eagerly(decode, x, [np.zeros(0, np.int64), tf.constant([], tf.float64)]) for x in ("1,2", "1,")
        ],
        "options": eagerly(decode, ['NA;"x;NA', "2;y;1"], defaults, ";", False, "NA"),
        "selected": [
            eagerly(decode, ["1,2,3,4", "5,6,7"], [0, 0], select_cols=c)
            for c in ([0, 2], [2, 0], [0, 3], [1])
        ],
        "bad defaults": eagerly(decode, "1", [[1, 2]]),
    }


def test_a_batch_of_csv_gives_what_its_lines_give_alone():
    import tensorflow as tf

    rng = np.random.default_rng(0)
    cells = [
        "",
        "0",
        "-0",
        "7",
        "-12",
        "2147483648",
        "1.5",
        "-.5",
        "5.",
        "1e3",
        "1E-3",
        "1e+22",
        "1e23",
        "1e",
        "-",
    ]
    cells += [
        "0.1234567890123456789",
        "9007199254740993",
        "99999999999999999999",
        " 3",
        "nan",
        "x",
        "NA",
        "1.2.3",
    ]
    cells += ['"4"', '"a,b"', '""', '"a""b"', '"a"b', 'a"', '"', "1,2", "3\r", *map(str, rng.normal(size=20))]
    options = [{}, {"na_value": "7"}, {"na_value": "NA", "use_quote_delim": False}, {"select_cols": [0, 1]}]
    for default in np.int32(5), np.int64(5), np.float32(5), np.float64(5), "five", np.zeros(0):
        for cell in cells:
            for each in options:
                alone = eagerly(tf.io.decode_csv, [f"1,{cell}", "2,3"], [0, default], **each)
                batch = eagerly(tf.io.decode_csv, [f"1,{cell}", "2,3"] * 5, [0, default], **each)
                expected = [np.tile(column, 5) for column in alone] if isinstance(alone, list) else alone
                assert_same(batch, expected, tolerance=0, where=f"{cell} {default!r} {each}")


def test_csv_from_windows_reads_like_clean_csv():
    import tensorflow as tf

    numbers, words = tf.io.decode_csv(["\ufeff1,a\r", '2,"b"\r\n'], [0, ""])
    assert (numbers.numpy().tolist(), words.numpy().tolist()) == ([1, 2], [b"a", b"b"])


@same_as_tensorflow
def test_mapping_a_dataset_gives_what_each_row_gives(tf):
    def clean(line):
        number, word = tf.io.decode_csv(line, [0, ""])
        word = tf.strings.join([tf.strings.substr(tf.strings.upper(word), 1, 2), tf.as_string(number), "!"])
        return tf.strings.reduce_join([word, word], separator="-"), tf.strings.to_hash_bucket_fast(word, 9)

    return list(tf.data.Dataset.from_tensor_slices([f"{n},w{n}x" for n in range(40)]).map(clean).batch(16))
