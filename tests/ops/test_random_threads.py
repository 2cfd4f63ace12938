"""Random ops on several threads: they neither wait for training steps nor repeat numbers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from headrace import tf
from headrace.core import storage


def noisy(x):
    return tf.tanh(x * 2.0 + tf.random.uniform([5])) + tf.random.shuffle(x)


def with_generator():
    generator = tf.random.Generator.from_seed(1)
    return tf.function(lambda x: tf.tanh(x * 2.0 + generator.normal([5])) + 1.0)


def with_seed_variable():
    """As Keras's random layers keep their state."""
    seed = tf.Variable([7, 0])

    def draw(x):
        seed.assign_add([0, 1])
        return x * 2.0 + tf.random.stateless_uniform([5], seed)

    return tf.function(draw)


@pytest.mark.parametrize(
    "make", [lambda: noisy, lambda: tf.function(noisy), with_generator, with_seed_variable]
)
def test_drawing_does_not_wait_for_a_training_step(make):
    draw, x = make(), tf.ones(5)
    first = draw(x)
    with ThreadPoolExecutor(1) as pool, storage.lock:  # which a step that assigns weights holds throughout
        second = pool.submit(draw, x).result(timeout=20)
    assert not np.array_equal(first, second)


def test_threads_share_a_stream_without_repeats():
    generator, total = tf.random.Generator.from_seed(3), tf.Variable(0.0)

    def draw():
        return generator.uniform_full_int([], tf.int64) // 2 + 1

    @tf.function
    def step():
        total.assign_add(1.0 + 0.0 * tf.random.uniform([]))
        return draw()

    def many(function):
        return [int(function()) for _ in range(200)]

    with ThreadPoolExecutor(4) as pool:
        drawn = np.concatenate(list(pool.map(many, [step, step, tf.function(draw), draw])))
    generator.reset_from_seed(3)
    assert sorted(drawn) == sorted(int(draw()) for _ in range(800))
    assert float(total) == 400
