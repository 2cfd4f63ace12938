"""tf.experimental."""

from headrace.compat.extension_types import ExtensionType, ExtensionTypeSpec
from headrace.core.dtypes import float8_e4m3fn, float8_e5m2
from headrace.data.optional import Optional
from headrace.ops.ragged.partition import RowPartition
from headrace.ops.ragged.shape import DynamicRaggedShape
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
