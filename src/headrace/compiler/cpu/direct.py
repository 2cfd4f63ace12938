"""Adapts a C function to the walker, which calls it like any kernel."""

from __future__ import annotations

from headrace.compiler.cpu import jit
from headrace.compiler.cpu.builder import I32, I64, POINTER, Code, Val
from headrace.compiler.cpu.point import ENTRY, Launch, buffer_pointer
from headrace.compiler.cpu.target import Target
from headrace.core.native import Addresses, Data, NativeCall

_ASSUMED_NANOSECONDS = 1_000_000  # it may take long, so signal handlers get their turn after a few calls


def adapt(call: NativeCall, buffers: int, target: Target) -> tuple[jit.Library, list[int]]:
    """A kernel, and its sizes. Its buffers are the call's tensors, and then one for the status."""
    pattern = tuple(each if isinstance(each, Data | Addresses) else None for each in call.arguments)

    def emit(code: Code) -> Launch:
        with code.function(ENTRY, None, POINTER, POINTER, I64, I64) as (addresses, picks, _, _):
            pointers = [buffer_pointer(addresses, picks, position) for position in range(buffers)]
            words = (picks.offset(I64, 2 * buffers + at).load(POINTER) for at in range(len(pattern) + 1))

            def argument(kind: Data | Addresses | None) -> Val:
                if not isinstance(kind, Addresses):
                    return next(words) if kind is None else pointers[kind.position]
                array = code.scratch(POINTER, len(kind.positions))
                for at, position in enumerate(kind.positions):
                    array.offset(POINTER, at).store(pointers[position])
                return array

            pointers[-1].store(code.call(I32, next(words), *map(argument, pattern)))
        return Launch(_ASSUMED_NANOSECONDS, 0)

    library = jit.load(f"call {buffers} {pattern}", target, emit, [ENTRY])
    return library, [call.address, *(each for each in call.arguments if isinstance(each, int))]
