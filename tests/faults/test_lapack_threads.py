"""LAPACK runs on one thread, and the user's own NumPy keeps its threads."""

import numpy as np
import pytest
import scipy.linalg
import tensorflow as tf
import threadpoolctl


def thread_counts():
    return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}


def test_a_decomposition_borrows_the_setting(monkeypatch):
    seen, decompose = [], np.linalg.eigvalsh
    monkeypatch.setattr(np.linalg, "eigvalsh", lambda x: seen.append(thread_counts()) or decompose(x))
    with threadpoolctl.threadpool_limits(2, "blas"):
        np.testing.assert_allclose(tf.linalg.eigvalsh(scipy.linalg.toeplitz([2.0] + [0] * 99)), 2)
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.linalg.inv(tf.zeros([100, 100]))
        assert (seen, thread_counts()) == ([{1}], {2})
