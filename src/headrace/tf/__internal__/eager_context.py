"""A way out of the graph that is being traced."""

from headrace.core.context import init_scope as eager_mode
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
