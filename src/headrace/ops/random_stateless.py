"""The ops that turn a key and a counter into samples, with the very bits that TensorFlow uses.

The bodies are for the compiler. Running one eagerly takes some twenty ops, so most also have a kernel.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from headrace.core.convert import constant
from headrace.core.dtypes import (
    ANY,
    FLOATS,
    INDEX,
    REAL,
    DType,
    bfloat16,
    float16,
    float32,
    float64,
    int64,
    uint16,
    uint32,
    uint64,
)
from headrace.core.errors import Invalid
from headrace.core.op import OPS, Op
from headrace.core.shape import Shape
from headrace.core.static import require_value, static_value, value_as_shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import casts, joining, machine_code, random_bits, reductions, shapes

WIDE_INTEGERS = INDEX | {uint32, uint64}
_SOURCE = "key: uint64, counter: uint64, alg: int32"
_MANTISSA_BITS = {float16: 10, bfloat16: 7, float32: 23, float64: 52}
SMALLEST_UNIFORM = 1e-7  # keeps Box-Muller's logarithm finite
_TRUNCATION = 2.0
_MOST_COMPARED = 256  # classes: beyond these, a binary search finds a sample


def _sampler(name: str, default: DType, allowed: frozenset[DType]) -> Op:
    op = Op(
        f"{name}(shape: Tshape, {_SOURCE}) -> output: dtype",
        attrs={"dtype": default},
        differentiable=False,
        dtype=allowed,
        Tshape=INDEX,
    )
    op.shape(_sample_shape)
    return op


def requested_shape(shape: Tensor) -> Shape:
    """The shape of the samples that a shape vector asks for."""
    if shape._shape == ():
        raise Invalid("`shape` must be a vector, not a scalar. Write [n] for n samples.")
    dims = value_as_shape(shape)
    sample_count([size for size in dims or () if size is not None and size != -1])
    return dims and tuple(None if size == -1 else size for size in dims)  # as in TensorFlow, -1 fails later


def sample_count(sizes: list[int]) -> int:
    """How many samples a shape holds. Raises `Invalid` for a negative size."""
    if min(sizes, default=0) < 0:
        raise Invalid(f"the shape {sizes} has a negative size.")
    return math.prod(sizes)


def check_source(key: Tensor, counter: Tensor, alg: Tensor) -> None:
    """Raises `Invalid` unless these can be a Philox key, counter and number."""
    random_bits.require_shape("key", key._shape, (1,))
    random_bits.require_shape("counter", counter._shape, (2,))
    random_bits.require_philox(static_value(alg))


def _sample_shape(shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, dtype: DType) -> Shape:
    check_source(key, counter, alg)
    return requested_shape(shape)


Uniform = _sampler("StatelessRandomUniformV2", float32, FLOATS)
Normal = _sampler("StatelessRandomNormalV2", float32, FLOATS)
TruncatedNormal = _sampler("StatelessTruncatedNormalV2", float32, FLOATS)
UniformFullInt = _sampler("StatelessRandomUniformFullIntV2", uint64, WIDE_INTEGERS)
UniformInt = Op(
    f"StatelessRandomUniformIntV2(shape: Tshape, {_SOURCE}, minval: dtype, maxval: dtype) -> output: dtype",
    differentiable=False,
    dtype=WIDE_INTEGERS,
    Tshape=INDEX,
)
Shuffle = Op(f"StatelessShuffle(value: T, {_SOURCE}) -> output: T", differentiable=False, T=ANY)
Multinomial = Op(
    "StatelessMultinomial(logits: T, num_samples: int32, seed: Tseed) -> output: output_dtype",
    attrs={"output_dtype": int64},
    differentiable=False,
    T=REAL,
    Tseed=INDEX,
    output_dtype=INDEX,
)


def _words_per_sample(dtype: DType) -> int:
    return 2 if dtype.size == 8 else 1


def _unit_floats(words: Tensor, dtype: DType) -> Tensor:
    """Samples in [0, 1): random bits under the exponent of 1.0 give [1, 2)."""
    if dtype is float64:
        bits = random_bits.join_words(low=words[1::2], high=words[::2])
    else:
        bits = words if dtype is float32 else casts.cast(words, uint16)
    one = np.ones((), dtype.numpy).view(bits.dtype.numpy)
    mantissa = OPS["BitwiseAnd"](bits, 2 ** _MANTISSA_BITS[dtype] - 1)
    return casts.bitcast(OPS["BitwiseOr"](mantissa, one), dtype) - 1.0


def _box_muller(words: Tensor, dtype: DType) -> Tensor:
    """Two normal samples from each two uniform ones. Halves are computed as float32."""
    units = _unit_floats(words, float64 if dtype is float64 else float32)
    radius = OPS["Sqrt"](OPS["Log"](OPS["Maximum"](units[::2], SMALLEST_UNIFORM)) * -2.0)
    angle = casts.cast(casts.cast(units[1::2], float64) * (2 * math.pi), units.dtype)
    pairs = joining.stack([OPS["Sin"](angle) * radius, OPS["Cos"](angle) * radius], axis=1)
    return shapes.reshape(pairs, [-1])


def unit_float_array(words: Array, dtype: DType) -> Array:
    """Samples in [0, 1) from random words, for kernels."""
    bits = words[::2].astype(np.uint64) << 32 | words[1::2] if dtype is float64 else words
    mantissa_bits = _MANTISSA_BITS[dtype]
    wide = np.float64 if dtype is float64 else np.float32
    # Signed integers convert several times faster.
    units = (bits & (2**mantissa_bits - 1)).view(f"i{bits.itemsize}").astype(wide)
    units *= 2.0**-mantissa_bits
    return units


def box_muller_array(words: Array, dtype: DType) -> Array:
    """Normal samples from random words, for kernels."""
    units = unit_float_array(words, float64 if dtype is float64 else float32)
    radius = np.sqrt(np.log(np.maximum(units[::2], SMALLEST_UNIFORM)) * -2.0)
    angle = (units[1::2] * np.float64(2 * math.pi)).astype(units.dtype)
    units[::2], units[1::2] = np.sin(angle) * radius, np.cos(angle) * radius
    return units


@Uniform.kernel
def _uniform_kernel(shape: Array, key: Array, counter: Array, alg: Any, dtype: DType) -> Array:
    words = random_bits.word_array(key, counter, sample_count(shape.tolist()) * _words_per_sample(dtype))
    return unit_float_array(words, dtype).reshape(shape.tolist())


@Normal.kernel
def _normal_kernel(shape: Array, key: Array, counter: Array, alg: Any, dtype: DType) -> Array:
    count = sample_count(shape.tolist())
    words = random_bits.word_array(key, counter, (count + count % 2) * _words_per_sample(dtype))
    return box_muller_array(words, dtype)[:count].reshape(shape.tolist())


@Uniform.composite
def _uniform(shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, dtype: DType) -> Tensor:
    words = random_bits.random_words(
        key, counter, sample_count(require_value(shape)) * _words_per_sample(dtype)
    )
    return shapes.reshape(_unit_floats(words, dtype), shape)


@Normal.composite
def _normal(shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, dtype: DType) -> Tensor:
    count = sample_count(require_value(shape))
    words = random_bits.random_words(key, counter, (count + count % 2) * _words_per_sample(dtype))
    return shapes.reshape(casts.cast(_box_muller(words, dtype)[:count], dtype), shape)


@TruncatedNormal.kernel
def _truncated_normal(shape: Array, key: Array, counter: Array, alg: Array, dtype: DType) -> Array:
    """Each group of samples has a stretch of the stream to itself, and draws from it until it is full."""
    count, width = sample_count(shape.tolist()), 4 // _words_per_sample(dtype)
    groups = -(-count // width)
    samples, filled = np.empty((groups, width), dtype.numpy), np.zeros(groups, np.intp)
    key, counter = random_bits.words_of(key), random_bits.words_of(counter)
    waiting, attempt = np.arange(groups), 0
    while waiting.size:
        offsets = waiting * (width * random_bits.BLOCKS_PER_SAMPLE // 4) + attempt
        words = random_bits.philox_at(key, counter, offsets.astype(np.uint64))
        drawn = box_muller_array(words.reshape(-1), dtype).reshape(-1, width)
        accepted = np.abs(drawn) < _TRUNCATION
        if not attempt:  # most groups keep all that they first draw
            samples[:] = drawn
            waiting = np.flatnonzero(~functools.reduce(np.logical_and, accepted.T))
            drawn, accepted = drawn.take(waiting, axis=0), accepted.take(waiting, axis=0)
        ends = filled[waiting, None] + np.cumsum(accepted, axis=1)
        kept = accepted & (ends <= width)
        samples[waiting[np.nonzero(kept)[0]], ends[kept] - 1] = drawn[kept]
        filled[waiting] = ends[:, -1]
        waiting, attempt = waiting[ends[:, -1] < width], attempt + 1
    return samples.reshape(-1)[:count].reshape(shape.tolist())


@UniformFullInt.composite
def _full_int(shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, dtype: DType) -> Tensor:
    bits = random_bits.random_words(
        key, counter, sample_count(require_value(shape)) * _words_per_sample(dtype)
    )
    if dtype.size == 8:
        bits = random_bits.join_words(low=bits[::2], high=bits[1::2])
    return shapes.reshape(casts.bitcast(bits, dtype), shape)


def bounded_shape(shape: Tensor, minval: Tensor, maxval: Tensor) -> Shape:
    """The shape of random integers, whose bounds must be scalars."""
    random_bits.require_shape("minval", minval._shape, ())
    random_bits.require_shape("maxval", maxval._shape, ())
    return requested_shape(shape)


@UniformInt.shape
def _uniform_int_shape(
    shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, minval: Tensor, maxval: Tensor
) -> Shape:
    check_source(key, counter, alg)
    return bounded_shape(shape, minval, maxval)


def _require_range(low: Array, high: Array) -> None:
    if low >= high:
        raise Invalid(f"`minval` must be less than `maxval`, but they are {low} and {high}.")


@UniformInt.kernel
def _uniform_int_kernel(shape: Array, key: Array, counter: Array, alg: Any, low: Array, high: Array) -> Array:
    count = sample_count(shape.tolist())
    if not count:
        return np.empty(shape.tolist(), low.dtype)
    _require_range(low, high)
    bits = random_bits.word_array(key, counter, count * low.itemsize // 4).view(f"u{low.itemsize}")
    return (low + (bits % (int(high) - int(low))).view(low.dtype)).reshape(shape.tolist())


@UniformInt.composite
def _uniform_int(
    shape: Tensor, key: Tensor, counter: Tensor, alg: Tensor, minval: Tensor, maxval: Tensor
) -> Tensor:
    dtype = minval.dtype
    unsigned = uint64 if dtype.size == 8 else uint32
    bits = UniformFullInt(shape, key, counter, alg, dtype=unsigned)
    if 0 in require_value(shape):
        return casts.bitcast(bits, dtype)
    low, high = static_value(minval), static_value(maxval)
    if low is None or high is None:
        OPS["Assert"](minval < maxval, "Random integers need minval < maxval, but they are", minval, maxval)
    else:
        _require_range(low, high)
    return minval + casts.bitcast(bits % casts.bitcast(maxval - minval, unsigned), dtype)


def shuffled(value: Array, key: Array, counter: Array) -> Array:
    """The rows of `value` after a Fisher-Yates shuffle, which takes a word for each row but the last."""
    swaps = shuffle_swaps(value)
    if not swaps:
        return value
    words = random_bits.word_array(key, counter, swaps)
    if swaps >= random_bits.MANY_BLOCKS or machine_code.is_at_hand():
        return value.take(machine_code.loops("random").shuffled_order(words), axis=0)
    order = list(range(len(value)))
    for row, word in enumerate(words.tolist()):
        partner = row + word % (len(order) - row)
        order[row], order[partner] = order[partner], order[row]
    return value[order]


def shuffle_swaps(value: Array) -> int:
    """How many random words a shuffle of `value` uses."""
    return len(value) - 1 if value.size > 1 else 0


@Shuffle.shape
def _shuffle_shape(value: Tensor, key: Tensor, counter: Tensor, alg: Tensor) -> Shape:
    check_source(key, counter, alg)
    return value._shape


Shuffle.kernel(lambda value, key, counter, alg: shuffled(value, key, counter))


def categorical_shape(logits: Tensor, num_samples: Tensor) -> tuple[Any, Any]:
    """The shape [batch, num_samples] of samples from `logits`."""
    dims = (None, None) if logits._shape is None else logits._shape
    if len(dims) != 2:
        raise Invalid(f"`logits` must have shape [batch, classes], not {logits.shape}.")
    random_bits.require_shape("num_samples", num_samples._shape, ())
    count = static_value(num_samples)
    if count is not None and count < 0:
        raise Invalid(f"`num_samples` cannot be negative, but is {count}.")
    return dims[0], None if count is None else int(count)


def _require_classes(classes: int) -> None:
    if not classes:
        raise Invalid("`logits` has no classes to choose from.")


def categorical_samples(logits: Tensor, samples: int, key: Tensor, counter: Tensor, dtype: DType) -> Tensor:
    """Where uniform doubles fall in each row's running total of weights. Non-finite logits weigh nothing."""
    batch, classes = require_value(shapes.shape_of(logits))
    _require_classes(classes)
    exact = logits if logits.dtype is float32 else casts.cast(logits, float64)
    finite = OPS["SelectV2"](abs(exact) < math.inf, exact, -math.inf)
    largest = OPS["Maximum"](reductions.reduce_max(finite, axis=1, keepdims=True), exact.dtype.min)
    totals = OPS["Cumsum"](OPS["Exp"](casts.cast(finite, float64) - casts.cast(largest, float64)), 1)
    shape = constant([batch, samples])
    targets = Uniform(shape, key, counter, random_bits.PHILOX, dtype=float64) * totals[:, -1:]
    if classes > _MOST_COMPARED:
        return OPS["UpperBound"](totals, targets, out_type=dtype)
    return reductions.reduce_sum(casts.cast(totals[:, None, :] <= targets[:, :, None], dtype), axis=2)


def categorical_array(logits: Array, samples: int, key: Array, counter: Array) -> Array:
    """`categorical_samples` for kernels."""
    batch, classes = logits.shape
    _require_classes(classes)
    words = random_bits.word_array(key, counter, 2 * batch * samples)
    if logits.size >= 16 * random_bits.MANY_BLOCKS or machine_code.is_at_hand():
        return machine_code.loops("random").classes_at(logits, words, samples)
    totals = logits.astype(np.float64)
    np.copyto(totals, -np.inf, where=~np.isfinite(totals))
    totals -= totals.max(axis=1, keepdims=True, initial=np.finfo(np.float64).min)
    np.exp(totals, out=totals).cumsum(axis=1, out=totals)
    targets = unit_float_array(words, float64).reshape(batch, samples) * totals[:, -1:]
    if samples == 1:
        return (totals <= targets).sum(axis=1, keepdims=True)
    found = [row.searchsorted(wanted, "right") for row, wanted in zip(totals, targets, strict=True)]
    return np.reshape(found, targets.shape)


@Multinomial.kernel
def _multinomial_kernel(logits: Array, num_samples: Array, seed: Array, output_dtype: DType) -> Array:
    key, counter = (np.array(part, np.uint64) for part in random_bits.scramble_seed(seed))
    return categorical_array(logits, int(num_samples), key, counter)


@Multinomial.shape
def _multinomial_shape(logits: Tensor, num_samples: Tensor, seed: Tensor, output_dtype: DType) -> Shape:
    random_bits.require_shape("seed", seed._shape, (2,))
    return categorical_shape(logits, num_samples)


@Multinomial.composite
def _multinomial(logits: Tensor, num_samples: Tensor, seed: Tensor, output_dtype: DType) -> Tensor:
    key, counter = random_bits.StatelessRandomGetKeyCounter(seed)
    return categorical_samples(logits, require_value(num_samples), key, counter, output_dtype)
