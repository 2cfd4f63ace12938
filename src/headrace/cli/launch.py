"""Run a Python program as several workers of a MultiWorkerMirroredStrategy, through mpiexec.

Each worker gets a share of its machine's cores, and a TF_CONFIG. Other hosts are reached as mpiexec
reaches them, usually by ssh, and need this Python and the program at the same paths.
"""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence

from headrace.cli.command import UsageError, new_parser
from headrace.cli.program import add_program, program_of
from headrace.core.extras import how_to_install
from headrace.distribute import launching


def main(arguments: Sequence[str]) -> int:
    parser = new_parser("launch", __doc__)
    parser.add_argument("-n", "--workers", type=int, required=True, metavar="N", help="how many, in all")
    parser.add_argument("--hosts", help="machines to share them out among, as in a,b or a:3,b:1")
    parser.add_argument("--dry-run", action="store_true", help="print the command instead of running it")
    add_program(parser)
    options = parser.parse_args(arguments)
    program = program_of(options)
    try:
        hosts = launching.workers_per_host(options.workers, options.hosts)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if (mpiexec := launching.find_mpiexec()) is None:
        raise UsageError(f"mpiexec was not found. {how_to_install('mpi')}")
    command = launching.command(mpiexec, hosts, ["-m", *program] if options.is_module else program)
    if options.dry_run:
        sys.stdout.write(f"{shlex.join(command)}\n")
        return 0
    os.execv(command[0], command)
