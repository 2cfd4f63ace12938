"""Objects that know their children."""

from headrace.core.trackable import AutoTrackable, Trackable, no_automatic_dependency_tracking
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
