"""tf.compat: helpers for code that spans versions."""

import sys as _sys

from headrace.compat.text import as_bytes, as_str_any, as_text, path_to_str
from headrace.compat.text import as_text as as_str
from headrace.compat.v1 import dimension_value
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

_load_namespace = _lazy_getattr(__name__)


def __getattr__(name: str) -> object:
    return _sys.modules["headrace.tf"] if name == "v2" else _load_namespace(name)
