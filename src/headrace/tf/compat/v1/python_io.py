"""tf.compat.v1.python_io."""

from headrace.compat.v1 import tf_record_iterator
from headrace.tf._lazy import lazy_getattr as _lazy_getattr
from headrace.tf.io import TFRecordOptions, TFRecordWriter

__getattr__ = _lazy_getattr(__name__)
