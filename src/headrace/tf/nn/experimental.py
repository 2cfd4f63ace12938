"""tf.nn.experimental: dropout with other sources of noise."""

from headrace.ops.dropout import general_dropout, stateless_dropout
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
