"""What optimizers ask of a strategy."""

from headrace.distribute.strategy import maybe_merge_call
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
