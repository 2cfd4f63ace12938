import numpy as np

from records import Record, args, fixed, floats, ints

KINDS = ("bfloat16", "complex64", "int64", "bool")
WORDS = np.array([[b"a", b"bc", b""], [b"d\0", b"e", b"fgh"]], object)


def i32(value):
    return fixed(np.int32(value))


def i64(value):
    return fixed(np.int64(value))


RECORDS = [
    Record(
        "concat",
        [
            args([floats(2, 3), floats(1, 3), floats(0, 3)], 0),
            args([floats(2, 1), floats(2, 3)], -1),
            args([floats(2, 1), floats(2, 3)], i32(1)),
            args([floats(2)], 0),
            args([WORDS, WORDS], 1),
        ],
        edges=[args([floats(2), [1, 2]], 0)],
        dtypes=KINDS,
        bad=[
            args([floats(2, 3), floats(2, 4)], 0),
            args([floats(2, 3), floats(3)], 0),
            args([floats(), floats()], 0),
            args([floats(2), floats(2)], 1),
            args([floats(2), ints(2)], 0),
        ],
    ),
    Record(
        "stack",
        [
            args([floats(2, 3), floats(2, 3)]),
            args([floats(2), floats(2), floats(2)], -1),
            args([floats()]),
            args([WORDS, WORDS], 1),
            args([i32(1), 2]),
            args([[1, 2], [3, 4]], 1),
        ],
        dtypes=KINDS,
        bad=[args([floats(2), floats(3)]), args([floats(2), floats(2)], 2), args([floats(2), ints(2)], 1)],
    ),
    Record(
        "unstack",
        [args(floats(2, 3)), args(floats(2, 3), 3, -1), args(WORDS[0], 3), args(floats(0, 2))],
        dtypes=KINDS,
        bad=[args(floats(2, 3), 3), args(floats(2), axis=1), args(floats())],
    ),
    Record(
        "split",
        [
            args(floats(4, 3), 2),
            args(floats(2, 5), [1, -1, 0, 2], -1),
            args(floats(2, 5), i64([2, 3]), i32(1), 2),
            args(floats(2), 1),
            args(WORDS, 3, 1),
        ],
        dtypes=KINDS,
        bad=[
            args(floats(3), 2),
            args(floats(3), [1, 1]),
            args(floats(3), [-1, -1]),
            args(floats(3), [4, -1]),
            args(floats(4), i32(2)),
            args(floats(4), 2, 1),
        ],
    ),
    Record(
        "tile",
        [
            args(floats(2, 3), [2, 1]),
            args(floats(2, 1), i64([3, 2])),
            args(floats(2), [0]),
            args(WORDS, [1, 2]),
        ],
        dtypes=KINDS,
        bad=[args(floats(2, 3), [2]), args(floats(2), i32([-1])), args(floats(2), 2)],
    ),
    Record(
        "repeat",
        [
            args(floats(2, 3), 2),
            args(floats(2, 3), 2, -1),
            args(floats(3, 2), [2, 0, 1], 0),
            args(floats(2, 4), i32([0, 3, 0, 1]), 1),
            args(floats(2, 3), i64([2]), 0),
            args(floats(), i32(3)),
            args(WORDS, [1, 2], 0),
        ],
        bad=[args(floats(2), [1, 2, 3], 0), args(floats(2), 2, 1)],
    ),
    Record(
        "pad",
        [
            args(floats(2, 3), [[1, 0], [2, 1]]),
            args(floats(2), i64([[1, 2]]), constant_values=1),
            args(floats(3, 4), [[2, 1], [0, 3]], "REFLECT"),
            args(floats(2, 3), i32([[2, 1], [3, 0]]), "symmetric"),
            args(floats(0, 2), [[1, 1], [0, 0]]),
            args(WORDS, [[1, 0], [0, 1]]),
            args(WORDS, [[1, 0], [0, 1]], constant_values="pad"),
        ],
        edges=[
            args(ints(2), [[1, 0]], constant_values=0.0),
            args([1, 2], [[1, 0]], "CONSTANT", fixed(floats())),
        ],
        dtypes=("float64", "int32", "complex64"),
        bad=[
            args(floats(2), [[-1, 0]]),
            args(floats(2, 2), [[1, 1]]),
            args(floats(2), [1, 1]),
            args(floats(2), [[2, 0]], "REFLECT"),
            args(floats(2), [[0, 3]], "SYMMETRIC"),
            args(floats(2), [[1, 1]], "WRAP"),
        ],
    ),
    Record(
        "reverse",
        [args(floats(2, 3), [-1]), args(floats(2, 3), i64([0, 1])), args(floats(2), []), args(WORDS, [0])],
        dtypes=KINDS,
        bad=[args(floats(2), 0), args(floats(2), [1]), args(floats(2, 2), [1, -1])],
    ),
    Record(
        "reverse_sequence",
        [args(floats(3, 4, 2), i32([4, 0, 2]), 1), args(floats(4, 2, 3), i64([3, 1, 4]), 0, 2)],
        bad=[
            args(floats(2, 3), i32([4, 1]), 1),
            args(floats(2, 3), i32([-1, 1]), 1),
            args(floats(2, 3), i32([1]), 1),
        ],
    ),
    Record(
        "roll",
        [
            args(floats(5), 2, 0),
            args(floats(3, 4), [-1, 6, 1], [0, -1, 1]),
            args(floats(3, 4), i64(-5), 1),
            args(floats(0, 2), 1, 0),
            args(WORDS, 1, 1),
        ],
        bad=[args(floats(3), 1, 1), args(floats(3), [1, 2], 0), args(floats(), 1, 0)],
    ),
    Record(
        "nn.space_to_depth",
        [args(floats(2, 4, 6, 3), 2)],
        bad=[args(floats(1, 3, 4, 1), 2), args(floats(4, 4, 1), 2), args(floats(1, 2, 2, 1), 1)],
    ),
    Record("nn.depth_to_space", [args(floats(2, 2, 3, 8), 2)], bad=[args(floats(1, 2, 2, 6), 2)]),
    Record(
        "space_to_batch",
        [args(floats(2, 3, 6, 2), [2, 3], [[1, 0], [0, 3]]), args(floats(1, 4), i32([2]), i32([[0, 0]]))],
        bad=[
            args(floats(1, 3), [2], [[0, 0]]),
            args(floats(1, 4), [0], [[0, 0]]),
            args(floats(4), [2], [[0, 0]]),
        ],
    ),
    Record(
        "batch_to_space",
        [args(floats(12, 2, 3, 2), [2, 3], [[1, 0], [0, 3]]), args(floats(4, 1, 1, 1), 2, [[0, 0], [0, 0]])],
        bad=[args(floats(3, 2), [2], [[0, 0]]), args(floats(2, 1), [2], [[2, 1]])],
    ),
    Record(
        "required_space_to_batch_paddings",
        [args(i32([5, 6]), [2, 3]), args([5, 6], [4, 4], [[1, 0], [2, 1]])],
        bad=[args([5, 6], [2])],
    ),
    Record(
        "dynamic_partition",
        [
            args(floats(4, 2), i32([0, 2, 0, 2]), 3),
            args(floats(2, 2), i32([[1, 0], [1, 1]]), 2),
            args(floats(2), i32(1), 2),
            args(WORDS, i32([1, 0]), 2),
        ],
        bad=[args(floats(2), i32([0, 2]), 2), args(floats(2), i32([0]), 2)],
    ),
    Record(
        "dynamic_stitch",
        [
            args([i32([3, 0]), i32(1), i32([[2]])], [floats(2, 2), floats(2), floats(1, 1, 2)]),
            args([[0, 2], [1]], [floats(2), floats(1)]),
            args([[1, 0]], [WORDS]),
        ],
        edges=[args([[0, 1], [1]], [floats(2), floats(1)])],
        bad=[args([i32([0, -1])], [floats(2)]), args([[0], [1]], [floats(1, 2), floats(1, 3)])],
    ),
]
