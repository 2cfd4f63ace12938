"""The ways out of native code: ops that Python runs, values that it holds, and errors that it raises."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from headrace.compiler.ir import Block, HostCall, Value
from headrace.compiler.lower.dense_list import DenseList
from headrace.compiler.lower.kernel_call import KernelCall, constant_key, is_kernel_call
from headrace.compiler.lower.lowered import Lowered, Output, recurring
from headrace.compiler.lower.memory import Variable, Writes
from headrace.compiler.lower.reductions import any_of
from headrace.compiler.lower.rules import SPECIAL_LOWERINGS
from headrace.compiler.lower.shaped import Shaped
from headrace.core import dtypes, errors
from headrace.core.context import context
from headrace.core.dtypes import DType
from headrace.core.errors import Invalid
from headrace.core.op import Effect, Op
from headrace.core.source import explain_failure
from headrace.core.tensor import EagerTensor, Tensor

if TYPE_CHECKING:
    from headrace.compiler.lower.specialize import Specializer

_SIZED_BY_VALUES = frozenset({"Where", "Unique", "UniqueV2", "UniqueWithCounts", "DynamicPartition"})


class Host:
    def __init__(self, lower: Specializer) -> None:
        self.lower, self.ir = lower, lower.ir
        self._kernel_calls: dict[Any, tuple[Block, KernelCall, list[Tensor]]] = {}
        self._checks: dict[Value, Value] = {}

    def awaits_shapes(self, operands: Sequence[Tensor]) -> bool:
        """Whether some operand's shape comes from outside, as a batch's does, and none depends on values."""
        unknown = [
            t
            for t in operands
            if t.dtype in self.lower.native and isinstance(getattr(t, "held", None), Value)
        ]
        return bool(unknown) and all(tensor.has_recurring_shape for tensor in unknown)

    def run_op(
        self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], outputs: Sequence[Output], reason: str
    ) -> list[Tensor]:
        """Have Python run the op."""
        run = self.raising(lambda tensors: op.run(tensors, attrs))
        is_stateful, has_graphs = op.effect > Effect.NONE, op.on_tensors and op.name in SPECIAL_LOWERINGS
        # An op that runs other ops may reach variables that are not among its inputs.
        touches = has_graphs or (is_stateful and (op.on_tensors or op.composite_rule is not None))
        touches |= any(tensor.dtype is dtypes.resource for tensor in inputs)
        if is_kernel_call(op, inputs, attrs):
            results = self._call_kernel(KernelCall(op, inputs, attrs, run), inputs, outputs, reason)
        else:
            results = self.call(run, inputs, outputs, reason, ordered=is_stateful, touches=touches)
        from_outside = (
            is_stateful or op.on_tensors or any(tensor.dtype not in self.lower.native for tensor in inputs)
        )
        follows = self.awaits_shapes(inputs) and op.name not in _SIZED_BY_VALUES
        return recurring(results) if follows or (from_outside and "TensorList" not in op.name) else results

    def _call_kernel(
        self, call: KernelCall, inputs: Sequence[Tensor], outputs: Sequence[Output], reason: str
    ) -> list[Tensor]:
        """A host call, unless its twin has been made."""
        operands = [inputs[at] for at in call.places]
        # Lists stay apart, as versions of one list are slow to change by turns.
        types = {tensor.dtype for tensor in inputs} | {dtype for dtype, _ in outputs}
        if "simplify" in self.ir.disabled or types & {dtypes.variant, dtypes.resource}:
            return self.call(call, operands, outputs, reason)
        keys = [constant_key(t) if isinstance(t, EagerTensor) else self._export(t)[0][0] for t in inputs]
        # To a kernel, 2 may not be 2.0, nor 0.0 be -0.0.
        key = call.op, *call.attrs.items(), repr(call.attrs), *keys, *outputs
        if key not in self._kernel_calls or not self._kernel_calls[key][0].is_open:
            self._kernel_calls[key] = self.ir.block, call, self.call(call, operands, outputs, reason)
        return self._kernel_calls[key][2][:]

    def call(
        self,
        run: Callable[[list[Tensor]], Sequence[Tensor]],
        inputs: Sequence[Tensor],
        outputs: Sequence[Output],
        reason: str,
        *,
        ordered: bool = False,
        touches: bool = False,
        boxed: bool = False,
    ) -> list[Tensor]:
        exports = [self._export(tensor) for tensor in inputs]
        operands = [operand for parts, _ in exports for operand in parts]
        rebuilders = [(len(parts), rebuild) for parts, rebuild in exports]

        def rebuilding(flat: list[Tensor]) -> Sequence[Tensor]:
            tensors, start = [], 0
            for count, rebuild in rebuilders:
                tensors.append(rebuild(*flat[start : start + count]) if rebuild else flat[start])
                start += count
            return run(tensors)

        call = rebuilding if any(rebuild for _, rebuild in rebuilders) else run
        shapes: list[Any] = [
            shape if not boxed and self.lower.is_native(dtype, shape) else None for dtype, shape in outputs
        ]
        attr = HostCall(call, [shape for _, shape in operands], shapes, reason, touches)
        node = self.ir.node("host", [value for value, _ in operands], attr)
        if ordered or touches:
            self.lower.memory.happen(node, Writes(anything=touches))
        return [self._result(node, position, *output, boxed) for position, output in enumerate(outputs)]

    def _result(self, node: Value, position: int, dtype: DType, shape: Any, boxed: bool) -> Tensor:
        boxed = boxed or not self.lower.is_native(dtype, shape)
        value = self.ir.node(
            "result", (node,), position, 0 if boxed else math.prod(shape), dtype, boxed=boxed
        )
        return (
            self.lower.wrap(value, dtype, shape)
            if boxed
            else self.lower.tensor(Shaped(self.ir, value, shape))
        )

    def _export(self, tensor: Tensor) -> tuple[list[tuple[Value, Any]], Callable[..., Tensor] | None]:
        """The values from which Python rebuilds a tensor, their shapes, and a function if one is needed."""
        held = tensor.held if isinstance(tensor, Lowered) else None
        if held is None:
            return [], lambda: tensor
        if isinstance(held, Variable):
            handle = held.handle
            if not isinstance(handle, int):
                return [], lambda: handle
            held = self.ir.node("input", (), handle, 0, dtypes.resource, block=self.ir.root, boxed=True)
        if isinstance(held, DenseList):
            parts, rebuild = held.export()
            return [(part.value, part.shape) for part in parts], rebuild
        return [(held.value, held.shape) if isinstance(held, Shaped) else (held, None)], None

    def box(self, tensor: Tensor) -> Value:
        """`tensor` as a value that Python holds."""
        if not isinstance(held := self.lower.held(tensor), Value):
            reason = "Python holds this value, as its dtype or size has no place in native code"
            (box,) = self.call(list, [tensor], [(tensor.dtype, None)], reason, boxed=True)
            held = box.held
        return held  # type: ignore[return-value]

    def raising(self, run: Callable[[list[Tensor]], Any]) -> Callable[[list[Tensor]], Any]:
        """`run`, with its errors pointing at the user's line that is being lowered now."""
        name, source = self.ir.origin

        def reporting(tensors: list[Tensor]) -> Any:
            outer, context.source = context.source, source
            try:
                return run(tensors)
            except Invalid as error:
                message = explain_failure(name, str(error), [], source)
                raise errors.InvalidArgumentError(None, None, message) from None
            finally:
                context.source = outer

        return reporting

    def raise_if(
        self, bad: Shaped, operands: Sequence[Tensor], fail: Callable[[list[Tensor]], object]
    ) -> None:
        """If any of `bad` is true, leave native code for `fail`, which raises `Invalid` or an OpError."""
        condition = any_of(bad).value
        earlier = self._checks.get(condition)
        if condition.uniform == 0 or (
            earlier and earlier.block.is_open and earlier in earlier.block.effects[-64:]
        ):
            return

        def run(tensors: list[Tensor]) -> NoReturn:
            fail(tensors)
            raise Invalid("an index or a divisor is not valid.")

        with self.lower.nested(is_loop=False) as failing:
            self.call(self.raising(run), operands, [], "", ordered=True)
        blocks = failing.block, Block(self.ir.block, is_open=False)
        self._checks[condition] = node = self.ir.node("branch", (condition,), blocks)
        self.lower.memory.happen(node, Writes())

    def fail_if(self, bad: Shaped, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> None:
        # Only integers can be at fault, so the other operands need not be computed for the message.
        operands = [
            tensor
            if tensor.dtype.is_integer
            else EagerTensor(np.broadcast_to(np.zeros((), tensor.dtype.numpy), tensor._shape), tensor.dtype)  # type: ignore[arg-type]
            for tensor in inputs
        ]
        self.raise_if(bad, operands, lambda tensors: op.run(tensors, attrs))
