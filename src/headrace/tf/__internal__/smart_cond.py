"""Branches that are chosen while tracing, where they can be."""

from headrace.compat.keras_private import smart_cond
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
