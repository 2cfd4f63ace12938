import numpy as np

from records import Record, args, dtype, fixed, floats, ints

SEED = fixed(np.int32([3, -4]))
LONG_SEED = fixed(np.int64([2**40, 1]))
BAD = [args([2], fixed(np.int32([1, 2, 3]))), args([-2], SEED)]
SCALED = [
    args([2, 3], SEED, floats(3, dtype="float64"), floats(2, 1, dtype="float64"), dtype("float64")),
    args([], LONG_SEED),
    args([5], SEED, dtype=dtype("float64")),
]

RECORDS = [
    Record(
        "random.stateless_uniform",
        [*SCALED, args([6], SEED, -3, 9, dtype("int32")), args([3], SEED, None, None, dtype("uint64"))],
        bad=BAD,
    ),
    Record("random.stateless_normal", SCALED, bad=BAD),
    Record("random.stateless_truncated_normal", SCALED, bad=BAD),
    Record(
        "random.stateless_categorical",
        [args(floats(3, 5), 4, SEED), args(floats(2, 7), 1, LONG_SEED, dtype("int32"))],
        bad=[args(floats(3), 1, SEED)],
        gradient=False,
    ),
    Record("random.experimental.stateless_shuffle", [args(ints(9, 2), SEED), args(ints(1), SEED)]),
    Record("random.split", [args(SEED), args(LONG_SEED, 3)]),
    Record("random.fold_in", [args(SEED, ints())]),
]
