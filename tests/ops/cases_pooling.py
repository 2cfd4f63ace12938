import numpy as np

from records import FLOATS, Record, args, dtype, floats


def on_images():
    return [
        args(floats(2, 4, 6, 3), 2, 2, "VALID"),
        args(floats(2, 5, 6, 2), 3, 2, "SAME"),
        args(floats(1, 5, 7, 2), [2, 3], [1, 2], "VALID"),
        args(floats(1, 6, 5, 2), [1, 2, 1, 1], [1, 3, 2, 1], "SAME"),
        args(floats(1, 4, 4, 2), 4, 1, "VALID"),
    ]


def on_sequences():
    return [args(floats(2, 7, 3), 3, 2, "SAME"), args(floats(2, 3, 7), [2], [2], "VALID", "NCW")]


def on_volumes():
    return [
        args(floats(1, 3, 4, 5, 2), 2, 2, "SAME"),
        args(floats(1, 2, 3, 4, 3), [1, 2, 3], 1, "VALID", "NCDHW"),
    ]


def of_any_rank():
    return [
        on_sequences()[0],
        on_images()[1],
        args(floats(2, 3, 5, 4), 2, 2, "SAME", "NCHW"),
        on_volumes()[0],
    ]


IMAGE = floats(1, 4, 4, 2)
MISTAKES = [
    args(IMAGE, 2, 1, "same"),
    args(IMAGE, [2, 2, 2], 1, "SAME"),
    args(IMAGE, 2, 0, "SAME"),
    args(IMAGE, 7, 1, "VALID"),
    args(floats(4, 4, 2), 2, 1, "SAME"),
]
TIES = np.float32([1, 1, 0, 1, 1, 1, 0, 0, 0]).reshape(1, 3, 3, 1)

RECORDS = [
    Record(
        "nn.max_pool2d",
        [*on_images(), args(floats(1, 4, 5, 2), 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]])],
        dtypes=FLOATS[:2],
        edges=[
            args(TIES, 2, 1, "SAME"),
            args(floats(0, 4, 4, 1), 2, 2, "VALID"),
            args(-np.arange(1, 10, dtype="int32").reshape(1, 3, 3, 1), 2, 2, "SAME"),
        ],
        bad=MISTAKES,
    ),
    Record("nn.max_pool1d", on_sequences()),
    Record("nn.max_pool3d", on_volumes()),
    Record("nn.max_pool", of_any_rank(), bad=[args(floats(2, 2), 2, 1, "SAME")]),
    Record(
        "max_pool_over_channels",
        [args(floats(2, 2, 3, 6))],
        call=lambda tf, x: tf.nn.max_pool(x, [1, 1, 1, 3], [1, 1, 1, 3], "VALID"),
        skip={"gradient": "TensorFlow's gradient ignores windows over channels"},
    ),
    Record("nn.avg_pool2d", on_images(), dtypes=FLOATS[:2], bad=MISTAKES),
    Record("nn.avg_pool1d", on_sequences()),
    Record("nn.avg_pool3d", on_volumes()),
    Record("nn.avg_pool", of_any_rank()),
    Record(
        "nn.max_pool_with_argmax",
        [
            args(floats(2, 5, 4, 2), 2, 2, "SAME"),
            args(floats(2, 4, 4, 2), 3, 1, "VALID", output_dtype=dtype("int64"), include_batch_in_index=True),
        ],
        edges=[args(TIES, 2, 1, "SAME"), args(np.zeros((1, 3, 3, 1), "uint8"), 3, 1, "SAME")],
        bad=[args(IMAGE, 2, 2, "SAME", "NCHW")],
    ),
    Record(
        "nn.pool",
        [
            args(floats(2, 7, 2), [3], "AVG", [2], "SAME"),
            args(floats(1, 5, 5, 2), [2, 3], "MAX"),
            args(floats(1, 7, 8, 2), [2, 3], "MAX", dilations=[3, 2]),
            args(floats(2, 7, 2), [3], "AVG", dilations=[2]),
        ],
        bad=[
            args(IMAGE, [2, 2], "MIN"),
            args(IMAGE, [2, 2], "MAX", [3, 3], "SAME"),
            args(IMAGE, [2, 2], "MAX", padding="SAME", dilations=[2, 2]),
        ],
    ),
]
