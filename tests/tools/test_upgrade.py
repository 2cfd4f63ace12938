"""`headrace upgrade`."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from commands import in_new_process
from headrace.cli import main
from oracle import same_as_tensorflow

IMPORT = "import tensorflow as tf\n"


@pytest.fixture
def upgraded(headrace, write):
    def upgraded(content, *flags, name="a.py"):
        path = write(name, content)
        headrace("upgrade", "--infile", path, "--inplace", *flags)
        once = path.read_bytes()
        headrace("upgrade", "--infile", path, "--inplace", *flags)
        assert path.read_bytes() == once
        return once if isinstance(content, bytes) else once.decode()

    return upgraded


TRAINING = """
    import numpy as np
    import tensorflow as tf

    tf.app.flags.DEFINE_integer("steps", 1, "How long to train.")
    FLAGS = tf.app.flags.FLAGS

    def main(_):
        tf.set_random_seed(0)
        random = np.random.RandomState(0)
        labels = random.randint(3, size=256)
        images = (random.randn(3, 6, 6, 1)[labels] + random.randn(256, 6, 6, 1)).astype("float32")
        x, y = tf.placeholder(tf.float32, [None, 6, 6, 1]), tf.placeholder(tf.int64, [None])
        keep = tf.placeholder(tf.float32)
        with tf.variable_scope("net"):
            w = tf.get_variable("w", [3, 3, 1, 8], initializer=tf.contrib.layers.xavier_initializer())
            h = tf.nn.relu(tf.nn.conv2d(x, filter=w, strides=[1, 1, 1, 1], padding="SAME"))
            h = tf.nn.max_pool(value=h, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")
            h = tf.nn.dropout(tf.reshape(h, [-1, 9 * h.get_shape()[3].value]), keep)
            logits = tf.layers.dense(h, 3) + tf.Variable(tf.random_normal([3], stddev=0.1))
        loss = tf.losses.sparse_softmax_cross_entropy(y, logits)
        accuracy = tf.reduce_mean(tf.to_float(tf.equal(tf.argmax(logits, dimension=1), y)))
        step = tf.train.AdamOptimizer(0.02).minimize(loss)
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            print(accuracy.eval({x: images, y: labels, keep: 1.0}))
            for _ in range(FLAGS.steps):
                session.run(step, {x: images, y: labels, keep: 0.9})
            print(accuracy.eval({x: images, y: labels, keep: 1.0}))

    if __name__ == "__main__":
        tf.app.run()
"""


def test_an_upgraded_training_script_runs_and_learns(write):
    write("old.py", TRAINING)
    assert in_new_process("upgrade", "--infile", "old.py", "--outfile", "new.py").status == 0
    assert in_new_process("check", "new.py").status == 0
    trained = in_new_process("run", "new.py", "--steps=60")
    assert trained.status == 0, trained.err
    before, after = map(float, trained.out.split())
    assert before < 0.6 and after > 0.95
    assert (
        "old.py:18:13: change: tf.nn.dropout: Passed `rate=1 - keep_prob`." in Path("report.txt").read_text()
    )


EXPRESSIONS = """[
    tf.reduce_sum(x, 1, True),
    tf.reduce_mean(x, reduction_indices=0, keep_dims=True),
    tf.argmax(x, 1, "n"),
    tf.arg_min(x, 0),
    tf.expand_dims(x, dim=1),
    tf.squeeze(x[:1], squeeze_dims=[0]),
    tf.shape(x, "n", tf.int64),
    tf.transpose(x, None, "n"),
    tf.gather(x, [1], None, "n", 1),
    tf.pad(x, [[1, 0], [0, 1]], "CONSTANT", "n", 7),
    tf.boolean_mask(x, [True, False, True], "n", 1),
    tf.nn.in_top_k(x, [0, 2], 1),
    tf.nn.softmax(x, dim=0),
    tf.nn.dropout(x, 0.75, None, 3) * 0,
    tf.nn.dropout(x, keep_prob=2 - 1),
    tf.nn.moments(x, [0], keep_dims=True),
    tf.where([True, False], x, -x),
    tf.div([7, -7], 2),
    tf.div(x, 2),
    tf.to_int32(x),
    tf.log(x),
    tf.lin_space(0.0, 1.0, 3),
    tf.matrix_inverse(x[:, :2]),
    tf.count_nonzero(x, 1),
    tf.confusion_matrix([0, 1], [1, 1], 2, tf.int64),
    tf.zeros_like(tensor=x, optimize=False),
    tf.string_to_number(["1"]),
    tf.spectral.rfft(x),
    tf.norm(x, keep_dims=True),
    tf.nn.conv2d(image, image[0, :2, :2, None], [1, 1, 1, 1], "SAME", True, "NHWC"),
    tf.nn.xw_plus_b(x, tf.transpose(x), x[:, 0]),
    tf.nn.convolution(image, image[0, :2, :2, None], "VALID", [2, 1]),
    tf.nn.pool(image, [2, 2], "AVG", "SAME"),
    tf.nn.conv2d_transpose(image, image[0, :2, :2, None], [1, 4, 6, 1], [1, 2, 2, 1]),
    tf.nn.avg_pool(value=image, ksize=2, strides=1, padding="SAME"),
    tf.image.resize_images(image, [3, 5]),
    tf.cond(x[0, 0] > 0, lambda: [x], lambda: [-x]),
    tf.verify_tensor_all_finite(x, "no"),
]"""


@same_as_tensorflow
def test_upgraded_calls_give_what_tensorflow_1_gave(tf):
    x = tf.constant([[1.0, 5.0, 2.0], [4.0, 3.0, 6.5]])
    names = {"x": x, "image": x[None, :, :, None], "tf": tf.compat.v1}
    code = f"values = {EXPRESSIONS}"
    if tf.__name__ != "tensorflow":
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "a.py")
            path.write_text(IMPORT + code)
            assert main(["upgrade", f"--infile={path}", "--inplace", f"--reportfile={folder}/report"]) == 0
            code = path.read_text()
        assert code.count("compat.v1") == 7  # the rest became TensorFlow 2
    exec(code, names)
    return names["values"]


@pytest.mark.parametrize(
    "old, new",
    [
        ("tf.random_uniform([1])", "tf.random.uniform([1])"),
        ("(tf . train).AdamOptimizer()", "(tf.compat.v1 . train).AdamOptimizer()"),
        ("tf.GraphKeys.LOSSES", "tf.compat.v1.GraphKeys.LOSSES"),
        ("tf.summary.scalar('a', x)", "tf.compat.v1.summary.scalar('a', x)"),
        ("tf.reduce_sum(x, 1)", None),
        ("tf.reduce_sum(x, keep_dims = True)", "tf.reduce_sum(x, keepdims = True)"),
        ("tf.reduce_sum(x, **options)", "tf.compat.v1.reduce_sum(x, **options)"),
        ("map(tf.argmax, xs)", "map(tf.compat.v1.argmax, xs)"),
        ("tf.shape(x, 'n', (t))", "tf.shape(x, name='n', out_type=(t))"),
        ("tf.nn.in_top_k(p, t, 1)", "tf.nn.in_top_k(predictions=p, targets=t, k=1)"),
        ("tf.nn.dropout(x, a if b else c, s)", "tf.nn.dropout(x, rate=1 - (a if b else c), noise_shape=s)"),
        ("tf.nn.dropout(tf.log(x), keep_prob=0.9)", "tf.nn.dropout(tf.math.log(x), rate=1 - 0.9)"),
        ("tf.nn.dropout(x, rate=0.1)", None),
        ("tf.zeros_like(x,  # a\n  optimize=True)  # b", "tf.zeros_like(x,  # a\n  )  # b"),
        ("tf.zeros_like(x, optimize=True,  # a\n  name='n')", "tf.zeros_like(x,  # a\n  name='n')"),
        ("tf.zeros_like(x,  # a\n  optimize=True  # b\n)", "tf.zeros_like(x,  # a\n    # b\n)"),
        ("tf.zeros_like(x, optimize=f())", "tf.compat.v1.zeros_like(x, optimize=f())"),
        ("tf.Variable(0, False, name='n')", None),
        ("tf.Variable(0, collections=[])", "tf.compat.v1.Variable(0, collections=[])"),
        ("tf.to_int64(x,)", "tf.cast(x,dtype=tf.int64)"),
        ("f'é{tf.log(x)}', 'tf.log'  # tf.log", "f'é{tf.math.log(x)}', 'tf.log'  # tf.log"),
        ("lambda tf: tf.log", None),
        ("nn = tf.nn; nn.dropout(x, p)", "nn = tf.compat.v1.nn; nn.dropout(x, p)"),
        ("from tensorflow.train import Saver", "from tensorflow.compat.v1.train import Saver"),
        ("import tensorflow.nn as nn", "import tensorflow.compat.v1.nn as nn"),
        ("from tensorflow import float32, matmul", None),
        ("d.batch(2).make_one_shot_iterator()", "tf.compat.v1.data.make_one_shot_iterator(d.batch(2))"),
        ("x.shape[-1].value, x[0].value", "x.shape[-1], x[0].value"),
        (
            "tf.enable_eager_execution(); tf.Session",
            "tf.compat.v1.enable_eager_execution(); tf.compat.v1.Session",
        ),
        ("tf.function(f); tf.nn.dropout(x, 0.1); tf.where(c); tf.summary.scalar", None),
        (
            "tf.function(f); tf.nn.dropout(tf.log(x), 0.1)",
            "tf.function(f); tf.nn.dropout(tf.math.log(x), 0.1)",
        ),
        ("tf.metrics.Mean(); tf.optimizers.SGD()", None),
    ],
)
def test_rewrites(upgraded, old, new):
    assert upgraded(IMPORT + old) == IMPORT + (new or old)


def test_graph_mode_is_kept_wherever_the_import_is(upgraded):
    assert upgraded("def f():\n\timport tensorflow as t  # a\n\tt.Session()\n") == (
        "def f():\n\timport tensorflow as t  # a\n\tt.compat.v1.disable_eager_execution()\n"
        "\tt.compat.v1.Session()\n"
    )
    assert upgraded("import os; import tensorflow as t; t.Session()") == (
        "import os; import tensorflow as t; t.compat.v1.disable_eager_execution(); t.compat.v1.Session()"
    )
    assert upgraded("from tensorflow import Session\n") == (
        "from tensorflow.compat.v1 import Session\nimport tensorflow\n"
        "tensorflow.compat.v1.disable_eager_execution()\n"
    )


def test_the_compat_v1_import_and_safety_mode(upgraded):
    old = "import tensorflow.compat.v1 as tf\ntf.disable_v2_behavior()\ntf.nn.dropout(tf.log(x), p)\n"
    new = IMPORT + "tf.compat.v1.disable_v2_behavior()\ntf.nn.dropout(tf.math.log(x), rate=1 - p)\n"
    assert upgraded(old) == new
    assert upgraded(old, "--no_upgrade_compat_v1_import") == old
    assert upgraded(old + "f(tf)") == old + "f(tf)"
    assert upgraded(IMPORT + "tf.Session(tf.log)\n", "--mode", "SAFETY") == (
        "import tensorflow.compat.v1 as tf\ntf.compat.v1.disable_eager_execution()\ntf.Session(tf.log)\n"
    )


@pytest.mark.parametrize("start, encoding", [("# coding: latin-1", "latin-1"), ("\ufeff# a", "utf-8")])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encoding_and_line_ends_are_kept(upgraded, start, encoding, end):
    old = [start, "import tensorflow as tf", "", "\f", "x = 'é' ,tf.Session( )\t# ü"]
    new = [
        *old[:2],
        "tf.compat.v1.disable_eager_execution()",
        *old[2:4],
        old[4].replace("tf", "tf.compat.v1"),
    ]
    assert upgraded(end.join(old).encode(encoding)) == end.join(new).encode(encoding)


def test_a_notebook_changes_only_in_its_code(upgraded):
    cells = [
        "%env A=1\n!echo tf.log \\\n  it's\n" + IMPORT,
        "%%bash\ntf.log",
        "  %time y = tf.log(x) < 'é'\n  tf.log?",
    ]
    cells = [
        {"cell_type": "code", "outputs": [{"text": "tf.log"}], "source": each.splitlines(True)}
        for each in cells
    ]
    cells += [{"cell_type": "markdown", "source": "tf.log(x)"}, {"cell_type": "code", "source": "tf.log(x)"}]
    old = json.dumps({"cells": cells, "n": 1.50}, indent=3, ensure_ascii=False).replace("\n", "\r\n")
    start, _, end = old.rpartition("tf.log(x)")
    new = start.replace("y = tf.log", "y = tf.math.log") + "tf.math.log(x)" + end
    assert upgraded(old.encode(), name="a.ipynb") == new.encode()


def test_a_tree(headrace, write):
    write("old/train.py", IMPORT + "tf.log(tf.contrib.rnn.LSTMCell)").chmod(0o751)
    write("old/helper.py", IMPORT + "tf.nn.dropout(x, p)")
    write("old/newer/main.py", IMPORT + "tf.GradientTape()")
    write("old/newer/helper.py", IMPORT + "tf.nn.dropout(x, p)")
    write("old/broken.py", "tf.log(")
    write("old/.data/a.bin", b"\0")
    Path("old/link.py").symlink_to("train.py")
    outcome = headrace("upgrade", "--intree", "old", "--outtree", "new", "--reportfile", "told.txt", "--json")
    problems = [
        (each["file"], each["name"]) for each in outcome.json["findings"] if each["level"] == "problem"
    ]
    assert outcome.status == 1 and problems == [
        ("old/broken.py", ""),
        ("old/train.py", "tf.contrib.rnn.LSTMCell"),
    ]
    assert (
        Path("told.txt").read_text().startswith("5 files: 2 changes, 2 problems, 0 notes\nold/broken.py:1: ")
    )
    assert Path("new/helper.py").read_text().endswith("rate=1 - p)")
    assert Path("new/newer/helper.py").read_text().endswith("(x, p)")
    assert Path("new/train.py").stat().st_mode & 0o777 == 0o751 and Path("new/link.py").is_symlink()
    assert Path("new/broken.py").read_text() == "tf.log(" and Path("new/.data/a.bin").read_bytes() == b"\0"
    headrace("upgrade", "--intree", "old", "--outtree", "bare", "--copyotherfiles", "False")
    assert sorted(os.listdir("bare")) == ["broken.py", "helper.py", "newer", "train.py"]


def test_in_place_a_file_is_replaced_whole_or_not_at_all(headrace, write, monkeypatch):
    contents = {
        "broken.py": b"import tensorflow as tf\ntf.log(",
        "bytes.py": b"tf.log('\xff')",
        "a.ipynb": b"{",
    }
    contents["full_disk.py"] = b"tf.log(x)"
    for name, content in contents.items():
        write(f"tree/{name}", content)

    def fsync(descriptor):
        if os.fstat(descriptor).st_size == len("tf.math.log(x)"):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    outcome = headrace("upgrade", "--intree", "tree", "--inplace")
    assert outcome.status == 1 and outcome.out.count("It is left as it was.") == 4
    assert {path.name: path.read_bytes() for path in Path("tree").iterdir()} == contents


@pytest.mark.parametrize(
    "flags",
    [
        "--infile tree/a.py",
        "--infile missing.py --inplace",
        "--infile tree/a.py --outtree new",
        "--infile tree/a.py --inplace --reportfile tree/a.py",
        "--infile tree/a.py --inplace --reportfile missing/report.txt",
        "--intree tree --outtree tree/new",
        "--intree tree --outtree .",
        "--intree tree --outfile b.py",
    ],
)
def test_wrong_flags_change_nothing(headrace, write, flags):
    path = write("tree/a.py", "tf.log(x)")
    outcome = headrace("upgrade", *flags.split())
    assert outcome.status == 2 and outcome.err
    assert path.read_text() == "tf.log(x)" and len(list(Path().rglob("*"))) == 2
