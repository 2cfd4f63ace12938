"""tf.distribute: training on several replicas."""

from headrace.distribute.inputs import DistributedDataset, DistributedIterator
from headrace.distribute.options import (
    CrossDeviceOps,
    HierarchicalCopyAllReduce,
    InputContext,
    InputOptions,
    InputReplicationMode,
    NcclAllReduce,
    ReduceOp,
    ReductionToOneDevice,
    RunOptions,
)
from headrace.distribute.strategies import MirroredStrategy, MultiWorkerMirroredStrategy, OneDeviceStrategy
from headrace.distribute.strategy import (
    ReplicaContext,
    Strategy,
    StrategyExtended,
    TPUStrategy,
    experimental_set_strategy,
    get_replica_context,
    get_strategy,
    has_strategy,
    in_cross_replica_context,
)
from headrace.distribute.values import DistributedValues
from headrace.tf._lazy import lazy_getattr as _lazy_getattr

__getattr__ = _lazy_getattr(__name__)
