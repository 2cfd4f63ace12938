"""Candidate samplers give TensorFlow's seeded draws, and the approximate top k is exact."""

import numpy as np
import pytest
import tensorflow as tf

from oracle import same_as_tensorflow


@same_as_tensorflow
def test_seeded_draws(tf):
    samplers = [
        (tf.random.uniform_candidate_sampler, {}),
        (tf.random.log_uniform_candidate_sampler, {}),
        (
            tf.random.fixed_unigram_candidate_sampler,
            {"unigrams": [9, 4, 7, 1, 3, 3, 20, 5, 2], "num_reserved_ids": 1, "distortion": 0.75},
        ),
    ]
    draws = []
    for sampler, options in samplers:
        for unique in (False, True):
            tf.random.set_seed(1)
            draw = lambda: list(sampler([[1], [7]], 1, 6, unique, 10, seed=2, **options))
            traced = tf.function(draw)
            draws.append([draw(), draw(), traced(), traced()])
    loss = tf.nn.sampled_softmax_loss(
        tf.eye(9, 3), tf.zeros(9), tf.constant([[1], [2]]), tf.eye(2, 3), 4, 9, seed=3
    )
    tf.random.set_seed(None)
    return draws, loss


def test_weights_come_from_a_file(tmp_path):
    (tmp_path / "words.csv").write_text("the,3\nrare,0\nof,1\n")
    sample = lambda count: tf.random.fixed_unigram_candidate_sampler(
        [[0]], 1, count, True, 3, vocab_file=str(tmp_path / "words.csv"), seed=1
    )
    assert sorted(sample(2).sampled_candidates.numpy()) == [0, 2]
    with pytest.raises(tf.errors.InvalidArgumentError, match="3 distinct classes cannot be drawn from 2"):
        sample(3)


def test_approximate_top_k_is_exact():
    x = np.random.default_rng(0).normal(size=(9, 2))
    largest, smallest = tf.math.approx_max_k(x, 3, 0), tf.nn.approx_min_k(x, 3, 0)
    np.testing.assert_array_equal(largest.indices, np.argsort(-x, 0)[:3])
    np.testing.assert_array_equal(smallest.values, np.sort(x, 0)[:3])
