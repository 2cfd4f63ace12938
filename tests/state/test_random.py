import os

import numpy as np
import pytest
import tensorflow as tf

from headrace.core.op import OPS
from oracle import assert_same, outcome, same_as_tensorflow

FLOATS = ("float16", "bfloat16", "float32", "float64")
LOGITS = [[0.5, -1.0, 2.0, -np.inf], [0.0, 0.0, np.nan, 1.0], [100.0, 101.0, 99.0, 100.0]]


def exact_draws(tf, **seed):
    draws = [tf.random.uniform([3, 23], dtype=dtype, **seed) for dtype in FLOATS]
    draws += [tf.random.uniform([7], -5, 10**9, dtype, **seed) for dtype in (tf.int32, tf.int64)]
    draws += [tf.random.uniform([5], -(2**31), 2**31 - 1, tf.int32, **seed)]
    draws += [tf.random.uniform(shape, **seed) for shape in ([], [0, 2], tf.constant([2], tf.int64))]
    draws += [tf.random.shuffle(value, **seed) for value in (tf.range(50), [[1, 2], [3, 4], [5, 6]], [1], 1)]
    draws += [tf.random.shuffle(["a", "b", "c", "d"], **seed)]
    draws += [tf.random.categorical(LOGITS, count, **seed) for count in (1, 5, 0)]
    return [*draws, tf.random.categorical(np.array(LOGITS), 3, tf.int32, **seed)]


def rounded_draws(tf, **seed):
    draws = [tf.random.normal([3, 23], 1, 2, dtype, **seed) for dtype in FLOATS]
    draws += [tf.random.truncated_normal([301], 1, 2, dtype, **seed) for dtype in FLOATS]
    draws += [tf.random.uniform([2, 2], [0.0, 5.0], 10.0, **seed), tf.random.uniform([2], maxval=3, **seed)]
    return [*draws, tf.random.normal([], **seed), tf.random.truncated_normal([0], **seed)]


def under_every_seeding(tf, draws, wrap):
    results = []
    for global_seed, op_seed in [(5, None), (5, 7), (None, 7), (0, 0), (-3, 2**40)]:
        tf.random.set_seed(global_seed)
        run = wrap(lambda: draws(tf, seed=op_seed))
        results += [run(), run()]
        tf.random.set_seed(global_seed)
        results.append(run())
    tf.random.set_seed(None)
    return results


@same_as_tensorflow(tolerance=0)
def test_exact_draws(tf):
    return under_every_seeding(tf, exact_draws, lambda f: f)


@same_as_tensorflow
def test_rounded_draws(tf):
    return under_every_seeding(tf, rounded_draws, lambda f: f)


@same_as_tensorflow(tolerance=0)
def test_exact_draws_in_a_function(tf):
    return under_every_seeding(tf, exact_draws, tf.function)


@same_as_tensorflow
def test_rounded_draws_in_a_function(tf):
    return under_every_seeding(tf, rounded_draws, tf.function)


@same_as_tensorflow(tolerance=0)
def test_seeds_of_functions(tf):
    def draw():
        return tf.random.uniform([2])

    def loop():
        body = lambda i, total: (i + 1, tf.maximum(total, draw()))
        return [draw(), tf.while_loop(lambda i, _: i < 3, body, (0, tf.zeros([2])))[1], draw()]

    def reseed():
        tf.random.set_seed(99)
        return draw()

    tf.random.set_seed(1)
    sized = tf.function(lambda n: tf.random.uniform([n], 0, n, tf.int32))
    results = []
    for function in map(tf.function, (draw, loop, reseed)):
        results += [function(), function(), draw()]
    results += [sized(tf.constant(3)), sized(tf.constant(5)), outcome(sized, tf.constant(-1))]
    traced = tf.function(draw)
    traced()
    tf.random.set_seed(2)
    results += [traced(), traced()]
    tf.random.set_seed(None)
    return results


@same_as_tensorflow(tolerance=0)
def test_seeds_of_variables_made_while_tracing(tf):
    made, draw = [], lambda: tf.random.uniform([2])

    @tf.function
    def step():
        if not made:
            made.extend([tf.Variable(draw()), tf.Variable(draw)])
        return draw()

    tf.random.set_seed(1)
    results = [step(), step(), made, draw()]
    tf.random.set_seed(None)
    return results


def stateless_exact(tf, seed):
    random = tf.random
    draws = [random.stateless_uniform([70], seed, dtype=dtype) for dtype in FLOATS]
    for dtype in (tf.int32, tf.int64, tf.uint32, tf.uint64):
        draws.append(random.stateless_uniform([5], seed, None, None, dtype))
    return [
        *draws,
        *(random.stateless_uniform([5], seed, -3, 1000, dtype) for dtype in (tf.int32, tf.int64)),
        random.stateless_uniform([2], seed, alg="philox"),
        random.stateless_categorical(LOGITS, 6, seed),
        random.experimental.stateless_shuffle(tf.range(100), seed),
        random.split(seed, 3),
        random.fold_in(seed, 12),
    ]


@same_as_tensorflow(tolerance=0)
def test_stateless_exact_draws(tf):
    seeds = [[1, 2], tf.constant([-1, -7]), tf.constant([2**40, -5], tf.int64)]
    traced = tf.function(lambda seed: stateless_exact(tf, seed))
    long = tf.random.stateless_uniform([40_000], [3, 4])
    return [[stateless_exact(tf, seed) for seed in seeds], traced(seeds[1]), long]


@same_as_tensorflow
def test_stateless_normal_draws(tf):
    functions = tf.random.stateless_normal, tf.random.stateless_truncated_normal
    draws = lambda seed: [f([201], seed, 1, 2, dtype) for f in functions for dtype in FLOATS]
    return [draws([1, 2]), tf.function(draws)(tf.constant([3, 4]))]


@same_as_tensorflow
def test_bad_arguments(tf):
    random = tf.random
    calls = [
        lambda: random.uniform([2], dtype=tf.int32),
        lambda: random.uniform([2], 0, 5, tf.int8),
        lambda: random.uniform([2], 5, 5, tf.int32),
        lambda: random.uniform([0], 5, 5, tf.int32),
        lambda: random.uniform([2], [0, 1], 5, tf.int32),
        lambda: random.uniform([-1]),
        lambda: random.uniform(3),
        lambda: random.uniform([[2]]),
        lambda: random.uniform([2.0]),
        lambda: random.uniform([None, 2]),
        lambda: random.normal([2], dtype=tf.int32),
        lambda: random.normal([2], tf.constant(1)),
        lambda: random.categorical([1.0, 2.0], 1),
        lambda: random.categorical([[1.0]], -1),
        lambda: random.categorical(tf.zeros([1, 0]), 1),
        lambda: random.categorical([[1.0]], 1, tf.float32),
        lambda: random.stateless_uniform([2], 1),
        lambda: random.stateless_uniform([2], [1, 2, 3]),
        lambda: random.stateless_uniform([2], [1.0, 2.0]),
        lambda: random.stateless_uniform([2], [1, 2], dtype=tf.int32),
        lambda: random.stateless_uniform([2], [1, 2], alg="dice"),
    ]
    return {n: [outcome(call), outcome(tf.function(call, autograph=False))] for n, call in enumerate(calls)}


def generator_draws(tf, g):
    return [
        g.normal([3], 1, 2),
        g.truncated_normal([5], dtype=tf.float64),
        g.uniform([2, 2], -1, 1),
        g.uniform([], 0, 10, tf.int64),
        g.uniform([2], None, None, tf.int32),
        g.uniform_full_int([3]),
        g.make_seeds(2),
        g.skip(10),
        g.key,
        g.state.read_value(),
    ]


@same_as_tensorflow
def test_generators(tf):
    Generator = tf.random.Generator
    generators = [
        Generator.from_seed(55),
        Generator.from_seed(2**130 + 2**63, alg="philox"),
        Generator.from_seed(-1),
        Generator.from_seed([1, 2]),
        Generator.from_seed(np.int64(4)),
        Generator.from_state([2**64 - 300, 7, 9], tf.random.Algorithm.PHILOX),
        Generator.from_key_counter(5, [1, 2], 1),
    ]
    results = [[g.algorithm, g.state.trainable, generator_draws(tf, g)] for g in generators]
    g = generators[0]
    results += [[child.state for child in g.split(2)], Generator(copy_from=g).state]
    g.reset([-300, 7, 9])
    traced = tf.function(lambda: generator_draws(tf, g))
    results += [traced(), traced()]
    g.reset_from_seed(3)
    results += [traced(), outcome(g.reset, [1, 2]), outcome(Generator.from_state, [1], 1)]
    tf.random.set_global_generator(g)
    return [results, tf.random.get_global_generator() is g, tf.random.create_rng_state(9, "philox")]


@same_as_tensorflow
def test_initializers(tf):
    tf.random.set_seed(3)
    initializers = [
        tf.zeros_initializer(),
        tf.ones_initializer(),
        tf.constant_initializer(2),
        tf.constant_initializer([1.0, 2.0, 3.0, 4.0]),
        tf.random_normal_initializer(),
        tf.random_normal_initializer(1, 2, seed=4),
        tf.random_uniform_initializer(),
        tf.random_uniform_initializer(0, 9, seed=4),
    ]
    results = [
        [
            each([2, 2]),
            each.from_config(each.get_config())((4,), dtype="float64"),
            each.get_config(),
            outcome(each, [3]),
            outcome(each, [4], tf.int32),
            outcome(each, [4], partition_shape=[2], partition_offset=[0]),
            outcome(each, [4], colour=1),
        ]
        for each in initializers
    ]
    tf.random.set_seed(None)
    return [
        results,
        outcome(tf.constant_initializer, tf.constant(1)),
        outcome(initializers[0], [1], "string"),
    ]


def test_unseeded_streams_differ_after_a_fork():
    tf.random.set_seed(None)
    draw = lambda: tf.random.uniform([4]).numpy().tobytes()
    assert draw() != draw()
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, draw())
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader, "rb") as pipe:
        theirs = pipe.read()
    assert len(theirs) == 16 and theirs != draw()


def test_threefry_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="ThreeFry"):
        tf.random.stateless_normal([2], [1, 2], alg="threefry")


@pytest.mark.parametrize(
    "draws", [exact_draws, rounded_draws, lambda tf, seed: stateless_exact(tf, [seed, -1])]
)
def test_the_bodies_that_are_compiled_draw_what_the_kernels_draw(draws, monkeypatch):
    def run():
        tf.random.set_seed(3)
        results = [draws(tf, seed=4), draws(tf, seed=4)]
        tf.random.set_seed(None)
        return results

    by_kernels = run()
    for name, op in OPS.items():
        if op.composite_rule and any(word in name for word in ("Random", "Rng", "TruncatedNormal")):
            monkeypatch.setattr(op, "kernel_rule", None)
    assert_same(run(), by_kernels, tolerance=0)
