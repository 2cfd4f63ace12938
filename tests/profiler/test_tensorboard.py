"""Keras's callback, and TensorBoard's own server with headrace as its `tensorflow`."""

import functools
import json
import re
import subprocess
import sys
import time
import urllib.parse
import urllib.request

import numpy as np
import pytest
import tensorflow as tf

from headrace.wire import records

PIXELS = np.arange(24, dtype=np.uint8).reshape(1, 2, 4, 3)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder, keras = tmp_path_factory.mktemp("logs"), tf.keras
    with tf.summary.create_file_writer(folder / "own").as_default(step=7):
        tf.summary.image("picture", PIXELS)
        tf.summary.histogram("spread", [1.0, 2.0, 4.0])
        tf.summary.graph(tf.function(lambda x: tf.tanh(x)).get_concrete_function(tf.ones(2)).graph)
        tf.summary.scalar("rate", 0.5)
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(3, name="out")], name="net")
    model.compile("sgd", "mse")
    callback = keras.callbacks.TensorBoard(folder, histogram_freq=1, write_graph=True, profile_batch=(2, 3))
    model.fit(np.ones((8, 2)), np.ones((8, 3)), batch_size=2, epochs=2, verbose=0, callbacks=[callback])
    return folder


def test_the_callback_profiles_the_batches_asked_for(logs, written):
    found = written(logs / "train/plugins/profile")
    assert [each["args"]["step_num"] for each in found.events("mark", "Profiled batch")] == ["1", "2"]
    products = found.sites("kernel", "MatMul")
    assert {(site["scope"], site["count"]) for site in products} == {("net/out", 2)}  # the gradient's too
    assert all(site["code"].startswith("model.fit(") for site in products)


def test_a_custom_layers_kernels_point_through_keras_at_its_line(tmp_path, written):
    class Sine(tf.keras.layers.Layer):
        def call(self, x):
            return tf.keras.ops.cos(tf.keras.ops.sin(x))

    with tf.profiler.experimental.Profile(tmp_path):
        tf.function(Sine())(tf.ones([5000]))
    (site,) = written(tmp_path).sites("kernel", "Sin")
    assert site["code"] == "return tf.keras.ops.cos(tf.keras.ops.sin(x))"


@pytest.fixture(scope="module")
def address(logs):
    flags = [
        "--logdir",
        logs,
        "--host",
        "127.0.0.1",
        "--port",
        "0",
        "--load_fast=false",
        "--reload_interval=1",
    ]
    command = [sys.executable, "-m", "tensorboard.main", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = ""
            while not (found := re.search(r"http://127\.0\.0\.1:\d+", said)):
                said += (line := server.stderr.readline())
                assert line, said
            assert "reduced feature set" not in said  # which it says if it finds no `tensorflow`
            wait_for_scalars(found[0], "train", "epoch_loss", 2)
            wait_for_scalars(found[0], "own", "rate", 1)
            yield found[0]
        finally:
            server.terminate()


def fetch(address, path, **query):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{address}/data/{path}?{urllib.parse.urlencode(query)}", timeout=60) as reply:
        return json.load(reply) if "json" in reply.headers["Content-Type"] else reply.read()


def wait_for_scalars(address, run, tag, count):
    deadline = time.monotonic() + 30
    while (
        tag not in fetch(address, "plugin/scalars/tags").get(run, ())
        or len(fetch(address, "plugin/scalars/scalars", run=run, tag=tag)) < count
    ):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_tensorboard_serves_what_we_wrote(address):
    get = functools.partial(fetch, address)
    active = {name for name, plugin in get("plugins_listing").items() if plugin["enabled"]}
    assert {"scalars", "images", "histograms", "distributions", "graphs", "timeseries"} <= active
    assert [point[1:] for point in get("plugin/scalars/scalars", run="own", tag="rate")] == [[7, 0.5]]
    ((_, _, buckets),) = get("plugin/histograms/histograms", run="own", tag="spread")
    assert (buckets[0][0], buckets[-1][1], sum(count for *_, count in buckets)) == (1, 4, 3)
    (image,) = get("plugin/images/images", run="own", tag="picture")
    png = get("plugin/images/individualImage", **dict(urllib.parse.parse_qsl(image["query"])))
    np.testing.assert_array_equal(tf.io.decode_png(png), PIXELS[0])
    assert b'op: "Tanh"' in get("plugin/graphs/graph", run="own")
    assert b"net/out/MatMul" in get("plugin/graphs/graph", run="train", tag="batch_3")
    assert b'"Dense"' in get("plugin/graphs/graph", run="train", tag="keras", conceptual="true")


def test_tensorboard_follows_a_run_that_goes_on(address, logs):
    with tf.summary.create_file_writer(logs / "live").as_default():
        for step in range(2):
            tf.summary.scalar("loss", step / 2, step)
            wait_for_scalars(address, "live", "loss", step + 1)


def test_tensorboard_draws_the_graph(address, browser):
    page = browser.new_page()
    page.route(lambda url: not url.startswith(address), lambda route: route.abort())
    page.goto(f"{address}/#graphs")  # which opens the first run
    page.locator("#scene g.node[data-name=Tanh]").wait_for(state="attached", timeout=60_000)
    page.close()


def test_a_record_iterator_goes_on_after_a_record_that_was_half_written(tmp_path):
    path, second = tmp_path / "events", records.frame(b"second")
    with path.open("wb", buffering=0) as file:
        file.write(records.frame(b"first"))
        iterator = tf.compat.v1.io.tf_record_iterator(str(path))
        assert list(iterator) == [b"first"]
        file.write(second[:15])
        with pytest.raises(tf.errors.DataLossError):
            next(iterator)
        file.write(second[15:])
    assert list(iterator) == [b"second"]


def test_a_record_iterator_keeps_its_place_in_a_compressed_file(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "records"), "GZIP") as writer:
        writer.write(bytes(300_000))
        writer.write(b"last")
    iterator = tf.compat.v1.io.tf_record_iterator(str(tmp_path / "records"), "GZIP")
    next(iterator)
    iterator.close()
    iterator.reopen()
    assert list(iterator) == [b"last"]
