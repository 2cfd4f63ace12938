"""Models to serve, and `headrace serve` as a process on loopback."""

import contextlib
import http.client
import json
import signal
import subprocess
import time

import pytest
import tensorflow as tf

from commands import command_line
from headrace.wire.tensors import make_tensor_proto
from servers import free_port

DTYPES = "bool int8 uint8 int32 int64 uint64 float16 bfloat16 float32 float64 complex64 string".split()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def spec(shape, dtype="float32"):
    return tf.TensorSpec(shape, dtype)


def trace(function, *specs):
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def save_scale(path, factor):
    model = tf.Module()
    model.factor = tf.Variable(float(factor))
    tf.saved_model.save(model, str(path), trace(lambda x: {"y": x * model.factor}, spec([None])))


def save_zoo(path):
    """A model with a signature for each thing that a request can ask."""
    model = tf.Module()
    model.weights = tf.Variable([[1.0, 2.0], [3.0, 4.0]])
    model.count = tf.Variable(0)

    def features(inputs):
        schema = {"x": tf.io.FixedLenFeature([], tf.float32), "n": tf.io.FixedLenFeature([], tf.int64, 1)}
        parsed = tf.io.parse_example(inputs, schema)
        return parsed["x"] * tf.cast(parsed["n"], tf.float32)

    def classify(inputs):
        x = features(inputs)
        return {"scores": tf.stack([x, -x], 1), "classes": tf.tile([["up", "down"]], [tf.size(x), 1])}

    def slow(n):
        step = lambda i, x: (i + 1, tf.sin(x))
        return {"y": tf.while_loop(lambda i, x: i < n, step, (tf.constant(0, tf.int64), 1.0))[1]}

    def count(x):
        return {"y": x + model.count.assign_add(tf.size(x))}

    strings = spec([None], "string")
    signatures = {
        "serving_default": trace(lambda x: {"y": x @ model.weights}, spec([None, 2])),
        "pair": trace(
            lambda a, tag: {"sum": tf.reduce_sum(a, 1), "tag_bytes": tag}, spec([None, None]), strings
        ),
        "classify": trace(classify, strings),
        "regress": trace(lambda inputs: {"outputs": features(inputs)}, strings),
        "lookup": trace(lambda i: {"y": tf.gather(model.weights, i)}, spec([None], "int32")),
        "total": trace(lambda x: {"y": tf.reduce_sum(x)}, spec([None])),
        "distinct": trace(lambda x: {"y": tf.unique(x).y}, spec([None], "int32")),
        "size": trace(lambda x: {"y": tf.fill(tf.shape(x), tf.size(x))}, spec([None])),
        "read": trace(lambda path: {"y": tf.io.read_file(path)}, spec([], "string")),
        "slow": trace(slow, spec([], "int64")),
        "count": trace(count, spec([None], "int32")),
    }
    signatures |= {name: trace(lambda x: {"y": tf.identity(x)}, spec(None, name)) for name in DTYPES}
    tf.saved_model.save(model, str(path), signatures)


def predict_request(name="zoo", signature="", **inputs):
    from headrace.serve import protos

    tensors = {key: make_tensor_proto(value) for key, value in inputs.items()}
    return protos.PredictRequest(model_spec={"name": name, "signature_name": signature}, inputs=tensors)


class Http:
    def __init__(self, port, prefix=""):
        self.port, self.prefix = port, prefix

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def call(self, path, body=None, headers=None):
        """The status and the answer. A body that is a dict is sent as JSON."""
        with self.connect() as connection:
            data = json.dumps(body).encode() if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", self.prefix + path, data, headers or {})
            response = connection.getresponse()
            is_json = response.headers["content-type"] == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def predict(self, signature="", model="zoo", **body):
        return self.call(f"/v1/models/{model}:predict", {"signature_name": signature, **body})

    def answers(self):
        with contextlib.suppress(ConnectionError):
            return self.call("/healthz")[0] == 200

    def states(self, model):
        versions = self.call(f"/v1/models/{model}")[1].get("model_version_status", [])
        return {int(each["version"]): each["state"] for each in versions}

    def metric(self, name):
        lines = self.call("/monitoring/prometheus/metrics")[1].splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))


class Server(Http):
    """It must end with status 0, and with no traceback in its log."""

    def __init__(self, folder, *flags):
        super().__init__(free_port())
        while (port := free_port()) == self.port:
            pass
        self.grpc_port, self.log = port, folder / "server.log"
        line = command_line("serve", f"--rest_api_port={self.port}", f"--port={self.grpc_port}", *flags)
        with open(self.log, "w") as log:
            self.process = subprocess.Popen(line, stderr=log)

    def __enter__(self):
        try:
            wait_until(lambda: self.process.poll() is not None or self.answers())
            if self.process.poll() is not None:
                pytest.fail(self.log.read_text())
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        try:
            self.process.send_signal(signal.SIGTERM)
            assert self.process.wait(60) == 0
        finally:
            self.process.kill()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def channel(self):
        import grpc

        return grpc.insecure_channel(f"127.0.0.1:{self.grpc_port}", [("grpc.enable_http_proxy", 0)])
