"""The guard mode notices a kernel that strays by one element, from any kind of buffer."""

import numpy as np
import pytest
import tensorflow as tf

from children import failures
from headrace.compiler.cpu import table
from headrace.core import guard


@pytest.mark.parametrize("home", ["argument", "result", "variable", "constant", "arena"])
def test_a_stray_access_ends_the_process(home, monkeypatch):
    monkeypatch.setenv("HEADRACE_COMPILE", "always")
    honest = table.without_offsets
    row = table.Table._row

    def run(case):
        guard.side, shift = case

        def shifted_row(self, step, picks):
            def shifted(kernel, sizes):
                kernel, offsets = honest(kernel, sizes)
                return kernel, [at + shift * (each.home == home) for at, each in zip(offsets, step.arguments)]

            table.without_offsets = shifted
            return row(self, step, picks)

        table.Table._row = shifted_row
        values = np.arange(25, dtype=np.float32).reshape(5, 5)
        variable = tf.Variable(values)
        tf.function(lambda x: tf.tanh(x @ variable + values) @ x)(tf.constant(values))

    cases = [("after", 0), ("before", 0), ("after", 4), ("before", -4)]
    assert failures(run, cases) == [(case, "the process ended with SIGSEGV") for case in cases[2:]]
