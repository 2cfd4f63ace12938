"""tf.image: resizing, warping, geometry, colour and measures."""

import numpy as np

from records import Record, args, dtype, fixed, floats, ints

RANKED = {"unknown_rank": "an image of unknown rank is taken to be a single one"}
METHODS = ["bilinear", "nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"]
GRIDS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
TRANSFORMS = fixed(
    np.float32([[0.9, -0.4, 3.3, 0.35, 1.1, -7.2, 0, 0], [2.3, 0.1, -9.1, 0.2, 1.7, 1.3, 0.02, 0.01]])
)
BOXES = np.float32([[0.11, 0.23, 0.83, 0.71], [0.93, 0.87, 0.12, 0.06], [-0.21, 0.31, 0.67, 1.23]])
OWNERS = fixed(np.int32([1, 0, 1]))


def unit(*shape):
    return floats(*shape, low=0, high=1)


def photo(*shape):
    return ints(*shape, high=256, dtype="uint8")


def image(name, samples, **options):
    options.setdefault("gradient", 1)
    return Record(f"image.{name}", samples, **options)


def resized(method):
    return Record(
        f"resize_{method}",
        [
            args(unit(2, 7, 10, 3), [4, 13]),
            args(unit(19, 6, 1), [5, 1], antialias=True),
            args(unit(3, 4, 2), [8, 9], antialias=True),
            args(photo(9, 12, 3), [6, 6], preserve_aspect_ratio=True),
        ],
        call=lambda tf, *given, **options: tf.image.resize(*given, method, **options),
        tolerance=2e-4,
        gradient=1,
        skip={"finite_differences": "the result is float32"},
    )


def warped(tf, images, transforms, interpolation, fill_mode):
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=images,
        transforms=transforms,
        output_shape=[6, 9],
        fill_value=2.0,
        interpolation=interpolation,
        fill_mode=fill_mode,
    )


IN_FLOAT32 = {"finite_differences": "the result is float32"}
RECORDS = [
    *map(resized, METHODS),
    image(
        "resize",
        [args(unit(3, 4, 1), fixed(np.int32([2, 5]))), args(unit(0, 3, 4, 1), [2, 2])],
        dtypes=("float16", "float64", "int32"),
        tolerance=1e-5,
        bad=[
            args(unit(3, 4), [2, 2]),
            args(unit(3, 4, 1), [2.5, 2]),
            args(unit(3, 4, 1), [2, 2, 2]),
            args(unit(3, 4, 1), [2, 2], "cubic"),
            args(unit(3, 4, 1), [-2, 2]),
        ],
        skip=IN_FLOAT32,
    ),
    *(
        Record(
            f"raw_ops.{name}",
            [args(images=unit(1, 5, 7, 2), size=[9, 4], **grid) for grid in grids],
            gradient=1,
            skip=IN_FLOAT32 | {"signature": "raw ops are checked with the API"},
        )
        for name, grids in [
            ("ResizeBilinear", GRIDS),
            ("ResizeBicubic", GRIDS),
            ("ResizeNearestNeighbor", GRIDS),
            ("ResizeArea", GRIDS[:2]),
        ]
    ),
    image(
        "resize_with_pad",
        [args(unit(6, 10, 3), 7, 7), args(unit(2, 9, 4, 1), 5, 8, "nearest")],
        bad=[args(unit(6, 10, 3), 0, 7)],
        skip=RANKED | IN_FLOAT32,
    ),
    Record(
        "projective_transform",
        [
            *(
                args(unit(2, 5, 7, 2), TRANSFORMS, interpolation, mode)
                for interpolation in ("NEAREST", "BILINEAR")
                for mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP")
            ),
            args(
                photo(2, 5, 7, 1), fixed(np.float32([[1, 0, 0.5, 0, 1, -1.5, 0, 0]])), "NEAREST", "CONSTANT"
            ),
        ],
        call=warped,
        bad=[args(unit(3, 5, 7, 2), TRANSFORMS, "NEAREST", "WRAP")],
        gradient=1,
        skip={"finite_differences": "the gradient is the inverse warp", "bad_traced": "we refuse sooner"},
    ),
    image(
        "crop_and_resize",
        [
            args(unit(2, 6, 7, 2), BOXES, OWNERS, [3, 4], extrapolation_value=5),
            args(unit(2, 6, 7, 2), BOXES, OWNERS, [1, 2]),
            args(photo(2, 6, 7, 2), fixed(BOXES), OWNERS, [3, 4], "nearest"),
            args(unit(2, 6, 7, 2), fixed(BOXES[:0]), fixed(np.int32([])), [3, 4]),
        ],
        bad=[args(unit(1, 6, 7, 2), BOXES, OWNERS, [3, 4]), args(unit(6, 7, 2), BOXES, OWNERS, [3, 4])],
        skip=IN_FLOAT32 | {"bad_traced": "compiled code reports a bad index as InvalidArgumentError"},
    ),
    *(
        image(name, [args(unit(3, 4, 2)), args(photo(2, 3, 4, 1))], bad=[args(unit(3, 4))], skip=RANKED)
        for name in ("flip_left_right", "flip_up_down", "transpose", "per_image_standardization")
    ),
    image("rot90", [args(unit(3, 4, 2), k) for k in (0, 1, 2, -1, fixed(np.array(7, np.int32)))]),
    image(
        "crop_to_bounding_box",
        [args(unit(5, 6, 2), 1, 2, 3, 4), args(unit(2, 5, 6, 1), fixed(np.array(2, np.int32)), 0, 3, 4)],
        bad=[args(unit(5, 6, 2), 3, 2, 3, 4), args(unit(5, 6, 2), -1, 2, 3, 4)],
        skip=RANKED,
    ),
    image(
        "pad_to_bounding_box",
        [args(unit(2, 3, 2), 1, 2, 4, 5), args(photo(2, 2, 3, 1), 0, 0, 3, 4)],
        bad=[args(unit(2, 3, 2), 3, 2, 4, 5)],
        skip=RANKED,
    ),
    image("resize_with_crop_or_pad", [args(unit(7, 3, 2), 4, 6), args(unit(2, 2, 8, 1), 5, 3)], skip=RANKED),
    image(
        "central_crop",
        [args(unit(7, 10, 2), 0.5), args(unit(2, 9, 5, 1), 0.33), args(unit(2, 2, 1), 1.0)],
        bad=[args(unit(2, 2, 1), 1.5)],
        skip=RANKED,
    ),
    image(
        "extract_patches",
        [
            args(unit(2, 6, 7, 2), [1, 2, 3, 1], [1, 2, 2, 1], [1, 1, 1, 1], "VALID"),
            args(unit(1, 6, 7, 2), [1, 3, 2, 1], [1, 1, 3, 1], [1, 2, 1, 1], "SAME"),
        ],
        dtypes=("uint8",),
    ),
    image(
        "convert_image_dtype",
        [
            *(args(photo(4, 3), dtype(name)) for name in ("float32", "float16", "uint16", "int8", "int32")),
            *(args(unit(4, 3), dtype(name)) for name in ("uint8", "int16", "float64")),
            args(floats(4, 3), dtype("uint8"), saturate=True),
        ],
        gradient=False,
    ),
    image(
        "rgb_to_hsv",
        [args(unit(4, 5, 3))],
        edges=[args(fixed(np.float32([[0, 0, 0], [1, 1, 1], [1, 0, 1]])))],
        tolerance=1e-4,
    ),
    *(
        image(name, [args(unit(4, 5, 3)), args(unit(3))], dtypes=("float64",))
        for name in ("rgb_to_yiq", "yiq_to_rgb", "rgb_to_yuv", "yuv_to_rgb")
    ),
    image("hsv_to_rgb", [args(fixed(unit(4, 5, 3))), args(fixed(np.float32([1, 1, 1])))], gradient=False),
    image("rgb_to_grayscale", [args(unit(4, 5, 3)), args(photo(2, 4, 5, 3))], bad=[args(unit(3, 2, 4))]),
    image("grayscale_to_rgb", [args(unit(4, 5, 1))], bad=[args(unit(4, 5, 2))]),
    *(
        image(
            name,
            [args(unit(2, 4, 5, 3), low), args(unit(4, 5, 3) * 255, high), args(photo(2, 2, 3), high)],
            tolerance=2e-4,
        )
        for name, low, high in [
            ("adjust_brightness", -0.2, 0.3),
            ("adjust_contrast", 0.4, 1.7),
            ("adjust_gamma", 0.4, 1.7),
            ("adjust_hue", -0.31, 0.77),
            ("adjust_saturation", 0.4, 1.7),
        ]
    ),
    image("total_variation", [args(unit(4, 5, 3)), args(unit(2, 4, 5, 1))]),
    image("image_gradients", [args(unit(2, 4, 5, 2))], bad=[args(unit(4, 5, 2))]),
    image("sobel_edges", [args(unit(2, 4, 5, 2))]),
    image(
        "psnr",
        [args(unit(2, 4, 5, 3), unit(4, 5, 3), 1.0), args(photo(4, 5, 3), photo(4, 5, 3), 255)],
        skip=IN_FLOAT32,
    ),
    image(
        "ssim",
        [
            args(unit(2, 12, 13, 2), unit(2, 12, 13, 2), 1.0),
            args(photo(6, 7, 1), photo(6, 7, 1), 255, filter_size=4, return_index_map=True),
        ],
        bad=[args(unit(12, 13, 2), unit(12, 12, 2), 1.0)],
        skip=IN_FLOAT32,
    ),
    Record(
        "ssim_multiscale",
        [args(unit(2, 13, 15, 2), unit(2, 13, 15, 2))],
        call=lambda tf, a, b: tf.image.ssim_multiscale(a, (a + b) / 2, 1.0, (0.3, 0.3, 0.4), filter_size=3),
        gradient=1,
        tolerance=1e-4,
        skip=IN_FLOAT32,
    ),
]
