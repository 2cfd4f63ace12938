"""A short cut for the commonest large request, one tensor of numbers. It makes no Python object for each.

It accepts only what `json_tensors` would read to the same array, and leaves the rest, errors too, to that.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import simdjson

from headrace.core.tensor import Array
from headrace.serve.signature import MOST_DIMENSIONS, Arrays, Signature
from headrace.serve.version import Version

SHORTEST = 4096  # bytes, below which it saves nothing
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[],"))


def read(body: bytes, version: Version) -> tuple[Signature, Arrays, bool] | None:
    """The signature, its inputs and whether they came as rows, if the request is of that kind."""
    if len(body) < SHORTEST or body.find(b"{") != body.rfind(b"{"):
        return None
    try:
        document = simdjson.Parser().parse(body)
    except (RuntimeError, ValueError):
        return None
    if not isinstance(document, simdjson.Object):
        return None
    name = document.get("signature_name", "")
    keys = [key for key in document if key != "signature_name"]
    if keys not in (["instances"], ["inputs"]) or len(document) > 2 or not isinstance(name, str):
        return None
    signature = version.signature(name)
    if len(signature.dtypes) != 1:
        return None
    ((input_name, dtype),) = signature.dtypes.items()
    if not (dtype.is_floating or dtype.is_integer):
        return None
    wide = _numbers(document[keys[0]], body, dtype.is_floating)
    if wide is None:
        return None
    with np.errstate(over="ignore"):
        array = wide.astype(dtype.numpy)
    if dtype.is_integer and not np.array_equal(array, wide):
        return None
    return signature, signature.complete({input_name: array}), keys == ["instances"]


def _numbers(value: Any, body: bytes, is_floating: bool) -> Array | None:
    """`value`, the only list in `body`, as an array, if it is even and holds only numbers."""
    shape, item = [], value
    while isinstance(item, simdjson.Array) and len(item):
        shape.append(len(item))
        item = item[0]
    if not 0 < len(shape) <= MOST_DIMENSIONS:
        return None
    try:
        buffer = value.as_buffer(of_type="d" if is_floating else "i")
    except (TypeError, ValueError):
        return None
    flat = np.frombuffer(buffer, np.float64 if is_floating else np.int64)
    if len(flat) != math.prod(shape):
        return None
    # The parser flattens any nesting. Even lists have exactly these brackets and commas.
    expected = b""
    for size in reversed(shape):
        expected = b"[" + (expected + b",") * (size - 1) + expected + b"]"
    return flat.reshape(shape) if body.translate(None, _NOT_STRUCTURE).strip(b",") == expected else None
