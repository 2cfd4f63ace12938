"""Ports on loopback, and a real MinIO server on one."""

import contextlib
import datetime
import hashlib
import hmac
import http.client
import os
import shutil
import socket
import subprocess
import time

import pytest

USER, PASSWORD, BUCKET = "headrace", "only-for-these-tests", "bucket"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Minio:
    def __init__(self, folder):
        self.program = shutil.which("minio")
        if self.program is None:
            pytest.skip("MinIO is not on PATH. Install conda-forge's minio-server.")
        self.folder, self.port = folder, free_port()
        self.start()
        assert self.request("PUT", "")[0] == 200

    def start(self):
        settings = {"ROOT_USER": USER, "ROOT_PASSWORD": PASSWORD, "BROWSER": "off", "UPDATE": "off"}
        environment = {
            "HOME": str(self.folder),
            **{f"MINIO_{name}": value for name, value in settings.items()},
        }
        command = [
            self.program,
            "server",
            "--quiet",
            "--address",
            f"127.0.0.1:{self.port}",
            self.folder / "data",
        ]
        self.process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if self.request("GET", "uploads=")[0] in (200, 404):
                    return
            time.sleep(0.05)
        self.stop()
        pytest.fail("MinIO did not start")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def point_clients_here(self, monkeypatch, attempts):
        """With credentials given, nothing looks elsewhere for them."""
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{self.port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", USER)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", str(attempts))

    def request(self, method, query):
        """A signed request about the bucket itself, which obstore has no calls for."""
        now = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%SZ")
        scope, empty = [now[:8], "us-east-1", "s3", "aws4_request"], hashlib.sha256().hexdigest()
        headers = {"host": f"127.0.0.1:{self.port}", "x-amz-content-sha256": empty, "x-amz-date": now}
        lines, names = "".join(f"{name}:{value}\n" for name, value in headers.items()), ";".join(headers)
        digest = hashlib.sha256(
            f"{method}\n/{BUCKET}\n{query}\n{lines}\n{names}\n{empty}".encode()
        ).hexdigest()
        key = f"AWS4{PASSWORD}".encode()
        for text in [*scope, f"AWS4-HMAC-SHA256\n{now}\n{'/'.join(scope)}\n{digest}"]:
            key = hmac.digest(key, text.encode(), "sha256")
        signed = f"Credential={USER}/{'/'.join(scope)}, SignedHeaders={names}, Signature={key.hex()}"
        headers["authorization"] = f"AWS4-HMAC-SHA256 {signed}"
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(method, f"/{BUCKET}?{query}", headers=headers)
            response = connection.getresponse()
            return response.status, response.read()
