"""One signature of a loaded model, as a function from named arrays to named arrays."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.graph import Graph
from headrace.core.op import Effect
from headrace.core.shape import compatible
from headrace.core.tensor import Array, EagerTensor
from headrace.saving.graphs import attributes
from headrace.saving.sandbox import untrusted_caller
from headrace.serve.failures import brief, invalid
from headrace.wire.tensors import make_ndarray

Arrays = dict[str, Array]
Shapes = tuple[tuple[int, ...], ...]

MOST_DIMENSIONS = 32
_PLANS_KEPT = 64  # by the compiler, for each function


class Signature:
    """`definition` is the `SignatureDef` of the concrete `function`."""

    def __init__(self, name: str, definition: Any, function: Any) -> None:
        self.name, self._function = name, function
        inputs, outputs = sorted(definition.inputs.items()), sorted(definition.outputs.items())
        for key, info in inputs + outputs:
            if info.WhichOneof("encoding") != "name":
                problem = f"{key!r} of the signature {name!r} is sparse or ragged. Export its parts instead."
                raise errors.UnimplementedError(None, None, problem)
        self.dtypes = {key: attributes.read_dtype(info.dtype) for key, info in inputs}
        self.shapes = {key: attributes.read_shape(info.tensor_shape) for key, info in inputs}
        self.outputs = {key: attributes.read_dtype(info.dtype) for key, info in outputs}
        self._defaults = {key: make_ndarray(value) for key, value in definition.defaults.items()}
        self.changes_state = _changes_state(function.graph)
        declared = [attributes.read_shape(info.tensor_shape) for _, info in outputs]
        # A batch is padded, and is run again in parts if it fails. State would show both.
        self.can_batch = (
            bool(inputs)
            and not self.changes_state
            and all(shape and shape[0] is None for shape in self.shapes.values())
            and all(shape is None or (shape and shape[0] is None) for shape in declared)
        )
        self._planned: dict[Shapes, None] = {}
        self._planned_lock = threading.Lock()

    def check_names(self, names: Collection[str]) -> None:
        """Raise unless `names` are the inputs, less any that have defaults."""
        if extra := [name for name in names if name not in self.dtypes]:
            raise invalid(f"There is no input {brief(extra[0])}. The inputs are {list(self.dtypes)}.")
        if missing := [name for name in self.dtypes if name not in names and name not in self._defaults]:
            raise invalid(f"The request lacks the inputs {missing}.")

    def complete(self, given: Mapping[str, Array]) -> Arrays:
        """Every input, in the signature's order, once the shapes are seen to fit."""
        arrays = {}
        for name, declared in self.shapes.items():
            array = arrays[name] = given[name] if name in given else self._defaults[name]
            # As in TensorFlow, the first size may differ from the declared one.
            if not compatible(array.shape, declared and (None, *declared[1:])):
                wanted = [-1 if size is None else size for size in declared or ()]
                raise invalid(f"The input {name!r} must have the shape {wanted}, not {list(array.shape)}.")
        return arrays

    def sample(self) -> Arrays:
        """Inputs of zeros or empty strings, with 1 for each unknown size."""
        arrays = {}
        for name, dtype in self.dtypes.items():
            shape = [1 if size is None else size for size in self.shapes[name] or ()]
            arrays[name] = np.full(shape, b"" if dtype is dtypes.string else 0, dtype.numpy)
        return arrays

    def is_planned(self, shapes: Shapes) -> bool:
        """Whether inputs of these shapes ran lately, so that a call will not wait for the compiler."""
        return shapes in self._planned

    def __call__(self, arrays: Arrays) -> Arrays:
        tensors = {name: EagerTensor(array, self.dtypes[name]) for name, array in arrays.items()}
        try:
            with untrusted_caller:
                results = self._function(**tensors)
        except (TypeError, ValueError) as error:  # shapes that the graph cannot take
            raise invalid(str(error)) from error
        if (shapes := shapes_of(arrays)) not in self._planned:
            with self._planned_lock:
                self._planned[shapes] = None
                if len(self._planned) > _PLANS_KEPT:
                    del self._planned[next(iter(self._planned))]
        return {name: np.asarray(results[name]._storage) for name in self.outputs}


def shapes_of(arrays: Arrays) -> Shapes:
    return tuple([array.shape for array in arrays.values()])


def _changes_state(graph: Graph) -> bool:
    for node in graph.live_nodes():
        if node.subgraphs:
            if any(map(_changes_state, node.subgraphs)):
                return True
        elif node.effect is Effect.WRITES and any(each.dtype is dtypes.resource for each in node.inputs):
            return True
    return False
