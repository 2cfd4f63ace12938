"""`tf.data.experimental`."""

from headrace.data.optional import Optional
from headrace.data.options import (
    AutoShardPolicy,
    AutotuneAlgorithm,
    AutotuneOptions,
    DistributeOptions,
    ExternalStatePolicy,
    OptimizationOptions,
    ServiceOptions,
    ThreadingOptions,
)
from headrace.data.pieces import AUTOTUNE
from headrace.data.pieces import INFINITE as INFINITE_CARDINALITY
from headrace.data.pieces import UNKNOWN as UNKNOWN_CARDINALITY
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
