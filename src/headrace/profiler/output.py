"""The two files of a profile: a Chrome trace, and a page that needs nothing else."""

from __future__ import annotations

import base64
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from string import Template
from typing import Any

from headrace.function.polymorphic import FIRST_TRACE
from headrace.profiler.findings import Findings, Occurrence
from headrace.profiler.recording import KINDS, Recording
from headrace.wire import files

TRACE, REPORT = "trace.json", "report.html"
_PAGE = Path(__file__).with_name("page")
_SCRIPTS = "common.js", "timeline.js", "graph.js", "tables.js", "main.js"


def write_profile(recording: Recording, folder: str) -> Findings:
    files.makedirs(folder)
    findings = Findings(recording)
    with files.publishing(files.join(folder, TRACE)) as file:
        file.writelines(map(str.encode, _chrome_trace(findings)))
    files.write_atomically(files.join(folder, REPORT), _page(findings).encode())
    return findings


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _chrome_trace(findings: Findings) -> Iterator[str]:
    process = os.getpid()

    def metadata(what: str, thread: int, name: str) -> str:
        return _json({"ph": "M", "name": what, "pid": process, "tid": thread, "args": {"name": name}})

    yield f'{{"displayTimeUnit":"ns","otherData":{_json({"dropped": findings.dropped})},"traceEvents":[\n'
    yield metadata("process_name", 0, findings.title)
    for thread, lane in enumerate(findings.lanes, 1):
        yield ",\n" + metadata("thread_name", thread, lane["name"])
    heads: dict[tuple[int, int], str] = {}  # all of an event but its thread and times, encoded once
    for lane_number, begin, duration, site_number, note in findings.events:
        if (head := heads.get((site_number, note))) is None:
            site = findings.sites[site_number]
            args = {key: site[key] for key in ("detail", "scope") if site.get(key)}
            args |= {"source": f"{site['file']}:{site['line']}"} if site["file"] else {}
            event = {"ph": "X", "cat": site["kind"], "name": site["name"], "pid": process}
            head = heads[site_number, note] = _json(event | {"args": args | findings.notes[note]})[:-1]
        yield f',\n{head},"tid":{lane_number + 1},"ts":{begin / 1e3:.3f},"dur":{duration / 1e3:.3f}}}'
    yield "\n]}\n"


def _page(findings: Findings) -> str:
    """The template gets no text of the user's but as JSON, which the scripts show through `textContent`."""
    columns = list(zip(*findings.events)) or [()] * len(Occurrence._fields)
    data = {
        "title": findings.title,
        "duration": findings.duration,
        "limits": findings.limits and str(findings.limits),
        "kinds": KINDS,
        "firstTrace": FIRST_TRACE,
        "breakdown": findings.breakdown(),
        "dropped": findings.dropped,
        "lanes": findings.lanes,
        "sites": findings.sites,
        "plans": findings.plans,
        "notes": findings.notes,
        "events": dict(zip(Occurrence._fields, columns)),
    }
    script = "\n".join(map(_asset, _SCRIPTS))
    return Template(_asset("report.html")).substitute(
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=_json(data).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return (_PAGE / name).read_text(encoding="utf-8")
