"""The rule that gives `tf.compat.v1` every name that still exists, wherever it has moved."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from headrace.tf._lazy import lazy_getattr

_V1 = "headrace.tf.compat.v1"
_ONCE_AT_THE_TOP = ("math", "linalg", "io", "random", "debugging", "nn", "strings", "signal", "image")
_PREFIXES = {
    "random_": "random",
    "sparse_tensor_": "sparse",
    "sparse_": "sparse",
    "string_": "strings",
    "matrix_": "linalg",
}

# These took or gave something else than their successors do, so the rule would be silently wrong.
_CHANGED = frozenset(
    """
    batch_to_space space_to_batch nn.space_to_batch nn.embedding_lookup_sparse nn.pool nn.dilation2d
    nn.erosion2d nn.nce_loss nn.sampled_softmax_loss nn.max_pool_with_argmax
    nn.batch_norm_with_global_normalization image.extract_glimpse image.sample_distorted_bounding_box
    strings.split string_split sparse.reduce_max sparse.reduce_sum sparse_reduce_max sparse_reduce_sum
    sparse_to_dense sparse_split sparse.split losses metrics optimizers
    """.split()
)


def _places(path: str) -> Iterator[str]:
    """Where a name may be now, as paths under `tf`."""
    yield path
    if "." not in path:
        for prefix, namespace in _PREFIXES.items():
            if path.startswith(prefix):
                yield f"compat.v1.{namespace}.{path.removeprefix(prefix)}"
        yield from (f"compat.v1.{namespace}.{path}" for namespace in _ONCE_AT_THE_TOP)


def successors(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module of `tf.compat.v1`."""
    own = lazy_getattr(module)

    def __getattr__(name: str) -> Any:
        try:
            return own(name)
        except AttributeError as error:
            missing = error
        path = f"{module}.{name}".removeprefix(_V1 + ".")
        if path in _CHANGED:
            raise AttributeError(
                f"headrace does not provide tf.compat.v1.{path}. Use its successor in TensorFlow 2, which "
                "has other parameters or results."
            )
        for place in () if name.startswith("__") and name != "__version__" else _places(path):
            try:
                found = functools.reduce(getattr, place.split("."), importlib.import_module("headrace.tf"))
            except AttributeError:
                continue
            return vars(importlib.import_module(module)).setdefault(name, found)
        raise missing

    return __getattr__
