"""Which shapes get a plan, once a function has met many."""

import numpy as np
import pytest
import tensorflow as tf

from headrace.compiler.executable import Executable
from headrace.core import config


@pytest.fixture
def plans(monkeypatch):
    monkeypatch.setenv("HEADRACE_COMPILE", "auto")
    made, compile = [], Executable.compile
    monkeypatch.setattr(Executable, "compile", lambda *given: made.append(None) or compile(*given))
    return made


def called_with_many_lengths(first=lambda: None):
    def total(x):
        first()
        return tf.reduce_sum(tf.abs(x * 2 - 3)) + 1

    function = tf.function(total, input_signature=[tf.TensorSpec([None])])
    for length in range(2, 22):
        assert function(np.ones(length, np.float32)) == length + 1
    return function


def test_a_shape_gets_a_plan_when_it_recurs_or_is_large(plans):
    function = called_with_many_lengths()
    assert len(plans) == 16
    for call in range(1, 11):
        assert function(np.ones(30, np.float32)) == 31
        assert len(plans) == 16 + (call > 8)
    assert function(np.ones(1 << 20, np.float32)) == (1 << 20) + 1
    assert len(plans) == 18


def test_a_function_that_assigns_is_always_compiled(plans):
    calls = tf.Variable(0)
    called_with_many_lengths(lambda: calls.assign_add(1))
    assert len(plans) == calls.numpy() == 20


def test_op_determinism_compiles_every_shape(plans, monkeypatch):
    monkeypatch.setattr(config._hints, "determinism", True)
    called_with_many_lengths()
    assert len(plans) == 20
