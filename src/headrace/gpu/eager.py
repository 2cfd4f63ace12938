"""Large eager ops run on the GPU as one-op functions. Small ones are done sooner by NumPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.compiler.cuda.executable import GpuExecutable
from headrace.compiler.cuda.runner import Runner
from headrace.compiler.eager import SETTINGS
from headrace.compiler.options import compile_policy
from headrace.core import dtypes, errors
from headrace.core.config import tensor_float_32_execution_enabled
from headrace.core.context import override
from headrace.core.graph import SMALL, Graph
from headrace.core.op import Op
from headrace.core.shape import is_static
from headrace.core.storage import Cell
from headrace.core.tensor import Handle, Tensor

FEWEST_ELEMENTS = 1 << 14  # in some input
_MOST_RUNNERS = 1024
_NATIVE = dtypes.REAL | dtypes.BOOL
_SETTINGS = SETTINGS | {"begin", "end", "strides", "split_dim", "size_splits", "dim", "dims", "k"}

_runners: dict[Any, Runner | None] = {}
_workspaces: list[Any] = []  # one for all, so that their scratch memory does not add up


@functools.cache
def _family(op: Op) -> dict[str, Any]:
    return {"GPU workspaces": _workspaces}


@functools.cache
def _settings(op: Op, count: int) -> list[int]:
    return [at for at, argument in enumerate(op.signature.spread(count)) if argument.name in _SETTINGS]


def _type_of(tensor: Tensor) -> tuple[Any, Any] | None:
    """The dtype and shape of an array or of a variable's value, if the GPU can hold it."""
    shape, dtype = tensor._shape, tensor.dtype
    if dtype is dtypes.resource and isinstance(cell := tensor._storage[()], Cell):
        shape, dtype, _ = cell.handle_data
    return (dtype, shape) if dtype in _NATIVE and is_static(shape) else None


def run(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor] | None:
    """None where the host should do it: the op is small, would leave the GPU, or has an error to report."""
    types: list[Any] = list(map(_type_of, inputs))
    if not types or None in types or max(math.prod(shape) for _, shape in types) < FEWEST_ELEMENTS:
        return None
    handles = [at for at, tensor in enumerate(inputs) if tensor.dtype is dtypes.resource]
    if handles != ([0] if op.effect else []) or compile_policy() == "never":
        return None
    fixed = {
        at: inputs[at]._storage
        for at in _settings(op, len(inputs))
        if inputs[at].dtype in dtypes.INDEX and math.prod(types[at][1]) <= SMALL
    }
    values = (array.tobytes() for array in fixed.values())
    key = op, *attrs.items(), *types, *values, tensor_float_32_execution_enabled()
    with override(placed=True, recorders=()):
        runner = _runners.get(key, False)
        if runner is False:
            runner = _runners[key] = _compile(op, inputs, attrs, types, fixed)
            if len(_runners) > _MOST_RUNNERS:
                _runners.pop(next(iter(_runners.copy())), None)
        try:
            return runner(inputs, runner.cells(inputs)) if isinstance(runner, Runner) else None
        except errors.InvalidArgumentError:  # it would name the line that first used these shapes
            return None


def _compile(
    op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], types: list[Any], fixed: dict[int, Any]
) -> Runner | None:
    graph = Graph(op.name)
    graph.family = _family(op)
    with graph.as_default():
        operands = [
            graph.parameter(tensor.dtype, Handle(shape, dtype) if tensor.dtype is dtypes.resource else shape)
            for tensor, (dtype, shape) in zip(inputs, types, strict=True)
        ]
        for at, array in fixed.items():
            operands[at] = graph.constant(np.array(array), inputs[at].dtype)
        try:
            graph.finish(op.apply(operands, attrs))
        except (ValueError, TypeError, errors.OpError):
            return None
    return None if graph.captures else GpuExecutable(graph).compile_single_op(inputs)
