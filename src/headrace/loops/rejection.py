"""Samplers that take a varying number of random values.

Each sample has a stretch of a Philox stream to itself and reads it in TensorFlow's order, so the
results are TensorFlow's. In the stream, all samples for one element of the parameters are together.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from headrace.compiler.cpu.builder import BOOL, F64, U64, Code, Slot, Val
from headrace.core.tensor import Array
from headrace.loops import native
from headrace.loops.native import word
from headrace.ops.random_bits import BLOCKS_PER_SAMPLE, counter_plus, rounds, words_of
from headrace.ops.random_stateless import SMALLEST_UNIFORM

_LARGE_MEAN = 10  # from here on, transformed rejection beats counting events
_BLOCKS_PER_COUNTED_BINOMIAL = 42

Reader = Callable[[], Val]


def _libm(name: str, *operands: Val) -> Val:
    return operands[0].code.call(F64, f"@{name}", *operands)


def _log(x: Val) -> Val:
    return _libm("log", x)


def _log_factorial(k: Val) -> Val:
    return _libm("lgamma", k + 1)


def _unit(high: Val, low: Val) -> Val:
    return ((high & 0xFFFFF) << 32 | low).convert(F64) * 2.0**-52


def _box_muller(first: Val, second: Val) -> tuple[Val, Val]:
    radius, angle = (_log(first.at_least(SMALLEST_UNIFORM)) * -2).intrinsic("sqrt"), second * (2 * math.pi)
    return _libm("sin", angle) * radius, _libm("cos", angle) * radius


class _Sample:
    """Emits the code that reads the stretch of the sample with this `number`, and that ends its search."""

    def __init__(self, code: Code, source: list[Val], number: Val, result: Val) -> None:
        self.code, self.source, self.number, self.result = code, source, number, result
        self.position, self.end = Slot(number * BLOCKS_PER_SAMPLE), code.label()

    def reader(self, convert: Callable[[Val, Val], tuple[Val, Val]] = lambda a, b: (a, b)) -> Reader:
        """A function that gives the next value. A block makes two, and its last is used first."""
        code = self.code
        is_spent, value, spare = Slot(code.constant(BOOL, 1)), self.real(0), self.real(0)

        def take() -> Val:
            value.set(spare.get())
            with code.when(is_spent.get()):
                c0, c1, c2, c3 = rounds(self.source[:2], *counter_plus(self.source[2:], self.position.get()))
                self.position.set(self.position.get() + 1)
                first, second = convert(_unit(c0, c1), _unit(c2, c3))
                spare.set(first)
                value.set(second)
            is_spent.set(~is_spent.get())
            return value.get()

        return take

    def real(self, initial: float) -> Slot:
        return Slot(self.code.constant(F64, initial))

    def accept(self, value: Val | float, condition: Val) -> None:
        with self.code.when(condition):
            self.result.store(value if isinstance(value, Val) else self.code.constant(F64, value))
            self.code.jump(self.end)


def _sampler(search: Callable[..., None]) -> Callable[..., Array]:
    """A function of a key, a counter, a number of samples for each element of the parameters, and those."""

    def emit(code: Code, source: Val, results: Val, each: Val, size: Val, *parameters: Val) -> None:
        words = [word(source, at).load(U64) for at in range(6)]
        with code.loop(0, size) as element, code.loop(0, each) as row:
            number = (element * each + row).bitcast(U64)
            sample = _Sample(code, words, number, word(results, row * size + element))
            search(code, sample, *(word(parameter, element).load(F64) for parameter in parameters))
            code.start(sample.end)

    emit.__name__ = f"sample_{search.__name__}"

    def draw(key: Array, counter: Array, each: int, *parameters: Array) -> Array:
        source = np.concatenate([words_of(key), words_of(counter)]).astype(np.uint64)
        wide = [np.ascontiguousarray(parameter, np.float64) for parameter in parameters]
        results = np.empty((each, wide[0].size))
        native.run(emit, source, results, each, wide[0].size, *wide)
        return results

    return draw


@_sampler
def gamma(code: Code, sample: _Sample, alpha: Val) -> None:
    """Marsaglia and Tsang's method, which for alpha under 1 scales a sample for alpha + 1."""
    sample.accept(alpha, alpha.equals(0) | alpha.equals(math.inf))
    sample.accept(math.nan, ~(alpha > 0))
    uniform, normal = sample.reader(), sample.reader(_box_muller)
    with code.when(alpha.equals(1)):
        sample.accept(-_libm("log1p", -uniform()), alpha.equals(1))
    d = (alpha < 1).select(alpha + 2 / 3, alpha - 1 / 3)
    with code.forever():
        x = normal()
        root = 1 + x / (3 * d.intrinsic("sqrt"))
        with code.when(root > 0):
            v, u, squared = root * root * root, uniform(), x * x
            is_accepted = Slot(u < 1 - 0.0331 * squared * squared)
            with code.when(~is_accepted.get()):
                is_accepted.set(_log(u) < squared / 2 + d * (1 - v + _log(v)))
            with code.when(is_accepted.get()):
                sample.accept(d * v, alpha > 1)
                sample.accept(d * v * _libm("pow", uniform(), 1 / alpha), alpha < 1)


@_sampler
def poisson(code: Code, sample: _Sample, rate: Val) -> None:
    """Knuth's product of uniforms for small rates, and Hörmann's transformed rejection for large ones."""
    sample.accept(0, rate < 0)
    sample.accept(rate, ~(rate < math.inf))
    uniform = sample.reader()
    with code.when(rate < _LARGE_MEAN):
        threshold, product, count = _libm("exp", -rate), sample.real(1), sample.real(0)
        with code.forever():
            product.set(product.get() * uniform())
            sample.accept(count.get(), product.get() <= threshold)
            count.set(count.get() + 1)
    b = 0.931 + 2.53 * rate.intrinsic("sqrt")
    a = -0.059 + 0.02483 * b
    with code.forever():
        u, v = uniform() - 0.5, uniform()
        margin = 0.5 - u.intrinsic("fabs")
        k = ((2 * a / margin + b) * u + rate + 0.43).intrinsic("floor")
        sample.accept(k, ~(margin < 0.07) & (v <= 0.9277 - 3.6224 / (b - 2)))
        with code.when(~(k < 0) & ~((margin < 0.013) & (v > margin))):
            height = _log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b))
            sample.accept(k, height <= k * _log(rate) - rate - _log_factorial(k))


@_sampler
def binomial(code: Code, sample: _Sample, n: Val, probability: Val) -> None:
    """Sums of geometric gaps for small means, and Hörmann's transformed rejection for large ones."""
    sample.accept(math.nan, probability.differs(probability) | ~(n.intrinsic("fabs") < math.inf))
    sample.accept(0, n <= 0)
    uniform, p = sample.reader(), probability.at_most(1 - probability)

    def accept(rare_events: Val, condition: Val) -> None:
        sample.accept((probability > 0.5).select(n - rare_events, rare_events), condition)

    accept(code.constant(F64, 0), p <= 0)
    with code.when(n * p < _LARGE_MEAN):
        sample.position.set(sample.number * _BLOCKS_PER_COUNTED_BINOMIAL)
        scale, trials, count = _libm("log1p", -p), sample.real(0), sample.real(0)
        with code.forever():
            trials.set(trials.get() + (_log(uniform()) / scale).intrinsic("ceil"))
            accept(count.get(), trials.get() > n)
            count.set(count.get() + 1)
    spread, mode = (n * p * (1 - p)).intrinsic("sqrt"), ((n + 1) * p).intrinsic("floor")
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p
    with code.forever():
        u, v = uniform() - 0.5, uniform()
        margin = 0.5 - u.intrinsic("fabs")
        k = ((2 * a / margin + b) * u + n * p + 0.5).intrinsic("floor")
        accept(k, ~(margin < 0.07) & (v <= 0.92 - 4.2 / b))
        with code.when(~(k < 0) & (k <= n)):
            height = _log(v * (2.83 + 5.1 / b) * spread / (a / (margin * margin) + b))
            ways = _log_factorial(mode) + _log_factorial(n - mode) - _log_factorial(k) - _log_factorial(n - k)
            accept(k, height <= ways + (k - mode) * _log(p / (1 - p)))
