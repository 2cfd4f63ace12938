"""TensorFlow 1's control flow. It has no kernels: `session/lowering.py` makes If and While of it."""

from __future__ import annotations

import functools
from typing import Any

from headrace.core.dtypes import ANY
from headrace.core.graph import shape_or_handle
from headrace.core.op import REQUIRED, Effect, Op
from headrace.core.shape import generalize
from headrace.core.tensor import Tensor


def _pair(signature: str, shape_rule: Any, **attrs: Any) -> tuple[Op, Op]:
    """An op, and its twin for references."""
    plain, twin = (Op(prefix + signature, attrs=attrs, effect=Effect.READS, T=ANY) for prefix in ("", "Ref"))
    plain.shape_rule = twin.shape_rule = shape_rule
    return plain, twin


def _same_shape(data: Tensor, **attrs: Any) -> Any:
    return shape_or_handle(data)


def _merged_shapes(*inputs: Tensor) -> list[Any]:
    if all(tensor.handle_data for tensor in inputs):
        return [inputs[0].handle_data, ()]
    return [functools.reduce(generalize, [tensor._shape for tensor in inputs]), ()]


SWITCHES = _pair(
    "Switch(data: T, pred: bool) -> output_false: T, output_true: T",
    lambda data, pred: [shape_or_handle(data)] * 2,
)
MERGES = _pair("Merge(inputs: T[]) -> output: T, value_index: int32", _merged_shapes)
ENTERS = _pair(
    "Enter(data: T) -> output: T", _same_shape, frame_name=REQUIRED, is_constant=False, parallel_iterations=10
)
EXITS = _pair("Exit(data: T) -> output: T", _same_shape)
NEXT_ITERATIONS = _pair("NextIteration(data: T) -> output: T", _same_shape)

LoopCond = Op("LoopCond(input: bool) -> output: bool", effect=Effect.READS, differentiable=False)
LoopCond.shape(_same_shape)
ControlTrigger = Op("ControlTrigger()", differentiable=False)
ControlTrigger.kernel(lambda: None)
