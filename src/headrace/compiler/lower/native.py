"""Ops whose kernel is a C function. They are host calls that the plan can make without Python."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from headrace.compiler.ir import Direct, HostCall
from headrace.compiler.lower.lowered import Output
from headrace.compiler.lower.memory import Writes
from headrace.compiler.lower.shaped import Shaped
from headrace.core import dtypes
from headrace.core.errors import NotKnown
from headrace.core.op import Op
from headrace.core.tensor import Tensor

if TYPE_CHECKING:
    from headrace.compiler.lower.specialize import Specializer


def call_directly(
    lower: Specializer, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], outputs: Sequence[Output]
) -> list[Tensor]:
    """Raises `NotKnown` unless all inputs and outputs are arrays of fixed shapes."""
    assert op.native_rule is not None
    arrays = [lower.array(tensor) for tensor in inputs]
    if not all(lower.is_native(*output) for output in outputs):
        raise NotKnown("a shape depends on the data")
    call = op.native_rule(*inputs, **attrs)
    if call is None:
        raise NotKnown("it has no native kernel for these inputs")
    direct = Direct(call, [])
    attr = HostCall(lambda tensors: op.run(tensors, attrs), [], [], "", direct=direct)
    node = lower.ir.node("host", [array.value for array in arrays], attr)
    if op.effect:
        lower.memory.happen(node, Writes())
    tensors = []
    shape: Any
    for position, (dtype, shape) in enumerate([*outputs, (dtypes.int32, ())]):
        direct.results.append(lower.ir.node("result", (node,), position, math.prod(shape), dtype))
        tensors.append(lower.tensor(Shaped(lower.ir, direct.results[-1], shape)))
    *results, status = tensors
    failed = lower.array(status).apply("ne", 0)
    lower.host.raise_if(failed, [status], lambda tensors: call.check(int(tensors[0]._storage)))
    return results
