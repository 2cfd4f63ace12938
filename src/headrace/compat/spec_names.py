"""The names under which Keras writes type specs into the configuration of an `.h5` file."""

from __future__ import annotations

from headrace.core.indexed_slices import IndexedSlicesSpec
from headrace.core.spec import TensorSpec, TypeSpec
from headrace.ops.ragged.spec import RaggedTensorSpec
from headrace.ops.sparse.tensor import SparseTensorSpec

_BY_NAME: dict[str, type[TypeSpec]] = {
    f"tf.{spec.__name__}": spec
    for spec in (TensorSpec, IndexedSlicesSpec, RaggedTensorSpec, SparseTensorSpec)
}


def register(name: str, cls: type[TypeSpec]) -> None:
    """Give a spec class its name. A class that is defined again takes the name over."""
    _BY_NAME[name] = cls


def get_name(cls: type[TypeSpec]) -> str:
    """The name of a spec class."""
    for name, spec in _BY_NAME.items():
        if spec is cls:
            return name
    raise ValueError(f"{cls.__name__} cannot be saved by name; {', '.join(_BY_NAME)} can.")


def lookup(name: str) -> type[TypeSpec]:
    """The spec class with this name."""
    if name not in _BY_NAME:
        raise ValueError(f"No TypeSpec has been registered as {name!r}; there are {', '.join(_BY_NAME)}.")
    return _BY_NAME[name]
