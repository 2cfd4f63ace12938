"""The gRPC interface, through the command line."""

import os
import shutil
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest

import oracle
from headrace.serve import protos
from serve.serving import Server, predict_request

PREDICT = "/tensorflow.serving.PredictionService/Predict"


def test_the_published_client(zoo, tmp_path):
    uv = os.environ.get("UV") or shutil.which("uv")
    if uv is None:
        pytest.skip("uv is needed to fetch tensorflow-serving-api.")
    # The stubs alone: their dependency on `tensorflow` is met by the oracle's environment.
    install = [uv, "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "stubs"]
    subprocess.run([*install, "tensorflow-serving-api==2.21.0"], check=True)
    (tmp_path / "config").write_text(f"""model_config_list {{
        config {{ name: "zoo" base_path: "{zoo}" model_platform: "tensorflow" }}
        config {{ name: "theirs" base_path: "{tmp_path}/theirs" }}
    }}""")
    with Server(
        tmp_path, f"--model_config_file={tmp_path}/config", "--file_system_poll_wait_seconds=0.05"
    ) as server:
        client = [Path(__file__).with_name("published_client.py"), f"127.0.0.1:{server.grpc_port}"]
        done = subprocess.run(
            [*oracle.tensorflow_python(), *client, tmp_path / "theirs"],
            env=os.environ | {"PYTHONPATH": str(tmp_path / "stubs")},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
    assert done.returncode == 0, done.stderr[-3000:]


def predict(server, request):
    with server.channel() as channel:
        return protos.PredictResponse.FromString(channel.unary_unary(PREDICT)(request.SerializeToString()))


def with_tensor(signature, dtype, shape, **values):
    request = predict_request(signature=signature)
    tensor = {"dtype": dtype, "tensor_shape": {"dim": [{"size": size} for size in shape]}, **values}
    request.MergeFrom(protos.PredictRequest(inputs={"x": tensor}))
    return request


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (with_tensor("float32", "DT_FLOAT", [2**40], float_val=[1]), "limit"),
        (with_tensor("float32", "DT_FLOAT", [2**40, 0]), "limit"),
        (with_tensor("string", "DT_STRING", [10_000], string_val=[b"a" * 10_000]), "limit"),
        (with_tensor("float32", "DT_FLOAT", [-1]), "known shape"),
        (with_tensor("float32", "DT_FLOAT", [1] * 33), "32 dimensions"),
        (with_tensor("float32", "DT_FLOAT", [2], tensor_content=b"12345"), "do not fit"),
        (with_tensor("float32", "DT_FLOAT", [1], float_val=[1, 2]), "do not fit"),
        (with_tensor("int8", "DT_INT8", [1], int_val=[300]), "do not fit"),
        (with_tensor("int8", 99, [1]), "must be int8"),
        (predict_request(name=""), "model_spec.name"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_tensors(server, request_, cause):
    with pytest.raises(grpc.RpcError) as caught:
        predict(server, request_)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT and cause in caught.value.details()


def test_the_last_value_repeats(server):
    answer = predict(server, with_tensor("float32", "DT_FLOAT", [3], float_val=[1, 2]))
    assert list(answer.outputs["y"].float_val) == [1, 2, 2]


def test_limit_on_size(server):
    with pytest.raises(grpc.RpcError) as caught:
        predict(server, predict_request(signature="uint8", x=np.zeros(1_000_001, np.uint8)))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_health(server):
    with server.channel() as channel:
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"  # SERVING
