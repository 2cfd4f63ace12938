"""Drawing boxes, and random crops that keep enough of one. A box is [y1, x1, y2, x2] in fractions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.errors import Invalid
from headrace.core.op import Effect, Op
from headrace.core.shape import Shape
from headrace.core.tensor import Array, Tensor
from headrace.ops import random_bits, random_seeds
from headrace.ops.image import layout

# Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia.
_COLOURS: list[list[float]] = [
    [1, 1, 0],
    [0, 0, 1],
    [1, 0, 0],
    [0, 1, 0],
    [0.5, 0, 0.5],
    [0.5, 0.5, 0],
    [0.5, 0, 0],
    [0, 0, 0.5],
    [0, 1, 1],
    [1, 0, 1],
]
_LIMITS = {
    "aspect_ratio_range": (0.75, 1.33),
    "area_range": (0.05, 1.0),
    "max_attempts": 100,
    "use_image_if_no_bounding_boxes": False,
}
_INPUTS = "image_size: T, bounding_boxes: float32, min_object_covered: float32"
_OUTPUTS = "begin: T, size: T, bboxes: float32"

DrawBoundingBoxesV2 = Op(
    "DrawBoundingBoxesV2(images: T, boxes: float32, colors: float32) -> output: T",
    differentiable=False,
    T=dtypes.FLOATS,
)
SampleDistortedBoundingBoxV2 = Op(
    f"SampleDistortedBoundingBoxV2({_INPUTS}) -> {_OUTPUTS}",
    attrs={"seed": 0, "seed2": 0, **_LIMITS, "_stream": None},
    effect=Effect.READS,
    differentiable=False,
    T=dtypes.INTEGERS,
)
StatelessSampleDistortedBoundingBox = Op(
    f"StatelessSampleDistortedBoundingBox({_INPUTS}, seed: Tseed) -> {_OUTPUTS}",
    attrs=_LIMITS,
    differentiable=False,
    T=dtypes.INTEGERS,
    Tseed=dtypes.INDEX,
)


@DrawBoundingBoxesV2.shape
def _drawn_shape(images: Tensor, boxes: Tensor, colors: Tensor) -> Shape:
    count, _, _, depth = sizes = layout.batch_sizes(images)
    layout.fitted(boxes, "boxes", "batch" if count is None else count, "boxes", 4)
    if depth not in (None, 1, 3, 4):
        raise Invalid(f"images must have 1, 3 or 4 channels, not {depth}.")
    return sizes


@DrawBoundingBoxesV2.kernel
def _draw(images: Array, boxes: Array, colors: Array) -> Array:
    drawn, (_, height, width, depth) = images.copy(), images.shape
    if not colors.size:
        colors = np.column_stack([_COLOURS, np.ones(len(_COLOURS))])
    if colors.ndim != 2 or colors.shape[1] < depth:
        raise Invalid(f"`colors` must have shape [colours, at least {depth}], not {list(colors.shape)}.")
    corners = (boxes * np.array([height - 1, width - 1] * 2, np.float32)).astype(np.int64)
    for image, own in zip(drawn, corners.tolist()):
        for number, (top, left, bottom, right) in enumerate(own):
            if max(top, 0) <= bottom and max(left, 0) <= right:
                colour = colors[number % len(colors), :depth]
                image[[y for y in (top, bottom) if 0 <= y < height], max(left, 0) : right + 1] = colour
                image[max(top, 0) : bottom + 1, [x for x in (left, right) if 0 <= x < width]] = colour
    return drawn


def draw_bounding_boxes(images: Any, boxes: Any, colors: Any, name: str | None = None) -> Tensor:
    """A float batch with the outlines of its [batch, boxes, 4] `boxes` on it, in `colors` by turns."""
    return DrawBoundingBoxesV2(images, boxes, [] if colors is None else colors, name=name)


@SampleDistortedBoundingBoxV2.shape
@StatelessSampleDistortedBoundingBox.shape
def _sampled_shapes(size: Tensor, boxes: Tensor, covered: Tensor, *seed: Tensor, **attrs: Any) -> list[Shape]:
    layout.fitted(size, "image_size", 3)
    layout.fitted(boxes, "bounding_boxes", "batch", "boxes", 4)
    layout.fitted(covered, "min_object_covered")
    if seed:
        layout.fitted(seed[0], "seed", 2)
    return [(3,), (3,), (1, 1, 4)]


def _words(key: Array, counter: Array) -> Iterator[int]:
    block = 0
    while True:
        offsets = np.array([block], np.uint64)
        yield from random_bits.philox_at(random_bits.words_of(key), random_bits.words_of(counter), offsets)[
            0
        ].tolist()
        block += 1


def _attempt(words: Iterator[int], height: int, width: int, aspects: Array, areas: Array) -> list[int] | None:
    """The corners of a crop of random shape, size and place. Rounding in float32 decides it."""
    aspect = np.float32(next(words) % 2**23 / 2**23) * (aspects[1] - aspects[0]) + aspects[0]
    least, most = areas * width * height
    if least > most:
        return None
    rows, tallest = round(np.sqrt(least / aspect)), round(np.sqrt(most / aspect))
    if round(tallest * aspect) > width:
        tallest = int((width + 0.5 - 1e-7) / float(aspect))
        tallest -= round(tallest * aspect) > width
    tallest = min(tallest, height)
    rows = rows + next(words) % (tallest - rows + 1) if rows < tallest else tallest
    rows += int(rows * round(rows * aspect) < least)
    rows -= int(rows * round(rows * aspect) > most)
    columns = round(rows * aspect)
    if not (least <= rows * columns <= most and 0 < rows <= height and 0 < columns <= width):
        return None
    top = next(words) % (height - rows) if rows < height else 0
    left = next(words) % (width - columns) if columns < width else 0
    return [top, left, top + rows, left + columns]


def _covers_one(crop: list[int], objects: list[list[int]], share: Array) -> bool:
    for top, left, bottom, right in objects:
        rows, columns = min(bottom, crop[2]) - max(top, crop[0]), min(right, crop[3]) - max(left, crop[1])
        area = (bottom - top) * (right - left)
        if area >= 1 and np.float32(max(rows, 0) * max(columns, 0) / area) >= share:
            return True
    return False


def _sample(
    words: Iterator[int],
    size: Array,
    boxes: Array,
    covered: Array,
    aspect_ratio_range: tuple[float, ...],
    area_range: tuple[float, ...],
    max_attempts: int,
    use_image_if_no_bounding_boxes: bool,
) -> list[Any]:
    height, width, _ = size.tolist()
    aspects, areas = np.array(aspect_ratio_range, np.float32), np.array(area_range, np.float32)
    if aspects.shape != (2,) or aspects.min() <= 0:
        raise Invalid(f"`aspect_ratio_range` must be two positive numbers, not {aspect_ratio_range}.")
    if areas.shape != (2,) or areas.min() <= 0 or areas.max() > 1:
        raise Invalid(f"`area_range` must be two numbers in (0, 1], not {area_range}.")
    if min(max_attempts, height, width) <= 0 or covered < 0:
        raise Invalid(
            f"`max_attempts` ({max_attempts}) and `image_size` ({size}) must be positive, and "
            f"`min_object_covered` ({covered}) cannot be negative."
        )
    if not ((boxes >= 0) & (boxes <= 1)).all():
        raise Invalid(
            f"box coordinates must be fractions from 0 to 1, but span {boxes.min()} to {boxes.max()}."
        )
    if not boxes.size and not use_image_if_no_bounding_boxes:
        raise Invalid("there are no bounding boxes. Pass some, or use_image_if_no_bounding_boxes=True.")
    scale, whole = np.array([height, width] * 2, np.float32), [0, 0, height, width]
    objects = (boxes.reshape(-1, 4) * scale).astype(int).tolist() or [whole]
    attempts = (_attempt(words, height, width, aspects, areas) for _ in range(max_attempts))
    crop = next((crop for crop in attempts if crop and _covers_one(crop, objects, covered)), whole)
    top, left, bottom, right = crop
    return [
        [top, left, 0],
        np.array([bottom - top, right - left, -1]),
        np.array([[crop]], np.float32) / scale,
    ]


@SampleDistortedBoundingBoxV2.kernel
def _sample_stateful(*inputs: Any, seed: int, seed2: int, _stream: Any, **limits: Any) -> list[Any]:
    stream = _stream or random_seeds.shared_stream(
        seed, seed2, SampleDistortedBoundingBoxV2.name, *limits.values()
    )
    state = random_bits.take_blocks(stream.cell, limits["max_attempts"])
    return _sample(_words(state[2:], state[:2]), *inputs, **limits)


@StatelessSampleDistortedBoundingBox.kernel
def _sample_stateless(size: Array, boxes: Array, covered: Array, seed: Array, **limits: Any) -> list[Any]:
    scramble: Any = random_bits.StatelessRandomGetKeyCounter.kernel_rule
    key, counter = (np.array(part, np.uint64) for part in scramble(seed))
    return _sample(_words(key, counter), size, boxes, covered, **limits)


def _limit_attrs(*values: Any) -> dict[str, Any]:
    given = {name: value for name, value in zip(_LIMITS, values, strict=True) if value is not None}
    return {
        name: tuple(map(float, value)) if name.endswith("range") else value for name, value in given.items()
    }


class DistortedBox(NamedTuple):
    """A crop, as the arguments of tf.slice and as a box of shape [1, 1, 4]."""

    begin: Tensor
    size: Tensor
    bboxes: Tensor


def sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: int = 0,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> DistortedBox:
    """A random crop that holds `min_object_covered` of some box; the whole image if every attempt fails."""
    attrs = _limit_attrs(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes)
    attrs |= random_seeds.seed_attrs(seed or None)
    return DistortedBox(
        *SampleDistortedBoundingBoxV2(image_size, bounding_boxes, min_object_covered, name=name, **attrs)
    )


def stateless_sample_distorted_bounding_box(
    image_size: Any,
    bounding_boxes: Any,
    seed: Any,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = None,
    area_range: Any = None,
    max_attempts: int | None = None,
    use_image_if_no_bounding_boxes: bool | None = None,
    name: str | None = None,
) -> DistortedBox:
    """`sample_distorted_bounding_box`, decided by a `seed` of two integers."""
    attrs = _limit_attrs(aspect_ratio_range, area_range, max_attempts, use_image_if_no_bounding_boxes)
    inputs = image_size, bounding_boxes, min_object_covered, seed
    return DistortedBox(*StatelessSampleDistortedBoundingBox(*inputs, name=name, **attrs))
