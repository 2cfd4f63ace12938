"""The Philox generator, and the state that a stream of its blocks is drawn from.

A state is int64[3]: the low and high halves of a 128-bit counter, then the key.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import storage
from headrace.core.convert import constant
from headrace.core.dtypes import INDEX, int64, uint32, uint64
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Effect, Op
from headrace.core.shape import Shape, TensorShape, compatible
from headrace.core.static import static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import casts, joining, machine_code, shapes, variables

PHILOX, THREEFRY, AUTO_SELECT = 1, 2, 3
BLOCKS_PER_SAMPLE = 256  # what a stream sets aside for each sample, so that rejection never runs out

_WORD = 2**32 - 1
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_SCRAMBLING_KEY = 0x02461E293EC8F720
_FEW_BLOCKS = 12  # up to here Python's integers beat NumPy's cost per call
MANY_BLOCKS = 1024  # from here on, it pays to load machine code

Philox = Op(
    "_Philox(key: uint32, counter: uint32) -> output: uint32",
    attrs={"blocks": REQUIRED},
    differentiable=False,
)
RngReadAndSkip = Op(
    "RngReadAndSkip(resource: resource, alg: int32, delta: uint64) -> value: int64",
    effect=Effect.WRITES,
    differentiable=False,
)
StatelessRandomGetKeyCounter = Op(
    "StatelessRandomGetKeyCounter(seed: Tseed) -> key: uint64, counter: uint64",
    differentiable=False,
    Tseed=INDEX,
)


def require_shape(name: str, actual: Shape, wanted: tuple[int, ...]) -> None:
    """Raise `Invalid` if the argument called `name` cannot have the shape `wanted`."""
    if actual != wanted and not compatible(actual, wanted):
        raise Invalid(f"`{name}` must have shape {wanted}, not {TensorShape(actual)}.")


def require_philox(alg: Any) -> None:
    """Raise `Invalid` if `alg`, an array or None for unknown, names another generator."""
    if alg is not None and (alg.ndim or int(alg) not in (PHILOX, AUTO_SELECT)):
        raise Invalid(f"algorithm {alg} is not available. Use Philox, which is {PHILOX}.")


def rounds(key: list[Any], c0: Any, c1: Any, c2: Any, c3: Any) -> tuple[Any, ...]:
    """Philox 4x32-10, on Python integers, or on uint64 arrays or vectors that hold one word each."""
    k0, k1 = key
    for _ in range(10):
        first, second = c0 * _MULTIPLIERS[0], c2 * _MULTIPLIERS[1]
        c0, c1, c2, c3 = (second >> 32) ^ c1 ^ k0, second & _WORD, (first >> 32) ^ c3 ^ k1, first & _WORD
        k0, k1 = (k0 + _KEY_STEPS[0]) & _WORD, (k1 + _KEY_STEPS[1]) & _WORD
    return c0, c1, c2, c3


def counter_plus(counter: list[Any], offset: Any) -> list[Any]:
    """The words of a 128-bit sum."""
    words, carry = [], offset
    for word in counter:
        total = carry + word
        words.append(total & _WORD)
        carry = total >> 32
    return words


def philox_at(key: Array, counter: Array, offsets: Array) -> Array:
    """The block at `counter` plus each of the uint64 `offsets`, as uint32 [len(offsets), 4]."""
    if len(offsets) >= MANY_BLOCKS or (len(offsets) > 1 and machine_code.is_at_hand()):
        return machine_code.loops("random").philox_at(key, counter, offsets)
    key_words, counter_words = key.tolist(), counter.tolist()
    blocks = np.empty((len(offsets), 4), np.uint32)
    if len(offsets) <= _FEW_BLOCKS:
        for row, offset in enumerate(offsets.tolist()):
            blocks[row] = rounds(key_words, *counter_plus(counter_words, offset))
        return blocks
    for column, words in enumerate(rounds(key_words, *counter_plus(counter_words, offsets))):
        blocks[:, column] = words
    return blocks


@Philox.shape
def _philox_shape(key: Tensor, counter: Tensor, blocks: int) -> Shape:
    require_shape("key", key._shape, (2,))
    require_shape("counter", counter._shape, (4,))
    return blocks, 4


@Philox.kernel
def philox(key: Array, counter: Array, blocks: int) -> Array:
    """The first `blocks` blocks from `counter` on."""
    return philox_at(key, counter, np.arange(blocks, dtype=np.uint64))


def words_of(wide: Array) -> Array:
    """64-bit integers as a vector of uint32, low word first."""
    return np.ascontiguousarray(wide).view(np.uint32)


def word_array(key: Array, counter: Array, count: int) -> Array:
    """`random_words` for kernels."""
    if count >= 4 * MANY_BLOCKS or machine_code.is_at_hand():
        return machine_code.loops("random").first_words(key, counter, count)
    return philox(words_of(key), words_of(counter), -(-count // 4)).reshape(-1)[:count]


def random_words(key: Tensor, counter: Tensor, count: int) -> Tensor:
    """The first `count` words, uint32, of the stream with a uint64[1] key and a uint64[2] counter."""
    key_words = shapes.reshape(casts.bitcast(key, uint32), [2])
    counter_words = shapes.reshape(casts.bitcast(counter, uint32), [4])
    words = shapes.reshape(Philox(key_words, counter_words, blocks=-(-count // 4)), [-1])
    return words[:count] if count % 4 else words


def join_words(low: Tensor, high: Tensor) -> Tensor:
    """The uint64 with these two halves."""
    return casts.cast(high, uint64) * 2**32 + casts.cast(low, uint64)


def take_blocks(cell: storage.Cell, blocks: int) -> Array:
    """Move the state in `cell` on by `blocks`, and return it as it was."""
    with cell.lock:
        state = cell.array
        require_shape("state", state.shape, (3,))
        low, high, key = state.view(np.uint64).tolist()
        carry, low = divmod(low + blocks % 2**64, 2**64)
        cell.replace(np.array([low, (high + carry) % 2**64, key], np.uint64).view(np.int64))
    return state


def key_and_counter(state: Tensor) -> tuple[Tensor, Tensor]:
    """A state's parts, as stateless ops take them."""
    unsigned = casts.bitcast(state, uint64)
    return unsigned[2:], unsigned[:2]


@RngReadAndSkip.shape
def _skip_shape(resource: Tensor, alg: Tensor, delta: Tensor) -> Shape:
    require_shape("state", variables.held_shape(resource, int64), (3,))
    require_shape("delta", delta._shape, ())
    require_philox(static_value(alg))
    return (3,)


@RngReadAndSkip.kernel
def _skip_kernel(resource: Array, alg: Array, delta: Array) -> Array:
    return take_blocks(resource.item(), int(delta) * BLOCKS_PER_SAMPLE)


@RngReadAndSkip.composite
def _skip_body(resource: Tensor, alg: Tensor, delta: Tensor) -> Tensor:
    state = variables.ReadVariableOp(resource, dtype=int64)
    unsigned = casts.bitcast(state, uint64)
    low = unsigned[0] + delta * BLOCKS_PER_SAMPLE
    high = unsigned[1] + casts.cast(low < unsigned[0], uint64)
    variables.AssignVariableOp(resource, casts.bitcast(joining.stack([low, high, unsigned[2]]), int64))
    return state


@StatelessRandomGetKeyCounter.shape
def _scramble_shape(seed: Tensor) -> list[Shape]:
    require_shape("seed", seed._shape, (2,))
    return [(1,), (2,)]


@StatelessRandomGetKeyCounter.kernel
def scramble_seed(seed: Array) -> list[Any]:
    """The key and counter that a stateless seed stands for."""
    key, high = word_array(np.array([_SCRAMBLING_KEY], np.uint64), seed.astype(np.int64), 4).view(np.uint64)
    return [[key], [0, high]]


@StatelessRandomGetKeyCounter.composite
def _scramble(seed: Tensor) -> list[Tensor]:
    """One block, with the seed as its counter, gives the key and the counter's high half."""
    counter = casts.bitcast(casts.cast(seed, int64), uint64)
    words = random_words(constant([_SCRAMBLING_KEY], uint64), counter, 4)
    mixed = casts.bitcast(shapes.reshape(words, [2, 2]), uint64)
    return [mixed[:1], mixed * constant([0, 1], uint64)]
