"""`tf.io.parse_example` and its relatives."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor, from_array, to_array
from headrace.core.dtypes import DType, as_dtype
from headrace.core.shape import TensorShape
from headrace.core.tensor import Tensor
from headrace.ops import shapes
from headrace.ops.ragged.tensor import RaggedTensor
from headrace.ops.sparse.tensor import SparseTensor
from headrace.text.example_ops import ParseExampleV2, ParseSequenceExampleV2
from headrace.text.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    RaggedFeature,
    SparseFeature,
    VarLenFeature,
    build_ragged,
    build_sparse,
    index_keys,
)
from headrace.text.kernels import encoded, objects

Features = Mapping[str, Any]
_EXAMPLE_KINDS = FixedLenFeature, FixedLenSequenceFeature, VarLenFeature, SparseFeature, RaggedFeature
_CONTEXT_KINDS = FixedLenFeature, VarLenFeature, RaggedFeature
_LIST_KINDS = FixedLenSequenceFeature, VarLenFeature, RaggedFeature


def _strings(values: Any) -> Tensor:
    return from_array(objects(map(encoded, values)), dtypes.string)


def _take(outputs: Iterator[Tensor], count: int) -> list[Tensor]:
    return [next(outputs) for _ in range(count)]


class _Request:
    """The lists that must be read for some features, in the three forms that the ops give."""

    def __init__(self, features: Features | None, kinds: tuple[type, ...]) -> None:
        self.features = dict(sorted((features or {}).items()))
        self.sparse: dict[str, DType] = {}
        self.dense: dict[str, Any] = {}
        self.ragged: dict[str, tuple[DType, DType]] = {}
        for name, feature in self.features.items():
            if not isinstance(feature, kinds):
                allowed = ", ".join(kind.__name__ for kind in kinds)
                raise ValueError(f"The feature {name!r} must be one of {allowed}, not {feature!r}.")
            self._add(name, feature)

    def _add(self, name: str, feature: Any) -> None:
        if feature.dtype is None:
            raise ValueError(f"The feature {name!r} needs a dtype.")
        dtype = as_dtype(feature.dtype)
        if isinstance(feature, VarLenFeature):
            _ask(self.sparse, name, dtype)
        elif isinstance(feature, SparseFeature):
            _ask(self.sparse, feature.value_key, dtype)
            for key in index_keys(feature):
                _ask(self.sparse, key, dtypes.int64)
        elif isinstance(feature, RaggedFeature):
            _ask(self.ragged, feature.value_key or name, (dtype, feature.row_splits_dtype))
            for partition in feature.partitions:
                if hasattr(partition, "key"):
                    _ask(self.ragged, partition.key, (dtypes.int64, feature.row_splits_dtype))
        elif not (shape := TensorShape(feature.shape)).is_fully_defined():
            raise ValueError(
                f"The shape of the feature {name!r} must be fully known, but is {shape}. For any number of "
                "values, use FixedLenSequenceFeature, VarLenFeature or RaggedFeature."
            )
        else:
            self.dense[name] = feature._replace(shape=shape._dims, dtype=dtype)

    def keys(self) -> list[Tensor]:
        return [_strings(self.sparse), _strings(self.dense), _strings(self.ragged)]

    def types(self, prefix: str) -> dict[str, Any]:
        return {
            f"{prefix}sparse_types": tuple(self.sparse.values()),
            f"{prefix}ragged_value_types": tuple(types[0] for types in self.ragged.values()),
            f"{prefix}ragged_split_types": tuple(types[1] for types in self.ragged.values()),
        }

    def shapes(self) -> tuple[Any, ...]:
        return tuple(feature.shape for feature in self.dense.values())

    def defaults(self) -> list[Tensor]:
        return [_default(name, feature) for name, feature in self.dense.items()]

    def read(
        self, outputs: Iterator[Tensor], serialized: Tensor, of_steps: bool = False
    ) -> tuple[dict[str, Any], ...]:
        """The features from the next of an op's outputs, and the lengths of dense feature lists."""
        sparse_parts = [_take(outputs, len(self.sparse)) for _ in range(3)]
        sparse = dict(zip(self.sparse, map(SparseTensor, *sparse_parts)))
        results = dict(zip(self.dense, outputs))
        lengths = dict(zip(self.dense, outputs)) if of_steps else {}
        if self.ragged and serialized.ndim is None:
            raise ValueError("A RaggedFeature needs the rank of `serialized`. Give it with tf.ensure_shape.")
        ragged_parts = [_take(outputs, len(self.ragged)) for _ in range(2 + of_steps)]
        ragged = {
            key: RaggedTensor.from_nested_row_splits(
                values, splits[0 if serialized.ndim else 1 :], validate=False
            )
            for key, values, *splits in zip(self.ragged, *ragged_parts)
        }
        composites: dict[str, Any] = {}
        for name, feature in self.features.items():
            if isinstance(feature, VarLenFeature):
                composites[name] = sparse[name]
            elif isinstance(feature, SparseFeature):
                composites[name] = build_sparse(feature, sparse)
            elif isinstance(feature, RaggedFeature):
                composites[name] = build_ragged(name, feature, ragged)
        order = [name for name in (*self.sparse, *self.dense, *self.features) if name in self.features]
        return {name: (results if name in results else composites)[name] for name in order}, lengths


def _ask(wanted: dict[str, Any], key: str, types: Any) -> None:
    if wanted.setdefault(key, types) != types:
        raise ValueError(f"The feature {key!r} is asked for both as {wanted[key]} and as {types}.")


def _default(name: str, feature: Any) -> Tensor:
    """What stands for a missing feature (nothing, if it is required), or what pads a sequence."""
    value, dtype = feature.default_value, feature.dtype
    shape = feature.shape
    if isinstance(feature, FixedLenSequenceFeature):
        if not feature.allow_missing:
            raise ValueError(f"In an Example, the FixedLenSequenceFeature {name!r} needs allow_missing=True.")
        shape = ()
        value = (b"" if dtype is dtypes.string else 0) if value is None else value
    if value is None:
        return from_array(np.empty(0, dtype.numpy), dtype)
    if hasattr(value, "__tf_tensor__"):
        return convert_to_tensor(value, dtype)
    array, _ = to_array(value, dtype, read_tensors=True)
    if array.size == math.prod(shape):
        return from_array(array.reshape(shape), dtype)
    return shapes.reshape(from_array(array, dtype), shape)  # fails, with the class that TensorFlow raises


def _names(names: Any) -> Any:
    return _strings([]) if names is None else names


def _one_record(serialized: Any) -> Tensor:
    serialized = convert_to_tensor(serialized)
    if serialized.ndim:
        raise ValueError(
            f"One record is needed, not the shape {serialized.shape}. For a batch, use parse_example."
        )
    return serialized if serialized.ndim == 0 else shapes.ensure_shape(serialized, [])


def parse_example(
    serialized: Any, features: Features, example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    """The `features` of a vector of serialized Examples, or of one."""
    if not features:
        raise ValueError("`features` must name at least one feature.")
    serialized, request = convert_to_tensor(serialized), _Request(features, _EXAMPLE_KINDS)
    dense_shapes = tuple(
        (None, *feature.shape) if isinstance(feature, FixedLenSequenceFeature) else feature.shape
        for feature in request.dense.values()
    )
    inputs = serialized, _names(example_names), *request.keys(), *request.defaults()
    outputs = ParseExampleV2(
        *inputs, num_sparse=len(request.sparse), dense_shapes=dense_shapes, name=name, **request.types("")
    )
    return request.read(iter(outputs), serialized)[0]


def parse_single_example(
    serialized: Any, features: Features, example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    """The `features` of one serialized Example."""
    return parse_example(_one_record(serialized), features, example_names, name)


def parse_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_names: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], ...]:
    """The context of serialized SequenceExamples, their feature lists, and the dense lists' lengths."""
    if not context_features and not sequence_features:
        raise ValueError("Name at least one feature in `context_features` or `sequence_features`.")
    serialized = convert_to_tensor(serialized)
    context, lists = _Request(context_features, _CONTEXT_KINDS), _Request(sequence_features, _LIST_KINDS)
    for key, feature in lists.dense.items():
        if feature.default_value is not None:
            raise ValueError(
                f"The feature list {key!r} cannot have a default_value: it is padded with zeros."
            )
    may_be_missing = np.array([feature.allow_missing for feature in lists.dense.values()], bool)
    outputs = ParseSequenceExampleV2(
        *(
            serialized,
            _names(example_names),
            *context.keys(),
            *lists.keys(),
            may_be_missing,
            *context.defaults(),
        ),
        Ncontext_sparse=len(context.sparse),
        Nfeature_list_sparse=len(lists.sparse),
        Nfeature_list_dense=len(lists.dense),
        context_dense_shapes=context.shapes(),
        feature_list_dense_shapes=lists.shapes(),
        feature_list_dense_types=tuple(feature.dtype for feature in lists.dense.values()),
        name=name,
        **context.types("context_"),
        **lists.types("feature_list_"),
    )
    remaining = iter(outputs)
    return context.read(remaining, serialized)[0], *lists.read(remaining, serialized, of_steps=True)


def parse_single_sequence_example(
    serialized: Any,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], ...]:
    """The context and the feature lists of one serialized SequenceExample."""
    return parse_sequence_example(
        _one_record(serialized), context_features, sequence_features, example_name, name
    )[:2]
