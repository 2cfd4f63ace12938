"""What headrace runs on, and its cache of machine code."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import platform
import re
from pathlib import Path
from typing import Any

import headrace
from headrace.compiler.cpu import cache

_PACKAGES = ("keras", "numpy", "llvmlite", "protobuf")
_VECTOR_FEATURE = re.compile(r"\+((?:sse|avx|amx|fma|f16c|neon|sve|fullfp16|bf16)[\w.-]*)")


def describe_cache() -> dict[str, Any]:
    """The cache's folder, and how much it holds."""
    entries = cache.entries()
    return {"folder": str(cache.folder()), "entries": len(entries), "bytes": sum(map(_size, entries))}


def _size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except FileNotFoundError:  # another process has just renamed or trimmed it
        return 0


def clear_cache() -> dict[str, Any]:
    """Remove all machine code, and describe what there was. Running programs are not disturbed."""
    before = describe_cache()
    for path in cache.entries():
        path.unlink(missing_ok=True)
    return before


def describe_machine() -> dict[str, Any]:
    """Versions, processor, devices, cache and settings. Raises ValueError if a setting is wrong."""
    from headrace.compiler.cpu.target import current_target
    from headrace.core.config import list_physical_devices
    from headrace.tf.version import VERSION

    target, found = current_target(), importlib.util.find_spec("tensorflow")
    origin = Path(found.origin) if found and found.origin else None
    is_ours = origin and origin.is_relative_to(Path(headrace.__file__).parent)
    return {
        "versions": {
            "headrace": headrace.__version__,
            "tensorflow_api": VERSION,
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in _PACKAGES},
        },
        "import_tensorflow_gives": "headrace" if is_ours else origin and str(origin.parent),
        "cpu": {
            "name": target.cpu,
            "triple": target.triple,
            "vector_bits": target.vector_bytes * 8,
            "features": sorted(_VECTOR_FEATURE.findall(target.features)),
        },
        "threads": target.threads,
        "gpus": [device.name for device in list_physical_devices("GPU")],
        "cache": describe_cache(),
        "settings": {
            name: value for name, value in sorted(os.environ.items()) if name.startswith("HEADRACE_")
        },
    }
