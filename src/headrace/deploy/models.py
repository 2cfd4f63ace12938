"""From a model's file to a function of named tensors, and from that to a trace at fixed shapes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from headrace import _alias
from headrace.core import dtypes, errors, nest
from headrace.core.spec import TensorSpec
from headrace.core.tensor import Tensor
from headrace.deploy.interface import CannotBuild
from headrace.function.concrete import ConcreteFunction
from headrace.saving.model import signatures
from headrace.saving.model.load import load

_NUMBERS = dtypes.REAL | dtypes.BOOL
_MOST_ELEMENTS = 1 << 40  # the compiler leaves anything larger to Python


class Model(NamedTuple):
    call: Callable[..., Any]  # takes the inputs by name, and returns a dict
    inputs: dict[str, Any]  # their specs


def load_model(path: str, signature: str | None = None) -> Model:
    """A `.keras` file, or one signature of a SavedModel."""
    is_keras = path.endswith(".keras") and not os.path.isdir(path)
    if is_keras and signature is not None:
        raise CannotBuild("A .keras file has no signatures. Leave out --signature.")
    try:
        return _keras_model(path) if is_keras else _signature(load(path), signature)
    except CannotBuild:
        raise
    except (OSError, ValueError, TypeError, KeyError, errors.OpError) as error:
        advice = "\nA model with code of its own builds from the folder that `model.export` writes."
        raise CannotBuild(f"{path} cannot be loaded. {error}{advice if is_keras else ''}") from error


def _signature(loaded: Any, key: str | None) -> Model:
    available = dict(getattr(loaded, "signatures", {}))
    if key is None:
        key = next(iter(available)) if len(available) == 1 else signatures.DEFAULT_KEY
    if not available:
        raise CannotBuild(
            "The model has no signatures. Save it with `signatures=`, or with Keras's `export`."
        )
    if key not in available:
        raise CannotBuild(f"The model has no signature {key!r}. Give --signature one of {sorted(available)}.")
    function = available[key]
    return Model(function, dict(sorted(function.structured_input_signature[1].items())))


def _keras_model(path: str) -> Model:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    _alias.install()  # Keras must get headrace, even where TensorFlow is installed
    import keras

    model = keras.saving.load_model(path, compile=False)
    if not getattr(model, "inputs", None):
        raise CannotBuild(f"{path} does not state its inputs. Build from the result of `model.export`.")
    layout = (
        model.inputs[0] if isinstance(model, keras.Sequential) and len(model.inputs) == 1 else model.input
    )
    names = [tensor.name for tensor in keras.tree.flatten(layout)]

    def call(**tensors: Tensor) -> dict[str, Any]:
        arguments = keras.tree.pack_sequence_as(layout, [tensors[name] for name in names])
        return signatures.named_outputs(model(arguments, training=False), signatures.DEFAULT_KEY)

    for tensor in model.inputs:
        if tensor.sparse or tensor.ragged:
            raise CannotBuild(f"The input {tensor.name!r} is not a dense tensor.")
    return Model(call, {t.name: TensorSpec(t.shape, t.dtype) for t in keras.tree.flatten(layout)})


def trace(model: Model, shapes: Mapping[str, tuple[int, ...]], batch: int | None) -> ConcreteFunction:
    """The model at fixed shapes: those given, or else its own with `batch` as an unknown first size."""
    if strangers := [name for name in shapes if name not in model.inputs]:
        raise CannotBuild(f"The model has no input {strangers[0]!r}. Its inputs are {list(model.inputs)}.")
    specs = {name: _fixed(name, spec, shapes.get(name), batch) for name, spec in model.inputs.items()}
    if batch is not None and not any(_has_open_batch(model.inputs[name]) for name in specs.keys() - shapes):
        raise CannotBuild("No input is left with an unknown first size, so --batch has nothing to set.")
    for name, spec in specs.items():
        if (spec.shape.num_elements() or 0) >= _MOST_ELEMENTS:
            raise CannotBuild(f"The input {name!r} is too large, with the shape {list(spec.shape)}.")
    try:
        function = signatures.concrete_function("model", model.call, specs)
    except (ValueError, TypeError, errors.OpError) as error:
        raise CannotBuild(f"The model does not run on inputs of these shapes. {error}") from error
    for name, tensor in function.structured_outputs.items():
        _require_numbers(f"The output {name!r}", tensor)
    return function


def _has_open_batch(spec: TensorSpec) -> bool:
    return bool(spec.shape.rank) and spec.shape[0] is None


def _require_numbers(subject: str, value: Any) -> None:
    if not isinstance(value, Tensor | TensorSpec) or nest.is_nested(value):
        raise CannotBuild(f"{subject} is not a dense tensor.")
    if value.dtype not in _NUMBERS:
        raise CannotBuild(
            f"{subject} has the dtype {value.dtype.name}. Only reals and booleans can pass to C."
        )


def _fixed(name: str, spec: Any, given: tuple[int, ...] | None, batch: int | None) -> TensorSpec:
    _require_numbers(f"The input {name!r}", spec)
    stated = None if spec.shape.rank is None else spec.shape.as_list()
    described = f"The input {name!r} has " + ("no known rank" if stated is None else f"the shape {stated}")
    if given is not None:
        if not spec.shape.is_compatible_with(given):
            raise CannotBuild(f"{described}, which {list(given)} does not fit.")
        return TensorSpec(given, spec.dtype)
    shape = [batch, *spec.shape[1:]] if _has_open_batch(spec) else stated
    if shape is None or None in shape:
        sizes = ",".join("N" if size is None else str(size) for size in shape or [None])
        flag = f"--shape {name}={sizes}" if shape is None or None in shape[1:] else "--batch N"
        raise CannotBuild(f"{described}, and a build needs every size. Fix it with {flag}.")
    return TensorSpec(shape, spec.dtype)
