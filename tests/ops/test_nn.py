"""What the records of tf.nn cannot say: seeds, graphs, large inputs, and where we differ from TensorFlow."""

import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

from headrace.ops import windows
from oracle import same_as_tensorflow


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def gradients(function, *arrays):
    """The result, then the gradients of half its sum of squares."""
    inputs = [tf.constant(array) for array in arrays]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = function(*inputs)
    return [t.numpy() for t in [result, *tape.gradient(result, inputs, result)]]


@same_as_tensorflow
def test_seeded_dropout(tf):
    x = tf.reshape(tf.range(1.0, 25.0), [4, 6])
    tf.random.set_seed(5)
    results = [tf.nn.dropout(x, 0.4), tf.nn.dropout(x, 0), tf.nn.dropout(x, 0.4)]
    results += [tf.nn.dropout(x, 0.5, noise_shape=[None, 1], seed=3) for _ in range(2)]
    results.append(tf.nn.dropout(x, tf.Variable(0.25)))
    step = tf.function(lambda x: tf.nn.dropout(x, 0.3, seed=1), input_signature=[tf.TensorSpec([None, 6])])
    return [*results, step(x), step(x)]


@same_as_tensorflow
def test_general_dropout(tf):
    def ramp(shape, dtype):
        return tf.broadcast_to(tf.constant([0.1, 0.5, 0.9], dtype), shape)

    return tf.nn.experimental.general_dropout(tf.ones([2, 3]), 0.5, ramp)


@same_as_tensorflow
def test_embedding_gradients_name_only_the_rows_read(tf):
    shards = [tf.Variable(tf.ones([3, 2])), tf.Variable(tf.ones([2, 2]))]
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.nn.embedding_lookup(shards, [4, 1, 4]))
    return [(slices.indices, slices.values) for slices in tape.gradient(loss, shards)]


@same_as_tensorflow
def test_slopes_of_logistic_losses_at_zero(tf):
    logits, labels = tf.zeros([2]), tf.constant([0.0, 1.0])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
    return tape.gradient(loss, logits)


def test_weighted_loss_has_the_true_slope_at_zero():
    loss, slope = gradients(lambda x: tf.nn.weighted_cross_entropy_with_logits(tf.ones([1]), x, 3.0), [0.0])
    np.testing.assert_allclose(slope / loss, [-1.5], rtol=1e-6)


def test_a_training_graph_holds_only_ops_that_tensorflow_has():
    def step(images, filters, labels):
        with tf.GradientTape() as tape:
            tape.watch(filters)
            hidden = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(images, filters, 1, "SAME")), 2, 2, "VALID")
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.reduce_mean(hidden, [1, 2]))
        return tape.gradient(loss, filters)

    specs = tf.TensorSpec([None, None, None, 1]), tf.TensorSpec([3, 3, 1, 4]), tf.TensorSpec([None], tf.int32)
    types = {node.type for node in tf.function(step).get_concrete_function(*specs).graph.get_operations()}
    assert {"Conv2DBackpropFilter", "MaxPoolGrad", "ReluGrad"} <= types
    assert not {name for name in types if name.startswith("_")}
    assert not {"Softmax", "Conv2DBackpropInput"} & types, "gradients that nobody asked for"


def test_labels_are_checked_when_only_the_gradient_is_used(monkeypatch):
    monkeypatch.setenv("HEADRACE_COMPILE", "always")

    @tf.function
    def step(labels, logits):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        return tape.gradient(loss, logits)

    with pytest.raises(tf.errors.InvalidArgumentError):
        step(tf.constant([3]), tf.ones([1, 3]))


def test_labels_of_unknown_sizes_must_match_in_shape_not_only_in_count():
    specs = [tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None, None, 4])]
    loss = tf.function(
        lambda y, x: tf.nn.sparse_softmax_cross_entropy_with_logits(y, x), input_signature=specs
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape of `logits`"):
        loss(tf.zeros([3, 2], tf.int32), tf.zeros([2, 3, 4]))


def test_strided_dilated_depthwise_convolution_samples_the_unstrided_one():
    x, filters = normal(1, 9, 8, 2), normal(2, 3, 2, 2)
    dense = tf.nn.depthwise_conv2d(x, filters, [1, 1, 1, 1], "VALID", dilations=[2, 2])
    strided = tf.nn.depthwise_conv2d(x, filters, [1, 2, 2, 1], "VALID", dilations=[2, 2])
    np.testing.assert_allclose(strided, dense[:, ::2, ::2], atol=1e-12)


@pytest.mark.parametrize("channels", [(2, 6), (1, 4)])
@pytest.mark.parametrize("limit", [1, 200, 1500])
def test_convolving_in_chunks_changes_nothing(limit, channels, monkeypatch):
    def run():
        return gradients(
            lambda x, w: tf.nn.conv2d(x, w, [2, 1], "SAME"), normal(5, 9, 4, 4), normal(3, 2, *channels)
        )

    whole = run()
    monkeypatch.setattr(windows, "PATCH_ELEMENTS", limit)
    for chunked, expected in zip(run(), whole, strict=True):
        np.testing.assert_allclose(chunked, expected, atol=1e-10)


def test_convolution_never_unfolds_a_whole_large_image():
    x, filters = np.ones((1, 256, 256, 4), "float32"), np.ones((9, 9, 4, 1), "float32")
    tracemalloc.start()
    try:
        gradients(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), x, filters)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 81 * x.nbytes / 3


def test_half_precision_windows_accumulate_in_float32():
    x = tf.ones([1, 64, 64, 1], tf.bfloat16)
    assert float(tf.nn.conv2d(x, tf.ones([64, 64, 1, 1], tf.bfloat16), 1, "VALID")[0, 0, 0, 0]) == 4096
    assert float(tf.nn.avg_pool2d(x, 64, 1, "VALID")[0, 0, 0, 0]) == 1


def test_transposed_convolution_takes_its_batch_size_from_the_input():
    result = tf.nn.conv2d_transpose(tf.ones([3, 2, 2, 1]), tf.ones([2, 2, 1, 1]), [-1, 4, 4, 1], 2)
    np.testing.assert_array_equal(result, np.ones([3, 4, 4, 1]))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_max_pooling_keeps_nan_and_infinity(padding):
    x = np.float32([1, np.nan, np.nan, 2, -np.inf, -np.inf]).reshape(1, 6, 1)
    np.testing.assert_array_equal(tf.nn.max_pool1d(x, 2, 2, padding)[0, :, 0], [np.nan, np.nan, -np.inf])


@pytest.mark.parametrize("value", [1.0, -np.inf])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_tie_sends_the_gradient_to_its_first_element_and_never_to_padding(rank, value):
    x = tf.fill([1] * rank + [3, 1], value)
    with tf.GradientTape() as tape:
        tape.watch(x)
        pooled = tf.nn.max_pool(x, 3, 1, "SAME")
    assert tape.gradient(pooled, x).numpy().ravel().tolist() == [2, 1, 0]


IMAGE = np.ones((1, 4, 4, 4), "float32")
FILTER = np.ones((2, 2, 2, 2), "float32")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: tf.nn.depthwise_conv2d(IMAGE, FILTER, [1] * 4, "SAME"),
            "has 4 channels, but the filter is for 2",
        ),
        (lambda: tf.nn.conv2d(IMAGE, FILTER[..., :1], 1, "SAME"), "2 groups"),
        (lambda: tf.nn.conv2d(IMAGE, FILTER[:0], 1, "SAME"), "all positive"),
        (lambda: tf.nn.conv2d(IMAGE, FILTER, 1, "VALID", dilations=4), "does not fit"),
        (lambda: tf.nn.conv2d(IMAGE, FILTER, 1, "SAME", "channels_last"), "`data_format` must be"),
        (lambda: tf.nn.conv2d(IMAGE, FILTER, 1, [[1, 0], [0, 0], [0, 0], [0, 0]]), "cannot be padded"),
        (lambda: tf.nn.conv2d_transpose(IMAGE[..., :2], FILTER, [1, 12, 8, 2], 2), "shapes disagree"),
        (lambda: tf.nn.max_pool2d(IMAGE, 0, 1, "SAME"), "`ksize` must be"),
        (lambda: tf.nn.max_pool2d(IMAGE, 2, 1, [[0, 0], [2, 0], [0, 0], [0, 0]]), "smaller than the window"),
        (
            lambda: tf.nn.sparse_softmax_cross_entropy_with_logits([4], IMAGE[0, 0, :1]),
            r"4 is outside \[0, 4\)",
        ),
        (lambda: tf.nn.softmax(1.0), "axis of classes"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        call()
