"""Signatures: functions that take tensors by name and return a flat dict, as model servers call them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from headrace.core import nest
from headrace.core.composite import CompositeTensor
from headrace.core.graph import Graph
from headrace.core.spec import TensorSpec
from headrace.core.tensor import Tensor
from headrace.core.trackable import Trackable
from headrace.function import keys, tracing
from headrace.function.concrete import ConcreteFunction
from headrace.function.parameters import REQUIRED, Parameters
from headrace.function.polymorphic import Function
from headrace.saving.model.functions import LoadedTrace

DEFAULT_KEY = "serving_default"


class SignatureMap(Trackable, Mapping[str, Any]):
    """A model's signatures by name. It cannot be changed."""

    def __init__(self, signatures: dict[str, Any]) -> None:
        self._signatures = signatures

    def __getitem__(self, key: str) -> Any:
        return self._signatures[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._signatures)

    def __len__(self) -> int:
        return len(self._signatures)

    def __repr__(self) -> str:
        return f"_SignatureMap({self._signatures})"

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Trackable]:
        return {} if save_type == "checkpoint" else dict(self._signatures)


def concrete_function(name: str, body: Callable[..., Any], specs: dict[str, Any]) -> ConcreteFunction:
    """The trace of `body`, which takes a keyword argument for each of `specs`."""
    parameters = Parameters(name, [], dict.fromkeys(specs, REQUIRED))
    key = keys.describe_call((), specs)[0]
    graph, _ = tracing.trace(body, parameters, ((), specs), key, [])
    return ConcreteFunction(graph, parameters, key)


def _as_concrete(function: Any) -> ConcreteFunction | None:
    if isinstance(function, Function) and function.input_signature is not None:
        return function.get_concrete_function()
    return function if isinstance(function, ConcreteFunction) else None


def default_for(children: dict[str, Any], root: Any) -> Any:
    """What to serve if the user did not say: the object's own choice, or its only fitting function."""
    # Keras makes this on demand, and fails to for a model that does not take exactly one argument.
    with contextlib.suppress(TypeError, ValueError):
        if (chosen := getattr(root, "_default_save_signature", None)) is not None:
            return chosen
    if isinstance(loaded := getattr(root, "signatures", None), Mapping):
        return dict(loaded)
    candidates = [each for each in map(_as_concrete, children.values()) if each is not None]
    if len(candidates) == 1:
        try:
            if named_outputs(candidates[0].structured_outputs, DEFAULT_KEY):
                return candidates[0]
        except ValueError:
            pass  # its result is nested too deeply to be served
    return {}


def canonical(signatures: Any) -> dict[str, ConcreteFunction]:
    """`signatures`, which is one function or a dict of them, as a dict of flat functions."""
    given = signatures if isinstance(signatures, Mapping) else {DEFAULT_KEY: signatures}
    return {key: _flat(key, function) for key, function in given.items()}


def _flat(key: str, function: Any) -> ConcreteFunction:
    concrete = _as_concrete(function)
    if concrete is None:
        raise ValueError(
            f"The signature {key!r} must be a concrete function, or a tf.function with an `input_signature`, "
            f"not {function!r}. Pass the result of its get_concrete_function(...)."
        )
    parameters = zip(_input_names(concrete), concrete.graph.parameters, strict=True)
    specs = {name: TensorSpec(tensor.shape, tensor.dtype, name) for name, tensor in parameters}

    def serve(**tensors: Tensor) -> dict[str, Any]:
        return named_outputs(concrete._call_flat([tensors[name] for name in specs]), key)

    return concrete_function(f"signature_wrapper_{concrete.graph.name}", serve, specs)


def _input_names(concrete: ConcreteFunction) -> list[str]:
    """For each tensor, its spec's name or else its argument's, which is numbered from the second use on."""
    args, kwargs = concrete.structured_input_signature
    if isinstance(concrete, LoadedTrace) and not args and all(type(e) is TensorSpec for e in kwargs.values()):
        return sorted(kwargs)  # a signature already, whose specs may have lost the case of their names
    given: list[str | None] = []
    for token in concrete._key:
        if token[0] == keys.TENSOR:
            given.append(token[3] if token[3:] else None)
        elif token[0] == keys.TYPED:
            given += [None] * len(nest.flatten(token[1], expand_composites=True))
    arguments = [
        name for name, entry in concrete._entries.items() for _ in keys.describe_call([entry], {})[1]
    ]
    names = Graph()
    return [names.unique_name(name or argument) for name, argument in zip(given, arguments)]


def named_outputs(outputs: Any, key: str) -> dict[str, Any]:
    """A function's result as the flat dict that the signature `key` returns."""
    if not isinstance(outputs, Mapping):
        items = outputs if isinstance(outputs, list | tuple) else [outputs]
        labels = getattr(outputs, "_fields", None) or [f"output_{index}" for index in range(len(items))]
        outputs = dict(zip(labels, items))
    for name, value in outputs.items():
        if not isinstance(name, str) or not isinstance(value, Tensor | CompositeTensor):
            raise ValueError(
                f"The signature {key!r} must return a tensor, or a flat list or dict of tensors with string "
                f"keys, but {name!r} is {nest.outline(value) if nest.is_nested(value) else value}."
            )
    return dict(outputs)
