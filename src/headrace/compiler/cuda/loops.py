"""Schedules for kernels without a product: maps, reductions, scans and scatters.

None uses an atomic operation, so a kernel gives the same bits on every run.
"""

from __future__ import annotations

from headrace.compiler.cuda.point import THREADS, Blocks, Writer, ceiling, points_on, value_type
from headrace.compiler.index import Computed
from headrace.compiler.kernel import Kernel, Store, Varying, axes_used

_WARP = 32
_LANES = 4
_ENOUGH_THREADS = 1 << 16  # to keep a large card's memory busy
_MOST_SCATTER_WARPS = 1 << 13
_MOST_ROWS_READ = 1 << 28  # by all warps of a scatter together


def emit_loops(writer: Writer) -> Blocks:
    """Write the body of a kernel that has no dot."""
    kernel = writer.kernel
    kinds = {store.kind for store in kernel.stores}
    if kernel.in_order:
        return _scatter(writer)
    if "scan" in kinds:
        return _scan(writer)
    return _reduction(writer) if "reduce" in kinds else _map(writer)


def _power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def _kept_and_reduced(kernel: Kernel) -> tuple[list[int], list[int]]:
    reduced = [at for at, axis in enumerate(kernel.axes) if axis.reduced]
    return [at for at in range(len(kernel.axes)) if at not in reduced], reduced


def _use_lanes(writer: Writer) -> None:
    kernel = writer.kernel
    if kernel.points >= _LANES * _ENOUGH_THREADS and not (kernel.limit and kernel.limit.axis == writer.last):
        extent = kernel.axes[-1].extent
        if not isinstance(extent, Varying) and extent % _LANES == 0:
            writer.lanes = _LANES


def _items(name: str, count: str, per_block: int, own: str) -> str:
    """The head of a loop in which the blocks take turns, each with `per_block` items."""
    first = f"(I)blockIdx.x * {per_block} + {own}"
    return f"for (I {name} = {first}; {name} < {count}; {name} += (I)gridDim.x * {per_block})"


def _map(writer: Writer) -> Blocks:
    _use_lanes(writer)
    axes, per_block = range(len(writer.kernel.axes)), THREADS * writer.lanes
    with writer.block(_items("i", writer.count(axes), THREADS, "t")):
        writer.counters("i", axes)
        with writer.block(f"for (i64 again = 0; again < {writer.size(writer.kernel.repeats)}; ++again)"):
            writer.compute()
            writer.store_all()
    return lambda kernel: ceiling(kernel.points, per_block)


def _reduction(writer: Writer) -> Blocks:
    """A group of threads shares each total. Neighbouring threads lie along the last axis."""
    kernel = writer.kernel
    kept, reduced = _kept_and_reduced(kernel)
    results, length = points_on(kernel, kept), points_on(kernel, reduced)
    if kernel.axes[-1].reduced:
        _use_lanes(writer)
        widest = _WARP if results * _WARP >= _ENOUGH_THREADS else THREADS
        group, apart = min(_power_of_two(length // writer.lanes), widest), 1
        member, result = f"t % {group}", f"t / {group}"
    else:
        columns = min(_power_of_two(results), _WARP if results >= _WARP * _WARP else 8)
        group = 1 if results >= _ENOUGH_THREADS else min(_power_of_two(length), THREADS // columns)
        apart = THREADS // group
        member, result = f"t / {apart}", f"t % {apart}"
    per_block = THREADS // group
    folds = {f"total{at}": store for at, store in enumerate(kernel.stores) if store.kind == "reduce"}

    with writer.block(_items("first", writer.count(kept), per_block, "0")):
        writer.line(f"const bool inside = first + {result} < {writer.count(kept)};")
        writer.counters(f"inside ? first + {result} : 0", kept)
        for name, store in folds.items():
            writer.line(f"{value_type(writer.dtype_of(store))} {name} = {writer.neutral(store)};")
        writer.line(f"const I length = inside ? {writer.count(reduced)} : 0;")
        with writer.block(f"for (I r = {member}; r < length; r += {group})"):
            writer.counters("r", reduced)
            writer.compute()
            writer.store_all()
            for name, store in folds.items():
                writer.each_lane(f"{name} = op_{store.combine}({name}, {writer.value(store.value)});")
        _join(writer, folds, group, apart, member)
        with writer.block(f"if (inside && {member} == 0)"):
            for name, store in folds.items():
                writer.line(f"{writer.element(store.target)} = {name};")
    return lambda kernel: ceiling(points_on(kernel, kept), per_block)


def _join(writer: Writer, folds: dict[str, Store], group: int, apart: int, member: str) -> None:
    """Leave the group's totals with its first member: by shuffles within a warp, then in shared memory."""
    span, step = group * apart, max(apart, _WARP)
    if span > step:
        writer.line(f"__shared__ u64 shares[{THREADS}];")
    for name, store in folds.items():
        kind = value_type(writer.dtype_of(store))
        if apart < min(span, _WARP):
            writer.line(
                f"UNROLLED for (int mask = {min(span, _WARP) // 2}; mask >= {apart}; mask /= 2) "
                f"{name} = op_{store.combine}({name}, across({name}, mask));"
            )
        if span > step:
            writer.line(f"shares[t] = word_of({name}); __syncthreads();")
            writer.line(
                f"if ({member} == 0) for (int at = {step}; at < {span}; at += {step}) "
                f"{name} = op_{store.combine}({name}, bits<{kind}>(shares[t + at]));"
            )
            writer.line("__syncthreads();")


def _scan(writer: Writer) -> Blocks:
    """A thread for each line, or a warp if the sums are few and long."""
    kernel = writer.kernel
    kept, reduced = _kept_and_reduced(kernel)
    (store,) = (store for store in kernel.stores if store.kind == "scan")
    is_long = points_on(kernel, reduced) >= 2 * _WARP and points_on(kernel, kept) * 16 < _ENOUGH_THREADS
    group = _WARP if is_long and store.combine == "add" else 1
    kind, length = value_type(writer.dtype_of(store)), writer.count(reduced)
    with writer.block(_items("i", writer.count(kept), THREADS // group, f"t / {group}")):
        writer.counters("i", kept)
        writer.line(f"{kind} before = {writer.neutral(store)};")
        with writer.block(f"for (I first = 0; first < {length}; first += {group})"):
            writer.line(f"const int lane = t % {group}; const bool inside = first + lane < {length};")
            writer.counters("inside ? first + lane : 0", reduced)
            writer.compute()
            writer.line(f"{kind} total = {writer.value(store.value)};")
            if group > 1:
                with writer.block(f"UNROLLED for (int back = 1; back < {group}; back *= 2)"):
                    writer.line(f"const {kind} other = from_lane(total, lane < back ? lane : lane - back);")
                    writer.line(f"if (lane >= back) total = op_{store.combine}(other, total);")
            writer.line(f"if (first) total = op_{store.combine}(before, total);")
            writer.line(f"if (inside) {writer.element(store.target)} = total;")
            writer.line(f"before = {f'from_lane(total, {group - 1})' if group > 1 else 'total'};")
    return lambda kernel: ceiling(points_on(kernel, kept), THREADS // group)


def _slices(kernel: Kernel) -> list[int] | None:
    """The axes that run within a slice, if computed offsets name whole slices: equal ones, or apart."""
    (store,) = kernel.stores
    atoms = [atom for atom, _ in store.target.index.terms]
    shifts = [atom.instruction for atom in atoms if isinstance(atom, Computed)]
    within = [atom for atom in atoms if isinstance(atom, int)]
    if len(shifts) != 1 or len(within) + 1 != len(atoms) or kernel.instructions[shifts[0]].op == "const":
        return None
    return within if axes_used(kernel)[shifts[0]].isdisjoint(within) else None


def _scatter(writer: Writer) -> Blocks:
    """Updates that may collide. Each element belongs to one thread, which applies its updates in order.

    The slices are dealt into buckets by their offsets. A warp has one bucket and 32 columns: it looks
    through all rows, 32 at a time, for those that are its own.
    """
    kernel, axes = writer.kernel, range(len(writer.kernel.axes))
    columns = _slices(kernel)
    if columns is None:
        apart = [0] if kernel.has_separate_rows else []
        with writer.block(_items("i", writer.count(apart), THREADS, "t")):
            writer.counters("i", apart)
            with writer.block(f"for (I r = 0; r < {writer.count(axes[len(apart) :])}; ++r)"):
                writer.counters("r", axes[len(apart) :])
                writer.compute()
                writer.store_all()
        return lambda kernel: ceiling(points_on(kernel, apart), THREADS)

    rows = [axis for axis in axes if axis not in columns]
    count, strips = points_on(kernel, rows), ceiling(points_on(kernel, columns), _WARP)
    most = min(_MOST_SCATTER_WARPS, max(_MOST_ROWS_READ // count, 256)) // strips
    buckets, warps = _power_of_two(min(count // 2, most)), THREADS // _WARP
    width, height = writer.count(columns), writer.count(rows)
    with writer.block(_items("i", f"({width} + 31) / 32 * {buckets}", warps, "t / 32")):
        writer.line(f"const I column = i / {buckets} * 32 + t % 32;")
        with writer.block(f"for (I first = 0; first < {height}; first += 32)"):
            writer.line("bool ours = false;")
            with writer.block(f"if (first + t % 32 < {height})"):
                writer.counters("0", columns)
                writer.counters("first + t % 32", rows)
                writer.compute()
                mixed = f"(u64){writer.index(kernel.stores[0].target.index)} * 0x9e3779b97f4a7c15ull >> 40"
                writer.line(f"ours = ({mixed}) % {buckets} == (u64)(i % {buckets});")
            found = "for (u32 found = __ballot_sync(ALL_LANES, ours); found; found &= found - 1)"
            with writer.block(f"{found} if (column < {width})"):
                writer.counters("column", columns)
                writer.counters("first + __ffs(found) - 1", rows)
                writer.compute()
                writer.store_all()
    return lambda kernel: ceiling(ceiling(points_on(kernel, columns), _WARP) * buckets, warps)
