"""Strategies within one process, compared with TensorFlow's."""

import contextlib
import copy
import json
import os
import pickle
import tempfile
import threading

import numpy as np
import pytest

from oracle import outcome, same_as_tensorflow


def split_cpu(tf, count):
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)


@pytest.fixture(autouse=True)
def whole_cpu_afterwards():
    import tensorflow as tf

    yield
    split_cpu(tf, 0)


def mirrored(tf, count=2):
    split_cpu(tf, 3)
    devices = [f"CPU:{index}" for index in range(count)]
    # TensorFlow's default way of adding allows one number of replicas in a process.
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())


def replica_number(tf):
    return tf.distribute.get_replica_context().replica_id_in_sync_group


def parts(tf, strategy, value):
    return [tf.nest.map_structure(tf.identity, part) for part in strategy.experimental_local_results(value)]


@same_as_tensorflow
def test_variables_aggregate_and_synchronize(tf):
    strategy, found = mirrored(tf), {}
    for synchronization in ("ON_WRITE", "ON_READ"):
        for aggregation in ("NONE", "SUM", "MEAN", "ONLY_FIRST_REPLICA"):
            for wrap in (lambda f: f, tf.function):
                with strategy.scope():
                    v = tf.Variable(
                        [1.0, 2.0],
                        synchronization=tf.VariableSynchronization[synchronization],
                        aggregation=tf.VariableAggregation[aggregation],
                    )

                def update():
                    v.assign_add(tf.cast(replica_number(tf) + 1, tf.float32) * [1.0, 10.0])

                strategy.run(wrap(update))
                copies = lambda: [each.numpy() for each in strategy.experimental_local_results(v)]
                steps = [copies(), outcome(lambda: v + 0), v.trainable]
                if (synchronization, aggregation) != ("ON_READ", "NONE"):
                    v.assign(tf.constant([6.0, 8.0]))
                    steps += [copies(), outcome(lambda: (v.assign_add([1.0, 1.0]), copies())[1])]
                found[synchronization, aggregation, wrap is tf.function] = steps
    with strategy.scope():
        found["mean of integers"] = outcome(lambda: tf.Variable(1, aggregation=tf.VariableAggregation.MEAN))
        found["never"] = outcome(lambda: tf.Variable(1, synchronization=tf.VariableSynchronization.NONE))
        found["copies"] = [(each.name, each.device) for each in tf.Variable(1, name="w").values]
    found["made by all replicas"] = len(strategy.run(lambda: tf.Variable(1.0)).values)
    return {str(key): value for key, value in found.items()}


@same_as_tensorflow
def test_reduce_and_gather(tf):
    strategy = mirrored(tf, 3)
    uneven = strategy.experimental_distribute_values_from_function(
        lambda context: tf.range(context.replica_id_in_sync_group + 2.0)
    )
    numbers = strategy.run(lambda: replica_number(tf) + 0)
    with strategy.scope():
        v = tf.Variable(1)
    return {
        "across": [strategy.reduce(op, {"n": numbers}, None) for op in ("SUM", "mean")],
        "along": [strategy.reduce(op, uneven, 0) for op in ("SUM", "MEAN")],
        "plain": [outcome(strategy.reduce, op, tf.constant(3.0), None) for op in ("SUM", "MEAN", "MAX")],
        "misfit": outcome(strategy.reduce, "SUM", uneven, None),
        "gathered": [strategy.gather(uneven, 0), tf.function(strategy.gather)(uneven, 0)],
        "reduce_to": parts(tf, strategy, strategy.extended.reduce_to("SUM", numbers, v)),
        "batch": [tf.identity(x) for x in strategy.extended.batch_reduce_to("SUM", [(numbers, "CPU:0")])],
        "update": strategy.extended.update(v, lambda own, x: own.assign_add(x) + 0, (numbers,), group=False),
        "no tensor": outcome(tf.convert_to_tensor, numbers),
        "nested": parts(tf, strategy, {"a": uneven, "b": tf.constant(1)}),
    }


@same_as_tensorflow
def test_replicas_meet(tf):
    strategy, order = mirrored(tf), []
    x = strategy.experimental_distribute_values_from_function(
        lambda context: tf.range(context.replica_id_in_sync_group + 2.0) + 1
    )

    def merge(strategy, value):
        order.append("merge")
        return strategy.reduce("SUM", value, 0)

    def replica(x):
        context = tf.distribute.get_replica_context()
        order.append("before")
        merged = context.merge_call(merge, [x])
        order.append("after")
        with tf.GradientTape() as tape:
            tape.watch(x)
            mean = context.all_reduce("MEAN", tf.reduce_sum(x * x))
            scaled = mean * x[0]
        rows = context.all_reduce(
            "SUM", tf.IndexedSlices(x[:1, None], replica_number(tf)[None], tf.constant([3, 1]))
        )
        return (
            merged + 0,
            mean,
            tape.gradient(scaled, x),
            context.all_gather(x, 0),
            tf.convert_to_tensor(rows),
        )

    eager = parts(tf, strategy, strategy.run(replica, [x]))
    return eager, list(order), parts(tf, strategy, tf.function(lambda x: strategy.run(replica, [x]))(x))


@same_as_tensorflow
def test_contexts_and_their_mistakes(tf):
    strategy, single, distribute = mirrored(tf), tf.distribute.OneDeviceStrategy("CPU:1"), tf.distribute

    def where():
        count = distribute.get_strategy().num_replicas_in_sync
        return distribute.has_strategy(), distribute.in_cross_replica_context(), count

    def inside(strategy, function):
        with strategy.scope():
            return outcome(function)

    def meet():
        return distribute.get_replica_context().merge_call(lambda strategy: 1)

    with strategy.scope():
        generator = tf.random.Generator.from_seed(1)
    traced, number = tf.function(where), tf.function(lambda: replica_number(tf) + 0)
    losses = lambda: (tf.nn.compute_average_loss([1.0, 2.0]), tf.nn.scale_regularization_loss([1.0, 2.0]))
    return {
        "where": [where(), inside(strategy, where), strategy.run(where), single.run(where)],
        "traced": [traced(), inside(strategy, traced), parts(tf, strategy, strategy.run(lambda: number()))],
        "one device": inside(single, lambda: tf.Variable(1.0).device),
        "mixed": inside(strategy, lambda: single.run(where)),
        "nested": outcome(strategy.run, lambda: strategy.run(where)),
        "uneven": outcome(strategy.run, lambda: meet() if replica_number(tf) == 0 else 1),
        "in a function": outcome(strategy.run, lambda: tf.function(meet, autograph=False)()),
        "losses": [parts(tf, strategy, strategy.run(losses)), inside(strategy, losses)],
        "twice": outcome(distribute.MirroredStrategy, ["CPU:0", "cpu:0"]),
        "all": distribute.MirroredStrategy().extended.worker_devices,
        "random": parts(
            tf,
            strategy,
            strategy.run(generator.normal, [(2,)]),
        ),
    }


@same_as_tensorflow
def test_datasets(tf):
    strategy = mirrored(tf, 3)
    rows = tf.data.Dataset.range(25)
    dense = lambda part: part.to_tensor() if hasattr(part, "to_tensor") else tf.sparse.to_dense(part)
    listed = lambda dataset: [parts(tf, strategy, batch) for batch in dataset]
    split = strategy.experimental_distribute_dataset(rows.map(lambda n: {"n": n, "half": n / 2}).batch(7))
    ragged = rows.take(8).map(lambda n: tf.range(n + 1)).ragged_batch(5)

    @tf.function
    def total(dataset, iterator):
        found = strategy.reduce("SUM", iterator.get_next_as_optional().get_value()["n"], 0)
        for batch in dataset:
            found += strategy.reduce("SUM", batch["n"], 0)
        return found

    return {
        "split": listed(split),
        "steps": int(split.cardinality),
        "in a function": total(split, iter(split)),
        "reduced": split.reduce(np.int64(0), lambda n, batch: n + strategy.reduce("SUM", batch["n"], 0)),
        "spec": str(strategy.experimental_distribute_dataset(rows.batch(6, True)).element_spec),
        "dealt": listed(strategy.distribute_datasets_from_function(lambda context: rows.take(7).batch(2))),
        "composite": [
            [
                [dense(part) for part in batch.values]
                for batch in strategy.experimental_distribute_dataset(each)
            ]
            for each in (ragged, ragged.map(lambda batch: batch.to_sparse()))
        ],
    }


@same_as_tensorflow
def test_checkpoints_and_saved_models(tf):
    strategy = mirrored(tf)

    def new_module():
        module = tf.Module()
        module.weight = tf.Variable([1.0, 2.0])
        module.total = tf.Variable(
            0.0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM
        )
        module.scaled = tf.function(lambda x: x * module.weight)
        module.grow = tf.function(lambda: module.weight.assign_add([1.0, 1.0]) + 0)
        return module

    def gradient(module):
        with tf.GradientTape() as tape:
            y = module.scaled(tf.cast(replica_number(tf) + 1, tf.float32))
        return y, tape.gradient(y, module.weight)

    with strategy.scope():
        module, restored = new_module(), new_module()
    module.grow()
    strategy.run(lambda: (module.total.assign_add(3.0), gradient(module))[1])
    with tempfile.TemporaryDirectory() as folder:
        path = tf.train.Checkpoint(module).save(f"{folder}/state")
        tf.train.Checkpoint(restored).restore(path).assert_consumed()
        tf.saved_model.save(module, f"{folder}/model")
        plain = tf.saved_model.load(f"{folder}/model")
        with strategy.scope():
            loaded = tf.saved_model.load(f"{folder}/model")
        names = [name for name, _ in tf.train.list_variables(path)]
    return {
        "names": names,
        "restored": parts(tf, strategy, [restored.weight, restored.total]),
        "plain": [plain.scaled(tf.constant(2.0)), plain.grow(), plain.total + 0],
        "loaded": parts(tf, strategy, strategy.run(gradient, [loaded])),
    }


@same_as_tensorflow(tolerance=2e-4)
def test_keras_on_two_replicas(tf):
    strategy, keras = mirrored(tf), tf.keras
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(23, 4)).astype("float32"), rng.integers(0, 2, (23, 1)).astype("float32")
    keras.utils.set_random_seed(0)
    with strategy.scope():
        layers = (
            keras.layers.BatchNormalization(),
            keras.layers.Dropout(0.2),
            keras.layers.Dense(1, "sigmoid"),
        )
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, use_bias=False), *layers])
        model.compile(keras.optimizers.AdamW(0.05), "binary_crossentropy", metrics=["accuracy"])
    history = model.fit(x, y, 8, epochs=2, verbose=0).history
    return history, model.get_weights(), model.evaluate(x, y, 8, verbose=0), model.predict(x, 8, verbose=0)


@same_as_tensorflow
def test_clusters_and_resolvers(tf):
    resolvers, jobs = tf.distribute.cluster_resolver, {"worker": ["a:1", "b:2"], "ps": {1: "c:3"}}
    spec = tf.train.ClusterSpec(jobs)
    simple = resolvers.SimpleClusterResolver(spec, "m:1", "worker", 1, rpc_layer="grpc")
    other = resolvers.SimpleClusterResolver(tf.train.ClusterSpec({"worker": ["d:4"]}))

    def answers(resolver):
        return resolver.cluster_spec().as_dict(), resolver.master(), resolver.task_type, resolver.task_id

    empty = answers(resolvers.TFConfigClusterResolver())
    with contextlib.ExitStack() as stack:
        os.environ["TF_CONFIG"] = json.dumps(
            {"cluster": {"worker": jobs["worker"]}, "task": {"type": "worker", "index": "1"}}
        )
        stack.callback(os.environ.pop, "TF_CONFIG")
        configured = [answers(resolvers.TFConfigClusterResolver(task_id=index)) for index in (None, 0)]
    return {
        "spec": [
            repr(spec),
            spec.jobs,
            spec.job_tasks("ps"),
            spec.task_indices("ps"),
            spec.num_tasks("worker"),
        ],
        "connect": [outcome(tf.config.experimental_connect_to_cluster, each) for each in (other, jobs)],
        "message": tf.train.ClusterSpec(spec.as_cluster_def()) == spec,
        "mistakes": [outcome(tf.train.ClusterSpec, {"ps": "a"}), outcome(spec.task_address, "ps", 0)],
        "resolved": repr(
            [empty, configured, answers(simple), answers(resolvers.UnionResolver(simple, other))]
        ),
    }


def test_a_failing_replica_leaves_no_thread_and_no_scope():
    import tensorflow as tf

    strategy, threads = mirrored(tf, 3), threading.active_count()

    def replica(failing):
        if replica_number(tf) == failing:
            raise KeyError(failing)
        tf.distribute.get_replica_context().all_reduce("SUM", 1.0)

    for failing in range(3):
        with pytest.raises(KeyError, match=str(failing)):
            strategy.run(replica, [failing])
    assert threading.active_count() == threads and not tf.distribute.has_strategy()


def test_what_tensorflow_gets_wrong_or_refuses():
    import tensorflow as tf

    strategy = mirrored(tf)
    with strategy.scope():
        count = tf.Variable(
            0, synchronization=tf.VariableSynchronization.ON_READ, aggregation=tf.VariableAggregation.SUM
        )
    assert count.assign(7).numpy() == 7
    assert [each.numpy() for each in copy.deepcopy(count).values] == [4, 3]
    assert pickle.loads(pickle.dumps(count)).numpy() == 7

    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(tf.distribute.get_replica_context().all_gather(x, 0) ** 2)
        return tape.gradient(total, x)

    x = strategy.experimental_distribute_values_from_function(
        lambda context: tf.range(context.replica_id_in_sync_group + 1.0) + 1
    )
    assert [each.numpy().tolist() for each in strategy.run(gradient, [x]).values] == [[4], [4, 8]]
    with pytest.raises(ValueError, match="not created in this strategy's scope"):
        strategy.extended.update(tf.Variable(1), lambda v: v.assign(2))
    with pytest.raises(ValueError, match="Batch the dataset"):
        strategy.experimental_distribute_dataset(tf.data.Dataset.range(3))


def test_keras_takes_a_first_batch_that_does_not_divide():
    import tensorflow as tf

    with mirrored(tf).scope():
        model = tf.keras.Sequential([tf.keras.layers.Dense(1, kernel_initializer="ones")])
        model.compile("sgd", "mse")
    assert model.evaluate(np.ones((3, 2)), np.zeros((3, 1)), verbose=0) == 4


def test_a_merge_call_shares_the_traces_of_the_scope():
    import tensorflow as tf

    strategy, function = mirrored(tf), tf.function(lambda: tf.constant(1))
    with strategy.scope():
        function()
    strategy.run(lambda: tf.distribute.get_replica_context().merge_call(lambda _: function()))
    assert function.experimental_get_tracing_count() == 1


@same_as_tensorflow
def test_a_mean_of_integers_keeps_its_fraction(tf):
    strategies = tf.distribute.get_strategy(), tf.distribute.OneDeviceStrategy("CPU:0")
    return [each.reduce("MEAN", tf.constant([[1, 2], [2, 2]]), 0) for each in strategies]


def test_input_goes_on_after_batches_that_fail():
    import tensorflow as tf

    def rows(_):
        values = tf.data.Dataset.from_tensor_slices([[np.nan], [np.nan], [1.0], [np.nan], [2.0]])
        return values.map(lambda x: tf.debugging.check_numerics(x, "bad row"))

    strategy = mirrored(tf)
    batches = iter(strategy.distribute_datasets_from_function(rows))
    for _ in range(3):
        with pytest.raises(tf.errors.InvalidArgumentError, match="bad row"):
            next(batches)
    assert [strategy.gather(batch, 0).numpy().tolist() for batch in batches] == [[1, 2]]
