"""TensorFlow's public names. `import tensorflow` gives this module; its namespaces load on first use."""

import importlib as _importlib
import typing as _typing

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
        # Keras imports this module while it loads.
        globals()["keras"] = _importlib.import_module("keras._tf_keras.keras")
        return globals()["keras"]
    return _load_namespace(name)
