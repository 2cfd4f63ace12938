"""Requests a second and latency of `headrace serve`, beside the same SavedModel on TensorFlow behind FastAPI.

    python benchmarks/serving.py --reference /path/to/tensorflow/python

Each client keeps one connection, and posts one instance as JSON as soon as it has its last answer. The
clients share the machine with the server. The FastAPI side parses with orjson, runs on uvloop and httptools,
and calls the model on FastAPI's threads. uv installs those packages for it, into a temporary folder.
"""

import asyncio
import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import urllib.request

import numpy as np
from harness import HEADRACE, free_port, new_parser

# The shape of an instance, and what the table calls the model.
MODELS = {
    "small": ((32,), "MLP, 21 thousand weights"),
    "wide": ((784,), "MLP, 37 million weights"),
    "resnet": ((224, 224, 3), "ResNet50, 26 million weights"),
}


def export(parent, names):
    import keras
    from keras import layers

    def mlp(inputs, *widths):
        hidden = [layers.Dense(width, "relu") for width in widths]
        return keras.Sequential([keras.Input([inputs]), *hidden, layers.Dense(10, "softmax")])

    builders = {
        "small": lambda: mlp(32, 128, 128),
        "wide": lambda: mlp(784, 4096, 4096, 4096),
        "resnet": lambda: keras.applications.ResNet50(weights=None),
    }
    keras.utils.set_random_seed(0)
    for name in names:
        builders[name]().export(f"{parent}/{name}/1", verbose=False)


def serve_with_fastapi(folder, port):
    import orjson
    import tensorflow as tf
    import uvicorn
    from fastapi import FastAPI, Request, Response
    from fastapi.concurrency import run_in_threadpool

    model, app = tf.saved_model.load(f"{folder}/1"), FastAPI()
    signature = model.signatures["serving_default"]
    (name,) = signature.structured_input_signature[1]

    def answer(body):
        instances = np.array(orjson.loads(body)["instances"], np.float32)
        (output,) = signature(**{name: tf.constant(instances)}).values()
        return orjson.dumps({"predictions": output.numpy()}, option=orjson.OPT_SERIALIZE_NUMPY)

    @app.post("/v1/models/default:predict")
    async def predict(request: Request):
        return Response(await run_in_threadpool(answer, await request.body()), media_type="application/json")

    uvicorn.run(app, port=int(port), loop="uvloop", http="httptools", log_level="error", access_log=False)


class Client(asyncio.Protocol):
    """Sends a request again and again until `end`, and notes how long each answer took."""

    def __init__(self, request, end, waits):
        self.request, self.end, self.waits = request, end, waits
        self.done = asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self.transport = transport
        self.send()

    def send(self):
        self.received, self.sent = b"", time.perf_counter()
        self.transport.write(self.request)

    def data_received(self, data):
        self.received += data
        if not self.received.endswith(b"}"):
            return
        now = time.perf_counter()
        self.waits.append(now - self.sent)
        if not self.received.startswith(b"HTTP/1.1 200"):
            self.done.set_exception(RuntimeError(self.received))
        elif now < self.end:
            self.send()
        else:
            self.transport.close()
            self.done.set_result(None)


async def load(port, body, clients, seconds):
    """Requests a second, and the median and 99th percentile of their latency in milliseconds."""
    head = f"POST /v1/models/default:predict HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
    start, waits, done = time.perf_counter(), [], []
    for _ in range(clients):
        client = Client(head.encode() + body, start + seconds, waits)
        await asyncio.get_running_loop().create_connection(lambda client=client: client, "127.0.0.1", port)
        done.append(client.done)
    await asyncio.gather(*done)
    return len(waits) / (time.perf_counter() - start), *np.percentile(waits, [50, 99]) * 1e3


def first_answer(process, port, body):
    url = f"http://127.0.0.1:{port}/v1/models/default:predict"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while process.poll() is None:
        with contextlib.suppress(urllib.error.URLError), opener.open(url, body) as response:
            return json.load(response)["predictions"]
        time.sleep(0.1)
    sys.exit(f"{shlex.join(process.args)} ended with status {process.returncode}")


def measure(command, environment, body, options):
    import uvloop

    port = free_port()
    line = [part.replace("PORT", str(port)) for part in command]
    with subprocess.Popen(line, env=os.environ | environment, stderr=subprocess.DEVNULL) as process:
        try:
            answer = first_answer(process, port, body)
            uvloop.run(load(port, body, options.clients, 1))  # to settle
            return answer, uvloop.run(load(port, body, options.clients, options.seconds))
        finally:
            process.terminate()


def compare(name, scratch, options):
    shape, title = MODELS[name]
    random = np.random.default_rng(0)
    instance = random.integers(256, size=shape) if len(shape) == 3 else random.random(shape, np.float32)
    body, folder = json.dumps({"instances": [instance.tolist()]}).encode(), f"{scratch}/{name}"
    ours = [*HEADRACE, "serve", f"--model_base_path={folder}", "--rest_api_port=PORT"]
    servers = {
        "TensorFlow, FastAPI": (
            [*options.reference, __file__, "--fastapi", folder, "PORT"],
            {"PYTHONPATH": f"{scratch}/packages"},
        ),
        "headrace": ([*ours, "--port=0"], {}),
        "headrace, batching": ([*ours, "--port=0", "--enable_batching"], {}),
    }
    results = []
    for label, (command, environment) in servers.items():
        results.append(measure(command, environment, body, options))
        (expected, (baseline, *_)), (answer, (rate, median, slowest)) = results[0], results[-1]
        np.testing.assert_allclose(answer, expected, atol=1e-4)
        figures = f"{rate:,.1f} | {rate / baseline:.2f} | {median:,.1f} | {slowest:,.1f}"
        print(f"| {title} | {label} | {figures} |", flush=True)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=6)
    options = parser.parse_args()
    reference = options.reference
    with tempfile.TemporaryDirectory() as scratch:
        python = subprocess.check_output(
            [*reference, "-c", "import platform; print(platform.python_version())"]
        )
        install = ["uv", "pip", "install", "--quiet", "--python-version", python.strip()]
        packages = ["fastapi", "httptools", "orjson", "uvicorn", "uvloop"]
        subprocess.run([*install, "--target", f"{scratch}/packages", *packages], check=True)
        exporting = [*reference, __file__, "--export", scratch, *options.models]
        subprocess.run(exporting, check=True, stderr=subprocess.DEVNULL)
        print("| Model | Server | Requests/s | Ratio | Median, ms | 99th percentile, ms |")
        print("|---|---|--:|--:|--:|--:|")
        for name in options.models:
            compare(name, scratch, options)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--export", parent, *names]:
            export(parent, names)
        case ["--fastapi", folder, port]:
            serve_with_fastapi(folder, port)
        case _:
            main()
