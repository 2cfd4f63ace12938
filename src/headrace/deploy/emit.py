"""A frozen plan as one module: its kernels, its weights, and its steps as straight code."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from headrace.compiler.cpu import jit
from headrace.compiler.cpu.arithmetic import denormals_flushed
from headrace.compiler.cpu.builder import BYTE, I32, I64, POINTER, Code, Slot, Type, Val
from headrace.compiler.cpu.point import WHOLE
from headrace.compiler.cpu.target import Target
from headrace.compiler.kernel import Kernel
from headrace.compiler.plan import Plan
from headrace.compiler.sizes import without_offsets
from headrace.compiler.steps import Buffer, Step
from headrace.core.storage import ALIGNMENT
from headrace.core.tensor import Array, EagerTensor
from headrace.deploy.freeze import buffers_of
from headrace.deploy.interface import CannotBuild, Interface, Port

_MOST_WEIGHT_BYTES = 2000 << 20  # code reaches them by 32-bit distances
_MOST_IN_32_BITS = 2000 << 20  # bytes of memory, or turns of a loop
_MOST_ON_STACK = 4 << 10  # bytes in one piece of scratch memory; larger ones lie in the workspace
_SPILL_BYTES = 16 << 10  # of stack, allowed for what LLVM adds to a kernel's own scratch memory


class _Module(Code):
    """Code with many kernels, and with data.

    The word before a kernel's table of addresses points to `spare_bytes` of workspace, for large scratch.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.data_bytes = self.stack_bytes = self.spare_bytes = 0
        self._stacked = self._spared = 0  # bytes, in the function being written
        self._kernels: dict[Kernel, str] = {}
        self._new_name: str | None = None

    def kernel(self, kernel: Kernel) -> str:
        """The name of its function, which is written if it is new."""
        if kernel not in self._kernels:
            self._kernels[kernel] = self._new_name = f"kernel.{len(self._kernels)}"
            jit.emit_kernel(self, kernel)
            self._new_name = None
        return f"@{self._kernels[kernel]}"

    @contextlib.contextmanager
    def function(self, name: str, result: Type | None, *parameters: Type) -> Iterator[list[Val]]:
        self._stacked = self._spared = 0
        with super().function(self._new_name or name, result, *parameters) as values:
            self._table = values[0]
            yield values

    def scratch(self, type: Type, count: int) -> Val:
        size = _rounded_up(count * type.lanes * type.bits // 8, ALIGNMENT)
        if size > _MOST_ON_STACK and self._new_name:
            self._spared += size
            self.spare_bytes = max(self.spare_bytes, self._spared)
            return self._table.offset(POINTER, -1).load(POINTER).offset(BYTE, self._spared - size)
        self._stacked += size
        self.stack_bytes = max(self.stack_bytes, self._stacked)
        return super().scratch(type, count)

    def data(self, array: Array) -> Val:
        """The address of a read-only copy."""
        self.data_bytes += array.nbytes
        if self.data_bytes > _MOST_WEIGHT_BYTES:
            raise CannotBuild(f"An object file can hold {_MOST_WEIGHT_BYTES:,} bytes of weights at most.")
        name, content = f"@data.{next(self._numbers)}", array.tobytes() or b"\0"
        escaped, align = content.hex("\\"), ALIGNMENT if len(content) >= ALIGNMENT else 8
        self._definitions.append(
            f'{name} = private constant [{len(content)} x i8] c"\\{escaped}", align {align}'
        )
        return Val(self, POINTER, name)


def emit_model(
    plan: Plan, name: str, inputs: list[Port], outputs: list[Port], target: Target
) -> tuple[bytes, Interface]:
    """The object file, and what its header must say."""
    if target.pointer_bits == 32:
        _refuse_large(plan, inputs + outputs)
    model = _Model(plan, target)
    exported = [f"{name}_run"]
    model.emit_run(exported[0], len(inputs))
    if model.state:
        exported.append(f"{name}_reset")
        model.emit_reset(exported[1])
    code = model.code
    interface = Interface(
        name,
        inputs,
        outputs,
        model.checks,
        model.state_bytes,
        workspace_bytes=plan.arena_bytes + code.spare_bytes + ALIGNMENT,
        stack_bytes=_rounded_up(code.stack_bytes + _SPILL_BYTES, 1024),
        weight_bytes=code.data_bytes,
    )
    return jit.object_code(code, exported), interface


def _refuse_large(plan: Plan, ports: Sequence[Port]) -> None:
    memory = plan.arena_bytes + sum(port.size * port.dtype.size for port in ports)
    if memory > _MOST_IN_32_BITS:
        raise CannotBuild(f"A call needs {memory:,} bytes, which is too many for a 32-bit target.")
    for step in plan.steps:
        if step.kind == "kernel":
            kernel = step.detail
            turns = max(axis.extent for axis in kernel.axes) if kernel.dot else kernel.points
            if max(turns, kernel.repeats) > _MOST_IN_32_BITS:
                raise CannotBuild(f"{step.origins[0].op} has too many elements for a 32-bit target.")


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class _Model:
    def __init__(self, plan: Plan, target: Target) -> None:
        self.plan, self.code = plan, _Module(target)
        self.word = Type("u", target.pointer_bits)
        self.checks = list(dict.fromkeys(step.origins[0].op for step in plan.steps if step.kind == "host"))
        self.state: dict[Buffer, int] = {}  # where each assigned variable lies in the caller's state
        self.state_bytes = 0
        for buffer in buffers_of(plan.steps):
            if buffer.home == "variable":
                self.state[buffer] = self.state_bytes
                self.state_bytes += _rounded_up(buffer.nbytes, 8)
        self._calls = {step: self._prepare(step) for step in plan.steps if step.kind == "kernel"}
        self._labels = {step: self.code.label() for step in plan.steps if step.kind == "label"}

    def _prepare(self, step: Step) -> tuple[str, list[int]]:
        kernel, offsets = without_offsets(step.detail, [buffer.dtype.size for buffer in step.arguments])
        return self.code.kernel(kernel), offsets

    def emit_reset(self, name: str) -> None:
        with self.code.function(name, None, POINTER) as (state,):
            for buffer, offset in self.state.items():
                self._copy(self.code.data(buffer.source), state.offset(BYTE, offset), buffer.nbytes)

    def emit_run(self, name: str, input_count: int) -> None:
        code, plan = self.code, self.plan
        count = input_count + len(plan.outputs) + bool(self.state) + 1
        with code.function(name, I32, *[POINTER] * count) as parameters:
            self._inputs, outputs = parameters[:input_count], parameters[input_count:][: len(plan.outputs)]
            self._places = dict(self._fixed_places(outputs, parameters[-2] if self.state else None))
            misplacement = code.value(self.word, f"ptrtoint {parameters[-1]} to {self.word}")
            self._arena = parameters[-1].offset(BYTE, -misplacement & (ALIGNMENT - 1))
            # Kernels look their buffers up through a table of picks. Here it says to take them in order.
            most = max((len(step.arguments) for step in self._calls), default=1)
            table = code.scratch(POINTER, 1 + most)
            table.store(self._arena.offset(BYTE, plan.arena_bytes))
            self._addresses = table.offset(POINTER, 1)
            self._picks = code.data(np.array([(number, 0) for number in range(most)], np.int64))
            self._status, self._exit = Slot(code.constant(I32, 0)), code.label()
            with denormals_flushed(code):
                for step in plan.steps:
                    self._step(step)
                for output, pointer in zip(plan.outputs, outputs, strict=True):
                    if isinstance(output, EagerTensor):
                        self._copy(code.data(output._storage), pointer, output._storage.nbytes)
                    elif self._places.get(output[0]) is not pointer:
                        self._copy(self._address(output[0]), pointer, output[0].nbytes)
                code.start(self._exit)
            code.give(self._status.get())

    def _fixed_places(self, outputs: list[Val], state: Val | None) -> Iterator[tuple[Buffer, Val]]:
        for output, pointer in zip(self.plan.outputs, outputs, strict=True):
            if not isinstance(output, EagerTensor) and output[0].home == "result":
                yield output[0], pointer
        if state is not None:
            yield from ((buffer, state.offset(BYTE, offset)) for buffer, offset in self.state.items())

    def _address(self, buffer: Buffer) -> Val:
        if buffer.home == "arena":
            return self._arena.offset(BYTE, buffer.offset)
        if buffer.home == "argument":
            return self._inputs[buffer.source]
        if buffer.home == "constant" and buffer not in self._places:
            self._places[buffer] = self.code.data(buffer.source)
        return self._places[buffer]

    def _copy(self, source: Val, target: Val, size: int) -> None:
        if size:
            self.code.call(POINTER, "@memcpy", target, source, self.code.constant(self.word, size))

    def _step(self, step: Step) -> None:
        code = self.code
        match step.kind:
            case "kernel":
                function, offsets = self._calls[step]
                for number, (buffer, offset) in enumerate(zip(step.arguments, offsets, strict=True)):
                    self._addresses.offset(POINTER, number).store(self._address(buffer).offset(BYTE, offset))
                everything = code.constant(I64, 0), code.constant(I64, WHOLE)
                code.call(None, function, self._addresses, self._picks, *everything)
            case "copy":
                self._copy(self._address(step.reads[0]), self._address(step.writes[0]), step.writes[0].nbytes)
            case "label":
                code.start(self._labels[step])
            case "jump":
                code.jump(self._labels[step.detail])
            case "unless":
                with code.when(self._address(step.reads[0]).load(BYTE).equals(0)):
                    code.jump(self._labels[step.detail])
            case "host":
                self._status.set(code.constant(I32, 1 + self.checks.index(step.origins[0].op)))
                code.jump(self._exit)
            case _:
                assert step.kind == "undefined", step.kind
