"""`tf.compat.v1.layers`, `losses`, `metrics` and `flags`."""

import sys

import numpy as np
import tensorflow as tf

from oracle import outcome, same_as_tensorflow

RANDOM = np.random.RandomState(0)
LOGITS, IMAGES = RANDOM.randn(4, 3).astype("float32"), RANDOM.randn(2, 5, 4, 3).astype("float32")
CLASSES = np.array([0, 2, 1, 1])
ONE_HOT = np.eye(3, dtype="float32")[CLASSES]


@same_as_tensorflow
def test_losses(tf):
    v1, rows = tf.compat.v1, np.float32([1, 0, 2, 0.5])
    losses, made = v1.losses, {}
    with tf.Graph().as_default(), v1.Session() as session:
        for name in ("NONE", "SUM", "MEAN", "SUM_OVER_BATCH_SIZE", "SUM_BY_NONZERO_WEIGHTS"):
            options = {"reduction": getattr(losses.Reduction, name), "loss_collection": None}
            made[name] = [
                losses.mean_squared_error(ONE_HOT, LOGITS, rows[:, None], **options),
                losses.absolute_difference(ONE_HOT, LOGITS, 0.0, **options),
                losses.sparse_softmax_cross_entropy(CLASSES[:, None], LOGITS, rows, **options),
            ]
        losses.huber_loss(ONE_HOT, LOGITS, 2.0, 0.5)
        losses.hinge_loss(ONE_HOT, LOGITS)
        losses.log_loss(ONE_HOT, tf.sigmoid(LOGITS))
        losses.sigmoid_cross_entropy(ONE_HOT, LOGITS, label_smoothing=0.1)
        losses.softmax_cross_entropy(ONE_HOT, LOGITS, rows, 0.2)
        v1.get_variable("w", initializer=3.0, regularizer=tf.square)
        session.run(v1.global_variables_initializer())
        return {
            "values": session.run([made, losses.get_losses(), losses.get_total_loss()]),
            "other shape": outcome(losses.mean_squared_error, CLASSES, LOGITS),
            "other rank": outcome(losses.mean_squared_error, ONE_HOT, LOGITS, rows[:3]),
        }


@same_as_tensorflow
def test_metrics(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.int64, [None])
        values, updates = zip(v1.metrics.accuracy(CLASSES, x), v1.metrics.mean(x, [1.0, 2.0, 0.0, 1.0]))
        session.run(v1.local_variables_initializer())
        steps = [session.run(updates, {x: batch}) for batch in ([0, 2, 0, 0], CLASSES)]
        return steps, session.run(values), [each.name for each in v1.local_variables()]


def test_layers_match_those_of_keras():
    import keras

    v1 = tf.compat.v1
    cases = [
        ("dense", "Dense", (2, "relu"), {}),
        ("conv2d", "Conv2D", (2, 3, (2, 1), "same"), {"activation": tf.tanh}),
        ("conv2d", "Conv2D", (2, 2), {"dilation_rate": 2, "use_bias": False}),
        ("conv2d_transpose", "Conv2DTranspose", (2, 3, 2), {}),
        ("conv2d_transpose", "Conv2DTranspose", (2, 3, 2, "same"), {}),
        ("max_pooling2d", "MaxPooling2D", (2, 2, "same"), {}),
        ("average_pooling2d", "AveragePooling2D", (2, 1), {"data_format": "channels_first"}),
        ("flatten", "Flatten", (), {"data_format": "channels_first"}),
    ]
    for name, kind, args, options in cases:
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [None, *IMAGES.shape[1:]])
            y = getattr(v1.layers, name)(x, *args, **options)
            session.run(v1.global_variables_initializer())
            result, weights = session.run([y, v1.trainable_variables()], {x: IMAGES})
        layer = getattr(keras.layers, kind)(*args, **options)
        layer.build(IMAGES.shape)
        layer.set_weights(weights)
        np.testing.assert_allclose(result, layer(IMAGES), atol=1e-5, err_msg=name)
        assert y.shape.as_list() == [None, *result.shape[1:]]


def test_layers_are_numbered_and_reused():
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        for options in ({}, {}, {"reuse": True}, {"name": "out"}, {"name": "out", "reuse": True}):
            v1.layers.dense(LOGITS, 2, use_bias=False, **options)
        assert [each.name for each in v1.global_variables()] == [
            "dense/kernel:0",
            "dense_1/kernel:0",
            "out/kernel:0",
        ]


def test_batch_normalization_and_dropout_follow_a_fed_flag():
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        training = v1.placeholder(tf.bool, [])
        y = v1.layers.batch_normalization(IMAGES, momentum=0.75, training=training)
        dropped, updates = (
            v1.layers.dropout(IMAGES, training=training),
            v1.get_collection(v1.GraphKeys.UPDATE_OPS),
        )
        session.run(v1.global_variables_initializer())
        learning = session.run([y, dropped, updates], {training: True})
        session.run(updates, {training: False})
        using = session.run([y, dropped], {training: False})
    pixels = IMAGES.reshape(-1, 3)
    np.testing.assert_allclose(
        learning[0], (IMAGES - pixels.mean(0)) / np.sqrt(pixels.var(0) + 1e-3), atol=1e-5
    )
    mean, variance = pixels.mean(0) / 4, 0.75 + pixels.var(0, ddof=1) / 4
    np.testing.assert_allclose(using[0], (IMAGES - mean) / np.sqrt(variance + 1e-3), atol=1e-5)
    assert (learning[1] == 0).any() and (using[1] == IMAGES).all()


def test_flags_are_parsed_when_first_read(monkeypatch):
    flags = tf.compat.v1.flags
    monkeypatch.setattr(sys, "argv", ["program", "--depth=3", "--unknown"])
    flags.DEFINE_integer("depth", 1, "")
    flags.FLAGS.unparse_flags()
    assert flags.FLAGS.depth == 3
    del flags.FLAGS.depth
