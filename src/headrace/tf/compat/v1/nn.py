"""tf.compat.v1.nn."""

from headrace.compat.v1_nn import (
    avg_pool,
    conv2d_transpose,
    convolution,
    ctc_beam_search_decoder,
    ctc_loss,
    max_pool,
)
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
