"""Serves SavedModels over REST and gRPC, with TensorFlow Serving's flags.

    headrace serve --model_name=digits --model_base_path=models/digits --rest_api_port=8501

The base path holds a numbered folder for each version, and is watched for new ones.
SIGTERM or Ctrl-C stops the server once it has answered the requests in progress.
"""

from __future__ import annotations

import argparse
import logging
from collections.abc import Sequence
from typing import Any

import headrace
from headrace.cli.command import UsageError, new_parser
from headrace.core import extras

# Each of these flags sets the field of `Settings` that has its name.
_NUMBERS = {
    "max_request_bytes": (int, "the largest request (default 64 MiB)"),
    "max_queue_length": (int, "the most requests in progress (default 1024)"),
    "rest_api_timeout_in_ms": (int, "for a REST request, and for draining (default 30000)"),
    "file_system_poll_wait_seconds": (float, "between looks for versions (default 1; 0 looks once)"),
    "model_config_file_poll_wait_seconds": (float, "between readings of that file (default 0: once)"),
    "max_num_load_retries": (int, "of a broken version whose files do not change (default 5)"),
    "load_retry_interval_micros": (int, "between those retries (default one minute)"),
}
_SWITCHES = {
    "enable_model_warmup": "compile and run a version before it is served (default true)",
    "enable_serialization_as_tensor_content": "answer gRPC with raw bytes, which is faster for large outputs",
}
# These tune thread pools and caches that this server does not have.
_HINTS = """
    rest_api_num_threads grpc_max_threads num_load_threads num_unload_threads tensorflow_inter_op_parallelism
    tensorflow_session_parallelism flush_filesystem_caches
""".split()


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() in ("true", "1")


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("serve", __doc__)
    parser.usage = "%(prog)s (--model_base_path PATH | --model_config_file FILE) [FLAGS]"
    add = parser.add_argument
    switch: dict[str, Any] = {"type": _boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model_base_path", metavar="PATH", help="a local or s3:// folder of versions")
    source.add_argument("--model_config_file", metavar="FILE", help="several models, policies and labels")
    add("--model_name", metavar="NAME", help="of the model in the base path (default `default`)")
    add("--host", default="127.0.0.1", help="the address to listen on (default 127.0.0.1)")
    add("--port", type=_port, default=8500, help="for gRPC (default 8500; 0 is off)")
    add("--rest_api_port", type=_port, default=0, metavar="PORT", help="for REST (default 0: off)")
    add("--enable_batching", **switch, help="join requests, for models that treat each row on its own")
    add("--batching_parameters_file", metavar="FILE", help="sizes and waiting time of batches")
    add("--monitoring_config_file", metavar="FILE", help="moves the Prometheus page, or turns it off")
    add("--saved_model_tags", default="serve", metavar="TAGS", help="with commas between (default serve)")
    add("--tensorflow_intra_op_parallelism", type=int, default=0, metavar="N", help="threads for one call")
    add("--allow_path", action="append", default=[], metavar="PATH", help="more files that models may use")
    for name, (kind, meaning) in _NUMBERS.items():
        add(f"--{name}", type=kind, metavar="N", help=meaning)
    for name, meaning in _SWITCHES.items():
        add(f"--{name}", **switch, help=meaning)
    for name in _HINTS:
        add(f"--{name}", nargs="?", help=argparse.SUPPRESS)
    return parser


def main(arguments: Sequence[str]) -> int:
    flags = _parser().parse_args(arguments)
    if not flags.port and not flags.rest_api_port:
        raise UsageError("give --port or --rest_api_port")
    if flags.batching_parameters_file and not flags.enable_batching:
        raise UsageError("--batching_parameters_file needs --enable_batching")
    if flags.model_name and flags.model_config_file:
        raise UsageError("--model_name goes with --model_base_path; a configuration file names its models")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("headrace.serve").setLevel(logging.INFO)
    try:
        _serve(flags)
    except (OSError, ValueError) as error:
        raise UsageError(str(error)) from None
    return 0


def _serve(flags: argparse.Namespace) -> None:
    with extras.needing("serve", "Serving"):
        from headrace.serve import Batching, ModelConfig, ModelServer, Settings, config, process
    from headrace.tf.config import threading

    given = {name: value for name in _NUMBERS | _SWITCHES if (value := getattr(flags, name)) is not None}
    if flags.enable_batching:
        path = flags.batching_parameters_file
        given["batching"] = config.read_batching(path) if path else Batching()
    if flags.monitoring_config_file:
        given["metrics_path"] = config.read_metrics_path(flags.monitoring_config_file)
    settings = Settings(**given, saved_model_tags=flags.saved_model_tags.split(","))
    threading.set_intra_op_parallelism_threads(flags.tensorflow_intra_op_parallelism)
    headrace.allow_paths(*flags.allow_path)
    models = flags.model_config_file or [ModelConfig(flags.model_name or "default", flags.model_base_path)]
    process.run(ModelServer(models, settings), flags.host, flags.rest_api_port, flags.port)
