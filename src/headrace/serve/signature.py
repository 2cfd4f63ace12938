"""One signature of a loaded model, as a function from named arrays to named arrays."""

from __future__ import annotations

import copy
import functools
import threading
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from headrace.compiler.patience import plans_at_once
from headrace.core import dtypes, errors
from headrace.core.graph import Graph
from headrace.core.op import Effect
from headrace.core.shape import compatible
from headrace.core.tensor import Array, EagerTensor
from headrace.saving.sandbox import untrusted_caller
from headrace.serve.failures import brief, invalid
from headrace.session.saved_model import LoadedGraph
from headrace.wire.tensors import make_ndarray

Arrays = dict[str, Array]
Shapes = tuple[tuple[int, ...], ...]

MOST_DIMENSIONS = 32
_PLANS_KEPT = 64  # the fewest that the compiler keeps for a function


class Signature:
    """The signature `name` of a `loaded` model. `meta` is the model's `MetaGraphDef`."""

    def __init__(self, name: str, meta: Any, loaded: Any) -> None:
        definition = copy.deepcopy(meta.signature_def[name])  # or it would keep the whole message alive
        self.name, self._definition, self._loaded = name, definition, loaded
        self._function = function = loaded.signatures[name]
        # Old graphs often declare other shapes than their clients send, and TensorFlow Serving never checks.
        self._takes_any_shapes = isinstance(loaded, LoadedGraph)
        inputs, outputs = sorted(definition.inputs.items()), sorted(definition.outputs.items())
        for key, info in inputs + outputs:
            if info.WhichOneof("encoding") != "name":
                problem = f"{key!r} of the signature {name!r} is sparse or ragged. Export its parts instead."
                raise errors.UnimplementedError(None, None, problem)
        specs, results = function.structured_input_signature[1], function.structured_outputs
        self._keywords = keywords = _keywords(definition, meta.graph_def, specs)
        self.dtypes = {key: specs[keywords[key]].dtype for key, _ in inputs}
        self.shapes = {key: specs[keywords[key]].shape._dims for key, _ in inputs}
        self.outputs = {key: results[key].dtype for key, _ in outputs}
        self._defaults = {key: make_ndarray(value) for key, value in definition.defaults.items()}
        self.changes_state = _changes_state(function.graph)
        declared = [results[key]._shape for key, _ in outputs]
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
            raise invalid(f"{self.name} has no input {brief(extra[0])}. Its inputs are {list(self.dtypes)}.")
        if missing := [name for name in self.dtypes if name not in names and name not in self._defaults]:
            raise invalid(f"The request lacks the inputs {missing}.")

    def complete(self, given: Mapping[str, Array]) -> Arrays:
        """Every input, in the signature's order, once the shapes are seen to fit."""
        arrays = {name: given[name] if name in given else self._defaults[name] for name in self.shapes}
        if not self._takes_any_shapes and (name := self._misfit(arrays)) is not None:
            wanted = [-1 if size is None else size for size in self.shapes[name]]
            raise invalid(f"The input {name!r} must have the shape {wanted}, not {list(arrays[name].shape)}.")
        return arrays

    def _misfit(self, arrays: Arrays) -> str | None:
        for name, declared in self.shapes.items():
            if declared and not self._takes_any_shapes:
                declared = (None, *declared[1:])  # a loaded function takes any first size
            if not compatible(arrays[name].shape, declared):
                return name
        return None

    def _is_undeclared(self, arrays: Arrays) -> bool:
        return self._takes_any_shapes and self._misfit(arrays) is not None

    @functools.cached_property
    def _for_any_shapes(self) -> Any:
        sides = self._definition.inputs, self._definition.outputs
        feeds, fetches = ({key: info.name for key, info in side.items()} for side in sides)
        return self._loaded.prune(feeds, fetches, any_shapes=True)

    def rows(self, arrays: Arrays) -> int:
        """The number of rows in a request, or 0 if it cannot be batched."""
        if not self.can_batch or self._is_undeclared(arrays):
            return 0
        counts = set(map(len, arrays.values()))
        return counts.pop() if len(counts) == 1 else 0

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
        tensors = {
            self._keywords[name]: EagerTensor(array, self.dtypes[name]) for name, array in arrays.items()
        }
        token = plans_at_once.set(True)  # so `is_planned` holds after one call
        try:
            with untrusted_caller:
                results = (self._for_any_shapes if self._is_undeclared(arrays) else self._function)(**tensors)
        except (TypeError, ValueError) as error:  # shapes that the graph cannot take
            raise invalid(str(error)) from error
        finally:
            plans_at_once.reset(token)
        if (shapes := shapes_of(arrays)) not in self._planned:
            with self._planned_lock:
                self._planned[shapes] = None
                if len(self._planned) > _PLANS_KEPT:
                    del self._planned[next(iter(self._planned))]
        return {name: np.asarray(results[name]._storage) for name in self.outputs}


def shapes_of(arrays: Arrays) -> Shapes:
    return tuple([array.shape for array in arrays.values()])


def _keywords(definition: Any, graph: Any, parameters: Collection[str]) -> dict[str, str]:
    """The function's parameter for each input. TensorFlow alters names that Python could not use."""
    if set(definition.inputs) == set(parameters):
        return {key: key for key in parameters}
    keys = {info.name.partition(":")[0]: key for key, info in definition.inputs.items()}
    call = next(node for node in graph.node if keys.keys() <= set(node.input))
    return dict(zip([keys[each] for each in call.input if each in keys], sorted(parameters), strict=True))


def _changes_state(graph: Graph) -> bool:
    for node in graph.live_nodes():
        if node.subgraphs:
            if any(map(_changes_state, node.subgraphs)):
                return True
        elif node.effect is Effect.WRITES and any(each.dtype is dtypes.resource for each in node.inputs):
            return True
    return False
