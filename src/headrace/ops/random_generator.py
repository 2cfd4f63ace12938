"""tf.random.Generator: a random stream whose state is a variable, so it can be saved and restored."""

from __future__ import annotations

import operator
from typing import Any, Self

import numpy as np

from headrace.core.context import context, init_scope
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import as_dtype, float32, int32, int64, uint64
from headrace.core.tensor import Array, Tensor
from headrace.core.trackable import AutoTrackable
from headrace.core.variable import Variable
from headrace.ops import (
    casts,
    creation,
    joining,
    random,
    random_bits,
    random_seeds,
    random_stateless,
    reductions,
)

_STATE_SIZE = 3


def _as_words(values: Any) -> Array:
    """Integers, signed or not, as the int64 values with the same low 64 bits."""
    items = np.array(values.numpy() if hasattr(values, "numpy") else values, object)
    words = [operator.index(item) % 2**64 for item in items.flat]
    return np.array(words, np.uint64).view(np.int64).reshape(items.shape)


def _spread(seed: Any, size: int) -> Array:
    """`size` words from one long integer, low word first, or from a vector padded at the front."""
    if isinstance(seed, int):
        return _as_words([seed >> 64 * position for position in range(size)])
    words = _as_words(seed)
    if words.ndim > 1:
        raise ValueError(f"A seed must be an integer or a vector of them, not of shape {words.shape}.")
    words = words.reshape(-1)[:size]
    return np.pad(words, (size - len(words), 0))


def _as_state(state: Any) -> Tensor:
    tensor = convert_to_tensor(state if hasattr(state, "__tf_tensor__") else _as_words(state), int64)
    _require_state_shape(tensor)
    return tensor


def _require_state_shape(state: Any) -> None:
    if not state.shape.is_compatible_with([_STATE_SIZE]):
        raise ValueError(f"A generator's state must have shape ({_STATE_SIZE},), not {state.shape}.")


def create_rng_state(seed: Any, alg: Any) -> Tensor:
    """The state that a generator with this seed starts from."""
    random.algorithm_number(alg)
    return convert_to_tensor(_spread(seed, _STATE_SIZE))


def _state_of(key: Any, counter: Any) -> Array:
    return np.concatenate([_spread(counter, _STATE_SIZE - 1), _spread(key, 1)])


class Generator(AutoTrackable):
    """A stream of random numbers. Make one with `from_seed`, `from_state` or their like."""

    def __init__(self, copy_from: Generator | None = None, state: Any = None, alg: Any = None) -> None:
        if copy_from is not None:
            if state is not None or alg is not None:
                raise ValueError("Pass either `copy_from`, or `state` and `alg`, but not both.")
            state, alg = copy_from.state.read_value(), copy_from.algorithm
        if state is None or alg is None:
            raise ValueError("A Generator needs `state` and `alg`. To start from a seed, use from_seed.")
        self._alg = random.algorithm_number(alg)
        if isinstance(state, Variable):
            _require_state_shape(state)
        else:
            state = Variable(_as_state(state), trainable=False, name="StateVar")
        self._state_var = state

    @classmethod
    def from_state(cls, state: Any, alg: Any) -> Self:
        """A generator that goes on from `state`. A variable is shared, not copied."""
        return cls(state=state, alg=alg)

    @classmethod
    def from_seed(cls, seed: Any, alg: Any = None) -> Self:
        """A generator seeded with an integer of up to 192 bits, or a vector of integers."""
        return cls(state=_spread(seed, _STATE_SIZE), alg=random_bits.PHILOX if alg is None else alg)

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Self:
        """A generator seeded by the operating system."""
        random_seeds.require_nondeterminism("A generator has no seed. Use Generator.from_seed.")
        return cls.from_seed(random_seeds.entropy(), alg)

    @classmethod
    def from_key_counter(cls, key: Any, counter: Any, alg: Any) -> Self:
        """A generator at position `counter` of the stream named by `key`."""
        return cls(state=_state_of(key, counter), alg=alg)

    @property
    def state(self) -> Variable:
        """The variable that holds the counter's two halves, then the key."""
        return self._state_var

    @property
    def algorithm(self) -> int:
        """The value of a `tf.random.Algorithm`."""
        return self._alg

    @property
    def key(self) -> Tensor:
        """The part of the state that drawing leaves unchanged."""
        return self._state_var[-1]

    def reset(self, state: Any) -> None:
        """Go on from `state`."""
        self._state_var.assign(_as_state(state))

    def reset_from_seed(self, seed: Any) -> None:
        """Start again as `from_seed(seed)` does."""
        self.reset(_spread(seed, _STATE_SIZE))

    def reset_from_key_counter(self, key: Any, counter: Any) -> None:
        """Start again as `from_key_counter` does."""
        self.reset(_state_of(key, counter))

    def skip(self, delta: Any) -> Tensor:
        """Move on as if `delta` samples had been drawn, and return the state as it was."""
        delta = casts.cast(convert_to_tensor(delta, dtype_hint=uint64), uint64)
        return random_bits.RngReadAndSkip(self._state_var.handle, self._alg, delta)

    def _reserve(self, shape: Tensor) -> tuple[Any, ...]:
        key, counter = random_bits.key_and_counter(self.skip(reductions.reduce_prod(shape)))
        place = context.place
        strategy = getattr(self._state_var, "_distribute_strategy", None)
        if strategy and place and place.strategy is strategy and place.is_replica:  # each has its own stream
            replica = convert_to_tensor([place.number, 0], uint64)
            key = random_stateless.UniformFullInt([1], key, replica, self._alg, dtype=uint64)
        return key, counter, self._alg

    def normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = float32, name: str | None = None
    ) -> Tensor:
        """Samples of a normal distribution."""
        return random.normal_from(random_stateless.Normal, self._reserve, shape, mean, stddev, dtype, name)

    def truncated_normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = float32, name: str | None = None
    ) -> Tensor:
        """Normal samples within two standard deviations of the mean."""
        op = random_stateless.TruncatedNormal
        return random.normal_from(op, self._reserve, shape, mean, stddev, dtype, name)

    def uniform(
        self, shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = float32, name: str | None = None
    ) -> Tensor:
        """Samples spread evenly over [minval, maxval). With no bounds, integers span their dtype."""
        return random.uniform_from(self._reserve, shape, minval, maxval, dtype, name)

    def uniform_full_int(self, shape: Any, dtype: Any = uint64, name: str | None = None) -> Tensor:
        """Integers with all of their bits random."""
        shape = random.shape_tensor(shape)
        return random_stateless.UniformFullInt(shape, *self._reserve(shape), dtype=as_dtype(dtype), name=name)

    def binomial(
        self, shape: Any, counts: Any, probs: Any, dtype: Any = int32, name: str | None = None
    ) -> Tensor:
        """How many of `counts` trials succeed, each with chance `probs`. `shape` ends with their shape."""
        from headrace.ops.sampling.distributions import binomial_from  # loads with tf.random

        return binomial_from(self._state_var.handle, shape, counts, probs, dtype, name)

    def make_seeds(self, count: Any = 1) -> Tensor:
        """Seeds for stateless ops, as the columns of a [2, count] matrix."""
        keys = self.uniform_full_int([count], int64)
        return joining.stack([keys, creation.zeros_like(keys)])

    def split(self, count: int = 1) -> list[Generator]:
        """`count` new generators, independent of this one and of each other."""
        keys = joining.unstack(self.uniform_full_int([count], int64), count)
        return [Generator(state=convert_to_tensor([0, 0, key], int64), alg=self._alg) for key in keys]


_global_generator: Generator | None = None


def get_global_generator() -> Generator:
    """The process's shared generator. Unless one was set, the operating system seeds it on first use."""
    global _global_generator
    if _global_generator is None:
        with init_scope():
            _global_generator = Generator.from_non_deterministic_state()
    return _global_generator


def set_global_generator(generator: Generator) -> None:
    """Replace the shared generator. Functions that are already traced keep the old one."""
    global _global_generator
    _global_generator = generator
