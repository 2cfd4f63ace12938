"""The ops and functions for gamma, Poisson and binomial samples."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import INDEX, DType, as_dtype, float16, float32, float64, int32, int64
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Call, Effect, Op
from headrace.core.shape import Shape, compatible
from headrace.core.static import static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import (
    arithmetic,
    casts,
    comparison,
    creation,
    machine_code,
    random,
    random_bits,
    random_seeds,
    random_stateful,
    random_stateless,
    shapes,
    special,
    unary,
)

FLOATS = frozenset({float16, float32, float64})
_NUMBERS = FLOATS | INDEX
_SEEDS = {"seed": 0, "seed2": 0, "_stream": None}

RandomGamma = Op(
    "RandomGamma(shape: S, alpha: T) -> output: T", attrs=_SEEDS, effect=Effect.READS, S=INDEX, T=FLOATS
)
StatelessGamma = Op(
    "StatelessRandomGammaV3(shape: shape_dtype, key: uint64, counter: uint64, alg: int32, alpha: dtype)"
    " -> output: dtype",
    shape_dtype=INDEX,
    dtype=FLOATS,
)
RandomGammaGrad = Op("RandomGammaGrad(alpha: T, sample: T) -> output: T", T=frozenset({float32, float64}))
RandomPoisson = Op(
    "RandomPoissonV2(shape: S, rate: R) -> output: dtype",
    attrs={**_SEEDS, "dtype": int64},
    effect=Effect.READS,
    differentiable=False,
    S=INDEX,
    R=_NUMBERS,
    dtype=_NUMBERS,
)
StatelessPoisson = Op(
    "StatelessRandomPoisson(shape: T, seed: Tseed, lam: Rtype) -> output: dtype",
    attrs={"dtype": REQUIRED},
    differentiable=False,
    T=INDEX,
    Tseed=INDEX,
    Rtype=_NUMBERS,
    dtype=_NUMBERS,
)
StatelessBinomial = Op(
    "StatelessRandomBinomial(shape: S, seed: Tseed, counts: T, probs: T) -> output: dtype",
    attrs={"dtype": int64},
    differentiable=False,
    S=INDEX,
    Tseed=INDEX,
    T=_NUMBERS,
    dtype=_NUMBERS,
)
StatefulBinomial = Op(
    "StatefulRandomBinomial(resource: resource, algorithm: int64, shape: S, counts: T, probs: T)"
    " -> output: dtype",
    attrs={"dtype": int64},
    effect=Effect.WRITES,
    differentiable=False,
    S=INDEX,
    T=_NUMBERS,
    dtype=_NUMBERS,
)


def _shape_ending_with(shape: Tensor, *parameters: Tensor) -> Shape:
    """The shape of samples whose `shape` includes the axes of their parameters."""
    wanted = random_stateless.requested_shape(shape)
    batch: Shape = ()
    for parameter in parameters:
        if parameter._shape is None:
            return wanted
        batch = shapes.broadcast_shapes(batch, parameter._shape)
    if wanted is not None and batch and not compatible(wanted[-len(batch) :], batch):
        raise Invalid(f"`shape` {list(wanted)} must end with the shape of the parameters, {list(batch)}.")
    return wanted


def seeded_shape(shape: Tensor, seed: Tensor, *parameters: Tensor, **attrs: Any) -> Shape:
    """The shape rule of a stateless op that takes a seed."""
    random_bits.require_shape("seed", seed._shape, (2,))
    return _shape_ending_with(shape, *parameters)


@RandomGamma.shape
@RandomPoisson.shape
def _shape_then_parameters(shape: Tensor, parameter: Tensor, **attrs: Any) -> Shape:
    wanted = random_stateless.requested_shape(shape)
    return None if wanted is None or parameter._shape is None else (*wanted, *parameter._shape)


def _draw(sampler: str, shape: list[int], key: Array, counter: Array, *given: Array) -> Array:
    """Samples of `shape`, which ends with that of the parameters."""
    count, parameters = random_stateless.sample_count(shape), np.broadcast_arrays(*given)
    if not count:
        return np.empty(shape)
    draw = getattr(machine_code.loops("rejection"), sampler)
    return draw(key, counter, count // parameters[0].size, *parameters).reshape(shape)


def _advance(op: Op, seeds: dict[str, Any], shape: list[int], *typed: Any) -> tuple[Array, Array]:
    """The key and counter of the next stretches of a stateful op's stream."""
    blocks = random_stateless.sample_count(shape) * random_bits.BLOCKS_PER_SAMPLE
    state = random_bits.take_blocks(random_stateful.stream_for(seeds, op.name, *typed).cell, blocks)
    return state[2:], state[:2]


def scrambled(seed: Array) -> tuple[Array, Array]:
    """The key and counter for a stateless op's seed."""
    key, counter = random_bits.scramble_seed(seed)
    return np.array(key, np.uint64), np.array(counter, np.uint64)


def _as_counts(samples: Array, dtype: DType) -> Array:
    if dtype.is_integer and not (np.abs(samples) < dtype.max).all():
        raise Invalid(f"a sample is NaN or too large for {dtype.name}. Check the parameters, or draw floats.")
    return samples


@RandomGamma.kernel
def _gamma_kernel(shape: Array, alpha: Array, **seeds: Any) -> Array:
    sizes = [*shape.tolist(), *alpha.shape]
    return _draw("gamma", sizes, *_advance(RandomGamma, seeds, sizes, shape, alpha), alpha)


@StatelessGamma.shape
def _stateless_gamma_shape(shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, alpha: Tensor) -> Shape:
    random_stateless.check_source(key, counter, alg)
    return _shape_ending_with(shape, alpha)


StatelessGamma.kernel(
    lambda shape, key, counter, alg, alpha: _draw("gamma", shape.tolist(), key, counter, alpha)
)


@RandomGammaGrad.composite
def _gamma_slope(alpha: Tensor, sample: Tensor) -> Tensor:
    """How a sample moves with alpha while its quantile stays."""
    a, x = casts.cast(alpha, float64), casts.cast(sample, float64)
    slope = -special.IgammaGradA(a, x) * unary.exp(x + special.lgamma(a) - special.xlogy(a - 1.0, x))
    return casts.cast(comparison.SelectV2(comparison.equal(x, 0.0), 0.0, slope), alpha.dtype)


@RandomGamma.gradient
@StatelessGamma.gradient
def _gamma_gradient(call: Call, grad: Tensor) -> list[Tensor | None]:
    *others, alpha = call.inputs
    slope = casts.cast(RandomGammaGrad(casts.widen(alpha), casts.widen(call.outputs[0])), grad.dtype)
    return [*[None for _ in others], arithmetic.unbroadcast(grad * slope, alpha)]


def _poisson(shape: list[int], key: Array, counter: Array, rate: Array, dtype: DType) -> Array:
    return _as_counts(_draw("poisson", shape, key, counter, rate), dtype)


@RandomPoisson.kernel
def _poisson_kernel(shape: Array, rate: Array, dtype: DType, **seeds: Any) -> Array:
    sizes = [*shape.tolist(), *rate.shape]
    return _poisson(sizes, *_advance(RandomPoisson, seeds, sizes, shape, rate, dtype), rate, dtype)


StatelessPoisson.shape(seeded_shape)
StatelessPoisson.kernel(
    lambda shape, seed, lam, dtype: _poisson(shape.tolist(), *scrambled(seed), lam, dtype)
)
StatelessBinomial.shape(seeded_shape)


@StatelessBinomial.kernel
def _binomial_kernel(shape: Array, seed: Array, counts: Array, probs: Array, dtype: DType) -> Array:
    return _as_counts(_draw("binomial", shape.tolist(), *scrambled(seed), counts, probs), dtype)


@StatefulBinomial.shape
def _stateful_binomial_shape(
    resource: Tensor, alg: Tensor, shape: Tensor, *given: Tensor, dtype: DType
) -> Shape:
    random_bits.require_philox(static_value(alg))
    return _shape_ending_with(shape, *given)


@StatefulBinomial.kernel
def _stateful_binomial_kernel(
    resource: Array, alg: Array, shape: Array, *given: Array, dtype: DType
) -> Array:
    sizes, batch = shape.tolist(), np.broadcast(*given).size
    reserved = 50 * (math.prod(sizes) + 3 * batch)  # what TensorFlow sets aside
    state = random_bits.take_blocks(resource.item(), reserved * random_bits.BLOCKS_PER_SAMPLE)
    return _as_counts(_draw("binomial", sizes, state[2:], state[:2], *given), dtype)


def _gamma(
    standard: Callable[[Tensor], Tensor], alpha: Any, beta: Any, dtype: Any, name: str | None
) -> Tensor:
    dtype = as_dtype(dtype)
    alpha = convert_to_tensor(alpha, dtype)
    if beta is None:
        samples = standard(alpha)
    else:
        beta = convert_to_tensor(beta, dtype)
        samples = standard(alpha + creation.zeros_like(beta)) / beta
    return arithmetic.maximum(samples, float(np.finfo(dtype.numpy).tiny), name)


def gamma(
    shape: Any, alpha: Any, beta: Any = None, dtype: Any = float32, seed: Any = None, name: str | None = None
) -> Tensor:
    """Gamma samples with concentration `alpha` and rate `beta`, whose axes follow `shape`.

    They are never 0, and are differentiable in both parameters.
    """
    sizes, seeds = random.shape_tensor(shape), random_seeds.seed_attrs(seed)
    return _gamma(lambda alpha: RandomGamma(sizes, alpha, **seeds), alpha, beta, dtype, name)


def stateless_gamma(
    shape: Any, seed: Any, alpha: Any, beta: Any = None, dtype: Any = float32, name: str | None = None
) -> Tensor:
    """`gamma` as a function of `seed`. Here `shape` is the whole shape, and ends with the parameters'."""
    source = (
        random.shape_tensor(shape),
        *random_bits.StatelessRandomGetKeyCounter(seed),
        random_bits.AUTO_SELECT,
    )
    return _gamma(lambda alpha: StatelessGamma(*source, alpha), alpha, beta, dtype, name)


def poisson(shape: Any, lam: Any, dtype: Any = float32, seed: Any = None, name: str | None = None) -> Tensor:
    """Poisson samples with mean `lam`, whose axes follow `shape`."""
    seeds = random_seeds.seed_attrs(seed)
    return RandomPoisson(random.shape_tensor(shape), lam, dtype=as_dtype(dtype), name=name, **seeds)


def stateless_poisson(shape: Any, seed: Any, lam: Any, dtype: Any = int32, name: str | None = None) -> Tensor:
    """`poisson` as a function of `seed`. Here `shape` is the whole shape, and ends with that of `lam`."""
    return StatelessPoisson(random.shape_tensor(shape), seed, lam, dtype=as_dtype(dtype), name=name)


def _trials(counts: Any, probs: Any) -> tuple[Tensor, Tensor]:
    probs = convert_to_tensor(probs, dtype_hint=None if hasattr(probs, "dtype") else float32)
    return convert_to_tensor(counts, dtype_hint=probs.dtype), probs


def stateless_binomial(
    shape: Any, seed: Any, counts: Any, probs: Any, output_dtype: Any = int32, name: str | None = None
) -> Tensor:
    """How many of `counts` trials succeed, each with chance `probs`. `shape` ends with their shape."""
    sizes = random.shape_tensor(shape)
    return StatelessBinomial(sizes, seed, *_trials(counts, probs), dtype=as_dtype(output_dtype), name=name)


def binomial_from(state: Tensor, shape: Any, counts: Any, probs: Any, dtype: Any, name: str | None) -> Tensor:
    """`stateless_binomial`, drawing from the generator whose state has this handle."""
    operands = state, random_bits.PHILOX, random.shape_tensor(shape), *_trials(counts, probs)
    return StatefulBinomial(*operands, dtype=as_dtype(dtype), name=name)
