"""tf.raw_ops: each registered op as a function of keywords, under TensorFlow's names."""

import importlib as _importlib
import pkgutil as _pkgutil
import typing as _typing

from headrace.core.device import devices as _devices
from headrace.core.op import OPS as _OPS
from headrace.core.raw import raw_function as _raw_function
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

_explain_missing = _lazy_getattr(__name__)


def _register_all() -> None:
    for name in ("ops", "transforms", "function", "text", "saving.graphs", "session"):
        package = _importlib.import_module(f"headrace.{name}")
        for module in _pkgutil.walk_packages(package.__path__, package.__name__ + "."):
            _importlib.import_module(module.name)


def __getattr__(name: str) -> _typing.Any:
    if name == "CudnnRNNV3" and _devices.gpu:  # on this error, Keras's LSTM and GRU take their own loop
        raise NotImplementedError(
            "headrace lacks CudnnRNNV3. Use keras.layers.LSTM or GRU, which compile whole."
        )
    if name not in _OPS and not name.startswith("_"):
        _register_all()
    if name not in _OPS:
        return _explain_missing(name)
    return globals().setdefault(name, _raw_function(_OPS[name]))


def __dir__() -> list[str]:
    _register_all()
    return sorted(_OPS)
