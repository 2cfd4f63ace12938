"""JSON to arrays and back, in the row and column forms of TensorFlow Serving's REST interface."""

from __future__ import annotations

import base64
import itertools
import json
from typing import Any

import numpy as np
import orjson

from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.tensor import Array
from headrace.serve.failures import brief, invalid
from headrace.serve.signature import MOST_DIMENSIONS, Arrays, Signature

_NAN, _INFINITY, _MINUS_INFINITY = map(orjson.Fragment, ("NaN", "Infinity", "-Infinity"))


def parse(body: bytes) -> dict[str, Any]:
    """The JSON object in a request's body."""
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        document = _parse_slowly(body)
    if type(document) is not dict:
        raise invalid(f"The request must be a JSON object, not {brief(document)}.")
    return document


def _parse_slowly(body: bytes) -> Any:
    """The standard library also takes NaN, Infinity and byte-order marks."""
    try:
        return json.loads(body)
    except UnicodeError as error:
        raise invalid(f'The request is not UTF-8 ({error}). Send binary data as {{"b64": ...}}.') from None
    except RecursionError:
        raise invalid("The request is nested too deeply.") from None
    except ValueError as error:
        raise invalid(f"The request is not valid JSON: {error}.") from None


def dump(document: Any) -> bytes:
    """JSON text for plain data and the results of `plain`."""
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def signature_name(document: dict[str, Any]) -> str:
    name = document.get("signature_name", "")
    if type(name) is not str:
        raise invalid(f"signature_name must be a string, not {brief(name)}.")
    return name


def read_inputs(document: dict[str, Any], signature: Signature) -> Arrays:
    """The arrays in a request to predict."""
    if ("instances" in document) == ("inputs" in document):
        raise invalid('The request must have either "instances" or "inputs", and not both.')
    if "instances" in document:
        values = _columns(document["instances"], signature)
    elif _is_named(values := document["inputs"]):
        signature.check_names(values)
    else:
        values = {_only_input(signature): values}
    return signature.complete(
        {name: _array(name, each, signature.dtypes[name]) for name, each in values.items()}
    )


def _is_base64(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and type(value.get("b64")) is str


def _is_named(value: Any) -> bool:
    return type(value) is dict and not _is_base64(value)


def _only_input(signature: Signature) -> str:
    if len(signature.dtypes) != 1:
        raise invalid(f"The inputs are {list(signature.dtypes)}, so give each by name, in an object.")
    return next(iter(signature.dtypes))


def _columns(instances: Any, signature: Signature) -> dict[str, Any]:
    if type(instances) is not list or not instances:
        raise invalid(f'"instances" must be a list with at least one item, not {brief(instances)}.')
    if not _is_named(instances[0]):
        return {_only_input(signature): instances}
    names = instances[0].keys()
    signature.check_names(names)
    for index, instance in enumerate(instances):
        if type(instance) is not dict or instance.keys() != names:
            raise invalid(f"Instance {index} must be an object of {list(names)}, not {brief(instance)}.")
    return {name: [instance[name] for instance in instances] for name in names}


def _flatten(name: str, value: Any) -> tuple[list[Any], list[int]]:
    """The leaves of nested lists, and their shape. It goes a level at a time, to keep the loops in C."""
    level: list[Any] = [value]
    shape: list[int] = []
    while level and type(level[0]) is list:
        if len(shape) == MOST_DIMENSIONS:
            raise invalid(f"The input {name!r} is nested more than {MOST_DIMENSIONS} deep.")
        shape.append(len(level[0]))
        if len(level) == 1:
            level = level[0]
        elif set(map(type, level)) == {list} and len(set(map(len, level))) == 1:
            level = list(itertools.chain.from_iterable(level))
        else:
            odd = next(each for each in level if type(each) is not list or len(each) != shape[-1])
            raise invalid(f"The input {name!r} is uneven: {brief(odd)} is not a list of {shape[-1]} items.")
    return level, shape


def _array(name: str, value: Any, dtype: DType) -> Array:
    leaves, shape = _flatten(name, value)
    if dtype is dtypes.string:
        return np.array([read_bytes(name, leaf) for leaf in leaves], object).reshape(shape)
    if not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
        raise invalid(f"The input {name!r} is {dtype.name}, which JSON cannot hold. Use gRPC.")
    allowed = {int, float} if dtype.is_floating else {int} if dtype.is_integer else {bool}
    if not allowed.issuperset(map(type, leaves)):
        odd = next(leaf for leaf in leaves if type(leaf) not in allowed)
        raise invalid(f"The input {name!r} is {dtype.name}, and cannot hold {brief(odd)}.")
    try:
        if not dtype.is_floating:
            return np.fromiter(leaves, dtype.numpy, len(leaves)).reshape(shape)
        with np.errstate(over="ignore"):
            return np.fromiter(leaves, np.float64, len(leaves)).astype(dtype.numpy).reshape(shape)
    except OverflowError:
        raise invalid(f"The input {name!r} has a number outside the range of {dtype.name}.") from None


def read_bytes(name: str, value: Any) -> bytes:
    """The bytes that a string or a `{"b64": ...}` object stands for."""
    try:
        if type(value) is str:
            return value.encode()
        if _is_base64(value):
            text = "".join(value["b64"].split())  # the base64 command breaks its lines
            return base64.b64decode(text + "=" * (-len(text) % 4), b"-_", validate=True)
    except ValueError as error:
        raise invalid(f"{brief(name)} has the malformed value {brief(value)}: {error}.") from None
    raise invalid(f'{brief(name)} takes strings or {{"b64": ...}} objects, not {brief(value)}.')


def write_outputs(outputs: Arrays, as_rows: bool) -> bytes:
    """The response to a request to predict."""
    values = {name: plain(array, name.endswith("_bytes")) for name, array in outputs.items()}
    only = next(iter(values.values())) if len(values) == 1 else None
    if not as_rows:
        return dump({"outputs": values if only is None else only})
    counts = {array.shape[:1] for array in outputs.values()}
    if len(counts) != 1 or () in counts:
        shapes = {name: list(array.shape) for name, array in outputs.items()}
        raise invalid(f'Outputs of the shapes {shapes} do not divide into rows. Send "inputs" instead.')
    rows = [dict(zip(values, row)) for row in zip(*values.values())] if only is None else only
    return dump({"predictions": rows})


def plain(array: Array, is_binary: bool = False) -> Any:
    """An array in a form that `dump` writes exactly, each float with the fewest digits that tell it apart."""
    if not array.size:
        return array.tolist()
    dtype = dtypes.as_dtype(array.dtype)
    if dtype is dtypes.string:
        items = np.fromiter((_text(each, is_binary) for each in array.flat), object, array.size)
        return items.reshape(array.shape).tolist()
    if dtype.is_floating:
        array = array.astype(np.float32) if dtype.size < 4 else array
        if not np.isfinite(array).all():  # orjson would write null
            items = np.fromiter(array.flat, object, array.size).reshape(array.shape)
            items[np.isnan(array)] = _NAN
            items[array == np.inf], items[array == -np.inf] = _INFINITY, _MINUS_INFINITY
            return items.tolist()
    elif not (dtype.is_integer or dtype.is_bool):
        raise invalid(f"An output is {dtype.name}, which JSON cannot hold. Use gRPC.")
    return np.ascontiguousarray(array) if array.ndim else array[()]


def _text(value: bytes, is_binary: bool) -> Any:
    if not is_binary:
        try:
            return value.decode()
        except UnicodeError:
            pass  # JSON has no other way to carry these bytes
    return {"b64": base64.b64encode(value).decode()}
