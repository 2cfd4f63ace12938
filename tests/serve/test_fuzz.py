"""Damaged requests get the right answer or a refusal. HEADRACE_TEST_SEEDS=a:b tries other seeds."""

import base64
import json
import os
import random

import grpc
import numpy as np
import pytest

from headrace.serve import protos
from headrace.wire.protos import Example
from headrace.wire.tensors import make_ndarray
from serve.serving import DTYPES, predict_request

SEEDS = range(*map(int, os.environ.get("HEADRACE_TEST_SEEDS", "0:2").split(":")))
ROUNDS = 1000

JSON_WORDS = (
    b'[ ] { } , : " \\ - . e 0 9 [] [[ ]] ],[ null true NaN -Infinity 1e999 18446744073709551616 \\ud800 '
    b'\\u0000 \xff \xef\xbb\xbf {"b64":"YQ=="} "instances": "inputs": "signature_name": "examples": ,1 1,'
).split()
PROTO_WORDS = [
    b"\0",
    b"\x01",
    b"\x7f",
    b"\x80",
    b"\xff" * 9 + b"\x01",
    b"\xff\xff\xff\x07",
    b"\x12\x02\x08\0",
]
JSON_REQUESTS = [
    ("predict", {"instances": [[1.5, 2], [3, 4]]}),
    ("predict", {"signature_name": "pair", "instances": [{"a": [1], "tag": "é"}, {"a": [2], "tag": "b"}]}),
    ("predict", {"signature_name": "lookup", "inputs": {"i": [0, 1]}}),
    ("predict", {"signature_name": "float32", "inputs": [[[1, 2.5], [3, 4]], [[5, 6], [7, 8]]]}),
    ("predict", {"signature_name": "int8", "instances": [[1], [-2], [30]]}),
    ("predict", {"signature_name": "uint64", "inputs": [1, 2**63]}),
    ("predict", {"signature_name": "string", "inputs": [["a", {"b64": "YWJj"}]]}),
    ("classify", {"signature_name": "classify", "context": {"n": 2}, "examples": [{"x": 1.5, "s": ["a"]}]}),
    ("regress", {"signature_name": "regress", "examples": [{"x": [1.5], "n": 3}, {"x": 0.5}]}),
]


def mutate(data, words, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        start = rng.randrange(len(data) + 1)
        end, other = start + rng.choice([0, 1, 1, 2, 8]), rng.randrange(len(data) + 1)
        flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in data[start:end])
        data[start:end] = rng.choice(
            [b"", flipped, rng.choice(words), data[other : other + rng.randrange(9)]]
        )
    return bytes(data)


def without_base64(value):
    if isinstance(value, list):
        return [without_base64(each) for each in value]
    if isinstance(value, dict):
        return base64.b64decode("".join(value["b64"].split()) + "==", "-_")
    return value.encode()


def check_prediction(request, answer):
    """Works the answer out again, with nothing of the server's."""
    name = request.get("signature_name") or "serving_default"
    given, (got,) = request.get("instances", request.get("inputs")), answer.values()
    if name == "string":
        assert without_base64(got) == without_base64(given)
    elif name in DTYPES:
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(np.array(got, name), np.array(given, name), strict=True)
    elif name == "serving_default" and np.abs(given).max() < 1e30:
        x, weights = np.array(given, float), np.array([[1, 2], [3, 4]])
        np.testing.assert_allclose(got, x @ weights, atol=1e-5 * np.abs(x).max() + 1e-30)


@pytest.mark.parametrize("seed", SEEDS)
def test_json(server, seed):
    rng, statuses = random.Random(seed), set()
    with server.connect() as connection:
        for _ in range(ROUNDS):
            method, request = rng.choice(JSON_REQUESTS)
            body = mutate(json.dumps(request).encode(), JSON_WORDS, rng)
            body += b" " * rng.choice([0, 5000])  # a long request takes another path
            connection.request("POST", f"/v1/models/zoo:{method}", body)
            response = connection.getresponse()
            answer = json.load(response)
            assert response.status == (400 if "error" in answer else 200), (body.rstrip(), answer)
            statuses.add(response.status)
            if response.status == 200 and method == "predict":
                check_prediction(json.loads(body), answer)
    assert statuses == {200, 400}


def grpc_requests():
    example = Example(features={"feature": {"x": {"float_list": {"value": [1.5]}}}}).SerializeToString()
    listed = {"example_list_with_context": {"examples": [example] * 2, "context": example}}
    spec = lambda name: {"name": "zoo", "signature_name": name}
    return [
        ("Predict", predict_request(x=[[1.0, 2.0]])),
        ("Predict", predict_request(signature="pair", a=[[1.0]], tag=["a"])),
        ("Predict", predict_request(signature="lookup", i=[1])),
        ("Predict", predict_request(signature="string", x=[["a", "bc"]])),
        ("Predict", predict_request(signature="bool", x=[True, False])),
        ("Predict", predict_request(signature="float16", x=np.float16([1]))),
        ("Predict", predict_request(signature="complex64", x=np.complex64([1j, 2]))),
        ("Predict", predict_request(signature="int8", x=np.int8([[1, 2], [3, 4]]))),
        ("Classify", protos.ExamplesRequest(model_spec=spec("classify"), input=listed)),
        ("Regress", protos.ExamplesRequest(model_spec=spec("regress"), input=listed)),
        (
            "GetModelMetadata",
            protos.GetModelMetadataRequest(model_spec=spec(""), metadata_field=["signature_def"]),
        ),
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_grpc(server, seed):
    rng, requests, answered = random.Random(seed), grpc_requests(), 0
    with server.channel() as channel:
        for _ in range(ROUNDS):
            method, request = rng.choice(requests)
            data = mutate(request.SerializeToString(deterministic=True), PROTO_WORDS, rng)
            try:
                answer = channel.unary_unary(f"/tensorflow.serving.PredictionService/{method}")(
                    data, timeout=60
                )
            except grpc.RpcError as error:
                assert error.code().name in ("INVALID_ARGUMENT", "NOT_FOUND"), (data, error.details())
                continue
            answered += 1
            if (
                method == "Predict"
                and (sent := type(request).FromString(data)).model_spec.signature_name in DTYPES
            ):
                got = make_ndarray(protos.PredictResponse.FromString(answer).outputs["y"])
                np.testing.assert_array_equal(got, make_ndarray(sent.inputs["x"]), strict=True)
    assert answered
