"""The processor's cores, as far as this process may use them."""

from __future__ import annotations

import functools
import math
import os
from pathlib import Path

from headrace.core.context import settings


def allowed_cores() -> list[int]:
    """Their numbers, in order."""
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def thread_count() -> int:
    """How many threads one op may use."""
    return settings.threads or _usable_cores()


@functools.cache
def _usable_cores() -> int:
    cores = len(allowed_cores())
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # no control group, or one whose quota is "max"
        return cores
