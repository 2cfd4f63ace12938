"""The ops that turn serialized Examples and SequenceExamples into dense, sparse and ragged parts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.dtypes import DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Op
from headrace.core.shape import Shape, is_static
from headrace.core.tensor import Array, Tensor
from headrace.loops import native
from headrace.text import example_scanner
from headrace.text.kernels import items, objects, places, shown, splits_of
from headrace.transforms.batching import RULES
from headrace.transforms.rows import Rows, Unbatchable

LISTS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}


class _ParsingOp(Op):
    """An op whose lists of int64 outputs have lengths that attributes give."""

    def __init__(self, signature: str, attrs: dict[str, Any], lengths: dict[str, str]) -> None:
        super().__init__(signature, attrs=attrs, differentiable=False)
        self._lengths = [lengths.get(argument.name) for argument in self.signature.outputs]

    def output_types(self, inputs: Sequence[Tensor], attrs: dict[str, Any]) -> Any:
        types = super().output_types(inputs, attrs)
        return [(each,) * attrs[length] if length else each for each, length in zip(types, self._lengths)]


ParseExampleV2 = _ParsingOp(
    """ParseExampleV2(
        serialized: string, names: string, sparse_keys: string, dense_keys: string, ragged_keys: string,
        dense_defaults: Tdense[]
    ) -> sparse_indices: int64[], sparse_values: sparse_types[], sparse_shapes: int64[],
        dense_values: Tdense[], ragged_values: ragged_value_types[],
        ragged_row_splits: ragged_split_types[]""",
    dict.fromkeys(
        ["num_sparse", "sparse_types", "ragged_value_types", "ragged_split_types", "dense_shapes"], REQUIRED
    ),
    {"sparse_indices": "num_sparse", "sparse_shapes": "num_sparse"},
)
ParseSequenceExampleV2 = _ParsingOp(
    """ParseSequenceExampleV2(
        serialized: string, debug_name: string,
        context_sparse_keys: string, context_dense_keys: string, context_ragged_keys: string,
        feature_list_sparse_keys: string, feature_list_dense_keys: string, feature_list_ragged_keys: string,
        feature_list_dense_missing_assumed_empty: bool, context_dense_defaults: Tcontext_dense[]
    ) -> context_sparse_indices: int64[], context_sparse_values: context_sparse_types[],
        context_sparse_shapes: int64[], context_dense_values: Tcontext_dense[],
        context_ragged_values: context_ragged_value_types[],
        context_ragged_row_splits: context_ragged_split_types[],
        feature_list_sparse_indices: int64[], feature_list_sparse_values: feature_list_sparse_types[],
        feature_list_sparse_shapes: int64[], feature_list_dense_values: feature_list_dense_types[],
        feature_list_dense_lengths: int64[], feature_list_ragged_values: feature_list_ragged_value_types[],
        feature_list_ragged_outer_splits: feature_list_ragged_split_types[],
        feature_list_ragged_inner_splits: feature_list_ragged_split_types[]""",
    {
        "Ncontext_sparse": 0,
        "context_sparse_types": (),
        "context_ragged_value_types": (),
        "context_ragged_split_types": (),
        "context_dense_shapes": (),
        "Nfeature_list_sparse": 0,
        "Nfeature_list_dense": 0,
        "feature_list_dense_types": (),
        "feature_list_sparse_types": (),
        "feature_list_ragged_value_types": (),
        "feature_list_ragged_split_types": (),
        "feature_list_dense_shapes": (),
    },
    {
        "context_sparse_indices": "Ncontext_sparse",
        "context_sparse_shapes": "Ncontext_sparse",
        "feature_list_sparse_indices": "Nfeature_list_sparse",
        "feature_list_sparse_shapes": "Nfeature_list_sparse",
        "feature_list_dense_lengths": "Nfeature_list_dense",
    },
)


class Column(NamedTuple):
    """One feature in many records."""

    key: bytes
    values: Array
    counts: Array  # for each record; -1 where the feature is missing

    @property
    def lengths(self) -> Array:
        return np.maximum(self.counts, 0)


class _Batch:
    """Serialized messages. A scalar is treated as a batch of one, whose axis the results lack."""

    def __init__(self, serialized: Array, names: Array, message: str) -> None:
        self.records, self.names, self.is_scalar = items(serialized), items(names), not serialized.ndim
        self._message = message
        self._parsed: list[Any] | None = None
        if self.names and len(self.names) != len(self.records):
            raise Invalid(f"there are {len(self.names)} names for {len(self.records)} examples.")

    def describe(self, row: Any) -> str:
        return f"example {shown(self.names[row])}" if self.names else f"example {row}"

    @property
    def parsed(self) -> list[Any]:
        if self._parsed is None:
            from google.protobuf.message import DecodeError

            from headrace.wire import protos

            parse, self._parsed = getattr(protos, self._message).FromString, []
            try:
                self._parsed.extend(map(parse, self.records))
            except DecodeError:
                row = len(self._parsed)
                raise Invalid(
                    f"Could not parse {self.describe(row)} as {self._message}: {self.records[row][:60]!r}"
                ) from None
        return self._parsed

    def columns(self, keys: list[bytes], types: list[DType]) -> list[Column]:
        """Features of Examples, or of the context of SequenceExamples."""
        wanted = dict(zip(keys, types, strict=True))
        is_example = self._message == "Example"
        may_scan = len(self.records) >= native.FEWEST_RECORDS and list(map(wanted.get, keys)) == types
        if is_example and may_scan and (scanned := example_scanner.scan(self.records, wanted)):
            by_key = dict(zip(wanted, scanned))
            return [Column(key, *by_key[key]) for key in keys]
        maps = [(each.features if is_example else each.context).feature for each in self.parsed]
        return [
            _column(key, dtype, [features.get(name) for features in maps])
            for key, name, dtype in zip(keys, map(bytes.decode, keys), types)
        ]

    def steps(self, key: bytes, dtype: DType) -> tuple[Column, Array]:
        """A feature list as a column with a row for each step, and each record's count of steps or -1."""
        lists = [each.feature_lists.feature_list.get(key.decode()) for each in self.parsed]
        counts = np.array([-1 if each is None else len(each.feature) for each in lists], np.int64)
        return _column(
            key, dtype, [step for each in lists if each is not None for step in each.feature]
        ), counts

    def unbatched(self, array: Array) -> Array:
        return array[0, ...] if self.is_scalar else array

    def sparse(self, values: Array, indices: list[Array], extents: list[Any]) -> tuple[Array, Array, Array]:
        """A sparse tensor's parts. `extents` lacks the batch axis."""
        shape = [len(self.records), *extents]
        return np.stack(indices[self.is_scalar :], 1), values, np.array(shape[self.is_scalar :], np.int64)


def _column(key: bytes, dtype: DType, features: list[Any]) -> Column:
    wanted, lists, counts = LISTS[dtype], [], []
    for feature in features:
        kind = None if feature is None else feature.WhichOneof("kind")
        if kind == wanted:
            lists.append(getattr(feature, kind).value)
        elif kind is not None:
            held = next(each for each in LISTS if LISTS[each] == kind)
            raise Invalid(
                f"Data types don't match: the feature {shown(key)} holds {held.name}, not {dtype.name}."
            )
        counts.append(-1 if kind is None else len(lists[-1]))
    if dtype is dtypes.string:
        values = objects(chain.from_iterable(lists))
    else:
        arrays = [np.array(each, dtype.numpy) for each in lists or [[]]]
        values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    return Column(key, values, np.array(counts, np.int64))


def _padded(values: Array, lengths: Array, shape: Sequence[int], padding: Any) -> Array:
    """Rows that have `lengths` elements of `shape`, filled up to the longest."""
    longest = int(lengths.max(initial=0))
    dense = np.empty((len(lengths), longest, *shape), values.dtype)
    dense[...] = padding
    dense[np.arange(longest) < lengths[:, None]] = values.reshape(int(lengths.sum()), *shape)
    return dense


def _dense(batch: _Batch, column: Column, shape: Any, default: Array) -> Array:
    key, values, counts = column
    if shape and shape[0] is None:
        lengths, remainders = np.divmod(column.lengths, max(math.prod(shape[1:]), 1))
        if remainders.any():
            row = remainders.argmax()
            raise Invalid(
                f"the feature {shown(key)} has {counts[row]} values in {batch.describe(row)}, "
                f"which is not a whole number of steps of shape {list(shape[1:])}."
            )
        return _padded(values, lengths, shape[1:], default.reshape(()))
    present = counts == math.prod(shape)
    if np.count_nonzero(present) == len(counts):
        return values.reshape(len(counts), *shape)
    if (wrong := ~present & (counts >= 0)).any():
        row = wrong.argmax()
        raise Invalid(
            f"Can't parse serialized Example: the feature {shown(key)} has {counts[row]} values in "
            f"{batch.describe(row)}, but its shape is {list(shape)}. Fix the shape, or use a VarLenFeature."
        )
    if not default.size:
        raise Invalid(
            f"Feature: {key.decode()} is required but could not be found in "
            f"{batch.describe(present.argmin())}. Check its spelling, or give it a default_value."
        )
    dense = np.empty((len(counts), *shape), values.dtype)
    dense[...] = default
    dense[present] = values.reshape(-1, *shape)
    return dense


def _sparse(batch: _Batch, column: Column) -> tuple[Array, Array, Array]:
    values = column.values
    if batch.is_scalar:  # datasets come here for each record, so keep it short
        return np.arange(len(values))[:, None], values, np.array(values.shape)
    return batch.sparse(values, list(places(column.lengths)), [column.counts.max(initial=0)])


def _by_part(parts: Sequence[Sequence[Any]]) -> list[Any]:
    """All features' first parts, then their second parts, and so on."""
    return list(chain.from_iterable(zip(*parts)))


def _context(
    batch: _Batch,
    keys: Sequence[Array],
    defaults: Sequence[Array],
    sparse_types: Sequence[DType],
    dense_shapes: Sequence[Shape],
    ragged_value_types: Sequence[DType],
) -> list[Array]:
    types = [*sparse_types, *(as_dtype(default.dtype) for default in defaults), *ragged_value_types]
    columns = iter(batch.columns([key for group in keys for key in items(group)], types))
    sparse = [_sparse(batch, column) for _, column in zip(sparse_types, columns)]
    dense = [
        batch.unbatched(_dense(batch, column, shape, default))
        for shape, default, column in zip(dense_shapes, defaults, columns)
    ]
    ragged = [(column.values, splits_of(column.lengths)) for column in columns]
    return _by_part(sparse) + dense + _by_part(ragged)


def _batch_shape(serialized: Tensor) -> Shape:
    if serialized._shape is not None and len(serialized._shape) > 1:
        raise Invalid(f"`serialized` must be a scalar or a vector, but has shape {serialized.shape}.")
    return serialized._shape


def _with_batch(batch: Shape, shape: Any) -> Shape:
    return None if batch is None else (*batch, *shape)


def _splits_shape(batch: Shape) -> Shape:
    return (batch[0] + 1,) if batch and batch[0] is not None else (None,)


def _sparse_shapes(batch: Shape, axes: int, count: int) -> list[Shape]:
    rank = None if batch is None else len(batch) + axes
    return _by_part([[(None, rank), (None,), (rank,)]] * count)


def _context_shapes(
    batch: Shape, defaults: Sequence[Tensor], sparse_types: Any, dense_shapes: Any, ragged_types: Any
) -> list[Shape]:
    _require_parsable([*sparse_types, *(default.dtype for default in defaults), *ragged_types])
    for default, shape in zip(defaults, dense_shapes, strict=True):
        given = default._shape
        if is_static(given) and is_static(shape) and 0 not in given and given != shape:
            raise Invalid(f"a feature of shape {list(shape)} has a default of shape {list(given)}.")
    dense = [_with_batch(batch, shape) for shape in dense_shapes]
    ragged = _by_part([[(None,), _splits_shape(batch)]] * len(ragged_types))
    return _sparse_shapes(batch, 1, len(sparse_types)) + dense + ragged


def _require_parsable(types: Sequence[DType]) -> None:
    for dtype in types:
        if dtype not in LISTS:
            raise Invalid(f"a feature is float32, int64 or string, not {dtype.name}. Parse it so, then cast.")


_LAYOUT = ("sparse_types", "dense_shapes", "ragged_value_types")


@ParseExampleV2.shape
def _example_shapes(serialized: Tensor, *inputs: Tensor, **attrs: Any) -> list[Shape]:
    return _context_shapes(_batch_shape(serialized), inputs[4:], *(attrs[name] for name in _LAYOUT))


@ParseExampleV2.kernel
def _example_kernel(serialized: Array, names: Array, *inputs: Array, **attrs: Any) -> list[Array]:
    batch = _Batch(serialized, names, "Example")
    return _context(batch, inputs[:3], inputs[3:], *(attrs[name] for name in _LAYOUT))


def _batch_examples(op: Op, size: Any, serialized: Rows, names: Rows, *others: Rows, **attrs: Any) -> Any:
    is_fixed = all(map(is_static, attrs["dense_shapes"])) and not attrs["num_sparse"]
    if serialized.rank or names.shared()._shape != (0,) or not is_fixed or attrs["ragged_value_types"]:
        raise Unbatchable
    return op(serialized.tensor, names.shared(), *(other.shared() for other in others), **attrs)


RULES[ParseExampleV2.name] = _batch_examples


@ParseSequenceExampleV2.shape
def _sequence_shapes(serialized: Tensor, *inputs: Tensor, **attrs: Any) -> list[Shape]:
    batch = _batch_shape(serialized)
    sparse, dense, ragged = (
        attrs[f"feature_list_{kind}_types"] for kind in ("sparse", "dense", "ragged_value")
    )
    _require_parsable([*sparse, *dense, *ragged])
    return [
        *_context_shapes(batch, inputs[8:], *(attrs[f"context_{name}"] for name in _LAYOUT)),
        *_sparse_shapes(batch, 2, len(sparse)),
        *(_with_batch(batch, (None, *shape)) for shape in attrs["feature_list_dense_shapes"]),
        *[batch] * len(dense),
        *_by_part([[(None,), _splits_shape(batch), (None,)]] * len(ragged)),
    ]


def _sparse_list(batch: _Batch, key: bytes, dtype: DType) -> tuple[Array, ...]:
    column, steps = batch.steps(key, dtype)
    records, times = places(np.maximum(steps, 0))
    step, position = places(column.lengths)
    extents = [steps.max(initial=0), column.counts.max(initial=0)]
    return batch.sparse(column.values, [records[step], times[step], position], extents)


def _dense_list(
    batch: _Batch, key: bytes, dtype: DType, shape: Any, may_be_missing: bool
) -> tuple[Array, ...]:
    column, steps = batch.steps(key, dtype)
    if not may_be_missing and (steps < 0).any():
        raise Invalid(
            f"the feature list {shown(key)} is required but could not be found in "
            f"{batch.describe(steps.argmin())}. Check its spelling, or pass allow_missing=True."
        )
    if (wrong := column.lengths != math.prod(shape)).any():
        count = column.lengths[wrong.argmax()]
        raise Invalid(
            f"a step of the feature list {shown(key)} has {count} values, but its shape is {list(shape)}."
        )
    lengths = np.maximum(steps, 0)
    dense = _padded(column.values, lengths, shape, b"" if dtype is dtypes.string else 0)
    return batch.unbatched(dense), batch.unbatched(lengths)


def _ragged_list(batch: _Batch, key: bytes, dtype: DType) -> tuple[Array, ...]:
    column, steps = batch.steps(key, dtype)
    return column.values, splits_of(np.maximum(steps, 0)), splits_of(column.lengths)


@ParseSequenceExampleV2.kernel
def _sequence_kernel(serialized: Array, names: Array, *inputs: Array, **attrs: Any) -> list[Array]:
    batch = _Batch(serialized, names, "SequenceExample")
    sparse_keys, dense_keys, ragged_keys, may_be_missing = map(items, inputs[3:7])
    dense = zip(
        dense_keys, attrs["feature_list_dense_types"], attrs["feature_list_dense_shapes"], may_be_missing
    )
    return [
        *_context(batch, inputs[:3], inputs[7:], *(attrs[f"context_{name}"] for name in _LAYOUT)),
        *_by_part(
            [_sparse_list(batch, *each) for each in zip(sparse_keys, attrs["feature_list_sparse_types"])]
        ),
        *_by_part([_dense_list(batch, *each) for each in dense]),
        *_by_part(
            [
                _ragged_list(batch, *each)
                for each in zip(ragged_keys, attrs["feature_list_ragged_value_types"])
            ]
        ),
    ]
