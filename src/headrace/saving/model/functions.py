"""Loaded functions. Each trace becomes a graph on first use, and is then like any other."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

from headrace.core import dtypes, errors, nest
from headrace.core.context import context, init_scope, override
from headrace.core.shape import compatible, merge, refines
from headrace.core.spec import TensorSpec
from headrace.core.tensor import Tensor
from headrace.function import keys, tracing
from headrace.function.concrete import ConcreteFunction
from headrace.function.outputs import packer
from headrace.function.parameters import REQUIRED, Arguments, Parameters
from headrace.function.polymorphic import Function
from headrace.ops import shapes
from headrace.saving.graphs.importing import Library, Unrunnable
from headrace.saving.model import structures
from headrace.saving.sandbox import GrantPaths

_Parameter = inspect.Parameter


def read_signature(function_spec: Any) -> inspect.Signature:
    """The parameters in a `FunctionSpec`. A file that has none allows any."""
    spec = structures.decode(function_spec.fullargspec)
    if spec is None:
        return inspect.signature(lambda *args, **kwargs: None)
    names, defaults = list(spec.args), list(spec.defaults or ())
    padded = [REQUIRED] * (len(names) - len(defaults)) + defaults
    declared = [_Parameter(n, _Parameter.POSITIONAL_OR_KEYWORD, default=d) for n, d in zip(names, padded)]
    declared = declared[function_spec.is_method :]
    if spec.varargs:
        declared.append(_Parameter(spec.varargs, _Parameter.VAR_POSITIONAL))
    keyword_defaults = spec.kwonlydefaults or {}
    # A signature's inputs may have any names, such as `a/b`. They pass as further keywords.
    named = [name for name in spec.kwonlyargs if _is_parameter_name(name)]
    declared += [
        _Parameter(n, _Parameter.KEYWORD_ONLY, default=keyword_defaults.get(n, REQUIRED)) for n in named
    ]
    if spec.varkw or len(named) < len(spec.kwonlyargs):
        declared.append(_Parameter(spec.varkw or "further_keywords", _Parameter.VAR_KEYWORD))
    return inspect.Signature(declared)


def _is_parameter_name(name: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(_Parameter(name, _Parameter.KEYWORD_ONLY))
    return False


def _with_signature(function: Callable[..., Any], name: str, signature: inspect.Signature) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


class LoadedTrace(ConcreteFunction):
    """A concrete function from a file. `captures()` gives the tensors that follow its arguments."""

    def __init__(
        self,
        library: Library,
        name: str,
        saved: Any,
        captures: Callable[[], list[Tensor]],
        label: str,
        signature: inspect.Signature,
    ) -> None:
        self.name, self.trace_reason = name.encode(), "it was loaded"
        self._library, self._saved, self._captures = library, saved, captures
        self._declared = Parameters.of(label, _with_signature(lambda: None, label, signature))
        self._signature, self._accepted = signature, set()

    @functools.cached_property
    def structured_input_signature(self) -> Any:  # type: ignore[override]
        """The positional and keyword arguments, with a spec in place of each tensor."""
        args, kwargs = structures.decode(self._saved.canonicalized_input_signature)
        return tuple(args), kwargs

    @functools.cached_property
    def _key(self) -> keys.Key:  # type: ignore[override]
        return keys.describe_call(*self.structured_input_signature)[0]

    @functools.cached_property
    def _parameters(self) -> Parameters:
        parameters = super()._parameters
        for name, default in self._declared.keyword_only.items():
            if default is not REQUIRED and name in parameters.keyword_only:
                parameters.keyword_only[name] = default
        return parameters

    @functools.cached_property
    def graph(self) -> tracing.FuncGraph:  # type: ignore[override]
        """The function's graph."""
        try:
            with init_scope(), override(place=None):
                call = self.structured_input_signature
                return tracing.trace(self._body, self._declared, call, self._key, [])[0]
        except Unrunnable as problem:
            raise problem.error() from None

    @functools.cached_property
    def _captured(self) -> list[Tensor]:  # type: ignore[override]
        return self.graph.captured

    @functools.cached_property
    def _pack(self) -> Any:  # type: ignore[override]
        return packer(self.graph.structured_outputs)

    @functools.cached_property
    def _for_any_batch(self) -> LoadedTrace:
        def loosened(spec: Any) -> Any:
            has_batch = isinstance(spec, TensorSpec) and spec.shape.rank
            return TensorSpec([None, *spec.shape[1:]], spec.dtype, spec.name) if has_batch else spec

        saved = copy.deepcopy(self._saved)
        for field in (saved.canonicalized_input_signature, saved.output_signature):
            field.CopyFrom(structures.encode(nest.map_structure(loosened, structures.decode(field))))
        name, label = self.name.decode(), self._declared.name
        return LoadedTrace(self._library, name, saved, self._captures, label, self._signature)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the graph. As in TensorFlow, a batch may differ from that which the signature states."""
        trace = self
        try:
            tensors = self._tensors(args, kwargs)
        except (TypeError, errors.InvalidArgumentError) as misfit:
            try:
                tensors = (trace := self._for_any_batch)._tensors(args, kwargs)
            except (TypeError, errors.InvalidArgumentError):
                raise misfit from None
        return trace._call_flat(tensors)

    def _tensors(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        try:
            return self._match(args, kwargs)
        except TypeError as error:
            return self._match_flat(args, kwargs, error)

    def _body(self, *args: Any, **kwargs: Any) -> Any:
        graph, library = context.graph, self._library
        assert graph is not None
        inputs = list(graph.parameters)
        for tensor in self._captures():
            is_constant = tensor.dtype.is_numpy_compatible and not tensor.is_asset_path
            inputs.append(
                graph.constant(tensor._storage, tensor.dtype) if is_constant else graph.capture(tensor)
            )
        if library.reaches_files(self.name.decode()):
            GrantPaths(*(t for t in graph.parameters if t.dtype is dtypes.string), sandbox=library.sandbox)
        results = library.inline(self.name.decode(), inputs)
        structure = structures.decode(self._saved.output_signature)
        specs = nest.flatten(structure, expand_composites=True)
        if sum(spec is not None for spec in specs) > len(results):
            raise Unrunnable(f"The function {self.name.decode()!r} is damaged: it has too few results.")
        remaining = iter(results)
        flat = [None if spec is None else _as_declared(next(remaining), spec) for spec in specs]
        return nest.pack_sequence_as(structure, flat, expand_composites=True)


def _as_declared(tensor: Tensor, spec: Any) -> Tensor:
    """`tensor` with what the file knows of its shape, which is checked when it runs."""
    declared = spec.shape._dims if isinstance(spec, TensorSpec) else None
    if refines(tensor._shape, declared) or not compatible(tensor._shape, declared):
        return tensor
    return shapes.ensure_shape(tensor, merge(tensor._shape, declared))


class LoadedFunction(Function):
    """A tf.function from a file. It cannot trace anew, so a call must fit one of its traces."""

    def __init__(
        self, name: str, signature: inspect.Signature, input_signature: Any, traces: list[LoadedTrace]
    ) -> None:
        def restored(*args: Any, **kwargs: Any) -> Any:
            concrete, tensors = self._bind(args, kwargs)
            return concrete._call_flat(tensors)

        super().__init__(_with_signature(restored, name, signature), autograph=False)
        self.input_signature = None if input_signature is None else tuple(input_signature)
        self.concrete_functions = traces

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        return list(self.concrete_functions)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace that serves these arguments, among which specs may stand for tensors."""
        if not args and not kwargs and self.input_signature is not None and len(self.concrete_functions) == 1:
            return self.concrete_functions[0]
        return super().get_concrete_function(*args, **kwargs)

    def _resolve(
        self, call: Arguments, key: keys.Key, tensors: list[Any]
    ) -> tuple[ConcreteFunction, list[Any]]:
        key = tuple(token for token in key if token[0] != keys.PLACE)  # its traces serve all replicas
        cache, traces = self._cache, []
        unreadable = ""
        for trace in self.concrete_functions:
            try:
                cache.traces[trace._key] = trace
                traces.append(trace)
            except structures.NotEncodable as error:
                unreadable = f"\n{error}"
        if (exact := cache.most_specific(key)) is not None:
            return exact, tensors
        given = dict(self._parameters.named(*call))
        defaults = dict(self._parameters.positional) | self._parameters.keyword_only
        for trace in traces:
            arguments = {
                n: v for n, v in given.items() if n in trace._entries or v is not defaults.get(n, REQUIRED)
            }
            try:
                return trace, keys.conform_call(self.__name__, trace._entries, arguments)
            except TypeError:
                if self.input_signature is not None and len(traces) == 1:
                    raise
        raise ValueError(self._no_match(given, traces) + unreadable)

    def _no_match(self, given: dict[str, Any], traces: list[LoadedTrace]) -> str:
        if not self.concrete_functions:
            return (
                f"{self.__name__}() has zero restored functions: it was never traced. Before saving, call "
                "it once or give it an `input_signature`."
            )

        def outline(arguments: dict[str, Any]) -> str:
            return ", ".join(
                f"{name}={nest.map_structure(_brief, value)}" for name, value in arguments.items()
            )

        options = "".join(f"\n  {self.__name__}({outline(trace._entries)})" for trace in traces)
        return (
            f"Could not find matching concrete function to call loaded from the SavedModel: the call is "
            f"{self.__name__}({outline(given)}), but only these were saved:{options}"
        )


def _brief(leaf: Any) -> Any:
    return f"{leaf.dtype.name}{leaf.shape}" if hasattr(leaf, "dtype") and hasattr(leaf, "shape") else leaf
