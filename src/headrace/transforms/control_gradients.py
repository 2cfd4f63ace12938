"""The gradients of calls, branches and `py_function`.

Nothing is computed twice, as a body may assign variables or draw random numbers. Instead the forward node
gains outputs: the residuals that its backward graph needs.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from headrace.core import dtypes, nest
from headrace.core.context import context, override
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Graph, Node
from headrace.core.op import REQUIRED, Call, Op
from headrace.core.tensor import EagerTensor, SymbolicTensor, Tensor, boxed
from headrace.ops import shapes
from headrace.ops.control_flow import (
    Case,
    FakeParam,
    If,
    PartitionedCall,
    add_branches,
    branch_attrs,
    common_shape,
    derived,
)
from headrace.ops.host import EagerPyFunc
from headrace.transforms import loop_gradient  # noqa: F401  (registers the gradient of While)
from headrace.transforms.backprop import Cotangent, Recording, graph_gradients, variable_of, zeros_for
from headrace.transforms.residuals import (
    BackwardGraph,
    add_output,
    carries_gradient,
    copy_graph,
    output_sources,
    zeros_if_missing,
)

Runner = Callable[[Sequence[Tensor]], list[Tensor]]
Mask = tuple[bool, ...]


class Split(NamedTuple):
    """A graph's two halves."""

    forward: Graph  # a copy, with the residuals appended to its outputs
    backward: Graph  # takes the cotangents that are present, and then the residuals
    found: list[Cotangent]  # the inputs' cotangents, made of the outputs of `backward`
    places: list[int | Tensor]  # each residual's position among inputs and outputs, or its constant value

    def residuals(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
        values = [*inputs, *outputs]
        return [values[place] if isinstance(place, int) else place for place in self.places]

    def cotangents(self, results: Sequence[Tensor]) -> list[Cotangent]:
        remaining = iter(results)
        return nest.map_structure(
            lambda t: None if t is None else next(remaining), self.found, expand_composites=True
        )


def _split_all(graphs: Sequence[Graph], given: Mask, needs: Mask) -> list[Split]:
    """Split graphs of which one runs, to go from the outputs in `given` to the inputs in `needs`."""
    forwards = [copy_graph(graph) for graph in graphs]
    splits = []
    for forward in forwards:
        backward = BackwardGraph(forward)
        with backward.as_default():
            outputs = [tensor for tensor, present in zip(forward.outputs, given) if present]
            sources = [tensor for tensor, needed in zip(forward.parameters, needs) if needed]
            wanted = iter(graph_gradients(forward, outputs, [*map(backward.cotangent_for, outputs)], sources))
            found = [next(wanted) if needed else None for needed in needs]
            unused = [slots for slots, present in zip(output_sources(forward), given) if not present]
            for slot in sorted(set().union(*unused)):
                if needs[slot]:
                    found[slot] = zeros_if_missing(found[slot], forward.parameters[slot])
            backward.finish([convert_to_tensor(t) for t in nest.flatten(found, True) if t is not None])
        splits.append(Split(forward, backward, found, _expose(backward.captured, forward, forwards)))
    return splits


def _expose(residuals: Sequence[Tensor], forward: Graph, forwards: Sequence[Graph]) -> list[int | Tensor]:
    """Where each residual can be had. Those that cannot yet become outputs of all of `forwards`."""
    places = {id(tensor): index for index, tensor in reversed([*enumerate(forward.inputs + forward.outputs)])}
    for tensor in residuals:
        if isinstance(tensor, SymbolicTensor) and id(tensor) not in places:
            places[id(tensor)] = len(forward.parameters) + len(forward.outputs)
            for graph in forwards:
                graph.outputs.append(tensor if graph is forward else _stand_in(graph, tensor))
    return [places.get(id(tensor), tensor) for tensor in residuals]


def _stand_in(graph: Graph, like: Tensor) -> Tensor:
    with graph.as_default():
        fake = FakeParam(dtype=like.dtype, shape=like._shape)
    fake.handle_data, fake._known = like.handle_data, None
    return fake


def _split(graph: Graph, given: Mask, needs: Mask) -> Split:
    return derived(graph, ("split", given, needs), lambda: _split_all([graph], given, needs)[0])


def _run_forwards(node: Node, splits: Sequence[Split]) -> None:
    """Make a node run the forward halves, and give it their further outputs."""
    forwards = [split.forward for split in splits]
    node.attrs.update(branch_attrs(node.op, forwards))
    for tensors in list(zip(*(graph.outputs for graph in forwards)))[len(node.outputs) :]:
        add_output(node, tensors[0].dtype, common_shape(tensors))


def _present(cotangents: Sequence[Cotangent]) -> tuple[Mask, list[Tensor]]:
    return tuple(each is not None for each in cotangents), [each for each in cotangents if each is not None]


@PartitionedCall.gradient
def _call_gradient(call: Call, *cotangents: Cotangent) -> list[Cotangent]:
    node, (given, present) = call.outputs[0].op, _present(cotangents)
    split = _split(node.attrs["f"], given, tuple(call.needs))
    _run_forwards(node, [split])
    residuals = split.residuals(call.inputs, node.outputs)
    return split.cotangents(PartitionedCall(*present, *residuals, f=split.backward))


@If.gradient
@Case.gradient
def _branches_gradient(call: Call, *cotangents: Cotangent) -> list[Cotangent]:
    node, (given, present) = call.outputs[0].op, _present(cotangents)
    selector, *operands = call.inputs
    splits = _split_all(_branches(node), given, tuple(call.needs[1:]))
    _run_forwards(node, splits)
    slots = [slot for slot in range(len(operands)) if any(s.found[slot] is not None for s in splits)]
    graphs = []
    for split in splits:
        with Graph(split.backward.name, context.graph).as_default() as graph:
            residuals = split.residuals(operands, node.outputs)
            found = split.cotangents(PartitionedCall(*present, *residuals, f=split.backward))
            graph.finish(
                [zeros_for(operands[i]) if found[i] is None else convert_to_tensor(found[i]) for i in slots]
            )
        graphs.append(graph)
    results = dict(zip(slots, add_branches(call.op, selector, graphs)))
    return [None, *(results.get(slot) for slot in range(len(operands)))]


def _branches(node: Node) -> Sequence[Graph]:
    return node.attrs["branches"] if node.op is Case else [node.attrs[name] for name in If.attrs]


def split_forward(graph: Graph, needs: Mask) -> Graph:
    """`graph` with the residuals appended that gradients of any order to the inputs in `needs` will want.

    A call that has run cannot gain outputs. Residuals get cotangents in their turn at the next order, so
    they are added until no more are needed.
    """

    def grown(forward: Graph, given: Mask) -> Graph:
        with contextlib.suppress(LookupError):  # that error belongs to whoever asks for this gradient
            return _split(forward, given, needs).forward
        return forward

    def settle() -> Graph:
        forward = grown(graph, _float_outputs(graph))
        if forward is graph:
            for output, is_float in enumerate(_float_outputs(graph)):
                if is_float:
                    forward = grown(forward, tuple(index == output for index in range(len(forward.outputs))))
        settled = graph
        while len(forward.outputs) > len(settled.outputs):
            settled, forward = forward, grown(forward, _float_outputs(forward))
        return settled

    return derived(graph, ("forward", needs), settle)


def _float_outputs(graph: Graph) -> Mask:
    return tuple(carries_gradient(t) and t.dtype is not dtypes.resource for t in graph.outputs)


# An eager call of a compiled graph, as tapes record it. It never stands in a graph.
_CompiledCall = Op(
    "_CompiledCall(args: Tin[]) -> output: Tout[]",
    attrs={"forward": REQUIRED, "needs": REQUIRED, "compiler": REQUIRED},
)


def call_under_tapes(
    graph: Graph, inputs: Sequence[Tensor], compiler: Callable[[Graph], Runner]
) -> list[Tensor]:
    """The outputs of `graph` for eager `inputs`, recorded by the open tapes. Both passes use `compiler`."""
    if not context.recorders:
        return [tensor._twin() for tensor in runner(graph, compiler)(inputs)]
    needs = tuple(map(_is_watched, inputs))
    forward = split_forward(graph, needs) if any(needs) else graph
    with override(recorders=()):
        results = runner(forward, compiler)(inputs)
    outputs: list[Tensor] = [tensor._twin() for tensor in results]  # tapes go by identity
    if any(needs):
        for recorder in context.recorders:
            recorder.record(
                _CompiledCall, inputs, outputs, {"forward": forward, "needs": needs, "compiler": compiler}
            )
    return outputs[: len(graph.outputs)]


def runner(graph: Graph, compiler: Callable[[Graph], Runner]) -> Runner:
    """`compiler(graph)`, made once."""
    return derived(graph, compiler, lambda: compiler(graph))


def _is_watched(tensor: Tensor) -> bool:
    recorders: Any = context.recorders
    variable = variable_of(tensor) if tensor.dtype is dtypes.resource else None
    is_trainable = variable is not None and variable.trainable
    return any(each.watches(tensor) or (is_trainable and each.watch_variables) for each in recorders)


@_CompiledCall.gradient
def _compiled_call_gradient(call: Call, *cotangents: Cotangent) -> list[Cotangent]:
    forward, recorded = call.attrs["forward"], call.attrs["needs"]
    given, present = _present(cotangents)
    split = _split(forward, given, tuple(a and b for a, b in zip(call.needs, recorded)))
    if len(split.forward.outputs) > len(call.outputs):  # this subset of the gradients takes another way
        given = _float_outputs(forward)
        pairs = [(t, each) for t, each, is_float in zip(call.outputs, cotangents, given) if is_float]
        present = [zeros_for(output) if each is None else each for output, each in pairs]
        split = _split(forward, given, recorded)
    operands = [*present, *split.residuals(call.inputs, call.outputs)]
    if context.graph is not None:
        return split.cotangents(PartitionedCall(*operands, f=split.backward))
    return split.cotangents(call_under_tapes(split.backward, operands, call.attrs["compiler"]))


class _Opaque:
    """A variant's object that has no cotangent of its own."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def zeros_like(self) -> _Opaque:
        return self

    def __add__(self, other: _Opaque) -> _Opaque:
        return self


class _RecordedPython:
    """A `py_function` that runs under a tape, and returns that too."""

    def __init__(self, function: Runner) -> None:
        self.function = function

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        recording = Recording()
        # One tensor may be passed twice, and must then get two cotangents.
        inputs = [shapes.identity(tensor) for tensor in inputs]
        for tensor in inputs:
            recording.watch(tensor)
        with recording.listening():
            outputs = self.function(inputs)
        return [*outputs, EagerTensor(boxed(_Opaque((recording, inputs, outputs))), dtypes.variant)]


@dataclasses.dataclass(frozen=True)
class _PythonPullback:
    """The backward pass of a `py_function`."""

    given: Mask
    slots: tuple[int, ...]

    def __call__(self, operands: Sequence[Tensor]) -> list[Tensor]:
        recording, inputs, outputs = operands[0]._storage[()].value
        sources = [inputs[slot] for slot in self.slots]
        outputs = [tensor for tensor, present in zip(outputs, self.given) if present]
        found = recording.gradients(outputs, operands[1:], sources)
        return [zeros_for(t) if each is None else convert_to_tensor(each) for t, each in zip(sources, found)]


@EagerPyFunc.gradient
def _python_gradient(call: Call, *cotangents: Cotangent) -> list[Cotangent]:
    node = call.outputs[0].op
    token = node.attrs["token"]
    if isinstance(token, _PythonPullback):
        problem = "while tracing, it has a first derivative only. Write the function with TensorFlow ops."
        raise EagerPyFunc.failure(LookupError, problem, ())
    if isinstance(token, _RecordedPython):
        cotangents = cotangents[:-1]
    else:
        node.attrs.update(token=_RecordedPython(token), Tout=(*node.attrs["Tout"], dtypes.variant))
        add_output(node, dtypes.variant, ())
    given, present = _present(cotangents)
    slots = [slot for slot, needed in enumerate(call.needs) if needed]
    types = tuple(call.inputs[slot].dtype for slot in slots)
    found = EagerPyFunc(node.outputs[-1], *present, token=_PythonPullback(given, tuple(slots)), Tout=types)
    results = dict(zip(slots, found))
    return [results.get(slot) for slot in range(len(call.inputs))]


for _rule in (_call_gradient, _branches_gradient, _compiled_call_gradient, _python_gradient):
    _rule.accepts_none = True  # type: ignore[attr-defined]
