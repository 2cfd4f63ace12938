"""Lowers TensorFlow 1's tensor arrays to tensor lists: the `flow` that orders their ops carries the list."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core.graph import Const, Node
from headrace.core.tensor import Tensor
from headrace.ops import lists
from headrace.ops.legacy import arrays, dataflow
from headrace.session.structure import Structure

OPS = (
    arrays.TensorArrayV3,
    arrays.TensorArrayReadV3,
    arrays.TensorArrayWriteV3,
    arrays.TensorArrayGatherV3,
    arrays.TensorArrayScatterV3,
    arrays.TensorArrayConcatV3,
    arrays.TensorArraySizeV3,
)


def lowering_for(structure: Structure) -> Lists | None:
    """None if the arrays must stay resources: gradients share them, and add up in place."""
    uses: dict[Node, list[Node]] = {}
    for node in structure.nodes:
        if node.type.startswith("TensorArray") and node.op is not arrays.TensorArrayV3:
            if node.op not in OPS or _origin(node).op is not arrays.TensorArrayV3:
                return None
            uses.setdefault(_origin(node), []).append(node)
    return Lists(uses)


def _origin(node: Node) -> Node:
    """The node that made the array which `node` uses."""
    source = node.inputs[0].op
    while source.op in (*dataflow.ENTERS, *dataflow.SWITCHES) or source.type == "Identity":
        source = source.inputs[0].op
    return source


def _counts_to(indices: Any) -> Any:
    """`n`, if `indices` is `range(n)`."""
    if indices.op.type != "Range":
        return None
    start, limit, step = indices.op.inputs
    is_plain = all(t.op.op is Const and np.all(t.op.attrs["value"] == n) for t, n in ((start, 0), (step, 1)))
    return limit if is_plain else None


class Lists:
    """Knows the ops that use each array, so that whole arrays can be stacked and unstacked at once."""

    def __init__(self, uses: dict[Node, list[Node]]) -> None:
        self._uses = uses

    def apply(self, node: Node, inputs: Sequence[Any]) -> list[Any]:
        """The values of a node's outputs. A handle needs none."""
        array = node if node.op is arrays.TensorArrayV3 else _origin(node)
        shape, typed = (
            lists.encode_shape(array.attrs["element_shape"]),
            {"element_dtype": array.attrs["dtype"]},
        )
        flow: Tensor = inputs[-1]
        match node.op:
            case arrays.TensorArrayV3:
                return [None, lists.TensorListReserve(shape, inputs[0], **typed)]
            case arrays.TensorArrayReadV3:
                return [lists.TensorListGetItem(flow, inputs[1], shape, **typed)]
            case arrays.TensorArrayWriteV3:
                grows = array.attrs["dynamic_size"]
                return [lists.TensorListSetItem(flow, *inputs[1:3], resize_if_index_out_of_bounds=grows)]
            case arrays.TensorArrayScatterV3:
                others = [use for use in self._uses[array] if use.op is not arrays.TensorArrayReadV3]
                if others == [node] and _counts_to(node.inputs[1]) is not None:
                    return [lists.TensorListFromTensor(inputs[2], shape)]
                return [lists.TensorListScatterIntoExistingList(flow, inputs[2], inputs[1])]
            case arrays.TensorArrayGatherV3:
                count = _counts_to(node.inputs[1])
                is_size = count is not None and count.op.op is arrays.TensorArraySizeV3
                if is_size and count.op.inputs[-1] is node.inputs[-1]:
                    return [lists.TensorListStack(flow, shape, **typed)]
                return [lists.TensorListGather(flow, inputs[1], shape, **typed)]
            case arrays.TensorArrayConcatV3:
                return lists.TensorListConcat(flow, **typed)
        return [lists.TensorListLength(flow)]
