"""The functions of `tf.random`. Given the same seeds, they draw the numbers that TensorFlow draws."""

from __future__ import annotations

import enum
from typing import Any

from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import FLOATS, INDEX, DType, as_dtype, float32, int32, int64
from headrace.core.op import OPS, Op
from headrace.core.tensor import Tensor
from headrace.ops import extents, joining, random_bits, random_seeds, random_stateful, random_stateless


class Algorithm(enum.Enum):
    """The generators that TensorFlow names. Philox is the one that headrace has, and selects."""

    PHILOX = 1
    THREEFRY = 2
    AUTO_SELECT = 3


def algorithm_number(alg: Any) -> int:
    """The number of an algorithm that is given by name, number or enum member, if we have it."""
    if isinstance(alg, str):
        found = Algorithm.__members__.get(alg.strip().upper().replace("AUTOSELECT", "AUTO_SELECT"))
    else:
        number = alg.value if isinstance(alg, Algorithm) else int(alg)
        found = next((member for member in Algorithm if member.value == number), None)
    if found is None:
        raise ValueError(f"{alg!r} is not a random algorithm. Use 'philox' or 'auto_select'.")
    if found is Algorithm.THREEFRY:
        raise NotImplementedError("headrace does not have the ThreeFry algorithm. Use 'philox'.")
    return found.value


def shape_tensor(shape: Any) -> Tensor:
    """A shape as an integer tensor, even if it is empty."""
    is_empty = isinstance(shape, list | tuple) and not shape
    return convert_to_tensor(extents.index_tensor(shape), int32 if is_empty else None)


def _shifted(samples: Tensor, scale: Any, offset: Any, name: str | None) -> Tensor:
    """`samples * scale + offset`, leaving out a step that a plain 1 or 0 makes idle."""
    if not (type(scale) in (int, float) and scale == 1):
        samples = samples * convert_to_tensor(scale, samples.dtype)
    if name is None and type(offset) in (int, float) and offset == 0:
        return samples
    return OPS["AddV2"](samples, convert_to_tensor(offset, samples.dtype), name=name)


def _stretched(units: Tensor, minval: Any, maxval: Any, name: str | None) -> Tensor:
    """Samples of [0, 1) moved to [minval, maxval)."""
    maxval = 1 if maxval is None else maxval
    if type(minval) in (int, float) and minval == 0:
        return _shifted(units, maxval, 0, name)
    low = convert_to_tensor(minval, units.dtype)
    return _shifted(units, convert_to_tensor(maxval, units.dtype) - low, low, name)


def _one_of(dtype: Any, allowed: frozenset[DType]) -> DType:
    dtype = as_dtype(dtype)
    if dtype not in allowed:
        names = ", ".join(sorted(each.name for each in allowed))
        raise ValueError(
            f"These samples cannot have dtype {dtype.name}. Draw one of {names}, and tf.cast it."
        )
    return dtype


def _floating(dtype: Any) -> DType:
    dtype = as_dtype(dtype)
    if not dtype.is_floating:
        raise TypeError(f"Normal samples need a floating dtype, not {dtype.name}.")
    return dtype


def _stateful_floats(op: Op, shape: Any, dtype: Any, seed: Any) -> Tensor:
    return op(shape_tensor(shape), dtype=_floating(dtype), **random_seeds.seed_attrs(seed))


def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = float32,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Samples spread evenly over [minval, maxval). For floats `maxval` is 1 by default.

    >>> tf.random.set_seed(1)
    >>> tf.random.uniform([5], 1, 7, tf.int32, seed=2).numpy()
    array([6, 6, 1, 6, 6], dtype=int32)
    """
    dtype = _one_of(dtype, FLOATS | INDEX)
    if dtype.is_floating:
        return _stretched(
            _stateful_floats(random_stateful.RandomUniform, shape, dtype, seed), minval, maxval, name
        )
    if maxval is None:
        raise ValueError(f"Random values of dtype {dtype.name} need a `maxval`.")
    bounds = convert_to_tensor(minval, dtype), convert_to_tensor(maxval, dtype)
    attrs = random_seeds.seed_attrs(seed)
    return random_stateful.RandomUniformInt(shape_tensor(shape), *bounds, name=name, **attrs)


def normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = float32,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Samples of a normal distribution.

    >>> tf.random.normal([64, 10], stddev=0.02).shape
    TensorShape([64, 10])
    """
    return _shifted(
        _stateful_floats(random_stateful.RandomStandardNormal, shape, dtype, seed), stddev, mean, name
    )


def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = float32,
    seed: Any = None,
    name: str | None = None,
) -> Tensor:
    """Normal samples, redrawn until they are within two standard deviations of the mean."""
    return _shifted(_stateful_floats(random_stateful.TruncatedNormal, shape, dtype, seed), stddev, mean, name)


def shuffle(value: Any, seed: Any = None, name: str | None = None) -> Tensor:
    """The rows of `value` in a random order."""
    return random_stateful.RandomShuffle(value, name=name, **random_seeds.seed_attrs(seed))


def categorical(
    logits: Any, num_samples: Any, dtype: Any = None, seed: Any = None, name: str | None = None
) -> Tensor:
    """`num_samples` class indices for each row of unnormalized log probabilities."""
    dtype = _one_of(dtype or int64, INDEX)
    attrs = random_seeds.seed_attrs(seed)
    return random_stateful.Multinomial(logits, num_samples, output_dtype=dtype, name=name, **attrs)


def _source(seed: Any, alg: Any) -> tuple[Any, ...]:
    """The key, counter and algorithm that a stateless seed stands for."""
    number = algorithm_number(Algorithm.AUTO_SELECT if alg is None else alg)
    return *random_bits.StatelessRandomGetKeyCounter(seed), number


def uniform_from(
    source: Any, shape: Any, minval: Any, maxval: Any, dtype: Any, name: str | None = None
) -> Tensor:
    """Uniform samples, from the key, counter and algorithm that `source(shape)` gives."""
    dtype, shape = _one_of(dtype, FLOATS | random_stateless.WIDE_INTEGERS), shape_tensor(shape)
    if dtype.is_floating:
        return _stretched(random_stateless.Uniform(shape, *source(shape), dtype=dtype), minval, maxval, name)
    if minval is None and maxval is None:
        return random_stateless.UniformFullInt(shape, *source(shape), dtype=dtype, name=name)
    if minval is None or maxval is None:
        raise ValueError(
            f"Random values of dtype {dtype.name} need both `minval` and `maxval`, or both None for the "
            f"dtype's whole range, but they are {minval} and {maxval}."
        )
    bounds = convert_to_tensor(minval, dtype), convert_to_tensor(maxval, dtype)
    return random_stateless.UniformInt(shape, *source(shape), *bounds, name=name)


def normal_from(
    op: Op, source: Any, shape: Any, mean: Any, stddev: Any, dtype: Any, name: str | None = None
) -> Tensor:
    """Scaled samples of a stateless normal op, from what `source(shape)` gives."""
    shape = shape_tensor(shape)
    return _shifted(op(shape, *source(shape), dtype=_floating(dtype)), stddev, mean, name)


def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Like `uniform`, but a function of `seed`, two integers. With no bounds, integers span their dtype."""
    return uniform_from(lambda _: _source(seed, alg), shape, minval, maxval, dtype, name)


def stateless_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Like `normal`, but a function of `seed`, two integers."""
    return normal_from(
        random_stateless.Normal, lambda _: _source(seed, alg), shape, mean, stddev, dtype, name
    )


def stateless_truncated_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Like `truncated_normal`, but a function of `seed`, two integers."""
    op = random_stateless.TruncatedNormal
    return normal_from(op, lambda _: _source(seed, alg), shape, mean, stddev, dtype, name)


def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = int64, name: str | None = None
) -> Tensor:
    """Like `categorical`, but a function of `seed`, two integers."""
    dtype = _one_of(dtype or int64, INDEX)
    return random_stateless.Multinomial(logits, num_samples, seed, output_dtype=dtype, name=name)


def stateless_shuffle(value: Any, seed: Any, alg: Any = "auto_select", name: str | None = None) -> Tensor:
    """Like `shuffle`, but a function of `seed`, two integers."""
    return random_stateless.Shuffle(value, *_source(seed, alg), name=name)


def split(seed: Any, num: Any = 2, alg: Any = "auto_select") -> Tensor:
    """`num` new stateless seeds made from one, as the rows of a matrix."""
    seed = convert_to_tensor(seed)
    return stateless_uniform([num, 2], seed, None, None, seed.dtype, alg=alg)


def fold_in(seed: Any, data: Any, alg: Any = "auto_select") -> Tensor:
    """A new stateless seed made from `seed` and the integer `data`."""
    data = convert_to_tensor(data)
    return joining.stack([stateless_uniform((), seed, None, None, data.dtype, alg=alg), data])
