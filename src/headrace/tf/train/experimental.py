"""tf.train.experimental."""

from headrace.saving.checkpoint_views import PythonState
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
