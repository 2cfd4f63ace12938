"""What records cannot say: streams of seeded ops, exactness, higher gradients, and what compiles."""

import numpy as np
import pytest

from oracle import same_as_tensorflow

IMAGE = np.random.default_rng(0).random((9, 11, 3), np.float32)


@same_as_tensorflow
def test_seeded_augmentations_follow_tensorflows_streams(tf):
    def augment(image):
        image = tf.image.random_flip_up_down(tf.image.random_flip_left_right(image))
        image = tf.image.random_hue(tf.image.random_crop(image, [6, 7, 3]), 0.2, seed=4)
        image = tf.image.random_contrast(tf.image.random_brightness(image, 0.1), 0.5, 1.5)
        box = tf.image.sample_distorted_bounding_box([40, 50, 3], [[[0.1, 0.1, 0.8, 0.9]]], seed=3)
        return tf.image.random_saturation(image, 0.5, 1.5), list(box)

    tf.random.set_seed(5)
    traced = tf.function(augment)
    return [run(tf.constant(IMAGE)) for run in (augment, traced) for _ in range(3)]


@same_as_tensorflow
def test_a_pipeline_over_files_of_many_sizes(tf):
    def load(contents):
        image = tf.image.convert_image_dtype(tf.io.decode_png(contents, 3), tf.float32)
        return tf.image.resize_with_pad(tf.image.central_crop(image, 0.8), 6, 6, antialias=True)

    files = [tf.io.encode_png((IMAGE[:n, n - 5 :] * 255).astype(np.uint8)) for n in range(5, 10)]
    images = tf.data.Dataset.from_tensor_slices(files).map(load).batch(5)
    return images.element_spec.shape, next(iter(images))


@same_as_tensorflow
def test_a_ragged_batch_is_resized_to_a_dense_one(tf):
    images = tf.ragged.constant([IMAGE[:3, :4].tolist(), IMAGE[:5, :2].tolist()], ragged_rank=2)
    return [resize(images, (4, 3)) for resize in (tf.image.resize, tf.function(tf.image.resize))]


@same_as_tensorflow(tolerance=1e-4)
def test_inputs_that_are_worked_on_in_parts(tf):
    random = np.random.default_rng(2)
    large, boxes = random.random((150, 200, 3), np.float32), random.random((1500, 4), np.float32)
    return [
        tf.image.adjust_hue(large, 0.3),
        tf.image.resize(large, [170, 90], "bicubic"),
        tf.image.crop_and_resize(IMAGE[None], boxes[:30], [0] * 30, [40, 40]),
        [tf.image.non_max_suppression(boxes, boxes.sum(1), 900, overlap) for overlap in (0.1, 0.5, 0.8)],
    ]


def test_a_flat_image_stays_exactly_flat():
    import tensorflow as tf

    white = tf.fill([7, 9, 3], np.uint8(255))
    for resize in (tf.image.resize, tf.function(tf.image.resize)):
        assert (resize(white, (23, 5)).numpy() == 255).all()


@pytest.mark.parametrize("method", ["bilinear", "nearest", "bicubic", "area", "lanczos3"])
def test_resizing_has_second_gradients(method):
    import tensorflow as tf

    image = tf.constant(IMAGE)
    with tf.GradientTape() as outer:
        outer.watch(image)
        with tf.GradientTape() as inner:
            inner.watch(image)
            energy = tf.reduce_sum(tf.image.resize(image, [5, 14], method) ** 2) / 2
        gradient = inner.gradient(energy, image)
        along = tf.reduce_sum(gradient * IMAGE)
    np.testing.assert_allclose(outer.gradient(along, image), gradient, atol=1e-5)  # as the op is linear


def test_numeric_image_ops_compile_whole():
    import tensorflow as tf

    import headrace

    def everything(images):
        box = tf.reshape(images[0, 0, :4, 0], [1, 4])
        return [
            [
                tf.image.resize(images, [5, 6], method)
                for method in ("bilinear", "nearest", "area", "gaussian")
            ],
            tf.image.resize_with_pad(images, 8, 8),
            tf.image.crop_and_resize(images, box, [0], [3, 3]),
            tf.image.random_hue(tf.image.random_flip_left_right(images), 0.1),
            tf.image.random_crop(images, [1, 4, 4, 3]),
            tf.image.ssim(images, images**2, 1.0, filter_size=3),
            tf.image.non_max_suppression_padded(box, box[:, 0], 2, pad_to_max_output_size=True),
            tf.raw_ops.ImageProjectiveTransformV3(
                images=images,
                transforms=tf.tile(box, [1, 2]),
                output_shape=[4, 4],
                fill_value=0.0,
                interpolation="BILINEAR",
                fill_mode="REFLECT",
            ),
        ]

    assert "PYTHON" not in str(headrace.explain(tf.function(everything), tf.constant(IMAGE[None])))
