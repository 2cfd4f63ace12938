"""The backward pass, over calls that were heard or over a graph's nodes. It knows no op's gradient."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from headrace.core import dtypes
from headrace.core.context import context, override, settings
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import NotKnown
from headrace.core.graph import Graph, Node
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.op import OPS, REQUIRED, Call, Effect, Op
from headrace.core.shape import compatible, is_static
from headrace.core.tensor import SymbolicTensor, Tensor
from headrace.ops import casts, creation, joining

# The dtypes that gradients flow through. A handle's cotangent is that of its variable's value.
DIFFERENTIABLE = dtypes.INEXACT | {dtypes.resource, dtypes.variant}

Cotangent = Any  # a Tensor, an IndexedSlices or None
Record = tuple[Op, Sequence[Tensor], Sequence[Tensor], dict[str, Any]]  # op, inputs, outputs, attrs


class Recording:
    """A recorder that keeps the calls that depend on watched tensors.

    Tensors are told apart by `id`, which is safe because the recording keeps them all alive.
    """

    def __init__(self, watch_variables: bool = False) -> None:
        self.watch_variables = watch_variables
        self.records: list[Record] = []
        self.variables: dict[int, Any] = {}
        self._roots: list[Tensor] = []
        self._watched: set[int] = set()  # tensors, and nodes, which may gain outputs later
        self._outside: dict[int, Tensor] = {}  # what each placeholder was captured from

    def watch(self, tensor: Tensor) -> None:
        """Keep the calls that use `tensor`, from now on."""
        if tensor.dtype in DIFFERENTIABLE and id(tensor) not in self._watched:
            self._watched.add(id(tensor))
            self._roots.append(tensor)

    def watches(self, tensor: Tensor) -> bool:
        """Whether `tensor` is watched, or was computed from one that is."""
        if id(tensor) in self._watched:
            return True
        return isinstance(tensor, SymbolicTensor) and id(tensor.op) in self._watched

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Hear the ops of a block, along with the recorders that are already open."""
        with override(recorders=(*context.recorders, self)):
            yield

    def record(self, op: Op, inputs: Sequence[Tensor], outputs: list[Tensor], attrs: dict[str, Any]) -> None:
        """Hear one op."""
        if not op.differentiable or not outputs:
            return
        watched = self._watched
        node = outputs[0].op if type(outputs[0]) is SymbolicTensor else None
        if node is not None:
            inputs = self._before_capture(inputs, node)
        depends = False
        for tensor in inputs:
            if id(tensor) in watched or (tensor.dtype is dtypes.resource and self._watch_variable(tensor)):
                depends = True
        if depends:
            self.records.append((op, inputs, outputs, attrs))
            if node is not None:
                watched.add(id(node))
            for tensor in outputs:
                if tensor.dtype in DIFFERENTIABLE:
                    watched.add(id(tensor))

    def _before_capture(self, inputs: Sequence[Tensor], node: Node) -> list[Tensor]:
        """A traced op's inputs, each under its one name, whether or not the caller used a placeholder."""
        inputs = [self._outside.get(id(tensor), tensor) for tensor in inputs]
        for tensor, inside in zip(inputs, node.inputs):
            if inside is not tensor:
                self._outside[id(inside)] = tensor
            if tensor.dtype in DIFFERENTIABLE and self.watches(tensor):
                self._watched.add(id(tensor))
        return inputs

    def _watch_variable(self, handle: Tensor) -> bool:
        variable = variable_of(handle) if self.watch_variables else None
        if variable is None or not variable.trainable:
            return False
        self.variables[id(variable)] = variable
        self.watch(handle)
        return True

    def with_graphs_since(self, opened_in: Graph | None) -> Recording:
        """A copy that has also heard the functions and branches that are being traced inside its block."""
        graphs, graph = [], context.graph
        while graph is not None and graph is not opened_in:
            graphs.append(graph)
            graph = graph.outer
        copy = Recording(self.watch_variables)
        copy.records, copy._roots = self.records[:], self._roots[:]
        copy._watched, copy._outside = set(self._watched), dict(self._outside)
        for graph in reversed(graphs):
            for outside, inside in graph.captures.values():
                copy._outside[id(inside)] = copy._outside.get(id(outside), outside)
            for node in graph.nodes:
                copy.record(node.op, node.inputs, node.outputs, node.attrs)
        return copy

    def gradients(
        self,
        outputs: Sequence[Tensor],
        cotangents: Sequence[Cotangent],
        sources: Sequence[Tensor],
        release: bool = False,
    ) -> list[Cotangent]:
        """The cotangent of each source. With `release`, records are dropped as soon as they are used."""
        outputs = [self._outside.get(id(tensor), tensor) for tensor in outputs]
        sources = [self._outside.get(id(tensor), tensor) for tensor in sources]
        known = [t for t in sources if self.watches(t) or any(t is output for output in outputs)]
        found = backward(self.records if release else self.records[:], outputs, cotangents, known)
        by_source = dict(zip(map(id, known), found))
        return [by_source.get(id(tensor)) for tensor in sources]


def variable_of(handle: Tensor) -> Any:
    """The variable that a resource tensor belongs to, or None."""
    data = handle.handle_data
    return None if data is None or data.owner is None else data.owner()


def graph_gradients(
    graph_or_nodes: Graph | Sequence[Node],
    outputs: Sequence[Tensor],
    cotangents: Sequence[Cotangent],
    sources: Sequence[Tensor],
    stop: Sequence[Tensor] = (),
) -> list[Cotangent]:
    """Differentiate nodes that already exist, adding the backward ops to the current graph.

    An output whose cotangent is None contributes nothing, and nothing flows back past `stop`. Each
    result is a tensor, an `IndexedSlices`, or None if the source is not connected.
    """
    nodes = graph_or_nodes.nodes if isinstance(graph_or_nodes, Graph) else graph_or_nodes
    records: list[Record] = [
        (node.op, node.inputs, node.outputs, node.attrs) for node in nodes if node.op.differentiable
    ]
    return backward(records, outputs, cotangents, sources, {id(tensor) for tensor in stop})


def backward(
    records: list[Record],
    outputs: Sequence[Tensor],
    cotangents: Sequence[Cotangent],
    sources: Sequence[Tensor],
    stop: Collection[int] = (),
) -> list[Cotangent]:
    """The cotangents of `sources`, from those of `outputs`. Empties `records`, which is in program order."""
    wanted = {id(tensor) for tensor in sources if tensor.dtype in DIFFERENTIABLE}
    reached = _reached(records, wanted)
    sums = _Sums()
    for tensor, cotangent in zip(outputs, cotangents, strict=True):
        if cotangent is not None and id(tensor) in reached:
            sums.add(tensor, cotangent)
    found: dict[int, Cotangent] = {}
    outer_source = context.source
    try:
        while records:
            op, inputs, results, attrs = records.pop()
            incoming, flows = [], False
            for tensor in results:
                cotangent = sums.take(tensor)
                if cotangent is not None:
                    # An op may hand back its very input, whose earlier uses are still to come.
                    if id(tensor) in wanted and not any(tensor is each for each in inputs):
                        found[id(tensor)] = cotangent
                    if id(tensor) in stop:
                        cotangent = None
                    else:
                        flows = True
                incoming.append(cotangent)
            if not flows:
                continue
            if type(results[0]) is SymbolicTensor:
                node = results[0].op
                context.source = node.source
                inputs = [*inputs, *node.inputs[len(inputs) :]]
            needs = [id(tensor) in reached for tensor in inputs]
            if True in needs:
                outgoing = pull_back(Call(op, inputs, results, attrs, needs), incoming)
                for tensor, needed, cotangent in zip(inputs, needs, outgoing):
                    if needed and cotangent is not None:
                        sums.add(tensor, cotangent)
    finally:
        context.source = outer_source
    for tensor in sources:
        if id(tensor) not in found:
            found[id(tensor)] = sums.take(tensor)
    return [found[id(tensor)] for tensor in sources]


def _reached(records: Sequence[Record], sources: set[int]) -> set[int]:
    """The sources, and every differentiable tensor computed from them."""
    reached = set(sources)
    for _, inputs, outputs, _ in records:
        if not reached.isdisjoint(map(id, inputs)):
            for tensor in outputs:
                if tensor.dtype in DIFFERENTIABLE:
                    reached.add(id(tensor))
    return reached


class _Sums:
    """The cotangents collected so far. Dense ones are added on arrival, so that each can be freed."""

    def __init__(self) -> None:
        self._dense: dict[int, Tensor] = {}
        self._sparse: dict[int, list[IndexedSlices]] = {}

    def add(self, tensor: Tensor, cotangent: Cotangent) -> None:
        key = id(tensor)
        if isinstance(cotangent, IndexedSlices):
            self._sparse.setdefault(key, []).append(cotangent)
            return
        traced = type(cotangent) is SymbolicTensor and tensor.dtype in dtypes.INEXACT
        if traced and compatible(cotangent._shape, tensor._shape):
            cotangent.set_shape(tensor.shape)
        earlier = self._dense.get(key)
        self._dense[key] = cotangent if earlier is None else add_cotangents(earlier, cotangent)

    def take(self, tensor: Tensor) -> Cotangent:
        dense = self._dense.pop(id(tensor), None)
        if id(tensor) not in self._sparse:
            return dense
        sparse = _concatenate(self._sparse.pop(id(tensor)))
        return sparse if dense is None else add_cotangents(dense, sparse)


def add_cotangents(a: Cotangent, b: Cotangent) -> Cotangent:
    """The sum of two cotangents. It is sparse only if both are."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, IndexedSlices) and isinstance(b, IndexedSlices):
        return _concatenate([a, b])
    return OPS["AddN" if a.dtype is dtypes.variant else "AddV2"](a, b)


def _concatenate(parts: Sequence[IndexedSlices]) -> IndexedSlices:
    if len(parts) == 1:
        return parts[0]
    indices = [convert_to_tensor(part.indices) for part in parts]
    if len({each.dtype for each in indices}) > 1:
        indices = [casts.cast(each, dtypes.int64) for each in indices]
    values = joining.concat([part.values for part in parts], 0)
    return IndexedSlices(values, joining.concat(indices, 0), parts[0].dense_shape)


def zeros_for(tensor: Tensor) -> Tensor:
    """The zero cotangent of a tensor, or of the variable behind a handle."""
    return creation.zeros_like(value_of(tensor))


def ones_for(tensor: Tensor) -> Tensor:
    """The cotangent that a target starts with."""
    if tensor.dtype in dtypes.INEXACT and is_static(tensor._shape):
        return creation.ones(tensor._shape, tensor.dtype)
    return creation.ones_like(value_of(tensor))


def value_of(tensor: Tensor) -> Tensor:
    """The tensor itself, or the value of the variable if it is a handle. No tape hears the read."""
    if tensor.dtype is not dtypes.resource or tensor.handle_data is None:
        return tensor
    with override(recorders=()):
        return OPS["ReadVariableOp"](tensor, dtype=tensor.handle_data.dtype)


def pull_back(call: Call, cotangents: Sequence[Cotangent]) -> Sequence[Cotangent]:
    """The cotangents of one call's inputs, from those of its outputs, of which some may be None."""
    if not settings.placement:
        return _pull_back(call, cotangents)
    with settings.placement.beside(call, cotangents) as placed:
        return _pull_back(call, placed)


def _pull_back(call: Call, cotangents: Sequence[Cotangent]) -> Sequence[Cotangent]:
    try:
        if call.op.gradient_rule is not None:
            return _by_rule(call, call.op.gradient_rule, cotangents)
        if call.op.composite_rule is not None:
            return _through_body(call, call.op.composite_rule, cotangents)
    except NotKnown:
        if context.graph is None or not _can_wait(call):
            raise
        return _when_shapes_are_known(call, cotangents)
    problem = (
        f"no gradient is defined for the op {call.op.name}. Wrap its result in tf.stop_gradient, "
        "or give it a gradient with tf.custom_gradient."
    )
    raise call.op.failure(LookupError, problem, call.inputs)


def _by_rule(call: Call, rule: Any, cotangents: Sequence[Cotangent]) -> Sequence[Cotangent]:
    prepared = []
    for output, cotangent in zip(call.outputs, cotangents):
        if cotangent is None:
            if output.dtype in dtypes.INEXACT and not getattr(rule, "accepts_none", False):
                cotangent = zeros_for(output)
        elif isinstance(cotangent, IndexedSlices) and not getattr(rule, "accepts_slices", False):
            cotangent = convert_to_tensor(cotangent)
        prepared.append(cotangent)
    result = rule(call, *prepared)
    return result if isinstance(result, (list, tuple)) else (result,)


def _through_body(call: Call, body: Any, cotangents: Sequence[Cotangent]) -> list[Cotangent]:
    # A tensor that is passed twice gets its whole cotangent at its first place.
    places: dict[int, int] = {}
    recording = Recording()
    for place, (tensor, needed) in enumerate(zip(call.inputs, call.needs)):
        if needed:
            places.setdefault(id(tensor), place)
            recording.watch(tensor)
    with recording.listening():
        outputs = call.op.as_list(body(*call.inputs, **call.attrs))
    sources = [call.inputs[place] for place in places.values()]
    found = dict(zip(places.values(), recording.gradients(outputs, cotangents, sources, release=True)))
    return [found.get(place) for place in range(len(call.inputs))]


# A gradient that needs a rank or value unknown while tracing waits, as a composite, for the compiler.
_Gradient = Op(
    "_Gradient(operands: Tin[]) -> cotangents: Tout[]",
    attrs={"of": REQUIRED, "settings": REQUIRED, "needs": REQUIRED, "given": REQUIRED, "Tout": REQUIRED},
)


def _can_wait(call: Call) -> bool:
    return call.op.effect is Effect.NONE and all(t.dtype.is_numpy_compatible for t in call.inputs)


def _when_shapes_are_known(call: Call, cotangents: Sequence[Cotangent]) -> list[Cotangent]:
    results = _Gradient(
        *call.inputs,
        *call.outputs,
        *(cotangent for cotangent in cotangents if cotangent is not None),
        of=call.op,
        settings=tuple(call.attrs.items()),
        needs=tuple(call.needs),
        given=tuple(cotangent is not None for cotangent in cotangents),
        Tout=tuple(tensor.dtype for tensor, needed in zip(call.inputs, call.needs) if needed),
    )
    return [results.pop(0) if needed else None for needed in call.needs]


@_Gradient.shape
def _gradient_shapes(*operands: Tensor, needs: tuple[bool, ...], **attrs: Any) -> list[Any]:
    return [tensor._shape for tensor, needed in zip(operands, needs) if needed]


@_Gradient.composite
def _gradient_body(
    *operands: Tensor, of: Op, settings: Any, needs: tuple[bool, ...], given: tuple[bool, ...], Tout: Any
) -> list[Tensor]:
    rest = iter(operands)
    inputs, outputs = [next(rest) for _ in needs], [next(rest) for _ in given]
    cotangents = [next(rest) if present else None for present in given]
    call = Call(of, inputs, outputs, dict(settings), needs)
    if of.gradient_rule is not None:
        found = _by_rule(call, of.gradient_rule, cotangents)
    else:
        found = _through_body(call, of.composite_rule, cotangents)
    return [
        zeros_for(tensor) if cotangent is None else convert_to_tensor(cotangent)
        for tensor, needed, cotangent in zip(inputs, needs, found)
        if needed
    ]
