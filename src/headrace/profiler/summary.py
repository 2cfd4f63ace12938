"""A profile in a few lines, for a terminal or a script."""

from __future__ import annotations

import os
from typing import Any

from headrace.function.polymorphic import FIRST_TRACE
from headrace.profiler.findings import Entry, Findings
from headrace.profiler.recording import KINDS

_SHOWN = 5
_LONGEST_LINE = 160


def as_data(findings: Findings) -> dict[str, Any]:
    def entry(site: Entry, **more: Any) -> Entry:
        fields = {key: site[key] for key in ("name", "detail", "file", "line", "count")}
        return fields | {"seconds": site["total"] / 1e9} | more

    return {
        "seconds": findings.duration / 1e9,
        "seconds_by_kind": {kind: time / 1e9 for kind, time in findings.breakdown().items()},
        "limits": findings.limits and findings.limits._asdict(),
        "kernels": [
            entry(site, scope=site["scope"], share_of_peak=site["share"], limit=site["limit"])
            for site in findings.costliest("kernel")
        ],
        "retraces": [entry(site) for site in findings.costliest("trace") if site["detail"] != FIRST_TRACE],
        "dropped": findings.dropped,
    }


def as_lines(findings: Findings) -> list[str]:
    if not findings.duration:
        return ["Nothing was recorded, as the program ended within the delay."]
    data = as_data(findings)
    lines = [f"{data['seconds']:.3f} s in all"]
    for kind, seconds in data["seconds_by_kind"].items():
        lines.append(f"{seconds:10.4f} s {seconds / data['seconds']:4.0%}  {KINDS.get(kind, 'other Python')}")
    if data["kernels"]:
        lines.append(f"Costliest kernels (peak: {findings.limits})")
    for each in data["kernels"][:_SHOWN]:
        share = f"{each['share_of_peak']:4.0%} of {each['limit']} peak"
        lines.append(f"{each['seconds']:10.4f} s {share:21} {each['scope'] or _source(each)}: {each['name']}")
    if data["retraces"]:
        lines.append(f"Retraces: {sum(each['count'] for each in data['retraces'])}")
    for each in data["retraces"][:_SHOWN]:
        lines.append(f"{each['seconds']:10.4f} s {each['name']} ({_source(each)}): {each['detail']}")
    return [line[:_LONGEST_LINE] for line in lines + data["dropped"]]


def _source(entry: Entry) -> str:
    return f"{os.path.basename(entry['file'])}:{entry['line']}"
