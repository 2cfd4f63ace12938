"""Compiles a SavedModel's signature or a .keras file to NAME.o and NAME.h, with the weights inside.

The result needs no Python, allocates nothing, and runs on the thread that calls it.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from headrace.cli.command import UsageError, new_parser, print_lines
from headrace.core.errors import OpError
from headrace.deploy import targets
from headrace.deploy.build import build, check_name
from headrace.deploy.header import identifier
from headrace.deploy.interface import CannotBuild, Interface
from headrace.deploy.models import load_model, trace
from headrace.wire import files


def _size(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, equals, sizes = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not like image=1,224,224,3")
    return name, tuple(map(_size, sizes.split(","))) if sizes else ()


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("build", __doc__)
    parser.epilog = (
        "targets, and their processors (the first is the default, and runs on all):\n"
        + "\n".join(f"  {triple:23}{', '.join(cpus)}" for triple, cpus in targets.PROCESSORS.items())
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a SavedModel's folder, or a .keras file")
    add("-o", "--output", metavar="DIR", type=Path, required=True, help="the folder for the two files")
    add("--target", metavar="TRIPLE", default=targets.host_triple(), help="default: %(default)s")
    add("--cpu", help=f"the oldest processor that must run it, or `{targets.NATIVE}` for this one")
    add("--name", help="of the files, and the start of every C name; default: from MODEL")
    add("--signature", metavar="KEY", help="default: serving_default, or the only one")
    add("--batch", metavar="N", type=_size, help="the first size of each input that leaves it unknown")
    add("--shape", metavar="INPUT=N,N,...", type=_shape, action="append", default=[], help="an input's shape")
    return parser


def _default_name(model: str) -> str:
    name = identifier(Path(model).absolute().name.removesuffix(".keras"))
    return name if name[:1].isalpha() else identifier(f"model {name}")


def _report(model: Interface, paths: Sequence[Path], triple: str, cpu: str) -> list[str]:
    lines = [f"Wrote {' and '.join(map(str, paths))} for {triple} ({cpu})."]
    for side, ports in (("input", model.inputs), ("output", model.outputs)):
        lines += [f"  {side:7}{port.name!r}: {port.dtype.name}{list(port.shape)}" for port in ports]
    sizes = f"  bytes: {model.weight_bytes:,} of weights, {model.workspace_bytes:,} of workspace"
    lines.append(sizes + (f", {model.state_bytes:,} of state" if model.state_bytes else ""))
    if cpu == "x86-64":
        lines.append("This runs on every x86-64 processor. With AVX2, --cpu x86-64-v3 is much faster.")
    return lines


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    name = _default_name(options.model) if options.name is None else options.name
    paths = [options.output / f"{name}.o", options.output / f"{name}.h"]
    try:
        check_name(name)
        cpu = targets.choose_cpu(options.target, options.cpu)
        function = trace(load_model(options.model, options.signature), dict(options.shape), options.batch)
        built = build(function, name, options.target, cpu)
        options.output.mkdir(parents=True, exist_ok=True)
        files.write_atomically(paths[0].resolve(), built.object_file)
        files.write_atomically(paths[1].resolve(), built.header.encode("ascii"))
    except (CannotBuild, OSError, OpError) as error:
        raise UsageError(str(error)) from None
    print_lines(_report(built.interface, paths, options.target, cpu))
    return 0
