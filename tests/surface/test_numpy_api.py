"""Values are NumPy's, and dtypes TensorFlow's."""

import numpy as np
import pytest
import tensorflow as tf

from headrace.ops.numpy_api.behavior import disable_numpy_behavior
from oracle import asked_of_tensorflow, outcome


def words(text):
    return text.split()


def statements(text):
    return [each.strip() for each in text.split(";")[:-1]]


ARRAYS = {
    "m": np.float32([[0.5, -1.25, 2], [3, 0, -0.75]]),
    "p": np.float32([0.25, 0.5, 0.75]),
    "i": np.int32([[4, 6, 1], [12, 0, -9]]),
    "k": np.int64([2, 0, 1]),
    "b": np.array([True, False, True]),
    "z": np.complex64([1 + 2j, -3]),
    "t": np.arange(24.0).reshape(2, 3, 4),
    "holes": np.float32([1, np.nan, -np.inf, np.inf, 2]),
}
CALLS = [
    *(
        f"{name}(p)"
        for name in words("""
            arcsin arccos arctanh log log2 log10 log1p sqrt reciprocal
        """)
    ),
    *(
        f"{name}({x})"
        for name in words("""
            sin cos tan sinh cosh tanh arctan arcsinh sinc deg2rad rad2deg exp exp2 expm1 cbrt floor ceil
            fix signbit abs fabs positive negative square conj iscomplex isreal logical_not sign real imag
            angle around sum prod mean var std average max min amax amin ptp all any count_nonzero cumsum
            cumprod argmax argmin sort argsort trace ravel transpose flip fliplr flipud rot90 tril triu
            diag diagflat diagonal diff zeros_like ones_like nonzero atleast_3d copy shape size ndim
            iscomplexobj isrealobj
        """)
        for x in "mi"
    ),
    *(
        f"{name}(holes)"
        for name in words("""
            isnan isinf isfinite isposinf isneginf
        """)
    ),
    *(
        f"{name}({operands})"
        for name in words("""
            add subtract multiply divide floor_divide mod power float_power maximum minimum arctan2 hypot
            logaddexp logaddexp2 heaviside equal not_equal less less_equal greater greater_equal
            logical_and logical_or logical_xor isclose allclose array_equal divmod dot inner outer kron
            append
        """)
        for operands in ("m, k + 1", "i, 2")
    ),
]
CALLS += statements("""
    gcd(i, k); lcm(i, 4); bitwise_and(i, 3); bitwise_or(b, b); bitwise_xor(i, k); bitwise_not(b);
    add(b, b); array([1, 2.5]); array(k, ndmin=3); array([p, k]); asarray([[1, 2]], 'float32'); zeros(3);
    ones((2, 1), int); full((2, 3), p); full_like(i, 2.5); arange(4); arange(1, 2, 0.25); arange(3, 1);
    eye(2, 3, 1); identity(2); tri(3, 2, -1); linspace(0, 1, 5); linspace(p, 2, 4, False, True, axis=1);
    logspace(0, 2, 3); geomspace(1, 8, 4); meshgrid(p, p); ix_(k, b); vander(p); diag(p, -1);
    diagonal(t, 1, 2, 0); diag_indices(2); reshape(t, (4, -1), 'F'); moveaxis(t, (0, 1), (-1, 0));
    swapaxes(t, 0, -1); transpose(t, (-1, 0, 1)); squeeze(m[:1]); expand_dims(m, 1);
    broadcast_to(p, (2, 3)); broadcast_arrays(m, k); concatenate([m, i], 1); stack([p, k], 1);
    hstack([p, k]); vstack([m, p]); dstack([m, m]); split(t, [1, 3], 2); hsplit(m, 3); vsplit(m, 2);
    dsplit(t, 2); tile(p, (2, 2)); repeat(m, 2); pad(m, ((1, 0), (0, 2)), 'reflect'); roll(m, 2);
    take(m, [1, 9], mode='clip'); take(m, [-1, 4], 1, mode='wrap'); take_along_axis(m, k[None], 1);
    compress(b, m, 1); where(b, m, 0); where(b); select([m > 1, m > 0], [m, -m], 7); clip(m, 0, None);
    around(m, 1); var(t, 1, ddof=1); average(m, 1, p, True); sum(b); max(b); nansum(holes[:2]);
    nanprod(holes[:2]); nanmean(holes[:2]); matmul(p, t); matmul(m, k); dot(m, t); tensordot(t, t, 3);
    vdot(z, z); cross(m, p); einsum('ij,j', m, k); polyval(k, m); angle(z, True);
    isclose(holes, holes, equal_nan=True); arccosh(p + 1); nextafter(p, p * 2); diff(t, 2, 1);
    rot90(t, 3, (2, 0));
""")
EXPRESSIONS = statements("""
    i + 0.5; m * k; i / 2; k < p; m @ p; 2.5 ** k; m + [1, 2, 3]; m.T; t.reshape(6, 4); t.reshape((-1,));
    i.astype('float32'); m.ravel(); m.clip(0, 1); m.max(1); m.tolist(); t[:, k]; t[[0, -1], :, [1, 2]];
    t[1, k]; t[..., [[0], [3]]]; t[:, b, 1:]; t[None, :, k, k]; m[m > 0]; t[0, :, k];
""")
# TensorFlow's dtypes for these are neither NumPy's nor in keeping with its other functions'.
OWN_DTYPES = (
    "np.log2",
    "np.log10",
    "np.float_power",
    "np.fabs",
    "np.append",
    "np.shape",
    "np.size",
    "np.linspace(p",
)


def evaluate(source, library, convert):
    arrays = {name: convert(array) for name, array in ARRAYS.items()}
    return eval(source, {"np": library, **arrays})


def dtypes_of(tf, result):
    return [getattr(getattr(leaf, "dtype", None), "name", None) for leaf in tf.nest.flatten(result)]


@asked_of_tensorflow
def tensorflow_dtypes(tf):
    tnp = tf.experimental.numpy
    tnp.experimental_enable_numpy_behavior()
    sources = [f"np.{call}" for call in CALLS] + EXPRESSIONS
    return {each: outcome(lambda: dtypes_of(tf, evaluate(each, tnp, tf.constant))) for each in sources}


def check(source):
    ours, expected = evaluate(source, tf.experimental.numpy, tf.constant), evaluate(source, np, np.asarray)
    if source.startswith("np.shape"):
        expected = np.array(expected)
    for got, wanted in zip(tf.nest.flatten(ours), tf.nest.flatten(expected), strict=True):
        assert np.shape(got) == np.shape(wanted)
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)
    theirs = tensorflow_dtypes()[source]
    if isinstance(theirs, list) and not source.startswith(OWN_DTYPES):  # TensorFlow fails on some of these
        assert dtypes_of(tf, ours) == theirs


@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")
@pytest.mark.parametrize("call", CALLS)
def test_function(call):
    check(f"np.{call}")


@pytest.fixture
def numpy_behavior():
    tf.experimental.numpy.experimental_enable_numpy_behavior()
    yield
    disable_numpy_behavior()


@pytest.mark.parametrize("source", EXPRESSIONS)
def test_numpy_behavior(source, numpy_behavior):
    check(source)


def test_functions_trace_and_differentiate(numpy_behavior):
    tnp = tf.experimental.numpy

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tnp.sum(tnp.square(tnp.triu(x)[:, [0, 2]] * tnp.arange(2)))
        return tape.gradient(loss, x)

    np.testing.assert_allclose(gradient(ARRAYS["m"]), [[0, 0, 4], [0, 0, -1.5]])


def test_random_numbers_follow_the_seed():
    random = tf.experimental.numpy.random
    draws = []
    for _ in range(2):
        random.seed(3)
        draws.append(
            [random.randn(2, 3), random.rand(4), random.uniform([0, 5], 6), random.randint(9, size=5)]
        )
    tf.random.set_seed(None)
    assert [draw.shape for draw in draws[0]] == [(2, 3), (4,), (2,), (5,)]
    assert all(np.array_equal(*pair) for pair in zip(*draws))


def test_poisson_counts_follow_their_rates():
    tf.experimental.numpy.random.seed(0)
    counts = tf.experimental.numpy.random.poisson([1, 50], size=(400, 2))
    tf.random.set_seed(None)
    assert counts.dtype == tf.int64
    np.testing.assert_allclose(np.mean(counts, 0), [1, 50], rtol=0.2)


def test_unsupported_arguments_are_refused():
    with pytest.raises(ValueError, match="`out`"):
        tf.experimental.numpy.mean([1.0], out=np.zeros(()))
    with pytest.raises(ValueError, match="'legacy'"):
        tf.experimental.numpy.experimental_enable_numpy_behavior(dtype_conversion_mode="all")


def test_the_cross_product_of_plane_vectors_is_a_number():
    """As in TensorFlow. Newer versions of NumPy refuse them."""
    assert tf.experimental.numpy.cross([1.0, 2.0], [3.0, 5.0]) == -1
