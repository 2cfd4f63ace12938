import pytest


@pytest.fixture(autouse=True)
def always_compile(monkeypatch):
    monkeypatch.setenv("HEADRACE_COMPILE", "always")
