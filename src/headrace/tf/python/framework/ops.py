"""A private path: see `tf/python`."""

from headrace.core.placement import DeviceTensor
from headrace.core.tensor import EagerTensor, SymbolicTensor


def __getattr__(name: str) -> type:
    if name != "GpuTensor":  # which must not load the GPU's code for everyone
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from headrace.compiler.cuda.values import GpuTensor

    return GpuTensor
