"""Run a Python program as several workers of a MultiWorkerMirroredStrategy, through mpiexec.

Each worker gets a share of its machine's cores, and a TF_CONFIG. Other hosts are reached as mpiexec
reaches them, usually by ssh, and need this Python and the program at the same paths.
"""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Sequence

from headrace.cli.command import UsageError, new_parser
from headrace.distribute import launching


def main(arguments: Sequence[str]) -> int:
    parser = new_parser("launch", __doc__)
    parser.add_argument("-n", "--workers", type=int, required=True, metavar="N", help="how many, in all")
    parser.add_argument("--hosts", help="machines to share them out among, as in a,b or a:3,b:1")
    parser.add_argument("--dry-run", action="store_true", help="print the command instead of running it")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module, and its arguments")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="the program, and its arguments")
    options = parser.parse_args(arguments)
    if not options.module and not options.script:
        raise UsageError("a program is needed, as in `headrace launch -n 2 train.py`")
    if not options.module and not os.path.exists(options.script[0]):
        raise UsageError(f"there is no file {options.script[0]!r}")
    try:
        hosts = launching.workers_per_host(options.workers, options.hosts)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if (mpiexec := launching.find_mpiexec()) is None:
        raise UsageError("mpiexec was not found. Install it with: pip install 'headrace[mpi]'")
    command = launching.command(mpiexec, hosts, ["-m", *options.module] if options.module else options.script)
    if options.dry_run:
        sys.stdout.write(f"{shlex.join(command)}\n")
        return 0
    os.execv(command[0], command)
