"""Replays a graph at concrete shapes: folding constants, expanding composites, lowering primitives.

While it is the current graph, every op lands in `Specializer.add`. Constants are eager tensors.
Any other tensor is `Lowered`, and holds an array, a variable, a dense list, or a boxed value that
stays with Python because its dtype or its data-dependent shape has no place in native code.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from headrace.compiler.ir import Block, HostCall, Origin, Value
from headrace.compiler.lower.dense_list import DenseList
from headrace.compiler.lower.kernel_call import KernelCall, constant_key, is_kernel_call
from headrace.compiler.lower.memory import Memory, Variable, Writes
from headrace.compiler.lower.native import call_directly
from headrace.compiler.lower.reductions import any_of
from headrace.compiler.lower.rules import LOWERINGS, SPECIAL_LOWERINGS, Site
from headrace.compiler.lower.shaped import Shaped
from headrace.compiler.lower.tail import FewShapes, Tail, is_heavy
from headrace.compiler.program import Program
from headrace.core import dtypes, errors
from headrace.core.context import context, override
from headrace.core.dtypes import DType
from headrace.core.errors import Invalid, NotKnown
from headrace.core.graph import Graph, Node, Placeholder, known_output, shape_or_handle
from headrace.core.op import Effect, Op
from headrace.core.shape import Shape, is_static
from headrace.core.signature import WrongType
from headrace.core.source import explain_failure
from headrace.core.storage import Cell
from headrace.core.tensor import Array, EagerTensor, Handle, SymbolicTensor, Tensor

_FOLD_LIMIT = 256  # elements: ops on constants up to this size are computed while compiling
_LARGEST = 1 << 40  # elements: anything larger is left to NumPy, to refuse

_SIZED_BY_VALUES = frozenset({"Where", "Unique", "UniqueV2", "UniqueWithCounts", "DynamicPartition"})

Held = Shaped | Variable | DenseList | Value
Output = tuple[DType, Shape | Handle]


class Lowered(SymbolicTensor):
    held: Held
    has_recurring_shape = False  # it is not known here, but will probably be one of a few


def _recurring(tensors: list[Tensor]) -> list[Tensor]:
    for tensor in tensors:
        tensor.has_recurring_shape = True  # type: ignore[attr-defined]
    return tensors


class Specializer(Graph):
    def __init__(
        self, name: str, program: Program, native: frozenset[DType], executable: Callable[[Graph], Any]
    ) -> None:
        super().__init__(name)
        self.ir, self.native, self._executable = program, native, executable
        self.memory = Memory(program, program.root, None, Writes())
        self.variables: dict[int, Variable] = {}  # by the id of their cell
        self._anchor = Node(self, Placeholder, [], {}, "value")
        self._constants: dict[int, tuple[Tensor, Shaped]] = {}
        self._kernel_calls: dict[Any, tuple[Block, KernelCall, list[Tensor]]] = {}
        self._checks: dict[Value, Value] = {}

    # Tensors, and what they hold

    def wrap(self, held: Held, dtype: DType, shape: Shape | Handle) -> Tensor:
        tensor = Lowered(self._anchor, 0, dtype, shape)
        tensor.held = held
        return tensor

    def tensor(self, array: Shaped) -> Tensor:
        """`array` as a tensor: an eager one if it turned out to be a small constant."""
        number = array.value.uniform if array.size else 0
        if number is not None and array.size <= _FOLD_LIMIT:
            return EagerTensor(np.full(array.shape, number, array.dtype.numpy), array.dtype)
        tensor = self.wrap(array, array.dtype, array.shape)
        tensor._known = array.known  # type: ignore[attr-defined]
        return tensor

    def list_tensor(self, held: DenseList) -> Tensor:
        kind = held.type
        return self.wrap(
            held, dtypes.variant, Handle(kind.declared, dtypes.variant if kind.inner else kind.dtype)
        )

    def argument(self, position: int, example: Tensor) -> Tensor:
        """Stands for argument number `position` of calls whose arguments look like `example`."""
        dtype, shape = example.dtype, shape_or_handle(example)
        if variable := self._variable(example, position):
            return self.wrap(variable, dtype, shape)
        if dtype not in self.native:
            value = self.ir.node("input", (), position, 0, dtype, boxed=True)
            return self.wrap(value, dtype, example._shape if dtype is dtypes.variant else shape)
        array = example._storage
        value = self.ir.node("input", (), position, array.size, dtype)
        return self.tensor(Shaped(self.ir, value, array.shape))

    def _variable(self, handle: Tensor, position: int | None = None) -> Variable | None:
        cell = handle._storage[()] if handle.dtype is dtypes.resource else None
        if not isinstance(cell, Cell):
            return None
        shape, dtype, _ = cell.handle_data
        if not (is_static(shape) and dtype in self.native and cell.array.size):
            return None
        found = Variable(handle if position is None else position, cell.array.shape, cell.array.size, dtype)
        return self.variables.setdefault(id(cell), found)

    def held(self, tensor: Tensor) -> Held | None:
        """What stands behind a tensor; None for a constant that native code has no use for."""
        if isinstance(tensor, Lowered):
            return tensor.held
        if tensor.dtype not in self.native:
            return self._variable(tensor)
        if id(tensor) not in self._constants:
            array = tensor._storage
            shaped = Shaped(self.ir, self.ir.constant(array, tensor.dtype), array.shape, array)
            self._constants[id(tensor)] = tensor, shaped
        return self._constants[id(tensor)][1]

    def array(self, tensor: Tensor) -> Shaped:
        held = self.held(tensor)
        if not isinstance(held, Shaped):
            raise NotKnown(self._why_not_native(tensor.dtype))
        return held

    def _why_not_native(self, dtype: DType) -> str:
        if dtype in self.native:
            return "a shape depends on the data"
        kinds = {"variant": "a list that is not of fixed size", "resource": "this resource"}
        return f"native code does not handle {kinds.get(dtype.name, dtype.name)}"

    def is_native(self, dtype: DType, shape: Any) -> bool:
        return dtype in self.native and is_static(shape) and math.prod(shape) < _LARGEST

    # Ops

    def constant(self, array: Array, dtype: DType, name: str | None = None) -> Tensor:
        return EagerTensor(array, dtype)

    def inline(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Lower a graph's live nodes into the current block."""
        values = {id(inside): tensor for inside, tensor in zip(graph.inputs, inputs, strict=True)}
        outer = self.ir.origin
        with override(source=None):
            for position, node in enumerate(nodes := graph.live_nodes()):
                context.source, self.ir.origin = node.source, Origin(node.type, node.source)
                operands = [values[id(tensor)] for tensor in node.inputs]
                if self._awaits_shapes(operands) and is_heavy(node):
                    values.update(self._compile_later(Tail(graph, nodes[position:], values), values))
                    break
                results = self._node(node, operands)
                values.update(zip(map(id, node.outputs), results, strict=True))
        self.ir.origin = outer
        return [values[id(tensor)] for tensor in graph.outputs]

    def _awaits_shapes(self, operands: Sequence[Tensor]) -> bool:
        """Whether some operand's shape comes from outside, as a batch's does, and none depends on values."""
        unknown = [
            t for t in operands if t.dtype in self.native and isinstance(getattr(t, "held", None), Value)
        ]
        return bool(unknown) and all(tensor.has_recurring_shape for tensor in unknown)

    def _compile_later(self, tail: Tail, values: dict[int, Tensor]) -> dict[int, Tensor]:
        reason = "a shape is only known now, so the rest is compiled apart, for each shape that it meets"
        results = self.host_call(
            self._executable(tail),
            [values[id(tensor)] for tensor in tail.parameters],
            [(tensor.dtype, shape_or_handle(tensor)) for tensor in tail.outputs],
            reason,
            touches=tail.effect > Effect.NONE,
        )
        return dict(zip(map(id, tail.outputs), _recurring(results), strict=True))

    def _node(self, node: Node, inputs: list[Tensor]) -> list[Tensor]:
        before = self.memory.snapshot() if node.op.composite_rule and node.op.effect else None
        try:
            return self.add(node.op, inputs, node.attrs, None, node)
        except (Invalid, WrongType):
            # The op's own kernel raises, if the program ever gets there.
            if before:
                self.memory.restore(before)
            outputs: list[Output] = [(tensor.dtype, None) for tensor in node.outputs]
            return self.on_host(node.op, inputs, node.attrs, outputs, "it fails on these shapes")

    def add(
        self,
        op: Op,
        inputs: Sequence[Tensor],
        attrs: dict[str, Any],
        name: str | None,
        traced: Node | None = None,
    ) -> list[Any]:
        types = op.output_types(inputs, attrs)
        reason, recurs = "it has no native kernel", False
        if special := SPECIAL_LOWERINGS.get(op.name):
            try:
                return op.as_list(special(self, *inputs, **attrs))
            except NotKnown as refusal:
                reason = str(refusal)
        shapes = None if op.shape_rule is None else self.infer_shapes(op, inputs, attrs, types)
        if (folded := self._fold(op, inputs, attrs, shapes)) is not None:
            return folded
        known = None
        if shapes and len(shapes) == 1 and is_static(shapes[0]) and math.prod(shapes[0]) <= 64:
            known = known_output(op, inputs, attrs, op.signature.spread_outputs(types, 1)[0])
            if known is not None and known.dtype != object:
                return [EagerTensor(known, types[0])]
        try:
            if (lowered := self._lower(op, inputs, attrs, types, shapes, known)) is not None:
                return lowered
        except NotKnown as refusal:
            reason, recurs = str(refusal), isinstance(refusal, FewShapes)
        shapes = shapes or self.infer_shapes(op, inputs, attrs, types)
        if traced is not None:  # it may know more, from set_shape
            shapes = [
                found
                if isinstance(found, Handle) or is_static(found) or not is_static(tensor._shape)
                else tensor._shape
                for found, tensor in zip(shapes, traced.outputs, strict=True)
            ]
        outputs = list(zip(op.signature.spread_outputs(types, len(shapes)), shapes, strict=True))
        results = self.on_host(op, inputs, attrs, outputs, reason)
        return _recurring(results) if recurs else results

    def _fold(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], shapes: Any) -> list[Any] | None:
        if op.effect or op.on_tensors or shapes is None or op.kernel_rule is None:
            return None
        if not all(isinstance(tensor, EagerTensor) and tensor.dtype.is_numpy_compatible for tensor in inputs):
            return None
        if inputs and not all(
            not isinstance(shape, Handle) and (not is_static(shape) or math.prod(shape) <= _FOLD_LIMIT)
            for shape in shapes
        ):
            return None
        try:
            with override(graph=None):
                return op.run(inputs, attrs)
        except errors.OpError as error:
            raise Invalid(str(error)) from None

    def _lower(
        self,
        op: Op,
        inputs: Sequence[Tensor],
        attrs: dict[str, Any],
        types: Any,
        shapes: Any,
        known: Array | None,
    ) -> list[Any] | None:
        """Through the op's C function, its lowering or its body; None if it has none."""
        if op.native_rule is not None and shapes is not None:
            outputs = zip(op.signature.spread_outputs(types, len(shapes)), shapes, strict=True)
            return call_directly(self, op, inputs, attrs, list(outputs))
        rule = LOWERINGS.get(op.name)
        if rule is None and op.composite_rule is None:
            return None
        for tensor in inputs:
            if isinstance(tensor, Lowered) and isinstance(tensor.held, Value) and op.kernel_rule is not None:
                raise NotKnown(self._why_not_native(tensor.dtype))
        if rule is None:
            assert op.composite_rule is not None
            before = self.memory.snapshot() if op.effect else None
            try:
                return op.as_list(op.composite_rule(*inputs, **attrs))
            except NotKnown:
                if before:
                    self.memory.restore(before)
                raise
        arrays, (dtype,), (shape,) = [self.array(tensor) for tensor in inputs], types, shapes
        finds_shape = op.name == "StridedSlice" and shape is not None  # it can see more than the shape rule
        if not (finds_shape or self.is_native(dtype, shape)):
            raise NotKnown(self._why_not_native(dtype))
        site = Site(self.ir, op, shape, dtype, lambda bad: self._fail_if(bad, op, inputs, attrs))
        result = rule(site, *arrays, **attrs)
        shape = result.shape if finds_shape else shape
        assert result.size == math.prod(shape) and result.dtype is dtype, op
        return [self.tensor(Shaped(self.ir, result.value, shape, known))]

    # Leaving native code

    def on_host(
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
            results = self.host_call(run, inputs, outputs, reason, ordered=is_stateful, touches=touches)
        from_outside = (
            is_stateful or op.on_tensors or any(tensor.dtype not in self.native for tensor in inputs)
        )
        follows = self._awaits_shapes(inputs) and op.name not in _SIZED_BY_VALUES
        return _recurring(results) if follows or (from_outside and "TensorList" not in op.name) else results

    def _call_kernel(
        self, call: KernelCall, inputs: Sequence[Tensor], outputs: Sequence[Output], reason: str
    ) -> list[Tensor]:
        """A host call, unless its twin has been made."""
        operands = [inputs[at] for at in call.places]
        # Lists stay apart, as versions of one list are slow to change by turns.
        types = {tensor.dtype for tensor in inputs} | {dtype for dtype, _ in outputs}
        if "simplify" in self.ir.disabled or types & {dtypes.variant, dtypes.resource}:
            return self.host_call(call, operands, outputs, reason)
        keys = [constant_key(t) if isinstance(t, EagerTensor) else self._export(t)[0][0] for t in inputs]
        key = call.op, *call.attrs.items(), *keys, *outputs
        if key not in self._kernel_calls or not self._kernel_calls[key][0].is_open:
            self._kernel_calls[key] = self.ir.block, call, self.host_call(call, operands, outputs, reason)
        return self._kernel_calls[key][2][:]

    def host_call(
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
            shape if not boxed and self.is_native(dtype, shape) else None for dtype, shape in outputs
        ]
        attr = HostCall(call, [shape for _, shape in operands], shapes, reason, touches)
        node = self.ir.node("host", [value for value, _ in operands], attr)
        if ordered or touches:
            self.memory.happen(node, Writes(anything=touches))
        return [self.result(node, position, *output, boxed) for position, output in enumerate(outputs)]

    def result(self, node: Value, position: int, dtype: DType, shape: Any, boxed: bool) -> Tensor:
        boxed = boxed or not self.is_native(dtype, shape)
        value = self.ir.node(
            "result", (node,), position, 0 if boxed else math.prod(shape), dtype, boxed=boxed
        )
        return self.wrap(value, dtype, shape) if boxed else self.tensor(Shaped(self.ir, value, shape))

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
        if not isinstance(held := self.held(tensor), Value):
            reason = "Python holds this value, as its dtype or size has no place in native code"
            (box,) = self.host_call(list, [tensor], [(tensor.dtype, None)], reason, boxed=True)
            held = box.held
        return held  # type: ignore[return-value]

    # Blocks

    def nested(
        self, is_loop: bool, repeated: Writes | None = None
    ) -> contextlib.AbstractContextManager[Memory]:
        """Lower into a new block."""
        outer = self.ir.block
        block = Block(outer, is_loop, depth=outer.depth + 1)
        return self.resumed(Memory(self.ir, block, self.memory, repeated or Writes()))

    @contextlib.contextmanager
    def resumed(self, inner: Memory) -> Iterator[Memory]:
        outer = self.memory
        self.memory, self.ir.block, inner.block.is_open = inner, inner.block, True
        try:
            yield inner
        finally:
            self.memory, self.ir.block, inner.block.is_open = outer, outer.block, False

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

        with self.nested(is_loop=False) as failing:
            self.host_call(self.raising(run), operands, [], "", ordered=True)
        blocks = failing.block, Block(self.ir.block, is_open=False)
        self._checks[condition] = node = self.ir.node("branch", (condition,), blocks)
        self.memory.happen(node, Writes())

    def _fail_if(self, bad: Shaped, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> None:
        # Only integers can be at fault, so the other operands need not be computed for the message.
        operands = [
            tensor
            if tensor.dtype.is_integer
            else EagerTensor(np.broadcast_to(np.zeros((), tensor.dtype.numpy), tensor._shape), tensor.dtype)  # type: ignore[arg-type]
            for tensor in inputs
        ]
        self.raise_if(bad, operands, lambda tensors: op.run(tensors, attrs))
