import numpy as np

from records import FLOATS, Record, args, fixed, floats, ints, positive

SEED = fixed(np.int32([3, 7]))

RECORDS = [
    Record(
        "nn.moments",
        [args(floats(4, 3), [0]), args(floats(2, 3, 4), [0, -1], keepdims=True), args(floats(2, 3), 1)],
        dtypes=FLOATS,
        edges=[args(np.float32([4096, 4097, 4098, 4099]), [0]), args(np.ones(3, "float32"), [0])],
        bad=[args(floats(2, 3), [2])],
    ),
    Record(
        "nn.weighted_moments",
        [args(floats(4, 3), [0], positive(4, 1)), args(floats(2, 3), [0, 1], positive(3), keepdims=True)],
        dtypes=["float16", "float64"],
        edges=[args(floats(3), [0], fixed(np.zeros(3, "float32")))],
    ),
    Record(
        "nn.sufficient_statistics",
        [args(floats(2, 3, 4), [0, -1]), args(floats(4, 3), [0], floats(3), keepdims=True)],
    ),
    Record(
        "nn.normalize_moments",
        [args(positive(), floats(3), positive(3), None), args(positive(), floats(3), positive(3), floats(3))],
    ),
    Record(
        "nn.batch_normalization",
        [
            args(floats(4, 3), floats(3), positive(3), floats(3), floats(3), 1e-3),
            args(floats(4, 3), floats(4, 1), positive(4, 1), None, None, 1e-3),
        ],
        dtypes=["float64"],
        edges=[args(floats(4, 3, dtype="float16"), floats(3), positive(3), floats(3), None, 1e-3)],
    ),
    Record(
        "nn.local_response_normalization",
        [args(floats(2, 2, 3, 4)), args(floats(1, 2, 2, 7), 2, 2.0, 0.25, 0.75)],
        bad=[args(floats(2, 3, 4))],
    ),
    Record(
        "nn.embedding_lookup",
        [
            args(floats(5, 3), ints(2, 4, high=5)),
            args(floats(5, 2, 2), ints(3, high=5, dtype="int64"), max_norm=3.0),
            args([floats(4, 2)], ints(high=4), 1.0),
            args([floats(3, 2), floats(3, 2), floats(2, 2)], ints(3, 4, high=8)),
            args([floats(2, 3), floats(2, 3)], np.int32([3, 3]), max_norm=2.0),
        ],
        bad=[
            args(floats(5, 3), np.int32([5])),
            args([floats(2, 3), floats(2, 3)], np.int32([4])),
            args([], [0]),
        ],
    ),
    Record(
        "nn.experimental.stateless_dropout",
        [
            args(floats(4, 6), 0.3, SEED),
            args(floats(4, 6), 0, SEED),
            args(floats(4, 6), 0.5, SEED, "philox", [4, 1]),
            args(floats(3, 4, 2), 0.5, SEED, noise_shape=[3, 1, 2]),
        ],
        dtypes=FLOATS,
        edges=[args(floats(12), fixed(np.float32(0.25)), SEED)],
        bad=[args(floats(3), 1.0, SEED), args(floats(3), -0.1, SEED), args(ints(3), 0.5, SEED)],
    ),
]
