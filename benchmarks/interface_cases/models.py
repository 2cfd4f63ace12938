"""Keras, apart from the plain training step."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from interface_cases.common import case, floats, integers, sentences, sequences, weights


def seeded(model):
    """The model with weights that do not depend on the library."""
    for variable in model.trainable_weights:
        variable.assign(weights(*variable.shape) * 0.5)
    return model


def stack(shape, *parts, dtype="float32"):
    return seeded(keras.Sequential([keras.Input(shape, dtype=dtype), *parts]))


def mlp(width):
    return stack([37], layers.Dense(width, "relu"), layers.Dense(width, "gelu"), layers.Dense(5, "softmax"))


def cnn(side, filters):
    body = [layers.Conv2D(filters, 3, activation="relu"), layers.BatchNormalization(), layers.MaxPool2D()]
    return stack([side, side, 3], *body, layers.Conv2D(filters * 2, 3), layers.GlobalAvgPool2D())


def reader(width, *parts):
    return stack(
        [None], layers.Embedding(1000, width, mask_zero=True), *parts, layers.Dense(1), dtype="int32"
    )


def fitting(model, optimizer, *data, **options):
    model.compile(optimizer, "mse")
    return lambda: model.fit(*data, verbose=0, shuffle=False, **options).history["loss"]


@case("Keras", (70, 24), (5000, 420))
def predict(count, width):
    model, x = mlp(width), floats(count, 37)
    return lambda: model.predict(x, verbose=0)


@case("Keras", (200, 24), (4000, 300))
def evaluate_with_metrics(count, width):
    model, x, y = mlp(width), floats(count, 37), np.eye(5, dtype="float32")[integers(5, count)]
    metrics = ["accuracy", keras.metrics.AUC(), keras.metrics.Precision(), "top_k_categorical_accuracy"]
    model.compile("sgd", "categorical_crossentropy", metrics=metrics)
    return lambda: model.evaluate(x, y, verbose=0)


@case("Keras", (1, 20, 6), (24, 70, 40))
def eager_CNN_call(count, side, filters):
    model, x = cnn(side, filters), floats(count, side, side, 3)
    return lambda: model(x)


@case("Keras", (2, 9, 12), (40, 50, 100))
def eager_masked_LSTM_call(count, longest, width):
    model = reader(width, layers.Bidirectional(layers.LSTM(width)))
    x = keras.utils.pad_sequences(sequences(count, longest), padding="post")
    return lambda: model(x)


@case("Keras", (2, 11, 16), (12, 150, 96))
def eager_attention(count, length, width):
    x, inputs = floats(count, length, width), keras.Input([length, width])
    attended = layers.MultiHeadAttention(4, width // 4)(inputs, inputs, use_causal_mask=True)
    model = seeded(keras.Model(inputs, layers.LayerNormalization()(inputs + attended)))
    return lambda: model(x)


@case("Keras", (100, 12, 10), (200, 60, 72))
def fit_masked_bidirectional_GRU(count, longest, width):
    x = keras.utils.pad_sequences(sequences(count, longest), padding="post")
    return fitting(reader(width, layers.Bidirectional(layers.GRU(width))), "adam", x, floats(count))


def varying_batches(count, longest):
    batches = [(integers(1000, 16, length + 3), floats(16)) for length in integers(longest, count)]
    spec = tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None])
    dataset = tf.data.Dataset.from_generator(lambda: iter(batches), output_signature=spec)
    return dataset.apply(tf.data.experimental.assert_cardinality(count))


@case("Keras", (20, 20, 12), (110, 250, 20))
def fit_batches_of_varying_length(count, longest, width):
    model = reader(width, layers.Dense(width, "relu"), layers.GlobalAveragePooling1D())
    return fitting(model, "adam", varying_batches(count, longest))


@case("Keras", (10, 20, 12), (30, 120, 32))
def first_epoch_of_varying_length(count, longest, width):
    batches = varying_batches(count, longest)
    return lambda: fitting(reader(width, layers.LSTM(width)), "adam", batches)()


@case("Keras", (200, 10), (900, 90))
def fit_embedding_with_RMSprop(count, width):
    model = reader(width, layers.GlobalAveragePooling1D())
    return fitting(model, "rmsprop", integers(1000, count, width), floats(count))


@case("Keras", (200, 10), (900, 90))
def fit_embedding_with_Adagrad(count, width):
    model = reader(width, layers.GlobalAveragePooling1D())
    return fitting(model, keras.optimizers.Adagrad(clipnorm=1.0), integers(1000, count, width), floats(count))


@case("Keras", (10,), (400,))
def eager_step_of_each_optimizer(width):
    names = ["sgd", "rmsprop", "adam", "adamw", "adadelta", "adamax", "adafactor", "nadam", "ftrl", "lion"]
    pairs = [(keras.optimizers.get(name), keras.Variable(floats(width, width))) for name in names]
    gradient = tf.constant(weights(width, width))

    def run():
        for optimizer, variable in pairs:
            optimizer.apply([gradient], [variable])
        return [variable.value for _, variable in pairs]

    return run


@case("Keras", (200, 24), (1500, 330))
def fit_in_mixed_precision(count, width):
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    model = mlp(width)
    keras.mixed_precision.set_global_policy("float32")
    return fitting(model, "adam", floats(count, 37), floats(count, 5), batch_size=100)


@case("Keras", (300,), (3000,))
def fit_with_preprocessing_layers(count):
    numbers, word = keras.Input([6]), keras.Input([1], dtype="string")
    lookup = layers.StringLookup(vocabulary=[f"w{n}" for n in range(40)], output_mode="one_hot")
    buckets = layers.Discretization([-1.0, 0.0, 1.0], output_mode="multi_hot")
    joined = layers.Concatenate()(
        [layers.Normalization(mean=1, variance=2)(numbers), lookup(word), buckets(numbers)]
    )
    model = seeded(keras.Model([numbers, word], layers.Dense(1)(layers.Dense(30, "relu")(joined))))
    words = tf.constant([[f"w{n}"] for n in integers(50, count)])
    return fitting(model, "adam", [tf.constant(floats(count, 6)), words], floats(count), validation_split=0.2)


@case("Keras", (8, 16), (40, 64))
def generate_from_a_growing_prompt(steps, width):
    model = reader(width, layers.GRU(width))

    def run():
        function, tokens = tf.function(model, reduce_retracing=True), [[5]]
        for _ in range(steps):
            tokens[0].append(int(abs(function(tf.constant(tokens))[0, 0]) * 99) + 1)
        return len(tokens[0])

    return run


@case("Keras", (100, 300), (2000, 20_000))
def fit_on_sparse_inputs(count, width):
    places = np.stack(
        [np.arange(count).repeat(5), np.sort(integers(width // 5, count, 5) * 5 - range(5)).ravel()], 1
    )
    x = tf.sparse.reorder(tf.SparseTensor(places, floats(count * 5), [count, width]))
    model = seeded(keras.Sequential([keras.Input([width], sparse=True), layers.Dense(16), layers.Dense(1)]))
    return fitting(model, "adam", tf.data.Dataset.from_tensor_slices((x, floats(count))).batch(50))


@case("Keras", (200,), (5000,))
def adapt(count):
    texts, numbers = tf.data.Dataset.from_tensor_slices(sentences(count)).batch(64), floats(count, 20)

    def run():
        vectorizer, normalizer = layers.TextVectorization(), layers.Normalization()
        vectorizer.adapt(texts)
        normalizer.adapt(numbers)
        return vectorizer.vocabulary_size(), normalizer.variance

    return run


@case("Keras", (3, 20), (25, 500))
def build_save_and_load(depth, width):
    def run():
        keras.Sequential([keras.Input([width]), *(layers.Dense(width) for _ in range(depth))]).save("m.keras")
        return keras.saving.load_model("m.keras").count_params()

    return run


@case("Keras", (20, 6), (50, 20))
def build_and_first_fit(side, filters):
    return lambda: fitting(cnn(side, filters), "adam", floats(70, side, side, 3), floats(70, filters * 2))()


@case("SavedModel", (1, 20, 6), (20, 70, 24))
def loaded_signature(count, side, filters):
    cnn(side, filters).export("model", verbose=False)
    loaded, x = tf.saved_model.load("model"), tf.constant(floats(count, side, side, 3))
    return lambda: loaded.signatures["serving_default"](x)


@case("SavedModel", (6, 24), (90, 200))
def load_and_serve_each_batch_size(sizes, width):
    mlp(width).export("model", verbose=False)
    batches = [floats(count + 1, 37) for count in range(sizes)]

    def run():
        loaded = tf.saved_model.load("model")
        return [loaded.serve(batch) for batch in batches]

    return run


@case("SavedModel", (20, 6), (60, 90))
def export(side, filters):
    model = cnn(side, filters)
    return lambda: [model.export("model", verbose=False), model.count_params()][1]
