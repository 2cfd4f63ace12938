"""Non-max suppression: keep the best box, drop those that overlap it, and repeat."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Invalid
from headrace.core.op import Op
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import (
    arithmetic,
    casts,
    control_flow,
    creation,
    extents,
    gather,
    joining,
    machine_code,
    reductions,
    shapes,
)
from headrace.ops.comparison import SelectV2
from headrace.ops.image import layout

_FEW_SCORES = 256  # a stable sort of these takes less time than looking for ties
_TYPES = frozenset({dtypes.float16, dtypes.float32})
_INPUTS = "boxes: T, scores: T, max_output_size: int32"
_THRESHOLDS = "iou_threshold: T_threshold, score_threshold: T_threshold"
_PADDING = {"pad_to_max_output_size": False}


def _suppression(signature: str, attrs: dict[str, Any] | None = None, **allowed: Any) -> Op:
    return Op(signature, attrs=attrs, differentiable=False, **allowed)


NonMaxSuppressionV2 = _suppression(
    f"NonMaxSuppressionV2({_INPUTS}, iou_threshold: T_threshold) -> selected_indices: int32",
    T=_TYPES,
    T_threshold=_TYPES,
)
NonMaxSuppressionV3 = _suppression(
    f"NonMaxSuppressionV3({_INPUTS}, {_THRESHOLDS}) -> selected_indices: int32", T=_TYPES, T_threshold=_TYPES
)
NonMaxSuppressionV4 = _suppression(
    f"NonMaxSuppressionV4({_INPUTS}, {_THRESHOLDS}) -> selected_indices: int32, valid_outputs: int32",
    _PADDING,
    T=_TYPES,
    T_threshold=_TYPES,
)
NonMaxSuppressionV5 = _suppression(
    f"NonMaxSuppressionV5({_INPUTS}, iou_threshold: T, score_threshold: T, soft_nms_sigma: T) "
    "-> selected_indices: int32, selected_scores: T, valid_outputs: int32",
    _PADDING,
    T=_TYPES,
)
NonMaxSuppressionWithOverlaps = _suppression(
    "NonMaxSuppressionWithOverlaps(overlaps: float32, scores: float32, max_output_size: int32, "
    "overlap_threshold: float32, score_threshold: float32) -> selected_indices: int32"
)
CombinedNonMaxSuppression = _suppression(
    "CombinedNonMaxSuppression(boxes: float32, scores: float32, max_output_size_per_class: int32, "
    "max_total_size: int32, iou_threshold: float32, score_threshold: float32) "
    "-> nmsed_boxes: float32, nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32",
    {"pad_per_class": False, "clip_boxes": True},
)


def _loops() -> Any:
    return machine_code.loops("suppression")


def _overlaps_with(boxes: Array, best: Any) -> Array:
    """Intersection over union with one of the boxes, which are columns of top, left, bottom and right."""
    low, high = boxes[:2], boxes[2:]
    sides = np.maximum(np.minimum(high, high[:, best, None]) - np.maximum(low, low[:, best, None]), 0)
    shared, areas = sides[0] * sides[1], (high[0] - low[0]) * (high[1] - low[1])
    return np.fmax(shared / (areas[best] + areas - shared), 0)  # 0 for empty boxes


def _ranked(scores: Array, floor: Any) -> Array:
    """The indices of the scores above `floor`, best first, and among equals the earliest."""
    (above,) = (scores > floor).nonzero()
    keys = -scores[above]
    if len(keys) < _FEW_SCORES:
        return above[keys.argsort(kind="stable")]
    order = keys.argsort()
    has_ties = not np.diff(keys[order]).all() or np.isinf(keys).any()
    return above[keys.argsort(kind="stable") if has_ties else order]  # which is several times slower


def _soft(boxes: Array, scores: Array, limit: int, floor: Any, sigma: Any) -> tuple[list[int], list[float]]:
    """Overlapping boxes lose score instead of being dropped."""
    (candidates,) = (scores > floor).nonzero()
    corners = boxes[candidates].T.astype(np.float32, order="C")
    corners = np.concatenate([np.minimum(corners[:2], corners[2:]), np.maximum(corners[:2], corners[2:])])
    current, kept, kept_scores = scores[candidates].astype(np.float32), list[int](), list[float]()
    while len(candidates) and len(kept) < limit:
        best = current.argmax()
        kept.append(candidates[best])
        kept_scores.append(current[best])
        current *= np.exp(-0.5 / sigma * _overlaps_with(corners, best) ** 2)
        alive = current > floor
        alive[best] = False
        candidates, current, corners = candidates[alive], current[alive], corners.compress(alive, 1)
    return kept, kept_scores


def _check_limits(limit: Array, iou_threshold: Any = 0, sigma: Any = 0) -> None:
    if limit < 0 or sigma < 0:
        raise Invalid(f"`max_output_size` ({limit}) and `soft_nms_sigma` ({sigma}) cannot be negative.")
    if not 0 <= iou_threshold <= 1:
        raise Invalid(f"`iou_threshold` must be from 0 to 1, not {iou_threshold}.")


def _check_scalars(*limits: Tensor) -> None:
    for limit in limits:
        layout.fitted(limit, "each size and threshold")


@NonMaxSuppressionV5.shape
def _selection_shapes(
    boxes: Tensor, scores: Tensor, limit: Tensor, *thresholds: Tensor, pad_to_max_output_size: bool = False
) -> list[Shape]:
    count, _ = layout.fitted(boxes, "boxes", "boxes", 4)
    layout.fitted(scores, "scores", "boxes" if count is None else count)
    _check_scalars(limit, *thresholds)
    length = extents.known_scalar(limit, "max_output_size") if pad_to_max_output_size else None
    extents.check_sizes([length], "max_output_size")
    return [(length,), (length,), ()]


@NonMaxSuppressionV5.kernel
def _select(
    boxes: Array,
    scores: Array,
    limit: Array,
    threshold: Array,
    floor: Any = -math.inf,
    sigma: Any = 0,
    pad_to_max_output_size: bool = False,
) -> list[Any]:
    _check_limits(limit, threshold, sigma)
    if sigma > 0:
        kept, kept_scores = _soft(boxes, scores, int(limit), floor, sigma)
    else:
        kept = _loops().by_boxes(boxes, _ranked(scores, floor), int(limit), threshold).tolist()
        kept_scores = scores[kept].tolist()
    padding = [0] * (int(limit) - len(kept)) if pad_to_max_output_size else []
    return [kept + padding, kept_scores + padding, len(kept)]


def _offers(op: Op, outputs: int | slice) -> None:
    """Gives an earlier version of the op its rules: it has some of the latest one's outputs."""
    op.shape(lambda *inputs, **attrs: _selection_shapes(*inputs, **attrs)[outputs])
    op.kernel(lambda *inputs, **attrs: _select(*inputs, **attrs)[outputs])


_offers(NonMaxSuppressionV2, 0)
_offers(NonMaxSuppressionV3, 0)
_offers(NonMaxSuppressionV4, slice(0, None, 2))


@NonMaxSuppressionWithOverlaps.shape
def _given_overlaps_shape(overlaps: Tensor, scores: Tensor, *limits: Tensor) -> Shape:
    (count,) = layout.fitted(scores, "scores", "boxes")
    layout.fitted(overlaps, "overlaps", *["boxes" if count is None else count] * 2)
    _check_scalars(*limits)
    return (None,)


@NonMaxSuppressionWithOverlaps.kernel
def _select_by_overlaps(overlaps: Array, scores: Array, limit: Array, threshold: Array, floor: Array) -> Any:
    _check_limits(limit)
    return _loops().by_overlaps(overlaps, _ranked(scores, floor), int(limit), threshold)


def _room(total: Any, per_class: Any, classes: Any, pad_per_class: bool) -> Any:
    if not pad_per_class:
        return total
    return None if None in (total, per_class, classes) else min(total, per_class * classes)


@CombinedNonMaxSuppression.shape
def _combined_shapes(
    boxes: Tensor, scores: Tensor, *limits: Tensor, pad_per_class: bool, clip_boxes: bool
) -> list[Shape]:
    images, count, variants, _ = layout.fitted(boxes, "boxes", "batch", "boxes", "classes or 1", 4)
    leading = "batch" if images is None else images, "boxes" if count is None else count
    classes = layout.fitted(scores, "scores", *leading, "classes")[2]
    if classes is not None and variants not in (None, 1, classes):
        raise Invalid(
            f"axis 2 of `boxes` must have size 1 or {classes}, a box for each class, not {variants}."
        )
    _check_scalars(*limits)
    per_class, total = (extents.known_scalar(limit, "a size") for limit in limits[:2])
    if any(size is not None and size <= 0 for size in (per_class, total)):
        raise Invalid(f"the sizes per class and in total must be positive, not {per_class} and {total}.")
    room = _room(total, per_class, classes, pad_per_class)
    return [(images, room, 4), (images, room), (images, room), (images,)]


@CombinedNonMaxSuppression.kernel
def _combined(
    boxes: Array,
    scores: Array,
    per_class: Array,
    total: Array,
    threshold: Array,
    floor: Array,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Array]:
    _check_limits(per_class, threshold)
    images, _, classes = scores.shape
    room, is_shared = _room(int(total), int(per_class), classes, pad_per_class), boxes.shape[2] == 1
    best_boxes, (best_scores, labels) = np.zeros((images, room, 4)), np.zeros((2, images, room))
    counts = np.zeros(images, int)
    for image in range(images):
        corners, bar = np.ascontiguousarray(boxes[image]).reshape(-1, 4), floor
        found = np.zeros((2, 0), int)  # rows of boxes and of classes, best first
        for label in range(classes):
            stride, offset = (1, 0) if is_shared else (classes, label)
            candidates = _ranked(scores[image, :, label], bar) * stride + offset
            kept = _loops().by_boxes(corners, candidates, min(int(per_class), room), threshold) // stride
            found = np.concatenate([found, [kept, np.full_like(kept, label)]], 1)
            found = found[:, _ranked(scores[image, *found], floor)[:room]]
            if found.shape[1] == room:  # later classes need not look below the worst that has a place
                bar = scores[image, *found[:, -1]]
        counts[image] = count = found.shape[1]
        best_boxes[image, :count] = boxes[image, found[0], 0 if is_shared else found[1]]
        best_scores[image, :count], labels[image, :count] = scores[image, *found], found[1]
    return [best_boxes.clip(0, 1) if clip_boxes else best_boxes, best_scores, labels, counts]


def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Tensor:
    """The indices of the best boxes, best first. None overlaps a better one by over `iou_threshold`."""
    thresholds = (casts.cast(each, dtypes.float32) for each in (iou_threshold, score_threshold))
    return NonMaxSuppressionV3(
        convert_to_tensor(boxes, dtype_hint=dtypes.float32), scores, max_output_size, *thresholds, name=name
    )


def non_max_suppression_with_scores(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    soft_nms_sigma: Any = 0.0,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`non_max_suppression`, and the scores. With a positive sigma, overlap lowers a score instead."""
    limits = max_output_size, iou_threshold, score_threshold, soft_nms_sigma
    indices, kept_scores, _ = NonMaxSuppressionV5(
        convert_to_tensor(boxes, dtype_hint=dtypes.float32), scores, *limits, name=name
    )
    return indices, kept_scores


def non_max_suppression_overlaps(
    overlaps: Any,
    scores: Any,
    max_output_size: Any,
    overlap_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> Tensor:
    """`non_max_suppression` by a square matrix of overlaps."""
    return NonMaxSuppressionWithOverlaps(
        overlaps, scores, max_output_size, overlap_threshold, score_threshold, name=name
    )


class Detections(NamedTuple):
    """Each image's best boxes, padded with zeros after `valid_detections` of them."""

    nmsed_boxes: Tensor
    nmsed_scores: Tensor
    nmsed_classes: Tensor
    valid_detections: Tensor


def combined_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
) -> Detections:
    """Suppression within each class of [batch, boxes, classes] `scores`, then the best over all classes."""
    limits = max_output_size_per_class, max_total_size, iou_threshold, score_threshold
    attrs = {"pad_per_class": bool(pad_per_class), "clip_boxes": bool(clip_boxes)}
    return Detections(*CombinedNonMaxSuppression(boxes, scores, *limits, name=name, **attrs))


def non_max_suppression_padded(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_to_max_output_size: bool = False,
    name: str | None = None,
    sorted_input: bool = False,
    canonicalized_coordinates: bool = False,
    tile_size: int = 512,
) -> tuple[Tensor, Tensor]:
    """Suppression over any batch axes, as a loop that compiles: the indices, and how many of them count.

    A box with no positive coordinate is padding. An overlap of exactly `iou_threshold` suppresses.
    """
    boxes, scores = casts.cast(boxes, dtypes.float32), casts.cast(scores, dtypes.float32)
    batch, limit = shapes.dims(boxes)[:-2], layout.as_extent(max_output_size)
    if batch and not pad_to_max_output_size:
        raise ValueError(f"A batch of boxes, of shape {boxes.shape}, needs pad_to_max_output_size=True.")
    # One box of padding in front gives the search somewhere to land when there are none.
    boxes = joining.pad(boxes, [[0, 0]] * len(batch) + [[1, 0], [0, 0]])
    scores = joining.pad(scores, [[0, 0]] * len(batch) + [[1, 0]])
    low, high = (
        arithmetic.minimum(boxes[..., :2], boxes[..., 2:]),
        arithmetic.maximum(boxes[..., :2], boxes[..., 2:]),
    )
    areas, numbers = reductions.reduce_prod(high - low, -1), creation.range(shapes.extent(boxes, -2))
    priorities = -casts.cast(numbers, dtypes.float32) if sorted_input else scores

    def keep_best(count: Tensor, alive: Tensor, kept: Tensor) -> tuple[Tensor, ...]:
        best = reductions.argmax(SelectV2(alive, priorities, -math.inf), -1, dtypes.int32)[..., None]
        its_low, its_high, its_area = (
            gather.gather(x, best, batch_dims=len(batch)) for x in (low, high, areas)
        )
        sides = arithmetic.minimum(high, its_high) - arithmetic.maximum(low, its_low)
        shared = reductions.reduce_prod(arithmetic.maximum(sides, 0.0), -1)
        survives = (shared / (areas + its_area - shared + 1e-8) < iou_threshold) & (numbers != best)
        return count + 1, alive & survives, SelectV2(creation.range(limit) == count, best, kept)

    alive = (scores > score_threshold) & reductions.reduce_any(boxes > 0, -1)
    start = convert_to_tensor(0), alive, creation.zeros([*batch, limit], dtypes.int32)
    kept = control_flow.while_loop(
        lambda count, alive, _: (count < limit) & reductions.reduce_any(alive), keep_best, start, name=name
    )[2]
    valid = reductions.reduce_sum(casts.cast(kept > 0, dtypes.int32), -1)
    indices = arithmetic.maximum(kept - 1, 0)
    return indices if pad_to_max_output_size else indices[:valid], valid


def generate_bounding_box_proposals(
    scores: Any,
    bbox_deltas: Any,
    image_info: Any,
    anchors: Any,
    nms_threshold: Any = 0.7,
    pre_nms_topn: Any = 6000,
    min_size: Any = 16,
    post_nms_topn: int = 300,
    name: str | None = None,
) -> Any:
    """Not available: raises UnimplementedError."""
    raise errors.UnimplementedError(
        None,
        None,
        "headrace lacks tf.image.generate_bounding_box_proposals, which TensorFlow has only on a GPU. "
        "Apply the deltas to the anchors, then use tf.image.non_max_suppression_padded.",
    )
