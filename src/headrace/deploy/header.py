"""The C header. Names from the model appear only as string literals, or reduced to identifiers."""

from __future__ import annotations

import re
from collections.abc import Sequence

from headrace.core.dtypes import DType
from headrace.deploy.interface import Interface, Port

# C has no portable types for the halves, so they pass as their bits.
_C_TYPES = {
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
}


def identifier(text: str) -> str:
    """The ASCII letters and digits of `text`, with an underscore for each run of anything else."""
    return "_".join(re.findall("[A-Za-z0-9]+", text))


def _identifiers(prefix: str, texts: Sequence[str]) -> list[str]:
    """A different lower-case identifier for each text."""
    names: list[str] = []
    for text in texts:
        name = base = identifier(f"{prefix} {text}" if identifier(text) else f"{prefix} unnamed").lower()
        count = 1
        while name in names:
            count += 1
            name = f"{base}_{count}"
        names.append(name)
    return names


def _literal(text: str) -> str:
    plain = re.compile(r"[A-Za-z0-9_ .:,/-]")
    content = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(byte) if plain.match(chr(byte)) else f"\\{byte:03o}" for byte in content) + '"'


def _c_type(dtype: DType) -> str:
    return _C_TYPES.get(dtype.name, f"{dtype.name}_t")


def _describe(macro: str, port: Port) -> list[str]:
    return [
        f"/* {port.dtype.name}{list(port.shape)} */",
        f"#define {macro}_NAME {_literal(port.name)}",
        f"#define {macro}_RANK {len(port.shape)}",
        f"#define {macro}_SHAPE {{{', '.join(map(str, port.shape or [1]))}}}",
        f"#define {macro}_SIZE {port.size}",
        "",
    ]


def _statuses(model: Interface) -> list[str]:
    upper = model.name.upper()
    macros = [f"{upper}_{name.upper()}" for name in _identifiers("failed", model.checks)]
    lines = [f"/* What {model.name}_run returns. */", f"#define {upper}_OK 0"]
    lines += [f"#define {macro} {status}" for status, macro in enumerate(macros, start=1)]
    lines += [
        "",
        f"static inline const char *{model.name}_status_text(int status) {{",
        "    switch (status) {",
    ]
    lines.append(f'    case {upper}_OK: return "ok";')
    for macro, op in zip(macros, model.checks, strict=True):
        problem = "a condition does not hold" if op == "Assert" else "an index or a divisor is not valid"
        lines.append(f"    case {macro}: return {_literal(f'{op}: {problem}')};")
    return [*lines, '    default: return "unknown status";', "    }", "}", ""]


def _state(model: Interface) -> list[str]:
    return [
        "/* The variables that the model assigns. Each call carries on from the last with the same state. */",
        f"typedef struct {{ uint64_t words[{model.state_bytes // 8}]; }} {model.name}_state;",
        "",
        "/* Gives them the values that the model was built with. Call it before the first run. */",
        f"void {model.name}_reset({model.name}_state *state);",
        "",
    ]


def write_header(model: Interface, triple: str, cpu: str) -> str:
    """The header's text, for C99 and C++."""
    name, upper = model.name, model.name.upper()
    lines = [
        f"/* Made by `headrace build` for {triple} ({cpu}). Link with {name}.o and -lm. */",
        f"#ifndef HEADRACE_MODEL_{name}_H",
        f"#define HEADRACE_MODEL_{name}_H",
        "",
        "#include <stdbool.h>",
        "#include <stdint.h>",
        "",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        "",
    ]
    parameters = []
    for prefix, qualifier, ports in (("in", "const ", model.inputs), ("out", "", model.outputs)):
        for port, parameter in zip(ports, _identifiers(prefix, [port.name for port in ports]), strict=True):
            lines += _describe(f"{upper}_{parameter.upper()}", port)
            parameters.append(f"{qualifier}{_c_type(port.dtype)} *{parameter}")
    lines += [
        "/* Scratch memory for one call at a time. It may lie at any address, and hold anything. */",
        f"#define {upper}_WORKSPACE_BYTES {model.workspace_bytes}",
        "/* About the most stack that a call takes. */",
        f"#define {upper}_STACK_BYTES {model.stack_bytes}",
        "",
        *_statuses(model),
    ]
    if model.state_bytes:
        lines += _state(model)
        parameters.append(f"{name}_state *state")
    lines += [
        "/* Runs the model on this thread. Arrays are row-major, with _SIZE elements each. No output",
        "   may overlap another argument. Unless the status is 0, the outputs hold nothing of use. */",
        f"int {name}_run(\n    " + ",\n    ".join([*parameters, "void *workspace"]) + ");",
        "",
        "#ifdef __cplusplus\n}\n#endif",
        "",
        "#endif",
    ]
    return "\n".join(lines) + "\n"
