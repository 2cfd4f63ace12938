"""Unmodified Keras, against itself on TensorFlow."""

import subprocess
import sys

import numpy as np
import pytest

import headrace
from oracle import outcome, same_as_tensorflow

# Keras says this of its own LSTM, which does use the mask.
pytestmark = pytest.mark.filterwarnings("ignore:Layer 'lstm'.*does not support masking")

ROWS = 20  # in batches of 8, so the last is short
LABELS = np.arange(ROWS) % 3
TOKENS = np.random.default_rng(0).integers(1, 9, (ROWS, 6), np.int32)
TOKENS[::2, 4:] = 0


def features(*shape):
    return np.random.default_rng(0).standard_normal((ROWS, *shape), np.float32)


def classifier(tf, x, stack, optimizer="adam", **options):
    """A seeded, compiled model. `stack(layers)` gives what lies between its input and its softmax."""
    keras = tf.keras
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    hidden = inputs = keras.Input(x.shape[1:], dtype=x.dtype.name)
    for layer in stack(keras.layers):
        hidden = layer(hidden)
    model = keras.Model(inputs, keras.layers.Dense(3, "softmax")(keras.layers.Flatten()(hidden)))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def trained(model, x, **options):
    history = model.fit(x, LABELS, batch_size=8, epochs=2, verbose=0, **options).history
    return history, model.predict(x, batch_size=8, verbose=0)


def dense(layers):
    return [layers.Dense(5, "gelu"), layers.Dropout(0.2)]


def convolutional(layers):
    return [layers.Conv2D(3, 3, use_bias=False), layers.BatchNormalization(), layers.MaxPooling2D()]


def recurrent(layers):
    return [layers.Embedding(9, 4, mask_zero=True), layers.LSTM(3)]


def attending(layers):
    attention = layers.MultiHeadAttention(2, 2, use_bias=False)
    return [layers.Embedding(9, 4), lambda x: attention(x, x, use_causal_mask=True)]


MODELS = {
    dense: features(4),
    convolutional: features(6, 6, 2),
    recurrent: TOKENS,
    attending: TOKENS,
}


@same_as_tensorflow(tolerance=1e-4)
def test_seeded_training_curves(tf):
    return {stack.__name__: trained(classifier(tf, x, stack), x) for stack, x in MODELS.items()}


@pytest.mark.parametrize("stack", MODELS)
def test_each_step_is_one_native_call(stack, capsys):
    import tensorflow as tf

    model, batch = classifier(tf, MODELS[stack], stack), (tf.constant(MODELS[stack]), tf.constant(LABELS))
    for step in (model.train_step, model.test_step, model.predict_step):
        headrace.explain(step, batch)
        assert ", 0 steps that leave native code" in capsys.readouterr().out


@same_as_tensorflow(tolerance=1e-4)
def test_optimizers_take_an_embeddings_slices(tf):
    optimizers = ["rmsprop", tf.optimizers.SGD(0.1, clipnorm=0.1, gradient_accumulation_steps=2)]
    stack = lambda layers: [layers.Embedding(9, 4)]
    return [trained(classifier(tf, TOKENS, stack, optimizer), TOKENS) for optimizer in optimizers]


@same_as_tensorflow(tolerance=1e-4)
def test_ways_to_feed_a_model(tf):
    x = features(4)
    model = classifier(tf, x, dense, steps_per_execution=2)
    dataset = tf.data.Dataset.from_tensor_slices((x, LABELS)).batch(8)
    return [
        trained(model, x, class_weight={0: 2.0, 1: 1.0, 2: 0.5}, validation_split=0.2),
        model.evaluate(dataset, verbose=0),
        model.evaluate(((x[i::2], LABELS[i::2]) for i in range(2)), steps=2, verbose=0),
        model.train_on_batch(x, LABELS),
        model.predict_on_batch(x),
    ]


@same_as_tensorflow(tolerance=2e-2)
def test_mixed_precision(tf):
    stack = lambda layers: [layers.Dense(5, "relu", dtype="mixed_float16")]
    optimizer = tf.optimizers.LossScaleOptimizer(tf.optimizers.SGD(0.1))
    return trained(classifier(tf, features(4), stack, optimizer), features(4))


@same_as_tensorflow
def test_output_shapes_come_from_tracing(tf):
    class Halves(tf.keras.layers.Layer):
        def call(self, x):
            return tf.reshape(x, [tf.shape(x)[0], 2, tf.shape(x)[1] // 2])

    symbolic = tf.keras.Input((6,))
    return Halves()(symbolic).shape, outcome(lambda: tf.reshape(symbolic, [-1]))


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_saved_model_predicts_as_before(name, tmp_path):
    import tensorflow as tf

    x = MODELS[convolutional]
    model = classifier(tf, x, convolutional)
    _, predicted = trained(model, x)
    model.save(tmp_path / name)
    loaded = tf.keras.models.load_model(tmp_path / name)
    np.testing.assert_allclose(loaded.predict(x, verbose=0), predicted, atol=1e-6)


@pytest.mark.parametrize(
    "first", ["import keras", "import tensorflow.keras.layers", "import tensorflow as tf; tf.losses"]
)
def test_either_package_may_be_imported_first(first, tmp_path):
    check = "import keras, tensorflow as tf; assert tf.keras.layers.Dense is keras.layers.Dense"
    run = subprocess.run([sys.executable, "-c", f"{first}; {check}"], cwd=tmp_path, capture_output=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, b"", b"")


@same_as_tensorflow(tolerance=1e-2)
def test_float8_layer_under_mixed_precision(tf):
    tf.keras.utils.set_random_seed(0)
    layer = tf.keras.layers.Dense(2, dtype="float8_from_mixed_bfloat16")
    return layer(features(3)[:2], training=True)


def test_tensorboard_callback(tmp_path):
    import tensorflow as tf
    from tensorflow.core.util import event_pb2
    from tensorflow.python.lib.io import tf_record

    callback = tf.keras.callbacks.TensorBoard(str(tmp_path))
    history, _ = trained(classifier(tf, features(4), dense), features(4), callbacks=[callback])
    (path,) = (tmp_path / "train").iterdir()
    events = map(event_pb2.Event.FromString, tf_record.tf_record_iterator(str(path)))
    values = [value for event in events for value in event.summary.value if value.tag == "epoch_loss"]
    assert [tf.make_ndarray(value.tensor) for value in values] == pytest.approx(history["loss"])


@same_as_tensorflow
def test_default_strategy(tf):
    strategy, x = tf.distribute.get_strategy(), tf.constant([[1.0, 2.0], [3.0, 5.0]])
    replica = tf.distribute.get_replica_context()

    def where(*_):
        return tf.distribute.in_cross_replica_context(), tf.distribute.get_replica_context() is None

    def branching(x):
        if tf.reduce_sum(x) > 0:
            x = -x
        return x

    with strategy.scope():
        variable, has_strategy = tf.Variable(1.0), tf.distribute.has_strategy()
    return {
        "modes": [has_strategy, where(), strategy.run(where), replica.merge_call(where)],
        "converted": tf.function(lambda x: strategy.run(branching, args=(x,)))(x),
        "reduced": [strategy.reduce("mean", x, 0), strategy.reduce("SUM", x, None)],
        "all_reduced": replica.all_reduce("SUM", [x]),
        "updated": strategy.extended.update(variable, lambda v, y: v * y, (2.0,), group=False),
        "bad": [outcome(strategy.run, where, x), outcome(strategy.reduce, "max", x, 0)],
    }


@same_as_tensorflow
def test_private_functions(tf):
    from tensorflow.python.framework import type_spec_registry

    ops, grid = tf.keras.ops, tf.zeros([3, 4])
    matrices = tf.sparse.from_dense(np.float32([[[0, 1], [2, 0]], [[3, 0], [4, 5]]]))
    return {
        "updates": [ops.slice_update(grid, corner, tf.ones([2, 2])) for corner in ([1, 1], [2, -1])],
        "product": tf.sparse.to_dense(ops.matmul(matrices, matrices)),
        "known branch": tf.function(lambda: ops.cond(tf.constant(True), lambda: 1.0, lambda: 1 / 0))(),
        "spec": type_spec_registry.get_name(type_spec_registry.lookup("tf.TensorSpec")),
        "text": [tf.compat.as_text(b"\xc3\xa9"), tf.compat.as_bytes("a"), outcome(tf.compat.as_text, 1)],
    }


@same_as_tensorflow
def test_legacy_backend_functions(tf):
    tf.random.set_seed(0)
    backend, images, kernel = tf.keras.backend, tf.constant(features(4, 4, 2)[:2]), tf.ones([2, 2, 2, 2])
    steps, mask = tf.constant(features(3, 2)[:2]), tf.constant([[True, True, False], [True, False, False]])
    add_up = lambda x, states: (x + states[0], [x + states[0]])
    return [
        backend.conv2d(images, kernel, dilation_rate=(2, 2)),
        backend.conv2d_transpose(images, kernel, (2, 5, 5, 2)),
        [backend.pool2d(images, (2, 2), pool_mode=mode) for mode in ("max", "avg")],
        backend.rnn(add_up, steps, [tf.zeros([2, 2])], mask=mask),
        backend.temporal_padding(steps),
        backend.gather(steps, [1]),
        backend.in_top_k(steps[0], [0, 1, 1], 1),
        backend.switch(tf.constant(False), steps, -steps),
        backend.update_add(tf.Variable(1.0), 2.0).numpy(),
        backend.random_normal_variable([2], 0.0, 1.0, seed=3).numpy(),
        backend.random_uniform_variable([2], 0.0, 1.0, seed=3).numpy(),
        backend.ctc_batch_cost(np.float32([[0], [0]]), tf.nn.softmax(steps), [[3], [2]], [[1], [1]]),
        backend.ctc_decode(tf.nn.softmax(steps), [3, 2], greedy=False),
        tf.function(lambda x: backend.gradients(x * x, x))(steps),
        tf.compat.v1.where([True, False], steps, -steps),
    ]


@same_as_tensorflow
def test_what_keras_relies_on_in_plain_ops(tf):
    two, float8 = tf.constant(2.0), tf.experimental.float8_e4m3fn
    total = lambda i, x: (i + 1, x + i)
    return {
        "float sizes": tf.reshape(tf.range(4), (two, two)),
        "plain loop variables": tf.while_loop(lambda i, x: i < 3, total, (0, np.array(0))),
        "float8": tf.cast(tf.cast([1.1, -300.0], float8), tf.float32),
        "datasets are no tensors": tf.is_tensor(tf.data.Dataset.range(2)),
        "static values": tf.function(lambda x: tf.keras.ops.associative_scan(tf.add, x))(tf.range(6)),
        "remat": tf.keras.layers.Lambda(tf.recompute_grad(tf.keras.layers.ReLU()))(tf.stack([two, -two])),
    }
