"""The questions that programs ask before they choose a device or skip a test."""

from __future__ import annotations

from headrace.core import config


def is_built_with_cuda() -> bool:
    """Whether ops can run on NVIDIA's GPUs."""
    return bool(config.list_physical_devices("GPU"))


def is_built_with_rocm() -> bool:
    """Whether ops can run on AMD's GPUs."""
    return False


def is_built_with_gpu_support() -> bool:
    """Whether ops can run on any GPU."""
    return is_built_with_cuda() or is_built_with_rocm()


def is_built_with_xla() -> bool:
    """Whether `jit_compile=True` is accepted. It is: headrace's own compiler takes XLA's place."""
    return True


def gpu_device_name() -> str:
    """The name of the first GPU, or an empty string."""
    return next((device.name for device in config.list_logical_devices("GPU")), "")


def is_gpu_available(
    cuda_only: bool = False, min_cuda_compute_capability: tuple[int, int] | None = None
) -> bool:
    """Whether there is a GPU to run on."""
    found = [config.get_device_details(each) for each in config.get_visible_devices("GPU")]
    return any(each["compute_capability"] >= tuple(min_cuda_compute_capability or ()) for each in found)


def get_build_info() -> dict[str, bool]:
    """Which accelerator libraries this installation can use."""
    return {
        "is_cuda_build": is_built_with_cuda(),
        "is_rocm_build": is_built_with_rocm(),
        "is_tensorrt_build": False,
    }
