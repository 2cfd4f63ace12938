"""TensorFlow's public names. `import tensorflow` gives this module; its namespaces load on first use."""

import importlib as _importlib
import os as _os
import typing as _typing

from headrace._alias import load_keras as _load_keras
from headrace.tf import _lazy
from headrace.tf._top.arrays import *
from headrace.tf._top.autodiff import *
from headrace.tf._top.control import *
from headrace.tf._top.core import *
from headrace.tf._top.function import *
from headrace.tf._top.math import *
from headrace.tf._top.random import *
from headrace.tf.version import VERSION as __version__

if _os.environ.get("HEADRACE_GPU", "") not in ("", "0"):
    _importlib.import_module("headrace.gpu").enable()

_load_namespace = _lazy.lazy_getattr(__name__)
_list_namespaces = _lazy.lazy_dir(__name__)

# The top-level names that load on first use, by the module that has them.
_LAZY_NAMES = {
    "headrace.data.optional": ("OptionalSpec",),
    "headrace.extend.libraries": ("load_library", "load_op_library"),
    "headrace.ops.coordinates": ("unravel_index",),
    "headrace.ops.nn.labels": ("edit_distance",),
    "headrace.ops.nn.ranking": ("approx_top_k",),
    "headrace.ops.ragged.spec": ("RaggedTensorSpec",),
    "headrace.ops.ragged.tensor": ("RaggedTensor",),
    "headrace.ops.sparse.tensor": ("SparseTensor", "SparseTensorSpec"),
    "headrace.session.graph": ("Graph",),
    "headrace.session.importing": ("import_graph_def",),
    "headrace.text.hashing": ("fingerprint",),
    "headrace.text.numbers": ("as_string",),
    "headrace.tf.linalg": ("eig", "eigvals"),
    "headrace.wire.tensors": ("make_ndarray", "make_tensor_proto"),
}


def __getattr__(name: str) -> _typing.Any:
    if name == "keras":
        return globals().setdefault("keras", _load_keras())
    if name in ("initializers", "losses", "metrics", "optimizers"):
        return globals().setdefault(name, getattr(_load_keras(), name))
    for module, names in _LAZY_NAMES.items():
        if name in names:
            return globals().setdefault(name, getattr(_importlib.import_module(module), name))
    return _load_namespace(name)


def __dir__() -> list[str]:
    return sorted({*_list_namespaces(), *(name for names in _LAZY_NAMES.values() for name in names)})
