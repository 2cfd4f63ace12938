"""The search for a TPU, which never finds one."""

from __future__ import annotations

from typing import Any


class TPUClusterResolver:
    """Raises ValueError, as it does on any machine without a TPU, so programs take their fallback."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise ValueError("TPUs are left out of headrace. Use tf.distribute.get_strategy() instead.")

    @classmethod
    def connect(cls, *args: Any, **kwargs: Any) -> TPUClusterResolver:
        """Raises ValueError too."""
        return cls(*args, **kwargs)
