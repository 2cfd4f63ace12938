import numpy as np

from records import Record, args, fixed, floats, ints, positive

SPECIAL = ("bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "bessel_k0", "bessel_k1", "bessel_k0e")
SPECIAL += ("bessel_k1e", "dawsn", "expint", "fresnel_cos", "fresnel_sin", "spence")
ONES = [1, 1, 1, 1]
DRAWN = (fixed(np.int64([1, 4, 2])), fixed(positive(2, 2)), fixed(positive(3)))


def windows():
    return [
        args(floats(2, 5, 6, 2), floats(2, 3, 2), ONES, "SAME", "NHWC", ONES),
        args(floats(1, 7, 6, 2), floats(2, 2, 2), [1, 2, 3, 1], "VALID", "NHWC", [1, 2, 1, 1]),
        args(floats(1, 6, 5, 1), floats(3, 2, 1), [1, 2, 2, 1], "SAME", "NHWC", [1, 1, 2, 1]),
    ]


def sampled(**options):
    labels = fixed(np.int64([[1, 3], [0, 5]]))
    return args(floats(6, 4), floats(6), labels, floats(2, 4), 3, 6, 2, sampled_values=DRAWN, **options)


def fused(name):
    def call(tf, x, scale, offset, mean, variance, **attrs):
        op = getattr(tf.raw_ops, name)
        return list(op(x=x, scale=scale, offset=offset, mean=mean, variance=variance, **attrs)[:3])

    statistics = fixed(floats(3)), fixed(positive(3))
    samples = [
        args(floats(2, 2, 4, 3), floats(3), floats(3), *statistics),
        args(floats(2, 2, 4, 3), floats(3), floats(3), *statistics, exponential_avg_factor=0.25),
        args(floats(2, 3, 2, 4), floats(3), floats(3), *statistics, is_training=False, data_format="NCHW"),
    ]
    bad = [args(floats(2, 2, 4, 3), floats(2), floats(3), *statistics)]
    return Record(name, samples, call, bad=bad, tolerance=1e-4, skip={"finite_differences": "float32 only"})


def fused_gradient(tf, cotangent, x, scale, mean, variance, **attrs):
    spaces = {"reserve_space_1": mean, "reserve_space_2": variance, "reserve_space_3": 0.0}
    return list(
        tf.raw_ops.FusedBatchNormGradV3(y_backprop=cotangent, x=x, scale=scale, **spaces, **attrs)[:3]
    )


def edit_distance(tf, hypothesis, truth, **options):
    return tf.edit_distance(tf.sparse.from_dense(hypothesis), tf.sparse.from_dense(truth), **options)


RECORDS = [
    *(Record(f"math.special.{name}", [args(positive(2, 3))], dtypes=["float64"]) for name in SPECIAL),
    Record("math.sobol_sample", [args(3, 5), args(9, 4, 70)], bad=[args(0, 2)]),
    Record(
        "unravel_index",
        [args(ints(4, high=24), np.int32([2, 3, 4])), args(np.int64(5), np.int64([3, 2]))],
        bad=[args(np.int32([6]), np.int32([2, 3])), args(np.int32([0]), np.int32([2, 0]))],
        tolerance=0,
    ),
    Record("guarantee_const", [args(floats(2))], gradient=False),
    Record(
        "edit_distance",
        [
            args(ints(4, 9, high=4), ints(4, 7, high=4)),
            args(ints(2, 3, 2, high=2), ints(3, 2, 2, high=2)),
            args(ints(3, 5, high=3), ints(3, 2, high=2), normalize=False),
        ],
        edit_distance,
    ),
    Record(
        "nn.dilation2d",
        windows(),
        dtypes=["float64", "int32"],
        bad=[args(floats(1, 4, 4, 2), floats(2, 2, 3), ONES, "SAME", "NHWC", ONES)],
    ),
    Record("nn.erosion2d", windows()),
    Record("nn.sampled_softmax_loss", [sampled(), sampled(remove_accidental_hits=False)]),
    Record("nn.nce_loss", [sampled(), sampled(remove_accidental_hits=True)]),
    Record("nn.all_candidate_sampler", [args(ints(2, 1, high=3, dtype="int64"), 1, 3, True)]),
    Record("nn.compute_accidental_hits", [args(np.int64([[1, 2], [0, 4], [3, 3]]), np.int64([4, 1, 2]), 2)]),
    Record("nn.collapse_repeated", [args(ints(3, 7, low=1, high=3), np.int32([7, 4, 0]))]),
    Record("nn.ctc_unique_labels", [args(ints(3, 6, high=4))]),
    Record(
        "nn.isotonic_regression",
        [args(floats(3, 7)), args(floats(5, 2), decreasing=False, axis=0), args(np.int32([[3, 1, 2]]))],
        lambda tf, x, **options: list(tf.nn.isotonic_regression(x, **options)),
        dtypes=["float64"],
    ),
    Record(
        "nn.batch_norm_with_global_normalization",
        [
            args(floats(2, 3), floats(3), positive(3), floats(3), floats(3), 0.01, flag)
            for flag in (True, False)
        ],
    ),
    *(fused(name) for name in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")),
    Record(
        "FusedBatchNormGradV3",
        [
            args(floats(2, 2, 2, 3), floats(2, 2, 2, 3), floats(3), floats(3), positive(3), is_training=flag)
            for flag in (True, False)
        ],
        fused_gradient,
        gradient=False,
    ),
]
