"""Lowerings of matmul, convolution and sliding windows. Each product becomes one strided contraction."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from headrace.compiler.index import Axis, Domain, Window, compose
from headrace.compiler.ir import Dot, Value
from headrace.compiler.lower import blocks, winograd
from headrace.compiler.lower.reductions import reduce
from headrace.compiler.lower.rules import Site, lowering
from headrace.compiler.lower.shaped import Shaped
from headrace.core import dtypes

Ints = Sequence[int]
Pads = Sequence[Sequence[int]]

_MOST_TERMS = 1024  # in one pass: a panel of the right operand then stays in the second-level cache
_MOST_PASSES = 16
_MOST_UNROLLED = 25  # terms that are written out, as in a depthwise convolution, to fuse with what follows
_MANY_READS = 32  # of each element: from here on, a copy costs next to nothing
_FEW_RESULTS = 1 << 15  # up to here, partial sums side by side cost little and can go to different threads


class Operand(NamedTuple):
    """An array, with its stride along each axis of the results and then of the terms."""

    array: Shaped
    strides: Ints
    offset: int = 0


def contract(left: Operand, right: Operand, results: Ints, terms: Ints) -> Shaped:
    """For each of `results`, the sum over `terms` of left times right."""
    dtype = left.array.dtype
    if not math.prod(results) * math.prod(terms):
        return Shaped.full(left.array.program, results, 0, dtype)
    left, right = (operand._replace(array=operand.array.widened()) for operand in (left, right))
    is_loose = left.array.program.varies("dot", math.prod(terms), math.prod(results))
    return _in_passes(left, right, list(results), list(terms), is_loose).cast(dtype)


def _in_passes(
    left: Operand, right: Operand, results: list[int], terms: list[int], is_loose: bool = False
) -> Shaped:
    """Many results over many terms are summed by a few products in a row, each adding to the last."""
    count, outputs = math.prod(terms), math.prod(results)
    found = _as_dot(left, right, results, terms)
    if found is None:
        return _without_tiles(left, right, results, terms)
    *operands, dot, term_loops = found
    few = outputs <= _FEW_RESULTS
    if not few and _MOST_TERMS < count <= _MOST_TERMS * _MOST_PASSES:
        cut = next(axis for axis, extent in enumerate(terms) if extent > 1)
        at, block = (
            len(results) + cut,
            blocks.block_length(terms[cut], max(_MOST_TERMS * terms[cut] // count, 1)),
        )

        def part(start: int) -> Shaped:
            a, b = (each._replace(offset=each.offset + start * each.strides[at]) for each in (left, right))
            return _in_passes(
                a, b, results, [*terms[:cut], min(block, terms[cut] - start), *terms[cut + 1 :]]
            )

        parts = map(part, range(0, terms[cut], block))
        return functools.reduce(lambda total, each: total.apply("copy") + each, parts)
    most = _MOST_TERMS // 2 if few and count >= 4 * math.sqrt(outputs) else _MOST_TERMS
    split = blocks.split(term_loops, most, is_loose and (few or count > most), is_affine=True)
    shape = [split.slots, *results] if split else results
    value = left.array.program.pure(
        "dot", operands, dot._replace(split=split), math.prod(shape), left.array.dtype
    )
    product = left.array.like(value, shape)
    return blocks.total(product, "add", split.parts, split.is_loose) if split else product


def _suits_tiles(left: Operand, right: Operand, results: Ints) -> bool:
    last = len(results) - 1
    return (
        left.array.dtype.is_floating
        and results[last] > 1
        and not left.strides[last]
        and right.strides[last] == 1
    )


def _as_dot(
    left: Operand, right: Operand, results: list[int], terms: list[int]
) -> tuple[Value, Value, Dot, list[int]] | None:
    """Its operands, their windows, and the extents of its loops over terms; None if tiles do not suit."""
    count = math.prod(terms)
    if count == 1 or not _suits_tiles(left, right, results):
        return None
    lefts, rights = (readings(operand, [*results, *terms]) for operand in (left, right))
    rows = math.prod(extent for extent, stride in zip(results, right.strides, strict=False) if not stride)
    for (b, b_window), (a, a_window) in itertools.product(rights, lefts):
        dot = Dot(a_window, b_window, count)
        width, term_loops = _loops_of(dot)
        if width >= min(results[-1], 16):
            return a, b, dot, list(term_loops)
        if rows == 1 and b_window.dims[-1][1] == 1:
            break  # transposing a matrix would cost more than multiplying one vector by it
    return None


def _without_tiles(left: Operand, right: Operand, results: list[int], terms: list[int]) -> Shaped:
    count = math.prod(terms)
    left, right = (_gathered_once(x, count * math.prod(results)) for x in (left, right))
    a_view, b_view = (x.array.strided([*results, *terms], x.strides, x.offset) for x in (left, right))
    kept, summed = list(range(len(results))), list(range(len(results), a_view.rank))
    if count > 1 and all(_is_dense(view.value) for view in (a_view, b_view)):
        return reduce(a_view * b_view, "add", summed)
    a_view, b_view = (view.transpose(summed + kept) for view in (a_view, b_view))
    if count > _MOST_UNROLLED or not a_view.dtype.is_floating:
        return reduce(a_view * b_view, "add", range(len(terms)))
    a_view, b_view = (view.reshape([count, *results]) for view in (a_view, b_view))
    total = a_view.at(0, 0) * b_view.at(0, 0)
    for term in range(1, count):
        total = a_view.at(0, term).apply("fma", b_view.at(0, term), total)
    return total


def _gathered_once(operand: Operand, reads: int) -> Operand:
    """A view of scattered elements that are each read many times is copied, so that vectors can load it."""
    array = operand.array
    if reads < _MANY_READS * array.size or _is_dense(array.value):
        return operand
    return operand._replace(array=array.apply("copy"))


def _is_dense(value: Value) -> bool:
    """Whether its last axis steps by one element or by none."""
    return value.op != "view" or not value.attr.dims or value.attr.dims[-1][1] in (0, 1)


def readings(operand: Operand, extents: Ints) -> list[tuple[Value, Window]]:
    """Ways to read an operand, best first: straight through a view, or from a copy of it."""
    value, window = operand.array.value, Window.of(extents, operand.strides, operand.offset)
    is_view = value.op == "view" and len(value.inputs) == 1
    composed = compose(window, value.attr) if is_view else None
    return [(value.inputs[0], composed), (value, window)] if composed else [(value, window)]


@functools.lru_cache(1024)
def _loops_of(dot: Dot) -> tuple[int, tuple[int, ...]]:
    """How many neighbouring results share their left factors and have neighbouring right ones,
    and the extents of the loops over terms."""
    domain = Domain([Axis(dot.left.size // dot.terms), Axis(dot.terms, reduced=True)])
    a, b = domain.solve(lambda: [domain.through(window, domain.flat()) for window in dot[:2]])
    last = max(number for number, axis in enumerate(domain.axes) if not axis.reduced)
    usable = a.is_affine and b.is_affine and (a.stride(last), b.stride(last)) == (0, 1)
    term_loops = tuple(axis.extent for axis in domain.axes if axis.reduced)
    return domain.axes[last].extent if usable else 0, term_loops


def matmul_operands(site: Site, a: Shaped, b: Shaped, **flags: bool) -> tuple[Operand, Operand]:
    """Over the axes of the result, and then one of terms."""

    def swapped(x: Shaped, *names: str) -> Shaped:
        wanted = any(flags.get(name) for name in names)
        return x.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2]) if wanted else x

    a, b = swapped(a, "transpose_a", "adj_x"), swapped(b, "transpose_b", "adj_y")
    batch = site.shape[:-2]
    *a_batch, a_row, a_term = a.broadcast_strides([*batch, *a.shape[-2:]])
    *b_batch, b_term, b_column = b.broadcast_strides([*batch, *b.shape[-2:]])
    return Operand(a, [*a_batch, a_row, 0, a_term]), Operand(b, [*b_batch, 0, b_column, b_term])


@lowering("MatMul", "BatchMatMulV2")
def _matmul(site: Site, a: Shaped, b: Shaped, **flags: bool) -> Shaped:
    left, right = matmul_operands(site, a, b, **flags)
    return contract(left, right, site.shape, left.array.shape[-1:])


def _times(first: Ints, second: Ints) -> list[int]:
    return [a * b for a, b in zip(first, second, strict=True)]


def _convolve(x: Shaped, filters: Shaped, out: Ints, strides: Ints, dilations: Ints) -> Shaped:
    """[batch, *padded, channels] with [*window, in, groups, out]; gives [batch, *out, groups * out]."""
    *window, inputs, groups, outputs = filters.shape
    if groups == 1 and winograd.suits(x, [*window, inputs, outputs], out, strides, dilations):
        return winograd.convolve(x, filters.reshape([*window, inputs, outputs]), out)
    batch_stride, *pixel, _ = x.strides
    *tap, input_stride, _, _ = filters.strides
    # With one output a group, as in a depthwise convolution, vectors run across the groups instead.
    channels, x_strides, filter_strides = [groups, outputs], [inputs, 0], [outputs, 1]
    if outputs == 1:
        channels, x_strides, filter_strides = channels[:1], x_strides[:1], filter_strides[:1]
    left = Operand(x, [batch_stride, *_times(pixel, strides), *x_strides, *_times(pixel, dilations), 1])
    right = Operand(filters, [0] * (1 + len(out)) + [*filter_strides, *tap, input_stride])
    result = contract(left, right, [x.shape[0], *out, *channels], [*window, inputs])
    return result.reshape([x.shape[0], *out, groups * outputs])


def _spatially_padded(x: Shaped, pads: Pads, fill: Any = 0) -> Shaped:
    return x.pad([(0, 0), *pads, (0, 0)], fill)


def _grouped(filters: Shaped, channels: int) -> Shaped:
    groups = channels // filters.shape[-2]
    return filters.reshape([*filters.shape[:-1], groups, filters.shape[-1] // groups])


@lowering("_Conv")
def _convolution(
    site: Site, x: Shaped, filters: Shaped, strides: Ints, dilations: Ints, pads: Pads
) -> Shaped:
    if not (x.size and filters.size):
        return Shaped.full(site.program, site.shape, 0, site.dtype)
    padded = _spatially_padded(x, pads)
    return _convolve(padded, _grouped(filters, x.shape[-1]), site.shape[1:-1], strides, dilations)


@lowering("_ConvFilterGrad")
def _filter_gradient(
    site: Site, x: Shaped, dy: Shaped, strides: Ints, dilations: Ints, pads: Pads, shape: Ints
) -> Shaped:
    if not (x.size and dy.size):
        return Shaped.full(site.program, shape, 0, site.dtype)
    *window, inputs, outputs = shape
    groups, padded = x.shape[-1] // inputs, _spatially_padded(x, pads)
    if winograd.suits(x, shape, dy.shape[1:-1], strides, dilations):
        return winograd.filter_gradient(padded, dy)
    batch_stride, *pixel, _ = padded.strides
    left = Operand(padded, [*_times(pixel, dilations), 1, inputs, 0, batch_stride, *_times(pixel, strides)])
    right = Operand(dy, [0] * (len(window) + 1) + [outputs // groups, 1, *dy.strides[:-1]])
    return contract(left, right, [*window, inputs, groups, outputs // groups], dy.shape[:-1])


class _Phase(NamedTuple):
    """On one axis, the input positions that are alike modulo the stride, and the taps that reach them."""

    start: int
    length: int
    taps: range  # last first
    spacing: int  # of the taps, in output positions
    before: int  # how far before output 0 the first position's window begins


def _phases(extent: int, window: int, stride: int, dilation: int, pad: int) -> list[_Phase]:
    common, phases = math.gcd(stride, dilation), []
    for start in range(min(stride, extent)):
        taps = [tap for tap in range(window) if (start + pad - tap * dilation) % stride == 0]
        if taps:
            reversed_taps = range(taps[-1], taps[0] - 1, -(stride // common))
            before = (taps[-1] * dilation - start - pad) // stride
            phases.append(
                _Phase(start, len(range(start, extent, stride)), reversed_taps, dilation // common, before)
            )
    return phases


@lowering("_ConvInputGrad")
def _input_gradient(
    site: Site, filters: Shaped, dy: Shaped, strides: Ints, dilations: Ints, pads: Pads, shape: Ints
) -> Shaped:
    """A unit-stride convolution for each phase of the input, so no product with an inserted zero is made."""
    result = Shaped.full(site.program, shape, 0, site.dtype)
    if not (filters.size and dy.size):
        return result
    rank = len(strides)
    backward = _grouped(filters, shape[-1]).transpose([*range(rank), rank + 2, rank + 1, rank])
    by_axis = list(
        map(_phases, shape[1:-1], filters.shape, strides, dilations, [before for before, _ in pads])
    )
    if not all(by_axis):
        return result
    margins = [
        (
            max(0, *(phase.before for phase in phases)),
            max(0, *(p.length + (len(p.taps) - 1) * p.spacing - p.before - extent for p in phases)),
        )
        for phases, extent in zip(by_axis, dy.shape[1:-1], strict=True)
    ]
    padded, pieces = _spatially_padded(dy, margins), []
    for phases in itertools.product(*by_axis):
        source, taps = padded, backward
        for axis, phase in enumerate(phases):
            skipped = margins[axis][0] - phase.before
            source = source.take(1 + axis, skipped, padded.shape[1 + axis] - skipped)
            taps = taps.take(axis, phase.taps.start, len(phase.taps), phase.taps.step)
        piece = _convolve(source, taps, [p.length for p in phases], [1] * rank, [p.spacing for p in phases])
        offset = sum(_times([0, *(phase.start for phase in phases), 0], result.strides))
        pieces.append((Window.of(piece.shape, _times(result.strides, [1, *strides, 1]), offset), piece))
    return result.place(pieces)


def window_strides(padded: Shaped, strides: Ints, dilations: Ints) -> list[int]:
    batch_stride, *pixel, _ = padded.strides
    return [batch_stride, *_times(pixel, strides), *_times(pixel, dilations), 1]


@lowering("_Windows")
def _windows(
    site: Site, x: Shaped, window: Ints, strides: Ints, dilations: Ints, pads: Pads, fill: Any
) -> Shaped:
    padded = _spatially_padded(x, pads, fill)
    return padded.strided(site.shape, window_strides(padded, strides, dilations))


@lowering("_OverlapAdd")
def _overlap_add(
    site: Site, windows: Shaped, strides: Ints, dilations: Ints, pads: Pads, shape: Ints
) -> Shaped:
    rank = len(strides)
    padded_shape = [shape[0], *(n + sum(pad) for n, pad in zip(shape[1:-1], pads, strict=True)), shape[-1]]
    wide = windows.widened()
    total = Shaped.full(site.program, padded_shape, 0, wide.dtype)
    steps = window_strides(total, strides, dilations)
    # Each window's taps go next to its position, so that windows that tile the array fill it in order.
    order = [0, *(axis for pair in range(rank) for axis in (1 + pair, 1 + rank + pair)), 1 + 2 * rank]
    wide, steps = wide.transpose(order), [steps[axis] for axis in order]
    target = Window.of(wide.shape, steps)
    if target.repeats:
        total = total.scatter(
            wide, steps, Shaped.full(site.program, (), 0, dtypes.int64), "add", collides=True
        )
    else:
        total = total.place([(target, wide)])
    return _spatially_padded(total, [(-before, -after) for before, after in pads]).cast(site.dtype)
