"""tf.summary, against TensorFlow's events and the real TensorBoard."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from oracle import outcome, same_as_tensorflow, tensorflow_python

PIXELS = np.linspace(-0.2, 1.2, 72, dtype=np.float32).reshape(4, 2, 3, 3)


def events(tf, log):
    """What `log(writer)` returns, and the summaries that it writes."""
    with tempfile.TemporaryDirectory() as folder:
        writer = tf.summary.create_file_writer(folder)
        with writer.as_default():
            result = log(writer)
        writer.close()
        (path,) = Path(folder).glob("events.out.tfevents.*.v2")
        return result, [
            [event.step, value.tag, value.metadata.SerializeToString(), tf.make_ndarray(value.tensor)]
            for event in tf.compat.v1.train.summary_iterator(str(path))
            for value in event.summary.value
        ]


@same_as_tensorflow
def test_each_kind(tf):
    def log(writer):
        with tf.name_scope("outer"):
            tf.summary.scalar("a b", 3, 1, "about")
        for data in np.random.default_rng(0).normal(size=(9, 9)), [2, 2], []:
            tf.summary.histogram("h", data, 2, buckets=4)
        tf.summary.histogram("h", [1.0, 2.0], 2)
        tf.summary.text("t", [["a", "b"]], 3)
        tf.summary.audio("sound", PIXELS[..., 0] - 0.5, 8000, 4, max_outputs=2)
        tf.summary.write("any", lambda: [1, 2], tf.constant(5, tf.int64))
        return [
            outcome(tf.summary.scalar, "vector", [1.0], 1),
            outcome(tf.summary.scalar, "stepless", 1.0),
            outcome(tf.summary.text, "number", 1.0, 1),
            outcome(tf.summary.image, "flat", PIXELS[0], 1),
        ]

    return events(tf, log)


@same_as_tensorflow
def test_steps_and_conditions_in_a_function(tf):
    step = tf.Variable(0, dtype=tf.int64)

    def log(writer):
        @tf.function
        def train(x):
            with writer.as_default(step), tf.summary.record_if(lambda: step % 2 == 0):
                recorded = tf.summary.scalar("loss", tf.reduce_sum(x * x))
                tf.summary.histogram("x", x, buckets=2)
            step.assign_add(1)
            return recorded

        found = [train(tf.constant([1.0, n])) for n in range(4)]
        with tf.summary.record_if(False):
            found += [tf.summary.scalar("off", 1.0), tf.summary.should_record_summaries()]
        return found + [tf.summary.experimental.get_step(), tf.summary.should_record_summaries()]

    return events(tf, log), tf.summary.scalar("no writer", 1.0)


@same_as_tensorflow
def test_a_closed_writer(tf):
    def log(writer):
        writer.close()
        return outcome(lambda: writer.as_default().__enter__())

    return events(tf, log)


def test_a_noop_writer_hides_the_one_around_it():
    import tensorflow as tf

    def log(writer):
        with tf.summary.create_noop_writer().as_default():
            return bool(tf.summary.scalar("dropped", 1.0, 1))

    assert events(tf, log) == (False, [])


def test_a_trace_holds_the_functions_that_ran():
    import tensorflow as tf

    def log(writer):
        tf.summary.trace_on()
        tf.function(lambda x: tf.tanh(x))(1.0)
        tf.summary.trace_export("trace", 0)

    ((_, tag, metadata, run),) = events(tf, log)[1]
    assert tag == "trace" and b"graph_run_metadata_graph" in metadata and b"Tanh" in run.item()


READ_WITH_TENSORBOARD = """
import json, sys
import tensorflow as tf
from tensorboard import context
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer

runs = plugin_event_multiplexer.EventMultiplexer(size_guidance={"tensors": 0})
runs.AddRunsFromDirectory(sys.argv[1])
runs.Reload()
provider, request = data_provider.MultiplexerDataProvider(runs, sys.argv[1]), context.RequestContext()

def read(method, plugin):
    found = method(request, experiment_id="", plugin_name=plugin, downsample=99)
    return {f"{run}:{tag}": points for run in found for tag, points in found[run].items()}

def blobs(plugin, tag):
    (point,) = read(provider.read_blob_sequences, plugin)[tag]
    return [provider.read_blob(request, blob_key=each.blob_key) for each in point.values]

scalars, histograms = read(provider.read_scalars, "scalars"), read(provider.read_tensors, "histograms")
print(json.dumps({
    "scalars": {tag: [[p.step, p.value] for p in points] for tag, points in scalars.items()},
    "histograms": {tag: points[0].numpy[:, 2].sum() for tag, points in histograms.items()},
    "text": read(provider.read_tensors, "text")[".:note"][0].numpy.item().decode(),
    "images": [tf.io.decode_png(png).numpy().tolist() for png in blobs("images", ".:pictures")[2:]],
    "audio": tf.audio.decode_wav(blobs("audio", ".:sound")[0]).audio.numpy().tolist(),
    "graph": tf.compat.v1.GraphDef.FromString(blobs("graphs", ".:__run_graph__")[0]).node[1].op,
}))
"""


def test_tensorboard_reads_our_files(tmp_path):
    import tensorflow as tf

    with tf.summary.create_file_writer(tmp_path).as_default(step=7):
        tf.summary.scalar("rate", 0.5)
        tf.summary.histogram("spread", [1.0, np.nan, 2.0, np.inf])
        tf.summary.text("note", "**é**")
        tf.summary.image("pictures", PIXELS)
        tf.summary.audio("sound", [[[0.5], [-0.25]]], 8000)
        tf.summary.graph(tf.function(lambda x: tf.tanh(x)).get_concrete_function(tf.ones(2)).graph)
    model = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(3, name="out")])
    model.compile("sgd", "mse")
    callback = tf.keras.callbacks.TensorBoard(tmp_path, histogram_freq=1, write_images=True, update_freq=1)
    history = model.fit(np.ones((4, 2)), np.ones((4, 3)), epochs=2, verbose=0, callbacks=[callback]).history

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [*tensorflow_python(), "-c", READ_WITH_TENSORBOARD, str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-2000:]
    seen = json.loads(done.stdout.splitlines()[-1])
    assert seen["scalars"][".:rate"] == [[7, 0.5]]
    assert seen["scalars"]["train:epoch_loss"] == [list(each) for each in enumerate(history["loss"])]
    assert seen["histograms"][".:spread"] == 2
    assert len(seen["histograms"]) == 3
    assert (seen["text"], seen["audio"], seen["graph"]) == ("**é**", [[0.5], [-0.25]], "Tanh")
    assert seen["images"] == np.clip(PIXELS[:3] * 255.5, 0, 255).astype(np.uint8).tolist()
