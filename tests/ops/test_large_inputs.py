"""The ways that eager ops take on large inputs, or once the compiler is loaded, give the same answers."""

import numpy as np
import pytest

from oracle import same_as_tensorflow


@pytest.fixture(params=[False, True], ids=["arrays", "loops"])
def tf(request, monkeypatch):
    import tensorflow

    from headrace.ops import machine_code

    monkeypatch.setattr(machine_code, "is_at_hand", lambda: request.param)
    return tensorflow


def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int32", "uint32", "int64"])
def test_ranking(tf, dtype):
    for shape in [(0, 5), (3, 7), (5, 331), (2, 9001)]:
        for spread in (9, 2**40):  # with ties, and mostly without
            with np.errstate(over="ignore"):
                x = rng().integers(-spread, spread, shape).astype(dtype)
            if x.dtype.kind == "f" and spread == 9:
                x[..., 1::5], x[..., 2::7], x[..., 3::11] = np.nan, -0.0, -np.nan
            ascending = np.argsort(x, kind="stable")
            descending = shape[1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1]
            np.testing.assert_array_equal(tf.argsort(x), ascending)
            for k in {0, 1, 5, min(40, shape[1]), shape[1] // 4, shape[1]}:
                values, indices = tf.math.top_k(x, k)
                np.testing.assert_array_equal(indices, descending[:, :k])
                np.testing.assert_array_equal(values, np.take_along_axis(x, descending[:, :k], 1))


@pytest.mark.parametrize("depth", [1, 3, 4, 5, 19])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_image_loops_match_the_array_kernels(monkeypatch, depth, dtype):
    import tensorflow as tf

    from headrace.ops import machine_code

    images = rng().uniform(0, 255, (2, 9, 17, depth)).astype(dtype)
    boxes = np.float32([[0, 0, 1, 1], [0.9, 0.7, 0.1, 0.2], [-0.3, 0.5, 0.8, 1.4], [np.nan, 0, 1, np.inf]])

    def results(uses_loops):
        monkeypatch.setattr(machine_code, "is_at_hand", lambda: uses_loops)
        sizes, methods = ([4, 5], [13, 22], [1, 1]), ("bilinear", "bicubic", "area")
        resized = [tf.image.resize(images, size, method) for size in sizes for method in methods]
        spread = tf.raw_ops.ResizeBilinearGrad(grads=resized[3], original_image=np.float32(images))
        crops = [
            tf.image.crop_and_resize(images, boxes, [1, 0, 1, 0], size, "bilinear", -2) for size in sizes
        ]
        return [*resized, spread, *crops]

    for with_loops, with_arrays in zip(results(True), results(False), strict=True):
        np.testing.assert_array_equal(with_loops, with_arrays)


def test_classes_without_weight_are_never_drawn(tf):
    logits = np.float32([[0, -np.inf, 2, np.nan, np.inf] * 7, [-1e30] * 34 + [-1e29]])
    drawn = tf.random.stateless_categorical(logits, 300, [1, 2]).numpy()
    assert set(drawn[0] % 5) == {0, 2}
    assert set(drawn[1]) == {34}


def floats(*shape):
    return rng().standard_normal(shape, np.float32)


def sampled(*tensors):
    return [np.asarray(each).ravel()[::97] for each in tensors]


@same_as_tensorflow
def test_large_eager_ops(tf):
    x, labels = tf.constant(floats(301, 257)), np.arange(301) % 260 - 1
    image = tf.constant(rng().random((131, 167, 3), np.float32))
    rows = np.arange(301)[:, None] % 7
    return sampled(
        tf.add_n([x, x * x, x]),
        tf.concat([image, image[::-1, :, :1], tf.reverse(image, [2])], -1),
        tf.argmax(x, 0),
        tf.argmin(x, 1),
        tf.cumsum(tf.cast(x * 9, tf.int32), 1, exclusive=True),
        tf.cast(tf.cast(x, tf.float16), tf.float32),
        tf.cast(tf.cast(x, tf.bfloat16), tf.int32),
        tf.linalg.band_part(x, 3, 100),
        tf.linalg.set_diag(x, x[:3], k=(-2, 0)),
        tf.math.in_top_k(labels, x, 90),
        tf.searchsorted(tf.sort(x), x[::-1], "right"),
        tf.tensor_scatter_nd_max(x, rows, x[::-1]),
        tf.nn.l2_loss(tf.cast(x, tf.float64)),
        tf.nn.dilation2d(image[None], image[:3, :2], [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 3, 1]),
        tf.image.rgb_to_hsv(image),
        tf.image.adjust_hue(image, 0.2),
        tf.image.adjust_saturation(image, 1.3),
        tf.image.resize(image, [150, 201]),
        tf.random.stateless_categorical(tf.reshape(x, [1, -1]), 300, [1, 2]),
    )


@same_as_tensorflow
def test_a_tape_hears_a_large_einsum(tf):
    x = tf.constant(np.float64(floats(3, 70, 5, 24)))
    with tf.GradientTape() as tape:
        tape.watch(x)
        scores = tf.einsum("bqhd,bkhd->bhqk", x, x)
    return sampled(scores, tf.einsum("bqhd,bkhd->bhqk", x, x), tape.gradient(scores, x))


@same_as_tensorflow
def test_many_classes_in_a_function(tf):
    logits = floats(1, 1001)  # with more rows, TensorFlow's draws depend on its threads
    logits[0, ::2], logits[0, 5] = -np.inf, np.nan
    return tf.function(lambda x: tf.random.stateless_categorical(x, 50, [1, 2]))(logits)


@same_as_tensorflow
def test_sorted_segments_with_a_count(tf):
    data, ops = tf.constant([[1, 5], [4, 3], [7, 8]]), tf.raw_ops

    @tf.function(jit_compile=True)
    def reduce(data):
        reductions = ops.SegmentSumV2, ops.SegmentProdV2, ops.SegmentMaxV2, ops.SegmentMinV2
        return [op(data=data, segment_ids=[0, 0, 2], num_segments=4) for op in reductions]

    return reduce(data)
