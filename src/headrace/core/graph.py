"""Graphs: ops recorded in program order, and their replay."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.context import context, override
from headrace.core.dtypes import ANY, DType
from headrace.core.errors import Invalid, NotKnown
from headrace.core.op import REQUIRED, Effect, Op, out_of_scope
from headrace.core.shape import Shape, is_static
from headrace.core.signature import WrongType
from headrace.core.source import current_source
from headrace.core.static import partial_value, static_value
from headrace.core.tensor import Array, EagerTensor, Handle, SymbolicTensor, Tensor

SMALL = 256  # elements: values up to this size are followed through a graph while it is traced

Placeholder = Op("Placeholder() -> output: dtype", attrs={"dtype": REQUIRED, "shape": None}, dtype=ANY)
Const = Op(
    "Const() -> output: dtype", attrs={"value": REQUIRED, "dtype": REQUIRED}, differentiable=False, dtype=ANY
)
Placeholder.shape(lambda dtype, shape: shape)
Const.shape(lambda value, dtype: value.shape)
Const.kernel(lambda value, dtype: value)


class Node:
    """One use of an op in a graph: TensorFlow's `Operation`."""

    control_inputs: Sequence[Node] = ()  # only a `tf.Graph` has any: functions run in program order
    node_def_proto: Any = None  # the `NodeDef` that it was imported from

    def __init__(self, graph: Graph, op: Op, inputs: list[Tensor], attrs: dict[str, Any], name: str) -> None:
        self.graph, self.op, self.inputs, self.attrs, self.name = graph, op, inputs, attrs, name
        self.outputs: list[Tensor] = []
        self.source, self.device = current_source(), context.device

    @property
    def type(self) -> str:
        return self.op.name if self.node_def_proto is None else self.node_def_proto.op

    @property
    def effect(self) -> Effect:
        """The op's own effect, or the strongest in the graphs that it runs."""
        return max([self.op.effect, *(graph.effect for graph in self.subgraphs)])

    @property
    def subgraphs(self) -> list[Graph]:
        return graphs_in(self.attrs)

    def get_attr(self, name: str) -> Any:
        if name not in self.attrs:
            raise ValueError(f"The operation {self.name!r} has no attribute {name!r}.")
        return self.attrs[name]

    def values(self) -> tuple[Tensor, ...]:
        return tuple(self.outputs)

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        """Run this op in `session`, or in the default one."""
        self.graph.evaluate(self, feed_dict, session)

    def __repr__(self) -> str:
        return f"<tf.Operation '{self.name}' type={self.type}>"


class Graph:
    """A function of tensors. Its inputs are `parameters`, then a placeholder for each of `captured`.

    Nodes stand in program order, which is also the order of their side effects. A graph may use
    eager tensors and those of the graphs around it (`outer`); whoever calls it passes these too.
    """

    is_program = False  # True for a `tf.Graph`, which sessions run a part of at a time

    def __init__(self, name: str = "graph", outer: Graph | None = None) -> None:
        self.name, self.outer = name, outer
        self.nodes: list[Node] = []
        self.parameters: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.captures: dict[int, tuple[Tensor, Tensor]] = {}  # by id: (outside, its placeholder)
        self.effect = Effect.NONE
        self.family: dict[str, Any] = {}  # shared by the traces of one function, for the compiler's use
        self._names: dict[str, int] = {}

    def __repr__(self) -> str:
        return f"<graph {self.name}, {len(self.nodes)} nodes>"

    @property
    def inputs(self) -> list[Tensor]:
        return [*self.parameters, *(inside for _, inside in self.captures.values())]

    @property
    def captured(self) -> list[Tensor]:
        return [outside for outside, _ in self.captures.values()]

    def get_operations(self) -> list[Node]:
        return list(self.nodes)

    @property
    def program(self) -> Any:
        """The `tf.Graph` that this graph is, or is traced inside, or None."""
        return self if self.is_program else self.outer and self.outer.program

    def evaluate(self, fetch: Any, feed_dict: Any, session: Any) -> Any:
        """What `Tensor.eval` and `Operation.run` do."""
        raise ValueError(f"{fetch!r} is part of the function `{self.name}`. Call that to get values.")

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Graph]:
        """Add ops to this graph for a block. Tapes opened outside do not hear them."""
        with override(graph=self, recorders=()):
            yield self

    def unique_name(self, name: str) -> str:
        count = self._names.get(name.lower(), 0)
        self._names[name.lower()] = count + 1
        return self.unique_name(f"{name}_{count}") if count else name

    def placeholder(self, dtype: DType, shape: Shape | Handle, name: str | None = None) -> SymbolicTensor:
        """A tensor with no producer. The caller lists it among the inputs."""
        attrs = {"dtype": dtype, "shape": shape}
        return self._append(Placeholder, [], attrs, name, [dtype], [shape])[0]

    def parameter(self, dtype: DType, shape: Shape | Handle, name: str | None = None) -> Tensor:
        """Add an input."""
        self.parameters.append(self.placeholder(dtype, shape, name))
        return self.parameters[-1]

    def constant(self, array: Array, dtype: DType, name: str | None = None) -> Tensor:
        attrs = {"value": array, "dtype": dtype}
        (tensor,) = self._append(Const, [], attrs, name, [dtype], [array.shape])
        tensor._known = array
        return tensor

    def capture(self, tensor: Tensor) -> Tensor:
        """`tensor` as one of this graph's own."""
        if isinstance(tensor, SymbolicTensor):
            if tensor.op.graph is self:
                return tensor
            around = self.outer
            while around is not tensor.op.graph:
                if around is None:
                    raise out_of_scope(tensor)
                around = around.outer
        if id(tensor) in self.captures:
            return self.captures[id(tensor)][1]
        is_fixed = tensor.dtype.is_numpy_compatible and not tensor.is_asset_path
        value = static_value(tensor) if is_fixed else None
        if value is not None and value.size <= SMALL and tensor.dtype not in dtypes.INEXACT:
            return self.constant(value, tensor.dtype)  # no gradient can flow to it
        inside = self.placeholder(tensor.dtype, shape_or_handle(tensor), "captured")
        inside._known = value if value is not None else getattr(tensor, "_known", None)
        self.captures[id(tensor)] = tensor, inside
        return inside

    def finish(self, outputs: Sequence[Tensor]) -> None:
        self.outputs = [self.capture(tensor) for tensor in outputs]

    def add(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], name: str | None) -> list[Any]:
        """Record one op, and return its node's list of outputs."""
        inputs = [self.capture(tensor) for tensor in inputs]
        try:
            types = op.output_types(inputs, attrs)
            shapes = self.infer_shapes(op, inputs, attrs, types)
        except WrongType as error:
            raise op.failure(TypeError, error, inputs) from None
        except Invalid as error:
            raise op.failure(ValueError, error, inputs) from None
        except MemoryError as error:
            raise op.failure(errors.ResourceExhaustedError, f"out of memory. {error}", inputs) from None
        flat_types = op.signature.spread_outputs(types, len(shapes))
        outputs = self._append(op, inputs, attrs, name, flat_types, shapes)
        node = self.nodes[-1]
        self.effect = max(self.effect, node.effect)
        if op.effect is Effect.NONE and not op.on_tensors:
            _propagate_known(node)
        return outputs

    def infer_shapes(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], types: Any) -> list[Any]:
        """A Shape or Handle per output: from the shape rule, or else by tracing the composite's body."""
        with contextlib.suppress(NotKnown):
            if op.shape_rule is not None:
                return op.as_list(op.shape_rule(*inputs, **attrs))
            if op.composite_rule is not None:
                with Graph(op.name, outer=self).as_default():
                    return [shape_or_handle(t) for t in op.as_list(op.composite_rule(*inputs, **attrs))]
        return [None] * sum(len(dtype) if type(dtype) is tuple else 1 for dtype in types)

    def _append(
        self,
        op: Op,
        inputs: list[Tensor],
        attrs: dict[str, Any],
        name: str | None,
        types: Sequence[DType],
        shapes: Sequence[Shape | Handle],
    ) -> list[Any]:
        node = Node(self, op, inputs, attrs, self.unique_name(context.name_scope + (name or op.name)))
        for index, (dtype, shape) in enumerate(zip(types, shapes, strict=True)):
            node.outputs.append(SymbolicTensor(node, index, dtype, shape))
        self.nodes.append(node)
        return node.outputs

    def live_nodes(self, wanted: Sequence[Tensor] | None = None) -> list[Node]:
        """The nodes that the outputs and side effects need, or that `wanted` alone does, in order."""
        needed = {id(tensor.op) for tensor in (self.outputs if wanted is None else wanted)}
        live = []
        for node in reversed(self.nodes):
            if id(node) in needed or (wanted is None and node.effect is Effect.WRITES):
                needed.update(id(tensor.op) for tensor in node.inputs)
                live.append(node)
        return [node for node in reversed(live) if node.op is not Placeholder]

    def replay(self, inputs: Sequence[Tensor], nodes: Sequence[Node] | None = None) -> list[Tensor]:
        """Apply each live op to `inputs`: eagerly this interprets the graph, and while tracing inlines it."""
        values = {id(inside): tensor for inside, tensor in zip(self.inputs, inputs, strict=True)}
        outer_source = context.source
        try:
            for node in self.live_nodes() if nodes is None else nodes:
                context.source = node.source
                if node.op is Const and context.graph is not None:
                    results = [context.graph.constant(node.attrs["value"], node.attrs["dtype"])]
                else:
                    results = node.op.apply([values[id(tensor)] for tensor in node.inputs], node.attrs)
                values.update(zip(map(id, node.outputs), results, strict=True))
        finally:
            context.source = outer_source
        return [values[id(tensor)] for tensor in self.outputs]


def graphs_in(attrs: dict[str, Any]) -> list[Graph]:
    """The graphs among an op's attributes."""
    values = [each for value in attrs.values() for each in (value if type(value) is tuple else [value])]
    return [value for value in values if isinstance(value, Graph)]


def shape_or_handle(tensor: Tensor) -> Shape | Handle:
    """All that is statically known of a tensor but its dtype, in the form that shape rules return."""
    return tensor.handle_data or tensor._shape


def known_output(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], dtype: DType) -> Array | None:
    """What follows for an op's one output from inputs that are only partly known."""
    if op.known_rule is not None:
        known = op.known_rule(*inputs, **attrs)
    elif op.rearranges and op.kernel_rule is not None and dtype in dtypes.INDEX:
        arguments = op.signature.spread(len(inputs))
        arrays = [
            partial_value(tensor) if argument.type == "T" else static_value(tensor)
            for argument, tensor in zip(arguments, inputs, strict=True)
        ]
        if any(array is None for array in arrays):
            return None
        try:
            known = np.asarray(op.kernel_rule(*arrays, **attrs), object)
        except (Invalid, ValueError, IndexError):
            return None
    else:
        return None
    if known is None:
        return None
    known = np.asarray(known, object)
    try:
        return known if any(item is None for item in known.flat) else known.astype(dtype.numpy)
    except OverflowError:  # a size that the dtype cannot hold
        return None


def _propagate_known(node: Node) -> None:
    outputs: list[Any] = node.outputs
    if not all(
        is_static(t._shape) and math.prod(t._shape) <= SMALL and t.dtype.is_numpy_compatible for t in outputs
    ):
        return
    values = [static_value(tensor) for tensor in node.inputs]
    if all(value is not None and value.size <= SMALL for value in values):
        eager = [EagerTensor(value, t.dtype) for value, t in zip(values, node.inputs, strict=True)]  # type: ignore[arg-type]
        # An op that fails on its constants must fail when it runs, and only if it does.
        with contextlib.suppress(errors.OpError), override(graph=None, recorders=(), placed=True):
            for tensor, result in zip(outputs, node.op.run(eager, node.attrs), strict=True):
                tensor._known = result._storage
    elif len(outputs) == 1:
        outputs[0]._known = known_output(node.op, node.inputs, node.attrs, outputs[0].dtype)
