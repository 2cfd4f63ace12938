"""tf.ragged."""

from headrace.ops.ragged.axes import stack
from headrace.ops.ragged.broadcasting import map_flat_values
from headrace.ops.ragged.creation import constant, row_splits_to_segment_ids, segment_ids_to_row_splits
from headrace.ops.ragged.creation import range_ as range
from headrace.ops.ragged.indexing import boolean_mask, stack_dynamic_partitions
from headrace.text.crosses import ragged_cross as cross
from headrace.text.crosses import ragged_cross_hashed as cross_hashed
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
