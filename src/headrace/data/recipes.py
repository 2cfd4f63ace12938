"""Transformations that are made of other ones."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from headrace.core import dtypes, nest
from headrace.core.convert import convert_to_tensor
from headrace.core.shape import TensorShape
from headrace.core.tensor import Tensor
from headrace.data import arguments, nested, sources, staging, structure
from headrace.data.dataset import Callback, DatasetV2, derive, require_datasets
from headrace.ops import (
    arithmetic,
    assertions,
    casts,
    comparison,
    creation,
    gather,
    joining,
    random,
    reductions,
    unary,
)

_PRIOR_COUNT = 10  # of each class, before any has been seen


def counter(start: Any, step: Any, dtype: Any) -> DatasetV2:
    """See `Dataset.counter`."""
    start, step = convert_to_tensor(start, dtype), convert_to_tensor(step, dtype)
    numbers = DatasetV2.range(sources.LARGEST)
    if not start.dtype.is_integer:  # each sum is rounded
        return numbers.scan(start, lambda total, _: (total + step, total))
    return numbers.map(lambda number: start + casts.cast(number, dtype) * step)


def choose(datasets: Any, choices: Any, stop_on_empty: Any) -> DatasetV2:
    """See `Dataset.choose_from_datasets`."""
    datasets = list(datasets)
    if not datasets:
        raise ValueError("`datasets` must hold at least one dataset.")
    require_datasets([*datasets, choices], "Each of `datasets` and `choice_dataset`")
    if not staging.INT64.is_compatible_with(choices.element_spec):
        raise TypeError(f"`choice_dataset` must hold int64 scalars, not {choices.element_spec}.")
    spec = structure.common_spec([dataset.element_spec for dataset in datasets], "The elements of `datasets`")
    return derive(spec, nested.choose, choices, bool(stop_on_empty), *datasets)


def sample(datasets: Any, weights: Any, seed: Any, stop_on_empty: Any, rerandomize: Any) -> DatasetV2:
    """See `Dataset.sample_from_datasets`."""
    datasets = list(datasets)
    if not datasets:
        raise ValueError("`datasets` must hold at least one dataset.")
    if not isinstance(weights, DatasetV2):
        given = [1.0] * len(datasets) if weights is None else weights
        chances = convert_to_tensor(given)
        if not chances.shape.is_compatible_with([len(datasets)]):
            raise ValueError(f"`weights` has shape {chances.shape}, but there are {len(datasets)} datasets.")
        if chances.dtype not in (dtypes.float32, dtypes.float64):
            raise TypeError(f"`weights` must be float32 or float64, not {chances.dtype.name}.")
        if not isinstance(given, Tensor):  # a dataset that is never drawn would never run out
            drawn = [number for number, weight in enumerate(given) if weight > 0] or [0]
            datasets, chances = [datasets[number] for number in drawn], gather.gather(chances, drawn)
        if len(datasets) == 1:
            return datasets[0]
        weights = DatasetV2.from_tensors(chances).repeat()

    def draw(chances: Tensor, seeds: Tensor) -> Tensor:
        return random.stateless_categorical(unary.log(chances)[None], 1, seeds)[0, 0]

    choices = DatasetV2.zip(weights, DatasetV2.random(seed, rerandomize).batch(2)).map(draw)
    return choose(datasets, choices, stop_on_empty)


def bucket(
    dataset: DatasetV2,
    length_of: Callback,
    boundaries: Any,
    batch_sizes: Any,
    padded_shapes: Any,
    padding_values: Any,
    to_boundary: bool,
    no_padding: bool,
    drop_remainder: Any,
) -> DatasetV2:
    """See `Dataset.bucket_by_sequence_length`."""
    if len(batch_sizes) != len(boundaries) + 1:
        raise ValueError(
            f"{len(boundaries)} boundaries make {len(boundaries) + 1} buckets, but `bucket_batch_sizes` has "
            f"{len(batch_sizes)} sizes."
        )
    if any(a > b for a, b in itertools.pairwise(boundaries)):
        raise ValueError(f"`bucket_boundaries` must be in rising order, but is {boundaries}.")
    limits, sizes = np.array(boundaries, np.int64), np.array(batch_sizes, np.int64)
    spec, length = dataset.element_spec, arguments.converted(length_of)

    def bucket_of(*element: Any) -> Tensor:
        return reductions.reduce_sum(
            casts.cast(casts.cast(length(*element), dtypes.int64) >= limits, dtypes.int64)
        )

    def size_of(number: Tensor) -> Tensor:
        return gather.gather(sizes, number)

    def shapes_up_to(number: Tensor) -> Any:
        problem = f"With pad_to_bucket_boundary, every length must be less than {max(boundaries)}."
        assertions.Assert(number < len(limits), [problem])
        longest = gather.gather(limits, number) - 1
        shapes = [leaf.shape for leaf in nest.flatten(spec)]
        if padded_shapes is not None:
            shapes = structure.leaves_like(spec, padded_shapes, "`padded_shapes`")
        filled = [[longest if size is None else size for size in TensorShape(shape)] for shape in shapes]
        return nest.pack_sequence_as(spec, filled)

    def batched(number: Tensor, window: DatasetV2) -> DatasetV2:
        if no_padding:
            return window.batch(size_of(number), drop_remainder)
        shapes = shapes_up_to(number) if to_boundary else padded_shapes
        return window.padded_batch(size_of(number), shapes, padding_values, drop_remainder)

    return dataset.group_by_window(bucket_of, batched, window_size_func=size_of)


def rejection_resample(
    dataset: DatasetV2, class_func: Callback, target_dist: Any, initial_dist: Any, seed: Any
) -> DatasetV2:
    """Mixes the original elements with a selection that makes up for their rarer classes."""
    target, class_of = casts.cast(target_dist, dtypes.float32), arguments.converted(class_func)
    is_spread = type(dataset.element_spec) is tuple
    labelled = dataset.map(lambda *parts: (class_of(*parts), parts if is_spread else parts[0]))

    def estimate(counts: Tensor, pair: Any) -> tuple[Tensor, Tensor]:
        counts += casts.cast(
            comparison.equal(creation.range(len(target), dtype=pair[0].dtype), pair[0]), counts.dtype
        )
        return counts, casts.cast(counts / reductions.reduce_sum(counts), dtypes.float32)

    if initial_dist is None:
        found = labelled.scan(creation.zeros_like(target, dtypes.int64) + _PRIOR_COUNT, estimate)
    else:
        found = DatasetV2.from_tensors(casts.cast(initial_dist, dtypes.float32)).repeat()
    ratios = found.map(lambda initial: target / (initial + np.finfo(np.float32).tiny))

    def is_kept(ratio: Tensor, pair: Any) -> Tensor:
        least, most = reductions.reduce_min(ratio), reductions.reduce_max(ratio)
        chance = arithmetic.divide_no_nan(gather.gather(ratio, pair[0]) - least, most - least)
        return comparison.logical_or(random.uniform([], seed=seed) < chance, comparison.equal(most, least))

    def mixture(ratio: Tensor) -> Tensor:
        original = arithmetic.minimum(reductions.reduce_min(ratio), 1.0)
        return joining.stack([original, 1 - original])

    selection = DatasetV2.zip(ratios, labelled).filter(is_kept).map(lambda ratio, pair: pair)
    return sample([labelled, selection], ratios.map(mixture), seed, True, None)
