"""Makes `tensorflow.*` name the very same modules as `headrace.tf.*`, so that no class exists twice."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_KERAS = "keras._tf_keras.keras"
_TARGETS = (
    ("tensorflow.keras", _KERAS),
    ("tensorflow.compat.v2", "headrace.tf"),
    ("tensorflow", "headrace.tf"),
)


def _target(name: str) -> str | None:
    for alias, target in _TARGETS:
        if name == alias or name.startswith(alias + "."):
            return target + name.removeprefix(alias)
    return None


def load_keras() -> ModuleType:
    """What `tf.keras` names. Keras imports `tensorflow` while it loads, so this must wait for first use."""
    try:
        return importlib.import_module(_KERAS)
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"Keras needs something that headrace lacks ({error}). Build the model from tf.Module, "
            "or run this program on TensorFlow."
        ) from error


def _load_on_first_use(name: str) -> None:
    from importlib import util

    if name not in sys.modules and (spec := util.find_spec(name)) and spec.loader:
        spec.loader = util.LazyLoader(spec.loader)
        module = sys.modules[name] = util.module_from_spec(spec)
        spec.loader.exec_module(module)
        parent, _, last = name.rpartition(".")
        setattr(sys.modules[parent], last, module)


class _AliasImporter:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "keras.src.utils.audio_dataset_utils":
            # It imports this because we install SciPy, which would double Keras's start-up time.
            _load_on_first_use("scipy.signal")
        real_name = _target(name)
        if real_name is None:
            return None
        if real_name == _KERAS:
            load_keras()
        from importlib.util import find_spec

        real = find_spec(real_name)
        if real is None:
            return None
        is_package = real.submodule_search_locations is not None
        return ModuleSpec(name, self, origin=real.origin, loader_state=real_name, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # Swapping the entry, where create_module could return the real module, leaves its __spec__ alone.
        assert module.__spec__ is not None
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


def install() -> None:
    """Replaces the `tensorflow` package that is being imported with `headrace.tf`."""
    real = importlib.import_module("headrace.tf")
    if not any(isinstance(finder, _AliasImporter) for finder in sys.meta_path):
        sys.meta_path.insert(0, _AliasImporter())
    sys.modules["tensorflow"] = real
