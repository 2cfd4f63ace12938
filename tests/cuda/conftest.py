"""These tests run on the emulator, or with HEADRACE_TEST_GPU=card on a real GPU. See docs/gpu.md."""

import os
import platform
import shutil

import pytest

ON_CARD = os.environ.get("HEADRACE_TEST_GPU") == "card"


@pytest.fixture
def gpu(monkeypatch):
    """Makes the GPU the default device for one test. Gives the emulator, or None on a real card."""
    import emulator

    import headrace.gpu
    from headrace.core import config
    from headrace.core.device import devices

    if not (ON_CARD or (shutil.which("g++") and platform.machine() == "x86_64")):
        pytest.skip("the emulator needs g++ and an x86-64 processor")
    emulated = None if ON_CARD else emulator.install()
    monkeypatch.setenv("HEADRACE_COMPILE", "always")
    monkeypatch.setattr(config._hints, "tensor_float_32", False)
    headrace.gpu.enable()
    assert devices.gpu, "the driver shows no GPU"
    if emulated:
        emulated.calls.clear()
        emulated.sources.clear()
    yield emulated
    devices.gpu = devices.physical_gpu = None
    devices.changed()
    if emulated:
        emulated.refused.clear()
        problem, emulated.problem = emulated.problem, None
        assert problem is None
        emulated.check_margins()
        if os.environ.get("HEADRACE_TEST_NVRTC") and emulated.sources:
            emulator.compile_with_nvrtc(emulated.sources)


@pytest.fixture
def emulated(gpu):
    return gpu or pytest.skip("it looks inside the emulator")


@pytest.fixture
def libraries_take_all(monkeypatch):
    """Even the smallest products and convolutions go to cuBLAS and cuDNN."""
    monkeypatch.setattr("headrace.compiler.cuda.lowering.FEWEST_FOR_LIBRARY", 0)
