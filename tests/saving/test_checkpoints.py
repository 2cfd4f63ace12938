"""Checkpoints behave as TensorFlow's do, and pass between the two."""

import collections
import copy
import gc
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest

from oracle import TESTS, asked_of_tensorflow, assert_same, outcome, same_as_tensorflow, tensorflow_python

Pair = collections.namedtuple("Pair", "left right")
SCRATCH = tempfile.TemporaryDirectory()  # scenarios also run under TensorFlow, where there are no fixtures


def fresh_folder():
    return tempfile.mkdtemp(dir=SCRATCH.name)


def fresh_prefix():
    return os.path.join(fresh_folder(), "ckpt")


def node(tf, **children):
    module = tf.Module()
    for name, child in children.items():
        setattr(module, name, child)
    return module


def passes(status):
    checks = status.assert_consumed, status.assert_existing_objects_matched, status.assert_nontrivial_match
    return [outcome(lambda: check() and None) for check in checks]


def everything(tf, filled):
    """A checkpoint of each kind of state, and a function that reads that state."""

    class Note(tf.train.experimental.PythonState):
        text = b"written" if filled else b""

        def serialize(self):
            return self.text

        def deserialize(self, string_value):
            self.text = string_value

    kinds = "float16 bfloat16 float32 float64 int8 uint16 int64 uint64 complex64 bool".split()
    numbers = {kind: tf.Variable(tf.cast(tf.range(6) * filled, kind)) for kind in kinds}
    numbers["a.b/c"] = tf.Variable(tf.transpose(tf.reshape(tf.range(6.0), [2, 3]) * filled))
    numbers["empty"] = tf.Variable(tf.zeros([0, 3]))
    numbers["strings"] = tf.Variable([[b"", b"\0\xff" * 100 * filled], [b"x" * filled, b""]])
    numbers["spread"] = tf.Variable(tf.broadcast_to(2.0 * filled, [700, 500]))
    numbers |= {f"{'long' * 200}{n}": tf.Variable(n * filled) for n in range(350)}  # several index blocks
    tables = tf.lookup.experimental
    words, ids = ["a", "sluice gate", "c", "d", "e", "f"], tf.constant([1, 17, 33, -5, 2**40, 2], tf.int64)
    mutable = tables.MutableHashTable(tf.string, tf.int64, -1)
    by_word = tables.DenseHashTable(tf.string, tf.int64, -1, "<empty>", "<gone>", 16)
    by_id = tables.DenseHashTable(tf.int64, tf.float32, [0.0, 0.0], -1, -2, 16)
    if filled:
        mutable.insert(words, ids)
        by_word.insert(words, ids)
        by_word.remove(tf.constant(["c"]))
        by_id.insert(ids, tf.reshape(tf.range(12.0), [6, 2]))
    generator, note = tf.random.Generator.from_seed(filled), Note()
    pair = Pair(tf.Variable(filled), (numbers["int8"], [tf.Variable(2 * filled)]))
    checkpoint = tf.train.Checkpoint(
        numbers=numbers, tables=[mutable, by_word, by_id], generator=generator, note=note, pair=pair
    )

    def read():
        found = [mutable.lookup(words), by_word.lookup(words), by_word.size(), by_id.lookup(ids)]
        return [numbers, found, generator.state, note.text, pair, checkpoint.save_counter]

    return checkpoint, read


def trained_keras(tf, steps):
    import keras

    keras.utils.set_random_seed(steps)
    layers = [keras.layers.Dense(4), keras.layers.BatchNormalization(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input([3]), *layers])
    optimizer = keras.optimizers.Adam(0.1)
    optimizer.build(model.trainable_variables)
    for _ in range(steps):
        optimizer.apply([tf.ones(each.shape) for each in model.trainable_variables])
    return tf.train.Checkpoint(model=model, optimizer=optimizer), [*model.weights, *optimizer.variables]


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def saved_files(checkpoint, options=None):
    return files_in(os.path.dirname(checkpoint.save(fresh_prefix(), options)))


@asked_of_tensorflow
def written_by_tensorflow(tf):
    checkpoint, read = everything(tf, 1)
    keras_checkpoint, weights = trained_keras(tf, 2)
    grid = tf.Variable(np.arange(30000.0).reshape(3, 100, 100))
    slicing = tf.train.CheckpointOptions(
        experimental_sharding_callback=tf.train.experimental.MaxShardSizePolicy(70000)
    )
    named = fresh_prefix()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        columns = tf.compat.v1.fixed_size_partitioner(3, axis=1)
        start = tf.compat.v1.constant_initializer(0)
        parts = tf.compat.v1.get_variable("layer/w", [2, 200], initializer=start, partitioner=columns)
        bias = tf.compat.v1.get_variable("layer/b", initializer=[4.0, 5.0])
        values = np.array_split(np.arange(400.0).reshape(2, 200), 3, axis=1)
        session.run([bias.initializer, *(part.assign(value) for part, value in zip(parts, values))])
        tf.compat.v1.train.Saver().save(session, named, write_meta_graph=False)
    return {
        "everything": [saved_files(checkpoint), read()],
        "keras": [saved_files(keras_checkpoint), weights],
        "sliced": [saved_files(tf.train.Checkpoint(grid=grid), slicing), grid],
        "named": [files_in(os.path.dirname(named)), None],
        "iterator": [saved_files(tf.train.Checkpoint(rows=iter(tf.data.Dataset.range(3)))), None],
    }


@pytest.fixture
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture
def theirs(tf, tmp_path):
    def unpack(name):
        contents, values = written_by_tensorflow()[name]
        for file, data in contents.items():
            (tmp_path / file).write_bytes(data)
        return tf.train.latest_checkpoint(tmp_path), values

    return unpack


def test_reads_every_kind_of_state(tf, theirs):
    prefix, expected = theirs("everything")
    checkpoint, read = everything(tf, 0)
    checkpoint.restore(prefix).assert_consumed()
    assert_same(read(), expected, 0)


def test_reads_keras_under_the_same_keys(tf, theirs):
    prefix, expected = theirs("keras")
    checkpoint, weights = trained_keras(tf, 0)
    checkpoint.restore(prefix).assert_consumed()
    assert_same(weights, expected, 0)
    assert tf.train.list_variables(checkpoint.write(f"{prefix}-ours")) == tf.train.list_variables(prefix)


def test_reads_slices_from_several_shards(tf, theirs, tmp_path):
    prefix, expected = theirs("sliced")
    assert len(list(tmp_path.glob("*.data-*"))) > 2
    grid = tf.Variable(tf.zeros(expected.shape, tf.float64))
    tf.train.Checkpoint(grid=grid).restore(prefix).assert_consumed()
    assert_same(grid, expected, 0)


def test_reads_by_name_now_and_later(tf, theirs):
    prefix, _ = theirs("named")  # its `checkpoint` file has the absolute path of a folder that was elsewhere
    assert tf.train.list_variables(prefix) == [("layer/b", [2]), ("layer/w", [2, 200])]
    checkpoint = tf.train.Checkpoint(first=tf.Variable([0.0, 0.0], name="layer/b"))
    status = checkpoint.restore(prefix)
    checkpoint.second = node(tf, w=tf.Variable(tf.zeros([2, 200]), name="layer/w"))
    status.assert_consumed()
    assert checkpoint.first.numpy().tolist() == [4, 5]
    assert checkpoint.second.w.numpy().ravel().tolist() == list(range(400))


def test_tensorflows_iterator_state_is_refused(tf, theirs):
    prefix, _ = theirs("iterator")
    with pytest.raises(tf.errors.UnimplementedError, match="iterators"):
        tf.train.Checkpoint(rows=iter(tf.data.Dataset.range(3))).restore(prefix)
    rest = tf.train.Checkpoint()
    rest.restore(prefix).expect_partial()
    assert rest.save_counter == 1
    with pytest.raises(tf.errors.UnimplementedError, match="iterators"):
        rest.rows = tf.data.Dataset.range(3).as_numpy_iterator()


def restore_both(folder):
    """The main function of TensorFlow's process in the next test."""
    import tensorflow as tf

    from oracle import plain

    (checkpoint, read), (keras_checkpoint, weights) = everything(tf, 0), trained_keras(tf, 0)
    checkpoint.restore(tf.train.latest_checkpoint(f"{folder}/all")).assert_consumed()
    keras_checkpoint.read(f"{folder}/keras").assert_consumed()
    step, rows = tf.Variable(0), iter(tf.data.Dataset.range(3))
    tf.train.Checkpoint(step=step).read(f"{folder}/rows").assert_existing_objects_matched().expect_partial()
    assert step == 5
    assert "NotFoundError" in outcome(tf.train.Checkpoint(rows=rows).read, f"{folder}/rows").classes
    Path(folder, "found").write_bytes(pickle.dumps(plain([read(), weights])))


def test_tensorflow_reads_ours(tf, tmp_path, monkeypatch):
    (checkpoint, read), (keras_checkpoint, weights) = everything(tf, 1), trained_keras(tf, 2)
    checkpoint.save(tmp_path / "all" / "ckpt")
    keras_checkpoint.write(tmp_path / "keras")
    tf.train.Checkpoint(step=tf.Variable(5), rows=iter(tf.data.Dataset.range(3))).write(tmp_path / "rows")
    monkeypatch.setattr(os, "link", lambda *paths: os.stat(""))  # so that the second stays in two shards
    keras_checkpoint.write(tmp_path / "keras")
    assert (tmp_path / "keras.data-00001-of-00002").exists()
    script = (
        "import sys, oracle; sys.meta_path.insert(0, oracle._InertImporter()); "
        "oracle.load(sys.argv[1]).restore_both(sys.argv[2])"
    )
    command = [*tensorflow_python(), "-c", script, __file__, tmp_path]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(TESTS)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert_same([read(), weights], pickle.loads((tmp_path / "found").read_bytes()), 0)


@same_as_tensorflow
def test_keys_and_reader(tf):
    shared = tf.Variable([1.0, 2.0])
    model = node(tf, deep=node(tf, tied=shared), tied=shared, names={"a.b/c": tf.Variable("x")})
    model.pair = Pair(tf.Variable(1), tf.Variable(2))
    prefix = tf.train.Checkpoint(model, extra=tf.Variable(True)).save(fresh_prefix())
    reader = tf.train.load_checkpoint(os.path.dirname(prefix))
    return [
        os.path.basename(prefix),
        tf.train.list_variables(prefix),
        reader.get_variable_to_dtype_map(),
        reader.debug_string(),
        [reader.get_tensor(name) for name in sorted(reader.get_variable_to_shape_map())[1:]],
        outcome(reader.get_tensor, "absent"),
        outcome(tf.train.load_checkpoint, prefix + "0"),
        outcome(tf.train.load_checkpoint, fresh_folder()),
        tf.train.latest_checkpoint(prefix + "-no-folder"),
        len(tf.train.TrackableView(model).descendants()),
        sorted(tf.train.TrackableView.children(model)),
    ]


@same_as_tensorflow
def test_late_restores_and_assertions(tf):
    saved = node(tf, a=tf.Variable(1.0), items=[tf.Variable(2.0), {"k": [tf.Variable(3.0)]}])
    prefix = tf.train.Checkpoint(model=saved).save(fresh_prefix())
    checkpoint = tf.train.Checkpoint()
    status = checkpoint.read(prefix).expect_partial()
    steps = [passes(status)]
    checkpoint.model = model = node(tf, a=tf.Variable(0.0), items=[])
    steps.append(passes(status))
    model.items += [tf.Variable(0.0), {"k": []}]
    model.items[1]["k"].append(tf.Variable(0.0))
    steps += [passes(status), checkpoint.save_counter, passes(status)]
    model.unsaved = tf.Variable(9.0)
    return [steps, passes(status), model.variables, passes(checkpoint.restore(None))]


@same_as_tensorflow
def test_the_last_restore_wins(tf):
    first, second = (tf.train.Checkpoint(v=tf.Variable(n)).write(fresh_prefix()) for n in (1, 2))
    waiting, other = tf.train.Checkpoint(), tf.train.Checkpoint()
    waiting.read(first)
    waiting.read(second)
    waiting.v = tf.Variable(0)
    other.read(first).expect_partial()
    restored = tf.Variable(0)
    tf.train.Checkpoint(v=restored).read(second)
    other.v = restored
    return [waiting.v, restored]


@same_as_tensorflow
def test_variables_made_in_a_function_and_writing_in_one(tf):
    prefix, model = tf.train.Checkpoint(v=tf.Variable(5.0)).write(fresh_prefix()), tf.Module()
    checkpoint = tf.train.Checkpoint(model)
    checkpoint.read(prefix)

    @tf.function
    def double():
        if not hasattr(model, "v"):
            model.v = tf.Variable(0.0)
        return model.v * 2

    @tf.function
    def step():
        for _ in range(4):
            model.v.assign(model.v * 2 + 1)
        tf.train.Checkpoint(v=model.v).write(prefix)
        model.v.assign_add(1.0)

    doubled = double()
    step()
    step()
    return [doubled, model.v, tf.train.load_variable(prefix, "v/.ATTRIBUTES/VARIABLE_VALUE")]


@same_as_tensorflow
def test_keras_objects_that_are_built_later(tf):
    import keras

    def parts():
        inner = keras.Sequential([keras.layers.Dense(2), keras.layers.Dense(1)])
        return tf.train.Checkpoint(model=inner, optimizer=keras.optimizers.SGD(0.1, momentum=0.9))

    def step(state):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(state.model(tf.ones([1, 3])) ** 2)
        weights = state.model.trainable_variables
        state.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return np.concatenate([np.ravel(weight) for weight in weights])

    original, resumed = parts(), parts()
    step(original)
    status = resumed.restore(original.save(fresh_prefix()))
    return [np.allclose(step(original), step(resumed)), passes(status)]


@same_as_tensorflow
def test_mistakes(tf):
    prefix = tf.train.Checkpoint(v=tf.Variable([1.0, 2.0])).write(fresh_prefix())
    unshaped = tf.Variable(0.0, shape=tf.TensorShape(None))
    tf.train.Checkpoint(v=unshaped).read(prefix)
    return [
        unshaped,
        outcome(tf.train.Checkpoint(v=tf.Variable([1.0])).read, prefix),
        outcome(tf.train.Checkpoint(v=tf.Variable([1, 2])).read, prefix),
        outcome(tf.train.Checkpoint().restore, prefix + "-absent"),
        outcome(tf.train.Checkpoint, step=3),
        outcome(tf.train.Checkpoint, node(tf, v=tf.Variable(1)), v=tf.Variable(2)),
        outcome(tf.train.CheckpointManager, tf.train.Checkpoint(), prefix, 0),
        outcome(tf.train.CheckpointManager, tf.train.Checkpoint(), prefix, 1, checkpoint_interval=2),
    ]


@same_as_tensorflow
def test_manager(tf):
    folder, step, events = fresh_folder(), tf.Variable(0), []

    def manager(**options):
        state = tf.train.Checkpoint(step=step)
        return tf.train.CheckpointManager(state, folder, 2, init_fn=lambda: events.append("init"), **options)

    def short(path):
        return path and os.path.basename(path)

    first = manager(step_counter=step, checkpoint_interval=3)
    events.append(first.restore_or_initialize())
    for _ in range(8):
        step.assign_add(1)
        events.append(short(first.save()))
    events += [short(first.save(check_interval=False)), short(first.save(check_interval=False))]
    step.assign(0)
    second = manager(checkpoint_name="other")
    events += [short(second.restore_or_initialize()), int(step), short(second.save(step))]
    callbacks = [lambda: events.append("called"), lambda path: events.append(short(path))]
    second.save(8, options=tf.train.CheckpointOptions(experimental_write_callbacks=callbacks))
    listed = tf.train.get_checkpoint_state(folder).all_model_checkpoint_paths
    watched = tf.train.checkpoints_iterator(folder, timeout=0)
    return [events, sorted(os.listdir(folder)), [list(map(short, paths)) for paths in (listed, watched)]]


@same_as_tensorflow
def test_iterators_resume(tf):
    def rows():
        numbers = tf.data.Dataset.range(10).shuffle(4, seed=1).repeat(3)
        return iter(
            tf.data.Dataset.zip(numbers, tf.data.Dataset.range(27).map(lambda n: n * 2)).batch(2).prefetch(2)
        )

    def check(make, steps):
        original, resumed = make(), make()
        for _ in range(steps):
            next(original)
        prefix = tf.train.Checkpoint(rows=original).write(fresh_prefix())
        tf.train.Checkpoint(rows=resumed).read(prefix).assert_consumed()
        return [np.array(a).tolist() for a in original] == [np.array(b).tolist() for b in resumed]

    unseeded = lambda: tf.data.Dataset.range(50).shuffle(50).repeat(2).batch(3).as_numpy_iterator()
    return [check(rows, 0), check(rows, 7), check(rows, 14), check(unseeded, 20)]


def test_an_iterator_goes_back_within_its_own_epoch(tf, tmp_path):
    dataset = tf.data.Dataset.range(30).shuffle(30)
    list(dataset)
    rows = iter(dataset)
    tf.function(lambda: [next(rows) for _ in range(4)])()
    checkpoint = tf.train.Checkpoint(rows=rows)
    prefix = checkpoint.write(tmp_path / "ckpt")
    rest, next_epoch = [int(n) for n in rows], [int(n) for n in dataset]
    checkpoint.read(prefix)
    assert (len(rest), [int(n) for n in rows], [int(n) for n in dataset]) == (26, rest, next_epoch)


def test_layers_in_lists_and_dicts_are_saved(tf, tmp_path):
    """TensorFlow leaves them out without a word."""
    import keras

    class Branches(keras.Model):
        def __init__(self):
            super().__init__()
            self.listed, self.named = [keras.layers.Dense(2)], {"head": keras.layers.Dense(2)}

        def call(self, x):
            return self.named["head"](self.listed[0](x))

    saved, restored, x = Branches(), Branches(), tf.ones([1, 3])
    expected = saved(x)
    status = tf.train.Checkpoint(restored).read(tf.train.Checkpoint(saved).write(tmp_path / "ckpt"))
    assert_same(restored(x), expected, 0)
    status.assert_consumed()


def test_slots_wait_for_their_optimizer_to_make_them(tf, tmp_path):
    from headrace.core.trackable import Trackable, slot_key

    class Optimizer(Trackable):
        def __init__(self):
            self.slots = {}

        def get_slot_names(self):
            return ["m"]

        def get_slot(self, variable, name):
            return self.slots[variable.ref()]

        def add(self, variable, value):
            self.slots[variable.ref()] = slot = tf.Variable(value)
            self._child_added(slot_key(variable, "m"), slot)
            return slot

    old, new = (tf.train.Checkpoint(v=tf.Variable(1.0), opt=Optimizer()) for _ in range(2))
    old.opt.add(old.v, 7.0)
    prefix = old.write(tmp_path / "ckpt")
    assert tf.train.load_variable(prefix, "v/.OPTIMIZER_SLOT/opt/m/.ATTRIBUTES/VARIABLE_VALUE") == 7
    status = new.read(prefix)
    assert float(new.opt.add(new.v, 0.0)) == 7
    status.assert_consumed()
    without = tf.train.CheckpointOptions(experimental_skip_slot_variables=True)
    assert len(tf.train.list_variables(old.write(tmp_path / "lean", without))) == 2


def test_a_late_restore_outlives_its_files_and_is_not_copied(tf, tmp_path):
    prefix, model = tf.train.Checkpoint(v=tf.Variable(4)).write(tmp_path / "ckpt"), tf.Module()
    tf.train.Checkpoint(model).read(prefix)
    tf.train.Checkpoint(v=tf.Variable(5)).write(prefix)
    twin = copy.deepcopy(model)
    model.v, twin.v = tf.Variable(0), tf.Variable(0)
    assert (int(model.v), int(twin.v), len(model.variables)) == (4, 0, 1)


def test_one_warning_at_the_users_line(tf, tmp_path):
    prefix = tf.train.Checkpoint(a=tf.Variable(1), b=tf.Variable(2)).save(tmp_path / "ckpt")

    def warned(names, then=lambda status: None):
        gc.collect()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            then(tf.train.Checkpoint(**{name: tf.Variable(0) for name in names}).read(prefix))
            line = sys._getframe().f_lineno - 1
            gc.collect()
        assert all((each.filename, each.lineno) == (__file__, line) for each in caught)
        return [str(each.message).partition("objects: ")[2].partition(". If")[0] for each in caught]

    assert warned("ab") == warned("ac", lambda status: status.expect_partial()) == []
    assert warned("ac") == ["it has no value for c; nothing took its values for b"]
    assert warned("a") == ["nothing took its values for b"]


def test_a_checkpoint_is_spared_every_so_many_hours(tf, tmp_path, monkeypatch):
    import time

    clock = [1e9]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    for number in range(1, 8):  # a new manager each time, half an hour apart
        tf.train.CheckpointManager(tf.train.Checkpoint(), tmp_path, 1, 1).save(number)
        clock[0] += 1800
    assert sorted(path.stem for path in tmp_path.glob("*.index")) == ["ckpt-3", "ckpt-5", "ckpt-7"]


def test_a_manager_deletes_only_in_its_own_folder(tf, tmp_path):
    original = tf.train.Checkpoint().write(tmp_path / "original" / "ckpt-1")
    (tmp_path / "checkpoint").write_text(
        f'model_checkpoint_path: "{original}" all_model_checkpoint_paths: "{original}" '
        "all_model_checkpoint_timestamps: 5"
    )
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(), tmp_path, 1)
    assert manager.latest_checkpoint == original
    manager.save(2)
    assert os.path.exists(f"{original}.index")
