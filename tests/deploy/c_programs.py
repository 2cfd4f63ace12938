"""Links built models into C programs, and runs those: natively, or under qemu-user."""

import shutil
import subprocess

import numpy as np
import pytest
import tensorflow as tf

from headrace.deploy import targets
from headrace.deploy.build import build
from headrace.deploy.models import Model, trace

# Android's objects follow the same calling conventions, so glibc can stand in for its C library.
TOOLCHAINS = {
    "x86_64": ("x86_64-linux-gnu", "qemu-x86_64"),
    "aarch64": ("aarch64-linux-gnu", "qemu-aarch64"),
    "armv7": ("arm-linux-gnueabihf", "qemu-arm"),
    "i686": ("i686-linux-gnu", "qemu-i386"),
}
# The oldest that each default must run on.
EMULATED = {"aarch64": "cortex-a53", "armv7": "cortex-a8", "i686": "core2duo"}
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]

_PRELUDE = """
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Full of NaNs, and aligned only as its size makes it. To touch the byte after it is a crash. */
static void *fenced(size_t size) {
    size_t page = 65536, span = (size + page - 1) / page * page;
    char *block = mmap(0, span + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(block, 0xff, span);
    mprotect(block + span, page, PROT_NONE);
    return block + span - size;
}
static void *given(size_t size) {
    void *array = fenced(size);
    if (fread(array, 1, size, stdin) != size) exit(3);
    return array;
}
"""


def run_tool(*command, **options):
    if not shutil.which(str(command[0])):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, capture_output=True, timeout=300, check=False, **options)
    assert done.returncode == 0, (command, done.returncode, done.stderr.decode())
    return done.stdout


def link(folder, triple, source, *options, cpu=None):
    """The command that runs `source`, linked with every object in the folder."""
    machine = triple.split("-")[0]
    prefix, emulator = TOOLCHAINS[machine]
    (folder / "main.c").write_text(source)
    files = [folder / "main.c", *sorted(folder.glob("*.o"))]
    flags = ["-std=c99", *STRICT, "-fPIE", "-pie", "-Wl,-z,text,--fatal-warnings", *options]
    run_tool(f"{prefix}-gcc", *flags, *files, "-lm", "-o", folder / "main")
    if targets.host_triple().startswith(machine):
        return [folder / "main"]
    return [emulator, "-L", f"/usr/{prefix}", "-cpu", cpu or EMULATED.get(machine, "max"), folder / "main"]


def build_function(function, arrays, triple, cpu=None, name="model"):
    """`function` takes arrays like these, and returns a list."""
    specs = {f"x{at:02}": tf.TensorSpec(array.shape, array.dtype) for at, array in enumerate(arrays)}

    def call(**tensors):
        return {f"y{at:02}": y for at, y in enumerate(function(*(tensors[key] for key in specs)))}

    return build(trace(Model(call, specs), {}, None), name, triple, targets.choose_cpu(triple, cpu))


def _driver(model, calls):
    upper, name = model.name.upper(), model.name
    sizes = [port.size * port.dtype.size for port in model.outputs]
    arguments = [f"given({port.size * port.dtype.size})" for port in model.inputs]
    arguments += [f"fenced({size})" for size in sizes] + ["state"] * bool(model.state_bytes)
    lines = [f"void *state = fenced(sizeof({name}_state)); {name}_reset(state);"] * bool(model.state_bytes)
    lines.append(f"for (int call = 0; call < {calls}; call++) {{")
    lines += [f"void *a{at} = {argument};" for at, argument in enumerate(arguments)]
    passed = "".join(f"a{at}, " for at in range(len(arguments)))
    lines.append(f"char *space = fenced({upper}_WORKSPACE_BYTES + 1);")
    lines.append(f"int status = {name}_run({passed}space + 1 - call % 2); fwrite(&status, 4, 1, stdout);")
    lines += [f"fwrite(a{at}, 1, {size}, stdout);" for at, size in enumerate(sizes, len(model.inputs))]
    return "\n".join([f'#include "{name}.h"', "int main(void) {", *lines, "}}"])


def run_built(folder, triple, built, calls):
    """For each list of input arrays in `calls`, the status and the outputs."""
    model = built.interface
    (folder / f"{model.name}.o").write_bytes(built.object_file)
    (folder / f"{model.name}.h").write_text(built.header)
    command = link(folder, triple, _PRELUDE + _driver(model, len(calls)) + "\n", "-Wno-unused-function")
    data = b"".join(np.asarray(array).tobytes() for arrays in calls for array in arrays)
    fields = [(port.name, port.dtype.as_numpy_dtype, port.shape) for port in model.outputs]
    records = np.frombuffer(run_tool(*command, input=data), [("status", np.int32), *fields])
    assert len(records) == len(calls)
    return [(record["status"], [record[port.name] for port in model.outputs]) for record in records]
