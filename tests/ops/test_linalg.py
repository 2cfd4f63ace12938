"""Linear algebra and signals where TensorFlow cannot be the oracle: it fails there, or is wrong."""

import numpy as np
import pytest
import tensorflow as tf

MODES = pytest.mark.parametrize("mode", [lambda f: f, tf.function], ids=["eager", "traced"])
RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(3, 3))


def gradient(function):
    def of(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    return of


def differences(function, x, step=1e-6):
    def along(direction):
        return np.real(np.sum(function(x + step * direction) - function(x - step * direction))) / (2 * step)

    units = np.eye(x.size).reshape(-1, *x.shape)
    slopes = [along(unit) + (1j * along(1j * unit) if np.iscomplexobj(x) else 0) for unit in units]
    return np.reshape(slopes, x.shape)


@MODES
@pytest.mark.parametrize(
    "matrix",
    [
        [[3.0, 6], [1, 2]],
        [[[1.0, 2, 3], [2, 4, 6], [0, 1, 5]], np.ones((3, 3)), np.zeros((3, 3)), np.eye(3)],
        [[1j, 2], [-1, 2j]],
    ],
)
def test_determinant_gradient_at_singular_matrices(mode, matrix):
    x = np.array(matrix)
    found = mode(gradient(tf.linalg.det))(tf.constant(x))
    np.testing.assert_allclose(found, differences(np.linalg.det, x), atol=1e-7)


@MODES
@pytest.mark.parametrize(
    "function",
    [
        tf.linalg.pinv,
        lambda x: tf.linalg.lstsq(x, WEIGHTS, fast=False),
        tf.linalg.sqrtm,
        tf.linalg.expm,
        gradient(tf.linalg.det),
    ],
)
def test_gradients_where_all_singular_values_are_equal(mode, function):
    def weighted(x):
        return function(tf.convert_to_tensor(x)) * WEIGHTS

    found = mode(gradient(weighted))(tf.eye(3, dtype=tf.float64))
    np.testing.assert_allclose(found, differences(weighted, np.eye(3)), atol=1e-6)


def test_gradient_of_a_complex_determinants_sign():
    def loss(x):
        sign, logarithm = tf.linalg.slogdet(x)
        return tf.math.real(sign * (2 + 1j) + logarithm)

    x = WEIGHTS + 1j * WEIGHTS.T**2
    np.testing.assert_allclose(gradient(loss)(tf.constant(x)), differences(loss, x), atol=1e-6)


@pytest.mark.parametrize("decompose", [tf.linalg.svd, tf.linalg.eigh, tf.linalg.eig])
def test_a_matrix_with_nan_spoils_only_its_own_results(decompose):
    values = decompose(np.array([np.full((2, 2), np.nan), 2 * np.eye(2)]))[0].numpy()
    np.testing.assert_array_equal(values, [[np.nan, np.nan], [2, 2]])


def test_refused_arguments():
    with pytest.raises(ValueError, match="only with fast=True"):
        tf.linalg.lstsq(WEIGHTS, WEIGHTS, 0.5, fast=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match="perturb_singular"):
        tf.linalg.tridiagonal_solve(WEIGHTS, WEIGHTS, perturb_singular=True)


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
@pytest.mark.parametrize(("lengths", "axes"), [(None, None), ([3, 7], [2, 0]), (None, [1])])
def test_transforms_over_any_axes(kind, norm, lengths, axes):
    x = np.random.default_rng(1).normal(size=(4, 3, 5)) * (1 if kind == "rfft" else 1 + 2j)
    found = getattr(tf.signal, f"{kind}nd")(x, lengths, axes, norm)
    np.testing.assert_allclose(found, getattr(np.fft, f"{kind}n")(x, lengths, axes, norm), atol=1e-12)


def test_damaged_wav_files_raise():
    whole = tf.audio.encode_wav(tf.zeros([3, 2]), 8000).numpy()
    eight_bit = whole[:34] + b"\x08" + whole[35:]
    no_channels = whole[:22] + b"\0" + whole[23:]
    for contents in [eight_bit, no_channels, *(whole[:size] for size in range(len(whole)))]:
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.audio.decode_wav(contents)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_large_matrices(dtype):
    parts = np.random.default_rng(2).normal(size=(2, 2, 70, 64))
    x = tf.constant((parts[0] + 1j * parts[1] if dtype is np.complex64 else parts[0]).astype(dtype))
    gram = tf.matmul(x, x, adjoint_a=True) / 64 + tf.eye(64, dtype=dtype)
    (s, u, v), (e, w), factor = tf.linalg.svd(x), tf.linalg.eigh(gram), tf.linalg.cholesky(gram)
    for found, expected in [
        (tf.matmul(*tf.linalg.qr(x)), x),
        (tf.matmul(*tf.linalg.qr(x, full_matrices=True)), x),
        (tf.matmul(u * tf.cast(s[:, None], dtype), v, adjoint_b=True), x),
        (tf.matmul(w * e[:, None], w, adjoint_b=True), gram),
        (tf.matmul(factor, factor, adjoint_b=True), gram),
        (tf.matmul(factor, tf.linalg.solve(factor, gram, adjoint=True), adjoint_a=True), gram),
    ]:
        np.testing.assert_allclose(found, expected, atol=1e-4)
