"""Classification and regression: signatures that take serialized `Example`s and have set output names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.tensor import Array
from headrace.serve.failures import brief, invalid
from headrace.serve.json_tensors import read_bytes
from headrace.serve.signature import Arrays, Signature
from headrace.wire.protos import Example

_OUTPUTS = {
    "classify": {"classes": dtypes.string, "scores": dtypes.float32},
    "regress": {"outputs": dtypes.float32},
}


def check_signature(signature: Signature, method: str) -> None:
    """Raise unless the signature has the form that `classify` or `regress` needs."""
    allowed = _OUTPUTS[method]
    fits = signature.outputs and signature.outputs.items() <= allowed.items()
    if not fits or signature.dtypes != {"inputs": dtypes.string}:
        wanted = " or ".join(f"{name!r} ({dtype.name})" for name, dtype in allowed.items())
        raise invalid(
            f"To {method}, a signature must take 'inputs' (string) and give {wanted}. {signature.name!r} "
            f"takes {list(signature.dtypes)} and gives {list(signature.outputs)}. Use predict."
        )


def read_message(given: Any, signature: Signature, limit: int) -> Arrays:
    """The signature's input for the `Input` message of a gRPC request."""
    listed = getattr(given, given.WhichOneof("kind") or "example_list")
    return _inputs(listed.context, listed.examples, signature, limit)


def read_json(document: dict[str, Any], signature: Signature, limit: int) -> Arrays:
    """The signature's input for a REST request."""
    examples = document.get("examples")
    if type(examples) is not list:
        raise invalid(f'The request needs "examples", a list of objects, and has {brief(examples)}.')
    return _inputs(_serialize(document.get("context", {})), [*map(_serialize, examples)], signature, limit)


def _inputs(context: bytes, examples: Sequence[bytes], signature: Signature, limit: int) -> Arrays:
    signature.check_names(["inputs"])
    if not examples:
        raise invalid("The request has no examples.")
    if len(context) * len(examples) > limit:
        raise invalid(f"The context, once for each example, is over {limit:,} bytes (--max_request_bytes).")
    # Serialized messages that are joined are read as one.
    return signature.complete({"inputs": np.array([context + each for each in examples], object)})


def _serialize(features: Any) -> bytes:
    if type(features) is not dict:
        raise invalid(f"An example or context must be an object, not {brief(features)}.")
    example = Example()
    for name, value in features.items():
        values = value if type(value) is list else [value]
        kinds = set(map(type, values))
        try:
            feature = example.features.feature[name]
            if not values:
                continue
            if kinds <= {int, bool}:
                feature.int64_list.value.extend(map(int, values))
            elif kinds <= {int, float}:
                feature.float_list.value.extend(map(float, values))
            elif kinds <= {str, dict}:
                feature.bytes_list.value.extend([read_bytes(name, each) for each in values])
            else:
                raise ValueError("its values must be all numbers or all strings, in a flat list")
        except (OverflowError, ValueError) as error:
            raise invalid(f"The feature {brief(name)} cannot be {brief(value)}: {error}.") from None
    return example.SerializeToString()


def classes(outputs: Arrays, count: int) -> tuple[Array, Array]:
    """The labels and the scores, each with a row for each of `count` examples."""
    shapes = {array.shape for array in outputs.values()}
    shape = shapes.pop()
    if shapes or len(shape) != 2 or shape[0] != count:
        found = {name: list(array.shape) for name, array in outputs.items()}
        raise invalid(f"Classes and scores must have one shape, [{count}, classes], but are {found}.")
    labels = outputs.get("classes", np.full(shape, b"", object))
    return labels, outputs.get("scores", np.zeros(shape, np.float32))


def regressions(outputs: Arrays, count: int) -> Array:
    """A number for each of `count` examples."""
    values = outputs["outputs"]
    if values.shape not in ((count,), (count, 1)):
        raise invalid(f"The output must have the shape [{count}] or [{count}, 1], not {list(values.shape)}.")
    return values.reshape(count)
