"""Shows or runs a SavedModel, with the flags of saved_model_cli. `show` also lists a checkpoint's variables.

  headrace model show --dir export --all
  headrace model show --dir checkpoints/ckpt-3
  headrace model run --dir export --tag_set serve --signature_def serving_default \\
      --input_exprs 'x=np.ones((1, 3))'

The exit status is 0 for success, and 2 if the model could not be read or run.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Sequence
from typing import Any

from headrace.cli.command import UsageError, new_parser, print_json, print_lines
from headrace.tools.terminal import printable

_REFUSED = {
    "allow_pickle": "a pickle can run any code. Save the input with numpy.save",
    "init_tpu": "TPUs are left out",
    "tf_debug": "there is no debugger for sessions",
    "use_tfrt": "headrace has one runtime",
    "worker": "models run in this process",
}


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("model", __doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    show = commands.add_parser("show", allow_abbrev=False, help="list tags, signatures, ops or variables")
    run = commands.add_parser("run", allow_abbrev=False, help="run one signature")
    show.add_argument("--dir", required=True, help="a SavedModel, or a checkpoint's folder or prefix")
    run.add_argument("--dir", required=True, help="a SavedModel")
    for each in (show, run):
        each.add_argument("--tag_set", required=each is run, help="the graph's tags, with commas between")
        each.add_argument("--signature_def", required=each is run, help="the signature's key")
        each.add_argument("--json", action="store_true", help="print JSON")
    show.add_argument("--all", action="store_true", help="show every signature, op and function")
    show.add_argument("--list_ops", action="store_true", help="list the ops of the graph with --tag_set")
    show.add_argument("--variables", action="store_true", help="list a SavedModel's variables")
    run.add_argument("--inputs", default="", help="KEY=FILE.npy;KEY=FILE.npz[NAME]")
    run.add_argument("--input_exprs", default="", help="KEY=[[1, 2]];KEY=np.ones((1, 2))")
    run.add_argument("--input_examples", default="", help='KEY=[{"age": [22], "name": ["Ada"]}]')
    run.add_argument("--outdir", help="a folder in which to save each output as KEY.npy")
    run.add_argument("--overwrite", action="store_true", help="replace files in --outdir")
    for flag in _REFUSED:
        run.add_argument(f"--{flag}", nargs="?", const=True, help=argparse.SUPPRESS)
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    for flag, reason in _REFUSED.items():
        if getattr(options, flag, None):
            raise UsageError(f"--{flag} is not supported: {reason}")
    from headrace.core.errors import OpError
    from headrace.core.source import without_place
    from headrace.saving.graphs.importing import MALFORMED

    try:
        data, lines = _show(options) if options.command == "show" else _run(options)
    except (*MALFORMED, OSError, OpError, RuntimeError) as error:
        raise UsageError(printable(" ".join(without_place(str(error)).split()))) from None
    if options.json:
        print_json(data, indent=2 if options.command == "show" else None)
    else:
        print_lines(lines)
    return 0


def _graph(options: argparse.Namespace) -> Any:
    from headrace.saving.model import folder
    from headrace.saving.model.load import select_graph

    tags = {tag.strip() for tag in options.tag_set.split(",")} - {""}
    return select_graph(folder.read(folder.current(options.dir)), tags, options.dir)


def _show(options: argparse.Namespace) -> tuple[Any, Iterable[str]]:
    from headrace.saving.model import folder
    from headrace.tools.model import show

    wants_graph = options.tag_set is not None or options.signature_def or options.list_ops
    if options.variables and (wants_graph or options.all):
        raise UsageError("--variables goes with no other choice of what to show")
    if options.variables or not (wants_graph or folder.contains_saved_model(options.dir)):
        variables = show.describe_variables(options.dir)
        return {"variables": variables}, show.variable_lines(variables)
    if options.tag_set is None or options.all:
        if not options.all and (options.signature_def or options.list_ops):
            raise UsageError("--signature_def and --list_ops need --tag_set")
        graphs = [show.describe_graph(each) for each in folder.read(folder.current(options.dir)).meta_graphs]
        return {"graphs": graphs}, show.all_lines(graphs) if options.all else show.tag_lines(graphs)
    meta = _graph(options)
    graph = show.describe_graph(meta)
    lines = [show.op_line(graph)] if options.list_ops else []
    if options.signature_def is None:
        return graph, [*lines, *show.key_lines(graph)]
    data = show.describe_signature(show.signature_of(meta, options.signature_def))
    return data, [*lines, *show.signature_lines(data)]


def _run(options: argparse.Namespace) -> tuple[Any, Iterable[str]]:
    from headrace.tools.model import inputs, run, show
    from headrace.wire import files

    meta = _graph(options)
    signature = show.signature_of(meta, options.signature_def)
    values = inputs.read_inputs(options.inputs, options.input_exprs, options.input_examples)
    paths = run.output_paths(options.outdir, signature.outputs, options.overwrite) if options.outdir else {}
    outputs = run.run_signature(options.dir, list(meta.meta_info_def.tags), signature, values)
    if paths:
        files.makedirs(options.outdir)
    lines = []
    for key, value in outputs.items():
        lines += [f"Result for output key {key}:", *str(value).split("\n")]
        if paths:
            run.save_output(paths[key], value)
            lines.append(f"Output {key} is saved to {paths[key]}")
    return {key: run.as_json(value) for key, value in outputs.items() if options.json}, lines
