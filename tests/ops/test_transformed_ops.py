"""Each op's record under vectorized_map and in forward mode, held against plain eager calls."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import probes
from oracle import Raised, assert_same, outcome

RECORDS = [
    pytest.param(record, id=f"{path.stem.removeprefix('cases_')}-{record.name}")
    for path in sorted(Path(__file__).parent.glob("cases_*.py"))
    for record in probes.load_records(path)
    if record.gradient and record.samples
]
ROWS = 2


def differentiable_calls(record):
    return [call for call in probes.calls(record, "samples") if call.having(("float32", "float64"))]


@pytest.mark.parametrize("record", RECORDS)
def test_vectorized(record):
    """Values and gradients, with all inputs varying and with each float input varying alone."""
    for call in differentiable_calls(record):
        floats, weights = call.having(probes.DIFFERENTIABLE), probes.cotangents(tf, call)
        shared = call.tensors(tf)
        choices = [[position] for position in floats[:3]] if len(shared) > 1 else []
        for varying in [sorted({*floats, *call.having(("int32", "int64", "bool"))}), *choices]:

            def row(elements):
                tensors = [dict(zip(varying, elements)).get(i, tensor) for i, tensor in enumerate(shared)]
                return call(tf, tensors), probes.gradients(tf, call, tensors, weights)

            rows = [
                [shared[i] * (1 - n / 16) if i in floats else shared[i] for i in varying] for n in range(ROWS)
            ]
            expected = tf.nest.map_structure(
                lambda *r: None if r[0] is None else tf.stack(r), *map(row, rows)
            )
            found = tf.vectorized_map(row, [tf.stack(column) for column in zip(*rows)])
            assert_same(found, expected, max(record.tolerance or 0, 1e-4), f"{call.label}, varying {varying}")


@pytest.mark.parametrize("record", RECORDS)
def test_gradient_around_vectorized_map(record):
    for call in differentiable_calls(record)[:2]:
        function, sources = probes.of_sources(tf, call, call.tensors(tf))
        weights = [np.stack([weight] * ROWS) for weight in probes.cotangents(tf, call)]

        def mapped(sources):
            first, *shared = sources
            return tf.vectorized_map(lambda x: function([x, *shared]), tf.stack([first] * ROWS))

        expected = [None if each is None else each * ROWS for each in probes.gradients(tf, call)]
        found = probes.pull_back(tf, mapped, sources, weights)
        assert_same(found, expected, max(record.tolerance or 0, 1e-4), call.label)


@pytest.mark.parametrize("record", [each for each in RECORDS if "unknown_sizes" not in each.values[0].skip])
def test_vectorized_gradients_traced_with_unknown_sizes(record):
    for call in differentiable_calls(record)[:2]:
        if isinstance(outcome(probes.inferred_shapes, tf, call, "unknown_sizes"), Raised):
            continue  # such as tf.unstack without `num`
        floats, weights = call.having(probes.DIFFERENTIABLE), probes.cotangents(tf, call)
        shared = call.tensors(tf)

        def row(elements):
            tensors = [dict(zip(floats, elements)).get(i, tensor) for i, tensor in enumerate(shared)]
            found = probes.gradients(tf, call, tensors, weights)
            return [tf.zeros_like(x) if each is None else each for x, each in zip(elements, found)]

        stacks = [tf.stack([shared[i], shared[i] * 0.9]) for i in floats]
        specs = [tf.TensorSpec([None] * stack.ndim, stack.dtype) for stack in stacks]
        function = tf.function(lambda *stacks: tf.vectorized_map(row, stacks), autograph=False)
        graph = function.get_concrete_function(*specs).graph
        found, expected = graph.replay(stacks + graph.captured), tf.vectorized_map(row, stacks)
        assert_same(found, expected, max(record.tolerance or 0, 1e-4), call.label)


@pytest.mark.parametrize("record", [each for each in RECORDS if each.values[0].gradient is True])
def test_forward_mode_is_the_transpose_of_reverse_mode(record):
    for call in differentiable_calls(record):
        function, sources = probes.of_sources(tf, call, call.tensors(tf))
        directions = [probes.direction(x.shape, x.dtype.name, 100 + seed) for seed, x in enumerate(sources)]
        with tf.autodiff.ForwardAccumulator(sources, directions) as accumulator:
            outputs = function(sources)
        forward = inner_product(accumulator.jvp(outputs), probes.cotangents(tf, call))
        reverse = inner_product(probes.gradients(tf, call), directions)
        assert forward == pytest.approx(reverse, rel=1e-3, abs=1e-3), call.label


def inner_product(tensors, arrays):
    return sum(np.vdot(t.numpy(), array).real for t, array in zip(tensors, arrays) if t is not None)
