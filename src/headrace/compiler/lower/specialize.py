"""Replays a graph at concrete shapes: folding constants, expanding composites, lowering primitives.

While it is the current graph, every op lands in `Specializer.add`. Constants are eager tensors.
Any other tensor is `Lowered`, and holds an array, a variable, a dense list, or a boxed value that
stays with Python because its dtype or its data-dependent shape has no place in native code.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace.compiler.ir import Block, Origin, Value
from headrace.compiler.lower.dense_list import DenseList
from headrace.compiler.lower.host import Host
from headrace.compiler.lower.lowered import Held, Lowered, Output, recurring
from headrace.compiler.lower.memory import Memory, Variable, Writes
from headrace.compiler.lower.native import call_directly
from headrace.compiler.lower.rules import SPECIAL_LOWERINGS, Site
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
from headrace.core.storage import Cell
from headrace.core.tensor import Array, EagerTensor, Handle, Tensor

_FOLD_LIMIT = 256  # elements: ops on constants up to this size are computed while compiling
_LARGEST = 1 << 40  # elements: anything larger is left to NumPy, to refuse


class Specializer(Graph):
    def __init__(
        self,
        name: str,
        program: Program,
        native: frozenset[DType],
        executable: Callable[[Graph], Any],
        lowerings: dict[str, Callable[..., Any]],
    ) -> None:
        super().__init__(name)
        self.ir, self.native, self._executable, self._lowerings = program, native, executable, lowerings
        self.memory = Memory(program, program.root, None, Writes())
        self.variables: dict[int, Variable] = {}  # by the id of their cell
        self._anchor = Node(self, Placeholder, [], {}, "value")
        self._constants: dict[int, tuple[Tensor, Shaped]] = {}
        self.host = Host(self)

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
        extents: Any = example._shape
        value = self.ir.node("input", (), position, math.prod(extents), dtype)
        return self.tensor(Shaped(self.ir, value, extents))

    def _variable(self, handle: Tensor, position: int | None = None) -> Variable | None:
        cell = handle._storage[()] if handle.dtype is dtypes.resource else None
        if not isinstance(cell, Cell):
            return None
        shape, dtype, _ = cell.handle_data
        if not (is_static(shape) and dtype in self.native and 0 not in shape):
            return None
        found = Variable(handle if position is None else position, shape, math.prod(shape), dtype)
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
                if self.host.awaits_shapes(operands) and is_heavy(node):
                    values.update(self._compile_later(Tail(graph, nodes[position:], values), values))
                    break
                results = self._node(node, operands)
                values.update(zip(map(id, node.outputs), results, strict=True))
        self.ir.origin = outer
        return [values[id(tensor)] for tensor in graph.outputs]

    def _compile_later(self, tail: Tail, values: dict[int, Tensor]) -> dict[int, Tensor]:
        reason = "a shape is only known now, so the rest is compiled apart, for each shape that it meets"
        results = self.host.call(
            self._executable(tail),
            [values[id(tensor)] for tensor in tail.parameters],
            [(tensor.dtype, shape_or_handle(tensor)) for tensor in tail.outputs],
            reason,
            touches=tail.effect > Effect.NONE,
        )
        return dict(zip(map(id, tail.outputs), recurring(results), strict=True))

    def _node(self, node: Node, inputs: list[Tensor]) -> list[Tensor]:
        before = self.memory.snapshot() if node.op.composite_rule and node.op.effect else None
        try:
            return self.add(node.op, inputs, node.attrs, None, node)
        except (Invalid, WrongType, MemoryError):
            # The op's own kernel raises, if the program ever gets there.
            if before:
                self.memory.restore(before)
            outputs: list[Output] = [(tensor.dtype, None) for tensor in node.outputs]
            return self.host.run_op(node.op, inputs, node.attrs, outputs, "it fails on these shapes")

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
        results = self.host.run_op(op, inputs, attrs, outputs, reason)
        return recurring(results) if recurs else results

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
        rule = self._lowerings.get(op.name)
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
        site = Site(self.ir, op, shape, dtype, lambda bad: self.host.fail_if(bad, op, inputs, attrs))
        result = rule(site, *arrays, **attrs)
        shape = result.shape if finds_shape else shape
        assert result.size == math.prod(shape) and result.dtype is dtype, op
        return [self.tensor(Shaped(self.ir, result.value, shape, known))]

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
