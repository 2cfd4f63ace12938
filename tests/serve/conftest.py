import pytest

from serve.serving import Server, save_zoo


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    base = tmp_path_factory.mktemp("zoo")
    save_zoo(base / "00000007")
    return base


@pytest.fixture(scope="session")
def server(zoo, tmp_path_factory):
    flags = "--model_name=zoo", f"--model_base_path={zoo}", "--max_request_bytes=1000000"
    with Server(tmp_path_factory.mktemp("server"), *flags) as server:
        yield server
