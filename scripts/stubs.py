"""A build hook that writes `tensorflow`'s type stubs, so that editors and type checkers find our names.

At run time an import hook maps `tensorflow.*` onto `headrace.tf.*`, which such tools cannot follow.
"""

import ast
import shutil
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERAS_MODULES = """activations applications backend callbacks config constraints datasets datasets.cifar10
datasets.fashion_mnist datasets.imdb datasets.mnist initializers layers losses metrics mixed_precision models
ops optimizers optimizers.schedules preprocessing preprocessing.image preprocessing.sequence
preprocessing.text random regularizers saving utils""".split()
KERAS = "keras._tf_keras.keras"
ANY_OTHER_NAME = ["from typing import Any", "def __getattr__(name: str) -> Any: ..."]


def lazy_names(source: Path) -> list[str]:
    """Imports for the names that a module lists in `_LAZY_NAMES`."""
    for statement in ast.parse(source.read_text(encoding="utf-8")).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="_LAZY_NAMES")], value=value):
                table = ast.literal_eval(value)
                return [
                    f"from {module} import {name} as {name}" for module in table for name in table[module]
                ]
    return []


def stubs(package: Path) -> dict[tuple[str, ...], list[str]]:
    """The lines of each module's stub, by its name below `tensorflow`."""
    found = {}
    for source in sorted(package.rglob("*.py")):
        name = tuple(part for part in source.relative_to(package).with_suffix("").parts if part != "__init__")
        if not any(part.startswith("_") and not part.endswith("__") for part in name):
            real = ".".join(["headrace.tf", *name])
            found[name] = [f"from {real} import *", *lazy_names(source)]
            if name[:2] == ("compat", "v1") or name == ("raw_ops",):  # these make names when asked for them
                found[name] += ANY_OTHER_NAME
    for name in ["", *KERAS_MODULES]:
        parts = tuple(filter(None, name.split(".")))
        # Keras is not marked as typed, so mypy sees none of its names.
        found["keras", *parts] = [f"from {'.'.join([KERAS, *parts])} import *", *ANY_OTHER_NAME]
    found["compat", "v2"] = ["from tensorflow import *"]
    for *parent, last in filter(None, found):
        found[tuple(parent)].append(f"from . import {last} as {last}")
    found[()] += [
        f"from .keras import {each} as {each}" for each in ("initializers", "losses", "metrics", "optimizers")
    ]
    found[()].append("__version__: str")
    return found


class StubHook(BuildHookInterface):
    def initialize(self, version, build_data):
        root = Path(self.root, "src", "headrace")
        target = root / "_standin" / "tensorflow"
        for stale in filter(Path.is_dir, list(target.iterdir())):
            shutil.rmtree(stale)
        for name, lines in stubs(root / "tf").items():
            target.joinpath(*name).mkdir(parents=True, exist_ok=True)
            target.joinpath(*name, "__init__.pyi").write_text("\n".join(lines) + "\n", encoding="utf-8")
        build_data["artifacts"].append("*.pyi")
