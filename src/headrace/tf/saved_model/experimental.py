"""tf.saved_model.experimental."""

from headrace.core.resources import TrackableResource
from headrace.saving.model.options import VariablePolicy
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
