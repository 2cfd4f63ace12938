"""The checks that every op's record goes through; `records.py` describes them."""

import contextlib
import dataclasses
import traceback
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import oracle
import probes
import records
from oracle import Raised, assert_same


@dataclasses.dataclass
class Case:
    path: Path
    position: int
    record: records.Record

    def tensorflow(self, check, label):
        return oracle.ask(self.path, (self.position, check, label))

    def assert_same(self, ours, expected, where):
        __tracebackhide__ = True
        assert_same(ours, expected, self.record.tolerance, where)

    def assert_same_gradients(self, ours, expected, where):
        __tracebackhide__ = True
        assert_same(ours, expected, self.record.tolerance or None, where)


CASES, LOAD_ERRORS, CHECKS = [], {}, set()
for _path in sorted(Path(__file__).parent.glob("cases_*.py")):
    try:
        CASES += [Case(_path, *numbered) for numbered in enumerate(probes.load_records(_path))]
        LOAD_ERRORS[_path] = None
    except Exception:
        LOAD_ERRORS[_path] = traceback.format_exc()


def family(path):
    return path.stem.removeprefix("cases_")


def for_records(check, applies=lambda record: True):
    CHECKS.add(check)
    selected = [
        pytest.param(
            case,
            id=f"{family(case.path)}-{case.record.name}",
            marks=[pytest.mark.skip(reason=case.record.skip[check])] if check in case.record.skip else [],
        )
        for case in CASES
        if applies(case.record)
    ]
    return pytest.mark.parametrize("case", selected)


@contextlib.contextmanager
def naming(call):
    try:
        yield
    except Exception as error:
        error.add_note(f"in {call.label}, of {[f'{a.dtype}{list(a.shape)}' for a in call.arrays]}")
        raise


@pytest.mark.parametrize("path", LOAD_ERRORS, ids=family)
def test_cases_file_is_sound(path):
    assert LOAD_ERRORS[path] is None, LOAD_ERRORS[path]
    for record in (case.record for case in CASES if case.path == path):
        assert record.samples or record.edges or record.bad, f"{record.name} checks nothing"
        assert set(record.skip) <= CHECKS, f"{record.name} skips a check that does not exist"


@for_records("eager", probes.good_calls)
def test_eager(case):
    for call in probes.good_calls(case.record):
        with naming(call):
            expected = case.tensorflow("eager", call.label)
            assert not isinstance(expected, Raised), f"TensorFlow refuses this sample: {expected}"
            case.assert_same(probes.eager(tf, call), expected, call.label)


@for_records("gradient", probes.gradient_calls)
def test_gradient(case):
    answers = [(call, case.tensorflow("gradient", call.label)) for call in probes.gradient_calls(case.record)]
    answers = [(call, expected) for call, expected in answers if not isinstance(expected, Raised)]
    if not answers:
        pytest.skip("TensorFlow has no gradient to compare with")
    for call, expected in answers:
        with naming(call):
            case.assert_same_gradients(probes.gradients(tf, call), expected, call.label)


def check_derivative(function, arrays, order):
    """Holds the gradient of `function`, on lists of float64 tensors, against a central difference."""
    step = 1e-6
    directions = [probes.direction(a.shape, "float64", 100 + seed) for seed, a in enumerate(arrays)]

    def moved(distance):
        return [tf.constant(np.asarray(a + distance * d)) for a, d in zip(arrays, directions)]

    def inner(tensors, others):
        return sum(float(np.sum(t.numpy() * other)) for t, other in zip(tensors, others) if t is not None)

    ahead, behind = function(moved(step)), function(moved(-step))
    weights = [probes.direction(output.shape, "float64", seed) for seed, output in enumerate(ahead)]
    numeric = (inner(ahead, weights) - inner(behind, weights)) / (2 * step)
    analytic = inner(probes.pull_back(tf, function, moved(0), weights), directions)
    assert analytic == pytest.approx(numeric, rel=1e-4, abs=1e-5), f"with {order - 1} more order(s) to go"

    def backward(tensors):
        gradients = probes.pull_back(tf, function, tensors[: len(arrays)], tensors[len(arrays) :])
        return [gradient for gradient in gradients if gradient is not None]

    if order > 1:
        # The weights are inputs too, so that a linear op's gradient is itself differentiated.
        check_derivative(backward, arrays + weights, order - 1)


def smooth_calls(record):
    samples = probes.calls(record, "samples") if record.gradient else []
    return [call.recast("float64") or call for call in samples if call.having(records.FLOATS)]


@for_records("finite_differences", smooth_calls)
def test_finite_differences(case):
    for call in smooth_calls(case.record):
        with naming(call):
            function, sources = probes.of_sources(tf, call, call.tensors(tf), ("float64",))
            arrays = [np.asarray(source.numpy()) for source in sources]
            check_derivative(function, arrays, 2 if case.record.gradient is True else case.record.gradient)


@for_records("bad", lambda record: record.bad)
def test_bad(case):
    for call in probes.calls(case.record, "bad"):
        expected = case.tensorflow("bad", call.label)
        assert isinstance(expected, Raised), f"TensorFlow accepts {call.label}"
        assert_same(oracle.outcome(probes.eager, tf, call), expected, where=call.label)


@for_records("bad_traced", lambda record: record.bad)
def test_bad_traced(case, monkeypatch):
    monkeypatch.setenv("HEADRACE_COMPILE", "always")
    for call in probes.calls(case.record, "bad"):
        expected = case.tensorflow("bad_traced", call.label)
        ours = oracle.outcome(probes.traced, tf, call)
        if isinstance(expected, Raised):
            assert_same(ours, expected, where=call.label)
        else:  # TensorFlow's graph optimizer can drop the faulty op.
            assert isinstance(ours, Raised), f"{call.label} was accepted"


def compile_together(calls, probe, monkeypatch):
    monkeypatch.setenv("HEADRACE_COMPILE", "always")

    def function(inputs):
        return [probe(call, tensors) for call, tensors in zip(calls, inputs)]

    results = tf.function(function, autograph=False)([call.tensors(tf) for call in calls])
    return {call.label: result for call, result in zip(calls, results)}


@for_records("compiled", probes.good_calls)
def test_compiled(case, monkeypatch):
    calls = probes.good_calls(case.record)
    compiled = compile_together(calls, lambda call, tensors: call(tf, tensors), monkeypatch)
    case.assert_same(compiled, {call.label: probes.eager(tf, call) for call in calls}, "compiled")


def written_gradient_calls(record):
    return [call for call in probes.gradient_calls(record) if " as " not in call.label]


@for_records("compiled_gradient", written_gradient_calls)
def test_compiled_gradient(case, monkeypatch):
    calls = written_gradient_calls(case.record)
    weights = {call.label: probes.cotangents(tf, call) for call in calls}
    compiled = compile_together(
        calls, lambda call, tensors: probes.gradients(tf, call, tensors, weights[call.label]), monkeypatch
    )
    case.assert_same_gradients(compiled, {c.label: probes.gradients(tf, c) for c in calls}, "compiled")


def check_shapes(case, knowledge, monkeypatch):
    monkeypatch.setenv("HEADRACE_COMPILE", "never")
    answers = [
        (call, case.tensorflow(knowledge, call.label)) for call in probes.calls(case.record, "samples")
    ]
    answers = [(call, theirs) for call, theirs in answers if not isinstance(theirs, Raised)]
    if not answers:
        pytest.skip("TensorFlow cannot trace this either")
    for call, theirs in answers:
        with naming(call):
            function, inferred = probes.trace_with(tf, call, knowledge)
            expected = probes.eager(tf, call)
            actual = [leaf.shape for leaf in tf.nest.flatten(expected) if tf.is_tensor(leaf)]
            for ours, real, reference in zip(map(tf.TensorShape, inferred), actual, theirs, strict=True):
                assert ours.is_compatible_with(real), f"inferred {ours}, but the result is {real}"
                if knowledge != "unknown_rank" and real.is_compatible_with(reference):
                    assert ours.is_subtype_of(tf.TensorShape(reference)), f"inferred {ours}, not {reference}"
            case.assert_same(function(*call.tensors(tf)), expected, call.label)


@for_records("static_shapes", lambda record: record.samples)
def test_static_shapes(case, monkeypatch):
    check_shapes(case, "static_shapes", monkeypatch)


@for_records("unknown_sizes", lambda record: record.samples)
def test_unknown_sizes(case, monkeypatch):
    check_shapes(case, "unknown_sizes", monkeypatch)


@for_records("unknown_rank", lambda record: record.samples)
def test_unknown_rank(case, monkeypatch):
    check_shapes(case, "unknown_rank", monkeypatch)


@for_records("signature", lambda record: record.call is None)
def test_signature(case):
    assert probes.parameters(probes.public_function(tf, case.record)) == case.tensorflow("signature", "")
