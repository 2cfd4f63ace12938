"""Matrix products, einsum and the structure of matrices."""

import itertools

from records import COMPLEX, FLOATS, INTS, Record, args, bools, dtype, fixed, floats, ints

EARLY = {"bad_traced": "we raise ValueError while tracing, and TensorFlow raises only when it runs"}
SOME = ("float16", "float64", "int32", "complex64")
BANDS = [
    {"k": 1},
    {"k": -1},
    {"k": (-1, 1)},
    {"k": (-1, 2), "align": "LEFT_RIGHT"},
    {"k": (1, 2), "align": "LEFT_LEFT"},
]


def flagged(batch_a, batch_b, flag):
    return [
        args(
            floats(*batch_a, *((3, 2) if a else (2, 3))),
            floats(*batch_b, *((4, 3) if b else (3, 4))),
            **{f"{flag}_a": a, f"{flag}_b": b},
        )
        for a, b in itertools.product([False, True], repeat=2)
    ]


def packed(band):
    """The shape of those diagonals of a 3 x 4 matrix."""
    low, high = band["k"] if isinstance(band["k"], tuple) else (band["k"],) * 2
    length = min(3 + min(high, 0), 4 - max(low, 0))
    return (length,) if low == high else (high - low + 1, length)


def matmul(label, samples):
    return Record(
        label, samples, call=lambda tf, *xs, **flags: tf.matmul(*xs, **flags), dtypes=("complex64",)
    )


RECORDS = [
    Record(
        "matmul",
        [args(floats(2, 3), floats(3, 4)), args(floats(2, 2, 3), floats(2, 3, 4))],
        dtypes=FLOATS + INTS + COMPLEX,
        edges=[
            args(floats(2, 0), floats(0, 2)),
            args(floats(0, 2, 3), floats(3, 2)),
            args(
                ints(2, 3, high=99, dtype="int8"),
                ints(3, 2, high=99, dtype="int8"),
                output_type=dtype("int32"),
            ),
        ],
        bad=[
            args(floats(2, 3), floats(4, 2)),
            args(floats(3), floats(3)),
            args(floats(2, 2, 3), floats(3, 3, 2)),
            args(floats(2, 2), ints(2, 2)),
            args(floats(2, 2), floats(2, 2), transpose_a=True, adjoint_a=True),
        ],
    ),
    matmul("matmul.flags", flagged((), (), "transpose") + flagged((), (), "adjoint")),
    matmul("matmul.broadcast", flagged((2, 1), (3,), "transpose") + flagged((), (2,), "adjoint")),
    matmul("matmul.shared", flagged((2, 3), (), "adjoint")),
    Record("operator.matmul", [args(floats(2, 2), [[1, 2], [3, 4]])], call=lambda tf, a, b: b @ a @ b),
    Record(
        "linalg.matvec",
        [args(floats(2, 3), floats(3)), args(floats(2, 3, 4), floats(2, 3), transpose_a=True)],
    ),
    Record(
        "tensordot",
        [
            args(floats(2, 3, 4), floats(4, 2), 1),
            args(floats(2), floats(3), 0),
            args(floats(2, 3), floats(2, 3), 2),
            args(floats(2, 3, 4), floats(4, 5, 2), [[0, -1], [2, 0]]),
            args(floats(2, 3), floats(4, 2), (0, 1)),
        ],
        dtypes=SOME,
        bad=[
            args(floats(2, 3), floats(2, 3), 1),
            args(floats(2), floats(2), 3),
            args(floats(2), floats(2), [[0], []]),
        ],
    ),
    Record(
        "tensordot.tensor_axes",
        [args(floats(2, 3), floats(4, 2), fixed(ints(2, 1, high=1) + [[0], [1]]))],
        call=lambda tf, a, b, axes: tf.tensordot(a, b, tf.cast(axes, tf.int32)),
        skip={"compiled": "the shape depends on data", "compiled_gradient": "the shape depends on data"},
    ),
    Record(
        "einsum",
        [
            args("ij,jk->ik", floats(2, 3), floats(3, 4)),
            args("ji,kj", floats(3, 2), floats(4, 3)),
            args("bqhd,bkhd->bhqk", floats(2, 3, 2, 4), floats(2, 2, 2, 4)),
            args("abc,cde->abde", floats(2, 3, 4), floats(4, 2, 3)),
            args("i,j->ji", floats(2), floats(3)),
            args("i,i->", floats(3), floats(3)),
            args("ij,ij->ij", floats(2, 3), floats(2, 3)),
            args("ijk,jl->l", floats(2, 3, 2), floats(3, 2)),
            args(",i->i", floats(), floats(3)),
            args("ijk->ki", floats(2, 3, 4)),
        ],
        dtypes=SOME,
        edges=[args("ij,jk->ik", floats(2, 0), floats(0, 2))],
        bad=[
            args("ij,jk->ik", floats(2, 3), floats(4, 2)),
            args("ij->i", floats(2)),
            args("i->j", floats(2)),
            args("i->ii", floats(2)),
        ],
    ),
    Record(
        "einsum.general",
        [
            args("...ij,...jk->...ik", floats(2, 1, 2, 3), floats(3, 3, 2)),
            args("i...j,j", floats(2, 2, 3), floats(3)),
            args("ii", floats(3, 3)),
            args("iji->ij", floats(3, 2, 3)),
            args("...ii->...i", floats(2, 3, 3)),
            args("iij,jk->ik", floats(2, 2, 3), floats(3, 2)),
            args("ab,bc,cd,d->a", floats(2, 3), floats(3, 4), floats(4, 2), floats(2)),
            args("...i,ij,...j->...", floats(2, 3), floats(3, 4), floats(2, 4)),
        ],
        call=lambda tf, *arguments: tf.einsum(*arguments),
    ),
    Record(
        "raw_ops.Einsum",
        [args(floats(2, 3))],
        call=lambda tf, x: tf.raw_ops.Einsum(inputs=[x], equation="ij->iji"),
    ),
    Record("linalg.cross", [args(floats(2, 3), floats(2, 3))], dtypes=INTS, bad=[args(floats(3), floats(2))]),
    Record(
        "linalg.matrix_transpose",
        [args(floats(2, 3)), args(floats(2, 3, 4), conjugate=True)],
        dtypes=COMPLEX,
        bad=[args(floats(2))],
    ),
    Record("linalg.adjoint", [args(floats(2, 3, 4))], dtypes=COMPLEX),
    Record("linalg.trace", [args(floats(3, 3)), args(floats(2, 3, 4))], dtypes=SOME),
    Record(
        "linalg.diag",
        [args(floats(3)), args(floats(2, 2), k=1, padding_value=9)]
        + [args(floats(2, *packed(band)), num_rows=3, num_cols=4, **band) for band in BANDS],
        dtypes=("int32",),
        edges=[args(floats(0)), args(bools(2))],
        bad=[args(floats()), args(floats(3), num_rows=2)],
    ),
    Record(
        "linalg.diag_part",
        [args(floats(3, 3))] + [args(floats(2, 3, 4), padding_value=9, **band) for band in BANDS],
        dtypes=("int32",),
        edges=[args(floats(0, 0))],
        bad=[args(floats(3)), args(floats(2, 2), k=2)],
    ),
    Record(
        "linalg.set_diag",
        [args(floats(3, 3), floats(3))]
        + [args(floats(2, 3, 4), floats(2, *packed(band)), **band) for band in BANDS],
        bad=[args(floats(3, 3), floats(2))],
        skip=EARLY,
    ),
    Record(
        "linalg.band_part",
        [args(floats(2, 3, 4), lower, upper) for lower, upper in [(-1, 0), (0, -1), (1, 2)]],
        dtypes=(*SOME, "bool"),
        bad=[args(floats(3), 0, 0)],
        skip=EARLY,
    ),
    Record("linalg.tensor_diag", [args(floats(3)), args(floats(2, 3))], bad=[args(floats())]),
    Record(
        "linalg.tensor_diag_part", [args(floats(3, 3)), args(floats(2, 3, 2, 3))], bad=[args(floats(2, 3))]
    ),
]
