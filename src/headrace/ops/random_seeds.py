"""TensorFlow's rules for the seeds of stateful random ops, and the streams that those ops draw from."""

from __future__ import annotations

import dataclasses
import operator
import os
import random
import weakref
from typing import Any

import numpy as np

from headrace.core import config, storage
from headrace.core.context import context
from headrace.core.dtypes import int64
from headrace.core.graph import Graph
from headrace.core.lifting import lifted_from
from headrace.core.tensor import Array
from headrace.core.variable import new_handle

_SEED_MODULUS = 2**31 - 1
_DEFAULT_GLOBAL_SEED = 87654321  # goes with an op's own seed when set_seed was never called


def entropy() -> Array:
    """A state that nobody can predict."""
    return np.frombuffer(os.urandom(24), np.int64).copy()


class Stream:
    """The state of one stateful op. It lives in a cell, so compiled code advances it like any variable."""

    def __init__(self, seed: int, seed2: int) -> None:
        self.seed, self.seed2 = seed, seed2
        self.is_seeded = (seed, seed2) != (0, 0)
        self.handle = new_handle(self._start(), int64, (3,))
        self.cell: storage.Cell = self.handle._storage.item()
        with _streams_lock:
            _streams.add(self)

    def _start(self) -> Array:
        return np.array([0, self.seed2, self.seed], np.int64) if self.is_seeded else entropy()

    def restart(self) -> None:
        """Go back to the first number, or to a new random place if there is no seed."""
        self.cell.replace(self._start())

    def __repr__(self) -> str:
        return f"<stream {self.seed}, {self.seed2}>"


@dataclasses.dataclass
class _GraphSeeds:
    seed: int | None
    ops: int = 0  # those without a seed of their own, which take their number as one


_streams: weakref.WeakSet[Stream] = weakref.WeakSet()
_streams_lock = storage.new_lock()
_shared_streams: dict[tuple[Any, ...], Stream] = {}
_graph_seeds: weakref.WeakKeyDictionary[Graph, _GraphSeeds] = weakref.WeakKeyDictionary()
_global_seed: int | None = None
_eager_op_seeds = random.Random()


def _restart_streams(seeded: bool) -> None:
    with _streams_lock:
        streams = list(_streams)
    for stream in streams:
        if stream.is_seeded is seeded:
            stream.restart()


os.register_at_fork(after_in_child=lambda: _restart_streams(seeded=False))


def _as_seed(seed: Any) -> int | None:
    try:
        return None if seed is None else operator.index(seed)
    except TypeError:
        raise TypeError(
            f"A seed must be an integer, not {seed!r}. To seed with a tensor, use tf.random.stateless_*."
        ) from None


def _seeds_of(graph: Graph) -> _GraphSeeds:
    if graph not in _graph_seeds:
        around = _global_seed if graph.outer is None else _seeds_of(graph.outer).seed
        _graph_seeds[graph] = _GraphSeeds(None if graph.is_program else around)  # a tf.Graph has only its own
    return _graph_seeds[graph]


def _seeding_graph() -> Graph | None:
    return context.graph or lifted_from.get()


def set_seed(seed: Any) -> None:
    """Set the global seed, and start all seeded streams again. While tracing, it seeds that function only.

    A function keeps the seed that it was traced with.
    """
    global _global_seed
    seed = _as_seed(seed)
    if context.graph is not None:
        _seeds_of(context.graph).seed = seed
        return
    _global_seed = seed
    _eager_op_seeds.seed(seed)
    _shared_streams.clear()
    _restart_streams(seeded=True)


def get_seed(op_seed: Any) -> tuple[int, int] | tuple[None, None]:
    """The `seed` and `seed2` attributes for the next random op, or Nones if nothing is seeded."""
    op_seed = _as_seed(op_seed)
    graph = _seeding_graph()
    in_graph = None if graph is None else _seeds_of(graph)
    global_seed = _global_seed if in_graph is None else in_graph.seed
    if op_seed is None:
        if global_seed is None:
            require_nondeterminism("A random op has no seed. Call tf.random.set_seed first.")
            return None, None
        if in_graph is None:
            op_seed = _eager_op_seeds.randint(0, _SEED_MODULUS)
        else:
            op_seed, in_graph.ops = in_graph.ops, in_graph.ops + 1
    elif global_seed is None:
        global_seed = _DEFAULT_GLOBAL_SEED
    seeds = global_seed % _SEED_MODULUS, op_seed % _SEED_MODULUS
    return (0, _SEED_MODULUS) if seeds == (0, 0) else seeds  # two zeros would mean "unseeded"


def require_nondeterminism(problem: str) -> None:
    """Raise RuntimeError if the user has asked for results that repeat."""
    if config.is_op_determinism_enabled():
        raise RuntimeError(f"Op determinism is enabled. {problem}")


def seed_attrs(op_seed: Any) -> dict[str, Any]:
    """The attributes that seed one use of a stateful op."""
    first, second = get_seed(op_seed)
    seed, seed2 = first or 0, second or 0
    has_own_stream = _seeding_graph() is not None or (op_seed is None and first is not None)
    return {"seed": seed, "seed2": seed2, "_stream": Stream(seed, seed2) if has_own_stream else None}


def shared_stream(seed: int, seed2: int, *kind: Any) -> Stream:
    """The stream that eager ops of one `kind` (name and dtypes) with these seeds go on with."""
    key = (seed, seed2, *kind)
    return _shared_streams.get(key) or _shared_streams.setdefault(key, Stream(seed, seed2))
