"""Random programs and op records give on the GPU what they give on the CPU.

HEADRACE_TEST_SEEDS=0:200 searches further, and HEADRACE_TEST_RECORDS=1 takes every record.
"""

import os
import random
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from test_random_graphs import EXACT, run

import probes
from headrace.compiler import sizes
from headrace.compiler.cuda import executable, graphs, layout, loops, lowering, product, schedule
from headrace.compiler.program import Program
from headrace.gpu import eager
from oracle import assert_same, outcome

SEEDS = range(*map(int, os.environ.get("HEADRACE_TEST_SEEDS", "0:12").split(":")))
EVERY = int(os.environ.get("HEADRACE_TEST_RECORDS", "40"))
RECORDS = [
    pytest.param(record, id=f"{path.stem.removeprefix('cases_')}-{record.name}")
    for path in sorted((Path(__file__).parents[1] / "ops").glob("cases_*.py"))
    for record in probes.load_records(path)
][::EVERY]


def take_other_paths(seed, monkeypatch):
    """Small programs then meet what only large ones would, and kernels get other sizes than they expect."""
    chance = random.Random(seed)
    choices = [
        (lowering, "FEWEST_FOR_LIBRARY", 0),
        (loops, "_ENOUGH_THREADS", 4),
        (product, "_ENOUGH_TILES", 1),
        (graphs, "MOST_UNROLLED", 0),
        (layout, "_LARGEST_APART", 0),
        (executable, "_LARGE", 0),
        (schedule, "_MOST_BLOCKS", 2),
        (schedule, "_NARROW", 0),
    ]
    for choice in choices:
        if chance.random() < 0.5:
            monkeypatch.setattr(*choice)

    def generalize(kernel, origin):
        numbers = []
        sizes.with_numbers(kernel, lambda number: numbers.append(number) or number)
        varying = [at for at in range(len(numbers)) if chance.random() < 0.6]
        other = [chance.randint(2, 90) if at in varying else number for at, number in enumerate(numbers)]
        return sizes.template(kernel, other, varying).kernel, [numbers[at] for at in varying]

    if chance.random() < 0.3:
        monkeypatch.setattr(Program, "varies", lambda *_: chance.random() < 0.5)
        monkeypatch.setattr(sizes.Templates, "for_plan", lambda self: generalize)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed, gpu, monkeypatch):
    with tf.device("CPU"):
        expected = run(seed, monkeypatch, "never")
    if seed % 3:
        take_other_paths(seed, monkeypatch)
    for found, wanted in zip(run(seed, monkeypatch, "always"), expected, strict=True):
        if seed % 8 in EXACT:
            np.testing.assert_array_equal(found, wanted, strict=True)
        else:
            tolerance = 1e-9 if wanted.dtype == np.float64 else 3e-4
            scale = max(1.0, np.abs(wanted).max())
            np.testing.assert_allclose(found, wanted, tolerance, tolerance * scale, strict=True)


def together(calls, probe):
    function = tf.function(lambda inputs: list(map(probe, calls, inputs)), autograph=False)
    return function([call.tensors(tf) for call in calls])


@pytest.mark.parametrize("record", RECORDS)
def test_record(record, gpu, monkeypatch):
    try:
        check_record(record, monkeypatch)
    except ModuleNotFoundError as error:  # a machine with a GPU may lack what a host op needs
        pytest.skip(str(error))


def check_record(record, monkeypatch):
    calls = [] if "compiled" in record.skip else probes.good_calls(record)
    smooth = [] if "compiled_gradient" in record.skip else probes.gradient_calls(record)
    smooth = [call for call in smooth if " as " not in call.label]
    bad = [] if "bad_traced" in record.skip else probes.calls(record, "bad")
    with tf.device("CPU"):
        monkeypatch.setenv("HEADRACE_COMPILE", "never")
        values = [probes.eager(tf, call) for call in calls]
        weights = {call.label: probes.cotangents(tf, call) for call in smooth}
        gradients = [probes.gradients(tf, call) for call in smooth]
        failures = [outcome(probes.traced, tf, call) for call in bad]
    monkeypatch.setenv("HEADRACE_COMPILE", "always")
    if len(record.name) % 2:
        monkeypatch.setattr(lowering, "FEWEST_FOR_LIBRARY", 0)

    assert_same(
        together(calls, lambda call, tensors: call(tf, tensors)), values, record.tolerance, "compiled"
    )
    found = together(smooth, lambda call, tensors: probes.gradients(tf, call, tensors, weights[call.label]))
    assert_same(found, gradients, record.tolerance or None, "gradients")
    assert_same([outcome(probes.traced, tf, call) for call in bad], failures, where="bad")
    monkeypatch.setattr(eager, "FEWEST_ELEMENTS", 0)
    assert_same([probes.eager(tf, call) for call in calls[:1]], values[:1], record.tolerance, "eager")
