"""Runs one signature of a SavedModel, and saves its outputs."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.saving.graphs import attributes
from headrace.session import saved_model
from headrace.session.graph import Graph
from headrace.session.session import Session
from headrace.wire import files


def run_signature(directory: str, tags: list[str], signature: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """The outputs of a `SignatureDef` as arrays. Raises ValueError and OpError."""
    if unknown := inputs.keys() - set(signature.inputs):
        raise ValueError(f"The signature has no input {min(unknown)!r}. It has {sorted(signature.inputs)}.")
    infos = {**signature.inputs, **signature.outputs}
    if composite := [key for key, info in infos.items() if not info.name]:
        raise ValueError(f"{composite[0]!r} is sparse or ragged. Call this model from Python.")
    defaults = {key: attributes.read_array(value) for key, value in signature.defaults.items()}
    feeds = {
        signature.inputs[key].name: _converted(key, value, attributes.read_dtype(signature.inputs[key].dtype))
        for key, value in (defaults | inputs).items()
    }
    with Session(graph=Graph()) as session:
        saved_model.load(session, tags, directory)
        for key, info in sorted(signature.inputs.items()):
            if info.name not in feeds and session.graph.as_graph_element(info.name).op.type == "Placeholder":
                raise ValueError(f"The input {key!r} is needed. Give it in --inputs or --input_exprs.")
        return session.run({key: info.name for key, info in sorted(signature.outputs.items())}, feeds)


def _converted(key: str, value: Any, dtype: dtypes.DType) -> np.ndarray:
    """`value` as an array of `dtype`. Floats may be rounded, but no other value may change."""
    if dtype is dtypes.string:
        array = np.array(value, object)  # NumPy's own strings would lose the zero bytes that end an Example
        if all(isinstance(each, str | bytes) for each in array.flat):
            return array
    elif (array := np.asarray(value)).dtype.kind in ("biufc" if dtype.is_complex else "biuf"):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype.numpy)
        if dtype.is_floating or dtype.is_complex or np.array_equal(converted, array):
            return converted
    raise ValueError(f"The input {key!r} takes {dtype.name}, which cannot hold the values given.")


def output_paths(outdir: str, keys: Iterable[str], overwrite: bool) -> dict[str, str]:
    """The file for each output. A key comes from the model, so it never names another folder."""
    paths = {key: files.join(outdir, re.sub(r"[/\\\0]", "_", key) + ".npy") for key in sorted(keys)}
    if len(set(paths.values())) < len(paths):
        raise ValueError(f"Two of the outputs {list(paths)} would be saved in one file.")
    for path in paths.values():
        if not overwrite and files.exists(path):
            raise ValueError(f"{path} exists already. Add --overwrite to replace it.")
    return paths


def save_output(path: str, value: Any) -> None:
    """Write an .npy file that loads without pickle."""
    array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    if array.dtype == object:
        if any(each.endswith(b"\0") for each in array.flat):
            raise ValueError(f"{path} cannot hold a string that ends in a zero byte. Use --json.")
        array = array.astype(bytes)
    elif array.dtype.isbuiltin != 1:  # bfloat16 and float8, which the format has no name for
        array = array.astype(np.float32)
    with files.publishing(path) as file:
        np.save(file, array, allow_pickle=False)


def as_json(value: Any) -> Any:
    """An output as lists. Bytes that are not UTF-8 are `{"b64": ...}`, and a complex number is a pair."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [as_json(each) for each in value]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"b64": base64.b64encode(value).decode()}
    return [value.real, value.imag] if isinstance(value, complex) else value
