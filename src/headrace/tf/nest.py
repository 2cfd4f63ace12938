"""tf.nest: nested lists, tuples and dicts."""

from headrace.core.nest import assert_same_structure, flatten, is_nested, map_structure, pack_sequence_as
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
