"""Large eager ops run as one-op functions, on generated kernels and all cores."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from headrace.compiler.executable import Executable, Run
from headrace.compiler.options import compile_policy
from headrace.core import dtypes, errors
from headrace.core.context import override, settings
from headrace.core.graph import Graph
from headrace.core.op import Op
from headrace.core.tensor import EagerTensor, Tensor

# Inputs that say what to do, rather than what to do it on. Their values are compiled in.
SETTINGS = frozenset(
    """reduction_indices dimension axis num_segments input_sizes filter_sizes orig_input_shape
    size shape depth multiples paddings perm nbins""".split()
)
# NumPy rounds these as compiled code does, and takes less time than a plan for one more shape.
_EXACT = frozenset(
    """Add AddV2 Sub Mul RealDiv Neg Abs Square Sqrt Maximum Minimum Relu Cast SelectV2 ClipByValue
    Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot""".split()
)
_FEW_SHAPES, _MOST_SHAPES = 32, 1024
_shapes_met: dict[Op, set[Hashable]] = defaultdict(set)
_workspaces: list[Any] = []  # one for all, so that their scratch memory does not add up


@functools.cache
def _family(op: Op) -> dict[str, Any]:
    return {"workspaces": _workspaces}


@functools.cache
def _setting_positions(op: Op, count: int) -> list[int]:
    return [at for at, argument in enumerate(op.signature.spread(count)) if argument.name in SETTINGS]


@functools.lru_cache(maxsize=1024)
def _compiled(
    op: Op, attrs: tuple[Any, ...], types: tuple[Any, ...], values: tuple[bytes, ...]
) -> Run | None:
    """None where NumPy should do it: the op would leave native code, or has an error to report."""
    if not all(dtype in dtypes.REAL | dtypes.BOOL for dtype, _ in types):
        return None
    graph, fixed = Graph(op.name), dict(zip(_setting_positions(op, len(types)), values, strict=True))
    graph.family = _family(op)
    with graph.as_default():
        inputs = [graph.parameter(dtype, shape) for dtype, shape in types]
        for at, value in fixed.items():
            dtype, shape = types[at]
            inputs[at] = graph.constant(np.frombuffer(value, dtype.numpy).reshape(shape), dtype)
        try:
            graph.finish(op.apply(inputs, dict(attrs)))
        except ValueError:
            return None
    examples = [
        EagerTensor(np.broadcast_to(np.zeros((), dtype.numpy), shape), dtype) for dtype, shape in types
    ]
    with override(recorders=()):
        runner = Executable(graph).compile(examples)
    return None if runner.table.exits else lambda arguments: runner(arguments, [])


def _is_one_off(op: Op, types: Hashable) -> bool:
    """Whether this op keeps meeting new shapes, as with photographs, and has not met this one."""
    met = _shapes_met[op]
    if types in met:
        return False
    met.add(types)
    if len(met) > _MOST_SHAPES:
        met.pop()
    return len(met) > _FEW_SHAPES


def run_large(op: Op, inputs: Sequence[EagerTensor], attrs: dict[str, Any]) -> list[Tensor] | None:
    if compile_policy() == "never":
        return None
    types = tuple([(tensor.dtype, tensor._storage.shape) for tensor in inputs])
    if op.name in _EXACT and _is_one_off(op, types):
        return None
    values = tuple([inputs[at]._storage.tobytes() for at in _setting_positions(op, len(inputs))])
    run = _compiled(op, tuple(attrs.items()), types, values)
    try:
        return run(inputs) if run else None
    except errors.InvalidArgumentError:  # it would name the line that first used these shapes
        return None


settings.run_large = run_large
