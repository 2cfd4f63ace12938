"""A second set of workloads, to show whether the lead is general: `compare.py --only more_workloads:NAME`.

`python benchmarks/more_workloads.py` prints all their names in that form.
"""

import numpy as np
from workloads import cnn, dense_stack, mlp, normal, rng, sized, transformer, weight


def gru(e, batch, steps, inputs, units):
    def loss(p, xs, y):
        def cell(h, x):
            gates = e.sigmoid(x[:, : 2 * units] + h @ p[1])
            keep, reset = gates[:, :units], gates[:, units:]
            return keep * h + (1 - keep) * e.tanh(x[:, 2 * units :] + (reset * h) @ p[2])

        return e.xent(e.fold(cell, e.zeros((batch, units)), xs @ p[0]) @ p[3] + p[4], y)

    weights = [
        weight(inputs, 3 * units),
        weight(units, 2 * units),
        weight(units, units),
        *dense_stack([units, 7]),
    ]
    data = normal(steps, batch, inputs), rng.integers(7, size=batch)
    return e.trainer(loss, weights, data), batch * steps * 3 * units * (2 * inputs + 3 * units)


def bag_of_words(e, batch, length, words, width):
    def loss(p, tokens, y):
        return e.xent(e.reshape(e.mean(e.take(p[0], tokens), 1), (batch, width)) @ p[1] + p[2], y)

    data = rng.integers(words, size=(batch, length)), rng.integers(20, size=batch)
    return e.trainer(loss, [normal(words, width), *dense_stack([width, 20])], data), 0


def statistics(e, rows, columns):
    """Reductions along both axes, and no matmul."""

    def summarize(x):
        centred = x - e.mean(x, 0)
        scores = centred / e.sqrt(e.mean(centred * centred, 0) + 1e-5)
        return e.mean(e.softmax(e.layer_norm(scores)) * x)

    return e.runner(summarize, [normal(rows, columns)]), 0


def double_precision(e, rows, width, steps):
    if hasattr(e, "jax"):
        e.jax.config.update("jax_enable_x64", True)

    def settle(x, w):
        h = e.repeat(lambda h: e.tanh(h @ w + x), x, steps)
        return e.mean(h * h)

    arrays = [normal(rows, width).astype(np.float64), weight(width, width).astype(np.float64)]
    return e.runner(settle, arrays), steps * rows * width * width


def with_keras(build):
    def workload(jit):
        import keras
        import keras_workloads

        return build(jit, keras, keras_workloads)

    return workload


@with_keras
def efficientnet(jit, keras, kit):
    return kit.predict(jit, keras.applications.EfficientNetB0, 0, side=160, batch=3)


@with_keras
def fit_gru(jit, keras, kit):
    layers = keras.layers
    stack = [
        layers.Conv1D(24, 5, activation="gelu"),
        layers.Bidirectional(layers.GRU(40)),
        layers.Dense(6, "softmax"),
    ]
    return kit.epoch(jit, stack, normal(600, 38, 11), 30)


@with_keras
def fit_separable(jit, keras, kit):
    layers = keras.layers
    stack = [layers.Conv2D(20, 3, strides=2, activation="relu")]
    for filters in (36, 72):
        stack += [
            layers.SeparableConv2D(filters, 3, padding="same"),
            layers.BatchNormalization(),
            layers.Activation("silu"),
        ]
    stack += [layers.GlobalAveragePooling2D(), layers.Dense(10, "softmax")]
    return kit.epoch(jit, stack, normal(200, 47, 47, 3), 20)


@with_keras
def fit_sparse(jit, keras, kit):
    """Plain gradient descent, so that only the embedding's used rows are updated."""
    layers = keras.layers
    stack = [
        layers.Embedding(100_000, 24),
        layers.Flatten(),
        layers.Dense(50, "relu"),
        layers.Dense(3, "softmax"),
    ]
    model = kit.seeded(keras.Sequential([keras.Input((12,), dtype="int32"), *stack]))
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy", jit_compile=jit)
    x, y = rng.integers(100_000, size=(10_000, 12), dtype=np.int32), rng.integers(3, size=10_000)
    return lambda: model.fit(x, y, 125, shuffle=False, verbose=0).history["loss"][0], 0


WORKLOADS = {
    "train_mlp_odd": sized(mlp, batch=93, widths=[257, 199, 43, 11]),
    "train_mlp_large_batch": sized(mlp, batch=3000, widths=[90, 320, 192, 12]),
    "train_cnn_odd": sized(cnn, batch=23, side=33, channels=[3, 20, 52]),
    "train_gru": sized(gru, batch=40, steps=45, inputs=28, units=80),
    "train_embedding": sized(bag_of_words, batch=300, length=25, words=30_000, width=40),
    "train_bert": sized(transformer, batch=6, length=96, width=768, heads=12, layers=2, words=1000),
    "reductions": sized(statistics, rows=1700, columns=900),
    "float64": sized(double_precision, rows=170, width=180, steps=25),
    "keras_efficientnet": efficientnet,
    "keras_fit_gru": fit_gru,
    "keras_fit_separable": fit_separable,
    "keras_fit_sparse": fit_sparse,
}

if __name__ == "__main__":
    print(*(f"more_workloads:{name}" for name in WORKLOADS))
