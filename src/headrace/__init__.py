"""TensorFlow 2, rebuilt small and fast in pure Python.

Programs say `import tensorflow as tf`. This namespace holds what TensorFlow has no name for.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace.extend import register_device, register_op
    from headrace.function.explain import explain
    from headrace.saving.sandbox import allow_paths

__all__ = ["allow_paths", "explain", "register_device", "register_op"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    # Lazy, so that the command line starts without NumPy.
    if name == "explain":
        from headrace.function.explain import explain

        return explain
    if name == "allow_paths":
        from headrace.saving.sandbox import allow_paths

        return allow_paths
    if name in ("register_device", "register_op"):
        from headrace import extend

        return getattr(extend, name)
    raise AttributeError(f"module 'headrace' has no attribute {name!r}")
