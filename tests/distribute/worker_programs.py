"""What the workers in `test_workers.py` run. Alone, the same functions give the results to compare with."""

import contextlib
import os
import pickle
import signal
import sys
import time

import numpy as np
import tensorflow as tf

import headrace

GLOBAL_BATCH = 16
RNG = np.random.default_rng(3)
X = RNG.normal(size=(51, 6)).astype("float32")  # the last batch has 3 rows: fewer than 4 workers
Y = np.argmax(X @ RNG.normal(size=(6, 3)), axis=1)
WORDS = RNG.integers(0, 9, (51, 2))
START = RNG.normal(0, 0.4, (6, 3)).astype("float32")


def number(strategy):
    return strategy.cluster_resolver.task_id or 0


def custom_loop(strategy):
    with strategy.scope():
        weights = tf.Variable(START + number(strategy))  # all start from the chief's
        table = tf.Variable(tf.ones((9, 3)))
        bias = tf.Variable(tf.zeros(3))
        seen = tf.Variable(
            0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM
        )

    def replica_step(x, words, y):
        with tf.GradientTape() as tape:
            logits = x @ weights + tf.reduce_sum(tf.gather(table, words), 1) + bias
            each = tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits)
            loss = tf.nn.compute_average_loss(each, global_batch_size=GLOBAL_BATCH)
            loss += tf.nn.scale_regularization_loss(0.01 * tf.nn.l2_loss(weights))
        gradients = tape.gradient(loss, [weights, bias, table])
        gradients = tf.distribute.get_replica_context().all_reduce("SUM", gradients)
        weights.assign_sub(gradients[0])
        bias.assign_sub(gradients[1])
        table.scatter_sub(gradients[2])
        seen.assign_add(tf.size(y))
        return each

    step = tf.function(lambda batch: strategy.reduce("MEAN", strategy.run(replica_step, batch), axis=0))
    batches = tf.data.Dataset.from_tensor_slices((X, WORDS, Y)).batch(GLOBAL_BATCH).repeat(2)
    losses = [step(batch) for batch in strategy.experimental_distribute_dataset(batches)]
    return [np.array(each) for each in (losses, weights, bias, table, seen)]


def new_model(strategy, optimizer=None, **options):
    import keras

    keras.utils.set_random_seed(1 + number(strategy))
    with strategy.scope():
        layers = [keras.layers.Dense(8, "tanh", kernel_regularizer="l2"), keras.layers.Dense(3, "softmax")]
        model = keras.Sequential([keras.Input((6,)), *layers])
        optimizer = optimizer() if optimizer else keras.optimizers.Adam(0.05)
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def keras_fit(strategy):
    model = new_model(strategy)
    history = model.fit(X, Y, GLOBAL_BATCH, epochs=2, verbose=0, validation_data=(X[:17], Y[:17])).history
    scores = model.evaluate(X[:1], Y[:1], verbose=0)
    return [model.get_weights(), history, scores, model.predict(X, GLOBAL_BATCH, verbose=0)]


def keras_hard_cases(strategy):
    """Several steps in a call, a loss scale that overflows for one row, and a worker with no rows."""
    import keras

    scaled = lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1))
    model = new_model(strategy, scaled, steps_per_execution=2)
    weights = np.where(np.arange(len(X)) == 30, 1e37, 1).astype("float32")
    model.fit(X, Y, GLOBAL_BATCH, sample_weight=weights, shuffle=False, verbose=0)
    with strategy.scope():
        normalizing = keras.Sequential([keras.Input((6,)), keras.layers.BatchNormalization()])
        normalizing.compile("sgd", "mse")
    normalizing.fit(X[:17], X[:17], batch_size=GLOBAL_BATCH, verbose=0)
    scores = normalizing.evaluate(X[:1], X[:1], verbose=0)
    is_finite = all(np.isfinite(each).all() for each in [scores, *normalizing.get_weights()])
    return [model.get_weights(), float(model.optimizer.dynamic_scale.numpy()), is_finite]


def collectives(strategy):
    own = number(strategy)
    with strategy.scope():
        first = tf.Variable("", aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)
        mean = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)

    def fused(a, b):
        return strategy.run(lambda: tf.distribute.get_replica_context().all_reduce("SUM", [a, b, a * 2]))

    def replica(x):
        first.assign(f"worker {own}")
        mean.assign(float(own))
        with tf.GradientTape() as tape:
            tape.watch(x)
            context = tf.distribute.get_replica_context()
            total = tf.reduce_sum(context.all_gather(x, 0) ** 2) + context.all_reduce("SUM", x[0])
        return tape.gradient(total, x)

    a, b = tf.fill([300, 3], own + 1.0), tf.fill([2], own + 1.0)
    vague = tf.function(fused, input_signature=[tf.TensorSpec(None)] * 2 if own else None)
    with open(f"plan-{own}.txt", "w") as file, contextlib.redirect_stdout(file):
        headrace.explain(tf.function(fused), a, b)
    return {
        "gradient": strategy.run(tf.function(replica), [tf.range(own + 1.0) + 1]).numpy().tolist(),
        "variables": [first.numpy(), mean.numpy()],
        "fused": [float(tf.reduce_mean(each)) for each in tf.function(fused)(a, b)],
        "traces differ": [float(tf.reduce_mean(each)) for each in vague(a, b)],
        "half": float(strategy.reduce("SUM", tf.constant(1.5, tf.bfloat16), None)),
        "gathered": strategy.gather(tf.constant([[f"{own}"] * (own + 1)]), 1).numpy().tolist(),
        "config": [strategy.num_replicas_in_sync, strategy.cluster_resolver.cluster_spec().jobs],
    }


def sharding(strategy):
    names = [f"part-{number(strategy)}-{index}.txt" for index in range(2)]
    for name, rows in zip(names, (range(6), range(10, 12))):
        with open(name, "w") as file:
            file.writelines(f"{row}\n" for row in rows)
    lines = tf.data.TextLineDataset(names).map(lambda line: tf.strings.to_number(line, tf.int32))

    def batches(dataset, policy="AUTO"):
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy[policy]
        distributed = strategy.experimental_distribute_dataset(dataset.batch(4).with_options(options))
        return [batch.numpy().tolist() for batch in distributed]

    own = strategy.distribute_datasets_from_function(
        lambda context: tf.data.Dataset.range(1 + 2 * context.input_pipeline_id).batch(2)
    )
    return {
        **{policy: batches(lines, policy) for policy in ("AUTO", "FILE", "DATA", "OFF")},
        "taken": batches(lines.take(4)),
        "shuffled": batches(tf.data.Dataset.range(40).shuffle(40)),
        "function": [batch.numpy().tolist() for batch in own],
    }


def saving(strategy):
    from headrace.wire import bundle_writer

    own, written, write = number(strategy), [], bundle_writer.write
    bundle_writer.write = lambda prefix, tensors: written.append(prefix) or write(prefix, tensors)
    module = tf.Module()
    with strategy.scope():
        module.value = tf.Variable(5.0)
        module.total = tf.Variable(
            0.0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM
        )
    strategy.run(lambda: module.total.assign_add(own + 1.0))
    if own == 0:
        tf.train.Checkpoint(value=module.value).write("chief/alone")
    strategy.reduce("SUM", 1, None)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(module), "shared", max_to_keep=1)
    paths = [manager.save(), manager.save()]
    latest = tf.train.latest_checkpoint("shared")
    tf.train.Checkpoint(module).write(f"own-{own}/state")
    tf.saved_model.save(module, "model")
    total = float(tf.saved_model.load("model").total)
    if own == 1:
        tf.train.Checkpoint(value=module.value).write("second/alone")
    strategy.reduce("SUM", 1, None)
    model = new_model(strategy)
    model.save_weights("model.weights.h5")
    model.load_weights("model.weights.h5")
    return {"written": written, "latest": latest == paths[-1], "total": total}


def resumable_fit(strategy):
    """The second worker kills itself in the third epoch, if there is a file that says so."""
    import keras

    def maybe_die(batch, logs):
        if number(strategy) == 1 and int(model.optimizer.iterations) == 10 and os.path.exists("die"):
            os.rename("die", "died")
            os.utime("died")
            os.kill(os.getpid(), signal.SIGKILL)

    model = new_model(strategy)
    callbacks = [
        *([] if number(strategy) else [keras.callbacks.ModelCheckpoint("chief.keras")]),
        keras.callbacks.BackupAndRestore("backup"),
        keras.callbacks.ModelCheckpoint("epochs/{epoch}.keras"),
        keras.callbacks.CSVLogger("log.csv", append=True),
        keras.callbacks.LambdaCallback(on_train_batch_end=maybe_die),
    ]
    history = model.fit(X, Y, GLOBAL_BATCH, epochs=4, verbose=0, callbacks=callbacks)
    return [model.get_weights(), history.epoch]


def _second_worker(strategy, act):
    step = tf.function(lambda x: strategy.reduce("SUM", tf.exp(x), None))
    step(tf.ones(4096))
    if number(strategy) == 1:
        act()
    step(tf.ones(4096))


def one_raises(strategy):
    _second_worker(strategy, lambda: 1 / 0)


def one_leaves(strategy):
    _second_worker(strategy, sys.exit)


def one_freezes(strategy):
    _second_worker(strategy, lambda: os.kill(os.getpid(), signal.SIGSTOP))


def one_dawdles(strategy):
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=0.5)
    _second_worker(tf.distribute.MultiWorkerMirroredStrategy(None, options), lambda: time.sleep(100))


if __name__ == "__main__":
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    results = {name: globals()[name](strategy) for name in sys.argv[1:]}
    with open(f"results-{number(strategy)}.pickle", "wb") as file:
        pickle.dump(results, file)
