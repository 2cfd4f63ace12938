"""Joining requests, and what happens when there are too many."""

import asyncio
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf

from headrace.serve import Settings, protos
from headrace.serve.scheduler import Scheduler
from headrace.serve.version import Version
from serve.serving import Server, predict_request, save_scale, spec, trace, wait_until

BATCHES = ":tensorflow:serving:batching_session:input_batch_size_count"


@pytest.fixture(scope="module")
def batching(zoo, tmp_path_factory):
    """A batch waits until it has four rows, for longer than any test would."""
    folder = tmp_path_factory.mktemp("batching")
    (folder / "batching").write_text("max_batch_size { value: 4 } batch_timeout_micros { value: 25000000 }")
    flags = (
        f"--model_base_path={zoo}",
        "--enable_batching=true",
        f"--batching_parameters_file={folder}/batching",
    )
    with Server(folder, "--model_name=zoo", *flags) as server:
        yield server


def together(server, signature, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda rows: server.predict(signature, instances=rows), requests))


def predictions(answers):
    return [answer["predictions"] for _, answer in answers]


def test_requests_share_a_call_and_get_their_own_rows(batching):
    before = batching.metric(BATCHES)
    answers = together(batching, "", [[[1, 0]], [[0, 1], [2, 0]], [[3, 0]]])
    assert predictions(answers) == [[[1, 2]], [[3, 4], [2, 4]], [[3, 6]]]
    assert batching.metric(BATCHES) == before + 1


def test_a_bad_request_fails_alone(batching):
    answers = together(batching, "lookup", [[0], [9], [1], [0]])
    assert [status for status, _ in answers] == [200, 400, 200, 200]
    assert answers[2][1] == {"predictions": [[3, 4]]}


def test_lengths_are_never_mixed(batching):
    requests = [[{"a": [1] * length, "tag": ""}] * 2 for length in (2, 3, 2, 3)]
    assert [rows[1]["sum"] for rows in predictions(together(batching, "pair", requests))] == [2, 3, 2, 3]


def test_outputs_that_do_not_follow_the_rows(batching):
    assert predictions(together(batching, "distinct", [[1, 1], [1, 2]])) == [[1], [1, 2]]
    assert batching.predict("total", inputs=[1] * 9)[1] == {"outputs": 9}


def test_state_is_touched_by_neither_warming_nor_padding(batching):
    assert batching.predict("count", instances=[0] * 3)[1] == {"predictions": [3] * 3}


def test_any_number_of_rows_runs_at_a_few_sizes(zoo, tmp_path):
    (tmp_path / "batching").write_text("allowed_batch_sizes: [2, 8]")
    flags = (
        "--enable_batching",
        f"--batching_parameters_file={tmp_path}/batching",
        "--enable_model_warmup=false",
    )
    with Server(tmp_path, "--model_name=zoo", f"--model_base_path={zoo}", *flags) as server:
        assert server.predict("size", instances=[0] * 3)[1] == {"predictions": [8] * 3}
        assert server.predict("size", instances=[0] * 17)[1] == {"predictions": [8] * 16 + [2]}
        requests = [[[first + row, 0] for row in range(first % 19 + 1)] for first in range(40)]
        expected = [[[x, 2 * x] for x, _ in rows] for rows in requests]
        assert predictions(together(server, "", requests)) == expected


def test_new_shapes_wait_apart_and_are_bounded():
    compiling = threading.Event()

    class Signature:
        def is_planned(self, shapes):
            return shapes == ((0,),)

        def __call__(self, arrays):
            assert not arrays["x"].size or compiling.wait(60)
            return arrays

    async def scenario():
        scheduler, signature = Scheduler(None, print), Signature()
        new = [asyncio.create_task(scheduler.run(signature, {"x": np.ones(size)})) for size in range(1, 66)]
        (refused,), waiting = await asyncio.wait(new, return_when=asyncio.FIRST_COMPLETED)
        assert "new shapes" in str(refused.exception())
        await scheduler.run(signature, {"x": np.ones(0)})
        compiling.set()
        assert len(await asyncio.gather(*waiting)) == 64

    asyncio.run(scenario())


def start_request(connection, body):
    """Sends all but the last byte, so that the request stays in progress."""
    connection.putrequest("POST", "/v1/models/default:predict")
    connection.putheader("Content-Length", len(body))
    connection.endheaders(body[:-1])


def test_a_full_queue_refuses_and_sigterm_drains(tmp_path):
    save_scale(tmp_path / "model" / "1", 2)
    (tmp_path / "batching").write_text("max_batch_size { value: 2 } batch_timeout_micros { value: 25000000 }")
    flags = "--enable_batching", f"--batching_parameters_file={tmp_path}/batching", "--max_queue_length=2"
    body, request = b'{"instances": [1]}', predict_request("default", x=[3.0]).SerializeToString()
    with (
        Server(tmp_path, f"--model_base_path={tmp_path}/model", *flags) as server,
        server.connect() as connection,
        server.channel() as channel,
    ):
        predict = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
        waiting = predict.future(request)  # for a second row
        start_request(connection, body)
        wait_until(lambda: server.metric("headrace_requests_in_progress") == 2)
        status, answer = server.predict(model="default", instances=[1])
        assert status == 503 and "max_queue_length" in answer["error"]
        assert predict.future(request).code() == grpc.StatusCode.UNAVAILABLE
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not server.answers())
        connection.send(body[-1:])
        assert json.load(connection.getresponse()) == {"predictions": [2]}
        assert list(protos.PredictResponse.FromString(waiting.result()).outputs["y"].float_val) == [6]
        server.process.wait(60)


def test_requests_that_never_end_time_out(zoo, tmp_path):
    flags = "--rest_api_timeout_in_ms=200", "--enable_model_warmup=false"
    with Server(tmp_path, f"--model_base_path={zoo}", *flags) as server, server.connect() as connection:
        start_request(connection, b"{}")
        assert connection.getresponse().status == 504
        assert server.predict("slow", "default", inputs=2**62)[0] == 504
        assert server.metric("headrace_requests_in_progress") == 0


def test_a_call_that_nobody_waits_for_is_stopped(zoo, monkeypatch):
    monkeypatch.setattr("headrace.serve.scheduler._ABANDONED_SECONDS", 0.05)
    signature = Version(7, str(zoo / "00000007"), Settings(enable_model_warmup=False)).signature("slow")
    signature({"n": np.array(1)})
    monkeypatch.setattr(signature, "is_planned", lambda shapes: False)  # so that both need the same thread

    async def scenario():
        scheduler = Scheduler(None, print)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(scheduler.run(signature, {"n": np.array(2**62)}), 0.2)
        assert await asyncio.wait_for(scheduler.run(signature, {"n": np.array(0)}), 60) == {"y": 1}

    asyncio.run(scenario())


def test_each_new_shape_is_planned_by_its_first_call(tmp_path, monkeypatch):
    from headrace.compiler.executable import Executable

    function = trace(lambda x: {"y": tf.tanh(x * 2 + 1) * x - 3}, spec([None]))
    tf.saved_model.save(tf.Module(), str(tmp_path), function)
    signature = Version(1, str(tmp_path), Settings(enable_model_warmup=False)).signature("")
    planned, compile = [], Executable.compile
    monkeypatch.setattr(Executable, "compile", lambda *given: planned.append(given) or compile(*given))
    for size in range(2, 22):
        signature({"x": np.ones(size, np.float32)})
    assert len(planned) == 20
