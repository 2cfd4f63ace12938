"""Models saved by one library and loaded by the other must do what TensorFlow's own copies do."""

import collections
import os
import pickle
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import oracle
from oracle import asked_of_tensorflow, assert_same, outcome, plain

MODELS = {}


def model(build):
    """`build(tf, folder)` saves a model in `folder`. Its attribute `use(tf, loaded)` exercises it."""
    MODELS[build.__name__] = build
    build.used_by = lambda use: setattr(build, "use", use)
    return build


def ramp(*shape):
    return np.linspace(-1, 1.5, np.prod(shape), dtype=np.float32).reshape(shape)


def gradients(tf, function, x, variables):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
        loss = tf.reduce_sum(y * y)
    return [y, *map(tf.convert_to_tensor, tape.gradient(loss, [x, *variables]))]


def described(signature):
    sides = signature.structured_input_signature[1], signature.structured_outputs
    return [{key: (spec.shape, spec.dtype) for key, spec in side.items()} for side in sides]


@model
def objects(tf, folder):
    class Counter(tf.Module):
        def __init__(self):
            self.count = tf.Variable(3, trainable=False, name="count")
            self.parts = [tf.Variable([1.0, 2.0], name="a/b"), 5, {"k.v": tf.Variable("é")}]
            self.pair = (tf.Variable(True), tf.Variable([1.0], shape=[None]))
            self.again = self.parts[0]
            self.offset = tf.constant(ramp(400))

        @tf.function
        def __call__(self, x, scale=2, *, training=False):
            return x * self.again * scale + (self.offset[7] if training else 0.0)

        @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
        def step(self, by):
            before = self.count.read_value()
            self.count.assign_add(by)
            self.count.assign(self.count * 2)
            return {"before": before, "after": [self.count + 0, None]}

        @tf.function
        def never_traced(self, x):
            return x

    root = Counter()
    root(tf.ones(2)), root(tf.ones(2), training=True), root(tf.ones([3, 2]), 5)
    root.bare = tf.function(lambda a, b: a - b).get_concrete_function(tf.TensorSpec([]), tf.TensorSpec([]))
    tf.saved_model.save(root, folder, signatures={})


@objects.used_by
def _(tf, loaded):
    one = tf.ones(2)
    variables = [loaded.count, loaded.parts[0], loaded.parts[2]["k.v"], *loaded.pair]
    return {
        "variables": [(v.name, v.shape, v.trainable, v.numpy()) for v in variables],
        "shared": loaded.again is loaded.parts[0],
        "calls": [
            loaded(one),
            loaded(x=one, training=True),
            loaded(tf.ones([3, 2]), scale=5),
            loaded([1.0, 3.0]),
        ],
        "misfits": [outcome(loaded, one, 7), outcome(loaded, tf.ones(3)), outcome(loaded.step, 1.5)],
        "untraced": outcome(loaded.never_traced, one),
        "steps": [loaded.step(4), loaded.step(by=tf.constant(1)), loaded.count],
        "bare": loaded.bare(tf.constant(5.0), b=tf.constant(2.0)),
        "inside": tf.function(lambda x: loaded(x) + 1)(one),
        "traces": len(loaded.__call__.concrete_functions),
        "signatures": list(loaded.signatures),
    }


@model
def control_flow(tf, folder):
    root = tf.Module()
    root.w, root.rows = tf.Variable(ramp(3, 3) / 2), tf.Variable(ramp(5, 3))

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def recur(x):
        state, states = tf.zeros([1, 3]), tf.TensorArray(tf.float32, tf.shape(x)[0], element_shape=[1, 3])
        scale = root.rows[0]
        for i in tf.range(tf.shape(x)[0]):
            state = tf.tanh(state @ root.w + x[i])
            if state[0, 0] > 0:
                state = state * scale
            states = states.write(i, state)
        return states.stack()

    @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([], tf.int32)])
    def choose(x, which):
        return tf.switch_case(which, [lambda: x @ root.w, lambda: x * tf.gather(root.rows, [4])])

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)])
    def grow(n):
        loop = lambda v: tf.size(v) < n, lambda v: [tf.concat([v, v + 1], 0)]
        return tf.shape(tf.while_loop(*loop, [tf.ones(1)], [tf.TensorShape([None])])[0])

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def train(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(recur(x))) + tf.reduce_sum(choose(x, 0))
        root.w.assign_sub(0.01 * tape.gradient(loss, root.w))
        return loss

    root.recur, root.choose, root.grow, root.train = recur, choose, grow, train
    tf.saved_model.save(root, folder)


@control_flow.used_by
def _(tf, loaded):
    return {
        "loop": [gradients(tf, loaded.recur, ramp(n, 3), [loaded.w, loaded.rows]) for n in (2, 5)],
        "case": gradients(tf, lambda x: loaded.choose(x, 1), ramp(2, 3), [loaded.rows]),
        "growing": loaded.grow(5),
        "training": [loaded.train(ramp(4, 3)), loaded.train(ramp(4, 3)), loaded.w],
        "signatures": list(loaded.signatures),
    }


@model
def signatures(tf, folder):
    Pair = collections.namedtuple("Pair", "low high")
    scalar, vector = tf.TensorSpec([]), tf.TensorSpec([None], name="Values")
    given = {
        "list": tf.function(lambda z, a: [z - a, z * a], input_signature=[scalar, scalar]),
        "named": tf.function(lambda x: Pair(tf.reduce_min(x), x * 2)).get_concrete_function(vector),
        "nested": tf.function(
            lambda d: {"s/um": d["p"] - d["q"]}, input_signature=[{"p": scalar, "q": vector}]
        ),
        "twice": tf.function(
            lambda pair: pair[0] - pair[1], [(scalar, tf.TensorSpec([], name="in/put"), scalar)]
        ),
        "ragged": tf.function(lambda x: {"r": tf.RaggedTensor.from_row_lengths(x, [1, 2])}, [vector]),
    }
    tf.saved_model.save(tf.Module(), folder, given)


@signatures.used_by
def _(tf, loaded):
    served, two, values = loaded.signatures, tf.constant(2.0), tf.constant([1.0, 5.0, 3.0])
    return {
        "described": {key: described(served[key]) for key in ("list", "named", "nested")},
        "list": [served["list"](a=two, z=two * 4), outcome(served["list"], z=two)],
        "named": [served["named"](values), served["named"](Values=values.numpy())],
        "nested": served["nested"](
            **{key: two if key != "Values" else values for key in described(served["nested"])[0]}
        ),
        "twice": served["twice"](**{"pair": two, "in/put": two * 3, "pair_1": two}),
        "ragged": served["ragged"](Values=values)["r"].to_list(),
    }


@model
def composites(tf, folder):
    root = tf.Module()
    ragged, sparse = tf.RaggedTensorSpec([None, None]), tf.SparseTensorSpec([None, 3])
    root.sums = tf.function(lambda r: (tf.reduce_sum(r, 1), r * 2), [ragged])
    root.dense = tf.function(lambda s: {"dense": tf.sparse.to_dense(s), "same": s}, [sparse])
    tf.saved_model.save(root, folder, {})


@composites.used_by
def _(tf, loaded):
    sums, doubled = loaded.sums(tf.ragged.constant([[1.0, 2.0], [], [4.0]]))
    result = loaded.dense(tf.SparseTensor([[0, 1], [1, 2]], [1.0, 2.0], [2, 3]))
    return [sums, doubled.to_list(), result["dense"], result["same"].values]


@model
def tables(tf, folder):
    root, lookup = tf.Module(), tf.lookup
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, name, "words.txt") for name in "ab"]
        for path, text in zip(paths, ["weir\nsluice\n", "read me"]):
            path.parent.mkdir()
            path.write_text(text)
        lines = lookup.TextFileInitializer(str(paths[0]), tf.string, -2, tf.int64, -1)
        root.words = lookup.StaticVocabularyTable(lines, 3)
        root.names = lookup.StaticHashTable(lookup.KeyValueTensorInitializer([1, 2], ["one", "two"]), "?")
        root.others = lookup.StaticHashTable(lookup.KeyValueTensorInitializer([1, 3], ["un", "trois"]), "?")
        root.seen = lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, 0.0])
        root.seen.insert(["weir"], [[1.0, 2.0]])
        root.dense = lookup.experimental.DenseHashTable(tf.int64, tf.int64, -1, -2, -3)
        root.dense.insert(tf.constant([7], tf.int64), tf.constant([8], tf.int64))
        root.note = tf.saved_model.Asset(str(paths[1]))
        words = tf.TensorSpec([None], tf.string)
        root.encode = tf.function(lambda w: [root.words.lookup(w), root.seen.lookup(w)], [words])
        root.spell = tf.function(lambda n: root.names[n] + root.others[n], [tf.TensorSpec([None], tf.int32)])
        root.see = tf.function(lambda w: [root.seen.insert(w, [[3.0, 4.0]]), w][1], [words])
        root.find = tf.function(lambda: root.dense.lookup(tf.constant([7, 9], tf.int64)), [])
        root.read = tf.function(
            lambda: tf.cond(tf.constant(True), lambda: tf.io.read_file(root.note), lambda: ""), []
        )
        tf.saved_model.save(root, folder, {})


@tables.used_by
def _(tf, loaded):
    before = loaded.encode(["sluice", "weir", "dam"])
    loaded.see(["dam"])
    path = Path(loaded.note.asset_path.numpy().decode())
    return [
        before,
        loaded.encode(["dam"]),
        loaded.spell([1, 2, 3]),
        loaded.find(),
        loaded.read(),
        path.read_text(),
    ]


@model
def custom_gradient(tf, folder):
    root = tf.Module()
    root.w = tf.Variable(2.0)

    @tf.custom_gradient
    def steep(x):
        y = tf.sin(x) * root.w
        return y, lambda upstream, variables: (upstream * y * x * root.w, [tf.reduce_sum(upstream)])

    root.f = tf.function(lambda x: steep(x * root.w) + x, [tf.TensorSpec([None])])
    tf.saved_model.save(root, folder)


@custom_gradient.used_by
def _(tf, loaded):
    return [gradients(tf, loaded.f, ramp(3), [loaded.w]), list(loaded.signatures)]


@model
def keras_export(tf, folder):
    layers = tf.keras.layers
    vectorize = layers.TextVectorization(vocabulary=["the", "weir", "flows"], output_sequence_length=4)
    text = tf.keras.Input((), dtype="string", name="text")
    hidden = layers.Embedding(5, 3, mask_zero=True)(vectorize(text))
    hidden = layers.GRU(4)(layers.Dropout(0.5)(layers.LayerNormalization()(hidden)))
    network = tf.keras.Model(text, layers.Dense(2, activation="softmax")(hidden))
    network.set_weights([np.cos(7 * ramp(*weight.shape)) for weight in network.get_weights()])
    network.export(folder, verbose=False)


@keras_export.used_by
def _(tf, loaded):
    texts = tf.constant(["The weir flows", "a weir"])
    with tf.GradientTape() as tape:
        loss = loaded.serve(texts)[0, 0]
    found = [tf.convert_to_tensor(each) for each in tape.gradient(loss, list(loaded.trainable_variables))]
    signature = loaded.signatures["serving_default"]
    return [
        loaded.serve(texts),
        found,
        signature(text=texts),
        described(signature),
        sorted(loaded.signatures),
    ]


@model
def preprocessing(tf, folder):
    layers, root = tf.keras.layers, tf.Module()
    vocabulary = ["the", "weir", "the weir"]
    counts = layers.TextVectorization(vocabulary=vocabulary, ngrams=2, output_mode="count")
    present = layers.TextVectorization(vocabulary=vocabulary, output_mode="multi_hot")
    root.tables = [layer._lookup_layer.lookup_table for layer in (counts, present)]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None, 3])])
    def prepare(texts, x):
        words, sparse = tf.strings.split(texts), tf.sparse.from_dense(x)
        joined = tf.sparse.concat(1, [tf.sparse.add(sparse, sparse * x) / 2.0, sparse])
        features = [words.to_sparse(), tf.cast(x, tf.int64)]
        crossed = [tf.sparse.cross(features), tf.sparse.cross_hashed(features, 50)]
        return [
            counts(texts),
            present(texts),
            tf.gather(words, [[1, 0], [1, 1]]).to_tensor(),
            tf.strings.bytes_split(words).to_tensor(),
            [tf.sparse.to_dense(each) for each in (tf.sparse.slice(joined, [0, 1], [2, 4]), *crossed)],
        ]

    root.prepare = prepare
    tf.saved_model.save(root, folder, {})


@preprocessing.used_by
def _(tf, loaded):
    return loaded.prepare(["the weir the dam", "weir"], np.float32([[0, 2, 3], [4, 0, 0]]))


@model
def optimizer_slots(tf, folder):
    class Adam(tf.compat.v1.train.AdamOptimizer):
        _object_identifier = "tf_deprecated_optimizer"  # or TensorFlow could not load its own file

    root = tf.Module()
    root.w, root.optimizer, root.idle = tf.Variable(ramp(3)), Adam(0.3), Adam(0.1)

    def step(optimizer):
        optimizer.minimize(lambda: tf.reduce_sum(root.w**4), var_list=[root.w])
        return root.w + 0

    step(root.idle), step(root.optimizer)
    root.train = tf.function(lambda: step(root.optimizer), [])
    tf.saved_model.save(root, folder)


@optimizer_slots.used_by
def _(tf, loaded):
    steps = [loaded.train(), loaded.train()]
    with tempfile.TemporaryDirectory() as folder:
        keys = tf.train.list_variables(tf.train.Checkpoint(model=loaded).write(f"{folder}/state"))
    optimizers = loaded.optimizer, loaded.idle
    slots = [
        {name: each.get_slot(loaded.w, name) + 0 for name in each.get_slot_names()} for each in optimizers
    ]
    return steps, slots, [key for key, _ in keys]


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


@asked_of_tensorflow
def saved_by_tensorflow(tf):
    answers = {}
    for name, build in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            build(tf, folder)
            answers[name] = contents(folder), plain(build.use(tf, tf.saved_model.load(folder)))
    return answers


def unpack(name, folder):
    for path, data in saved_by_tensorflow()[name][0].items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder


def use_all(parent):
    """Run by TensorFlow, on the models that we saved."""
    import tensorflow as tf

    def use(folder):
        return MODELS[folder.name.removesuffix("-again")].use(tf, tf.saved_model.load(str(folder)))

    answers = {folder.name: outcome(use, folder) for folder in Path(parent).iterdir()}
    answers["session"] = outcome(in_a_session, tf, f"{parent}/keras_export")
    Path(parent, "answers").write_bytes(pickle.dumps(answers))


def in_a_session(tf, folder):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
        feeds = {signature.inputs["text"].name: ["The weir flows", "a weir"]}
        return session.run(signature.outputs["output_0"].name, feeds)


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    """A folder with each model as we save it, and as we save TensorFlow's again."""
    import tensorflow as tf

    parent = tmp_path_factory.mktemp("ours")
    for name, build in MODELS.items():
        build(tf, str(parent / name))
        theirs = unpack(name, tmp_path_factory.mktemp("theirs"))
        tf.saved_model.save(tf.saved_model.load(theirs), parent / f"{name}-again")
        shutil.rmtree(theirs)
    return parent


@pytest.fixture(scope="module")
def loaded_by_tensorflow(ours):
    program = (
        f"import oracle; oracle.sys.meta_path.insert(0, oracle._InertImporter()); oracle.load({__file__!r})"
    )
    command = [*oracle.tensorflow_python(), "-c", f"{program}.use_all({str(ours)!r})"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(oracle.TESTS)}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return pickle.loads((ours / "answers").read_bytes())


@pytest.mark.parametrize("name", MODELS)
def test_we_load_theirs(name, tmp_path):
    import tensorflow as tf

    loaded = tf.saved_model.load(unpack(name, tmp_path))
    assert_same(MODELS[name].use(tf, loaded), saved_by_tensorflow()[name][1], 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_we_load_ours(name, ours):
    import tensorflow as tf

    assert_same(MODELS[name].use(tf, tf.saved_model.load(ours / name)), saved_by_tensorflow()[name][1], 1e-4)


@pytest.mark.parametrize("suffix", ["", "-again"])
@pytest.mark.parametrize("name", MODELS)
def test_they_load_ours(name, suffix, loaded_by_tensorflow):
    assert_same(loaded_by_tensorflow[name + suffix], saved_by_tensorflow()[name][1], 1e-4)


def test_their_sessions_serve_ours(loaded_by_tensorflow):
    assert_same(loaded_by_tensorflow["session"], saved_by_tensorflow()["keras_export"][1][0], 1e-4)
