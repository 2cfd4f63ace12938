"""The REST interface, through the command line."""

import base64
import gzip
import json
import math

import numpy as np
import pytest

PREDICT = "/v1/models/zoo:predict"


def refusal(answer, status=400):
    assert answer[0] == status and list(answer[1]) == ["error"], answer
    return answer[1]["error"]


def test_rows_and_columns(server):
    expected = [[7.0, 10.0], [1.0, 2.0]]
    x = [[1, 2.0], [1, 0]]
    assert server.predict(instances=x) == (200, {"predictions": expected})
    assert server.predict(instances=[{"x": row} for row in x]) == (200, {"predictions": expected})
    assert server.predict(inputs=x) == server.predict(inputs={"x": x}) == (200, {"outputs": expected})
    assert server.predict(model="zoo/versions/7", inputs=x) == (200, {"outputs": expected})


def test_several_inputs_and_outputs(server):
    tags = [{"b64": "w6k="}, {"b64": "/wA="}]
    rows = [{"a": [1, 2], "tag": "é"}, {"tag": tags[1], "a": [3, 4]}]
    expected = [{"sum": 3.0, "tag_bytes": tags[0]}, {"sum": 7.0, "tag_bytes": tags[1]}]
    assert server.predict("pair", instances=rows)[1] == {"predictions": expected}
    columns = server.predict("pair", inputs={"a": [[1, 2]], "tag": tags})[1]
    assert columns == {"outputs": {"sum": [3.0], "tag_bytes": tags}}


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("bool", [[True], [False]]),
        ("int8", [-128, 127]),
        ("int64", [-(2**63), 2**63 - 1, 2**53 + 1]),
        ("int64", [2**53 + 1] * 1000),
        ("uint64", [2**64 - 1] * 1000),
        ("int32", 0),
        ("float32", [0.1, 1.0, -0.0, 1e-30]),
        ("float32", [[0.1, math.nan], [math.inf, -math.inf]]),
        ("float32", math.nan),
        ("float32", [[], []]),
        ("float64", [0.1, 1 / 3, math.inf]),
        ("float64", [[[1 / 3, 2.0]] * 3] * 100),
        ("float16", [0.5, math.inf]),
        ("bfloat16", [0.5, math.nan]),
        ("string", ["", "日本語", "مرحبا", "a\0b\0", "😀", {"b64": "/w=="}]),
        ("string", {"b64": "/w=="}),
    ],
)
def test_values_come_back_exactly(server, dtype, value):
    assert json.dumps(server.predict(dtype, inputs=value)[1]) == json.dumps({"outputs": value})


def test_base64_as_commands_write_it(server):
    text = base64.encodebytes(b"a" * 100).decode()
    assert server.predict("string", inputs=[{"b64": text}, {"b64": "YQ"}])[1] == {"outputs": ["a" * 100, "a"]}


@pytest.mark.parametrize("padding", [0, 5000])  # a long request takes another path
@pytest.mark.parametrize(
    ("signature", "body", "cause"),
    [
        ("", {}, "either"),
        ("", {"inputs": 1, "instances": [1]}, "not both"),
        ("", {"instances": []}, "at least one"),
        ("", {"instances": [[1, 2], [3]]}, "uneven"),
        ("", {"instances": [[1, 2], [3], [4, 5, 6]]}, "uneven"),
        ("", {"instances": [[1, 2], [3, [4]]]}, "cannot hold [4]"),
        ("float32", {"instances": [[1], [], [2, 3]]}, "uneven"),
        ("", {"instances": [[1, 2], "ab"]}, "uneven"),
        ("", {"instances": [[1, "2"]]}, "cannot hold '2'"),
        ("", {"instances": [[1, None]]}, "cannot hold None"),
        ("", {"instances": [[1, True]]}, "cannot hold True"),
        ("", {"instances": [[1, 10**400]]}, "range"),
        ("", {"instances": [1, 2]}, "shape [-1, 2], not [2]"),
        ("", {"inputs": {"x": [[1, 2]], "z": 1}}, "no input 'z'"),
        ("pair", {"inputs": {"a": [[1]]}}, "lacks the inputs ['tag']"),
        ("pair", {"instances": [1]}, "by name"),
        ("pair", {"instances": [{"a": [1], "tag": ""}, {"a": [1]}]}, "Instance 1"),
        ("int8", {"inputs": [128]}, "range of int8"),
        ("uint64", {"inputs": [-1]}, "range of uint64"),
        ("int64", {"inputs": [2**63]}, "range of int64"),
        ("int32", {"inputs": [1.5]}, "cannot hold 1.5"),
        ("string", {"inputs": [1]}, "takes strings"),
        ("string", {"inputs": [{"b64": "a*"}]}, "malformed"),
        ("string", {"inputs": ["\ud800"]}, "malformed"),
        ("complex64", {"inputs": [1]}, "gRPC"),
        ("total", {"instances": [1]}, "do not divide into rows"),
        ("lookup", {"instances": [2]}, "2"),
        ("absent", {"instances": [1]}, "no signature 'absent'"),
        (3, {"instances": [1]}, "must be a string"),
    ],
)
def test_bad_requests_name_their_cause(server, signature, body, cause, padding):
    text = json.dumps({"signature_name": signature, **body}) + " " * padding
    assert cause in refusal(server.call(PREDICT, text.encode()))


def test_a_failed_op_names_no_file_of_the_server(server):
    message = refusal(server.predict("lookup", instances=[2]))
    assert "inputs of" in message and "  at " not in message


def test_classify_and_regress(server):
    body = {"context": {"n": 2}, "examples": [{"x": 1.5}, {"x": [0.25]}]}
    answer = server.call("/v1/models/zoo:classify", {"signature_name": "classify", **body})
    assert answer == (200, {"results": [[["up", 3.0], ["down", -3.0]], [["up", 0.5], ["down", -0.5]]]})
    regress = lambda body: server.call("/v1/models/zoo:regress", {"signature_name": "regress", **body})
    assert regress(body) == (200, {"results": [3.0, 0.5]})
    assert "no examples" in refusal(regress({"examples": []}))
    assert "'x'" in refusal(regress({"examples": [{"x": [1.0, "a"]}]}))
    assert "Use predict" in refusal(server.call("/v1/models/zoo:regress", body))
    assert "context" in refusal(regress({"context": {"c": "a" * 2000}, "examples": [{}] * 1000}))


def test_status_and_metadata(server):
    status = {"version": "7", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert server.call("/v1/models/zoo") == (200, {"model_version_status": [status]})
    answer = server.call("/v1/models/zoo/versions/7/metadata")[1]
    assert answer["model_spec"] == {"name": "zoo", "signature_name": "", "version": "7"}
    assert answer["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]["x"] == {
        "dtype": "DT_FLOAT",
        "name": "serving_default_x:0",
        "tensor_shape": {
            "dim": [{"size": "-1", "name": ""}, {"size": "2", "name": ""}],
            "unknown_rank": False,
        },
    }


def test_what_is_not_there(server):
    assert refusal(server.predict(model="half"), 404) == "Servable not found for request: Latest(half)"
    assert "Specific(zoo, 1)" in refusal(server.predict(model="zoo/versions/1"), 404)
    assert "label 'stable'" in refusal(server.predict(model="zoo/labels/stable"))
    assert "version 1" in refusal(server.call("/v1/models/zoo/versions/1"), 404)
    assert "Malformed request: GET" in refusal(server.call(PREDICT))
    assert refusal(server.call("/"), 404)


@pytest.mark.parametrize("repeats", [1, 2000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(server, encoding, line_end, repeats):
    for signature, values in ("string", ["café", "Привет"] * repeats), ("float32", [0.5] * repeats):
        text = json.dumps({"signature_name": signature, "inputs": values}, indent="\t", ensure_ascii=False)
        body = f"\n{text}\n\n".replace("\n", line_end).encode(encoding)
        assert server.call(PREDICT, body) == (200, {"outputs": values})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"inputs": ["café"]}'.encode("cp1252"), "not UTF-8"),
        (b'{"inputs":\n[1 2]}', "line 2 column 4"),
        (b'{"inputs": [1]}\n{"inputs": [1]}', "Extra data"),
        (b"", "not valid JSON"),
        (b"[1]", "must be a JSON object"),
        (b'{"inputs": ' + b"[" * 500_000, "nested too deeply"),
        (b'{"inputs": ' + b"[" * 33 + b"]" * 33 + b"}", "more than 32 deep"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_files_that_cannot_be_read(server, body, cause):
    assert cause in refusal(server.call(PREDICT, body))


def test_limit_on_size(server):
    body, zipped = b'{"inputs": [[1, 0]]}', {"Content-Encoding": "gzip"}
    assert server.call(PREDICT, body.ljust(1_000_000))[0] == 200
    assert server.call(PREDICT, gzip.compress(body), zipped) == (200, {"outputs": [[1.0, 2.0]]})
    assert "gzip" in refusal(server.call(PREDICT, gzip.compress(body)[:-3], zipped))
    assert "1,000,000 bytes" in refusal(server.call(PREDICT, body.ljust(1_000_001)), 413)
    assert refusal(server.call(PREDICT, iter([b" " * 600_000] * 2)), 413)
    assert refusal(server.call(PREDICT, gzip.compress(body.ljust(10**7)), zipped), 413)
    assert refusal(server.call(PREDICT, b"", {"Content-Length": str(10**12)}), 413)  # without waiting for it


def test_a_client_cannot_name_files(server, zoo, tmp_path):
    (tmp_path / "private").write_text("secret")
    (zoo / "00000007" / "assets" / "public").write_text("hello")
    assert "--allow_path" in refusal(server.predict("read", inputs=str(tmp_path / "private")), 403)
    assert server.predict("read", inputs=str(zoo / "00000007/assets/public"))[1] == {"outputs": "hello"}


def test_without_batching_a_request_runs_as_it_came(server):
    assert server.predict("size", instances=[0] * 3)[1] == {"predictions": [3] * 3}
    x = np.random.default_rng(0).integers(100, size=(20_000, 2))
    assert server.predict(instances=x.tolist())[1] == {"predictions": (x @ [[1, 2], [3, 4]]).tolist()}


def test_health_and_metrics(server):
    assert server.call("/readyz")[0] == server.call("/healthz")[0] == 200
    good = ':tensorflow:serving:request_count{model_name="zoo",status="OK"}'
    timed = ':tensorflow:serving:request_latency_count{API="predict",entrypoint="REST",model_name="zoo"}'
    before = server.metric(good), server.metric(timed)
    server.predict(instances=[[1, 2]]), server.predict(instances=[]), server.predict(model="made_up")
    assert (server.metric(good), server.metric(timed)) == (before[0] + 1, before[1] + 1)
    assert "made_up" not in server.call("/monitoring/prometheus/metrics")[1]
