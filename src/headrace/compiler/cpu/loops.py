"""Loop nests for elementwise kernels, reductions and scans. The last axis is the vector axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from headrace.compiler.cpu import arithmetic
from headrace.compiler.cpu.builder import I64, Code, Slot, Val
from headrace.compiler.cpu.point import Launch, Point, entry, first_lanes, point_nanoseconds, unflatten
from headrace.compiler.cpu.transpose import load_transposed
from headrace.compiler.index import Axis
from headrace.compiler.kernel import Kernel, Store, neutral

_ENOUGH_ITEMS = 16  # for each thread, so that an uneven split costs little


def emit_loops(code: Code, kernel: Kernel) -> Launch:
    return _Nest(code, kernel if kernel.axes else kernel._replace(axes=(Axis(1),))).emit()


class _Nest:
    def __init__(self, code: Code, kernel: Kernel) -> None:
        self.code, self.kernel = code, kernel
        self.vector_axis = last = len(kernel.axes) - 1
        self.extent = kernel.axes[last].extent
        self.outer = [number for number in range(last) if not kernel.axes[number].reduced]
        self.reduced = [number for number in range(last) if kernel.axes[number].reduced]
        self.folds = [store for store in kernel.stores if store.kind in ("reduce", "scan")]
        self.folds_rows = kernel.axes[last].reduced
        self.lanes = min(code.target.vector_bytes // 4, 1 << (self.extent - 1).bit_length())
        target = kernel.stores[0].target.index
        if (self.folds_rows and self.folds[0].kind == "scan") or (
            kernel.in_order and target.stride(last) != 1
        ):
            self.lanes = 1
        self.across = self._axis_to_transpose()

    def _axis_to_transpose(self) -> int | None:
        """An outer axis along which some load is contiguous that is strided along the vector axis."""
        if self.folds or self.kernel.in_order or self.lanes < 4:
            return None
        found = (axis for axis in self.outer if self.kernel.axes[axis].extent >= 4 and self._transposed(axis))
        return next(found, None)

    def _transposed(self, axis: int) -> list[int]:
        return [
            number
            for number, (op, dtype, _, attr) in enumerate(self.kernel.instructions)
            if op == "load" and dtype.size >= 4 and attr.index.is_affine
            if attr.index.stride(axis) == 1 and attr.index.stride(self.vector_axis) not in (0, 1)
        ]

    def emit(self) -> Launch:
        kernel, wanted = self.kernel, _ENOUGH_ITEMS * self.code.target.threads
        vectors = kernel.points // self.extent * -(-self.extent // self.lanes)
        nanoseconds = vectors * point_nanoseconds(
            kernel, self.vector_axis, 2 if self.across is not None else self.lanes
        )
        if kernel.in_order or nanoseconds < 500:
            wanted = 1

        # An item fixes the leading axes, and perhaps a block of the vector axis. The rest are loops.
        counts = {axis: kernel.axes[axis].extent for axis in self.outer}
        if self.across is not None:
            counts[self.across] = -(-counts[self.across] // self.lanes)
        leading: list[int] = []
        while len(leading) < len(self.outer) and math.prod(counts[axis] for axis in leading) < wanted:
            leading.append(self.outer[len(leading)])
        items, block = math.prod(counts[axis] for axis in leading), self.extent
        if items < wanted and not self.folds_rows:
            unit = self.lanes * self._side_by_side
            block = min(max(self.extent * items // wanted // unit, 1), 64) * unit
        blocks = -(-self.extent // block)

        with entry(self.code, kernel, self.vector_axis) as (point, item):
            *counters, part = unflatten(item, [*(counts[axis] for axis in leading), blocks])
            span = (
                (0, self.extent)
                if blocks == 1
                else (part * block, (part * block + block).at_most(self.extent))
            )
            self._descend(point, dict(zip(leading, counters, strict=True)), counts, span)
        return Launch(items * blocks, nanoseconds, min(int(nanoseconds // 20_000) + 1, 8))

    @property
    def _side_by_side(self) -> int:
        """Vectors that a fold down the columns takes at once, so that their totals do not wait on each other."""
        return 1 if not self.reduced else 4 if len(self.kernel.instructions) < 12 else 2

    def _descend(self, point: Point, fixed: dict[int, Val], counts: dict[int, int], span: tuple) -> None:  # type: ignore[type-arg]
        tile = fixed.pop(self.across, None) if self.across is not None else None
        rest = [axis for axis in self.outer if axis not in fixed and axis != self.across]
        with point.at(fixed).loops(rest) as inner:
            if self.across is not None:
                with self.code.loop(
                    *((0, counts[self.across]) if tile is None else (tile, tile + 1))
                ) as tile:
                    self._tiles(inner, tile * self.lanes, span)
            elif self.folds_rows:
                self._fold_row(inner)
            else:
                self._along(span, self._side_by_side, lambda vectors: self._fold_columns(inner, vectors))

    def _along(self, span: tuple, count: int, body: Callable[[list[tuple[Val, Val | None]]], None]) -> None:  # type: ignore[type-arg]
        """Run `body` on (start, mask) of `count` vectors at a time, and then on what is left."""
        start, stop = span
        lanes, code = self.lanes, self.code
        whole = self.extent - self.extent % (count * lanes)
        if whole:
            with code.loop(
                start, stop.at_most(whole) if isinstance(stop, Val) else whole, count * lanes
            ) as at:
                body([(at + number * lanes, None) for number in range(count)])
        if whole < self.extent:
            with code.when(code.constant(I64, whole) < stop):
                starts = range(whole, self.extent, lanes)
                body([(code.constant(I64, at), first_lanes(code, self.extent - at, lanes)) for at in starts])

    def _totals(self) -> Iterator[Slot]:
        for store in self.folds:
            dtype = self.kernel.instructions[store.value].dtype
            yield Slot(
                arithmetic.number(self.code, neutral(store.combine or "", dtype), dtype).splat(self.lanes)
            )

    def _step(self, point: Point, totals: list[Slot]) -> None:
        point.write_all()
        for store, total in zip(self.folds, totals, strict=True):
            joined = _joined(store, total.get(), point.values[store.value])
            total.set(point.mask.select(joined, total.get()) if point.mask and self.folds_rows else joined)
            if store.kind == "scan":
                point.write(store, joined)

    def _fold_columns(self, outer: Point, vectors: list[tuple[Val, Val | None]]) -> None:
        """With nothing to fold, this is the plain elementwise body."""
        totals = [list(self._totals()) for _ in vectors]
        with outer.loops(self.reduced) as row:
            for (start, mask), own in zip(vectors, totals, strict=True):
                self._step(row.vector(start, self.lanes, mask).at({}), own)
        for (start, mask), own in zip(vectors, totals, strict=True):
            for store, total in zip(self.folds, own, strict=True):
                if store.kind == "reduce":
                    outer.vector(start, self.lanes, mask).write(store, total.get())

    def _fold_row(self, outer: Point) -> None:
        totals = list(self._totals())
        with outer.loops(self.reduced) as row:

            def body(vectors: list[tuple[Val, Val | None]]) -> None:
                ((start, mask),) = vectors
                self._step(row.vector(start, self.lanes, mask).at({}), totals)

            self._along((0, self.extent), 1, body)
        for store, total in zip(self.folds, totals, strict=True):
            value = total.get()
            while (half := value.type.lanes // 2) and store.kind == "reduce":
                value = _joined(
                    store, value.shuffle(value, range(half)), value.shuffle(value, range(half, 2 * half))
                )
            if store.kind == "reduce":
                outer.write(store, value)

    def _tiles(self, outer: Point, top: Val, span: tuple) -> None:  # type: ignore[type-arg]
        """Square tiles, whose strided loads are done along their rows and turned in registers."""
        assert self.across is not None
        across, lanes, code = self.across, self.lanes, self.code
        height = self.kernel.axes[across].extent
        rows: int | Val = (
            min(height, lanes) if height % lanes == 0 or height < lanes else (height - top).at_most(lanes)
        )
        with code.loop(*span, lanes) as left:
            columns = lanes if self.extent % lanes == 0 else self.extent - left
            corner = outer.vector(left, 1, None)
            corner.counters[across] = top
            tiles = {}
            for number in self._transposed(across):
                _, dtype, _, access = self.kernel.instructions[number]
                element, stride = arithmetic.stored_type(dtype), access.index.stride(self.vector_axis)
                vector = element.of(lanes)
                tiles[number] = (
                    vector,
                    load_transposed(corner.address(access, dtype)[0], vector, stride, rows, columns),
                )
            mask = first_lanes(code, columns, lanes)
            with code.loop(0, rows) as row:
                given = {
                    n: tile.offset(vector, row * lanes).load(vector) for n, (vector, tile) in tiles.items()
                }
                outer.vector(left, lanes, mask).at({across: top + row}, given).write_all()


def _joined(store: Store, total: Val, value: Val) -> Val:
    assert store.combine is not None
    return arithmetic.combine(store.combine, total, value)
