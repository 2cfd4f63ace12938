"""The last, partly filled vector of a loop touches nothing beyond its buffer."""

import numpy as np
import pytest
import tensorflow as tf

from children import assert_none_fail
from headrace.compiler.cpu.target import current_target
from headrace.core import guard


@pytest.mark.parametrize("isa", ["", "avx2"])
def test_narrowing_stores_and_strided_loads(isa, monkeypatch):
    if isa and "+avx2" not in current_target().features:
        pytest.skip("this processor cannot run AVX2")
    monkeypatch.setenv("HEADRACE_ISA", isa)
    monkeypatch.setenv("HEADRACE_COMPILE", "always")

    def check(rows):
        guard.side = "after"
        x = tf.constant(np.random.default_rng(rows).integers(-8, 8, (rows, 3)), tf.float32)

        def narrowed(x):
            halves = tf.cast(x[:, 0], tf.bfloat16)
            return tf.cast(tf.cast(x[:, 1], tf.int32), tf.int8), tf.maximum(tf.sort(halves), -8)

        for function in (narrowed, lambda x: [tf.argmax(x, 1, tf.int32)]):
            for found, wanted in zip(tf.function(function)(x), function(x), strict=True):
                np.testing.assert_array_equal(found, wanted)

    assert_none_fail(check, [17, 33, 93])
