"""The accuracy of the compiled inverse trigonometric and hyperbolic functions."""

import numpy as np
import pytest
import tensorflow as tf

SPECIAL = [0.0, 1.0, np.inf, np.nan, 1 - 2**-20, 1 + 2**-20, 88.9, 89.5, 710.2, 3e38]


def assert_close(name, *arguments):
    dtype = arguments[0].dtype
    found = tf.function(getattr(tf.math, name))(*arguments).numpy()
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(*map(np.float64, arguments)).astype(dtype)
    np.testing.assert_allclose(found, wanted, rtol=5 * np.finfo(dtype).eps, atol=1e-37)
    numbers = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(wanted[numbers]))


def values(dtype):
    sizes = np.concatenate([SPECIAL, np.linspace(0, 3, 5001), np.geomspace(1e-30, 1e30, 5001)])
    return np.concatenate([sizes, -sizes]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", "tan asin acos atan sinh cosh asinh acosh atanh".split())
def test_one_argument(name, dtype):
    assert_close(name, values(dtype))


def test_atan2():
    some = np.float32([*SPECIAL, *-np.array(SPECIAL), *values(np.float32)[::200]])
    assert_close("atan2", some[:, None], some)
