"""Compiled code against the interpreter. To search further, set HEADRACE_TEST_SEEDS=0:2000."""

import os
import random

import numpy as np
import pytest
import tensorflow as tf
from mixed_programs import MixedProgram
from random_programs import Program, SecondOrderProgram

from children import assert_none_fail
from headrace.compiler import sizes
from headrace.compiler.cpu.target import current_target
from headrace.compiler.options import PASSES
from headrace.compiler.program import Program as Compiled
from headrace.core import guard

SEEDS = range(*map(int, os.environ.get("HEADRACE_TEST_SEEDS", "0:48").split(":")))
EXACT = 1, 4, 7  # of every eight seeds, those whose programs mix all dtypes


def program_of(seed):
    if seed % 8 in EXACT:
        return MixedProgram(seed)
    if seed % 8 == 2:
        return SecondOrderProgram(seed)
    return Program(seed, np.float64 if seed % 3 == 0 else np.float32)


def run(seed, monkeypatch, policy):
    monkeypatch.setenv("HEADRACE_COMPILE", policy)
    program = program_of(seed)
    function = tf.function(program, autograph=False)
    tensors = (tensor for _ in range(2) for tensor in [*function(*program.inputs), *program.variables])
    # NumPy's comparisons do not know the NaN of bfloat16.
    return [(tf.cast(each, tf.float32) if each.dtype == tf.bfloat16 else each).numpy() for each in tensors]


def check(seed, monkeypatch):
    expected = run(seed, monkeypatch, "never")
    for found, wanted in zip(run(seed, monkeypatch, "always"), expected, strict=True):
        if seed % 8 in EXACT:
            np.testing.assert_array_equal(found, wanted, strict=True)
            continue
        tolerance = 1e-9 if wanted.dtype == np.float64 else 3e-4
        scale = max(1.0, np.abs(wanted).max())
        np.testing.assert_allclose(found, wanted, tolerance, tolerance * scale, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_at_the_hosts_width(seed, monkeypatch):
    check(seed, monkeypatch)


@pytest.mark.parametrize("seed", SEEDS)
def test_between_guard_pages(seed, monkeypatch):
    """The same programs as at each width, whose kernels are by then in the cache."""
    is_narrow = seed % 3 == 1 and "+avx2" in current_target().features
    if is_narrow:
        monkeypatch.setenv("HEADRACE_ISA", "avx2")

    def check_on(side):
        guard.side = side
        check(seed + 100_000 * is_narrow, monkeypatch)

    assert_none_fail(check_on, guard.SIDES)


@pytest.mark.parametrize("seed", SEEDS)
def test_at_the_avx2_width(seed, monkeypatch):
    if "+avx2" not in current_target().features:
        pytest.skip("this processor cannot run AVX2")
    monkeypatch.setenv("HEADRACE_ISA", "avx2")
    assert current_target().vector_bytes == 32
    check(seed + 100_000, monkeypatch)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_one_pass_off(seed, monkeypatch):
    monkeypatch.setenv("HEADRACE_DISABLE", PASSES[seed % len(PASSES)])
    check(seed + 200_000, monkeypatch)


@pytest.mark.parametrize("seed", SEEDS[:8])
def test_threads_do_not_change_a_bit(seed, monkeypatch):
    shared = run(seed, monkeypatch, "always")
    monkeypatch.setenv("HEADRACE_DISABLE", "threads")
    for found, wanted in zip(run(seed, monkeypatch, "always"), shared, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_sizes_given_at_run_time(seed, monkeypatch):
    """Kernels are scheduled for other sizes than they get, as when they serve many shapes."""
    chance = random.Random(seed)

    def generalize(kernel, origin):
        numbers = []
        sizes.with_numbers(kernel, lambda number: numbers.append(number) or number)
        varying = [at for at in range(len(numbers)) if chance.random() < 0.6]
        other = [chance.randint(2, 90) if at in varying else number for at, number in enumerate(numbers)]
        return sizes.template(kernel, other, varying).kernel, [numbers[at] for at in varying]

    monkeypatch.setattr(Compiled, "varies", lambda *_: chance.random() < 0.5)
    monkeypatch.setattr(sizes.Templates, "for_plan", lambda self: generalize)
    check(seed + 300_000, monkeypatch)
