"""tf.compat.v1.data."""

from headrace.session.iterators import make_initializable_iterator, make_one_shot_iterator
from headrace.tf.compat.v1._successors import successors as _successors

__getattr__ = _successors(__name__)
