import numpy as np

from records import FLOATS, Record, args, fixed, floats, ints


def small(*shape):
    """Keeps sums of products near 1, where half precision is fair to compare."""
    return floats(*shape, low=-0.7, high=0.7)


PADS = [[0, 0], [1, 2], [0, 1], [0, 0]]

RECORDS = [
    Record(
        "nn.conv2d",
        [
            args(small(2, 5, 6, 3), small(3, 3, 3, 4), 1, "SAME"),
            args(small(2, 6, 7, 2), small(2, 3, 2, 3), [2, 3], "SAME"),
            args(small(1, 8, 7, 2), small(3, 2, 2, 3), [1, 2, 2, 1], "VALID"),
            args(small(2, 4, 4, 2), small(1, 1, 2, 3), 3, "SAME"),
            args(small(1, 7, 7, 2), small(2, 3, 2, 2), 1, "SAME", dilations=[3, 2]),
            args(small(1, 5, 4, 2), small(3, 2, 2, 2), 2, PADS),
        ],
        dtypes=FLOATS[:2],
        edges=[
            args(small(0, 4, 4, 1), small(2, 2, 1, 1), 1, "SAME"),
            args(small(2, 3, 5, 4), small(2, 2, 3, 2), [2, 1], "SAME", "NCHW"),
            args(small(2, 2, 4, 4, 1), small(2, 2, 1, 2), 1, "VALID"),
            args(ints(1, 3, 4, 2), ints(2, 2, 2, 2), 1, "SAME"),
        ],
        bad=[
            args(small(1, 4, 4, 3), small(2, 2, 2, 1), 1, "SAME"),
            args(small(1, 4, 4, 1), small(2, 2, 1, 1), 1, "same"),
            args(small(1, 4, 4, 1), small(2, 2, 1, 1), [1, 1, 1], "SAME"),
            args(small(1, 4, 4, 1), small(2, 2, 1, 1), 0, "SAME"),
            args(small(1, 4, 4, 1), small(2, 2, 1, 1), [2, 1, 1, 1], "SAME"),
            args(small(1, 2, 2, 1), small(4, 4, 1, 1), 1, "VALID"),
            args(small(1, 4, 4, 1), small(2, 2, 1, 1).astype("float64"), 1, "SAME"),
            args(small(1, 4, 4, 1), small(2, 2, 1, 1), 1, [[0, 0], [1, 1]]),
        ],
    ),
    Record(
        "conv2d_grouped",
        [args(small(2, 4, 5, 6), small(2, 3, 2, 9), 2), args(small(1, 4, 4, 3), small(2, 2, 1, 3), 1)],
        call=lambda tf, x, filters, stride: tf.nn.conv2d(x, filters, stride, "SAME"),
    ),
    Record(
        "nn.conv1d",
        [
            args(small(2, 7, 3), small(3, 3, 2), 2, "SAME"),
            args(small(2, 9, 2), small(3, 2, 2), [1, 1, 1], "VALID", dilations=2),
            args(small(2, 3, 7), small(2, 3, 2), 2, "VALID", "NCW"),
        ],
        edges=[args(small(2, 2, 5, 1), small(2, 1, 2), 1, "SAME")],
        bad=[args(small(2, 7, 3), small(3, 3, 2), [1, 1], "SAME")],
    ),
    Record(
        "nn.conv3d",
        [
            args(small(2, 4, 5, 3, 2), small(2, 3, 2, 2, 3), [1, 2, 1, 2, 1], "SAME"),
            args(small(1, 5, 4, 4, 1), small(2, 2, 2, 1, 2), [1] * 5, "VALID", dilations=[1, 2, 1, 2, 1]),
            args(small(1, 2, 3, 4, 3), small(2, 2, 2, 2, 3), [1] * 5, "VALID", "NCDHW"),
        ],
    ),
    Record(
        "nn.convolution",
        [
            args(small(2, 7, 2), small(3, 2, 2)),
            args(small(2, 7, 2), small(2, 2, 2), padding="SAME", dilations=[3]),
            args(small(1, 5, 5, 2), small(2, 2, 2, 3), (2, 2), "SAME", "NHWC", (1, 1)),
            args(small(1, 3, 4, 3, 1), small(2, 2, 2, 1, 2), 2, "SAME"),
        ],
        bad=[
            args(small(1, 8, 8, 1), small(2, 2, 1, 1), 2, "SAME", dilations=2),
            args(small(2, 2), small(2, 2)),
        ],
    ),
    Record(
        "nn.atrous_conv2d",
        [args(small(1, 6, 7, 2), small(3, 2, 2, 2), 2, padding) for padding in ("SAME", "VALID")],
    ),
    Record(
        "nn.conv2d_transpose",
        [
            args(small(2, 3, 3, 2), small(3, 3, 4, 2), [2, 6, 5, 4], 2),
            args(small(1, 2, 3, 2), small(2, 3, 1, 2), fixed(np.int32([1, 6, 5, 1])), [3, 1], "VALID"),
            args(small(1, 2, 3, 3), small(2, 2, 3, 2), [1, 3, 6, 6], 2, data_format="NCHW"),
            args(small(1, 3, 2, 2), small(3, 2, 2, 2), [1, 5, 4, 2], 2, PADS),
            args(small(1, 4, 4, 2), small(2, 2, 1, 2), [1, 4, 4, 1], 1, dilations=2),
        ],
        bad=[
            args(small(1, 4, 4, 1), small(2, 2, 1, 1), [8, 8], 2),
        ],
    ),
    Record(
        "nn.conv1d_transpose",
        [
            args(small(2, 4, 2), small(3, 3, 2), [2, 8, 3], 2),
            args(small(2, 2, 4), small(3, 3, 2), [2, 3, 6], 1, "VALID", "NCW"),
        ],
    ),
    Record("nn.conv3d_transpose", [args(small(1, 2, 2, 3, 2), small(2, 3, 2, 3, 2), [1, 4, 3, 6, 3], 2)]),
    Record(
        "nn.conv_transpose",
        [
            args(small(2, 4, 2), small(3, 3, 2), [2, 7, 3], 2),
            args(small(1, 2, 2, 2), small(3, 3, 1, 2), [1, 5, 6, 1], (2, 2), "VALID"),
        ],
        bad=[args(small(2, 4), small(3, 3), [2, 7], 2)],
    ),
    Record(
        "nn.atrous_conv2d_transpose", [args(small(1, 3, 4, 2), small(2, 2, 3, 2), [1, 5, 6, 3], 2, "VALID")]
    ),
    Record(
        "nn.depthwise_conv2d",
        [
            args(small(2, 5, 6, 3), small(3, 3, 3, 1), [1, 1, 1, 1], "SAME"),
            args(small(2, 6, 5, 2), small(2, 3, 2, 3), [1, 2, 2, 1], "SAME"),
            args(small(1, 7, 6, 2), small(2, 2, 2, 2), [1, 1, 1, 1], "SAME", dilations=[3, 2]),
            args(small(1, 4, 4, 2), small(3, 2, 2, 2), [1, 1, 1, 1], PADS),
            args(small(1, 2, 4, 5), small(2, 2, 2, 2), [1, 1, 1, 1], "VALID", "NCHW"),
        ],
    ),
    Record(
        "nn.depthwise_conv2d_backprop_input",
        [args([1, 5, 4, 2], small(2, 3, 2, 2), small(1, 3, 2, 4), [1, 2, 2, 1], "SAME")],
    ),
    Record(
        "nn.depthwise_conv2d_backprop_filter",
        [args(small(1, 5, 4, 2), [2, 3, 2, 2], small(1, 3, 2, 4), [1, 2, 2, 1], "SAME")],
    ),
    Record(
        "nn.separable_conv2d",
        [
            args(small(2, 5, 5, 2), small(3, 3, 2, 2), small(1, 1, 4, 3), [1, 2, 2, 1], "SAME"),
            args(small(1, 6, 6, 2), small(2, 2, 2, 1), small(1, 1, 2, 3), [1] * 4, "VALID", dilations=[2, 2]),
        ],
        bad=[args(small(1, 5, 5, 2), small(3, 3, 2, 1), small(2, 2, 2, 3), [1] * 4, "SAME")],
    ),
]
