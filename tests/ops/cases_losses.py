import numpy as np

from records import FLOATS, Record, args, fixed, floats, ints, positive


def distributions(*shape, axis=-1):
    weights = positive(*shape, dtype="float64")
    return (weights / weights.sum(axis, keepdims=True)).astype("float32")


def probabilities(*shape):
    return floats(*shape, low=0, high=1)


FAR_OUT = np.float32([-200, -1, 0, 0, 1, 200])

RECORDS = [
    Record(
        "nn.sparse_softmax_cross_entropy_with_logits",
        [
            args(ints(4, high=3), floats(4, 3)),
            args(ints(2, 3, high=4, dtype="int64"), floats(2, 3, 4)),
            args(ints(high=3), floats(3)),
            args(ints(0), floats(0, 3)),
        ],
        dtypes=FLOATS,
        edges=[args(np.int32([1, 2]), np.float32([[-np.inf, 0, 1], [1e4, 0, -1e4]]))],
        bad=[
            args(np.int32([3]), floats(1, 3)),
            args(np.int32([-1]), floats(1, 3)),
            args(ints(2, 3, high=2), floats(2, 3)),
            args(ints(3, 2, high=2), floats(2, 3, 4)),
            args(floats(2), floats(2, 3)),
            args(ints(high=1), floats()),
        ],
    ),
    Record(
        "nn.softmax_cross_entropy_with_logits",
        [
            args(distributions(4, 3), floats(4, 3)),
            args(distributions(3), floats(3)),
            args(distributions(2, 3, 4), floats(2, 3, 4)),
            args(distributions(2, 3, 4, axis=1), floats(2, 3, 4), axis=1),
            args(fixed(np.int32([[0, 1], [1, 0]])), floats(2, 2)),
        ],
        dtypes=FLOATS,
        edges=[args(np.float32([[0, 1]]), np.float32([[1e4, -1e4]])), args([0.5, 0.5], floats(3, 2))],
        bad=[args(distributions(2, 3), floats(2, 4))],
    ),
    Record(
        "nn.sigmoid_cross_entropy_with_logits",
        [args(probabilities(2, 3), floats(2, 3)), args(labels=probabilities(), logits=floats())],
        dtypes=FLOATS,
        edges=[args(np.float32([1, 0, 0, 1, 1, 0]), FAR_OUT)],
        bad=[args(probabilities(2, 1), floats(2)), args(logits=floats(2)), args(ints(2), floats(2))],
    ),
    Record(
        "nn.weighted_cross_entropy_with_logits",
        [args(probabilities(2, 3), floats(2, 3), 2.5), args(probabilities(2, 3), floats(2, 3), positive(3))],
        dtypes=FLOATS,
        edges=[args(np.float32([1, 1, 0]), np.float32([-200, 200, 200]), 3.0)],
        bad=[args(probabilities(2, 1), floats(2), 2.0)],
    ),
    Record(
        "nn.log_poisson_loss",
        [args(positive(2, 3), floats(2, 3)), args(positive(8), floats(8), compute_full_loss=True)],
        dtypes=["float64"],
        edges=[args(fixed(np.float32([0, 1, 5])), floats(3), True)],
        bad=[args(positive(3), floats(2))],
    ),
    Record("nn.l2_loss", [args(floats(2, 3)), args(floats()), args(floats(0))], dtypes=FLOATS),
    Record(
        "nn.compute_average_loss",
        [
            args(floats(4)),
            args(floats(0)),
            args(floats(2, 3), positive(2)),
            args(floats(4), positive(4, 1), 16),
            args(floats(4), 2.0, global_batch_size=fixed(np.int32(8))),
        ],
        bad=[args(floats()), args(floats(2), None, 2.0), args(floats(2), None, -1)],
    ),
    Record("nn.scale_regularization_loss", [args(floats(3)), args([floats(), floats()])]),
]
