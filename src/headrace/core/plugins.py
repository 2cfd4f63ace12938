"""Loads the installed plug-ins when devices, ops or graph passes are first looked for."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import threading

GROUP = "headrace.plugins"
_lock = threading.RLock()
_has_begun = False


def _any_installed() -> bool:
    """Most programs have none, and `importlib.metadata` takes ten times as long to say so."""
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):
                if name.endswith((".dist-info", ".egg-info")):
                    with (
                        contextlib.suppress(OSError),
                        open(os.path.join(folder, name, "entry_points.txt"), "rb") as file,
                    ):
                        if GROUP.encode() in file.read():
                            return True
    return False


def load() -> None:
    """Load them, unless that has been done."""
    global _has_begun
    with _lock:
        if not _has_begun:
            _has_begun = True
            if _any_installed():
                importlib.import_module("headrace.extend.loading").load_all()
