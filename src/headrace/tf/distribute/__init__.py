"""tf.distribute: the default strategy."""

from headrace.distribute.absent import (
    DistributedDataset,
    DistributedIterator,
    DistributedValues,
    MultiWorkerMirroredStrategy,
    TPUStrategy,
)
from headrace.distribute.strategy import (
    InputContext,
    ReduceOp,
    ReplicaContext,
    Strategy,
    StrategyExtended,
    get_replica_context,
    get_strategy,
    has_strategy,
    in_cross_replica_context,
)
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
