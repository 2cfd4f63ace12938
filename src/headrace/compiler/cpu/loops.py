"""Loop nests for elementwise kernels, reductions and scans. The last axis is the vector axis."""

from __future__ import annotations

from collections.abc import Iterator

from headrace.compiler.cpu import arithmetic
from headrace.compiler.cpu.builder import I64, Code, Slot, Val
from headrace.compiler.cpu.point import (
    Launch,
    Point,
    Size,
    entry,
    first_lanes,
    lanes_for,
    pieces,
    point_nanoseconds,
    smaller,
)
from headrace.compiler.cpu.transpose import load_transposed
from headrace.compiler.index import Axis
from headrace.compiler.kernel import Kernel, Store, Varying, neutral

Span = tuple[Size, Size]  # of the vector axis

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
        self.lanes = lanes_for(code, self.extent, 4)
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
            if op == "load" and dtype.size >= 4 and attr.index.is_affine and not attr.parts
            if attr.index.stride(axis) == 1 and attr.index.stride(self.vector_axis) not in (0, 1)
        ]

    def emit(self) -> Launch:
        kernel, threads = self.kernel, self.code.target.threads
        vectors = kernel.repeats * kernel.points // self.extent * pieces(self.extent, self.lanes)
        nanoseconds = vectors * point_nanoseconds(
            kernel, self.vector_axis, self.lanes if self.across is None else 2
        )
        wanted = threads * (_ENOUGH_ITEMS if kernel.repeats == 1 else 1)
        if (kernel.in_order and not kernel.has_separate_rows) or (
            nanoseconds < 500 and not any(isinstance(axis.extent, Varying) for axis in kernel.axes)
        ):
            wanted = 1

        # An item fixes the leading axes, and perhaps a block of the vector axis. The rest are loops.
        leading, items, block = [], 1, None
        for axis in self.outer[:1] if kernel.in_order else self.outer:
            if items < wanted:
                leading.append(axis)
                items *= self._steps(axis, kernel.axes[axis].extent)
        if not (self.folds_rows or kernel.in_order) and (items < wanted or kernel.repeats != 1):
            unit = self.lanes * self._side_by_side
            block = min(pieces(self.extent * items, wanted * unit), 64) * unit

        with entry(self.code, kernel, self.vector_axis) as point:
            extent = point.extent(self.vector_axis)
            grid = [self._steps(axis, point.extent(axis)) for axis in leading]
            with point.items([*grid, pieces(extent, block) if block else 1]) as (*counters, part):
                span = (part * block, smaller(part * block + block, extent)) if block else (0, extent)
                with self.code.loop(0, point.size(kernel.repeats)):
                    self._descend(point, dict(zip(leading, counters, strict=True)), span)
        return Launch(nanoseconds, min(int(nanoseconds // 20_000) + 1, 8) if leading or block else 0)

    def _steps(self, axis: int, extent: Size) -> Size:
        return pieces(extent, self.lanes) if axis == self.across else extent

    @property
    def _side_by_side(self) -> int:
        """Vectors that a fold down the columns takes at once, so that no total waits on itself."""
        return 1 if not self.reduced else 4 if len(self.kernel.instructions) < 12 else 2

    def _descend(self, point: Point, fixed: dict[int, Val], span: Span) -> None:
        tile = fixed.pop(self.across, None) if self.across is not None else None
        rest = [axis for axis in self.outer if axis not in fixed and axis != self.across]
        with point.at(fixed).loops(rest) as inner:
            if self.across is not None:
                every = 0, self._steps(self.across, point.extent(self.across))
                with self.code.loop(*(every if tile is None else (tile, tile + 1))) as tile:
                    self._tiles(inner, tile * self.lanes, span)
            elif self.folds_rows:
                self._fold_row(inner)
            else:
                for vectors in self._along(inner, span, self._side_by_side):
                    self._fold_columns(inner, vectors)

    def _along(self, point: Point, span: Span, count: int) -> Iterator[list[tuple[Val, Val | None]]]:
        """Yield (start, mask) for `count` vectors, inside a loop over a span; and then for what is left."""
        (start, stop), lanes, code = span, self.lanes, self.code
        extent = point.extent(self.vector_axis)
        whole = extent - extent % (count * lanes)
        if whole:
            with code.loop(start, smaller(stop, whole), count * lanes) as at:
                yield [(at + number * lanes, None) for number in range(count)]
        if count * lanes == 1:
            return
        if isinstance(extent, Val):
            with code.loop(whole, stop, lanes) as at:
                yield [(at, first_lanes(code, extent - at, lanes))]
        elif whole < extent:
            with code.when(code.constant(I64, whole) < stop):
                starts = range(whole, extent, lanes)
                yield [(code.constant(I64, at), first_lanes(code, extent - at, lanes)) for at in starts]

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
            for ((start, mask),) in self._along(row, (0, row.extent(self.vector_axis)), 1):
                self._step(row.vector(start, self.lanes, mask).at({}), totals)
        for store, total in zip(self.folds, totals, strict=True):
            value = total.get()
            while (half := value.type.lanes // 2) and store.kind == "reduce":
                value = _joined(
                    store, value.shuffle(value, range(half)), value.shuffle(value, range(half, 2 * half))
                )
            if store.kind == "reduce":
                outer.write(store, value)

    def _tiles(self, outer: Point, top: Val, span: Span) -> None:
        """Square tiles, whose strided loads are done along their rows and turned in registers."""
        assert self.across is not None
        across, lanes, code = self.across, self.lanes, self.code

        def remaining(axis: int, start: Val) -> Size:
            extent = outer.extent(axis)
            is_even = not isinstance(extent, Val) and (extent % lanes == 0 or extent < lanes)
            return min(extent, lanes) if is_even else smaller(extent - start, lanes)

        with code.loop(*span, lanes) as left:
            rows, columns = remaining(across, top), remaining(self.vector_axis, left)
            corner = outer.vector(left, 1, None)
            corner.counters[across] = top
            tiles = {}
            for number in self._transposed(across):
                _, dtype, _, access = self.kernel.instructions[number]
                vector, start = arithmetic.stored_type(dtype).of(lanes), corner.address(access, dtype)[0]
                stride = outer.size(access.index.stride(self.vector_axis))
                tiles[number] = vector, load_transposed(start, vector, stride, rows, columns)
            mask = first_lanes(code, columns, lanes)
            with code.loop(0, rows) as row:
                given = {
                    n: tile.offset(vector, row * lanes).load(vector) for n, (vector, tile) in tiles.items()
                }
                outer.vector(left, lanes, mask).at({across: top + row}, given).write_all()


def _joined(store: Store, total: Val, value: Val) -> Val:
    assert store.combine is not None
    return arithmetic.combine(store.combine, total, value)
