"""TensorFlow's public names. `import tensorflow` gives this module; its namespaces load on first use."""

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

_load_namespace = _lazy.lazy_getattr(__name__)
__dir__ = _lazy.lazy_dir(__name__)


def __getattr__(name: str) -> _typing.Any:
    if name == "keras":
        return globals().setdefault("keras", _load_keras())
    if name in ("initializers", "losses", "metrics", "optimizers"):
        return globals().setdefault(name, getattr(_load_keras(), name))
    if name in ("eig", "eigvals"):
        return globals().setdefault(name, getattr(_load_namespace("linalg"), name))
    if name in ("as_string", "fingerprint", "make_ndarray", "make_tensor_proto"):
        from headrace.tf._top import text

        return globals().setdefault(name, getattr(text, name))
    if name in ("approx_top_k", "edit_distance", "guarantee_const", "unravel_index"):
        from headrace.tf._top import rare

        return globals().setdefault(name, getattr(rare, name))
    if name in ("RaggedTensor", "RaggedTensorSpec", "SparseTensor", "SparseTensorSpec"):
        from headrace.tf._top import composites

        return globals().setdefault(name, getattr(composites, name))
    if name in ("Graph", "import_graph_def"):
        from headrace.tf._top import graphs

        return globals().setdefault(name, getattr(graphs, name))
    if name == "OptionalSpec":
        from headrace.data.optional import OptionalSpec

        return globals().setdefault(name, OptionalSpec)
    return _load_namespace(name)
