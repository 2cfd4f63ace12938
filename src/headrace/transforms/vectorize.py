"""`tf.vectorized_map`: trace a function on one row, and replay its graph on all rows at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import dtypes, errors, nest
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor, from_array
from headrace.core.errors import NotKnown
from headrace.core.graph import Graph, Node
from headrace.core.op import REQUIRED, Call, Effect, Op
from headrace.core.shape import is_static
from headrace.core.spec import TensorSpec
from headrace.core.static import static_value
from headrace.core.tensor import Tensor
from headrace.ops import arithmetic, control_flow, creation, joining, reductions, shapes
from headrace.transforms import loops
from headrace.transforms.backprop import Cotangent, pull_back
from headrace.transforms.batching import RULES
from headrace.transforms.rows import Rows, Unbatchable

# From tensors of one row to a list of None and of whatever converts to a tensor.
RowFunction = Callable[..., Sequence[Any]]


def _trace(fn: RowFunction, operands: Sequence[Rows]) -> tuple[Graph, list[Rows], list[bool]]:
    """The graph of `fn` on one row, the values of its inputs, and which results are not None."""
    graph = Graph("row", outer=context.graph)
    with graph.as_default():
        arguments = [
            graph.parameter(each.tensor.dtype, each.row_shape) if each.varies else each.tensor
            for each in operands
        ]
        results = fn(*arguments)
        graph.finish([convert_to_tensor(result) for result in results if result is not None])
    inputs = [operand for operand in operands if operand.varies]
    inputs += [Rows(tensor, False) for tensor in graph.captured]
    return graph, inputs, [result is not None for result in results]


def _with_gaps(tensors: Sequence[Tensor], present: Sequence[bool]) -> list[Any]:
    remaining = iter(tensors)
    return [next(remaining) if each else None for each in present]


def map_rows(fn: RowFunction, stacks: Sequence[Tensor]) -> list[Any]:
    """Apply `fn` to each row of `stacks` in a loop, and stack its results."""
    graph, inputs, present = _trace(fn, [Rows(tensor, True) for tensor in stacks])
    return _with_gaps(Vectorizer(row_count(stacks[0])).loop(graph, inputs), present)


def row_count(stack: Tensor) -> Any:
    """The extent of axis 0: an int if it is static."""
    return shapes.extent(stack, 0)


def _is_stateful(op: Op) -> bool:
    """Whether the op must happen for each row even if its inputs are shared: it writes, or it is random."""
    if op.effect is Effect.READS:
        return not any(argument.type == "resource" for argument in op.signature.inputs)
    return op.effect is Effect.WRITES and op.name != "Assert"


def _runs_per_row(node: Node) -> bool:
    return _is_stateful(node.op) or any(
        _runs_per_row(n) for graph in node.subgraphs for n in graph.live_nodes()
    )


def _varies_a_list(nodes: Sequence[Node], varying: set[int]) -> bool:
    """Whether a list or handle could differ between rows. No tensor can stack those."""
    for node in nodes:
        if _runs_per_row(node) or any(id(tensor) in varying for tensor in node.inputs):
            if not all(tensor.dtype.is_numpy_compatible for tensor in node.outputs):
                return True
            varying.update(id(tensor) for tensor in node.outputs if not _is_fixed(tensor))
    return False


def _is_fixed(tensor: Tensor) -> bool:
    """Whether the value is known, and no gradient could flow through it."""
    return tensor.dtype not in dtypes.INEXACT and static_value(tensor) is not None


class Vectorizer:
    """Applies ops to `size` rows at once. With `may_loop`, an op that has no rule runs row by row."""

    def __init__(self, size: Any, may_loop: bool = True) -> None:
        self.size, self.may_loop = size, may_loop

    def call(self, fn: RowFunction, operands: Sequence[Rows]) -> list[Any]:
        """The stacked results of `fn` on each row."""
        graph, inputs, present = _trace(fn, operands)
        return _with_gaps(self._stacked(graph, inputs), present)

    def _stacked(self, graph: Graph, inputs: Sequence[Rows]) -> list[Tensor]:
        return [result.stacked(self.size) for result in self.replay(graph, inputs)]

    def replay(self, graph: Graph, inputs: Sequence[Rows]) -> list[Rows]:
        """Apply a graph that was traced on one row."""
        values = dict(zip(map(id, graph.inputs), inputs, strict=True))
        nodes = graph.live_nodes()
        if _varies_a_list(nodes, {key for key, value in values.items() if value.varies}):
            return [Rows(tensor, True) for tensor in self.loop(graph, inputs)]
        outer_source = context.source
        try:
            for node in nodes:
                context.source = node.source
                results = self._apply(node, [values[id(tensor)] for tensor in node.inputs])
                values.update(zip(map(id, node.outputs), results))
        finally:
            context.source = outer_source
        return [values[id(tensor)] for tensor in graph.outputs]

    def loop(self, graph: Graph, inputs: Sequence[Rows]) -> list[Tensor]:
        """Run a graph on one row after another."""

        def step(elements: list[Tensor]) -> list[Tensor]:
            rows = iter(elements[1:])
            return [elements[0], *graph.replay([next(rows) if varies else t for t, varies in inputs])]

        stacks = [creation.range(self.size), *(tensor for tensor, varies in inputs if varies)]
        specs = [TensorSpec((), dtypes.int32), *(TensorSpec(t.shape, t.dtype) for t in graph.outputs)]
        return loops.map_fn(step, stacks, fn_output_signature=specs)[1:]

    def _apply(self, node: Node, operands: list[Rows]) -> list[Rows]:
        op, attrs = node.op, node.attrs
        if node.effect is Effect.NONE and (op.name == "Const" or all(map(_is_fixed, node.outputs))):
            return [Rows(from_array(tensor._known, tensor.dtype), False) for tensor in node.outputs]
        if not any(operand.varies for operand in operands) and not _runs_per_row(node):
            return [Rows(tensor, False) for tensor in op.apply([each.tensor for each in operands], attrs)]
        if node.subgraphs:
            return self._control_flow(node, operands)
        results = self._batch(node, operands)
        for row, (tensor, varies) in zip(node.outputs, results):
            if varies and context.graph is not None:
                tensor.set_shape([self.size if isinstance(self.size, int) else None] + row.shape)
        return results

    def _control_flow(self, node: Node, operands: list[Rows]) -> list[Rows]:
        if node.op.name.endswith("PartitionedCall"):
            return self.replay(node.attrs["f"], operands)
        if node.op.name.endswith("If") and not operands[0].varies:
            results = control_flow.cond(
                operands[0].tensor,
                lambda: self._stacked(node.attrs["then_branch"], operands[1:]),
                lambda: self._stacked(node.attrs["else_branch"], operands[1:]),
            )
            return [Rows(tensor, True) for tensor in nest.flatten(results)]
        return self._row_by_row(node.op, operands, node.attrs)

    def _batch(self, node: Node, operands: list[Rows]) -> list[Rows]:
        op, attrs = node.op, node.attrs
        # A body's gradient may be less stable than its op's own, or missing, so the op is kept whole.
        expands = op.name not in RULES and op.composite_rule is not None and op.effect is Effect.NONE
        if expands and op.gradient_rule is not None and (context.graph is not None or context.recorders):
            return self._whole(node, operands)
        try:
            return self.expand(op, operands, attrs)
        except NotKnown:
            if op.effect is not Effect.NONE:
                return self._fall_back(op, operands, attrs)
            return self._whole(node, operands)  # the compiler will know the shapes

    def expand(self, op: Op, operands: list[Rows], attrs: dict[str, Any]) -> list[Rows]:
        """Batch one op by its rule, its body or a loop. Raises `NotKnown` if static shapes would help."""
        body = op.composite_rule
        try:
            if op.name in RULES:
                results = RULES[op.name](op, self.size, *operands, **attrs)
                return [each if isinstance(each, Rows) else Rows(each, True) for each in op.as_list(results)]
            if body is not None and not _is_stateful(op):
                if op.shape_rule is not None and not all(is_static(each.row_shape) for each in operands):
                    raise NotKnown  # such a body is written for the compiler, which knows all shapes
                graph, inputs, _ = _trace(lambda *row: op.as_list(body(*row, **attrs)), operands)
                return self.replay(graph, inputs)
        except NotKnown:
            if not all(is_static(operand.tensor._shape) for operand in operands):
                raise
        except Unbatchable:
            pass
        return self._fall_back(op, operands, attrs)

    def _fall_back(self, op: Op, operands: list[Rows], attrs: dict[str, Any]) -> list[Rows]:
        if not self.may_loop:
            problem = (
                "this op cannot be vectorized here. Pass fallback_to_while_loop=True to run it in a loop."
            )
            raise op.failure(ValueError, problem, [operand.tensor for operand in operands])
        return self._row_by_row(op, operands, attrs)

    def _row_by_row(self, op: Op, operands: list[Rows], attrs: dict[str, Any]) -> list[Rows]:
        graph, inputs, _ = _trace(lambda *row: op.apply(row, attrs), operands)
        return [Rows(tensor, True) for tensor in self.loop(graph, inputs)]

    def _whole(self, node: Node, operands: list[Rows]) -> list[Rows]:
        results = _Batched(
            *(operand.tensor for operand in operands),
            of=node.op,
            settings=tuple(node.attrs.items()),
            varies=tuple(operand.varies for operand in operands),
            may_loop=self.may_loop,
            Tout=tuple(tensor.dtype for tensor in node.outputs),
        )
        return [Rows(tensor, True) for tensor in results]


# The op `of`, applied to every row.
_Batched = Op(
    "_Batched(operands: Tin[]) -> results: Tout[]",
    attrs={"of": REQUIRED, "settings": REQUIRED, "varies": REQUIRED, "may_loop": True, "Tout": REQUIRED},
)


@_Batched.composite
def _batched_body(
    *operands: Tensor, of: Op, settings: Any, varies: tuple[bool, ...], may_loop: bool, Tout: Any
) -> list[Tensor]:
    size = row_count(operands[varies.index(True)])
    results = Vectorizer(size, may_loop).expand(of, list(map(Rows, operands, varies)), dict(settings))
    return [result.stacked(size) for result in results]


@_Batched.gradient
def _batched_gradient(call: Call, *cotangents: Cotangent) -> list[Cotangent]:
    op, varies = call.attrs["of"], call.attrs["varies"]
    if not op.differentiable:
        return []
    present = [cotangent is not None for cotangent in cotangents]
    first_cotangent = len(call.inputs) + len(call.outputs)

    def pull_row(*row: Tensor) -> list[Cotangent]:
        inputs, outputs = row[: len(varies)], row[len(varies) : first_cotangent]
        one = Call(op, inputs, outputs, dict(call.attrs["settings"]), call.needs)
        found = pull_back(one, _with_gaps(row[first_cotangent:], present))
        return [each if needed else None for each, needed in zip(found, call.needs)]

    operands = list(map(Rows, call.inputs, varies))
    operands += [Rows(tensor, True) for tensor in (*call.outputs, *cotangents) if tensor is not None]
    found = Vectorizer(row_count(call.outputs[0])).call(pull_row, operands)
    return [
        each if each is None or per_row else reductions.reduce_sum(each, 0)
        for each, per_row in zip(found, varies)
    ]


def _common_size(stacks: Sequence[Tensor]) -> tuple[Any, list[Tensor]]:
    """The number of rows, and `stacks` with those of a single row repeated."""
    if not stacks or any(tensor._shape == () for tensor in stacks):
        raise ValueError(
            "tf.vectorized_map maps over axis 0, so `elems` must hold tensors of rank 1 or more."
        )
    counts = [row_count(tensor) for tensor in stacks]
    static = {count for count in counts if isinstance(count, int)} - {1}
    if len(static) > 1:
        message = (
            f"tf.vectorized_map: `elems` must have equal first dimensions, or 1, but has {sorted(static)}."
        )
        raise errors.InvalidArgumentError(None, None, message)
    dynamic = [count for count in counts if not isinstance(count, int)]
    size: Any = static.pop() if static else dynamic[0] if dynamic else 1
    if not isinstance(size, int):
        for count in dynamic[1:]:
            size = arithmetic.maximum(size, count)
    repeated = []
    for tensor, count in zip(stacks, counts):
        if count is not size and not (isinstance(count, int) and isinstance(size, int) and count == size):
            tensor = shapes.broadcast_to(tensor, joining.concat([[size], shapes.shape_of(tensor)[1:]], 0))
        repeated.append(tensor)
    return size, repeated


def vectorized_map(
    fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True
) -> Any:
    """`fn` of each row of `elems`, stacked, computed by ops on all rows at once.

    An op that cannot be vectorized runs in a loop, or raises ValueError if `fallback_to_while_loop`
    is false. Loops, and branches that differ between rows, always run row by row. Nothing is
    logged, whatever `warn` is.
    """
    size, stacks = _common_size([convert_to_tensor(leaf) for leaf in nest.flatten(elems)])
    structure = None

    def on_row(*row: Tensor) -> list[Any]:
        nonlocal structure
        structure = fn(nest.pack_sequence_as(elems, row))
        return nest.flatten(structure)

    results = Vectorizer(size, fallback_to_while_loop).call(on_row, [Rows(tensor, True) for tensor in stacks])
    return nest.pack_sequence_as(structure, results)
