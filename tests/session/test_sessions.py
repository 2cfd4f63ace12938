"""Graphs that are built with tf.compat.v1 and run in sessions."""

import logging
import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import tensorflow as tf

from oracle import outcome, same_as_tensorflow

X = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


@same_as_tensorflow
def test_feeds_and_fetches(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        scale = v1.placeholder_with_default(2, [], name="scale")
        middle = tf.identity(x * tf.cast(scale, tf.float32), name="middle")
        y = v1.reduce_sum(middle, reduction_indices=1, keep_dims=True, name="y")
        text = v1.placeholder(tf.string)
        joined = text + "!"
        sparse = v1.sparse_placeholder(tf.float32)
        doubled, nothing = tf.sparse.reorder(sparse), tf.no_op()
    session = v1.Session(graph=graph)
    value = v1.SparseTensorValue([[1, 0], [0, 1]], [1.0, 2.0], [2, 2])
    results = {
        "nested": session.run({"a": [y, "middle:0"], "b": (nothing, scale)}, {x: X}),
        "cut": session.run(y, {"middle:0": X[:2].tolist()}),
        "default replaced": y.eval({x: X, scale: 3}, session),
        "fed and fetched": session.run(x, {x: [[1, 2, 3]]}),
        "text": session.run(joined, {text: ["a", "é"]}),
        "sparse": session.run(doubled, {sparse: value}),
        "callable": session.make_callable(y, [x])(X),
        "unfed": outcome(session.run, y),
        "shape": outcome(session.run, y, {x: X.T}),
        "name": outcome(session.run, "nobody:0"),
        "none": outcome(session.run, None),
        "key": outcome(session.run, y, {"nobody:0": 1}),
        "lookups": [outcome(graph.get_tensor_by_name, name) for name in ("x", "x:1", "z:0")],
        "identity": [x == x, x == y, x in [y, x], graph.get_operation_by_name("y").outputs[0] is y],
        "no default": outcome(y.eval),
    }
    graph.finalize()
    with graph.as_default():
        results["finalized"] = outcome(tf.constant, 1)
    with tf.Graph().as_default():
        results["other graph"] = outcome(session.run, tf.constant(1))
    session.close()
    return results | {"closed": outcome(session.run, y)}


@same_as_tensorflow
def test_variables_and_control_dependencies(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        count = v1.Variable(1.0, name="count")
        follower = tf.Variable(count.initial_value * 2)
        local = v1.Variable([1, 2], trainable=False, collections=[v1.GraphKeys.LOCAL_VARIABLES])
        add = v1.assign_add(count, 1.0)
        with tf.control_dependencies([add]):
            after = count.read_value() * 10
        both = tf.group(add, local.assign([3, 4]))
        branch = tf.cond(count > 3, lambda: count.assign(0.0) + 0, lambda: count + 0)
        loop = tf.while_loop(lambda i: i < 5.0, lambda i: [i + count + 1], [0.0])
        with tf.control_dependencies([tf.debugging.assert_greater(count, 100.0)]):
            checked = tf.identity(count)
        seen = [outcome(session.run, count), session.run(v1.is_variable_initialized(count))]
        v1.global_variables_initializer().run()
        seen += [
            session.run([count, follower]),
            outcome(session.run, local),
            session.run(after),
            count.eval(),
        ]
        seen += [session.run(both), session.run([count, local]), session.run(branch), session.run(add)]
        seen += [session.run(branch), session.run(count), session.run(loop), outcome(session.run, checked)]
        count.load(7.0)
        seen += [count.eval(), outcome(v1.Session(graph=graph).run, count)]
        return seen, [
            [each.name for each in listed()] for listed in (v1.global_variables, v1.local_variables)
        ]


@same_as_tensorflow
def test_variable_scopes(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        with v1.variable_scope(
            "net", initializer=v1.constant_initializer(2.0), regularizer=tf.nn.l2_loss
        ) as net:
            w = v1.get_variable("w", [2, 2])
            twice = outcome(v1.get_variable, "w", [2, 2])
            for _ in range(2):
                with v1.variable_scope(None, "layer"), tf.name_scope("ignored"):
                    v1.get_variable("b", [2], initializer=v1.zeros_initializer())
        with v1.variable_scope(net, reuse=True):
            shared = [
                v1.get_variable("w") is w,
                outcome(v1.get_variable, "w", [3]),
                outcome(v1.get_variable, "z"),
            ]
        with v1.variable_scope("net", reuse=v1.AUTO_REUSE):
            shared.append(v1.get_variable("w", [2, 2]) is w)
            v1.get_variable("n", [], tf.int32, trainable=False)
            scoped = tf.identity(w, name="copy").name
        for name, make in {
            "glorot": v1.glorot_uniform_initializer(seed=1),
            "scaling": v1.variance_scaling_initializer(2.0, seed=2),
            "truncated": v1.truncated_normal_initializer(stddev=0.1, seed=3),
            "keras style": tf.ones_initializer(),
        }.items():
            v1.get_variable(name.replace(" ", "_"), [2, 3, 2], initializer=make)
        session.run(v1.global_variables_initializer())
        return {
            "errors": [twice, shared, outcome(v1.get_variable, "vague", [None])],
            "values": {each.name: session.run(each) for each in v1.global_variables()},
            "trainable": [each.name for each in v1.trainable_variables("net/l")],
            "losses": session.run(v1.get_collection(v1.GraphKeys.REGULARIZATION_LOSSES)),
            "scoped": scoped,
        }


def optimizers(train):
    return [
        train.GradientDescentOptimizer(0.1),
        train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
        train.AdagradOptimizer(0.1),
        train.AdadeltaOptimizer(1.0),
        train.RMSPropOptimizer(0.1, momentum=0.5, centered=True),
        train.RMSPropOptimizer(0.1),
        train.AdamOptimizer(0.1),
    ]


@same_as_tensorflow(tolerance=1e-4)
def test_optimizers(tf):
    v1, results = tf.compat.v1, []
    for optimizer in optimizers(v1.train):
        with tf.Graph().as_default(), v1.Session() as session:
            table, w = tf.Variable(X, name="table"), tf.Variable(X[0], name="w")
            rows = v1.placeholder(tf.int32, [None])
            loss = tf.reduce_sum(tf.square(tf.gather(table, rows) * w))
            step = optimizer.minimize(loss, v1.train.get_or_create_global_step())
            norm = tf.norm(w)  # made after the update, and yet it reads the old value
            session.run(v1.global_variables_initializer())
            seen = [session.run([step, loss], {rows: each}) for each in ([0, 1, 1], [2, 0, 3], [4, 4, 1])]
            values = {each.name: each.eval() for each in v1.global_variables()}
            results.append([seen, values, norm.eval(), step.name, optimizer.get_slot_names()])
    return results


@same_as_tensorflow(tolerance=1e-4)
def test_eager_optimizers_schedules_and_averages(tf):
    train, results = tf.compat.v1.train, []
    for optimizer in optimizers(train):
        w = tf.Variable(X[0])
        for _ in range(2):
            optimizer.minimize(lambda w=w: tf.reduce_sum(w**4), var_list=[w])
        results.append(w.numpy())
    averages = tf.train.ExponentialMovingAverage(0.9, num_updates=3)
    for _ in range(3):
        averages.apply([w])
        w.assign_add([1.0, 2.0, 3.0])
    for step in (0, 5, 17):
        results.append(train.exponential_decay(0.1, step, 4, 0.5, staircase=step == 5)())
        results.append(train.polynomial_decay(0.1, step, 10, power=2.0, cycle=step > 10)())
        results.append(train.piecewise_constant(step, [5, 10], [1.0, 0.5, 0.1])())
    return results, averages.average(w).numpy()


@same_as_tensorflow
def test_saver(tf):
    v1 = tf.compat.v1
    with tempfile.TemporaryDirectory() as folder:
        with tf.Graph().as_default(), v1.Session() as session:
            w = v1.get_variable("net/w", initializer=X)
            x = v1.placeholder(tf.float32, [None, 6], name="x")
            v1.add_to_collection("y", tf.matmul(x, w))
            grow, saver = w.assign_add(X), v1.train.Saver(max_to_keep=2)
            session.run(w.initializer)
            for step in range(3):
                session.run(grow)
                path = saver.save(session, f"{folder}/model", step)
            saver.restore(session, saver.last_checkpoints[0])
            results = [w.eval(), outcome(saver.restore, session, f"{folder}/model-0")]
        results += [sorted(os.listdir(folder)), tf.train.latest_checkpoint(folder) == path]
        with v1.Session(graph=tf.Graph()) as session:
            v1.train.import_meta_graph(f"{path}.meta", import_scope="old").restore(session, path)
            results += [
                session.run(v1.get_collection("y"), {"old/x:0": X.T}),
                v1.trainable_variables()[0].name,
            ]
        with v1.Session(graph=tf.Graph()) as session:
            copy, other = v1.get_variable("new/w", [6, 3]), v1.get_variable("other", [2])
            v1.train.init_from_checkpoint(folder, {"net/": "new/"})
            session.run(copy.initializer)
            results += [copy.eval(), outcome(v1.train.Saver([other]).restore, session, path)]
    return results


@same_as_tensorflow
def test_iterators_and_tables(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        once = v1.data.make_one_shot_iterator(tf.data.Dataset.range(3).map(lambda n: {"n": n * 2})).get_next()
        rows = v1.placeholder(tf.float32, [None, 3])
        iterator = v1.data.make_initializable_iterator(tf.data.Dataset.from_tensor_slices(rows).batch(4))
        total = tf.reduce_sum(iterator.get_next(), 0)
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)
        seen = [outcome(session.run, once) for _ in range(4)] + [outcome(session.run, total)]
        for data in (X, X[:1]):
            session.run(iterator.initializer, {rows: data})
            seen += [outcome(session.run, total) for _ in range(3)]
        session.run(v1.tables_initializer())
        called = v1.py_func(lambda n: n + 1, [tf.constant(1, tf.int64)], tf.int64)
        return seen, session.run([table.lookup(tf.constant(["a", "b"])), called])


@same_as_tensorflow
def test_seeded_ops_start_again_in_each_session(tf):
    with tf.Graph().as_default() as graph:
        tf.compat.v1.set_random_seed(4)
        noise = tf.compat.v1.random_uniform([3], seed=5)
    sessions = [tf.compat.v1.Session(graph=graph) for _ in range(2)]
    return [[session.run(noise) for _ in range(2)] for session in sessions]


@same_as_tensorflow
def test_summaries(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session, tempfile.TemporaryDirectory() as folder:
        with tf.name_scope("train"):
            v1.summary.scalar("loss", 1.5)
            v1.summary.histogram("weights", X)
        with v1.summary.FileWriter(folder, session.graph) as writer:
            writer.add_summary(session.run(v1.summary.merge_all()), 3)
        event = list(v1.train.summary_iterator(os.path.join(folder, os.listdir(folder)[0])))[-1]
    return event.step, [
        [each.tag, each.simple_value, each.histo.sum, list(each.histo.bucket), list(each.histo.bucket_limit)]
        for each in event.summary.value
    ]


@same_as_tensorflow
def test_wrap_function(tf):
    def add_to_total(x, should_add):
        total = tf.Variable(5.0)
        total.assign(0.0)  # nothing depends on it, so it never runs
        with tf.control_dependencies([total.assign_add(x)] if should_add else []):
            read = total.read_value()
        return {
            "total": read,
            "double": tf.multiply(x, 2.0, "double"),
        }

    wrapped = tf.compat.v1.wrap_function(add_to_total, [tf.TensorSpec([], name="x"), True])
    double, x = wrapped.prune("x:0", "double:0"), tf.constant(3.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = double(x)
    return wrapped(x), wrapped(x), y, tape.gradient(y, x)


@same_as_tensorflow
def test_older_parameters_and_moved_names(tf):
    v1, image = tf.compat.v1, X.reshape(1, 3, 2, 3)
    return [
        v1.expand_dims(X, dim=1),
        outcome(lambda: v1.reduce_max(X, 0, reduction_indices=1)),
        v1.shape(X, "name", tf.int64),
        v1.argmax(X, dimension=1),
        v1.transpose(X, None, "name"),
        v1.zeros_like(X, None, None, False),
        v1.nn.conv2d(image, filter=np.ones((2, 2, 3, 1), "f"), strides=[1, 1, 1, 1], padding="SAME"),
        v1.nn.moments(X, [0], keep_dims=True),
        v1.nn.dropout(X, 1.0),
        v1.nn.softmax_cross_entropy_with_logits(labels=abs(X), logits=X),
        v1.log(abs(X)),
        v1.matrix_transpose(X),
        v1.string_to_number(["1.5"]),
        v1.sparse_tensor_to_dense(tf.sparse.from_dense(X)),
        v1.count_nonzero(X, 1),
    ]


def test_reads_come_before_writes_that_they_do_not_wait_for():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        count = tf.Variable(1)
        add = count.assign_add(1)
        later = count * 10
        session.run(count.initializer)
        assert session.run([add, later]) == [2, 10]


def test_an_initial_value_may_use_other_variables():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        first = tf.Variable(tf.random.normal([3]))
        second = tf.Variable(first * 2)
        session.run(tf.compat.v1.global_variables_initializer())
        np.testing.assert_array_equal(second.eval(), 2 * first.eval())


def test_restoring_checks_shapes(tmp_path):
    tf.compat.v1.train.Saver({"w": tf.Variable(X)}).save(None, tmp_path / "model")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        saver = tf.compat.v1.train.Saver([tf.Variable(X.T, name="w")])
        with pytest.raises(tf.errors.InvalidArgumentError, match="shape"):
            saver.restore(session, tmp_path / "model")


@pytest.mark.parametrize("name", ["batch_to_space", "sparse_matmul", "no_such_name"])
def test_a_name_whose_meaning_changed_is_refused(name):
    with pytest.raises(AttributeError, match=f"does not provide tf.compat.v1.{name}"):
        getattr(tf.compat.v1, name)


def test_logging(caplog):
    log = tf.compat.v1.logging
    with caplog.at_level(log.INFO, "tensorflow"):
        log.info("step %d", 3)
        log.set_verbosity(log.ERROR)
        log.warning("hidden")
    assert caplog.record_tuples == [("tensorflow", logging.INFO, "step 3")]


def test_disabling_eager_execution():
    program = """if True:
        import tensorflow.compat.v1 as tf
        tf.disable_v2_behavior()
        tf.constant(1, name="old")
        tf.reset_default_graph()
        x = tf.placeholder(tf.float32)
        w = tf.get_variable("w", initializer=3.0)
        step = tf.train.GradientDescentOptimizer(0.25).minimize(tf.function(lambda: (w - x) ** 2)())
        session = tf.InteractiveSession()
        tf.global_variables_initializer().run()
        step.run({x: 1.0})
        print(tf.executing_eagerly(), tf.get_default_graph().get_operations()[0].name, w.eval())
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "Placeholder", "2.0"], done.stderr


@same_as_tensorflow
def test_training_through_a_loop_and_a_branch(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, w = v1.placeholder(tf.float32, [None, 3]), tf.Variable(X[0])
        y = tf.map_fn(lambda row: row * w, x)
        loss = tf.cond(x[0, 0] > 0, lambda: tf.reduce_sum(y * w), lambda: tf.reduce_sum(y))
        step = v1.train.GradientDescentOptimizer(0.1).minimize(loss)
        session.run(w.initializer)
        return [(session.run([step, loss], {x: rows}), w.eval()) for rows in (X, -X[:2])]


@same_as_tensorflow
def test_the_eager_seed_does_not_reach_a_graph(tf):
    tf.random.set_seed(5)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        drawn = session.run(tf.random.uniform([3], seed=1))
    tf.random.set_seed(None)
    return drawn
