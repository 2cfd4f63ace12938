import json
import shutil
from pathlib import Path

import pytest

CHROMIUM_FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync""".split()


class Written:
    """The one profile under a folder."""

    def __init__(self, folder):
        (self.report,) = Path(folder).rglob("report.html")
        self.trace = json.loads(self.report.with_name("trace.json").read_text())
        text = self.report.read_text().partition('type="application/json">')[2].partition("</script>")[0]
        self.data = json.loads(text)
        events = self.trace["traceEvents"]
        self.threads = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}

    def events(self, kind, name=""):
        return [
            each for each in self.trace["traceEvents"] if each.get("cat") == kind and name in each["name"]
        ]

    def sites(self, kind, name=""):
        return [each for each in self.data["sites"] if each["kind"] == kind and name in each["name"]]


@pytest.fixture(scope="session")
def written():
    return Written


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
