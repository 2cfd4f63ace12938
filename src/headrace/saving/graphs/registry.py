"""Finds the op that a graph file names, importing no more op families than it must."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Iterator

from headrace.core.op import OPS, Op

ALIASES = {
    "StatefulPartitionedCall": "PartitionedCall",
    "StatelessCase": "Case",
    "StatelessIf": "If",
    "StatelessWhile": "While",
}

# Modules and packages that register ops, the likeliest to be wanted first.
FAMILIES = [
    "headrace.saving.graphs.optionals",
    "headrace.ops.nn.fused_batch_norm",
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
    if name not in OPS:
        _search(name)
    return OPS.get(name)
