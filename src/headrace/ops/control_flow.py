"""The ops that run graphs, and `tf.cond` and `tf.while_loop`, which make them.

A graph's inputs match its op's operands one for one. So all branches take all operands, and what a loop
captures is a loop variable that its body returns unchanged.
"""

from __future__ import annotations

import contextlib
import functools
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from headrace.core import dtypes, nest
from headrace.core.composite import CompositeTensor, TypeSpec
from headrace.core.context import context
from headrace.core.convert import convert_to_tensor, is_tensor
from headrace.core.dtypes import ANY, DType
from headrace.core.errors import Invalid, NotKnown
from headrace.core.graph import Graph, Node, shape_or_handle
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.op import REQUIRED, Op
from headrace.core.shape import Shape, TensorShape, as_dims, compatible, generalize, merge, refines
from headrace.core.signature import WrongType
from headrace.core.static import static_value
from headrace.core.tensor import Array, Handle, Tensor, boxed
from headrace.ops import assertions, casts, comparison, creation, list_value, shapes
from headrace.ops.transparent import TransparentOp


class GraphOp(TransparentOp):
    """An op whose attributes are graphs. Its kernel interprets them."""

    def __init__(self, signature: str, *graphs: str, **allowed: frozenset[DType]) -> None:
        attrs = dict.fromkeys(graphs, REQUIRED)
        super().__init__(signature, attrs=attrs, on_tensors=True, kernel_validates=True, **allowed)  # type: ignore[arg-type]
        self._last_graph = graphs[-1]

    def output_types(self, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Any:
        graph = attrs[self._last_graph]
        graph = graph[0] if type(graph) is tuple else graph
        if not isinstance(graph, Graph):
            raise WrongType(f"`{self._last_graph}` must be a graph, such as a concrete function's `.graph`.")
        return [tuple(tensor.dtype for tensor in graph.outputs)]


PartitionedCall = GraphOp("PartitionedCall(args: Tin[]) -> output: Tout[]", "f")
If = GraphOp("If(cond: Tcond, input: Tin[]) -> output: Tout[]", "then_branch", "else_branch", Tcond=ANY)
Case = GraphOp("Case(branch_index: int32, input: Tin[]) -> output: Tout[]", "branches")
While = GraphOp("While(input: T[]) -> output: T[]", "cond", "body")

NoOp = Op("NoOp()", differentiable=False)
NoOp.kernel(lambda: None)

# What a branch returns in the place of a value that only another branch makes. Nothing reads it.
FakeParam = Op(
    "FakeParam() -> output: dtype",
    attrs={"dtype": REQUIRED, "shape": REQUIRED},
    differentiable=False,
    dtype=ANY,
)
FakeParam.shape(lambda dtype, shape: shape)


@FakeParam.kernel
def _fake_kernel(dtype: DType, shape: Shape) -> Array:
    if not dtype.is_numpy_compatible:
        return boxed(list_value.TensorList([], None, dtypes.float32))
    return creation.zeros_array([size or 0 for size in shape or ()], dtype.numpy)


@FakeParam.composite
def _fake_body(dtype: DType, shape: Shape) -> Tensor:
    if not dtype.is_numpy_compatible:
        raise NotKnown("A handle is made by the kernel alone.")
    return creation.zeros([size or 0 for size in shape or ()], dtype)


def derived(graph: Graph, key: Any, make: Callable[[], Any]) -> Any:
    """The result of `make()`, kept for as long as the finished `graph` lives."""
    cache = vars(graph).setdefault("_derived", {})
    if key not in cache:
        cache[key] = make()
    return cache[key]


def interpret(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Run a finished graph op by op."""
    return graph.replay(inputs, derived(graph, "live", graph.live_nodes))


def is_true(predicate: Tensor) -> bool:
    if predicate._storage.size != 1:
        raise Invalid(f"a condition must be one value, but this one has shape {predicate.shape}.")
    return bool(predicate._storage)


@PartitionedCall.shape
def _call_shapes(*args: Tensor, f: Graph) -> list[Shape | Handle]:
    return [shape_or_handle(tensor) for tensor in f.outputs]


@PartitionedCall.kernel
def _call_kernel(*args: Tensor, f: Graph) -> list[Tensor]:
    return interpret(f, args)


def common_shape(tensors: Sequence[Tensor]) -> Shape | Handle:
    """What holds for one output, whichever of the branches' `tensors` it is."""
    tensors = [tensor for tensor in tensors if tensor.op.op is not FakeParam] or tensors
    handles = [tensor.handle_data for tensor in tensors if tensor.handle_data is not None]
    if len(handles) < len(tensors):
        return functools.reduce(generalize, [tensor._shape for tensor in tensors])
    if tensors[0].dtype is dtypes.variant:
        # A list that a branch only passes on learns its element shape from the branches that write to it.
        handles = [t.handle_data for t in tensors if t.handle_data and t.op.type != "Placeholder"] or handles
    owner = handles[0].owner if all(handle.owner is handles[0].owner for handle in handles) else None
    return Handle(functools.reduce(generalize, [handle.shape for handle in handles]), handles[0].dtype, owner)


@Case.shape
def _case_shapes(*operands: Tensor, branches: Sequence[Graph]) -> list[Shape | Handle]:
    return [common_shape(tensors) for tensors in zip(*(graph.outputs for graph in branches), strict=True)]


@Case.kernel
def _case_kernel(branch_index: Tensor, *operands: Tensor, branches: Sequence[Graph]) -> list[Tensor]:
    if branch_index._shape != ():
        raise Invalid(f"`branch_index` must be a scalar, but has shape {branch_index.shape}.")
    return interpret(_chosen(branches, int(branch_index._storage)), operands)


def _chosen(branches: Sequence[Any], index: int) -> Any:
    return branches[index if 0 <= index < len(branches) else -1]


@If.shape
def _if_shapes(*operands: Tensor, then_branch: Graph, else_branch: Graph) -> list[Shape | Handle]:
    return _case_shapes(branches=(then_branch, else_branch))


@If.kernel
def _if_kernel(cond: Tensor, *operands: Tensor, then_branch: Graph, else_branch: Graph) -> list[Tensor]:
    return interpret(then_branch if is_true(cond) else else_branch, operands)


@While.shape
def _while_shapes(*operands: Tensor, cond: Graph, body: Graph) -> list[Shape | Handle]:
    found: list[Shape | Handle] = []
    for before, after in zip(body.inputs, body.outputs, strict=True):
        is_list = after.dtype is dtypes.variant and after.handle_data is not None
        found.append(shape_or_handle(after if is_list else before))
    return found


@While.kernel
def _while_kernel(*operands: Tensor, cond: Graph, body: Graph) -> list[Tensor]:
    values = list(operands)
    while is_true(interpret(cond, values)[0]):
        values = interpret(body, values)
    return values


def share_captures(graphs: Sequence[Graph]) -> list[Tensor]:
    """Make each graph take all that any of them captures, in one order, and return those tensors."""
    outside = {id(tensor): tensor for graph in graphs for tensor in graph.captured}
    for graph in graphs:
        graph.captures = {
            key: graph.captures.get(key) or (t, graph.placeholder(t.dtype, shape_or_handle(t), "unused"))
            for key, t in outside.items()
        }
    return list(outside.values())


def add_branches(op: Op, selector: Tensor, graphs: Sequence[Graph], name: str | None = None) -> list[Tensor]:
    """Add an If or a Case for finished graphs that have no parameters."""
    return op.apply([selector, *share_captures(graphs)], branch_attrs(op, graphs), name)


def branch_attrs(op: Op, graphs: Sequence[Graph]) -> dict[str, Any]:
    """The attributes that make an If, a Case or a PartitionedCall run `graphs`."""
    return {"branches": tuple(graphs)} if op is Case else dict(zip(op.attrs, graphs, strict=True))


def add_loop(
    cond: Callable[[list[Tensor]], Tensor],
    body: Callable[[list[Tensor]], Sequence[Tensor]],
    initial: Sequence[Tensor],
    invariants: Sequence[Shape | Handle],
    name: str = "while",
) -> list[Tensor]:
    """Add a While over a flat list of tensors, whose static shapes stay within `invariants`."""
    test, step = Graph(f"{name}_cond", context.graph), Graph(f"{name}_body", context.graph)
    for graph in (test, step):
        for tensor, invariant in zip(initial, invariants, strict=True):
            graph.parameter(tensor.dtype, invariant)
    with test.as_default():
        test.finish([cond(test.parameters[:])])
    with step.as_default():
        step.finish(body(step.parameters[:]))
    captured = share_captures([test, step])
    step.outputs += step.inputs[len(initial) :]
    return While(*initial, *captured, cond=test, body=step, name=name)[: len(initial)]


def _require_callable(caller: str, **functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{caller}: `{name}` must be a function, not {reprlib.repr(function)}.")


def _as_leaf(value: Any) -> Any:
    """A leaf of a branch's result or of a loop's variables: a tensor, a composite tensor or None."""
    if value is None or isinstance(value, Tensor | CompositeTensor):
        return value
    return convert_to_tensor(True if isinstance(value, Node) else value)


def _parts(leaf: Any) -> list[Tensor]:
    return [convert_to_tensor(part) for part in nest.flatten(leaf, True) if part is not None]


def _assemble(likes: Iterable[Any], tensors: Iterable[Tensor]) -> list[Any]:
    """A leaf like each of `likes`, which are leaves or their specs, made of the next of `tensors`."""
    remaining = iter(tensors)
    return [
        nest.map_structure(lambda t: None if t is None else next(remaining), like, expand_composites=True)
        for like in likes
    ]


def _describe(leaf: Any) -> str:
    if isinstance(leaf, Tensor):
        return f"a tensor of {leaf.dtype.name}"
    return "None" if leaf is None else repr(leaf._type_spec)


def _common_leaf(leaves: Sequence[Any], problem: str) -> Any:
    """One of `leaves`, or a spec, that stands for them all. Raises if their types differ."""
    first, kinds = leaves[0], " and ".join(dict.fromkeys(map(_describe, leaves)))
    if all(leaf is None for leaf in leaves):
        return None
    if any(leaf is None for leaf in leaves):
        raise ValueError(f"{problem}: {kinds}. Return a tensor on every path.")
    if all(isinstance(leaf, Tensor) and leaf.dtype is first.dtype for leaf in leaves):
        return first
    if all(isinstance(leaf, CompositeTensor) for leaf in leaves):
        spec = first._type_spec.most_specific_common_supertype([leaf._type_spec for leaf in leaves[1:]])
        if spec is not None:
            return spec
    raise TypeError(f"{problem}: {kinds}. Convert one, with tf.cast or tf.convert_to_tensor.")


def _with_one_index_type(leaves: Sequence[Any], graphs: Sequence[Graph]) -> Sequence[Any]:
    """One result of each branch. If they are slices with both types of indices, all get int64."""
    if not all(isinstance(leaf, IndexedSlices) for leaf in leaves):
        return leaves
    if len({leaf._type_spec._indices_dtype for leaf in leaves}) == 1:
        return leaves
    widened = []
    for leaf, graph in zip(leaves, graphs):
        with graph.as_default():
            indices = casts.cast(leaf.indices, dtypes.int64)
        widened.append(IndexedSlices(leaf.values, indices, leaf.dense_shape))
    return widened


def _trace_branches(op: Op, selector: Tensor, functions: Sequence[Any], caller: str, name: str | None) -> Any:
    graphs, results = [], []
    known = static_value(selector) if op is If else None
    never_taken = None if known is None else int(bool(known))
    for branch, function in enumerate(functions):
        try:
            with Graph(f"{name or caller}_branch", context.graph).as_default() as graph:
                results.append(nest.map_structure(_as_leaf, function()))
            graphs.append(graph)
        except ValueError as error:
            # We know more shapes than TensorFlow, so we can find a fault that it would never meet.
            if branch != never_taken or not isinstance(error.__context__, Invalid):
                raise
    for result in results[1:]:
        try:
            nest.assert_same_structure(results[0], result)
        except (TypeError, ValueError) as error:
            raise type(error)(f"tf.{caller}: all branches must return the same structure. {error}") from None
    by_result = [_with_one_index_type(leaves, graphs) for leaves in zip(*map(nest.flatten, results))]
    for branch, graph in enumerate(graphs):
        with graph.as_default():
            graph.finish([part for leaves in by_result for part in _parts(leaves[branch])])
    likes = [
        _common_leaf(leaves, f"tf.{caller}: the branches differ in result {position}")
        for position, leaves in enumerate(by_result)
    ]
    if len(graphs) < len(functions):
        outputs = graphs[0].replay(graphs[0].captured)
    else:
        outputs = add_branches(op, selector, graphs, name or caller)
    return nest.pack_sequence_as(results[0], _assemble(likes, outputs))


def _as_predicate(value: Any, what: str) -> Tensor:
    predicate = convert_to_tensor(value)
    if any(size not in (1, None) for size in predicate._shape or ()):
        raise ValueError(
            f"{what} must be one value, but has shape {predicate.shape}. Reduce it with tf.reduce_all "
            "or tf.reduce_any, or choose element by element with tf.where."
        )
    predicate = shapes.reshape(predicate, ()) if predicate._shape else predicate
    return casts.cast(predicate, dtypes.bool_) if predicate.dtype.is_numeric else predicate


def cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    """The result of `true_fn()` if `pred` holds, else of `false_fn()`. Only the chosen one runs."""
    _require_callable("tf.cond", true_fn=true_fn, false_fn=false_fn)
    if context.graph is None:
        return true_fn() if pred else false_fn()
    if isinstance(pred, bool):
        raise TypeError("tf.cond: while tracing, `pred` must be a tensor. For a Python bool, use `if`.")
    return _trace_branches(If, _as_predicate(pred, "tf.cond: `pred`"), [true_fn, false_fn], "cond", name)


def switch_case(
    branch_index: Any, branch_fns: Any, default: Any = None, name: str | None = "switch_case"
) -> Any:
    """The result of the function numbered `branch_index`; if there is none, of `default` or the last."""
    if not isinstance(branch_index, Tensor) or not branch_index.dtype.is_integer:
        raise TypeError(f"tf.switch_case: `branch_index` must be an integer tensor, not {branch_index!r}.")
    pairs = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    if all(map(callable, pairs)):
        pairs = list(enumerate(pairs))
    if not all(isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], int) for pair in pairs):
        raise TypeError(
            "tf.switch_case: `branch_fns` must hold functions, or pairs of an int and a function."
        )
    numbers = sorted(number for number, _ in pairs)
    if not pairs or numbers != list(range(len(pairs))):
        raise ValueError(f"tf.switch_case: the branches must be numbered 0, 1, 2 and so on, not {numbers}.")
    functions = [function for _, function in sorted(pairs)] + ([] if default is None else [default])
    for function in functions:
        _require_callable("tf.switch_case", branch=function)
    if context.graph is None:
        return _chosen(functions, int(branch_index._storage))()
    if branch_index.dtype is not dtypes.int32:
        raise TypeError(
            "tf.switch_case: while tracing, `branch_index` must be int32. Convert it with tf.cast."
        )
    return _trace_branches(Case, branch_index, functions, "switch_case", name)


def case(
    pred_fn_pairs: Any, default: Any = None, exclusive: bool = False, strict: bool = False, name: str = "case"
) -> Any:
    """The result of the first function whose predicate holds, or of `default`.

    With `exclusive`, it is an error if several hold. Without `strict`, a result of one item is unwrapped
    when running eagerly.
    """
    pairs = list(pred_fn_pairs.items() if isinstance(pred_fn_pairs, Mapping) else pred_fn_pairs)
    for pair in pairs:
        if not (isinstance(pair, tuple) and len(pair) == 2 and is_tensor(pair[0]) and callable(pair[1])):
            raise TypeError(f"tf.case: each entry must be a tuple of a tensor and a function, not {pair!r}.")
        if pair[0].dtype != dtypes.bool_:
            raise TypeError(f"tf.case: a predicate must be bool, not {pair[0].dtype.name}.")
    if not pairs and default is None:
        raise ValueError("tf.case needs a pair of a predicate and a function, or a `default`.")
    if exclusive or default is None:
        holding = sum(casts.cast(predicate, dtypes.int32) for predicate, _ in pairs)
        if exclusive:
            assertions.Assert(holding <= 1, "tf.case: more than one predicate holds.")
        if default is None:
            assertions.Assert(holding >= 1, "tf.case: no predicate holds, and there is no default.")
            default = pairs.pop()[1]
    for predicate, function in reversed(pairs):
        default = functools.partial(cond, predicate, function, default, name)
    result = default()
    is_single = type(result) in (list, tuple) and len(result) == 1
    return result[0] if is_single and not strict and context.graph is None else result


def while_loop(
    cond: Any,
    body: Any,
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    maximum_iterations: Any = None,
    name: str | None = None,
) -> Any:
    """Replace `loop_vars` by `body(*loop_vars)` while `cond(*loop_vars)` holds, and return them.

    While tracing, each keeps its dtype, and its static shape unless `shape_invariants` has a looser one.
    """
    _require_callable("tf.while_loop", cond=cond, body=body)
    if parallel_iterations < 1:
        raise TypeError(f"tf.while_loop: `parallel_iterations` must be positive, not {parallel_iterations}.")
    if not isinstance(loop_vars, Sequence):
        raise TypeError(f"tf.while_loop: `loop_vars` must be a list or tuple, not {reprlib.repr(loop_vars)}.")
    limit = None if maximum_iterations is None else convert_to_tensor(maximum_iterations)
    if limit is not None and (limit._shape or not limit.dtype.is_integer):
        raise ValueError(f"tf.while_loop: `maximum_iterations` must be an integer scalar, not {limit!r}.")
    if context.graph is None:
        # Plain values stay so until the end, and meanwhile take the dtype of any tensor that they meet.
        values, done, most = loop_vars, 0, None if limit is None else int(limit._storage)
        while cond(*values) and (most is None or done < most):
            values, done = nest.pack_sequence_as(values, _step(body, values)), done + 1
        values = nest.map_structure(_as_leaf, values)
    else:
        values = nest.map_structure(_as_leaf, loop_vars)
        values = _trace_loop(cond, body, values, shape_invariants, limit, name or "while")
    if back_prop:
        return values
    return nest.map_structure(lambda leaf: None if leaf is None else shapes.stop_gradient(leaf), values)


def _step(body: Any, values: Any) -> list[Any]:
    """The leaves that one iteration gives."""
    result = body(*values)
    if not isinstance(result, list | tuple):
        result = [] if result is None and not values else [result]
    try:
        nest.assert_same_structure(values, result, check_types=False)
    except ValueError as error:
        raise ValueError(f"tf.while_loop: `body` must return the structure of `loop_vars`. {error}") from None
    return nest.flatten(result)


def _loosened(leaf: Any, invariant: Any, position: int) -> tuple[Any, list[Tensor], list[Shape | Handle]]:
    """What a loop variable is rebuilt from, its tensors, and the static shape that each must keep."""
    parts = _parts(leaf)
    kept = [shape_or_handle(part) for part in parts]
    if invariant is None:
        return leaf, parts, kept
    if isinstance(invariant, TypeSpec):
        wanted = [as_dims(spec.shape) for spec in nest.flatten(invariant, True) if spec is not None]
        leaf = invariant if isinstance(leaf, CompositeTensor) else leaf
    else:  # a plain shape is that of a composite's values, and its other parts may change in length
        others = [None if part._shape is None else (None,) * len(part._shape) for part in parts[1:]]
        wanted = [as_dims(invariant), *others][: len(parts)]
    for index, (part, shape) in enumerate(zip(parts, wanted, strict=True)):
        if not part.dtype.is_numpy_compatible:
            continue
        if not compatible(part._shape, shape):
            raise ValueError(
                f"tf.while_loop: loop variable {position} starts with shape {part.shape}, which does not "
                f"fit its shape invariant {TensorShape(shape)}."
            )
        if not refines(part._shape, shape):
            parts[index] = shapes.ensure_shape(part, merge(part._shape, shape))
        kept[index] = shape
    return leaf, parts, kept


def _checked_parts(before: Any, inputs: Sequence[Tensor], after: Any, position: int) -> list[Tensor]:
    """The tensors of `after`, if it may take the place of `before`, which was made of `inputs`."""
    parts, subject = _parts(after), f"tf.while_loop: loop variable {position}"
    same_kind = (
        isinstance(before, Tensor) if isinstance(after, Tensor) else isinstance(after, CompositeTensor)
    )
    if (before is None) != (after is None) or (after is not None and not same_kind):
        raise ValueError(f"{subject} is {_describe(before)} at first, but {_describe(after)} after `body`.")
    if [part.dtype for part in parts] != [part.dtype for part in inputs]:
        raise TypeError(
            f"{subject} is {_describe(before)} at first, but {_describe(after)} after `body`. "
            "Give it one dtype throughout."
        )
    for old, new in zip(inputs, parts):
        if old.dtype.is_numpy_compatible and not refines(new._shape, old._shape):
            raise ValueError(
                f"{subject} enters the loop with shape {old.shape}, but has shape {new.shape} after one "
                "iteration. Let it vary with `shape_invariants`, or pin it with tf.ensure_shape."
            )
    return parts


def _trace_loop(cond: Any, body: Any, values: Any, invariants: Any, limit: Tensor | None, name: str) -> Any:
    leaves = nest.flatten(values)
    given = [None] * len(leaves) if invariants is None else nest.flatten_up_to(values, invariants, False)
    plans = [_loosened(leaf, shape, position) for position, (leaf, shape) in enumerate(zip(leaves, given))]
    likes = [like for like, _, _ in plans]
    initial = [part for _, parts, _ in plans for part in parts]
    kept = [shape for _, _, part_shapes in plans for shape in part_shapes]
    if limit is not None:
        initial.append(convert_to_tensor(0, limit.dtype))
        kept.append(())

    def test(tensors: list[Tensor]) -> Tensor:
        result = cond(*nest.pack_sequence_as(values, _assemble(likes, tensors)))
        goes_on = _as_predicate(result, "tf.while_loop: the result of `cond`")
        return goes_on if limit is None else comparison.logical_and(tensors[-1] < limit, goes_on)

    def step(tensors: list[Tensor]) -> list[Tensor]:
        before = _assemble(likes, tensors)
        results: list[Tensor] = []
        for position, after in enumerate(_step(body, nest.pack_sequence_as(values, before))):
            inputs = tensors[len(results) :][: len(plans[position][1])]
            results += _checked_parts(before[position], inputs, _as_leaf(after), position)
        return results if limit is None else [*results, tensors[-1] + 1]

    return nest.pack_sequence_as(values, _assemble(likes, add_loop(test, step, initial, kept, name)))


def last_node() -> Node | None:
    """What an op without outputs gives its caller: its node while tracing, else None."""
    return None if context.graph is None else context.graph.nodes[-1]


def no_op(name: str | None = None) -> Node | None:
    """Do nothing."""
    NoOp(name=name)
    return last_node()


def group(*inputs: Any, **kwargs: Any) -> Node | None:
    """An op that follows all `inputs`. In a function, side effects run in program order even without it."""
    name = kwargs.pop("name", "group_deps")
    if kwargs:
        raise ValueError(f"tf.group takes only the keyword `name`, not {', '.join(kwargs)}.")
    with control_dependencies([] if context.graph is None else nest.flatten(inputs, expand_composites=True)):
        return no_op(name)


def control_dependencies(control_inputs: Any) -> contextlib.AbstractContextManager[None]:
    """A block whose ops follow `control_inputs`. Eagerly, functions among them are called."""
    if context.graph is not None and context.graph.is_program:
        return context.graph.program.control_dependencies(control_inputs)
    for each in control_inputs or ():
        if context.graph is None and callable(each):
            each()
    return contextlib.nullcontext()


def tuple_(tensors: Any, control_inputs: Any = None, name: str | None = None) -> list[Any]:
    """`tensors` as a list, once they and `control_inputs` have been computed."""
    if context.graph is None:
        return list(tensors)
    with control_dependencies([*tensors, *(control_inputs or ())]):
        return [None if tensor is None else shapes.identity(tensor, name) for tensor in tensors]
