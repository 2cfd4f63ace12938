"""tf.random.experimental: the stateless shuffle, and older names for parts of tf.random."""

from headrace.ops.random import Algorithm, stateless_shuffle
from headrace.ops.random import fold_in as stateless_fold_in
from headrace.ops.random import split as stateless_split
from headrace.ops.random_generator import (
    Generator,
    create_rng_state,
    get_global_generator,
    set_global_generator,
)
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
