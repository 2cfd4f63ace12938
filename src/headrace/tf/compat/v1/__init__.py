"""tf.compat.v1: the names of TensorFlow 1 that Keras uses. There are no sessions."""

from headrace.compat.v1 import RandomNormal as random_normal_initializer
from headrace.compat.v1 import RandomUniform as random_uniform_initializer
from headrace.compat.v1 import (
    assign,
    assign_add,
    assign_sub,
    boolean_mask,
    cond,
    gather,
    gather_nd,
    gradients,
    pad,
    placeholder,
    reset_default_graph,
    sparse_concat,
    sparse_placeholder,
    where,
    while_loop,
)
from headrace.core.shape import Dimension
from headrace.tf._lazy import lazy_getattr as _lazy_getattr
from headrace.transforms.loops import foldl, foldr, map_fn, scan
from headrace.wire.protos import Event, Summary, SummaryMetadata

__getattr__ = _lazy_getattr(__name__)
