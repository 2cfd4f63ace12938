import numpy as np

from records import Record, args, bools, fixed, floats, ints, raw

KINDS = ("bfloat16", "complex64", "int64", "bool")
WORDS = np.array([[b"a", b"bc", b""], [b"d\0", b"e", b"fgh"]], object)
S = np.s_


def i32(value):
    return fixed(np.int32(value))


def i64(value):
    return fixed(np.int64(value))


def combining(name, dtypes):
    return Record(
        f"tensor_scatter_nd_{name}",
        [
            args(floats(4, 2), i32([[3], [0], [3]]), floats(3, 2)),
            args(floats(2, 3), i64([[[1, 2]], [[0, 1]]]), floats(2, 1)),
            args(floats(3), i32(np.zeros((0, 1))), floats(0)),
        ],
        dtypes=dtypes,
        edges=[
            args(np.float32([1, 2]), i32([[0], [0], [1]]), np.float32([1, 1, 2])),
            args(floats(2), i32([[2], [1], [-1]]), fixed(floats(3)), "IGNORE"),
        ],
        bad=[args(floats(2), i32([[2]]), floats(1)), args(floats(2), i32([[0]]), floats(2))],
    )


RECORDS = [
    Record(
        "slice",
        [
            args(floats(3, 4), [1, 0], [2, -1]),
            args(floats(3, 4), i64([1, 2]), [1, 2]),
            args(floats(3), i32([3]), i32([0])),
            args(floats(3, 4), [i32(1), 1], [2, -1]),
            args(WORDS, [0, 1], [-1, 1]),
        ],
        dtypes=KINDS,
        bad=[
            args(floats(3), [2], [2]),
            args(floats(3), i32([-1]), [1]),
            args(floats(3), [0], [-2]),
            args(floats(3, 2), [0], [1]),
        ],
    ),
    Record(
        "strided_slice",
        [
            args(floats(4, 5), [1, -1], [3, 0], [1, -2]),
            args(floats(4, 5), i64([1]), i64([9])),
            args(floats(2, 3, 4), [0, 0, 1], [0, 0, 2], [1, 1, 1], 0, 0, 2, 1, 4),
            args(floats(4), [2], [1], [-1], begin_mask=1, end_mask=1),
        ],
        dtypes=KINDS,
        bad=[args(floats(4), [0], [1], [0]), args(floats(4), [0, 0], [1], [1]), args(floats(4), 0, 1, 1)],
    ),
    Record(
        "getitem",
        [
            args(floats(3, 4), 1),
            args(floats(3, 4), S[-1, -4]),
            args(floats(3, 4), S[::-1, 5:0:-2]),
            args(floats(3, 4), S[-9::-1, 2:1]),
            args(floats(2, 3, 4), S[None, ..., 1, None]),
            args(floats(3, 4), S[: 2**40]),
            args(floats(), None),
            args(floats(3, 4), ()),
            args(floats(3, 4), [1, 2]),
            args(floats(3, 4), i32(-1)),
            args(floats(3, 4), (S[1:], i64(2))),
            args(floats(3, 4), np.int64(1)),
            args(floats(3, 4), fixed(np.array([True, False, True]))),
            args(floats(3, 4), raw(np.array([True, False, True]))),
            args(WORDS, S[1, 0]),
            args(WORDS, S[:, 1:]),
        ],
        call=lambda tf, x, index: x[index],
        bad=[
            args(floats(3), 3),
            args(floats(3), i32(-4)),
            args(floats(3), S[0, 0]),
            args(floats(3), [0, 2]),
            args(floats(3), S[::0]),
            args(floats(3), S[..., ...]),
            args(floats(3), 1.0),
            args(floats(3), "a"),
            args(floats(3), i32([0, 1])),
            args(floats(3), True),
        ],
    ),
    Record(
        "slice_by_tensors",
        [args(floats(5, 3), i32(1), i32(2)), args(floats(5, 3), i64(-1), i64(-2))],
        call=lambda tf, x, i, k: [x[i : i + 2], x[::k, 1], x[:i, None], x[i, ::k]],
    ),
    Record(
        "raw_ops.TensorStridedSliceUpdate",
        [args(floats(4, 3), floats(2, 3))],
        call=lambda tf, x, value: tf.raw_ops.TensorStridedSliceUpdate(
            input=x, begin=[3], end=[0], strides=[-2], value=value
        ),
        bad=[args(floats(4, 3), floats(3, 3))],
        skip={"bad": "TensorFlow calls a value of the wrong shape unimplemented", "bad_traced": "likewise"},
    ),
    Record(
        "gather",
        [
            args(floats(4, 3), i32([3, 0, 3])),
            args(floats(4, 3), i64([[1], [2]])),
            args(floats(4), 2),
            args(floats(2, 4, 3), i32([[1, 1], [0, 3]]), axis=1),
            args(floats(2, 3), [2, 0], axis=-1),
            args(floats(2, 3), i32(1), axis=i32(1)),
            args(floats(2, 4, 3), i32([[1, 1, 2], [0, 3, 1]]), batch_dims=1),
            args(floats(2, 3, 4, 2), i32([[1], [3]]), axis=2, batch_dims=1),
            args(floats(2, 3), i32([[1, 2], [0, 0]]), axis=1, batch_dims=-1),
            args(floats(0, 3), i32([])),
            args(WORDS, [1, 1], axis=1),
            args(WORDS[0], 1),
        ],
        dtypes=KINDS,
        bad=[
            args(floats(4), i32([4])),
            args(floats(4), i32([-1])),
            args(floats(4), i32([0] * 40 + [4])),
            args(floats(0, 3), i32([0])),
            args(floats(4), i32([0]), axis=1),
            args(floats(4), floats(1)),
            args(floats(2, 3), i32([[0], [0], [0]]), batch_dims=1),
        ],
    ),
    Record(
        "gather_nd",
        [
            args(floats(3, 4), i32([[2, 1], [0, 3], [2, 1]])),
            args(floats(3, 4), i64([[1], [1]])),
            args(floats(3, 4, 2), i32([[[1, 0]], [[2, 3]]])),
            args(floats(3, 4), [1, 2]),
            args(floats(2, 3, 4), i32([[[2], [0]], [[1], [1]]]), 1),
            args(floats(2, 3, 4), ints(2, 3, 1, high=4, dtype="int64"), 2),
            args(WORDS, [[1, 0]]),
        ],
        dtypes=KINDS,
        edges=[args(fixed(floats(3, 2)), i32([[3], [1], [-1]]), bad_indices_policy="IGNORE")],
        bad=[args(floats(3), i32([[3]])), args(floats(3, 2), i32([[0, -1]])), args(floats(3), i32([[0, 0]]))],
    ),
    Record(
        "boolean_mask",
        [
            args(floats(4, 2), bools(4)),
            args(floats(2, 3, 2), bools(2, 3)),
            args(floats(2, 3, 2), [True, False, True], 1),
            args(floats(2), [False, False]),
            args(WORDS, bools(2, 3)),
        ],
        bad=[args(floats(3), bools(5)), args(floats(3), True), args(floats(2, 3), bools(3, 2))],
    ),
    Record(
        "where",
        [
            args(bools(3, 4)),
            args(fixed(np.float32([0, np.nan, 2]))),
            args(bools(2, 1), floats(3), floats()),
            args(bools(3), 1, floats(3)),
            args(bools(3), WORDS, "no"),
        ],
        bad=[args(bools(2), floats(2)), args(bools(2), floats(3), floats(3))],
    ),
    Record(
        "scatter_nd",
        [
            args(i32([[3], [0], [3]]), floats(3, 2), [4, 2]),
            args(i64([[[1, 2]], [[0, 0]]]), floats(2, 1), i64([2, 3])),
        ],
        dtypes=("float16", "complex64", "int64"),
        edges=[args([[0], [0]], WORDS, [2, 3]), args([[0], [0]], [True, False], [2])],
        bad=[
            args(i32([[4]]), floats(1), [4]),
            args(i32([[-1]]), floats(1), [4]),
            args([[0]], floats(2), [4]),
        ],
    ),
    Record(
        "tensor_scatter_nd_update",
        [
            args(floats(4, 2), i32([[3], [0]]), floats(2, 2)),
            args(floats(2, 3), i64([[1, 2]]), floats(1)),
            args(WORDS, [[0, 1]], ["new"]),
        ],
        dtypes=KINDS,
        edges=[args(floats(2), i32([[1], [1]]), floats(2))],
        bad=[args(floats(4), i32([[10**9]]), floats(1)), args(floats(4, 2), i32([[0]]), floats(1, 3))],
    ),
    combining("add", ("float16", "complex64", "int32")),
    combining("sub", ("float64", "uint8")),
    combining("max", ("float64", "int32")),
    combining("min", ("float64", "int32")),
]
