"""Finds the op that a graph file names, importing no more op families than it must."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Iterator, Sequence
from typing import Any

from headrace.core import plugins
from headrace.core.op import CUSTOM, OPS, Op
from headrace.core.tensor import Tensor

ALIASES = {
    "StatefulPartitionedCall": "PartitionedCall",
    "StatelessCase": "Case",
    "StatelessIf": "If",
    "StatelessWhile": "While",
}
CALLS_PYTHON = frozenset({"EagerPyFunc", "PyFunc", "PyFuncStateless"})

# Modules and packages that register ops, the likeliest to be wanted first.
FAMILIES = [
    "headrace.saving.graphs.optionals",
    "headrace.ops.nn.fused_batch_norm",
    "headrace.ops.legacy",
    "headrace.saving.graphs.file_ops",
    "headrace.ops",
    "headrace.text",
]


def _modules() -> Iterator[str]:
    for family in FAMILIES:
        yield family
        folders = getattr(importlib.import_module(family), "__path__", [])
        yield from (module.name for module in pkgutil.walk_packages(folders, family + "."))


@functools.cache
def _search(name: str) -> None:
    for module in _modules():
        importlib.import_module(module)
        if name in OPS:
            return


def find_op(name: str) -> Op | None:
    """The op that does the work of TensorFlow's op `name`, if there is one."""
    name = ALIASES.get(name, name)
    if name.startswith("_"):  # ours trust their attributes, and no file of TensorFlow's has them
        return None
    if name not in OPS and not name.startswith(CUSTOM):
        _search(name)
    if name not in OPS:
        plugins.load()
    # An op that was a C++ library's in TensorFlow may have been registered here under its name.
    return OPS.get(name) or OPS.get(CUSTOM + name)


def output_sizes(op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], count: int) -> list[int]:
    """How many of a node's `count` outputs each of the op's output arguments has."""
    arguments = op.signature.outputs
    lists = sum(argument.is_list for argument in arguments)
    if lists > 1:
        types = op.output_types(inputs, attrs)
        if all(type(each) is tuple for each in types):
            return [len(each) for each in types]
    length = (count - len(arguments)) // lists + 1 if lists else 0
    return [length if argument.is_list else 1 for argument in arguments]
