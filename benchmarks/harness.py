"""What the benchmarks share. TensorFlow's Python imports it too, so it needs only the standard library."""

import argparse
import json
import os
import shlex
import socket
import statistics
import subprocess
import sys
import time

HEADRACE = [sys.executable, "-m", "headrace"]


def new_parser(description, needs_reference=True):
    """A parser whose `reference` is the command for TensorFlow's Python, as a list."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--reference", type=shlex.split, required=needs_reference, help="a Python that has TensorFlow"
    )
    return parser


def add_headrace(parser):
    """Let another headrace be timed than that of this Python."""
    parser.add_argument(
        "--headrace", type=shlex.split, default=[*HEADRACE, "run"], help="runs a program on headrace"
    )


def output_of(command, **environment):
    """What a command prints. If it fails, so does the benchmark."""
    command = list(map(str, command))
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def result_of(command, **environment):
    """The JSON on the last line that a command prints."""
    return json.loads(output_of(command, **environment).splitlines()[-1])


def median_seconds(call, calls=5, seconds=0):
    """Of at least so many calls, which go on for at least so long. The caller warms it up."""
    times, end = [], time.perf_counter() + seconds
    while (before := time.perf_counter()) < end or len(times) < calls:
        call()
        times.append(time.perf_counter() - before)
    return statistics.median(times)


def print_row(*cells):
    """A row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles):
    """The start of a Markdown table."""
    print_row(*titles)
    print("|---" * len(titles) + "|")


def free_port():
    """One on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
