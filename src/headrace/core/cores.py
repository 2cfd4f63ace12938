"""The processor's cores, as far as this process may use them."""

from __future__ import annotations

import os


def allowed_cores() -> list[int]:
    """Their numbers, in order."""
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))
