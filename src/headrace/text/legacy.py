"""The parsing and summary ops of TensorFlow 1's graphs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import constant
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Op
from headrace.core.signature import Argument, Signature
from headrace.core.tensor import Array, Tensor
from headrace.ops import joining
from headrace.text.event_files import parse_message
from headrace.text.example_ops import ParseExampleV2
from headrace.text.kernels import host_op
from headrace.wire import protos


class _UnevenSignature(Signature):
    """Its input lists differ in length, which only an attribute tells. So `ParseExampleV2` checks dtypes."""

    def spread(self, count: int) -> Sequence[Argument]:
        return [self.inputs[-1]] * count


class _ParseExample(Op):
    def output_types(self, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Any:
        sparse = attrs["sparse_types"]
        defaults = inputs[len(inputs) - len(attrs["dense_shapes"]) :]
        numbers = (dtypes.int64,) * len(sparse)
        return [numbers, sparse, numbers, tuple(tensor.dtype for tensor in defaults)]


_PARSE = """ParseExample(
    serialized: string, names: string, sparse_keys: string[], dense_keys: string[], dense_defaults: Tdense[]
) -> sparse_indices: int64[], sparse_values: sparse_types[], sparse_shapes: int64[], dense_values: Tdense[]"""
ParseExample = _ParseExample(
    _PARSE, attrs={"sparse_types": REQUIRED, "dense_shapes": REQUIRED}, differentiable=False
)
ParseExample.signature = _UnevenSignature(_PARSE, {})


@ParseExample.composite
def _parse_example(
    serialized: Tensor, names: Tensor, *rest: Tensor, sparse_types: Any, dense_shapes: Any
) -> Any:
    sparse, keys = len(sparse_types), len(sparse_types) + len(dense_shapes)
    groups = [rest[:sparse], rest[sparse:keys], ()]
    return ParseExampleV2(
        serialized,
        names,
        *(joining.stack(group) if group else constant([], dtypes.string) for group in groups),
        *rest[keys:],
        num_sparse=sparse,
        sparse_types=sparse_types,
        ragged_value_types=(),
        ragged_split_types=(),
        dense_shapes=dense_shapes,
    )


ScalarSummary = host_op("ScalarSummary(tags: string, values: T) -> summary: string", T=dtypes.REAL)
HistogramSummary = host_op("HistogramSummary(tag: string, values: T) -> summary: string", T=dtypes.REAL)
MergeSummary = host_op("MergeSummary(inputs: string[]) -> summary: string")


@ScalarSummary.shape
@HistogramSummary.shape
@MergeSummary.shape
def _summary_shape(*inputs: Tensor) -> tuple[()]:
    return ()


@ScalarSummary.kernel
def _scalars(tags: Array, values: Array) -> bytes:
    if tags.shape != values.shape:
        raise Invalid(
            f"there must be a value for each tag, but the shapes are {tags.shape} and {values.shape}."
        )
    listed = [{"tag": tag, "simple_value": float(value)} for tag, value in zip(tags.flat, values.flat)]
    return protos.Summary(value=listed).SerializeToString()


@functools.cache
def _bucket_limits() -> Array:
    """Each is a tenth further from zero than the last."""
    positive = np.cumprod([1e-12] + [1.1] * 800)
    positive = np.append(positive[positive < 1e20], np.finfo(np.float64).max)
    return np.concatenate([-positive[::-1], [0.0], positive])


@HistogramSummary.kernel
def _histogram(tag: Array, values: Array) -> bytes:
    flat, limits = values.astype(np.float64).ravel(), _bucket_limits()
    if not np.isfinite(flat).all():
        raise Invalid(f"the values for the histogram {tag.item().decode()!r} hold NaN or infinity.")
    counts = np.bincount(np.searchsorted(limits, flat, "right"), minlength=len(limits))
    kept = (counts > 0) | np.append(counts[1:] > 0, True)  # a run of empty buckets becomes its last
    histogram = {
        "min": flat.min(initial=limits[-1]),
        "max": flat.max(initial=limits[0]),
        "num": flat.size,
        "sum": flat.sum(),
        "sum_squares": flat @ flat,
        "bucket_limit": limits[kept].tolist(),
        "bucket": counts[kept].tolist(),
    }
    return protos.Summary(value=[{"tag": tag.item(), "histo": histogram}]).SerializeToString()


@MergeSummary.kernel
def _merge(*inputs: Array) -> bytes:
    merged = parse_message(protos.Summary, b"".join(each for array in inputs for each in array.flat))
    tags = [value.tag for value in merged.value if value.tag]
    if len(set(tags)) < len(tags):
        raise Invalid(f"a tag occurs twice among {tags}.")
    return merged.SerializeToString()
