"""tf.distribute.experimental."""

from headrace.distribute.options import CommunicationImplementation, CommunicationOptions, ValueContext
from headrace.distribute.options import CommunicationImplementation as CollectiveCommunication
from headrace.distribute.options import CommunicationOptions as CollectiveHints
from headrace.distribute.strategies import (
    ExperimentalMultiWorkerMirroredStrategy as MultiWorkerMirroredStrategy,
)
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
