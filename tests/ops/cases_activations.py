import numpy as np

from records import FLOATS, INTS, Record, args, fixed, floats, ints

KINKS = args(np.float32([-7, -1e-9, 0, 6, 7, 80, -80]))
NOT_FINITE = args(np.float32([np.nan, -np.inf, np.inf]))


def activation(name, *more, dtypes=FLOATS, edges=(KINKS, NOT_FINITE), **options):
    samples = [args(floats(2, 5, low=-8, high=8)), args(floats()), args(floats(0, 3)), *more]
    return Record(f"nn.{name}", samples, dtypes=dtypes, edges=edges, **options)


def softmax(name):
    return Record(
        f"nn.{name}",
        [
            args(floats(5)),
            args(floats(3, 4)),
            args(floats(2, 3, 4), axis=0),
            args(floats(2, 3, 4, 2), axis=-3),
            args(floats(2, 3, 4), axis=2),
            args(floats(2, 3, 4), axis=fixed(np.int32(1))),
        ],
        dtypes=FLOATS,
        edges=[args(np.float32([[1e4, 1e4, -1e4], [0, -np.inf, 1]])), args(floats(0, 3)), args(floats(2, 0))],
        bad=[args(floats(2, 3), axis=2), args(ints(2, 3))],
    )


RECORDS = [
    activation("relu", dtypes=FLOATS + INTS + ("int8", "uint8"), bad=[args(np.array([True]))]),
    activation("relu6", dtypes=FLOATS + INTS),
    activation("leaky_relu", args(floats(6), alpha=1.5), args(floats(6), -0.3), dtypes=FLOATS + INTS),
    activation("elu", bad=[args(ints(2))]),
    activation("selu", bad=[args(ints(2))]),
    activation("softsign", edges=[KINKS], bad=[args(ints(2))]),
    # TensorFlow rounds the constants to float32 even for float64.
    activation("gelu", args(floats(7), approximate=True), edges=[KINKS], bad=[args(ints(2))], tolerance=1e-6),
    activation("silu", args(floats(7), beta=1.5), args(floats(7), floats()), edges=[KINKS]),
    Record("nn.crelu", [args(floats(2, 3)), args(floats(2, 3), axis=0)]),
    softmax("softmax"),
    softmax("log_softmax"),
    Record(
        "nn.bias_add",
        [
            args(floats(2, 3), floats(3)),
            args(floats(2, 2, 2, 3), floats(3), "NHWC"),
            args(floats(2, 3, 4), floats(3), "NCW"),
            args(floats(2, 3, 2, 4), floats(3), data_format="NCHW"),
            args(floats(0, 3), floats(3)),
        ],
        dtypes=FLOATS + INTS,
        bad=[
            args(floats(2, 3), floats(1)),
            args(floats(2, 3), floats(1, 3)),
            args(floats(2, 3), floats(3), "CHW"),
        ],
    ),
]
