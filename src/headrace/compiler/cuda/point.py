"""CUDA source for a kernel's instructions at one point of its loops.

In the source, `c2` is the counter of axis 2, `v2` the value of instruction 2, `p2` a buffer, `s2` a number
that is given at run time, and `I` the type of indices. With several lanes, values are arrays over `l`.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from headrace.compiler.index import Computed, Index, Quotient, Remainder
from headrace.compiler.kernel import Access, Kernel, Store, Varying, neutral
from headrace.core import dtypes
from headrace.core.dtypes import DType

THREADS = 256  # in every block
ENTRY = "kernel"

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_IN_PRELUDE = frozenset(
    "add sub mul neg abs and or xor not shl shr max min sigmoid div rem floordiv floormod".split()
)

Blocks = Callable[[Kernel], int]  # how many to launch for a kernel's actual sizes; any number is right


class Specification(NamedTuple):
    """All that a kernel's source depends on. No two of its buffers overlap, unless both are only read."""

    kernel: Kernel
    dtypes: tuple[DType, ...]  # of its buffers
    aligned: tuple[bool, ...]  # whether each starts on a multiple of 16 bytes
    sizes: int  # how many Varying numbers it is given
    is_wide: bool  # indices need 64 bits
    is_guarded: bool  # it does nothing once a check has failed


def stored_type(dtype: DType) -> str:
    """The C type of an element in memory."""
    is_bits = dtype in dtypes.HALVES or dtype.is_bool or dtype.is_unsigned
    return f"{'u' if is_bits else 'f' if dtype.is_floating else 'i'}{8 * dtype.size}"


def value_type(dtype: DType) -> str:
    """The C type of an element in a register."""
    return "bool" if dtype.is_bool else stored_type(dtype)


def cast(x: str, source: DType, dtype: DType) -> str:
    """An expression of one dtype as another."""
    if source is dtype:
        return x
    if source in dtypes.HALVES:
        return f"from_{source.name}({x})"
    if dtype in dtypes.HALVES:
        return f"to_{dtype.name}({x})"
    if source.is_floating and dtype.is_integer:
        low, beyond = (f"({value_type(source)}){float(limit)!r}" for limit in (dtype.min, dtype.max + 1))
        return f"saturated({x}, {low}, {beyond}, ({value_type(dtype)}){dtype.max}ull)"
    return f"({value_type(dtype)}){x}"


def ceiling(count: int, size: int) -> int:
    """How many pieces of `size` cover `count`."""
    return -(-count // size)


def points_on(kernel: Kernel, axes: Sequence[int]) -> int:
    """The product of these axes' extents."""
    return math.prod(kernel.axes[axis].extent for axis in axes)


class Writer:
    """The lines of one kernel. Each thread takes `lanes` neighbours on the last axis at once."""

    def __init__(self, specification: Specification) -> None:
        self.specification, self.kernel = specification, specification.kernel
        self.lanes, self.last = 1, len(self.kernel.axes) - 1
        self._lines: list[str] = []
        self._depth = 1

    def source(self) -> str:
        specification, written = self.specification, {store.target.buffer for store in self.kernel.stores}
        parameters = [
            f"{'' if at in written else 'const '}{stored_type(dtype)}* __restrict__ p{at}"
            for at, dtype in enumerate(specification.dtypes)
        ]
        parameters += [f"u64 s{slot}" for slot in range(specification.sizes)]
        parameters += ["const int* failed"] * specification.is_guarded
        width = 64 if specification.is_wide else 32
        head = [
            f'extern "C" __global__ void __launch_bounds__({THREADS}) {ENTRY}({", ".join(parameters)}) {{',
            f"  typedef i{width} I; typedef u{width} U;",
            "  const int t = threadIdx.x;",
            *["  if (*failed) return;"] * specification.is_guarded,
        ]
        return "\n".join([*head, *self._lines, "}\n"])

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextlib.contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def each_lane(self, statement: str) -> None:
        self.line(f"UNROLLED for (int l = 0; l < {self.lanes}; ++l) " * (self.lanes > 1) + statement)

    # Numbers and indices

    def size(self, number: int) -> str:
        return f"(I)s{number.slot}" if isinstance(number, Varying) else str(number)

    def extent(self, axis: int) -> str:
        """In steps of a thread."""
        extent = self.kernel.axes[axis].extent
        return self.size(extent // self.lanes if self.lanes > 1 and axis == self.last else extent)

    def count(self, axes: Sequence[int]) -> str:
        """The steps on these axes together. Those of a split sum need its block's counters."""
        limit = self.kernel.limit
        factors = [
            f"op_min<I>({self.extent(axis)}, {self.index(limit.steps)})"
            if limit and limit.axis == axis
            else self.extent(axis)
            for axis in axes
        ]
        return f"({' * '.join(['(I)1', *factors])})"

    def counters(self, position: str, axes: Sequence[int]) -> None:
        """Declare the counters of these axes, for a row-major position among them."""
        rest = f"(U)({position})"
        for axis in reversed(axes):
            own = rest if axis == axes[0] else f"{rest} % (U){self.extent(axis)}"
            scale = f" * {self.lanes}" if self.lanes > 1 and axis == self.last else ""
            self.line(f"const I c{axis} = {own}{scale};")
            rest = f"{rest} / (U){self.extent(axis)}"

    def index(self, index: Index) -> str:
        terms = [self.size(index.constant)] if index.constant != 0 or not index.terms else []
        for atom, coefficient in index.terms:
            if isinstance(atom, int):
                term = f"(c{atom} + l)" if self.lanes > 1 and atom == self.last else f"c{atom}"
            elif isinstance(atom, Computed):
                term = f"(I){self.value(atom.instruction)}"
            else:
                operator = "/" if isinstance(atom, Quotient) else "%"
                term = f"(I)((U){self.index(atom.index)} {operator} (U){self.size(atom.divisor)})"
            terms.append(term if coefficient == 1 else f"{term} * {self.size(coefficient)}")
        return f"({' + '.join(terms)})"

    # Values

    def value(self, number: int) -> str:
        return f"v{number}[l]" if self.lanes > 1 else f"v{number}"

    def constant(self, bits: int, dtype: DType) -> str:
        word = f"(u{8 * dtype.size})" + (f"s{bits.slot}" if isinstance(bits, Varying) else f"{bits:#x}ull")
        return f"bits<{stored_type(dtype)}>({word})"

    def neutral(self, store: Store) -> str:
        assert store.combine is not None
        dtype = self.dtype_of(store)
        number = np.array(neutral(store.combine, dtype), dtype.numpy)
        return self.constant(int(number.view(f"u{dtype.size}")), dtype)

    def dtype_of(self, store: Store) -> DType:
        return self.kernel.instructions[store.value].dtype

    def element(self, access: Access) -> str:
        return f"p{access.buffer}[{self.index(access.index)}]"

    def compute(self, dot: str = "") -> None:
        """Declare every instruction's value. All counters must be declared."""
        for number, (op, dtype, _, attr) in enumerate(self.kernel.instructions):
            kind, value = value_type(dtype), self.value(number)
            if op == "load" and attr.parts:
                self._declare(number, kind)
                self._total(value, attr, dtype)
            elif op == "load" and self._is_packed(attr):
                self._declare(number, kind)
                with self.block():
                    self.line(f"const int l = 0; const auto pack = *(const {self._pack(attr)};")
                    self.line(" ".join(f"v{number}[{at}] = pack.at[{at}];" for at in range(self.lanes)))
            elif self.lanes > 1:
                self._declare(number, kind)
                self.each_lane(f"{value} = {self._expression(number)};")
            else:
                self.line(f"const {kind} {value} = {dot if op == 'dot' else self._expression(number)};")

    def _declare(self, number: int, kind: str) -> None:
        self.line(f"{kind} v{number}{f'[{self.lanes}]' * (self.lanes > 1)};")

    def _expression(self, number: int) -> str:
        op, dtype, operands, attr = self.kernel.instructions[number]
        values = [self.value(operand) for operand in operands]
        match op:
            case "const":
                return self.constant(attr, dtype)
            case "load":
                return self.element(attr)
            case "iota":
                return f"({value_type(dtype)}){self.index(attr)}"
            case "select":
                return "{} ? {} : {}".format(*values)
            case "cast":
                return cast(values[0], self.kernel.instructions[operands[0]].dtype, dtype)
            case "bitcast":
                return f"bits<{stored_type(dtype)}>({values[0]})"
        if op in _COMPARISONS:
            return f" {_COMPARISONS[op]} ".join(values)
        return f"{'op_' * (op in _IN_PRELUDE)}{op}({', '.join(values)})"

    def _total(self, value: str, access: Access, dtype: DType) -> None:
        assert access.parts is not None
        count, stride, combine, _ = access.parts
        kind = "f64" if dtype.is_floating and combine == "add" else value_type(dtype)
        self.each_lane(
            f"{{ const auto* part = &{self.element(access)}; {kind} total = *part; "
            f'_Pragma("unroll 8") for (I at = 1; at < {self.size(count)}; ++at) '
            f"total = op_{combine}<{kind}>(total, part[at * {self.size(stride)}]); {value} = total; }}"
        )

    def _is_packed(self, access: Access) -> bool:
        """Whether the lanes are neighbours in memory, and begin on a multiple of their number."""
        index = access.index
        others = [index.constant, *(step for atom, step in index.terms if atom != self.last)]
        return (
            self.lanes > 1
            and self.specification.aligned[access.buffer]
            and index.stride(self.last) == 1
            and all(not isinstance(number, Varying) and number % self.lanes == 0 for number in others)
            and not any(isinstance(atom, Computed | Quotient | Remainder) for atom, _ in index.terms)
        )

    def _pack(self, access: Access) -> str:
        kind = stored_type(self.specification.dtypes[access.buffer])
        return f"Pack<{kind}, {self.lanes}>*)&{self.element(access)}"

    def store_all(self) -> None:
        """The stores that need no running total."""
        for store in self.kernel.stores:
            target, value = self.element(store.target), self.value(store.value)
            if store.kind == "update":
                kind = value_type(self.dtype_of(store))
                self.each_lane(f"{target} = op_{store.combine}<{kind}>({target}, {value});")
            elif store.kind == "set" and self._is_packed(store.target):
                lanes = ", ".join(f"v{store.value}[{at}]" for at in range(self.lanes))
                self.line(f"{{ const int l = 0; *({self._pack(store.target)} = {{{{{lanes}}}}}; }}")
            elif store.kind == "set":
                self.each_lane(f"{target} = {value};")
