"""A small typed builder of LLVM IR text: scalars and vectors with Python's operators, and loops."""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from headrace.compiler.cpu.target import Target


class Type(NamedTuple):
    kind: str  # f: float, i: signed, u: unsigned, p: pointer. A boolean is u with one bit.
    bits: int
    lanes: int = 1

    def __str__(self) -> str:
        floats = {16: "half", 32: "float", 64: "double"}
        name = "ptr" if self.kind == "p" else floats[self.bits] if self.kind == "f" else f"i{self.bits}"
        return name if self.lanes == 1 else f"<{self.lanes} x {name}>"

    @property
    def suffix(self) -> str:
        """As it appears in the names of intrinsics."""
        name = "p0" if self.kind == "p" else f"{'f' if self.kind == 'f' else 'i'}{self.bits}"
        return name if self.lanes == 1 else f"v{self.lanes}{name}"

    def of(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)


BOOL, BYTE, I32, I64, U64 = Type("u", 1), Type("u", 8), Type("i", 32), Type("i", 64), Type("u", 64)
F32, F64, POINTER = Type("f", 32), Type("f", 64), Type("p", 64)

_BINARY = {  # for floats, signed and unsigned integers
    "add": ("fadd", "add", "add"), "sub": ("fsub", "sub", "sub"), "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"), "rem": ("frem", "srem", "urem"), "shr": ("", "ashr", "lshr"),
    "shl": ("", "shl", "shl"), "and": ("", "and", "and"), "or": ("", "or", "or"), "xor": ("", "xor", "xor"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"), "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"), "le": ("fcmp ole", "icmp sle", "icmp ule"),
}  # fmt: skip


class Val:
    """A value in a function. Python numbers and scalars that meet it take its type and lanes."""

    __slots__ = ("code", "name", "type")

    def __init__(self, code: Code, type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def binary(self, op: str, other: Any, swap: bool = False) -> Val:
        a, b = self.code.alike(self, other)[:: -1 if swap else 1]
        instruction = _BINARY[op]["fiu".index(a.type.kind)]
        result = BOOL.of(a.type.lanes) if "cmp" in instruction else a.type
        return self.code.value(result, f"{instruction} {a}, {b.name}")

    def __add__(self, other: Any) -> Val:
        return self if other == 0 and self.type.kind != "f" else self.binary("add", other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Val:
        return self.binary("sub", other)

    def __rsub__(self, other: Any) -> Val:
        return self.binary("sub", other, swap=True)

    def __mul__(self, other: Any) -> Val:
        return self if other == 1 else self.binary("mul", other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Any) -> Val:
        return self if other == 1 else self._unsigned("div", other)

    def __rfloordiv__(self, other: Any) -> Val:
        return self.code.constant(self.type, other) // self

    def __mod__(self, other: Any) -> Val:
        return self._unsigned("rem", other)

    def __truediv__(self, other: Any) -> Val:
        return self.binary("div", other)

    def __rtruediv__(self, other: Any) -> Val:
        return self.binary("div", other, swap=True)

    def _unsigned(self, op: str, other: Any) -> Val:
        """`//` and `%` are for positions and counts: not negative, and no wider than an address."""
        is_shift = isinstance(other, int) and other.bit_count() == 1
        # A 32-bit processor would call a library to divide 64 bits.
        unsigned = Type("u", min(self.type.bits, 64 if is_shift else self.code.target.pointer_bits))
        divisor = other.convert(unsigned) if isinstance(other, Val) else other
        return self.convert(unsigned).binary(op, divisor).convert(self.type)

    def __and__(self, other: Any) -> Val:
        return self.binary("and", other)

    def __or__(self, other: Any) -> Val:
        return self.binary("or", other)

    def __xor__(self, other: Any) -> Val:
        return self.binary("xor", other)

    def __lshift__(self, other: Any) -> Val:
        return self.binary("shl", other)

    def __rshift__(self, other: Any) -> Val:
        return self.binary("shr", other)

    def __lt__(self, other: Any) -> Val:
        return self.binary("lt", other)

    def __gt__(self, other: Any) -> Val:
        return self.binary("lt", other, swap=True)

    def __le__(self, other: Any) -> Val:
        return self.binary("le", other)

    def __invert__(self) -> Val:
        return self ^ -1

    def __neg__(self) -> Val:
        return self.code.value(self.type, f"fneg {self}") if self.type.kind == "f" else 0 - self

    def equals(self, other: Any) -> Val:
        return self.binary("eq", other)

    def differs(self, other: Any) -> Val:
        return self.binary("ne", other)

    def select(self, if_true: Any, if_false: Any) -> Val:
        a, b = self.code.alike(if_true, if_false, lanes=self.type.lanes)
        return self.code.value(a.type, f"select {self}, {a}, {b}")

    def at_most(self, limit: Any) -> Val:
        """NaN stays NaN."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Any) -> Val:
        return (self < limit).select(limit, self)

    def intrinsic(self, name: str, *others: Any) -> Val:
        operands = self.code.alike(self, *others)
        return self.code.call(operands[0].type, f"@llvm.{name}.{operands[0].type.suffix}", *operands)

    def fma(self, factor: Any, addend: Any) -> Val:
        return self.intrinsic("fma" if self.code.target.has_fma else "fmuladd", factor, addend)

    def bitcast(self, element: Type) -> Val:
        wanted = element.of(self.type.lanes)
        if str(wanted) == str(self.type):
            return Val(self.code, wanted, self.name)
        return self.code.value(wanted, f"bitcast {self} to {wanted}")

    def convert(self, element: Type) -> Val:
        """By value. A float must be in the range of an integer type that it goes to."""
        old, new = self.type, element.of(self.type.lanes)
        if (old.kind == "f") != (new.kind == "f"):
            op = {"fi": "fptosi", "fu": "fptoui", "if": "sitofp", "uf": "uitofp"}[old.kind + new.kind]
        elif old.bits == new.bits:
            return self.bitcast(new)
        elif old.bits > new.bits:
            op = "fptrunc" if old.kind == "f" else "trunc"
        else:
            op = {"f": "fpext", "i": "sext", "u": "zext"}[old.kind]
        return self.code.value(new, f"{op} {self} to {new}")

    def splat(self, lanes: int) -> Val:
        if self.type.lanes == lanes or lanes == 1:
            return self
        vector = self.type.of(lanes)
        if not self.name.startswith("%"):
            return Val(self.code, vector, f"splat ({self})")
        first = self.code.value(vector, f"insertelement {vector} poison, {self}, i32 0")
        return first.shuffle(first, [0] * lanes)

    def shuffle(self, other: Val, picks: Sequence[int]) -> Val:
        if len(picks) == 1:
            return self.code.value(self.type.of(1), f"extractelement {self}, i32 {picks[0]}")
        return self.code.value(
            self.type.of(len(picks)), f"shufflevector {self}, {other}, {self.code.vector(I32, picks)}"
        )

    def any(self) -> Val:
        return (
            self
            if self.type.lanes == 1
            else self.code.call(BOOL, f"@llvm.vector.reduce.or.{self.type.suffix}", self)
        )

    def offset(self, element: Type, count: Any) -> Val:
        """A pointer moved on by `count` elements; a vector of pointers if `count` is a vector."""
        if count == 0:
            return self
        count = count if isinstance(count, Val) else self.code.constant(I64, count)
        return self.code.value(
            POINTER.of(count.type.lanes), f"getelementptr {element.of(1)}, {self}, {count}"
        )

    def load(self, type: Type, mask: Val | None = None) -> Val:
        """From consecutive elements, or from each of a vector of pointers. Masked lanes are zero."""
        align = self._alignment(type)
        if mask is None and self.type.lanes == 1:
            return self.code.value(type, f"load {type}, {self}, align {align}")
        name = self._masked("load" if self.type.lanes == 1 else "gather", type)
        mask = mask or self.code.constant(BOOL.of(type.lanes), 1)
        return self.code.call(type, name, self._aligned(align), mask, self.code.constant(type, 0))

    def store(self, value: Val, mask: Val | None = None) -> None:
        type, align = value.type, self._alignment(value.type)
        if mask is None and self.type.lanes == 1:
            self.code.emit(f"store {value}, {self}, align {align}")
        else:
            name = self._masked("store" if self.type.lanes == 1 else "scatter", type)
            self.code.call(
                None, name, value, self._aligned(align), mask or self.code.constant(BOOL.of(type.lanes), 1)
            )

    def _alignment(self, type: Type) -> int:
        return (self.code.target.pointer_bits if type.kind == "p" else type.bits) // 8

    def _masked(self, access: str, type: Type) -> str:
        return f"@llvm.masked.{access}.{type.suffix}.{self.type.suffix}"

    def _aligned(self, align: int) -> Val:
        return Val(self.code, self.type, f"align {align} {self.name}")


class Slot:
    """A local variable. LLVM keeps it in a register."""

    def __init__(self, initial: Val) -> None:
        self.type, self.pointer = initial.type, initial.code.scratch(initial.type, 1)
        self.set(initial)

    def get(self) -> Val:
        return self.pointer.code.value(self.type, f"load {self.type}, {self.pointer}")

    def set(self, value: Val) -> None:
        self.pointer.code.emit(f"store {value}, {self.pointer}")


class Code:
    """One module. Functions are written one at a time, inside `function`."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._definitions: list[str] = []
        self._declarations: dict[str, str] = {}
        self._numbers = itertools.count()
        self._entry: list[str] = []
        self._lines: list[str] = []

    def text(self) -> str:
        return "\n".join([*self._definitions, *self._declarations.values()])

    @contextlib.contextmanager
    def function(self, name: str, result: Type | None, *parameters: Type) -> Iterator[list[Val]]:
        values = [Val(self, type, f"%a{position}") for position, type in enumerate(parameters)]
        self._entry, self._lines, self._declarations[f"@{name}"] = [], [], ""
        yield values
        attributes = (
            f'nounwind "min-legal-vector-width"="{8 * self.target.vector_bytes}" "probe-stack"="inline-asm"'
        )
        head = f"define {result or 'void'} @{name}({', '.join(map(str, values))}) {attributes} {{"
        end = "unreachable" if result else "ret void"
        self._definitions += [head, *self._entry, *self._lines, end, "}"]

    def emit(self, line: str) -> None:
        self._lines.append(line)

    def value(self, type: Type, instruction: str) -> Val:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return Val(self, type, name)

    def constant(self, type: Type, number: Any) -> Val:
        if type.kind == "f":
            rounded = struct.unpack("f", struct.pack("f", number))[0] if type.bits == 32 else number
            text = "0x" + struct.pack(">d", rounded).hex()
        else:
            half = 1 << type.bits - 1
            text = str(int(number) & 1 if type.bits == 1 else (int(number) + half) % (2 * half) - half)
        return Val(self, type.of(1), text).splat(type.lanes)

    def vector(self, element: Type, numbers: Sequence[Any]) -> Val:
        items = ", ".join(str(self.constant(element, number)) for number in numbers)
        return Val(self, element.of(len(numbers)), f"<{items}>")

    def alike(self, *operands: Any, lanes: int = 1) -> list[Val]:
        values = [operand for operand in operands if isinstance(operand, Val)]
        type = values[0].type.of(max(lanes, *(value.type.lanes for value in values)))
        return [
            each.splat(type.lanes) if isinstance(each, Val) else self.constant(type, each)
            for each in operands
        ]

    def call(self, result: Type | None, function: str | Val, *arguments: Val) -> Any:
        """Call a function of this module or the process by its name, or any by its address."""
        if isinstance(function, str):
            types = ", ".join(str(argument.type) for argument in arguments)
            self._declarations.setdefault(function, f"declare {result or 'void'} {function}({types})")
        name = function if isinstance(function, str) else function.name
        instruction = f"call {result or 'void'} {name}({', '.join(map(str, arguments))})"
        return self.value(result, instruction) if result else self.emit(instruction)

    def hidden(self, number: int) -> Val:
        """An int32 whose value LLVM cannot see. It is made once, on entry."""
        name = f"%v{next(self._numbers)}"
        self._entry.append(f'{name} = call i32 asm "", "=r,0"(i32 {number})')
        return Val(self, I32, name)

    def scratch(self, type: Type, count: int) -> Val:
        """Stack memory."""
        name = f"%v{next(self._numbers)}"
        self._entry.append(f"{name} = alloca {type}, i64 {count}, align 64")
        return Val(self, POINTER, name)

    def argument(self, table: Val, position: int) -> Val:
        """A word of a table that does not change, read once on entry."""
        lines, self._lines = self._lines, self._entry
        word = table.offset(I64, position).load(I64)
        self._lines = lines
        return word

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        self._lines += [f"br label %{label}", f"{label}:"]

    def jump(self, label: str) -> None:
        self._lines += [f"br label %{label}", f"{self.label()}:"]

    def give(self, value: Val | None = None) -> None:
        """Return."""
        self._lines += [f"ret {value or 'void'}", f"{self.label()}:"]

    @contextlib.contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        inside, after = self.label(), self.label()
        self._lines += [f"br {condition}, label %{inside}, label %{after}", f"{inside}:"]
        yield
        self.start(after)

    @contextlib.contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat a block. It is given the label to jump to, to get out."""
        head, after = self.label(), self.label()
        self.start(head)
        yield after
        self._lines += [f"br label %{head}", f"{after}:"]

    @contextlib.contextmanager
    def loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Val]:
        first = start if isinstance(start, Val) else self.constant(I64, start)
        is_static = not isinstance(start, Val) and not isinstance(stop, Val)
        if is_static and start < stop <= start + step:
            yield first
            return
        word = Type("i", self.target.pointer_bits)  # so that the counter takes one register
        counter, limit = Slot(first.convert(word)), stop.convert(word) if isinstance(stop, Val) else stop
        entered = contextlib.nullcontext() if is_static and start < stop else self.when(first < stop)
        with entered, self.forever() as done:
            current = counter.get()
            yield current.convert(I64)
            counter.set(following := self.value(word, f"add nsw {current}, {step}"))
            with self.when(~(following < limit)):
                self.jump(done)
