"""Built code against the interpreter, on each family. To search further, set HEADRACE_TEST_SEEDS=0:500."""

import os

import numpy as np
import pytest
import tensorflow as tf
from c_programs import build_function, run_built
from random_programs import Program

from headrace.compiler.cpu import jit
from headrace.compiler.cpu.builder import Code
from headrace.compiler.cpu.target import Target
from headrace.compiler.cpu.walker import emit_runtime
from headrace.deploy.interface import CannotBuild

SEEDS = range(*map(int, os.environ.get("HEADRACE_TEST_SEEDS", "0:4").split(":")))
FAMILIES = ["x86_64-linux-gnu", "aarch64-linux-gnu", "armv7-linux-gnueabihf", "i686-linux-android"]
EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -2.5, 0.5, -3.0, 1e3, -1e3, 1e30, -1e30, np.inf, -np.inf, np.nan]

on_each_family = pytest.mark.parametrize("triple", FAMILIES)


def run_once(folder, triple, function, *arrays):
    """Pairs of what was built and what eager ops give."""
    ((status, found),) = run_built(folder, triple, build_function(function, arrays, triple), [arrays])
    assert status == 0
    return zip(found, [y.numpy() for y in function(*map(tf.constant, arrays))], strict=True)


@on_each_family
@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed, triple, tmp_path, monkeypatch):
    seed += 10_000 * FAMILIES.index(triple)
    program = Program(seed, np.float64 if seed % 3 == 0 else np.float32)
    function = tf.function(
        lambda *inputs: [*program(*inputs), *map(tf.identity, program.variables)], autograph=False
    )
    arrays = [tensor.numpy() for tensor in program.inputs]
    try:
        built = build_function(function, arrays, triple)
    except CannotBuild as refusal:
        assert "need Python" in str(refusal)
        pytest.skip("a size in its gradient depends on the data")
    calls = run_built(tmp_path, triple, built, [arrays] * 2)
    monkeypatch.setenv("HEADRACE_COMPILE", "never")
    for status, outputs in calls:
        assert status == 0
        for found, wanted in zip(outputs, map(np.asarray, function(*program.inputs)), strict=True):
            tolerance = 1e-9 if wanted.dtype == np.float64 else 3e-4
            scale = max(1.0, np.abs(wanted).max())
            np.testing.assert_allclose(found, wanted, tolerance, tolerance * scale, strict=True)


@on_each_family
def test_functions_with_and_without_fused_multiply_add(triple, tmp_path):
    names = "exp expm1 tanh sigmoid log log1p erf sin cos sqrt rint floor ceil".split()

    def functions(*arrays):
        unary = [getattr(tf.math, name)(x) for x in arrays for name in names]
        edges = arrays[0][: len(EDGES)]
        return unary + [op(edges, edges[:, None]) for op in (tf.pow, tf.maximum, tf.math.floormod)]

    x = np.concatenate([EDGES, np.linspace(-80, 80, 1001), np.geomspace(1e-20, 10, 200)])
    for found, wanted in run_once(tmp_path, triple, functions, x.astype(np.float32), x):
        np.testing.assert_allclose(found, wanted, 8 * np.finfo(wanted.dtype).eps, 1e-37, strict=True)


@on_each_family
def test_integers_of_every_width(triple, tmp_path):
    def edges(floats, *integers):
        results = []
        for x in integers:
            y = tf.where(x == 0, tf.ones_like(x), x)[:, None]
            results += [x // y, x % y, x * y, tf.bitwise.right_shift(x, y), x < y, tf.reduce_max(x)]
            results += [tf.cast(floats, x.dtype), tf.cast(x, tf.float32)]
        return results

    limits = map(np.iinfo, [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
    arrays = [np.array([n.min, n.min + 1, -1 if n.min else 3, 1, 7, n.max], n.dtype) for n in limits]
    for found, wanted in run_once(tmp_path, triple, edges, np.float32(EDGES), *arrays):
        np.testing.assert_array_equal(found, wanted, strict=True)


@on_each_family
def test_every_half_converts_exactly(triple, tmp_path):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = (finite[1:] + finite[:-1]) / 2
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    floats = np.concatenate([finite, ties, *near, np.float32([*EDGES, 65519.996, 65520, 1e-40])])
    casts = lambda halves, floats: [tf.cast(halves, tf.float32), tf.cast(floats, tf.float16)]
    for found, wanted in run_once(tmp_path, triple, casts, halves, floats):
        np.testing.assert_array_equal(found, wanted, strict=True)
        np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(wanted[wanted == 0]))


@on_each_family
def test_outputs_that_no_kernel_computes(triple, tmp_path):
    weights, table = tf.Variable([1.0, 2.0, 3.0]), tf.constant(np.arange(900.0))

    def outputs(x, empty):
        doubled = x * 2
        return [x, doubled, doubled[None], weights + 0, tf.exp(weights * 0), table, tf.shape(x), empty * 2]

    for found, wanted in run_once(tmp_path, triple, outputs, np.float32([4, 5]), np.ones((0, 2), np.float32)):
        np.testing.assert_array_equal(found, wanted, strict=True)


@on_each_family
def test_panels_are_packed_in_the_workspace_and_not_on_the_stack(triple, tmp_path):
    numbers = np.random.default_rng(0)
    x, y = (numbers.integers(-3, 4, shape).astype(np.float32) for shape in [(70, 1500), (1500, 75)])
    built = build_function(lambda x, y: [x @ y], [x, y], triple)
    assert built.interface.stack_bytes < 32 << 10 < built.interface.workspace_bytes
    ((_, (found,)),) = run_built(tmp_path, triple, built, [[x, y]])
    np.testing.assert_array_equal(found, x @ y)


@pytest.mark.parametrize(
    ("triple", "magic"),
    [("aarch64-unknown-linux-gnu", b"\x7fELF"), ("arm64-apple-darwin23", b"\xcf\xfa\xed\xfe")],
)
def test_the_runtime_of_tf_function_compiles_for_arm64(triple, magic):
    code = Code(Target(triple, "generic", "+neon", 16, 32, 1 << 20, 4))
    emit_runtime(code)
    assert jit.object_code(code).startswith(magic)
