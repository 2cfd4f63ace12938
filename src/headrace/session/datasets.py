"""The dataset ops of imported graphs, made with `tf.data`. Elements are flat tuples, as in the file."""

from __future__ import annotations

from typing import Any

from headrace.core import nest
from headrace.core.spec import TensorSpec
from headrace.core.tensor import Tensor
from headrace.data import batching, files, shuffling, structure
from headrace.data.dataset import DatasetV2
from headrace.data.staging import Scalar
from headrace.saving.graphs import attributes
from headrace.saving.graphs.importing import Library
from headrace.saving.sandbox import PermittedPath


def _dataset(variant: Tensor, spec: Any) -> DatasetV2:
    dataset = DatasetV2(variant)
    dataset._element_spec = spec
    return dataset


def add_dataset(library: Library, node: Any, inputs: list[Tensor], name: str | None) -> list[Tensor]:
    """Add the stage that a `NodeDef` describes to the current graph."""
    attrs = {key: attributes.from_proto(value) for key, value in node.attr.items() if key[0] != "_"}
    return [_stage(library, node.op, inputs, attrs)._variant_tensor]


def _stage(library: Library, op: str, inputs: list[Tensor], attrs: dict[str, Any]) -> Any:
    types = attrs.get("output_types") or attrs.get("Toutput_types", ())
    spec = tuple(map(TensorSpec, attrs.get("output_shapes", ()), types))
    first, *rest = inputs
    match op:
        case "TensorDataset":
            return DatasetV2.from_tensors(tuple(inputs))
        case "TensorSliceDataset":
            return DatasetV2.from_tensor_slices(tuple(inputs))
        case "RangeDataset":
            return DatasetV2.range(*inputs, output_type=spec[0].dtype)
        case "TFRecordDataset" | "TextLineDataset":
            return getattr(files, op)(PermittedPath(first, sandbox=library.sandbox), rest[0])
        case "RepeatDataset":
            return _dataset(first, spec).repeat(rest[0])
        case "PrefetchDataset":
            return _dataset(first, spec).prefetch(rest[0])
        case "ShuffleDataset":
            numbers = [Scalar(*each) for each in zip(rest, ("buffer_size", "seed", "seed2"))]
            varies = attrs.get("reshuffle_each_iteration", True)
            return _dataset(first, spec)._then(
                shuffling.shuffle, *numbers, varies, structure.is_uniform(spec)
            )
        case "BatchDatasetV2":
            return _dataset(first, batching.unbatch_spec(spec)).batch(rest[0], rest[1])
        case "PaddedBatchDatasetV2":
            rows = tuple(TensorSpec([None] * (len(each.shape) - 1), each.dtype) for each in spec)
            size, *padding, drops = rest
            shapes, values = tuple(padding[: len(spec)]), tuple(padding[len(spec) :])
            return _dataset(first, rows).padded_batch(size, shapes, values, drops)
        case "MapDataset" | "ParallelMapDataset" | "ParallelMapDatasetV2" | "FlatMapDataset":
            return _with_function(library, op, first, rest[: len(attrs["Targuments"])], attrs["f"].name, spec)
    return _dataset(first, spec)  # the others only ask for optimizations


def _with_function(
    library: Library, op: str, source: Tensor, captured: list[Tensor], name: str, spec: Any
) -> Any:
    declared = library.definition(name).signature.input_arg
    taken = tuple(TensorSpec(None, attributes.read_dtype(each.type)) for each in declared)

    def function(*element: Any) -> Any:
        results = library.inline(name, [*nest.flatten(element), *captured])
        return _dataset(results[0], spec) if op == "FlatMapDataset" else tuple(results)

    dataset = _dataset(source, taken[: len(taken) - len(captured)])
    return dataset.flat_map(function) if op == "FlatMapDataset" else dataset.map(function)
