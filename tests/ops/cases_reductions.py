"""Reductions, norms, scans, segments, counts and sorting."""

import numpy as np

from records import COMPLEX, FLOATS, INTS, Record, args, bools, dtype, fixed, floats, ints, positive

nan, inf = np.nan, np.inf
EARLY = {"bad_traced": "we raise ValueError while tracing, and TensorFlow raises only when it runs"}
REAL = FLOATS + INTS + ("int8", "uint8")


def f(*values):
    return np.float32(values)


def ids(*values):
    return fixed(np.int32(values))


def over_axes(values=floats):
    return [
        args(values(2, 3)),
        args(values(2, 3, 2), 1),
        args(values(2, 3, 2), [0, -1], keepdims=True),
        args(values(3, 2), axis=0),
    ]


def reduction(name, values=floats, edges=(), **options):
    samples = [*over_axes(values), args(values(2, 3), fixed(np.int32(1)))]
    edges = [args(values(2, 3), []), args(values()), *edges]
    return Record(
        f"math.{name}", samples, edges=edges, bad=[args(values(2), 1), args(values(), 0)], **options
    )


def scan(name, **options):
    samples = [
        args(floats(5)),
        args(floats(2, 3), -1, exclusive=True),
        args(floats(3, 2), 0, reverse=True),
        args(floats(2, 3, 2), 1, exclusive=True, reverse=True),
    ]
    return Record(f"math.{name}", samples, bad=[args(floats(2), 1)], skip=EARLY, **options)


def unsorted(name, dtypes=FLOATS + INTS, edges=()):
    return Record(
        f"math.unsorted_segment_{name}",
        [args(floats(5, 2), ids(2, 0, -1, 2, 1), 3), args(floats(2, 2, 3), ids([0, 1], [1, 0]), 2)],
        dtypes=dtypes,
        edges=[args(floats(2), ids(0, 2), 4), *edges],
        bad=[args(floats(2), ids(0, 5), 3), args(floats(2), ids(0, 1), -3), args(floats(2), ids(0, 1, 1), 3)],
    )


def in_order(name, edges=()):
    return Record(
        f"math.segment_{name}",
        [args(floats(5, 2), ids(0, 0, 2, 2, 2)), args(floats(2), ids(1, 1))],
        dtypes=("float16", "float64", "int32"),
        edges=[args(floats(0, 2), ids()), *edges],
        bad=[args(floats(2), ids(1, 0)), args(floats(2), ids(0))],
        skip=EARLY,
    )


def raw_op(name, samples, **options):
    return Record(
        f"raw_ops.{name}",
        samples,
        call=lambda tf, **kw: tf.nest.flatten(getattr(tf.raw_ops, name)(**kw)),
        **options,
    )


EMPTY = [args(floats(0, 2), 0), args(floats(0, 2), 1)]
TIED = [args(f([1, 1, 0], [2, 3, 3]), 1), args(f(1, nan, 2))]
ZEROS = [args(f(4, 0, 5)), args(f(0, 3, 0))]
BEST = [args(floats(4, 3)), args(floats(2, 3, 4), -1, output_type=dtype("int32"))]
BEST_EDGES = [args(f(1, 0, 0, 1)), args(f(1, nan, 3, 0)), args(bools(5))]
ORDERS = [
    args(floats(6)),
    args(floats(3, 4, 2), 1, "DESCENDING"),
    args(floats(3, 2), axis=0),
    args(floats(2, 70)),
]
REPEATS = [args(f(1, 0, 1, 0, 2)), args(f(1, 0, 1, 0, 2), direction="DESCENDING"), args(floats(2, 0))]
WORDS = np.array([b"b", b"", b"b", b"a"], object)

RECORDS = [
    reduction("reduce_sum", dtypes=REAL + COMPLEX, edges=EMPTY),
    reduction("reduce_mean", dtypes=REAL + COMPLEX, edges=[*EMPTY, args(np.full(256, 3, np.uint8))]),
    reduction("reduce_prod", dtypes=FLOATS + INTS + COMPLEX, edges=EMPTY + ZEROS),
    reduction("reduce_max", dtypes=REAL, edges=[*EMPTY, *TIED, args(ints(0))]),
    reduction("reduce_min", dtypes=REAL, edges=[*EMPTY, *TIED, args(ints(0))]),
    reduction("reduce_all", bools, edges=[args(bools(0))]),
    reduction("reduce_any", bools, edges=[args(bools(0))]),
    reduction("reduce_euclidean_norm", dtypes=FLOATS + INTS, edges=[args(f(0, 0))]),
    reduction("reduce_logsumexp", dtypes=FLOATS, edges=[args(f(-inf, -inf)), args(f(1e4, 1e4, -inf))]),
    reduction("reduce_variance", dtypes=FLOATS + COMPLEX, edges=[args(f(10001, 10002, 10003))]),
    reduction("reduce_std", dtypes=FLOATS),
    Record(
        "math.count_nonzero",
        over_axes(lambda *shape: ints(*shape, high=2)),
        dtypes=("float32", "bool"),
        edges=[args(WORDS), args(f(nan, 0), dtype=dtype("float32"))],
    ),
    Record("math.zero_fraction", [args(ints(3, 4, high=2))], edges=[args(floats(0))]),
    Record(
        "argmax", BEST, dtypes=REAL, edges=BEST_EDGES, bad=[args(floats(0)), args(floats(2), 1)], skip=EARLY
    ),
    Record(
        "argmin", BEST, dtypes=REAL, edges=BEST_EDGES, bad=[args(floats(0)), args(floats(2), 1)], skip=EARLY
    ),
    Record(
        "norm",
        [args(floats(2, 3), ord, axis) for ord in ("euclidean", 1, inf) for axis in (None, 1, (1, 0))]
        + [args(floats(2, 3), 3, 0, keepdims=True), args(floats(2, 3, 2), "fro", [-2, -1])],
        dtypes=("float64", "complex64"),
        edges=[args(f(0, 0))],
        bad=[args(floats(2), "fro"), args(floats(2), -1), args(floats(2, 2), axis=(0, 0))],
    ),
    Record("linalg.normalize", [args(floats(2, 3)), args(floats(2, 3), 1, axis=1)]),
    Record(
        "math.l2_normalize",
        [args(floats(2, 3)), args(floats(2, 3), 1)],
        dtypes=COMPLEX,
        edges=[args(f(0, 0))],
    ),
    Record("linalg.global_norm", [args([floats(2, 3), None, floats(2)])], dtypes=FLOATS),
    scan("cumsum", dtypes=REAL + COMPLEX, edges=[args(floats(0), exclusive=True)]),
    scan("cumprod", dtypes=FLOATS + INTS),
    Record(
        "math.cumulative_logsumexp",
        [args(floats(5)), args(floats(2, 3, 2), 1, reverse=True)],
        dtypes=("float64",),
        edges=[
            args(floats(2, 3), -1, exclusive=True),
            args(floats(3), exclusive=True, reverse=True),
            args(f(1e3, 1e3)),
        ],
    ),
    unsorted("sum", FLOATS + INTS + COMPLEX, [args(floats(0, 2), ids(), 2)]),
    unsorted("prod", edges=[args(f(0, 2, 3, 0, 0, 4), ids(0, 0, 0, 1, 1, 1), 2)]),
    unsorted("max", edges=[args(f(1, 1, 0), ids(0, 0, 0), 1)]),
    unsorted("min"),
    unsorted("mean"),
    unsorted("sqrt_n", FLOATS),
    in_order("sum"),
    in_order("mean"),
    in_order("prod", [args(f(0, 2, 3), ids(0, 0, 0))]),
    in_order("max", [args(f(1, 1, 0), ids(0, 0, 0))]),
    in_order("min"),
    Record(
        "math.bincount",
        [
            args(ids(1, 1, 5)),
            args(ids(1, 1, 5), minlength=8, dtype=dtype("float32")),
            args(ids(1, 1, 5), floats(3), maxlength=3),
            args(ids([1, 1], [0, 3]), axis=-1),
            args(ids([1, 1], [0, 3]), binary_output=True),
        ],
        edges=[args(ids()), args(ids([1, 1], [0, 3]), fixed(floats(2, 2)), maxlength=3, axis=-1)],
        bad=[args(ids(1, -1)), args(ids(1), axis=2)],
    ),
    Record(
        "math.confusion_matrix",
        [
            args(ints(9, high=3), ints(9, high=3)),
            args(ints(5, 1, high=3), ints(5, high=3), 4, floats(5), dtype("float32")),
        ],
        bad=[args(ids(0, 3), ids(0, 1), 2), args(ids(0, 1), ids(0, -1))],
    ),
    Record("histogram_fixed_width", [args(floats(4, 5), [-2.0, 2.0], 5)], dtypes=("float64",)),
    Record("histogram_fixed_width_bins", [args(floats(4, 5), [-2.0, 2.0], 5)]),
    Record(
        "sort",
        ORDERS,
        dtypes=("float16", "int32", "uint8"),
        edges=REPEATS,
        bad=[args(floats(2), direction="up")],
    ),
    Record("argsort", ORDERS, dtypes=("float64", "int32"), edges=REPEATS),
    Record(
        "math.top_k",
        [args(floats(5)), args(floats(2, 3, 5), 3), args(floats(2, 80), 4, index_type=dtype("int64"))],
        dtypes=("float64", "int32"),
        edges=[args(f(1, 2, 2, 1), 3), args(floats(2, 3), 0), args(floats(0, 9), 2)],
        bad=[args(floats(3), 4), args(floats(3), -1), args(floats())],
    ),
    Record(
        "math.in_top_k",
        [args(ints(6, high=4), floats(6, 4), 2)],
        edges=[args(ids(0, 5, 0, 1), f([1, 1], [1, 2], [nan, 0], [1, 1]), 1)],
        bad=[args(ints(2), floats(3, 4), 1)],
        gradient=False,
    ),
    Record(
        "searchsorted",
        [args(np.sort(floats(2, 7)), floats(2, 5), side) for side in ("left", "right")]
        + [args(np.sort(positive(4)), positive(3), out_type=dtype("int64"))],
        dtypes=("int32", "float64"),
        edges=[args(f(1, 2, 2), f(2, nan, inf), side) for side in ("left", "right")],
        bad=[args(floats(2), floats(2), "middle"), args(floats(2, 3), floats(3, 3))],
        skip=EARLY,
    ),
    Record(
        "unique",
        [args(ints(9, high=4)), args(WORDS, out_idx=dtype("int64"))],
        dtypes=("float32", "bool"),
        edges=[args(f(nan, nan, 0, -0.0)), args(ints(0))],
        bad=[args(ints(2, 2))],
        gradient=False,
    ),
    Record("unique_with_counts", [args(ints(9, high=4))]),
    raw_op("UniqueV2", [args(x=ints(6, 2, high=2), axis=[0]), args(x=ints(2, 6, high=2), axis=[1])]),
    raw_op("UniqueWithCountsV2", [args(x=ints(6, 2, high=2), axis=[0])]),
    raw_op("Bucketize", [args(input=floats(2, 4), boundaries=[-1.0, 0.5, 1.0])], dtypes=INTS),
]
