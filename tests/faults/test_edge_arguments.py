"""No argument kills the process, hangs it or leaks an inner error. HEADRACE_TEST_SEEDS=0:40 goes further."""

import contextlib
import math
import os
import re
import warnings

import pytest
import tensorflow as tf
from edge_arguments import edge_calls, families

import probes
from children import Interrupted, assert_none_fail, interrupting_after
from headrace.core import guard
from headrace.ops import machine_code
from oracle import assert_same
from records import FLOATS

SEEDS = range(*map(int, os.environ.get("HEADRACE_TEST_SEEDS", "0:2").split(":")))
MANY = machine_code.MANY
REFUSALS = tf.errors.OpError, ValueError, TypeError, NotImplementedError


def attempt(probe, call):
    tf.random.set_seed(1)
    try:
        with interrupting_after(1):
            return probe(tf, call)
    except (*REFUSALS, Interrupted) as error:
        return error


def traced_gradients(call, tensors):
    with tf.GradientTape() as tape:
        tape.watch(sources := [tensors[at] for at in call.having(FLOATS)])
        outputs = probes.differentiable_outputs(tf, call(tf, tensors))
    with contextlib.suppress(LookupError):  # it has no gradient
        return outputs and tape.gradient(outputs, sources)


def tensors_of(result):
    return [each for each in tf.nest.flatten(result, expand_composites=True) if tf.is_tensor(each)]


def assert_close(found, wanted, tolerance):
    """Extreme arguments cancel, so floats are compared on the scale of the largest."""
    scale = tf.reduce_max(tf.abs(wanted)).numpy() if wanted.dtype.is_floating else 1
    scale = scale if 1 < scale < math.inf else None
    assert_same(*(each / scale if scale else each for each in (found, wanted)), tolerance)


def check(call):
    guard.side, os.environ["HEADRACE_COMPILE"] = guard.SIDES[len(call.label) % 2], "always"
    machine_code.MANY = 2 if len(call.label) % 3 else MANY  # small samples then reach the native loops too
    warnings.simplefilter("ignore")
    if call.record.gradient and call.having(FLOATS):
        attempt(lambda tf, call: tf.function(traced_gradients, autograph=False)(call, call.tensors(tf)), call)
    eager, compiled = attempt(probes.eager, call), attempt(probes.traced, call)
    if any(isinstance(each, tf.errors.ResourceExhaustedError | Interrupted) for each in (eager, compiled)):
        return  # the two need different amounts of memory and time
    if isinstance(eager, Exception):
        is_excused = "refusal" in call.record.skip
        assert isinstance(compiled, Exception) or is_excused, f"only the eager call is refused: {eager}"
    elif not isinstance(compiled, Exception):  # tracing may refuse more, as in TensorFlow
        for found, wanted in zip(*map(tensors_of, (compiled, eager)), strict=True):
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            # Only some kernels multiply weights that are not finite by the zeros of padding.
            if math.prod(wanted.shape) <= 1 << 20 and not re.search("conv.*(inf|nan)", call.label):
                assert_close(found, wanted, call.record.tolerance)


@pytest.mark.parametrize("family", families())
def test_an_extreme_argument_gives_a_result_or_a_refusal(family):
    assert_none_fail(check, edge_calls(families()[family], SEEDS), memory=1 << 30, seconds=10)
