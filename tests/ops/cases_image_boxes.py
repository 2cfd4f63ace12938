"""Boxes, suppression, stateless augmentation, TensorFlow 1's resizing, and fake quantization to a range."""

import numpy as np

from records import Record, args, fixed, floats, ints


def unit(*shape):
    return floats(*shape, low=0, high=1)


def boxes(*shape):
    corner = unit(*shape, 2) * 0.7
    return np.concatenate([corner, corner + 0.1 + unit(*shape, 2) * 0.3], -1)


def seed(number):
    return fixed(np.int32([number, 7]))


def image(name, samples, **options):
    return Record(f"image.{name}", samples, gradient=False, **options)


RANKED = {"unknown_rank": "the rank tells one image from a batch"}
BOX = np.float32([[[0.1, 0.2, 0.5, 0.9], [0.6, 0.6, 0.7, 0.7]]])
SIZE, NO_BOX = np.int32([37, 50, 3]), np.zeros((1, 0, 4), np.float32)
OFFSETS = np.float32([[0.4, -0.3], [1.0, 0.9]])

RECORDS = [
    image(
        "non_max_suppression",
        [
            args(boxes(200), unit(200), 150, 0.3),
            args(unit(30, 4), unit(30).round(1), 8, score_threshold=0.4),
            args(boxes(0), unit(0), 3),
            args(np.zeros((3, 4), np.float32), unit(3), 3, 0.0),
        ],
        bad=[args(boxes(3), unit(4), 2), args(boxes(3), unit(3), 2, 1.5), args(unit(3, 5), unit(3), 2)],
    ),
    image(
        "non_max_suppression_with_scores",
        [args(boxes(40), unit(40), 30, 0.3, 0.2, sigma) for sigma in (0.0, 0.4)],
    ),
    image("non_max_suppression_overlaps", [args(unit(9, 9), unit(9), 5, 0.7)]),
    image(
        "non_max_suppression_padded",
        [args(boxes(20), unit(20), 15, 0.2), args(boxes(2, 20), unit(2, 20), 12, 0.3, 0.4, True)],
        skip=RANKED,
    ),
    image(
        "combined_non_max_suppression",
        [
            args(boxes(2, 30, 1), unit(2, 30, 4), 5, 9, 0.3),
            args(boxes(2, 9, 3), unit(2, 9, 3), 2, 20, 0.3, 0.7, pad_per_class=True, clip_boxes=False),
        ],
        bad=[args(boxes(2, 9, 2), unit(2, 9, 3), 2, 20)],
    ),
    image("draw_bounding_boxes", [args(unit(2, 9, 8, 3), boxes(2, 3) * 1.5 - 0.3, unit(2, 4))]),
    image(
        "stateless_sample_distorted_bounding_box",
        [
            *(args(SIZE, BOX, seed(n), 0.8) for n in range(6)),
            *(args(SIZE, NO_BOX, seed(n), 0.1, (0.3, 3), (0.5, 1), 2, True) for n in range(6)),
        ],
        bad=[args(SIZE, NO_BOX, seed(0)), args(SIZE, BOX * 9, seed(0))],
    ),
    image(
        "extract_glimpse",
        [
            args(unit(2, 7, 8, 2), [3, 4], OFFSETS * (1 if normalized else 3), centered, normalized, "zero")
            for centered in (False, True)
            for normalized in (False, True)
        ],
    ),
    *(
        image(
            f"stateless_random_flip_{way}",
            [*(args(unit(2, 3, 1), seed(n)) for n in range(4)), args(unit(6, 2, 3, 1), seed(1))],
            skip=RANKED,
        )
        for way in ("left_right", "up_down")
    ),
    image(
        "stateless_random_crop",
        [args(unit(9, 8, 3), [4, 5, 3], seed(n)) for n in range(3)],
        bad=[args(unit(3, 3), [4, 2], seed(0))],
    ),
    *(
        image(
            f"stateless_random_{name}",
            [args(unit(9, 8, 3), *limits, seed(3))],
            bad=[args(unit(2, 2, 3), -1, *limits[1:], seed(3))],
        )
        for name, limits in [
            ("brightness", [0.3]),
            ("hue", [0.3]),
            ("contrast", [0.5, 2]),
            ("saturation", [0.5, 2]),
            ("jpeg_quality", [20, 80]),
        ]
    ),
    image("adjust_jpeg_quality", [args(ints(9, 8, depth, high=256, dtype="uint8"), 60) for depth in (1, 3)]),
    Record(
        "compat.v1.image.resize",
        [
            *(args(unit(5, 7, 2), [8, 3], method, method % 2 == 0) for method in range(4)),
            args(ints(2, 3, 1), [2, 3]),
        ],
        gradient=False,
        skip={"unknown_sizes": "the dtype depends on whether the size is known to stay"},
    ),
    Record(
        "quantization.fake_quant_with_min_max_args",
        [args(floats(20)), args(floats(4, 5), -1.1, 2, 4, True)],
        bad=[args(floats(2), 1, 0)],
        gradient=1,
        skip={"finite_differences": "the gradient passes straight through the rounding"},
    ),
    Record(
        "quantization.fake_quant_with_min_max_args_gradient",
        [args(floats(9), floats(9), -1, 2)],
        gradient=False,
    ),
    Record(
        "quantization.fake_quant_with_min_max_vars_gradient",
        [args(floats(9), floats(9), -1.0, 2.0)],
        gradient=False,
    ),
    Record(
        "quantization.fake_quant_with_min_max_vars_per_channel_gradient",
        [args(floats(9, 2), floats(9, 2), [-1.0, 0.0], [2.0, 1.0])],
        gradient=False,
    ),
]
