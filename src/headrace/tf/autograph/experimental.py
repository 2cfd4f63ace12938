"""tf.autograph.experimental."""

from headrace.function.autograph.public import Feature, do_not_convert, set_loop_options
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
