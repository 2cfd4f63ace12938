"""TensorFlow builds graphs in TensorFlow 1's own style and runs them. We import them and run them too."""

import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import headrace
from oracle import asked_of_tensorflow, assert_same, outcome, plain, same_as_tensorflow, tensorflow_python

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
FEEDS = [{"x:0": X, "flag:0": True}, {"x:0": -X[:2], "flag:0": False}, {"x:0": X, "flag:0": True}]


def branches(tf, x, flag):
    w = tf.Variable(X[0], name="w")
    inner = lambda: tf.cond(x[0, 0] > 0, lambda: x * w, lambda: x[:1] - w)
    first = tf.cond(flag, inner, lambda: tf.tanh(x))
    second, count = tf.cond(flag, lambda: (tf.exp(first), 1), lambda: (first * w, 2))
    fixed = tf.cond(tf.constant(False), lambda: x + 1, lambda: x + 2)
    return [second, count, fixed, *tf.gradients(tf.reduce_sum(second**2), [x, w])]


def effects_in_branches(tf, x, flag):
    total = tf.Variable(0.0)
    update = tf.cond(flag, lambda: tf.assign_add(total, x[0, 0]), lambda: tf.assign(total, total * 3))
    follower = tf.Variable(total.initialized_value() + 5)
    with tf.control_dependencies([update, tf.assert_less(x[0, 0], 100.0)]):
        return [total.read_value() + 0, follower + 0]


def recurrence(tf, x):
    w = tf.Variable(X[:3], name="w")
    states = tf.scan(lambda h, row: tf.tanh(tf.linalg.matvec(w, h) + row), x)
    return w, states


def loops(tf, x, flag):
    def outer(i, rows):
        power = tf.while_loop(lambda j, p: j < i, lambda j, p: (j + 1, p * x[0]), (0, x[1]))[1]
        return i + 1, tf.concat([rows, tf.cond(flag, lambda: power, lambda: -power)[None]], 0)

    shapes = tf.TensorShape([]), tf.TensorShape([None, 3])
    grown = tf.while_loop(lambda i, rows: i < 3, outer, (0, x[:1]), shapes)[1]
    pieces = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False).write(0, x).write(1, x[:1])
    inside = tf.cond(flag, lambda: tf.map_fn(tf.sin, x), lambda: x)
    return [grown, recurrence(tf, x)[1], pieces.concat(), inside]


def gradients_of_loops(tf, x, flag):
    w, states = recurrence(tf, x)
    return tf.gradients(tf.reduce_sum(states**2), [x, w])


def training(tf, x, flag):
    results, train = [], tf.train
    for use_resource in (False, True):
        for optimizer in (
            train.GradientDescentOptimizer(0.1),
            train.AdamOptimizer(0.1),
            train.MomentumOptimizer(0.1, 0.5),
            train.FtrlOptimizer(0.1, l1_regularization_strength=0.1, l2_regularization_strength=0.2),
        ):
            w, table = (tf.Variable(each, use_resource=use_resource) for each in (X[0], X))
            joined = tf.concat([x * w, tf.gather(table, [1, 1, 2])], 0)
            with tf.control_dependencies([optimizer.minimize(tf.reduce_sum(joined**2), var_list=[w, table])]):
                results += [w.read_value() + 0, table.read_value() + 0]
    return results


def older_ops(tf, x, flag):
    raw, ids = tf.raw_ops, tf.cast(x * 2, tf.int32)
    sparse = {"indices": [[2, 1], [0, 0], [2, 0]], "values": x[0], "dense_shape": [4, 2]}
    example = tf.train.Example()
    example.features.feature["a"].float_list.value.extend([1, 2])
    example.features.feature["c"].float_list.value.extend([3])
    parsed = raw.ParseExample(
        serialized=[example.SerializeToString()],
        names=[],
        sparse_keys=["c"],
        dense_keys=["a", "b"],
        dense_defaults=[tf.constant([]), tf.constant([7], tf.int64)],
        sparse_types=[tf.float32],
        dense_shapes=[[2], [1]],
    )
    filled = raw.SparseFillEmptyRows(**sparse, default_value=x[1, 1])
    means = [
        op(data=x, indices=[0, 1, 1], segment_ids=[0, 0, 2])
        for op in (raw.SparseSegmentMean, raw.SparseSegmentSqrtN)
    ]
    return tf.nest.flatten([
        means,
        parsed,
        raw.BatchMatMul(x=x[None], y=x[None], adj_y=True),
        raw.Gather(params=x, indices=[1, 0]),
        raw.PreventGradient(input=x),
        raw.Bincount(arr=abs(ids), size=3, weights=x),
        raw.Bincount(arr=abs(ids), size=3, weights=tf.zeros([0])),
        raw.ConcatOffset(concat_dim=-1, shape=[[2, 3], [2, 5], [2, 1]]),
        filled,
        raw.SparseReshape(input_indices=sparse["indices"], input_shape=[4, 2], new_shape=[2, -1]),
        raw.SparseSegmentSum(data=x, indices=[0, 1, 1], segment_ids=[0, 0, 2]),
        raw.DenseToDenseSetOperation(set1=ids, set2=-ids, set_operation="union"),
        raw.ShardedFilename(basename="model", shard=1, num_shards=20),
        tf.scatter_add(tf.Variable(X), [0, 0], x[:2]) + 0,
    ])  # fmt: skip


def datasets(tf, x, flag):
    counts = tf.data.Dataset.range(1, 4).flat_map(lambda n: tf.data.Dataset.from_tensors(n).repeat(2))
    padded = counts.map(tf.range).shuffle(3, seed=1).padded_batch(2, [None]).prefetch(1)
    rows = tf.data.make_initializable_iterator(tf.data.Dataset.from_tensor_slices(x).batch(2))
    with tf.control_dependencies([rows.initializer]):
        return [tf.data.make_one_shot_iterator(padded).get_next(), rows.get_next()]


GRAPHS = [branches, effects_in_branches, loops, gradients_of_loops, training, older_ops, datasets]


@contextlib.contextmanager
def tensorflow_1(tf):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    v1.disable_resource_variables()
    try:
        with tf.Graph().as_default():
            yield v1
    finally:
        v1.enable_control_flow_v2()
        v1.enable_resource_variables()


def run_all(v1, names):
    with v1.Session() as session:
        session.run("init")
        return [session.run(names, feeds) for feeds in FEEDS]


@asked_of_tensorflow
def old_graphs(tf):
    found = {}
    for build in GRAPHS:
        with tensorflow_1(tf) as v1:
            inputs = v1.placeholder(tf.float32, [None, 3], "x"), v1.placeholder(tf.bool, [], "flag")
            names = [tf.convert_to_tensor(each).name for each in build(v1, *inputs)]
            v1.global_variables_initializer()
            found[build.__name__] = v1.get_default_graph().as_graph_def().SerializeToString(), names
            found[build.__name__] += (run_all(v1, names),)
    return found


@pytest.mark.parametrize("name", [build.__name__ for build in GRAPHS])
def test_a_graph_gives_what_tensorflow_gave(name):
    data, names, expected = old_graphs()[name]
    with tf.Graph().as_default() as first:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(data), name="")
    with tf.Graph().as_default():
        tf.import_graph_def(first.as_graph_def(), name="")
        assert_same(run_all(tf.compat.v1, names), expected, 1e-4)


def test_a_frozen_loop_compiles_and_differentiates_inside_a_function():
    v1, (data, names, expected) = tf.compat.v1, old_graphs()["loops"]
    with v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(v1.GraphDef.FromString(data), name="")
        session.run("init")
        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, [names[1][:-2]])
    function = tf.function(lambda x: tf.import_graph_def(frozen, {"x:0": x}, [names[1]])[0])
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        loss = tf.reduce_sum(function(x) ** 2)
    assert_same(function(x), expected[0][1], 1e-4)
    assert_same(tape.gradient(loss, x), old_graphs()["gradients_of_loops"][2][0][0], 1e-4)


@same_as_tensorflow
def test_gradients_and_errors_of_the_sparse_ops(tf):
    raw, x, results = tf.raw_ops, tf.constant(X), []
    for op in (raw.SparseSegmentSum, raw.SparseSegmentMean, raw.SparseSegmentSqrtN):
        with tf.GradientTape() as tape:
            tape.watch(x)
            rows = op(data=x, indices=[0, 1, 1], segment_ids=[0, 0, 2])
            sparse = {"indices": [[2, 1], [0, 0], [2, 0]], "values": rows[0], "dense_shape": [4, 2]}
            loss = tf.reduce_sum(raw.SparseFillEmptyRows(**sparse, default_value=rows[2, 0])[1] ** 2)
        results.append(tf.convert_to_tensor(tape.gradient(loss, x)))
        results.append(outcome(lambda op=op: op(data=x, indices=[0, 9], segment_ids=[0, 1])))
        results.append(outcome(lambda op=op: op(data=x, indices=[0, 1], segment_ids=[1, 0])))
    return results, outcome(
        lambda: raw.SparseReshape(input_indices=[[0]], input_shape=[5], new_shape=[2, -1])
    )


def test_bucketizing_for_boosted_trees():
    # TensorFlow still defines this op, but no longer has a kernel to compare with.
    (buckets,) = tf.raw_ops.BoostedTreesBucketize(
        float_values=[[0.0, 1.0, 1.5, 9.0]], bucket_boundaries=[[1.0, 2.0]]
    )
    assert buckets.numpy().tolist() == [0, 0, 1, 1]


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


@asked_of_tensorflow
def old_model(tf):
    with tempfile.TemporaryDirectory() as folder, tensorflow_1(tf) as v1, v1.Session() as session:
        Path(folder, "words.txt").write_text("weir\nsluice\n")
        asset = tf.constant(f"{folder}/words.txt")
        initializer = tf.lookup.TextFileInitializer(asset, tf.string, -2, tf.int64, -1)
        words = v1.placeholder(tf.string, [None], "words")
        ids = v1.lookup.StaticHashTable(initializer, 2).lookup(words)
        rows = v1.get_variable("rows", [4, 3], partitioner=v1.fixed_size_partitioner(2))
        scores = tf.gather(tf.convert_to_tensor(rows), ids) * v1.Variable(2.0, name="scale")
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        builder = v1.saved_model.Builder(f"{folder}/whole")
        signatures = {"score": v1.saved_model.predict_signature_def({"words": words}, {"scores": scores})}
        builder.add_meta_graph_and_variables(
            session, ["serve"], signatures, [asset], main_op=v1.tables_initializer()
        )
        builder.save()
        return files_in(f"{folder}/whole"), session.run(scores, {words: ["sluice", "?"]})


@pytest.fixture
def model(tmp_path):
    for name, data in old_model()[0].items():
        (tmp_path / "model" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "model" / name).write_bytes(data)
    return tmp_path / "model"


def test_an_old_saved_model_loads_and_differentiates(model):
    loaded, expected = tf.saved_model.load(model), old_model()[1]
    with tf.GradientTape() as tape:
        scores = loaded.signatures["score"](words=tf.constant(["sluice", "?"]))["scores"]
    assert_same(scores, expected)
    scale = loaded.variables[-1]
    assert scale.name == "scale:0"
    np.testing.assert_allclose(tape.gradient(scores, scale), expected.sum() / 2, rtol=1e-5)
    scale.assign(4.0)
    assert_same(loaded.signatures["score"](tf.constant(["sluice", "?"]))["scores"], 2 * expected)


def test_an_old_sharded_saver_saves_again(model, tmp_path):
    v1 = tf.compat.v1
    with v1.Session(graph=tf.Graph()) as session:
        with pytest.raises(RuntimeError, match="serve"):
            v1.saved_model.load(session, ["train"], model)
        meta = v1.saved_model.load(session, ["serve"], model)
        v1.train.Saver(saver_def=meta.saver_def).save(session, tmp_path / "copy" / "ckpt")
    assert not [path for path in (tmp_path / "copy").iterdir() if path.is_dir()]
    original = tf.train.load_variable(str(model / "variables" / "variables"), "rows")
    np.testing.assert_array_equal(tf.train.load_variable(str(tmp_path / "copy"), "rows"), original)


def test_an_asset_cannot_leave_the_folder(model):
    (model / "assets" / "words.txt").rename(model.parent / "words.txt")
    (model / "assets" / "words.txt").symlink_to(model.parent / "words.txt")
    with pytest.raises(ValueError, match="outside its folder"):
        tf.saved_model.load(model)


def test_an_imported_graph_reads_only_what_it_is_given(tmp_path):
    (path := tmp_path / "notes.txt").write_text("notes")
    with tf.Graph().as_default() as graph:
        tf.io.read_file(tf.constant(str(path), name="path"), name="read")
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(graph.as_graph_def(), name="")
        assert session.run("read:0", {"path:0": str(path)}) == b"notes"
        with pytest.raises(tf.errors.PermissionDeniedError, match="allow_paths"):
            session.run("read:0")
        headrace.allow_paths(path)
        assert session.run("read:0") == b"notes"


@asked_of_tensorflow
def graph_with_queue(tf):
    with tensorflow_1(tf) as v1:
        tf.add(v1.FIFOQueue(2, tf.int64).dequeue(name="next"), 1, name="plus")
        tf.negative(v1.py_func(abs, [1.0], tf.float32, name="call"), name="minus")
        return v1.get_default_graph().as_graph_def().SerializeToString()


def test_unknown_ops_fail_only_if_run():
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_with_queue()), name="")
        assert session.graph.get_operation_by_name("call").type == "PyFunc"
        assert session.run(["plus:0", "minus:0"], {"next:0": 1, "call:0": 2.0}) == [2, -2.0]
        for name, op in (("plus:0", "FIFOQueueV2"), ("minus:0", "PyFunc")):
            with pytest.raises(tf.errors.UnimplementedError, match=op):
                session.run(name)


@same_as_tensorflow
def test_import_options_and_errors(tf):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        tf.negative(v1.placeholder(tf.float32, [2], "x"), name="y")
    graph_def, damaged = graph.as_graph_def(), graph.as_graph_def()
    damaged.node[1].input[0] = "y"
    with tf.Graph().as_default(), v1.Session() as session:
        first, op = tf.import_graph_def(graph_def, {"x": tf.constant([1.0, 2.0])}, ["y:0", "y"])
        (second,) = tf.import_graph_def(graph_def, {"x:0": first}, ["y:0"])
        return [
            [first.name, op.type, second.name, second.shape, session.run(second)],
            outcome(tf.import_graph_def, graph_def, {"z:0": first}),
            outcome(tf.import_graph_def, graph_def, {"x:0": tf.constant([1, 2])}),
            outcome(tf.import_graph_def, graph_def, None, ["z:0"]),
            outcome(tf.import_graph_def, graph_def, None, ["y:3"]),
            outcome(tf.import_graph_def, damaged),
            outcome(tf.import_graph_def, "graph.pb"),
        ]


USES_OUR_FILES = """
import json, sys, tensorflow as tf
v1, folder, x = tf.compat.v1, sys.argv[1], [[1.0, 2.0, 3.0]]
with v1.Session(graph=tf.Graph()) as session:
    v1.train.import_meta_graph(f"{folder}/ckpt.meta").restore(session, f"{folder}/ckpt")
    session.run(v1.get_collection("train_op"), {"x:0": x})
    trained = session.run("y:0", {"x:0": x})
served = tf.saved_model.load(f"{folder}/model").signatures["serving_default"](x=tf.constant(x))["y"].numpy()
with v1.Session(graph=tf.Graph()) as session:
    tf.import_graph_def(v1.GraphDef.FromString(open(f"{folder}/frozen.pb", "rb").read()), name="")
    frozen = session.run("y:0", {"x:0": x})
print(json.dumps([each.tolist() for each in (served, frozen, trained)]))
"""


def test_tensorflow_uses_our_files(tmp_path):
    v1, row = tf.compat.v1, [[1.0, 2.0, 3.0]]
    with tf.Graph().as_default(), v1.Session() as session:
        x, w = v1.placeholder(tf.float32, [None, 3], "x"), tf.Variable(X)
        y = tf.nn.softmax(tf.matmul(x, w, transpose_b=True) + tf.gather(w, [0])[:, :1], name="y")
        step = v1.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(y[:, 0]))
        session.run(v1.global_variables_initializer())
        session.run(step, {x: row})
        v1.train.Saver().save(session, tmp_path / "ckpt")
        v1.saved_model.simple_save(session, tmp_path / "model", {"x": x}, {"y": y})
        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
        tf.io.write_graph(frozen, tmp_path, "frozen.pb", as_text=False)
        before = session.run([y, step], {x: row})[0]
        after = session.run(y, {x: row})
    command = [*tensorflow_python(), "-c", USES_OUR_FILES, str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-2000:]
    np.testing.assert_allclose(json.loads(done.stdout), plain([before, before, after]), atol=1e-5)


def test_a_session_serves_a_model_whose_functions_make_its_table(tmp_path):
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [3.0]), 1.0)
    module.scale = tf.Variable(2.0)
    serve = tf.function(lambda words: module.table[words] * module.scale)
    tf.saved_model.save(module, tmp_path, serve.get_concrete_function(tf.TensorSpec([None], tf.string)))
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], tmp_path).signature_def[
            "serving_default"
        ]
        feeds = {signature.inputs["words"].name: ["a", "b"]}
        assert session.run(signature.outputs["output_0"].name, feeds).tolist() == [6.0, 2.0]
