"""Switches for the compiler, read from the environment when a function is first run."""

from __future__ import annotations

import os

PASSES = (
    "simplify",
    "hoist",
    "prologue",
    "pack",
    "winograd",
    "inline",
    "group",
    "coalesce",
    "repeat",
    "reuse",
    "share",
    "threads",
)


def disabled_passes() -> frozenset[str]:
    """The passes named in HEADRACE_DISABLE."""
    names = frozenset(os.environ.get("HEADRACE_DISABLE", "").replace(",", " ").split())
    if unknown := names - set(PASSES):
        raise ValueError(f"HEADRACE_DISABLE names {sorted(unknown)}; the passes are {', '.join(PASSES)}.")
    return names


def compile_policy() -> str:
    """HEADRACE_COMPILE: `auto` interprets tiny graphs, and `always` and `never` do as they say."""
    policy = os.environ.get("HEADRACE_COMPILE") or "auto"
    if policy not in ("auto", "always", "never"):
        raise ValueError(f"HEADRACE_COMPILE is {policy!r}; it may be auto, always or never.")
    return policy
