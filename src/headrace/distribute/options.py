"""The small records that strategies take, and those that they hand to users' functions."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any, NamedTuple


class ReduceOp(enum.Enum):
    """How the values of several replicas are combined."""

    SUM = "SUM"
    MEAN = "MEAN"


def as_reduce_op(value: ReduceOp | str) -> ReduceOp:
    """A `ReduceOp` from itself or its name."""
    return ReduceOp(value.upper() if isinstance(value, str) else value)


@dataclasses.dataclass
class InputContext:
    """Tells a function that makes a dataset which share of the input it is to read."""

    num_input_pipelines: int = 1
    input_pipeline_id: int = 0
    num_replicas_in_sync: int = 1

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        """Each replica's equal share of a batch."""
        size, left_over = divmod(global_batch_size, self.num_replicas_in_sync)
        if left_over:
            raise ValueError(
                f"A batch of {global_batch_size} does not divide among {self.num_replicas_in_sync} replicas."
            )
        return size


class ValueContext(NamedTuple):
    """Tells a function that makes a value which replica it is for."""

    replica_id_in_sync_group: int = 0
    num_replicas_in_sync: int = 1


class InputReplicationMode(enum.Enum):
    """Whether a function makes a dataset for each worker, or for each replica."""

    PER_WORKER = "PER_WORKER"
    PER_REPLICA = "PER_REPLICA"


class InputOptions(NamedTuple):
    """How input is distributed. All but the replication mode are hints for accelerators."""

    experimental_fetch_to_device: bool | None = None
    experimental_replication_mode: InputReplicationMode = InputReplicationMode.PER_WORKER
    experimental_place_dataset_on_device: bool = False
    experimental_per_replica_buffer_size: int = 1


class RunOptions(NamedTuple):
    """Hints for TPUs, which change nothing here."""

    experimental_enable_dynamic_batch_size: bool = True
    experimental_bucketizing_dynamic_shape: bool = False
    experimental_xla_options: Any = None


class CommunicationImplementation(enum.Enum):
    """A hint at an algorithm. MPI makes its own choice."""

    AUTO = "AUTO"
    RING = "RING"
    NCCL = "NCCL"


@dataclasses.dataclass
class CommunicationOptions:
    """The size of a bucket of fused tensors, and how long a worker may keep the others waiting."""

    bytes_per_pack: int = 0
    timeout_seconds: float | None = None
    implementation: CommunicationImplementation = CommunicationImplementation.AUTO

    def __post_init__(self) -> None:
        if self.bytes_per_pack < 0:
            raise ValueError(f"`bytes_per_pack` must not be negative, but is {self.bytes_per_pack}.")
        if not isinstance(self.implementation, CommunicationImplementation):
            raise ValueError(
                f"`implementation` must be a CommunicationImplementation, not {self.implementation!r}."
            )


class CrossDeviceOps:
    """A way to add up tensors on several devices. Replicas share memory here, so all ways are the same."""


class ReductionToOneDevice(CrossDeviceOps):
    """Adds on one device, with `accumulation_fn` in place of `tf.add_n` if it is given."""

    def __init__(self, reduce_to_device: str | None = None, accumulation_fn: Any = None) -> None:
        self.reduce_to_device, self.accumulation_fn = reduce_to_device, accumulation_fn


class _Packing(CrossDeviceOps):
    def __init__(self, num_packs: int = 1) -> None:
        if num_packs < 0:
            raise ValueError(f"`num_packs` must not be negative, but is {num_packs}.")


class HierarchicalCopyAllReduce(_Packing):
    """A hint for GPUs."""


class NcclAllReduce(_Packing):
    """A hint for GPUs."""
