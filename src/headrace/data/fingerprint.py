"""A hash of how a dataset is made, which stays the same from run to run."""

from __future__ import annotations

import enum
import functools
import hashlib
import os
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.graph import Graph
from headrace.core.shape import TensorShape
from headrace.core.spec import TensorSpec, TypeSpec
from headrace.core.storage import Cell
from headrace.core.tensor import EagerTensor, Tensor
from headrace.data import staging
from headrace.data.functions import Bound, Function
from headrace.data.pieces import Plan
from headrace.ops.random_seeds import Stream

_PLAIN = (
    type(None),
    int,
    float,
    complex,
    str,
    bytes,
    slice,
    type,
    enum.Enum,
    dtypes.DType,
    TensorShape,
    TypeSpec,
)
_THIS_RUN = os.urandom(16)


def _parts(value: Any) -> Any:
    """What stands for a value that is not plain."""
    if isinstance(value, Plan):
        return value.recipe or value.open
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, np.ndarray | np.generic):
        return str(value.dtype), value.shape, value.tolist() if value.dtype == object else value.tobytes()
    if isinstance(value, EagerTensor):
        return [value._storage]
    if isinstance(value, Cell):
        return [value.read()]
    if isinstance(value, Bound):
        return value.function, value.captured
    if isinstance(value, Function):
        return [value.graph]
    if isinstance(value, Graph):
        nodes = [(n.type, n.attrs, [t.name for t in n.inputs]) for n in value.live_nodes()]
        return nodes, [tensor.name for tensor in value.outputs]
    if isinstance(value, Stream):
        return value.seed, value.seed2
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, FunctionType):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        is_ours = value.__module__.startswith("headrace.")
        used = [] if is_ours else [value.__globals__.get(name) for name in value.__code__.co_names]
        return value.__code__, value.__defaults__, closure, used
    if isinstance(value, CodeType):
        return value.co_qualname, value.co_code, value.co_consts, value.co_names
    if isinstance(value, ModuleType):
        return [value.__name__]
    # Nothing tells whether such an object is the same in another run, so it never counts as the same.
    return _THIS_RUN, id(value)


def _tokens(value: Any, open_values: list[int]) -> Iterator[bytes]:
    if isinstance(value, _PLAIN):
        text = value if isinstance(value, bytes) else repr(value).encode()
        yield b"%d:%s" % (len(text), text)
    elif id(value) not in open_values:
        parts = _parts(value)
        yield b"("
        for part in parts if isinstance(parts, list | tuple) else [parts]:
            yield from _tokens(part, [*open_values, id(value)])
        yield b")"


def of_plan(plan: Plan) -> int:
    """The fingerprint, of 64 bits."""
    digest = hashlib.blake2b(digest_size=8)
    for token in _tokens(plan, []):
        digest.update(token)
    return int.from_bytes(digest.digest())


def of_dataset(dataset: Any) -> Tensor:
    """The fingerprint as a tensor."""
    spec = TensorSpec((), dtypes.uint64)
    return staging.apply(
        staging.Inspect, lambda plan: [np.array(of_plan(plan), np.uint64)], [dataset], [spec]
    )[0]
