"""Arithmetic, functions of one tensor, comparisons, bits, casts and clipping."""

import operator

import numpy as np

from records import (
    COMPLEX,
    FLOATS,
    INTS,
    SMALL_INTS,
    UNSIGNED,
    Record,
    args,
    bools,
    complexes,
    dtype,
    floats,
    ints,
    positive,
    raw,
)

nan, inf = np.nan, np.inf
SIGNED = INTS + SMALL_INTS
INEXACT = FLOATS + COMPLEX
REAL = FLOATS + SIGNED + UNSIGNED
WIDE = ("float32", "float64")
MISMATCHED = [args(floats(2), floats(3)), args(floats(2), floats(2, dtype="float64"))]


def f(*values):
    return np.float32(values)


def i(*values):
    return np.int32(values)


def pairs(left=floats, right=floats):
    return [args(left(2, 3), right(2, 3)), args(left(2, 1, 3), right(4, 1)), args(left(), right(3))]


def inside(*shape):
    return floats(*shape, low=-0.9, high=0.9)


def fraction(*shape):
    return floats(*shape, low=0.1, high=0.9)


def above_one(*shape):
    return floats(*shape, low=1.2, high=4)


def unary(name, values=floats, dtypes=INEXACT, **options):
    return Record(f"math.{name}", [args(values(2, 3))], dtypes=dtypes, **options)


def operation(name, samples, **options):
    return Record(f"operator.{name}", samples, call=lambda tf, *xs: getattr(operator, name)(*xs), **options)


def raw_op(name, samples, **options):
    return Record(
        f"raw_ops.{name}", samples, call=lambda tf, **kw: getattr(tf.raw_ops, name)(**kw), **options
    )


WITH_PLAIN_VALUES = [args(floats(3), 2), args(1.5, floats(3)), args(raw(np.float64([1, 2, 3])), floats(3))]
WORDS = np.array([b"a", b"", b"bc"], object)
SPECIALS = f(nan, inf, -inf, 0, 1.5)
HALFWAY = f(0.5, 1.5, 2.5, -0.5, -1.5)

ARITHMETIC = [
    Record(
        "add",
        pairs(),
        dtypes=REAL + COMPLEX,
        edges=[args(floats(2, 1), floats(1, 0)), args(WORDS, "x"), args(i(2**31 - 1), 1)],
        bad=MISMATCHED,
    ),
    Record("subtract", pairs(), dtypes=REAL + COMPLEX, bad=MISMATCHED),
    Record("multiply", pairs(), dtypes=REAL + COMPLEX, bad=[*MISMATCHED, args(ints(2), 2.5)]),
    Record(
        "divide", pairs(right=positive), dtypes=REAL + COMPLEX, edges=[args(1, 2), args(f(1, 0), f(0, 0))]
    ),
    Record("truediv", pairs(right=positive), dtypes=INTS, bad=[*MISMATCHED, args(ints(2), 2.0)]),
    Record("realdiv", pairs(right=positive)),
    Record(
        "math.divide_no_nan", pairs(right=positive), dtypes=INEXACT + INTS, edges=[args(f(1, 0), f(0, 0))]
    ),
    Record("math.multiply_no_nan", pairs(), dtypes=FLOATS, edges=[args(f(inf, nan, 2), f(0, 0, 3))]),
    Record(
        "math.floordiv",
        pairs(right=positive),
        dtypes=SIGNED + UNSIGNED + WIDE,
        edges=[
            args(i(-7, 7, -7), i(2, -2, -2)),
            args(f(1, 1, inf), f(0.1, 0, 2)),
            args(np.int64([2**62 + 3]), 3),
        ],
        bad=[args(i(6, 7), i(2, 0))],
    ),
    Record(
        "math.floormod",
        pairs(right=positive),
        dtypes=SIGNED + UNSIGNED + WIDE,
        edges=[args(i(-7, 7, -7), i(2, -2, -2)), args(f(-7, 7, -7), f(2, -2, -2))],
        bad=[args(i(7), i(0))],
    ),
    Record("truncatediv", pairs(right=positive), dtypes=SIGNED + UNSIGNED),
    Record("truncatemod", pairs(right=positive), dtypes=INTS),
    Record(
        "pow",
        [*pairs(positive, positive), args(floats(4), 2), args(floats(4), 3)],
        dtypes=INEXACT + INTS,
        edges=[args(f(0, 0, -2), f(1, 2, 2)), args(f(0, 2), f(2.5, 1))],
        bad=[args(i(2), i(-1))],
    ),
    Record("maximum", pairs(), dtypes=REAL, edges=[args(f(nan, 1, 2), f(1, nan, 2))], bad=MISMATCHED),
    Record("minimum", pairs(), dtypes=REAL, edges=[args(f(nan, 1, 2), f(1, nan, 2))]),
    Record("math.squared_difference", pairs(), dtypes=FLOATS + INTS),
    Record("atan2", pairs(), dtypes=FLOATS),
    Record(
        "add_n",
        [args([floats(2, 3), floats(2, 3), floats(2, 3)]), args([floats(2)])],
        dtypes=INEXACT + INTS,
        bad=[args([]), args([floats(3), floats(1)]), args([floats(2), ints(2)])],
    ),
    Record("math.accumulate_n", [args([floats(2), floats(2)], shape=[2])]),
    Record("scalar_mul", [args(floats(), floats(3)), args(2, floats(3))], bad=[args(floats(3), floats(3))]),
    Record("math.polyval", [args([floats(), floats(3), 2.0], floats(3)), args([], floats(2))]),
    Record(
        "clip_by_value",
        [args(floats(2, 5), -1, 1), args(floats(2, 3), -positive(3), positive(2, 1))],
        dtypes=FLOATS + INTS,
        edges=[args(f(nan, 0, 1, 2), 0, 1), args(f(1, 2), 3, 0)],
        bad=[args(floats(2), floats(2, 1), 3.0), args(ints(2), 0.5, 1.0)],
    ),
    Record(
        "clip_by_norm",
        [args(floats(2, 3), 1.0), args(floats(2, 3), 100.0), args(floats(2, 3), positive(), axes=[1])],
        dtypes=FLOATS,
        edges=[args(f(0, 0), 2.0)],
    ),
    Record(
        "clip_by_global_norm",
        [
            args([floats(2, 3), None, floats(2)], 1.0),
            args([floats(2)], 100.0),
            args([floats(2)], 1.0, positive()),
        ],
        edges=[args([f(inf, 1)], 1.0)],
        bad=[args(floats(2), 1.0)],
    ),
    raw_op("ClipByValue", [args(t=floats(6), clip_value_min=-1.0, clip_value_max=1.0)]),
    raw_op("Div", [args(x=floats(4), y=positive(4))], dtypes=INTS),
    raw_op("Mod", [args(x=floats(4), y=positive(4))], dtypes=INTS),
]

OPERATORS = [
    operation("add", WITH_PLAIN_VALUES, edges=[args("x", WORDS)], bad=[*MISMATCHED, args(ints(2), 2.0)]),
    operation("sub", WITH_PLAIN_VALUES),
    operation("mul", WITH_PLAIN_VALUES),
    operation("truediv", [*WITH_PLAIN_VALUES, args(ints(3), 2)], bad=[args(ints(2), floats(2))]),
    operation("floordiv", [*WITH_PLAIN_VALUES, args(ints(3), 2)]),
    operation("mod", [*WITH_PLAIN_VALUES, args(ints(3), 2)]),
    operation("pow", WITH_PLAIN_VALUES),
    operation("neg", [args(floats(3))]),
    operation("abs", [args(floats(3)), args(complexes(3))]),
    operation("lt", WITH_PLAIN_VALUES, bad=[args(ints(2), 1.5)]),
    operation("le", WITH_PLAIN_VALUES),
    operation("gt", WITH_PLAIN_VALUES),
    operation("ge", WITH_PLAIN_VALUES),
    operation("eq", [args(ints(5, high=2), 1), args(WORDS, "a")], edges=[args(floats(2), floats(3))]),
    operation("ne", [args(ints(5, high=2), 1), args(WORDS, "a")], edges=[args(floats(2), floats(3))]),
    operation("and_", [args(bools(5), bools(5)), args(True, bools(3)), args(ints(4), 3)]),
    operation("or_", [args(bools(5), bools(5)), args(ints(4), 3)]),
    operation("xor", [args(bools(5), bools(5)), args(ints(4), 3)]),
    operation("invert", [args(bools(5)), args(ints(4))]),
]

UNARY = [
    unary("negative", dtypes=INEXACT + SIGNED, bad=[args(ints(2, dtype="uint8"))]),
    unary("abs", dtypes=INEXACT + SIGNED, edges=[args(SPECIALS), args(np.complex64([0]))]),
    unary("sign", dtypes=INEXACT + SIGNED, edges=[args(SPECIALS)]),
    unary("square", dtypes=INEXACT + INTS),
    unary("sqrt", positive, edges=[args(f(0, -1, inf))], bad=[args(ints(2))]),
    unary("rsqrt", positive, edges=[args(f(0, inf))]),
    unary("reciprocal", positive, edges=[args(f(0, inf))]),
    unary("reciprocal_no_nan", positive, edges=[args(f(0, 2))]),
    unary("exp", edges=[args(f(-inf, 100, nan))], bad=[args(ints(2))]),
    unary("expm1"),
    unary("log", positive, edges=[args(f(0, -1, inf))]),
    unary("log1p", positive),
    unary("tanh", edges=[args(f(-100, 100, 1e-10))]),
    unary("sigmoid", edges=[args(f(-200, 200, -30, nan))]),
    unary("softplus", dtypes=FLOATS, edges=[args(f(-200, -20, 0, 200))]),
    unary("log_sigmoid", dtypes=FLOATS, edges=[args(f(-200, 200))]),
    unary("erf", dtypes=FLOATS),
    unary("erfc", dtypes=FLOATS),
    unary("sin"),
    unary("cos"),
    unary("tan", inside),
    unary("asin", inside),
    unary("acos", inside),
    unary("atan"),
    unary("sinh"),
    unary("cosh"),
    unary("asinh"),
    unary("acosh", above_one),
    unary("atanh", inside),
    unary("floor", dtypes=FLOATS, bad=[args(ints(2))]),
    unary("ceil", dtypes=FLOATS),
    unary("rint", dtypes=WIDE, edges=[args(HALFWAY)]),
    unary("round", dtypes=FLOATS + INTS, edges=[args(HALFWAY)]),
    unary("is_nan", dtypes=FLOATS, edges=[args(SPECIALS)], bad=[args(ints(2))]),
    unary("is_inf", dtypes=FLOATS, edges=[args(SPECIALS)]),
    unary("is_finite", dtypes=FLOATS, edges=[args(SPECIALS)]),
]

SPECIAL = [
    unary("lgamma", positive, ("float16", "float64")),
    unary("digamma", positive, ("float16", "float64")),
    unary("erfinv", inside, WIDE),
    unary("erfcinv", fraction, WIDE),
    unary("ndtri", fraction, WIDE),
    unary("lbeta", positive, WIDE),
    unary("bessel_i0", dtypes=WIDE),
    unary("bessel_i1", dtypes=WIDE, edges=[args(f(0))]),
    unary("bessel_i0e", dtypes=WIDE),
    unary("bessel_i1e", dtypes=WIDE, edges=[args(f(0))]),
    Record("math.polygamma", [args(2.0, positive(3))]),
    Record("math.zeta", [args(2.5, positive(3))]),
    Record("math.igamma", pairs(positive, positive), gradient=1),
    Record("math.igammac", pairs(positive, positive), gradient=1),
    Record("math.betainc", [args(2.0, 1.5, fraction(3))]),
    Record("math.nextafter", pairs(), tolerance=0),
    Record("math.xlogy", pairs(right=positive), dtypes=WIDE, edges=[args(f(0, 0), f(0, 2))]),
    Record("math.xlog1py", pairs(right=positive), dtypes=WIDE, edges=[args(f(0, 0), f(-1, 2))]),
    Record("math.xdivy", pairs(right=positive), dtypes=WIDE, edges=[args(f(0), f(0))]),
]

TIES = [args(f(1, nan, 2), f(1, nan, 3))]
BIT_PAIRS = [args(ints(2, 3, low=-50, high=50), ints(3, high=7))]
LOGIC = [
    Record("equal", pairs(), dtypes=REAL + COMPLEX, edges=[*TIES, args(WORDS, "a")], bad=MISMATCHED),
    Record("not_equal", pairs(), dtypes=("bool", "int32"), edges=TIES, bad=MISMATCHED),
    Record("less", pairs(), dtypes=REAL, edges=TIES, bad=MISMATCHED),
    Record("less_equal", pairs(), dtypes=INTS, edges=TIES),
    Record("greater", pairs(), dtypes=INTS, edges=TIES),
    Record("greater_equal", pairs(), dtypes=INTS, edges=TIES),
    Record("logical_and", pairs(bools, bools), bad=[args(ints(2), ints(2))]),
    Record("logical_or", pairs(bools, bools)),
    Record("math.logical_xor", pairs(bools, bools)),
    Record("logical_not", [args(bools(4))]),
    Record("math.is_non_decreasing", [args(f(1, 1, 2)), args(floats(2, 3)), args(f(1))]),
    Record("math.is_strictly_increasing", [args(f(1, 1, 2)), args(f(1, 2))]),
    raw_op("SelectV2", [args(condition=bools(4, 1), t=floats(3), e=floats(2, 1, 1))], dtypes=INTS + COMPLEX),
    raw_op(
        "Select",
        [args(condition=bools(*shape), x=floats(4, 3), y=floats(4, 3)) for shape in [(), (4,), (4, 3)]],
        bad=[args(condition=bools(3), x=floats(4, 3), y=floats(4, 3))],
    ),
    Record("bitwise.bitwise_and", BIT_PAIRS, dtypes=SIGNED + UNSIGNED, bad=[args(floats(2), floats(2))]),
    Record("bitwise.bitwise_or", BIT_PAIRS, dtypes=SIGNED + UNSIGNED),
    Record("bitwise.bitwise_xor", BIT_PAIRS, dtypes=SIGNED + UNSIGNED),
    Record("bitwise.left_shift", BIT_PAIRS, dtypes=SIGNED + UNSIGNED, edges=[args(i(1, 1), i(40, -1))]),
    Record("bitwise.right_shift", BIT_PAIRS, dtypes=SIGNED + UNSIGNED, edges=[args(i(-9, 9), i(40, -1))]),
    Record("bitwise.invert", [args(ints(4))], dtypes=SIGNED + UNSIGNED),
]

CASTS = [
    Record(
        "cast",
        [args(positive(4), dtype(name)) for name in ("float64", "int32", "uint8", "bool", "complex128")],
        dtypes=("float16", "bfloat16", "int64", "uint8", "bool", "complex64"),
        edges=[args(floats(4), name) for name in ("float16", "bfloat16", "int8")]
        + [args(i(300, -1), "uint8")],
        bad=[args(WORDS, "float32")],
    ),
    Record(
        "saturate_cast",
        [args(f(-5, 300, 7), name) for name in ("uint8", "int8", "int64", "float64")],
        dtypes=("int32", "uint16", "float16"),
        edges=[
            args(f(-1e6, 1e6, 1), "float16"),
            args(f(-1e30, 1e30), "int32"),
            args(np.int64([2**40, -(2**40)]), "int32"),
        ],
    ),
    Record(
        "bitcast",
        [args(ints(3, 2), dtype(name)) for name in ("uint32", "uint8", "int64")],
        edges=[args(f(1, -2), dtype("int32")), args(np.int32(7), dtype("int16"))],
        bad=[args(ints(3), dtype("int64"))],
    ),
    Record("complex", pairs(), dtypes=WIDE, bad=[args(ints(2), ints(2))]),
    unary("real", dtypes=COMPLEX),
    unary("imag", dtypes=COMPLEX),
    unary("angle", dtypes=COMPLEX),
    unary("conj", dtypes=COMPLEX + INTS),
]

RECORDS = ARITHMETIC + OPERATORS + UNARY + SPECIAL + LOGIC + CASTS
