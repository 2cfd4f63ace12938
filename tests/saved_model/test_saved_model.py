"""What is particular to our SavedModels: atomic saves, the file guard, damaged files, and further use."""

import os
import random

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import headrace
from headrace.saving import sandbox
from headrace.saving.graphs import file_ops  # noqa: F401  (registers SaveV2)
from headrace.saving.model import folder
from headrace.wire import files, graph_protos

VECTOR, TEXT = tf.TensorSpec([None]), tf.TensorSpec([], tf.string)


def scaler(value):
    model = tf.Module()
    model.w = tf.Variable(float(value))
    model.f = tf.function(lambda x: tf.tanh(x) * model.w + value, [VECTOR])
    return model


def reloaded(model, path, **options):
    tf.saved_model.save(model, path, **options)
    return tf.saved_model.load(path)


def edit(path, change):
    model = folder.read(str(path))
    change(model.meta_graphs[0])
    (path / "saved_model.pb").write_bytes(model.SerializeToString())


def nodes(meta, op):
    return [
        node for function in meta.graph_def.library.function for node in function.node_def if node.op == op
    ]


class Stopped(BaseException):
    pass


def test_a_save_that_stops_anywhere_leaves_one_whole_model(tmp_path, monkeypatch):
    seen = set()
    for moment in range(100):
        path, calls = tmp_path / str(moment), iter(range(moment))
        tf.saved_model.save(scaler(1), path)
        (path / "notes.txt").write_text("mine")

        def stopping(original):
            def call(*args, **kwargs):
                if next(calls, None) is None:
                    raise Stopped
                return original(*args, **kwargs)

            return call

        with monkeypatch.context() as patch:
            for name in ("link", "remove", "replace"):
                patch.setattr(os, name, stopping(getattr(os, name)))
            patch.setattr(files, "rmtree", stopping(files.rmtree))
            try:
                tf.saved_model.save(scaler(2), path)
                break
            except Stopped:
                pass
        loaded = tf.saved_model.load(path)
        seen.add((float(loaded.w), float(loaded.f([0.0])[0])))
        assert float(reloaded(scaler(3), path).w) == 3
        assert sorted(os.listdir(path)) == ["assets", "notes.txt", "saved_model.pb", "variables"]
    assert seen == {(1, 1), (2, 2)} and moment < 99


def test_a_model_with_assets_is_saved_over_itself(tmp_path):
    (tmp_path / "note").write_text("kept")
    model = tf.Module()
    model.note = tf.saved_model.Asset(tmp_path / "note")
    model.read = tf.function(lambda: tf.io.read_file(model.note), [])
    assert reloaded(reloaded(model, tmp_path / "m"), tmp_path / "m").read() == b"kept"


def test_a_loaded_graph_touches_only_permitted_files(tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "_allowed", [])
    for name in ("secret", "given", "given2"):
        (tmp_path / name).write_text(name)
    model = tf.Module()
    model.secret = tf.function(lambda: tf.io.read_file(str(tmp_path / "secret")), [])
    model.write = tf.function(lambda: tf.io.write_file(str(tmp_path / "new"), "x"), [])
    model.log = tf.function(lambda: tf.print(1, output_stream=f"file://{tmp_path}/new"), [])
    model.read = tf.function(lambda path, suffix: tf.io.read_file(path + suffix), [TEXT, TEXT])
    loaded = reloaded(model, tmp_path / "m")
    (tmp_path / "m" / "link").symlink_to(tmp_path / "secret")
    given, own = str(tmp_path / "given"), str(tmp_path / "m")
    assert loaded.read(given, "") == b"given"
    assert tf.function(lambda: loaded.read(given, ""))() == b"given"
    refused = [(given, "2"), (own, "/../secret"), (own, "/link")]
    for call in [loaded.secret, loaded.write, loaded.log, *(lambda a=a: loaded.read(*a) for a in refused)]:
        with pytest.raises(tf.errors.PermissionDeniedError, match="headrace.allow_paths"):
            call()
    assert not (tmp_path / "new").exists()
    headrace.allow_paths(tmp_path / "secret")
    assert loaded.secret() == b"secret"


def test_no_other_way_leads_out_of_the_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "_allowed", [])
    own, outside = tmp_path / "m", tmp_path / "outside"
    outside.mkdir()
    (outside / "counts").write_text("a,1\nb,2\n")
    (outside / "types").write_bytes(b"")
    ways = {
        "link_like_a_url": lambda: tf.io.read_file(f"{own}/link://counts"),
        "wildcard_over_a_link": lambda: tf.io.matching_files(f"{own}/lin*/*"),
        "beside_the_folder": lambda: tf.raw_ops.SaveV2(
            prefix=str(own), tensor_names=["x"], shape_and_slices=[""], tensors=[1.0]
        ),
        "vocabulary": lambda: tf.random.fixed_unigram_candidate_sampler(
            tf.constant([[0]], tf.int64), 1, 1, False, 2, str(outside / "counts")
        )[0],
        "descriptors": lambda: tf.io.decode_proto("", "Weir", [], [], str(outside / "types")).sizes,
    }
    model = tf.Module()
    model.ways = {name: tf.function(way, [], autograph=False) for name, way in ways.items()}
    model.own = tf.function(lambda: tf.io.matching_files(f"{own}/saved_*"), [])
    model.given = tf.function(tf.io.matching_files, [TEXT])
    loaded = reloaded(model, own, signatures={})
    (own / "link:").symlink_to(outside)
    for name in ways:
        with pytest.raises(tf.errors.PermissionDeniedError, match="headrace.allow_paths"):
            loaded.ways[name]()
    assert sorted(os.listdir(tmp_path)) == ["m", "outside"]
    assert len(loaded.own()) == 1 and len(loaded.given(f"{outside}/*")) == 2


@pytest.mark.parametrize("name", ["../../note", "{}/note"])
def test_an_asset_cannot_leave_the_folder(tmp_path, name):
    (tmp_path / "note").write_text("x")
    model = tf.Module()
    model.note = tf.saved_model.Asset(tmp_path / "note")
    tf.saved_model.save(model, tmp_path / "m")
    edit(tmp_path / "m", lambda meta: setattr(meta.asset_file_def[0], "filename", name.format(tmp_path)))
    with pytest.raises(tf.errors.PermissionDeniedError, match="outside the model's folder"):
        tf.saved_model.load(tmp_path / "m")


@pytest.mark.parametrize("op", ["Waterwheel", "PyFunc", "_CustomGradient"])
def test_an_unknown_op_fails_only_if_it_runs(tmp_path, op):
    model = tf.Module()
    model.f = tf.function(lambda x: tf.cond(x[0] > 0, lambda: tf.tanh(x), lambda: -x), [VECTOR])
    tf.saved_model.save(model, tmp_path)
    edit(tmp_path, lambda meta: setattr(nodes(meta, "Tanh")[0], "op", op))
    loaded = tf.saved_model.load(tmp_path)
    assert loaded.f([-2.0]).numpy() == 2
    with pytest.raises(tf.errors.UnimplementedError, match=op):
        loaded.f([2.0])


def test_a_huge_constant_is_refused_before_it_is_made(tmp_path):
    tf.saved_model.save(scaler(1), tmp_path)
    edit(
        tmp_path, lambda meta: nodes(meta, "Const")[0].attr["value"].tensor.tensor_shape.dim.add(size=1 << 40)
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        tf.saved_model.load(tmp_path).f([1.0])


def test_a_damaged_graph_raises_or_runs(tmp_path):
    tf.saved_model.save(scaler(1), tmp_path)
    path, generator = tmp_path / "saved_model.pb", random.Random(0)
    intact, failures = path.read_bytes(), 0
    path.write_bytes(intact[:-40])
    with pytest.raises(OSError, match=r"saved_model\.pb is damaged"):
        tf.saved_model.load(tmp_path)
    for _ in range(300):
        data = bytearray(intact)
        data[generator.randrange(len(data))] ^= 1 << generator.randrange(8)
        path.write_bytes(data)
        try:
            tf.saved_model.load(tmp_path).f([1.0, 2.0])
        except Exception:
            failures += 1
    assert 0 < failures < 300


def test_errors_name_the_fix(tmp_path):
    with pytest.raises(OSError, match="does not exist"):
        tf.saved_model.load(tmp_path)
    outside, model = tf.Variable(1.0, name="outside"), tf.Module()
    model.f = tf.function(lambda: outside + 1, [])
    with pytest.raises(AssertionError, match="'f' uses the variable 'outside:0'"):
        tf.saved_model.save(model, tmp_path)
    model.f = tf.function(lambda x: tf.numpy_function(np.sin, [x], tf.float32), [VECTOR])
    with pytest.raises(ValueError, match="test_saved_model.py.*calls Python code"):
        tf.saved_model.save(model, tmp_path)
    with pytest.raises(ValueError, match="input_signature"):
        tf.saved_model.save(tf.Module(), tmp_path, tf.function(lambda x: x))
    assert not tf.saved_model.contains_saved_model(tmp_path)
    tf.saved_model.save(scaler(1), tmp_path)
    with pytest.raises(ValueError, match=r"\['serve'\]"):
        tf.saved_model.load(tmp_path, tags="train")


def test_an_unsaved_custom_gradient_is_refused(tmp_path):
    model = tf.Module()
    model.f = tf.function(lambda x: tf.grad_pass_through(tf.round)(x), [VECTOR])
    loaded = reloaded(
        model, tmp_path, options=tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    )
    x = tf.constant([1.2])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = loaded.f(x)
    assert y.numpy() == 1
    with pytest.raises(LookupError, match="not saved"):
        tape.gradient(y, x)


def test_checkpoints_keep_a_loaded_model(tmp_path):
    model = scaler(1)
    model.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 0)
    model.put = tf.function(lambda key: model.table.insert(key, 5), [TEXT])
    model.get = tf.function(model.table.lookup, [TEXT])
    first, second = reloaded(model, tmp_path / "m"), tf.saved_model.load(tmp_path / "m")
    first.put("weir"), first.w.assign(4.0)
    assert second.get("weir") == 0
    tf.train.Checkpoint(second).read(tf.train.Checkpoint(first).write(str(tmp_path / "c"))).assert_consumed()
    assert (second.get("weir"), second.w) == (5, 4)


def network():
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    return tf.keras.Sequential([tf.keras.Input([3], dtype="int32"), layers.Embedding(5, 2), layers.GRU(2)])


TOKENS = np.int32([[1, 2, 4], [0, 3, 3]])


def test_an_exported_model_is_fine_tuned_as_a_layer(tmp_path):
    original = network()
    original.export(str(tmp_path), verbose=False)
    inputs = tf.keras.Input([3], dtype="int32")
    tuned = tf.keras.Model(inputs, tf.keras.layers.TFSMLayer(str(tmp_path))(inputs))
    curves = []
    for model in (original, tuned):
        model.compile("sgd", "mse")
        curves.append(model.fit(TOKENS, np.eye(2), epochs=3, shuffle=False, verbose=0).history["loss"])
    np.testing.assert_allclose(*curves, rtol=1e-5)
    assert curves[1][2] < curves[1][0]


def test_a_keras_model_is_saved_directly(tmp_path):
    model = network()
    served = reloaded(model, tmp_path).signatures["serving_default"]
    np.testing.assert_allclose(served(inputs=TOKENS)["output_0"], model(TOKENS), rtol=1e-5)


def test_a_frozen_function_has_no_variables():
    model, scale = network(), tf.Variable(2.0)

    @tf.function
    def predict(tokens):
        y = model(tokens)
        for _ in tf.range(tokens[0, 1]):
            y = y * scale if y[0, 0] < 9 else y
        return {"y": y}

    frozen = convert_variables_to_constants_v2(
        predict.get_concrete_function(tf.TensorSpec([None, 3], tf.int32))
    )
    expected = predict(TOKENS)["y"]
    scale.assign(3.0)
    np.testing.assert_allclose(frozen(tf.constant(TOKENS))[0], expected, rtol=1e-5)
    assert [t.name for t in frozen.inputs + frozen.outputs] == ["tokens:0", "Identity:0"]
    written = graph_protos.GraphDef.FromString(frozen.graph.as_graph_def().SerializeToString())
    ops = {
        node.op for each in (written.node, *(f.node_def for f in written.library.function)) for node in each
    }
    assert "StatelessWhile" in ops and not any(
        "Variable" in op or "Resource" in op or "Call" in op for op in ops
    )
    assert frozen.function_def.signature.input_arg[0].name == "tokens"
    with pytest.raises(ValueError, match="changes a variable"):
        convert_variables_to_constants_v2(tf.function(lambda: scale.assign(1.0)).get_concrete_function())


def test_an_unknown_resource_fails_only_what_uses_it(tmp_path):
    model = scaler(1)
    model.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 0)
    model.get = tf.function(model.table.lookup, [TEXT])
    tf.saved_model.save(model, tmp_path)
    edit(tmp_path, lambda meta: setattr(nodes(meta, "MutableHashTableV2")[0], "op", "Millpond"))
    loaded = tf.saved_model.load(tmp_path)
    assert loaded.f([0.0]) == 1
    with pytest.raises(tf.errors.UnimplementedError, match="Millpond"):
        loaded.get("weir")


def test_a_signature_takes_another_batch_size(tmp_path):
    signature = tf.function(lambda x: tf.reduce_sum(x, 1), [tf.TensorSpec([4, 2])])
    served = reloaded(tf.Module(), tmp_path, signatures=signature).signatures["serving_default"]
    assert served(tf.ones([3, 2]))["output_0"].numpy().tolist() == [2, 2, 2]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\(4, 2\)"):
        served(tf.ones([4, 3]))


def test_function_aliases(tmp_path):
    model = scaler(2)
    tf.saved_model.save(
        model, tmp_path, options=tf.saved_model.SaveOptions(function_aliases={"main": model.f})
    )
    options = tf.saved_model.LoadOptions(experimental_load_function_aliases=True)
    assert tf.saved_model.load(tmp_path, options=options).function_aliases["main"]([0.0]) == 2


def test_state_that_would_be_lost_is_refused(tmp_path):
    model = tf.Module()
    model.position = iter(tf.data.Dataset.range(3))
    with pytest.raises(NotImplementedError, match="'position' has state of its own"):
        tf.saved_model.save(model, tmp_path)


def test_a_function_that_cannot_be_described_is_not_lost_silently(tmp_path):
    class Pair(tf.experimental.ExtensionType):
        first: tf.Tensor

    model = scaler(1)
    model.unused, model.first = tf.function(lambda x: x), tf.function(lambda pair: pair.first)
    model.first(Pair(1))
    with pytest.warns(UserWarning, match=r"\['first'\] cannot be called") as caught:
        tf.saved_model.save(model, tmp_path)
    assert [each.filename for each in caught] == [__file__]
