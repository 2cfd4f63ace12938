import numpy as np

from records import Record, args, bools, complexes, dtype, fixed, floats, ints

KINDS = ("bfloat16", "complex64", "int64", "uint8", "bool")
WORDS = np.array([[b"a", b"bc", b""], [b"d\0", b"e", b"fgh"]], object)


def i32(value):
    return fixed(np.int32(value))


def i64(value):
    return fixed(np.int64(value))


RECORDS = [
    Record("shape", [args(floats(2, 3)), args(floats()), args(WORDS, dtype("int64")), args([[1, 2]])]),
    Record("shape_n", [args([floats(2, 3), floats(0)])]),
    Record("size", [args(floats(2, 3)), args(floats(0, 3), dtype("int64")), args(floats())]),
    Record("rank", [args(floats(2, 3)), args(floats())]),
    Record(
        "reshape",
        [
            args(floats(2, 3), [3, -1]),
            args(floats(2, 3), i64([6, 1])),
            args(floats(1, 1), []),
            args(floats(0, 3), [-1, 2]),
            args(floats(0, 3), [0, -1]),
            args(WORDS, (-1,)),
        ],
        dtypes=KINDS,
        bad=[
            args(floats(6), [4, -1]),
            args(floats(6), [-1, -1]),
            args(floats(6), [-2, 3]),
            args(floats(6), [0, -1]),
            args(floats(6), i32([7])),
            args(floats(6), [[2, 3]]),
            args(floats(6), [None, 3]),
            args(floats(6), [2.0, 3.0]),
        ],
    ),
    Record(
        "transpose",
        [
            args(floats(2, 3, 4)),
            args(floats(2, 3, 4), [1, -1, 0]),
            args(floats(2, 3, 4), i64([2, 0, 1])),
            args(floats()),
            args(complexes(2, 3), conjugate=True),
            args(WORDS),
        ],
        dtypes=KINDS,
        bad=[args(floats(2, 3), [0]), args(floats(2, 3), [0, 2]), args(floats(2, 3), i32([0, 0]))],
    ),
    Record(
        "expand_dims",
        [args(floats(2, 3), 1), args(floats(), -1), args(floats(2), i32(0)), args(WORDS, [-1])],
        bad=[args(floats(2), 2), args(floats(2), None), args(floats(2), [0, 1])],
    ),
    Record(
        "squeeze",
        [args(floats(1, 3, 1)), args(floats(1, 3, 1), -1), args(floats(1, 1), [0, 1]), args(WORDS[:1, :1])],
        bad=[args(floats(2, 1), 0), args(floats(2, 1), 2)],
    ),
    Record(
        "broadcast_to",
        [
            args(floats(3, 1), [2, 3, 4]),
            args(floats(), i64([2])),
            args(floats(1), [0]),
            args(WORDS, [2, 2, 3]),
        ],
        dtypes=KINDS,
        bad=[args(floats(3), [2]), args(floats(1, 3), [3]), args(floats(1), [-1]), args(floats(3), i32([1]))],
    ),
    Record(
        "broadcast_dynamic_shape",
        [args(i32([2, 1]), i32([4, 1, 3])), args([1], [0, 0])],
        bad=[args(i32([2]), i32([3]))],
    ),
    Record(
        "raw_ops.BroadcastGradientArgs",
        [args(s0=i32([2, 1, 1]), s1=i32([4, 1, 3, 1])), args(s0=[1, 2], s1=[1, 2]), args(s0=[1], s1=[1, 1])],
        call=lambda tf, **inputs: list(tf.raw_ops.BroadcastGradientArgs(**inputs)),
    ),
    Record("identity", [args(floats(2)), args(WORDS), args([1, 2])], dtypes=KINDS),
    Record("identity_n", [args([floats(2), ints(3), floats()])]),
    Record("stop_gradient", [args(floats(2))], call=lambda tf, x: x * tf.stop_gradient(x), gradient=False),
    Record("stopped_gradient", [], edges=[args(floats(2))], call=lambda tf, x: x * tf.stop_gradient(x)),
    Record(
        "ensure_shape",
        [args(floats(2, 3), [None, 3]), args(floats(2), None)],
        bad=[args(floats(2, 3), [3, None]), args(floats(2), [])],
    ),
    Record(
        "math.invert_permutation",
        [args(i32([2, 0, 1])), args(i64([]))],
        bad=[args(i32([0, 0])), args(i32([1, 2])), args(i32([[0]]))],
    ),
    Record(
        "zeros",
        [
            args([2, 3]),
            args([], dtype("int64")),
            args(i32([2, 0]), dtype("bool")),
            args([2], dtype("string")),
        ],
        edges=[args(3)],
        bad=[args([-1, 3]), args(i32([2, -1])), args([None, 3])],
    ),
    Record("ones", [args((2, 3), dtype("complex64")), args(i64([2]), "bfloat16"), args([i32(2), 3])]),
    Record(
        "fill",
        [args([2, 3], floats()), args(i32([2]), 7), args([2], "a"), args([], floats())],
        dtypes=KINDS,
        bad=[args([2], floats(2)), args([-2], 1.0)],
    ),
    Record("zeros_like", [args(floats(2, 3)), args(ints(2), dtype("float64")), args(WORDS)], dtypes=KINDS),
    Record("ones_like", [args(floats(2, 3)), args(WORDS, dtype("int32")), args([1, 2])], dtypes=KINDS),
    Record(
        "range",
        [
            args(5),
            args(i32(7), 1, -2),
            args(0, 1, 0.1),
            args(i64(0), i64(500), i64(2**63 - 2)),
            args(i32(3), dtype=dtype("float64")),
            args(3, 3),
            args(0, i64(3), 0.5),
            args(4, dtype=dtype("float16")),
        ],
        bad=[
            args(0, 5, 0),
            args(5, 1),
            args(i32(0), 5, -1),
            args(3.5, dtype=dtype("int32")),
            args(i32([1, 2])),
        ],
    ),
    Record(
        "linspace",
        [
            args(floats(), floats(), 5),
            args(0, 10, 4),
            args(0.0, 1.0, 1),
            args(0.0, 1.0, 0),
            args(0.0, 1.0, i32(3)),
            args(floats(2, 1), floats(3), 4, axis=-1),
            args(floats(2), floats(2), 3, axis=1),
        ],
        bad=[args(0.0, 1.0, i32(-1)), args(0, 1.5, 3)],
    ),
    Record(
        "eye",
        [args(3), args(2, 4, dtype=dtype("int32")), args(3, 2, [2, 1]), args(i32(2), dtype=dtype("bool"))],
        bad=[args(i32(-1))],
    ),
    Record(
        "one_hot",
        [
            args(i32([[0, 2], [-1, 5]]), 3),
            args(i64([1, 0]), 3, 5, -5, axis=0),
            args(fixed(np.uint8([0, 44])), 301, dtype=dtype("int32")),
            args(i32(1), i32(2), "on", "off"),
            args(i32([[1, 0]]), 2, on_value=2, axis=1, dtype=dtype("float64")),
            args(i32([1]), 0),
        ],
        bad=[
            args(i32([0]), -1),
            args(i32([0]), 2, axis=2),
            args(i32([0]), 2, 5, 1.0),
            args(i32([0]), 2, dtype=dtype("bool")),
            args(floats(2), 2),
        ],
    ),
    Record(
        "meshgrid",
        [args(floats(2), floats(3), floats(4)), args(ints(2), ints(3), indexing="ij"), args(floats(2))],
        bad=[args(floats(2), indexing="yx"), args(floats(2), sparse=True)],
    ),
    Record(
        "sequence_mask",
        [
            args(i32([1, 3, 0])),
            args(i64([[1], [5]]), 3, dtype("float32")),
            args(i32([])),
            args(i32(2), i32(3)),
        ],
        bad=[args(i32([1]), [2, 3])],
    ),
    Record(
        "partly_known_shapes",
        [args(floats(2, 4, 3)), args(bools(1, 2, 3))],
        call=lambda tf, x: [
            tf.zeros([tf.shape(x)[0], 3]),
            tf.reshape(x, [tf.shape(x)[0], -1, 3]),
            tf.ones(tf.concat([tf.shape(x)[:-1], [5]], 0)),
            tf.fill(tf.stack([7, tf.shape(x)[1]]), 1),
            tf.tile(tf.ones([1, 2]), [tf.shape(x)[0], 2]),
            tf.pad(tf.ones([1, 2]), [[0, tf.shape(x)[0]], [1, 1]]),
        ],
    ),
]
