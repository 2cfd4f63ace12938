"""An NVIDIA GPU as `/device:GPU:0`. It is only imported if HEADRACE_GPU asks for it."""

from __future__ import annotations

import os

from headrace.compiler.cuda.api import Code
from headrace.compiler.cuda.card import facts
from headrace.core import errors
from headrace.core.device import devices
from headrace.gpu.device import Gpu


def enable() -> None:
    """Make the first visible GPU the default device. A driver that shows none leaves all as it is."""
    if (setting := os.environ.get("HEADRACE_GPU", "1")) != "1":
        raise ValueError(f"HEADRACE_GPU is {setting!r}; it may be 1 or 0.")
    try:
        facts()
    except (OSError, AttributeError, errors.InternalError) as error:
        if getattr(error, "status", None) == Code.CUDA_ERROR_NO_DEVICE:
            return
        raise RuntimeError(
            f"HEADRACE_GPU=1 asks for a GPU, but NVIDIA's driver cannot be used: {error}\n"
            "Unset it to run on the CPU."
        ) from None
    devices.gpu = devices.physical_gpu = Gpu()
    devices.changed()
