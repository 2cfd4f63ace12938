"""Forward-mode differentiation.

An op's gradient is linear in the cotangent, and the gradient of that linear map is the op's
Jacobian-vector product. So no op needs a forward rule.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, Self

from headrace.core import dtypes, nest
from headrace.core.context import context, override
from headrace.core.convert import convert_to_tensor
from headrace.core.indexed_slices import IndexedSlices
from headrace.core.op import Call, Op
from headrace.core.tensor import SymbolicTensor, Tensor
from headrace.ops import shapes
from headrace.transforms.backprop import Recording, ones_for, pull_back, value_of, zeros_for
from headrace.transforms.sources import UnconnectedGradients, flat_carriers, rebuild, wants_zeros


def push_forward(call: Call, tangents: Sequence[Tensor | None]) -> list[Tensor | None]:
    """The tangents of one call's outputs, from those of its inputs."""
    probes = [_probe(output) for output in call.outputs]
    sources = [probe for probe in probes if probe is not None]
    if not sources:
        return probes
    recording = Recording()
    for probe in sources:
        recording.watch(probe)
    with recording.listening():
        pairs = [
            (convert_to_tensor(cotangent), tangent)
            for cotangent, tangent in zip(pull_back(call, probes), tangents)
            if cotangent is not None and tangent is not None
        ]
    found = recording.gradients([pair[0] for pair in pairs], [pair[1] for pair in pairs], sources, True)
    dense = iter(convert_to_tensor(each) if isinstance(each, IndexedSlices) else each for each in found)
    return [None if probe is None else next(dense) for probe in probes]


def _probe(output: Tensor) -> Tensor | None:
    with override(recorders=()):
        if output.dtype is dtypes.variant:
            return zeros_for(output)
        return ones_for(output) if output.dtype in dtypes.INEXACT else None


class _Tangents:
    """A recorder that gives each op's outputs their tangents at once, and drops them with the tensors."""

    watch_variables = False

    def __init__(self) -> None:
        self._tangents: dict[int, tuple[weakref.ref[Tensor], Tensor]] = {}
        self._nodes: dict[Any, tuple[Sequence[Tensor], int]] = {}  # inputs, and outputs done so far

    def set(self, tensor: Tensor, tangent: Tensor) -> None:
        key, owner = id(tensor), weakref.ref(self)

        def forget(_: Any) -> None:
            if (alive := owner()) is not None:
                alive._tangents.pop(key, None)

        self._tangents[key] = weakref.ref(tensor, forget), tangent

    def get(self, tensor: Tensor) -> Tensor | None:
        if isinstance(tensor, SymbolicTensor) and tensor.op in self._nodes:
            node = tensor.op
            inputs, done = self._nodes[node]
            if tensor.value_index >= done:  # control flow has added this output for its own gradient
                self.record(node.op, [*inputs, *node.inputs[len(inputs) :]], node.outputs, node.attrs)
        entry = self._tangents.get(id(tensor))
        return None if entry is None else entry[1]

    def watches(self, tensor: Tensor) -> bool:
        return id(tensor) in self._tangents

    def record(self, op: Op, inputs: Sequence[Tensor], outputs: list[Tensor], attrs: dict[str, Any]) -> None:
        if not op.differentiable or not outputs:
            return
        tangents = [self.get(tensor) for tensor in inputs]
        needs = [tangent is not None for tangent in tangents]
        if not any(needs):
            return
        if isinstance(outputs[0], SymbolicTensor):
            node = outputs[0].op
            self._nodes[node] = inputs, len(outputs)
            for inside, tangent in zip(node.inputs, tangents):
                if tangent is not None:
                    self.set(inside, tangent)
        # Only the recorders that were opened earlier differentiate the tangents in their turn.
        recorders = context.recorders
        with override(recorders=recorders[: recorders.index(self)] if self in recorders else recorders):
            found = push_forward(Call(op, inputs, outputs, attrs, needs), tangents)
        for output, tangent in zip(outputs, found):
            if tangent is not None:
                self.set(output, tangent)


class ForwardAccumulator:
    """Carries the derivative along `tangents`, at `primals`, through the ops of a `with` block."""

    def __init__(self, primals: Any, tangents: Any) -> None:
        nest.assert_same_structure(primals, tangents)
        tensors = flat_carriers(nest.flatten(primals), "A primal")
        if len({id(tensor) for tensor in tensors}) < len(tensors):
            raise ValueError(
                "A tensor is among the primals twice. List it once, with the sum of its tangents."
            )
        self._tangents = _Tangents()
        self._recording = False
        for tensor, given in zip(tensors, nest.flatten(tangents), strict=True):
            primal = value_of(tensor)
            tangent = convert_to_tensor(given, primal.dtype)
            if tangent._shape != primal._shape:
                tangent = shapes.broadcast_to(tangent, shapes.shape_of(primal))
            if primal.dtype in dtypes.INEXACT:
                self._tangents.set(tensor, tangent)

    def __enter__(self) -> Self:
        if self._recording:
            raise ValueError("This accumulator is already recording. Use a second one to nest them.")
        context.recorders = (*context.recorders, self._tangents)
        self._recording = True
        return self

    def __exit__(self, *exception: Any) -> None:
        context.recorders = tuple(each for each in context.recorders if each is not self._tangents)
        self._recording = False

    def jvp(self, primals: Any, unconnected_gradients: Any = UnconnectedGradients.NONE) -> Any:
        """The Jacobian-vector product for each of `primals`, which were computed in the block."""
        zeros = wants_zeros(unconnected_gradients)
        leaves = nest.flatten(primals)
        found = [self._tangents.get(tensor) for tensor in flat_carriers(leaves, "A primal")]
        return nest.pack_sequence_as(primals, rebuild(leaves, found, zeros))
