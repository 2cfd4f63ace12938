"""`headrace check`."""

from pathlib import Path

import pytest
import tensorflow as tf
from google.protobuf import text_format

from commands import in_new_process
from headrace.wire import graph_protos

IMPORT = "import tensorflow as tf\n"


def found(outcome, level="problem"):
    return [(each["line"], each["name"]) for each in outcome.json["findings"] if each["level"] == level]


def test_lists_file_line_and_advice_without_running_anything(write):
    write("train.py", IMPORT + "open('ran', 'w')\ny = 'é', tf.log(x)\ntf.lite.Interpreter()\n")
    done = in_new_process("check", ".")
    first, second, last = done.out.splitlines()
    assert first.startswith("train.py:3:10: problem: tf.log: ") and "Use tf.math.log" in first
    assert second.startswith("train.py:4:1: problem: tf.lite.Interpreter: ") and "ai-edge-litert" in second
    assert (last, done.status, done.err) == ("1 file: 2 problems, 0 notes", 1, "")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "code, name, advice",
    [
        ("import tensorflow\ntensorflow.estimator.Estimator", "tf.estimator.Estimator", "Model.fit"),
        ("from tensorflow import queue as q\nq.PriorityQueue(1)", "tf.queue.PriorityQueue", "tf.data"),
        ("import tensorflow.compat.v1 as v1\nv1.nn.dynamic_rnn", "tf.compat.v1.nn.dynamic_rnn", "LSTM"),
        (IMPORT + "fc = tf.feature_column\nfc.crossed", "tf.feature_column.crossed", "FeatureSpace"),
        (IMPORT + "slim = tf.contrib.slim\nslim.conv2d(x)", "tf.contrib.slim", "ended"),
        ("from .common import tf\ntf.Session(); tf.lite.Interpreter", "tf.lite.Interpreter", "Lite"),
        ("def f():\n    tf.Session()\n" + IMPORT, "tf.Session", "tf.compat.v1.Session"),
        ("from tensorflow.python.ops import no_ops", "tf.python.ops.no_ops", "private"),
        ("import tensorflow.python.keras", "tf.python.keras", "tf.keras"),
        ("from tensorflow.keras.layers import CuDNNLSTM", "tf.keras.layers.CuDNNLSTM", "Keras 3"),
        ("from tensorflow.data.Dataset import range", "tf.data.Dataset.range", "from tensorflow.data import"),
        (IMPORT + "tf.data.Dataset.from_nothing()", "tf.data.Dataset.from_nothing", "spelling"),
        (IMPORT + "tf.raw_ops.NoSuchOp(x=1)", "tf.raw_ops.NoSuchOp", "spelling"),
        (IMPORT + "tf.image.generate_bounding_box_proposals(a, b, c, d)", None, "anchors"),
        (IMPORT + "tf.distribute.cluster_resolver.TPUClusterResolver.connect()", None, "TPUs"),
        (IMPORT + "tf.reduce_sum(x, keep_dims=True)", "tf.reduce_sum", "headrace upgrade"),
        (IMPORT + "tf.matmul(a, b, transposed=True)", "tf.matmul", "transpose_a"),
        (IMPORT + "print(f'{tf.log(x)}')", "tf.log", "tf.math.log"),
        (IMPORT + "try:\n    tf.log(x)\nexcept KeyError:\n    pass", "tf.log", "tf.math.log"),
        (IMPORT + "try:\n    tf.log(x)\nexcept Exception:\n    raise", "tf.log", "tf.math.log"),
        pytest.param(
            IMPORT + "if a: pass\n" + "elif a: pass\n" * 600 + "else: tf.log", "tf.log", "", id="deep"
        ),
        ("print 'tensorflow'", "", "Python 3"),
    ],
)
def test_finds(headrace, write, code, name, advice):
    outcome = headrace("check", "--json", write("a.py", code))
    (finding,) = outcome.json["findings"]
    assert (outcome.status, finding["level"]) == (1, "problem")
    assert name in (None, finding["name"]) and advice in finding["message"]


def test_raises_no_false_alarm(headrace, write):
    code = """
        from __future__ import annotations
        import tensorflow as tf
        import tensorflow.compat.v2 as tf2
        from tensorflow.keras import layers, optimizers
        from tensorflow.keras.layers import Dense
        from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
        from .tensorflow import anything
        "tf.log"  # tf.log
        tf.gfile = tf.io.gfile
        tf.gfile.GFile, tf.newaxis, tf.float32.max, tf.__version__.split("."), tf2.raw_ops.AddV2(x=1, y=2)
        layers.Dense(1, anything=2), tf.reduce_sum(*args, **kwargs), tf.compat.v1.log(x)
        isinstance(x, tf.distribute.cluster_resolver.TPUClusterResolver)
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
        def score(tf, x: tf.NoSuchType):
            return tf.frequency, [layers.pop() for layers in x]
        def build():
            layers = []
            layers.append(lambda tf: tf.idf)
        class Model:
            optimizers = {}
            optimizers.update()
        try:
            import tensorflow.compat.v1 as old
        except ImportError:
            import tensorflow as old
        old.placeholder(old.float32)
    """
    assert headrace("check", write("a.py", code)) == (0, "1 file: 0 problems, 0 notes\n", "")


def test_a_failure_that_the_program_expects_is_a_note(headrace, write):
    code = """
        import tensorflow as tf, tensorflow_hub
        try:
            tpu = tf.distribute.cluster_resolver.TPUClusterResolver()
            tf.tpu.experimental.initialize_tpu_system(tpu)
        except ValueError:
            pass
        if hasattr(tf, "contrib"):
            tf.contrib.layers
        try:
            log = tf.math.log
        except AttributeError:
            log = tf.log
        try:
            tf.gone
        except AttributeError:
            tf.also_gone
    """
    outcome = headrace("check", "--json", write("a.py", code))
    assert [line for line, _ in found(outcome, "note")] == [1, 3, 4, 8, 12, 14]
    assert found(outcome) == [(16, "tf.also_gone")]


def test_notebooks(headrace, write):
    cells = [
        "!pip install \\\n  tensorflow\n%matplotlib inline\npip install x\nimport tensorflow as t\nt.log?",
        "%%bash\nt.log it's",
        "%%time\nfor x in y:\n    files = !ls\n    %time z = t.ceil(x)\nn = (7\n% t.erf(3))",
        "def broken(:",
        "  t.rsqrt(x)",
    ]
    findings = headrace("check", "--json", write("a.ipynb", cells)).json["findings"]
    assert [(each["cell"], each["line"], each["name"]) for each in findings] == [
        (4, 4, "tf.ceil"),
        (4, 6, "tf.erf"),
        (5, 1, ""),
        (6, 1, "tf.rsqrt"),
    ]


def test_a_tree_is_read_without_what_is_installed_or_unrelated(headrace, write):
    for name in ("src/a.py", ".hidden/a.py", "env/lib/a.py"):
        write(name, b"\xef\xbb\xbf" + IMPORT.encode() + b"tf.log\r\n")
    write("env/pyvenv.cfg", "")
    write("src/other.py", "print 'old'")
    write("src/labels.pbtxt", "item { id: 1 }")
    assert [each["file"] for each in headrace("check", "--json", ".").json["findings"]] == ["src/a.py"]


def test_what_cannot_be_checked_is_never_a_success(headrace, write):
    Path("empty").mkdir()
    assert headrace("check", "empty").status == headrace("check", "missing.py").status == 2
    for name, content in [
        ("a.ipynb", "[]"),
        ("a.h5", b"\0\1"),
        ("a.pb", b"\xff"),
        ("saved_model.pb", b"\xff"),
    ]:
        outcome = headrace("check", write(name, content))
        assert outcome.status == 1 and outcome.out.startswith(f"{name}: problem: It ")


def test_graph_files(headrace, write):
    text = """
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "switch" op: "Switch" }
        node { name: "data" op: "RangeDataset" }
        node { name: "sum" op: "SparseAdd" }
        node { name: "queue\\033" op: "FIFOQueueV2" }
        node { name: "python" op: "PyFunc" }
        node { name: "q" op: "Identity" attr { key: "T" value { type: DT_QINT8 } } }
        node { name: "call" op: "used" }
        library {
          function { signature { name: "used" } node_def { name: "rnn" op: "CudnnRNN" } }
          function { signature { name: "unused" } node_def { name: "other" op: "Unknown" } }
        }
    """
    graph = text_format.Parse(text, graph_protos.GraphDef())
    files = {"a.pbtxt": text, "a.pb": graph.SerializeToString()}
    files["a.meta"] = graph_protos.MetaGraphDef(graph_def=graph).SerializeToString()
    for name, content in files.items():
        outcome = headrace("check", "--json", write(name, content))
        assert [op for _, op in found(outcome)] == ["CudnnRNN", "FIFOQueueV2", "Identity", "PyFunc"]
    out = headrace("check", "a.pb").out
    assert "At: rnn in used." in out and r"At: queue\x1b." in out and "DT_QINT8" in out


def edit_model(path, change):
    file = Path(path, "saved_model.pb")
    model = graph_protos.SavedModel.FromString(file.read_bytes())
    change(model.meta_graphs[0].graph_def)
    file.write_bytes(model.SerializeToString())


def test_a_saved_model_is_read_but_not_loaded(headrace):
    model = tf.Module()
    model.w = tf.Variable(2.0)
    model.f = tf.function(lambda x: tf.sin(x * model.w), input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(model, "export")
    for file in Path("export/variables").iterdir():
        file.unlink()
    assert headrace("check", "export").status == 0

    def use_unknown_op(graph):
        for node in (node for function in graph.library.function for node in function.node_def):
            node.op = "CustomSin" if node.op == "Sin" else node.op

    edit_model("export", use_unknown_op)
    assert found(headrace("check", "--json", "export")) == [(None, "CustomSin")]


def test_an_op_that_no_signature_needs_is_a_note(headrace):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = tf.cos(v1.placeholder(tf.float32))
        v1.saved_model.simple_save(session, "export", {"x": x}, {"y": tf.sin(x)})

    def feed_from_a_queue(graph):
        next(node for node in graph.node if node.op == "Placeholder").op = "QueueDequeueV2"

    edit_model("export", feed_from_a_queue)
    outcome = headrace("check", "--json", "export")
    assert (outcome.status, found(outcome, "note")) == (0, [(None, "QueueDequeueV2")])
