"""The rule that gives `tf.compat.v1` every name that still exists, wherever it has moved."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from headrace.tf._lazy import lazy_getattr

_V1 = "headrace.tf.compat.v1"
_ONCE_AT_THE_TOP = "math linalg io random debugging nn strings signal image quantization".split()
_PREFIXES = {
    "random_": "random",
    "sparse_tensor_": "sparse",
    "sparse_": "sparse",
    "string_": "strings",
    "matrix_": "linalg",
}
_RENAMED = {
    "OpError": "errors.OpError",
    "VERSION": "version.VERSION",
    "batch_to_space_nd": "batch_to_space",
    "debugging.is_finite": "math.is_finite",
    "debugging.is_inf": "math.is_inf",
    "debugging.is_nan": "math.is_nan",
    "div_no_nan": "math.divide_no_nan",
    "floor_div": "math.floordiv",
    "lin_space": "linspace",
    "matrix_determinant": "linalg.det",
    "matrix_inverse": "linalg.inv",
    "matrix_solve_ls": "linalg.lstsq",
    "matrix_square_root": "linalg.sqrtm",
    "nn.avg_pool_v2": "nn.avg_pool",
    "nn.log_uniform_candidate_sampler": "random.log_uniform_candidate_sampler",
    "nn.max_pool_v2": "nn.max_pool",
    "nn.uniform_candidate_sampler": "random.uniform_candidate_sampler",
    "reverse_v2": "reverse",
    "self_adjoint_eig": "linalg.eigh",
    "self_adjoint_eigvals": "linalg.eigvalsh",
    "spectral": "signal",
    "tensor_scatter_add": "tensor_scatter_nd_add",
    "tensor_scatter_sub": "tensor_scatter_nd_sub",
    "tensor_scatter_update": "tensor_scatter_nd_update",
}

# These took or gave something else than their successors do, so the rule would be silently wrong.
_CHANGED = frozenset(
    """
    batch_to_space space_to_batch nn.space_to_batch nn.embedding_lookup_sparse nn.dilation2d
    nn.erosion2d nn.max_pool_with_argmax
    nn.batch_norm_with_global_normalization image.extract_glimpse image.sample_distorted_bounding_box
    strings.split string_split sparse.reduce_max sparse.reduce_sum sparse_reduce_max sparse_reduce_sum
    sparse_to_dense sparse_split sparse.split sparse_matmul optimizers
    """.split()
)


def places(path: str) -> Iterator[str]:
    """Where a name may be now, as paths under `tf`."""
    yield _RENAMED.get(path, path)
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
        for place in () if name.startswith("__") and name != "__version__" else places(path):
            try:
                found = functools.reduce(getattr, place.split("."), importlib.import_module("headrace.tf"))
            except AttributeError:
                continue
            return vars(importlib.import_module(module)).setdefault(name, found)
        raise missing

    return __getattr__
