"""Samplers that take a varying number of random values, run for all samples at once.

Each sample has a stretch of a Philox stream to itself and reads it in TensorFlow's order, so the
results are TensorFlow's. Parameters are flat, with one element for each sample.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.dtypes import DType, float64
from headrace.core.tensor import Array
from headrace.ops import random_bits, random_stateless

_LARGE_MEAN = 10  # from here on, transformed rejection beats counting events
_BLOCKS_PER_COUNTED_BINOMIAL = 42


class Stretches:
    """Where in the stream each sample has got to. `numbers` says which stretch is whose."""

    def __init__(self, key: Array, counter: Array, numbers: Array) -> None:
        self.key, self.counter = random_bits.words_of(key), random_bits.words_of(counter)
        self.numbers = numbers.astype(np.uint64)
        self.positions = self.numbers * random_bits.BLOCKS_PER_SAMPLE

    def next_words(self, samples: Array) -> Array:
        """The next block of each of `samples`, flat."""
        positions = self.positions[samples]
        self.positions[samples] = positions + 1
        return random_bits.philox_at(self.key, self.counter, positions).reshape(-1)

    def uniforms(self) -> Callable[[Array], Array]:
        """A function from sample numbers to the next uniform value of each."""
        return self._reader(random_stateless.unit_float_array)

    def normals(self) -> Callable[[Array], Array]:
        """A function from sample numbers to the next normal value of each."""
        return self._reader(random_stateless.box_muller_array)

    def _reader(self, convert: Callable[[Array, DType], Array]) -> Callable[[Array], Array]:
        held = np.empty((len(self.numbers), 2))  # a block makes two doubles
        left = np.zeros(len(self.numbers), np.intp)

        def take(samples: Array) -> Array:
            spent = samples[left[samples] == 0]
            if spent.size:
                held[spent], left[spent] = convert(self.next_words(spent), float64).reshape(-1, 2), 2
            left[samples] -= 1
            return held[samples, left[samples]]  # a block's values are used from the last to the first

        return take


def _until_accepted(result: Array, waiting: Array, attempt: Callable[[Array], tuple[Array, Array]]) -> None:
    """Fills `result[waiting]`. `attempt` gives a candidate for each sample, and whether it is accepted."""
    while waiting.size:
        result[waiting], accepted = attempt(waiting)
        waiting = waiting[~accepted]


def _log_factorial(k: Array) -> Array:
    from scipy.special import gammaln

    return gammaln(k + 1.0)


def gamma(stream: Stretches, alpha: Array) -> Array:
    """Marsaglia and Tsang's method, which for alpha under 1 scales a sample for alpha + 1."""
    alpha = alpha.astype(np.float64)
    result = np.where(alpha == np.inf, np.inf, np.where(alpha == 0, 0.0, np.nan))
    uniforms, normals = stream.uniforms(), stream.normals()
    exponential = np.flatnonzero(alpha == 1)
    result[exponential] = -np.log1p(-uniforms(exponential))

    def attempt(samples: Array) -> tuple[Array, Array]:
        d = alpha[samples] + np.where(alpha[samples] < 1, 2 / 3, -1 / 3)
        x = normals(samples)
        root = 1 + x / (3 * np.sqrt(d))
        v, possible, u = root * root * root, root > 0, np.ones(len(samples))
        u[possible] = uniforms(samples[possible])
        squared = x * x
        likely = (u < 1 - 0.0331 * squared * squared) | (np.log(u) < squared / 2 + d * (1 - v + np.log(v)))
        return d * v, possible & likely

    _until_accepted(result, np.flatnonzero((alpha > 0) & (alpha != 1) & (alpha < np.inf)), attempt)
    small = np.flatnonzero((alpha > 0) & (alpha < 1))
    result[small] *= uniforms(small) ** (1 / alpha[small])
    return result


def poisson(stream: Stretches, rate: Array) -> Array:
    """Knuth's product of uniforms for small rates, and Hörmann's transformed rejection for large ones."""
    rate = rate.astype(np.float64)
    result = np.where(rate < 0, 0, rate)
    uniforms, product = stream.uniforms(), np.ones_like(rate)
    counted = np.flatnonzero((rate >= 0) & (rate < _LARGE_MEAN))
    result[counted], threshold = -1, np.exp(-rate)

    def count(samples: Array) -> tuple[Array, Array]:
        product[samples] *= uniforms(samples)
        return result[samples] + 1, product[samples] <= threshold[samples]

    def attempt(samples: Array) -> tuple[Array, Array]:
        mean, u, v = rate[samples], uniforms(samples) - 0.5, uniforms(samples)
        b = 0.931 + 2.53 * np.sqrt(mean)
        a, margin = -0.059 + 0.02483 * b, 0.5 - np.abs(u)
        k = np.floor((2 * a / margin + b) * u + mean + 0.43)
        squeezed = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        possible = (k >= 0) & ~((margin < 0.013) & (v > margin))
        height = np.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b))
        return k, squeezed | (possible & (height <= k * np.log(mean) - mean - _log_factorial(k)))

    _until_accepted(result, counted, count)
    _until_accepted(result, np.flatnonzero((rate >= _LARGE_MEAN) & (rate < np.inf)), attempt)
    return result


def binomial(stream: Stretches, counts: Array, probs: Array) -> Array:
    """Sums of geometric gaps for small means, and Hörmann's transformed rejection for large ones."""
    counts, probs = counts.astype(np.float64), probs.astype(np.float64)
    rarer = np.minimum(probs, 1 - probs)
    result = np.where(np.isnan(probs) | ~np.isfinite(counts), np.nan, 0.0)
    is_random, is_small = (counts > 0) & (rarer > 0) & (result == 0), counts * rarer < _LARGE_MEAN
    counted = np.flatnonzero(is_random & is_small)
    stream.positions[counted] = stream.numbers[counted] * _BLOCKS_PER_COUNTED_BINOMIAL
    uniforms, trials = stream.uniforms(), np.zeros_like(result)
    result[counted] = -1

    def count(samples: Array) -> tuple[Array, Array]:
        trials[samples] += np.ceil(np.log(uniforms(samples)) / np.log1p(-rarer[samples]))
        return result[samples] + 1, trials[samples] > counts[samples]

    def attempt(samples: Array) -> tuple[Array, Array]:
        n, p, u, v = counts[samples], rarer[samples], uniforms(samples) - 0.5, uniforms(samples)
        spread, mode = np.sqrt(n * p * (1 - p)), np.floor((n + 1) * p)
        b = 1.15 + 2.53 * spread
        a, margin = -0.0873 + 0.0248 * b + 0.01 * p, 0.5 - np.abs(u)
        k = np.floor((2 * a / margin + b) * u + n * p + 0.5)
        squeezed = (margin >= 0.07) & (v <= 0.92 - 4.2 / b)
        height = np.log(v * (2.83 + 5.1 / b) * spread / (a / (margin * margin) + b))
        ways: Any = (
            _log_factorial(mode) + _log_factorial(n - mode) - _log_factorial(k) - _log_factorial(n - k)
        )
        return k, squeezed | ((k >= 0) & (k <= n) & (height <= ways + (k - mode) * np.log(p / (1 - p))))

    _until_accepted(result, counted, count)
    _until_accepted(result, np.flatnonzero(is_random & ~is_small), attempt)
    return np.where((probs > 0.5) & (counts > 0), counts - result, result)
