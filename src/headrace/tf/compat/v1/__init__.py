"""tf.compat.v1: the names of TensorFlow 1 that Keras uses. There are no sessions."""

from headrace.compat.v1 import (
    assign,
    assign_add,
    assign_sub,
    boolean_mask,
    cond,
    gather,
    gather_nd,
    pad,
    placeholder,
    reset_default_graph,
    sparse_placeholder,
    where,
    while_loop,
)
from headrace.core.shape import Dimension
from headrace.tf._lazy import lazy_getattr as _lazy_getattr
from headrace.transforms.loops import foldl, foldr, map_fn, scan

__getattr__ = _lazy_getattr(__name__)
