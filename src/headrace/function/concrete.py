"""One trace of a function: a graph that can be called."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from headrace.core import errors, nest, plugins
from headrace.core.context import context, settings
from headrace.core.graph import Graph
from headrace.core.shape import TensorShape
from headrace.core.spec import TensorSpec, TypeSpec, type_spec_from_value
from headrace.core.tensor import Tensor
from headrace.core.trackable import Trackable
from headrace.function import keys
from headrace.function.outputs import packer
from headrace.function.parameters import REQUIRED, Parameters
from headrace.function.tracing import FuncGraph, exporting
from headrace.ops import control_flow
from headrace.transforms import control_gradients
from headrace.transforms.backprop import variable_of

MOST_REMEMBERED = 1024  # call types, of a function that is called with ever new shapes
_serial_numbers = itertools.count()

# Each is told of every graph that is run from eager code. `tf.summary.trace_on` adds one.
call_listeners: set[Any] = set()


def _compile(graph: Graph) -> Any:
    from headrace.compiler.executable import Executable

    plugins.load()
    return Executable(settings.transform_graph(graph))


def compile_placed(graph: Graph) -> Any:
    """Like `_compile`, for a program with several devices: each call goes to the one that it belongs on."""

    def on_host(inputs: list[Tensor]) -> list[Tensor]:
        return control_gradients.runner(graph, _compile)(inputs)

    def run(inputs: list[Tensor]) -> list[Tensor]:
        placement, call = settings.placement, control_flow.PartitionedCall
        outputs = placement.run(call, inputs, {"f": graph}, on_host) if placement else None
        return on_host(inputs) if outputs is None else outputs

    return run


class ConcreteFunction(Trackable):
    """A graph with a fixed signature, as `get_concrete_function` returns it."""

    def __init__(self, graph: FuncGraph, parameters: Parameters, key: keys.Key, reason: str = "") -> None:
        self.graph = graph
        self.name = f"__inference_{graph.name}_{next(_serial_numbers)}".encode()
        self.trace_reason = reason  # why no earlier trace would do
        self._declared, self._key = parameters, key
        self._captured = graph.captured
        self._pack = packer(graph.structured_outputs)
        self._accepted: set[keys.Key] = set()

    @property
    def structured_input_signature(self) -> Any:
        """The positional and keyword arguments, with a spec in place of each tensor."""
        return self.graph.structured_input_signature

    @property
    def structured_outputs(self) -> Any:
        """The result, made of the graph's symbolic tensors."""
        return self.graph.structured_outputs

    @property
    def inputs(self) -> list[Tensor]:
        """The graph's placeholders: the arguments, then the captured tensors."""
        return self.graph.inputs

    @property
    def outputs(self) -> list[Tensor]:
        """The graph's flat outputs."""
        return self.graph.outputs

    @property
    def captured_inputs(self) -> list[Tensor]:
        """The tensors and variable handles that are passed along with the arguments."""
        return list(self._captured)

    @property
    def variables(self) -> tuple[Any, ...]:
        """The variables that the function uses."""
        return self.graph.variables

    @property
    def trainable_variables(self) -> tuple[Any, ...]:
        """The trainable variables that the function uses."""
        return self.graph.trainable_variables

    @property
    def function_def(self) -> Any:
        """The graph as a `FunctionDef`."""
        return exporting().function_def(self.graph, self.name.decode())

    @property
    def output_shapes(self) -> Any:
        """The static shapes, nested like the result."""
        return nest.map_structure(lambda t: getattr(t, "shape", TensorShape(None)), self.structured_outputs)

    @property
    def output_dtypes(self) -> Any:
        """The dtypes, nested like the result."""
        return nest.map_structure(lambda t: getattr(t, "dtype", None), self.structured_outputs)

    @functools.cached_property
    def _executable(self) -> Any:
        return control_gradients.runner(self.graph, _compile)

    @functools.cached_property
    def _entries(self) -> dict[str, Any]:
        """The signature by parameter name, in the order of the graph's inputs."""
        return dict(self._declared.named(*self.structured_input_signature))

    @functools.cached_property
    def _parameters(self) -> Parameters:
        """The traced parameters. Those that hold no tensor are fixed, so a call may leave them out."""
        defaults = [
            (name, REQUIRED if keys.describe_call([entry], {})[1] else entry)
            for name, entry in self._entries.items()
        ]
        count = len(self.structured_input_signature[0])
        return Parameters(self.graph.name, defaults[:count], dict(defaults[count:]))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the graph, on arguments like the traced ones or on one tensor for each of its parameters."""
        try:
            tensors = self._match(args, kwargs)
        except TypeError as error:
            tensors = self._match_flat(args, kwargs, error)
        return self._call_flat(tensors)

    def _match(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """The flat tensors of a call, converted as the signature asks. Raises TypeError on a misfit."""
        args, kwargs = self._parameters.bind(args, kwargs)
        key, tensors = keys.describe_call(args, kwargs)
        if key in self._accepted:
            return tensors
        keys.refuse_specs(self.graph.name, tensors)
        if keys.fits(key, self._key):
            if len(self._accepted) < MOST_REMEMBERED:
                self._accepted.add(key)
            return tensors
        return keys.conform_call(self.graph.name, self._entries, dict(self._parameters.named(args, kwargs)))

    def _match_flat(self, args: tuple[Any, ...], kwargs: dict[str, Any], failure: TypeError) -> list[Any]:
        parameters = self.graph.parameters
        names = [parameter.op.name for parameter in parameters[len(args) :]]
        if len(args) > len(parameters) or set(names) != set(kwargs):
            raise failure
        tensors = [*args, *(kwargs[name] for name in names)]
        if not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise failure
        for parameter, tensor in zip(parameters, tensors):
            try:
                keys.conform(TensorSpec.from_tensor(parameter), tensor)
            except TypeError as error:
                message = f"The input `{parameter.op.name}` of {self.graph.name}() does not fit: {error}"
                raise errors.InvalidArgumentError(None, None, message) from None
        return tensors

    def _call_flat(self, tensors: list[Any]) -> Any:
        """The nested result for one tensor per parameter, of types that are known to fit."""
        inputs = tensors + (self._captured if context.place is None else self._captured_here())
        if context.graph is not None:
            return self._pack(control_flow.PartitionedCall.apply(inputs, {"f": self.graph}))
        if call_listeners:
            for listener in tuple(call_listeners):
                listener(self.graph)
        if settings.placement:
            return self._pack(control_gradients.call_under_tapes(self.graph, inputs, compile_placed))
        if context.recorders:
            return self._pack(control_gradients.call_under_tapes(self.graph, inputs, _compile))
        return self._pack(self._executable(inputs))

    @property
    def _is_placed(self) -> bool:
        """Whether it was traced under a distribution strategy."""
        return any(token[0] == keys.PLACE for token in self._key[-1:])

    def _captured_here(self) -> list[Tensor]:
        """The captured tensors, with the running replica's copy of each distributed variable."""
        if self._is_placed:
            return self._captured
        owners = [variable_of(tensor) for tensor in self._captured]
        return [
            owner.handle if hasattr(owner, "distribute_strategy") else tensor
            for owner, tensor in zip(owners, self._captured)
        ]

    def _argument_types(self) -> dict[str, str]:
        return {name: _type_text(entry) for name, entry in self._entries.items()}

    def pretty_printed_signature(self, verbose: bool = True) -> str:
        """The types of the parameters and the result, and with `verbose` of the captured tensors too."""
        types, keywords = self._argument_types(), self.structured_input_signature[1]
        result = _type_text(self.structured_outputs)
        if not verbose:
            return f"({', '.join(f'{name}: {text}' for name, text in types.items())}) -> {result}"
        lines = ["Input Parameters:"]
        for name, text in types.items():
            lines.append(
                f"  {name} ({'KEYWORD_ONLY' if name in keywords else 'POSITIONAL_OR_KEYWORD'}): {text}"
            )
        lines += ["Output Type:", f"  {result}", "Captures:"]
        lines += [f"  {id(tensor)}: {_type_text(tensor)}" for tensor in self._captured] or ["  None"]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self.pretty_printed_signature(verbose=False)} at 0x{id(self):X}>"

    def __str__(self) -> str:
        return f"ConcreteFunction {self.pretty_printed_signature()}"


def _type_text(value: Any) -> str:
    if isinstance(value, Tensor | TensorSpec):
        return repr(TensorSpec(value.shape, value.dtype))
    if isinstance(value, TypeSpec | keys.Opaque):
        return repr(value)
    if hasattr(value, "_type_spec"):
        return repr(type_spec_from_value(value))
    if not nest.is_nested(value):
        return f"Literal[{value!r}]"
    if nest.is_mapping(value):
        return f"Dict[{', '.join(f'[{key!r}, {_type_text(item)}]' for key, item in value.items())}]"
    kind = type(value).__name__.title() if type(value) in (list, tuple) else type(value).__name__
    return f"{kind}[{', '.join(_type_text(child) for _, child in nest.items_of(value))}]"
