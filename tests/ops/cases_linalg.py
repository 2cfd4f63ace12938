"""Decompositions, solvers and matrix functions. Vectors are compared through what their signs leave alone."""

import numpy as np

from records import Record, args, complexes, fixed, floats

WIDE = ("float64",)
SINGULAR = np.float32([[3, 6], [1, 2]])
NO_RANK = {"unknown_rank": "needs the rank, to find the batch axes"}


def regular(*shape, draw=floats):
    return (draw(*shape) / 3 + 3 * np.eye(shape[-1])).astype(draw(1).dtype)


def squares():
    return [args(regular(3, 3)), args(regular(2, 4, 4)), args(regular(2, 3, 3, draw=complexes))]


def rectangles(**keywords):
    return [
        *(args(floats(*shape), **keywords) for shape in [(3, 3), (2, 5, 3), (2, 4)]),
        *(args(complexes(*shape), **keywords) for shape in [(4, 3), (2, 3)]),
    ]


def systems(**keywords):
    return [
        args(regular(3, 3), floats(3, 2), **keywords),
        args(regular(2, 3, 3, draw=complexes), complexes(2, 3, 1), **keywords),
    ]


def gram(tf, x):
    return tf.matmul(x, x, adjoint_b=True)


def weighted(tf, u, v):
    """A sum of outer products, each with its own weight."""
    weights = tf.cast(tf.range(tf.shape(u)[-1]) + 1, u.dtype)
    return tf.matmul(u * weights, v, adjoint_b=True)


def svd_invariants(tf, x):
    s, u, v = tf.linalg.svd(x)
    return s, weighted(tf, u, v), weighted(tf, u, u), weighted(tf, v, v)


def full_svd_invariants(tf, x):
    s, u, v = tf.linalg.svd(x, full_matrices=True)
    return s, weighted(tf, u, u), weighted(tf, v, v)


def eig_invariants(decompose):
    def call(tf, x):
        values, vectors = getattr(tf.linalg, decompose)(x)
        return values, weighted(tf, vectors, vectors)

    return call


def with_lu(name):
    return lambda tf, x, *rest: getattr(tf.linalg, name)(*tf.linalg.lu(x), *rest)


def distinct(draw=floats):
    return (draw(2, 3, 3) / 10 + np.diag([3, -1, 5])).astype(draw(1).dtype)


def bands(*batch, draw=floats):
    return (draw(*batch, 3, 4) / 3 + [[0], [4], [0]]).astype(draw(1).dtype)


NOT_SQUARE = [args(floats(2, 3)), args(floats(3))]
EMPTY = [args(floats(0, 2, 2)), args(floats(0, 0))]

RECORDS = [
    Record(
        "linalg.inv",
        [*squares(), args(regular(3, 3, draw=complexes), adjoint=True)],
        dtypes=("float16", "float64"),
        edges=EMPTY,
        bad=[*NOT_SQUARE, args(SINGULAR)],
    ),
    Record(
        "linalg.solve",
        systems() + systems(adjoint=True),
        dtypes=WIDE,
        bad=[args(SINGULAR, floats(2, 1)), args(regular(3, 3), floats(2, 1)), args(regular(3, 3), floats(3))],
    ),
    Record(
        "linalg.triangular_solve",
        [
            *systems(),
            *systems(lower=False, adjoint=True),
            args(regular(2, 1, 3, 3), floats(4, 3, 2), lower=False),
            args(regular(20, 3, 3), floats(3, 2), adjoint=True),
            args(regular(20, 3, 3), floats(20, 3, 1)),
        ],
        dtypes=WIDE,
        bad=[args(regular(3, 3), floats(2, 1))],
    ),
    Record(
        "linalg.banded_triangular_solve",
        [
            args(floats(2, 4, low=2), floats(4, 2)),
            args(floats(2, 3, 4, low=2), floats(4, 1), lower=False, adjoint=True),
            args(fixed(floats(1, 4, low=2)), fixed(floats(4, 2))),
        ],
    ),
    Record("cholesky of a product", squares(), lambda tf, x: tf.linalg.cholesky(gram(tf, x)), WIDE),
    Record(
        "linalg.cholesky",
        [args(np.float32([[4, 99], [1, 3]]))],
        edges=[args(np.float32([[[1, 2], [2, 1]], [[2, 0], [0, 2]]])), *EMPTY],
        bad=NOT_SQUARE,
        gradient=False,
    ),
    Record("linalg.cholesky_solve", systems()),
    Record("linalg.det", squares(), dtypes=WIDE, bad=NOT_SQUARE),
    Record("linalg.slogdet", squares()[:2], dtypes=WIDE, bad=NOT_SQUARE),
    Record("logdet of a product", squares(), lambda tf, x: tf.linalg.logdet(gram(tf, x))),
    Record("linalg.lu", [args(floats(2, 4, 4)), args(floats(3, 3))], bad=[*NOT_SQUARE, args(SINGULAR * 0)]),
    Record("lu_solve", [args(floats(2, 3, 3), floats(3, 2))], with_lu("lu_solve"), tolerance=1e-4),
    Record("lu_matrix_inverse", [args(floats(2, 3, 3))], with_lu("lu_matrix_inverse"), tolerance=1e-4),
    Record("lu_reconstruct", [args(floats(2, 4, 4)), args(floats(3, 3))], with_lu("lu_reconstruct")),
    Record("linalg.qr", rectangles(), dtypes=WIDE, tolerance=1e-4, bad=[args(floats(3))]),
    Record("full qr", [args(floats(4, 2))], lambda tf, x: tf.linalg.qr(x, True), gradient=False),
    Record("linalg.svd", rectangles(compute_uv=False), dtypes=WIDE, bad=[args(floats(3))]),
    Record("svd with vectors", rectangles(), svd_invariants, tolerance=2e-4),
    Record("full svd", [args(floats(3, 2)), args(floats(2, 3, 4))], full_svd_invariants, tolerance=2e-4),
    Record("linalg.eigvalsh", squares(), dtypes=WIDE, bad=NOT_SQUARE, tolerance=1e-4),
    Record("eigh", [args(distinct()), args(distinct(complexes))], eig_invariants("eigh"), tolerance=1e-4),
    Record(
        "linalg.eigvals",
        [args(distinct(complexes)), args(np.float32([[1, -2], [3, 2]]))],
        dtypes=WIDE,
        bad=NOT_SQUARE,
    ),
    Record(
        "eig",
        [args(distinct(complexes)), args(np.float32([[1, 2], [3, 5]]))],
        eig_invariants("eig"),
        tolerance=1e-4,
    ),
    Record(
        "linalg.lstsq",
        [
            args(floats(5, 3), floats(5, 2)),
            args(floats(2, 2, 4), floats(2, 2, 1), 0.5),
            args(complexes(4, 2), complexes(4, 1), l2_regularizer=0.1),
            args(floats(5, 3), floats(5, 2), fast=False),
            args(fixed(SINGULAR), fixed(floats(2, 1)), fast=False),
        ],
        tolerance=1e-4,
    ),
    Record(
        "linalg.pinv",
        [*rectangles()[:3], args(distinct(), rcond=0.4), args(fixed(SINGULAR))],
        tolerance=2e-4,
        bad=[args(floats(3)), args(np.int32([[1]]))],
    ),
    Record(
        "linalg.matrix_rank",
        [args(SINGULAR), args(floats(2, 4, 3)), args(distinct(), tol=2.0)],
        gradient=False,
    ),
    Record(
        "linalg.expm",
        [args(floats(3, 3) / 9), args(floats(2, 3, 3) * np.float32([[[0.1]], [[1]]])), args(complexes(2, 2))],
        dtypes=WIDE,
        tolerance=1e-4,
    ),
    Record("linalg.logm", squares()[2:], bad=[args(complexes(2, 3))]),
    Record("linalg.sqrtm", squares()[:2], dtypes=WIDE, bad=NOT_SQUARE),
    Record(
        "linalg.tridiagonal_solve",
        [
            args(bands(), floats(4)),
            args(bands(2), floats(2, 4, 3)),
            args(bands(), floats(2, 4), transpose_rhs=True),
            args(regular(4, 4), floats(4, 2), "matrix"),
            args([floats(4) / 3, floats(4, low=2), floats(4) / 3], floats(4, 1), "sequence"),
        ],
        bad=[args(bands(), floats(3)), args(bands(), floats(4), "rows")],
        skip={"unknown_rank": "the rank tells a vector from a matrix"},
    ),
    Record(
        "linalg.tridiagonal_matmul",
        [args(bands(2), floats(2, 4, 3)), args(floats(4, 4), floats(4, 2), "matrix")],
    ),
    Record(
        "linalg.eigh_tridiagonal",
        [args(floats(5), floats(4)), args(floats(5), floats(4), select="i", select_range=(1, 3))],
        gradient=False,
    ),
    Record(
        "spectral norm",
        [args(floats(3, 4), (0, 1)), args(floats(3, 2, 4), (-1, 0))],
        lambda tf, x, axis: tf.norm(x, 2, axis),
        skip=NO_RANK,
    ),
]
