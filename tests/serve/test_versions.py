"""Watching for versions, configuration files, flags, and serving from another application."""

import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from commands import command_line
from headrace import cli
from headrace.serve import Batching, ModelConfig, ModelServer, RestApp, Settings, protos
from serve.serving import Http, Server, predict_request, save_scale, wait_until
from servers import BUCKET, Minio

QUICK = "--file_system_poll_wait_seconds=0.05"


def factor(server, model="default"):
    status, answer = server.predict(model=model, instances=[1])
    return answer["predictions"][0] if status == 200 else status


def test_versions_switch_with_no_request_lost(tmp_path):
    base, stop = tmp_path / "modèles [a]", threading.Event()
    save_scale(base / "1", 1)
    save_scale(tmp_path / "whole", 10)

    def keep_asking():
        seen = set()
        while not stop.wait(0.002):
            seen.add(factor(server))
        return seen

    with (
        Server(tmp_path, f"--model_base_path={base}", QUICK, "--enable_batching") as server,
        ThreadPoolExecutor() as pool,
    ):
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            save_scale(base / "2", 2)
            wait_until(lambda: server.states("default") == {2: "AVAILABLE", 1: "END"})
            assert factor(server) == 2

            shutil.copytree(tmp_path / "whole", tmp_path / "cut")
            (data,) = (tmp_path / "cut" / "variables").glob("*.data-*")
            data.write_bytes(data.read_bytes()[:2])
            os.rename(tmp_path / "cut", base / "10")
            wait_until(lambda: server.states("default").get(10) == "END")
            (broken,) = server.call("/v1/models/default/versions/10")[1]["model_version_status"]
            assert broken["status"]["error_code"] != "OK" and "variables" in broken["status"]["error_message"]
            assert factor(server) == 2

            shutil.copytree(tmp_path / "whole", base / "10", dirs_exist_ok=True)
            wait_until(lambda: factor(server) == 10)
            os.rename(base / "10", tmp_path / "withdrawn")
            wait_until(lambda: factor(server) == 2)
            os.rename(base, tmp_path / "gone")
            wait_until(lambda: "Waiting for versions" in server.log.read_text())
            assert factor(server) == 2
        finally:
            stop.set()
        assert set().union(*(client.result() for client in clients)) <= {1, 2, 10}


def test_a_version_that_fails_its_warm_up_requests_is_passed_over(tmp_path):
    for number, inputs in (1, {"x": [1.0]}), (2, {"misnamed": [1.0]}):
        save_scale(tmp_path / str(number), number)
        (extra := tmp_path / str(number) / "assets.extra").mkdir()
        with tf.io.TFRecordWriter(str(extra / "tf_serving_warmup_requests")) as writer:
            writer.write(
                protos.PredictionLog(predict_log={"request": predict_request(**inputs)}).SerializeToString()
            )
    settings = Settings(batching=Batching(4), file_system_poll_wait_seconds=0)
    model = ModelServer([ModelConfig("default", tmp_path)], settings).model("default", None)
    version = model.version(None, None)
    assert version.number == 1 and "misnamed" in model.statuses(2, None)[2].message
    assert [size for size in range(9) if version.signature("").is_planned(((size,),))] == [1, 2, 4]


def test_a_configuration_file_is_followed(tmp_path):
    for number in (1, 2, 3):
        save_scale(tmp_path / "scale" / str(number), number)
    (tmp_path / "monitoring").write_text('prometheus_config { enable: true path: "/metrics" }')

    def configure(*models):
        entries = [f'config {{ base_path: "{tmp_path}/scale" {each} }}\r\n' for each in models]
        (tmp_path / "config").write_text(f"model_config_list {{ {''.join(entries)} }}", "utf-8-sig")

    def labelled(versions, stable):
        policy = f"model_version_policy {{ specific {{ versions: {versions} }} }}"
        return f'name: "a" {policy} version_labels {{ key: "stable" value: {stable} }}'

    latest = 'name: "最新" model_version_policy { latest { num_versions: 2 } }'
    configure(labelled([1, 2], 1), 'name: "all" model_version_policy { all {} }', latest)
    flags = f"--model_config_file={tmp_path}/config", "--model_config_file_poll_wait_seconds=0.05"
    with Server(tmp_path, *flags, QUICK, f"--monitoring_config_file={tmp_path}/monitoring") as server:
        assert [factor(server, each) for each in ("a", "a/labels/stable", "a/versions/3")] == [2, 1, 404]
        assert list(server.states("all")) == [3, 2, 1] and list(server.states("%E6%9C%80%E6%96%B0")) == [3, 2]
        assert server.states("a/labels/stable") == {1: "AVAILABLE"}
        assert "request_count" in server.call("/metrics")[1]

        configure(labelled([3, 4], 4))  # the label's new version is not there yet
        wait_until(lambda: factor(server, "a") == 3)
        assert [factor(server, each) for each in ("a/labels/stable", "a/versions/2", "all")] == [1, 404, 404]
        save_scale(tmp_path / "scale" / "4", 4)
        wait_until(lambda: factor(server, "a/labels/stable") == 4)

        configure("nonsense")
        wait_until(lambda: "nonsense" in server.log.read_text())
        assert factor(server, "a") == 4


def test_it_waits_for_a_first_version_from_tensorflow_1(tmp_path):
    save_scale(tmp_path / "model", 2)
    with Server(tmp_path, f"--model_base_path={tmp_path}/model", QUICK) as server:
        assert server.call("/readyz")[0] == 503 and factor(server) == 404
        assert "is itself a SavedModel" in server.log.read_text()
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [None, 1])
            y = x * v1.get_variable("half", initializer=0.5) + 2
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, str(tmp_path / "model" / "1"), {"x": x}, {"y": y})
        wait_until(lambda: server.call("/readyz")[0] == 200)
        assert server.predict(model="default", instances=[[1]])[1] == {"predictions": [[2.5]]}
        assert server.predict(model="default", instances=[1, 2, 5])[1] == {"predictions": [2.5, 3, 4.5]}


def test_a_base_path_on_s3(tmp_path, monkeypatch):
    minio = Minio(tmp_path)
    try:
        minio.point_clients_here(monkeypatch, attempts=1)
        base = f"s3://{BUCKET}/scale"
        save_scale(f"{base}/1", 1)
        with Server(tmp_path, f"--model_base_path={base}", QUICK) as server:
            assert factor(server) == 1
            save_scale(f"{base}/2", 2)
            wait_until(lambda: factor(server) == 2)
            minio.stop()
            wait_until(lambda: "Waiting for versions" in server.log.read_text())
            assert factor(server) == 2
    finally:
        minio.stop()


def test_mounted_in_fastapi(tmp_path):
    import uvicorn
    from fastapi import FastAPI

    save_scale(tmp_path / "1", 3)
    api, models = FastAPI(), ModelServer([ModelConfig("default", tmp_path)])
    api.get("/hello")(lambda: "hello")
    api.mount("/ml", RestApp(models))
    http = uvicorn.Server(uvicorn.Config(api, log_config=None, loop="asyncio"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, thread = listener.getsockname()[1], threading.Thread(target=http.run, args=([listener],))
        thread.start()
        try:
            assert Http(port).call("/hello") == (200, "hello") and factor(Http(port, "/ml")) == 3
        finally:
            http.should_exit = True
            thread.join()
            models.close()


@pytest.mark.skipif(not os.path.exists("/proc/net/tcp6"), reason="It reads Linux's table of sockets.")
def test_it_listens_on_loopback_alone(server):
    for port in server.port, server.grpc_port:
        addresses = set()
        for table in "/proc/net/tcp", "/proc/net/tcp6":
            with open(table) as lines:
                listening = [fields[1] for fields in map(str.split, lines) if fields[3] == "0A"]
            addresses |= {each.split(":")[0] for each in listening if each.endswith(f":{port:04X}")}
        assert addresses and addresses <= {"0100007F", "0000000000000000FFFF00000100007F"}


def test_a_port_that_is_taken(server, tmp_path):
    for flags in [f"--port={server.grpc_port}"], ["--port=0", f"--rest_api_port={server.port}"]:
        done = subprocess.run(
            command_line("serve", f"--model_base_path={tmp_path}", *flags), capture_output=True, timeout=60
        )
        assert done.returncode == 2 and b"cannot listen" in done.stderr and b"Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "text", "cause"),
    [
        ("--model_config_file=absent", "", "absent cannot be read"),
        ("--model_config_file=file", "", "no model_config_list"),
        ("--model_config_file=file", "model_config_list { config { logging_config {} } }", "logging_config"),
        ("--model_config_file=file", "model_config_list { config { name: 'a' } }", "base_path"),
        ("--model_base_path=. --model_name=a/b", "", "without /"),
        ("--model_base_path=. --max_queue_length=0", "", "at least 1"),
        ("--model_base_path=. --port=0", "", "--rest_api_port"),
        ("--model_base_path=. --batching_parameters_file=file", "", "--enable_batching"),
        (
            "--model_base_path=. --enable_batching --batching_parameters_file=file",
            "allowed_batch_sizes: [4, 2]",
            "rise",
        ),
    ],
)
def test_bad_flags(flags, text, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    (tmp_path / "file").write_text(text)
    assert cli.main(["serve", *flags.split()]) == 2
    assert cause in capsys.readouterr().err
