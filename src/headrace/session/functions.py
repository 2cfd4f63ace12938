"""Parts of a `tf.Graph` as concrete functions: `wrap_function`, and `prune`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from headrace.core import nest
from headrace.core.context import init_scope
from headrace.core.convert import convert_to_tensor
from headrace.core.graph import Node
from headrace.core.spec import TensorSpec
from headrace.core.tensor import SymbolicTensor, Tensor
from headrace.core.trackable import Trackable
from headrace.function import keys, tracing
from headrace.function.concrete import ConcreteFunction
from headrace.function.parameters import REQUIRED, Parameters
from headrace.session.graph import Graph, GraphKeys
from headrace.session.session import Session
from headrace.session.variables import GraphVariable


def prune(
    session: Session, feeds: Any, fetches: Any, name: str | None = None, any_shapes: bool = False
) -> ConcreteFunction:
    """A function from `feeds` to `fetches` that uses the session's variables.

    A dict of feeds gives keyword parameters, and a list gives one positional parameter for each item.
    With `any_shapes`, the shapes that dense feeds declare do not bind.
    """
    graph = session.graph

    def element(each: Any) -> Any:
        return None if each is None else graph.as_graph_element(each)

    def find(structure: Any) -> Any:
        return nest.map_structure(element, structure, expand_composites=True)

    feeds, fetches = find(feeds), find(fetches)
    specs = nest.map_structure(
        lambda t: getattr(t, "_type_spec", None) or TensorSpec(None if any_shapes else t.shape, t.dtype),
        feeds,
    )
    by_name = isinstance(feeds, dict)
    args = () if by_name else tuple(specs) if isinstance(feeds, list | tuple) else (specs,)
    labels = [nest.flatten(each, True)[0].op.name for each in nest.flatten([] if by_name else feeds)]
    labels = labels if len(labels) == len(args) else [f"args_{index}" for index in range(len(args))]

    def body(*args: Any, **kwargs: Any) -> Any:
        pairs = list(zip(nest.flatten(feeds, True), nest.flatten(kwargs if by_name else args, True)))
        results = iter(
            session.inline(pairs, [each for each in nest.flatten(fetches, True) if each is not None])
        )
        return nest.map_structure(
            lambda each: None if each is None else next(results), fetches, expand_composites=True
        )

    call = args, dict(specs) if by_name else {}
    parameters = Parameters(
        name or "pruned", [(label, REQUIRED) for label in labels], dict.fromkeys(call[1], REQUIRED)
    )
    key = keys.describe_call(*call)[0]
    with init_scope():
        return ConcreteFunction(tracing.trace(body, parameters, call, key, [])[0], parameters, key)


class WrappedFunction(Trackable):
    """A function that was built as a `tf.Graph`. As in a session, only what its results need is run."""

    def __init__(self, session: Session, inputs: list[Any], outputs: Any) -> None:
        self._session, self.graph = session, session.graph
        self.inputs, self.structured_outputs = inputs, outputs
        self.outputs = [each for each in nest.flatten(outputs, True) if isinstance(each, Tensor)]

    @property
    def variables(self) -> list[Any]:
        """The variables that the function made."""
        return [self._session.eager_variable(each) for each in self.graph.get_collection(GraphKeys.VARIABLES)]

    @functools.cached_property
    def _whole(self) -> ConcreteFunction:
        return prune(self._session, self.inputs, self.structured_outputs, "wrapped_function")

    def __call__(self, *args: Any) -> Any:
        return self._whole(*args)

    def prune(self, feeds: Any, fetches: Any, name: str | None = None, input_signature: Any = None) -> Any:
        """A concrete function from some tensors of the graph to others, given as themselves or by name."""
        if input_signature is not None:
            raise NotImplementedError(
                "`prune` takes the signature from `feeds`. Leave out `input_signature`."
            )
        return prune(self._session, feeds, fetches, name)


def wrap_function(
    fn: Callable[..., Any], signature: Sequence[Any], name: str | None = None
) -> WrappedFunction:
    """Build `fn` once in a graph of its own, on a placeholder for each `TensorSpec` in `signature`.

    The variables that it makes are initialized at once, and last as long as the result.
    """
    graph, inputs = Graph(), []

    def argument(spec: Any) -> Any:
        if not isinstance(spec, TensorSpec):
            return spec
        inputs.append(graph.placeholder(spec.dtype, spec.shape._dims, spec.name))
        return inputs[-1]

    def result(value: Any) -> Any:
        is_ready = value is None or isinstance(value, Node | SymbolicTensor)
        return value if is_ready else graph.capture(convert_to_tensor(value))

    with graph.as_default():
        outputs = nest.map_structure(
            result, fn(*nest.map_structure(argument, signature)), expand_composites=True
        )
    session = Session(graph=graph)
    made = graph.get_collection(GraphKeys.VARIABLES) + graph.get_collection(GraphKeys.LOCAL_VARIABLES)
    if made := [each for each in made if isinstance(each, GraphVariable) and each.op.node_def_proto is None]:
        session.run([variable.initializer for variable in made])
    return WrappedFunction(session, inputs, outputs)
