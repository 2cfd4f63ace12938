"""What placement, `tf.config` and DLPack ask of the GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from headrace.compiler.cuda import card
from headrace.compiler.cuda.executable import GpuExecutable
from headrace.compiler.cuda.values import GpuTensor, held
from headrace.core import storage
from headrace.core.config import tensor_float_32_execution_enabled
from headrace.core.context import override, settings
from headrace.core.graph import Graph
from headrace.core.op import Op
from headrace.core.tensor import Tensor
from headrace.gpu import dlpack, eager
from headrace.ops.control_flow import PartitionedCall, derived


class Gpu:
    """The one GPU of this process."""

    capsule_of, from_dlpack = staticmethod(dlpack.capsule_of), staticmethod(dlpack.from_dlpack)

    def execute(self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor] | None:
        """An op's outputs, or None if the host should compute them."""
        if op is not PartitionedCall:
            return eager.run(op, inputs, attrs)
        with override(placed=True):
            outputs = _executable(attrs["f"])(inputs)
        return [
            each if type(each) is GpuTensor or each.dtype.numpy.hasobject else held(each._storage, each.dtype)
            for each in outputs
        ]

    def holds(self, tensor: Tensor) -> bool:
        """Whether reading a tensor on the host would take a copy."""
        return type(tensor) is GpuTensor

    def details(self) -> dict[str, Any]:
        return {"device_name": card.facts().name, "compute_capability": card.facts().capability}

    def limit_memory(self, megabytes: float | None) -> None:
        card.pool.limit = math.inf if megabytes is None else megabytes * 2**20

    def memory_info(self, resets_peak: bool = False) -> dict[str, int]:
        with storage.lock:
            if card.is_in_use():
                card.card()
                card.pool.tidy()
            if resets_peak:
                card.pool.peak = card.pool.used
            return {"current": card.pool.used, "peak": card.pool.peak}


def _executable(graph: Graph) -> GpuExecutable:
    key = GpuExecutable, tensor_float_32_execution_enabled()  # plans have it built in
    return derived(graph, key, lambda: GpuExecutable(settings.transform_graph(graph)))
