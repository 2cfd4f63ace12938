"""tf.compat.v1.logging."""

from logging import DEBUG, ERROR, FATAL, INFO, WARN

from headrace.compat.v1_logging import debug, error, fatal, get_verbosity, info, log, set_verbosity, warning
from headrace.compat.v1_logging import warning as warn
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
