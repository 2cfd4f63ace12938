"""Drawing a few classes to stand for all of them. With a seed, the draws are TensorFlow's."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from headrace.core.dtypes import float64
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Effect, Op
from headrace.core.shape import Shape, compatible
from headrace.core.tensor import Array, Tensor
from headrace.ops import random_bits, random_seeds, random_stateless

_BLOCKS_PER_SAMPLE = 512  # how far each sample moves the op's stream
_OUTPUTS = "sampled_candidates: int64, true_expected_count: float32, sampled_expected_count: float32"
_SIZES = {"num_true": REQUIRED, "num_sampled": REQUIRED, "unique": REQUIRED}
_SEEDS = {"seed": 0, "seed2": 0, "_stream": None}


class Candidates(NamedTuple):
    """The classes drawn, and how often each true and each drawn class is expected among such draws."""

    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


class AccidentalHits(NamedTuple):
    """The examples and the places among the candidates that hold a true class, with a logit to add."""

    indices: Tensor
    ids: Tensor
    weights: Tensor


class _Distribution(NamedTuple):
    draws: Callable[[Iterator[Array]], Iterator[int]]  # from arrays of random 32-bit words
    probability: Callable[[Array], Array]
    possible: int  # how many classes can be drawn


def _words(state: Array, at_once: int) -> Iterator[Array]:
    unsigned = state.view(np.uint32)
    for start in itertools.count(0, at_once):
        offsets = np.arange(start, start + at_once, dtype=np.uint64)
        yield random_bits.philox_at(unsigned[4:], unsigned[:4], offsets).ravel()


def _one_by_one(draw: Callable[[Iterator[int]], int]) -> Callable[[Iterator[Array]], Iterator[int]]:
    """For a way to draw that takes a varying number of words."""
    return lambda arrays: map(draw, itertools.repeat(word for words in arrays for word in words.tolist()))


def _below(limit: int, words: Iterator[int], bits: int) -> int:
    """An integer under `limit`, with the few draws that would bias it rejected."""
    while True:
        value = next(words) | (next(words) << 32 if bits == 64 else 0)
        if not limit & (limit - 1) or value > (2**bits - 1) % limit + 1:
            return value % limit


def _uniform(range_max: int) -> _Distribution:
    return _Distribution(
        _one_by_one(lambda words: _below(range_max, words, 64)),
        lambda ids: np.full(ids.shape, 1 / range_max),
        range_max,
    )


def _log_uniform(range_max: int) -> _Distribution:
    span = math.log1p(range_max)

    def draws(arrays: Iterator[Array]) -> Iterator[int]:
        for words in arrays:
            fractions = random_stateless.unit_float_array(words, float64)
            yield from ((np.exp(fractions * span).astype(np.int64) - 1) % range_max).tolist()

    return _Distribution(draws, lambda ids: np.log1p(1 / (ids + 1.0)) / span, range_max)


def _alias_table(probabilities: Array) -> tuple[list[float], list[int]]:
    """Vose's table: each slot keeps its own class with some chance, and else gives its alias."""
    loads = (probabilities * len(probabilities)).tolist()
    chances, aliases = [1.0] * len(loads), list(range(len(loads)))
    light = [slot for slot, load in enumerate(loads) if load < 1]
    heavy = [slot for slot, load in enumerate(loads) if load >= 1]
    while light and heavy:
        taker, giver = light.pop(), heavy.pop()
        chances[taker], aliases[taker] = loads[taker], giver
        loads[giver] -= 1 - loads[taker]
        (light if loads[giver] < 1 else heavy).append(giver)
    return chances, aliases


@functools.lru_cache(maxsize=4)
def _fixed_unigram(
    range_max: int,
    vocab_file: str,
    distortion: float,
    num_reserved_ids: int,
    num_shards: int,
    shard: int,
    unigrams: tuple[float, ...],
) -> _Distribution:
    if bool(vocab_file) == bool(unigrams):
        raise Invalid("give either `vocab_file` or `unigrams`.")
    if vocab_file:
        try:
            with open(vocab_file, "rb") as lines:
                unigrams = tuple(float(line.rpartition(b",")[2]) for line in lines if line.strip())
        except OSError as error:
            raise Invalid(f"`vocab_file` cannot be read: {error}") from None
    weights = np.concatenate([np.zeros(num_reserved_ids), np.power(unigrams, distortion)])[shard::num_shards]
    if len(weights) != range_max or weights.min() < 0 or not weights.sum() > 0:
        raise Invalid(f"`range_max` asks for {range_max} weights, none negative, but they are {weights}.")
    probabilities = weights / weights.sum()
    chances, aliases = _alias_table(probabilities)

    def draw(words: Iterator[int]) -> int:
        fraction, slot = (next(words) & 0x7FFFFF) / 2**23, _below(range_max, words, 32)
        return slot if fraction < chances[slot] else aliases[slot]

    return _Distribution(_one_by_one(draw), probabilities.__getitem__, int(np.count_nonzero(weights)))


def _check_true_classes(true_classes: Tensor, num_true: int) -> None:
    if not compatible(true_classes._shape, (None, num_true)):
        raise Invalid(f"`true_classes` must be [batch, num_true={num_true}], not {true_classes.shape}.")


def _candidate_shapes(true_classes: Tensor, num_true: int, num_sampled: int, **attrs: Any) -> list[Shape]:
    _check_true_classes(true_classes, num_true)
    if min(num_sampled, attrs.get("range_max", 1)) < 1:
        raise Invalid("`num_sampled` and `range_max` must be at least 1.")
    return [(num_sampled,), ((true_classes._shape or (None,))[0], num_true), (num_sampled,)]


def _sampler_op(name: str, attrs: dict[str, Any]) -> Op:
    op = Op(
        f"{name}(true_classes: int64) -> {_OUTPUTS}",
        attrs=_SIZES | attrs | _SEEDS,
        effect=Effect.READS,
        differentiable=False,
    )
    op.shape(_candidate_shapes)
    return op


def _sampler(name: str, describe: Callable[..., _Distribution], **defaults: Any) -> Op:
    op = _sampler_op(name, {"range_max": REQUIRED, **defaults})

    @op.kernel
    def kernel(true_classes: Array, num_sampled: int, unique: bool, range_max: int, **attrs: Any) -> Any:
        distribution = describe(range_max, *(attrs[name] for name in defaults))
        if unique and num_sampled > distribution.possible:
            raise Invalid(f"{num_sampled} distinct classes cannot be drawn from {distribution.possible}.")
        if (true_classes.view(np.uint64) >= range_max).any():
            raise Invalid(f"`true_classes` must be in [0, {range_max}), but are {true_classes}.")
        stream = attrs["_stream"] or random_seeds.shared_stream(
            attrs["seed"], attrs["seed2"], name, num_sampled, unique, range_max
        )
        words = _words(random_bits.take_blocks(stream.cell, num_sampled * _BLOCKS_PER_SAMPLE), num_sampled)
        draws, tries = distribution.draws(words), num_sampled
        drawn: Any = list(itertools.islice(draws, num_sampled))
        if unique:
            drawn = dict.fromkeys(drawn)
            while missing := num_sampled - len(drawn):
                drawn.update(dict.fromkeys(itertools.islice(draws, missing)))
                tries += missing
        sampled = np.fromiter(drawn, np.int64, num_sampled)
        chances = [distribution.probability(ids) for ids in (true_classes, sampled)]
        return [
            sampled,
            *(p * tries if tries == num_sampled else -np.expm1(tries * np.log1p(-p)) for p in chances),
        ]

    return op


UniformCandidateSampler = _sampler("UniformCandidateSampler", _uniform)
LogUniformCandidateSampler = _sampler("LogUniformCandidateSampler", _log_uniform)
FixedUnigramCandidateSampler = _sampler(
    "FixedUnigramCandidateSampler",
    _fixed_unigram,
    vocab_file="",
    distortion=1.0,
    num_reserved_ids=0,
    num_shards=1,
    shard=0,
    unigrams=(),
)
AllCandidateSampler = _sampler_op("AllCandidateSampler", {})
ComputeAccidentalHits = Op(
    "ComputeAccidentalHits(true_classes: int64, sampled_candidates: int64)"
    " -> indices: int32, ids: int64, weights: float32",
    attrs={"num_true": REQUIRED, "seed": 0, "seed2": 0},
    differentiable=False,
)
IMPOSSIBLE_LOGIT = float(np.finfo(np.float32).min)


@AllCandidateSampler.kernel
def _all_candidates(true_classes: Array, num_sampled: int, **attrs: Any) -> list[Array]:
    return [np.arange(num_sampled), np.ones(true_classes.shape), np.ones(num_sampled)]


@ComputeAccidentalHits.shape
def _hits_shapes(
    true_classes: Tensor, sampled_candidates: Tensor, num_true: int, **seeds: Any
) -> list[Shape]:
    _check_true_classes(true_classes, num_true)
    if sampled_candidates.ndim not in (None, 1):
        raise Invalid(f"`sampled_candidates` must be a vector, not of shape {sampled_candidates.shape}.")
    return [(None,)] * 3


@ComputeAccidentalHits.kernel
def _accidental_hits(true_classes: Array, sampled_candidates: Array, **attrs: Any) -> list[Array]:
    examples, _, places = np.nonzero(true_classes[..., None] == sampled_candidates)
    return [examples, places, np.full(len(places), IMPOSSIBLE_LOGIT)]


def _sample(
    op: Op, true_classes: Any, num_true: int, num_sampled: int, unique: bool, seed: Any, **rest: Any
) -> Candidates:
    sizes: dict[str, Any] = {
        "num_true": int(num_true),
        "num_sampled": int(num_sampled),
        "unique": bool(unique),
    }
    return Candidates(*op(true_classes, **sizes, **random_seeds.seed_attrs(seed), **rest))


def uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: int | None = None,
    name: str | None = None,
) -> Candidates:
    """Draws classes below `range_max`, all equally likely."""
    return _sample(
        UniformCandidateSampler,
        true_classes,
        num_true,
        num_sampled,
        unique,
        seed,
        range_max=int(range_max),
        name=name,
    )


def log_uniform_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: int | None = None,
    name: str | None = None,
) -> Candidates:
    """Draws classes below `range_max` by Zipf's law, which suits a vocabulary sorted by frequency."""
    return _sample(
        LogUniformCandidateSampler,
        true_classes,
        num_true,
        num_sampled,
        unique,
        seed,
        range_max=int(range_max),
        name=name,
    )


def fixed_unigram_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    vocab_file: str = "",
    distortion: float = 1.0,
    num_reserved_ids: int = 0,
    num_shards: int = 1,
    shard: int = 0,
    unigrams: Any = (),
    seed: int | None = None,
    name: str | None = None,
) -> Candidates:
    """Draws classes in proportion to `weight ** distortion`.

    The weights are `unigrams`, or the last comma-separated field of each line of `vocab_file`. The first
    `num_reserved_ids` classes come before them and are never drawn.
    """
    return _sample(
        FixedUnigramCandidateSampler,
        true_classes,
        num_true,
        num_sampled,
        unique,
        seed,
        range_max=int(range_max),
        vocab_file=str(vocab_file),
        distortion=float(distortion),
        num_reserved_ids=num_reserved_ids,
        num_shards=num_shards,
        shard=shard,
        unigrams=tuple(map(float, unigrams)),
        name=name,
    )


def all_candidate_sampler(
    true_classes: Any,
    num_true: int,
    num_sampled: int,
    unique: bool,
    seed: int | None = None,
    name: str | None = None,
) -> Candidates:
    """Gives each of the first `num_sampled` classes once, which makes a sampled loss exact."""
    return _sample(AllCandidateSampler, true_classes, num_true, num_sampled, unique, seed, name=name)


def compute_accidental_hits(
    true_classes: Any,
    sampled_candidates: Any,
    num_true: int,
    seed: int | None = None,
    name: str | None = None,
) -> AccidentalHits:
    """Finds the candidates that happen to be an example's true class. It draws nothing from `seed`."""
    return AccidentalHits(
        *ComputeAccidentalHits(true_classes, sampled_candidates, num_true=num_true, name=name)
    )
