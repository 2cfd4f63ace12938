"""The random ops that keep their place in a stream: each takes a stretch of it, and samples statelessly.

Their effect is only READS, because TensorFlow too drops a random op whose result is unused.
"""

from __future__ import annotations

from typing import Any

from headrace.core.dtypes import ANY, FLOATS, INDEX, REAL, DType, as_dtype, int64
from headrace.core.op import OPS, REQUIRED, Effect, Op
from headrace.core.shape import Shape
from headrace.core.static import require_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import random_bits, random_seeds, random_stateless, shapes


def _stateful(signature: str, attrs: dict[str, Any], **allowed: Any) -> Op:
    attrs = {"seed": 0, "seed2": 0, **attrs, "_stream": None}
    return Op(signature, attrs=attrs, effect=Effect.READS, differentiable=False, **allowed)


def stream_for(seeds: dict[str, Any], name: str, *typed: Any) -> random_seeds.Stream:
    """The op's own stream, or else the one for its seeds, its name and the dtypes of `typed`."""
    if seeds["_stream"] is not None:
        return seeds["_stream"]
    types = [each if isinstance(each, DType) else as_dtype(each.dtype) for each in typed]
    return random_seeds.shared_stream(seeds["seed"], seeds["seed2"], name, *types)


def _reserve(stream: random_seeds.Stream, samples: int) -> tuple[Tensor, Tensor]:
    return random_bits.key_and_counter(random_bits.RngReadAndSkip(stream.handle, random_bits.PHILOX, samples))


def _reserve_shape(stream: random_seeds.Stream, shape: Tensor) -> tuple[Tensor, Tensor]:
    return _reserve(stream, random_stateless.sample_count(require_value(shape)))


def _run_kernel(op: Op, stream: random_seeds.Stream, shape: Array, *bounds: Array, **attrs: Any) -> Array:
    """Run a stateless op's kernel on the stream's next stretch."""
    blocks = random_stateless.sample_count(shape.tolist()) * random_bits.BLOCKS_PER_SAMPLE
    state = random_bits.take_blocks(stream.cell, blocks)
    assert op.kernel_rule is not None
    return op.kernel_rule(shape, state[2:], state[:2], random_bits.PHILOX, *bounds, **attrs)


def _float_sampler(name: str, stateless_name: str) -> Op:
    op = _stateful(f"{name}(shape: T) -> output: dtype", {"dtype": REQUIRED}, dtype=FLOATS, T=INDEX)
    op.shape(lambda shape, **attrs: random_stateless.requested_shape(shape))

    @op.kernel
    def kernel(shape: Array, dtype: DType, **seeds: Any) -> Array:
        return _run_kernel(OPS[stateless_name], stream_for(seeds, name, shape, dtype), shape, dtype=dtype)

    @op.composite
    def body(shape: Tensor, dtype: DType, **seeds: Any) -> Tensor:
        source = _reserve_shape(stream_for(seeds, name, shape, dtype), shape)
        return OPS[stateless_name](shape, *source, random_bits.PHILOX, dtype=dtype)

    return op


RandomUniform = _float_sampler("RandomUniform", "StatelessRandomUniformV2")
RandomStandardNormal = _float_sampler("RandomStandardNormal", "StatelessRandomNormalV2")
TruncatedNormal = _float_sampler("TruncatedNormal", "StatelessTruncatedNormalV2")
RandomUniformInt = _stateful(
    "RandomUniformInt(shape: T, minval: Tout, maxval: Tout) -> output: Tout", {}, T=INDEX, Tout=INDEX
)
RandomShuffle = _stateful("RandomShuffle(value: T) -> output: T", {}, T=ANY)
Multinomial = _stateful(
    "Multinomial(logits: T, num_samples: int32) -> output: output_dtype",
    {"output_dtype": int64},
    T=REAL,
    output_dtype=INDEX,
)


@RandomUniformInt.shape
def _uniform_int_shape(shape: Tensor, minval: Tensor, maxval: Tensor, **seeds: Any) -> Shape:
    return random_stateless.bounded_shape(shape, minval, maxval)


@RandomUniformInt.kernel
def _uniform_int_kernel(shape: Array, minval: Array, maxval: Array, **seeds: Any) -> Array:
    stream = stream_for(seeds, RandomUniformInt.name, shape, minval)
    return _run_kernel(random_stateless.UniformInt, stream, shape, minval, maxval)


@RandomUniformInt.composite
def _uniform_int(shape: Tensor, minval: Tensor, maxval: Tensor, **seeds: Any) -> Tensor:
    stream = stream_for(seeds, RandomUniformInt.name, shape, minval)
    source = _reserve_shape(stream, shape)
    return random_stateless.UniformInt(shape, *source, random_bits.PHILOX, minval, maxval)


RandomShuffle.shape(lambda value, **seeds: value._shape)


@RandomShuffle.kernel
def _shuffle(value: Array, **seeds: Any) -> Array:
    stream = stream_for(seeds, RandomShuffle.name, value)
    state = random_bits.take_blocks(stream.cell, -(-random_stateless.shuffle_swaps(value) // 4))
    return random_stateless.shuffled(value, key=state[2:], counter=state[:2])


@Multinomial.shape
def _multinomial_shape(logits: Tensor, num_samples: Tensor, **attrs: Any) -> Shape:
    return random_stateless.categorical_shape(logits, num_samples)


def _reserved_per_row(samples: int) -> int:
    return -(-samples // 4) * 8  # whole blocks, at two words a sample


@Multinomial.kernel
def _multinomial_kernel(logits: Array, num_samples: Array, output_dtype: DType, **seeds: Any) -> Array:
    blocks = len(logits) * _reserved_per_row(int(num_samples)) * random_bits.BLOCKS_PER_SAMPLE
    state = random_bits.take_blocks(stream_for(seeds, Multinomial.name, logits, output_dtype).cell, blocks)
    return random_stateless.categorical_array(logits, int(num_samples), key=state[2:], counter=state[:2])


@Multinomial.composite
def _multinomial(logits: Tensor, num_samples: Tensor, output_dtype: DType, **seeds: Any) -> Tensor:
    batch, samples = require_value(shapes.shape_of(logits))[0], require_value(num_samples)
    source = _reserve(
        stream_for(seeds, Multinomial.name, logits, output_dtype), batch * _reserved_per_row(samples)
    )
    return random_stateless.categorical_samples(logits, samples, *source, output_dtype)
