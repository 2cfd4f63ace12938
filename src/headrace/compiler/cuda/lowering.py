"""The lowerings that a GPU wants in place of the CPU's: large products and convolutions go to libraries."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from headrace.compiler.cuda.libraries import Gemm, Geometry, LibraryCall, Matrices, choose_convolution
from headrace.compiler.index import Axis, Domain, Window
from headrace.compiler.ir import Direct, Dot, HostCall, Value
from headrace.compiler.lower import blocks, contractions
from headrace.compiler.lower.contractions import Ints, Pads
from headrace.compiler.lower.rules import LOWERINGS, Site, lowering
from headrace.compiler.lower.shaped import Shaped
from headrace.core import dtypes
from headrace.core.config import tensor_float_32_execution_enabled

GPU_LOWERINGS: dict[str, Callable[..., Any]] = {}

# Below this many multiply-adds, fusing with what follows should save more than a library's speed would.
FEWEST_FOR_LIBRARY = 1 << 24
_LARGEST_INT = 2**31 - 1
_FEW_RESULTS = 1 << 14  # up to here the blocks of a sum go side by side, to give more of the card work
_TERMS_IN_BLOCK, _MOST_BLOCKS = 256, 64
_FEWEST_CHANNELS = 3
_MOST_TAPS = 64


def _call(
    call: LibraryCall, operands: Sequence[Value], like: Shaped, shape: Ints, scratch: int = 0
) -> Shaped:
    """A library's result. To the passes it is a C function's, which overlaps no operand."""
    program, direct = like.program, Direct(call, [])  # type: ignore[arg-type]
    node = program.node("host", operands, HostCall(list, [], [], "", direct=direct))
    direct.results.append(program.node("result", (node,), 0, math.prod(shape), like.dtype))
    if scratch:
        direct.results.append(program.node("result", (node,), 1, scratch, dtypes.uint8))
    return like.like(direct.results[0], shape)


def _matrices(x: Shaped, is_flipped: bool) -> tuple[Value, Matrices]:
    """[batch, rows, columns] as cuBLAS reads it: straight through a view, or else from a copy."""
    batch, rows, columns = x.shape
    value = x.value
    if value.op == "view" and len(value.inputs) == 1 and min(rows, columns) > 1:
        domain = Domain(map(Axis, x.shape))
        domain.may_split = lambda axis, inner: False
        index = domain.through(value.attr, domain.flat())
        apart, down, across = [0, *map(index.stride, range(len(domain.axes)))][-3:]
        leading, is_transposed = (down, False) if across == 1 else (across, True)
        is_plain = index.is_affine and 1 in (down, across) and apart >= 0 and index.constant % 8 == 0
        if is_plain and (rows if is_transposed else columns) <= leading <= _LARGEST_INT:
            return value.inputs[0], Matrices(index.constant, apart, leading, is_transposed != is_flipped)
    return value, Matrices(0, rows * columns * (batch > 1), columns, is_flipped)


@lowering("MatMul", "BatchMatMulV2", table=GPU_LOWERINGS)
def _matmul(site: Site, a: Shaped, b: Shaped, **flags: bool) -> Shaped:
    flip_a, flip_b = (
        any(map(flags.get, each)) for each in (("transpose_a", "adj_x"), ("transpose_b", "adj_y"))
    )
    *batch, rows, columns = site.shape
    terms, count = a.shape[-2 if flip_a else -1], math.prod(batch)
    if not (site.dtype.is_floating and count * rows * columns) or terms < 2:
        return LOWERINGS[site.op.name](site, a, b, **flags)
    if (
        count * rows * columns * terms < FEWEST_FOR_LIBRARY
        or max(a.size, b.size, count * rows) > _LARGEST_INT
    ):
        if min(rows, columns) == 1:  # a reduction, with nothing to share in a tile
            return LOWERINGS[site.op.name](site, a, b, **flags)
        return _generated(site, *contractions.matmul_operands(site, a, b, **flags), terms)
    if b.size == terms * columns and not flip_a:  # one matrix for the whole batch
        a, b, count, rows = (
            a.reshape([1, count * rows, terms]),
            b.reshape([1, *b.shape[-2:]]),
            1,
            count * rows,
        )
    else:
        a, b = (x.broadcast([*batch, *x.shape[-2:]]).reshape([count, *x.shape[-2:]]) for x in (a, b))
    (first, left), (second, right) = _matrices(a, flip_a), _matrices(b, flip_b)
    gemm = Gemm(site.dtype, count, rows, columns, terms, left, right, tensor_float_32_execution_enabled())
    return _call(gemm, (first, second), a, site.shape)


def _generated(site: Site, left: contractions.Operand, right: contractions.Operand, terms: int) -> Shaped:
    """A dot that reads its operands however they lie, halves included, and sums in at least float32."""
    results, wide = math.prod(site.shape), dtypes.float32 if site.dtype in dtypes.HALVES else site.dtype
    readings = (contractions.readings(operand, [*site.shape, terms]) for operand in (left, right))
    for (a, a_window), (b, b_window) in itertools.product(*readings):  # the last pair always serves
        domain = Domain([Axis(results), Axis(terms, reduced=True)])
        indices = domain.solve(lambda: [domain.through(each, domain.flat()) for each in (a_window, b_window)])  # noqa: B023
        if all(index.is_affine for index in indices):
            operands, dot = (a, b), Dot(a_window, b_window, terms)
            break
    longest = max(_TERMS_IN_BLOCK, terms // _MOST_BLOCKS) if results <= _FEW_RESULTS else terms
    split = blocks.split(
        [axis.extent for axis in domain.axes if axis.reduced], longest, False, is_affine=True
    )
    shape = [split.slots, *site.shape] if split else site.shape
    value = site.program.pure("dot", operands, dot._replace(split=split), math.prod(shape), wide)
    product = left.array.like(value, shape)
    return (blocks.total(product, "add", split.parts, False) if split else product).cast(site.dtype)


class _Convolution:
    """A convolution or one of its gradients as cuDNN takes it. Padding that is uneven is done apart."""

    def __init__(
        self, images: Ints, filters: Ints, features: Ints, strides: Ints, dilations: Ints, pads: Pads
    ) -> None:
        even = [max(min(pad), 0) for pad in pads]
        self.extra = [
            (0, 0),
            *((a - both, b - both) for (a, b), both in zip(pads, even, strict=True)),
            (0, 0),
        ]
        self.images = [extent + sum(pad) for extent, pad in zip(images, self.extra, strict=True)]
        self.filters, self.features = [filters[-1], *filters[:-1]], list(features)
        self.steps = even, strides, dilations
        self.suits = (
            math.prod(features) * math.prod(filters[:-1]) >= max(FEWEST_FOR_LIBRARY, 1)
            and filters[-2] == images[-1] >= _FEWEST_CHANNELS
            and len(strides) <= 3
            and math.prod(images) > 0
            and all(min(pad) >= 0 for pad in pads)
            and max(map(math.prod, (self.images, filters, features))) <= _LARGEST_INT
        )

    def run(self, direction: str, first: Shaped, second: Shaped, shape: Ints) -> Shaped | None:
        flat = len(self.images) == 3  # cuDNN wants two axes
        shapes = [(each[0], *[1] * flat, *each[1:]) for each in (self.images, self.filters, self.features)]
        steps = [(*[none] * flat, *each) for none, each in zip((0, 1, 1), self.steps, strict=True)]
        for dtype in dict.fromkeys([first.dtype, first.widened().dtype]):
            geometry = Geometry(*shapes, *steps, dtype, tensor_float_32_execution_enabled())  # type: ignore[arg-type,call-arg]
            if call := choose_convolution(direction, geometry):
                a, b = first.cast(dtype), second.cast(dtype)
                return _call(call, (a.value, b.value), a, shape, call.scratch_bytes).cast(first.dtype)
        return None


def _outputs_first(filters: Shaped) -> Shaped:
    return filters.transpose([filters.rank - 1, *range(filters.rank - 1)])


@lowering("_Conv", table=GPU_LOWERINGS)
def _convolution(site: Site, x: Shaped, filters: Shaped, **steps: Any) -> Shaped:
    plan, result = _Convolution(x.shape, filters.shape, site.shape, **steps), None
    if plan.suits and x.dtype.is_floating:
        result = plan.run("Forward", x.pad(plan.extra), _outputs_first(filters), site.shape)
    return result or LOWERINGS[site.op.name](site, x, filters, **steps)


@lowering("_ConvInputGrad", table=GPU_LOWERINGS)
def _input_gradient(site: Site, filters: Shaped, dy: Shaped, shape: Ints, **steps: Any) -> Shaped:
    plan = _Convolution(shape, filters.shape, dy.shape, **steps)
    is_offered = plan.suits and dy.dtype.is_floating
    if is_offered and (padded := plan.run("BackwardData", _outputs_first(filters), dy, plan.images)):
        return padded.pad([(-before, -after) for before, after in plan.extra])
    return LOWERINGS[site.op.name](site, filters, dy, shape=shape, **steps)


@lowering("_ConvFilterGrad", table=GPU_LOWERINGS)
def _filter_gradient(site: Site, x: Shaped, dy: Shaped, shape: Ints, **steps: Any) -> Shaped:
    plan = _Convolution(x.shape, shape, dy.shape, **steps)
    is_offered = plan.suits and dy.dtype.is_floating
    if is_offered and (result := plan.run("BackwardFilter", x.pad(plan.extra), dy, plan.filters)):
        return result.transpose([*range(1, result.rank), 0])
    return LOWERINGS[site.op.name](site, x, dy, shape=shape, **steps)


@lowering("_OverlapAdd", table=GPU_LOWERINGS)
def _overlap_add(
    site: Site, windows: Shaped, strides: Ints, dilations: Ints, pads: Pads, shape: Ints
) -> Shaped:
    """Windows that overlap are added a tap at a time, as the updates of one tap never collide."""
    rank, margins = len(strides), [(0, 0), *pads, (0, 0)]
    taps, wide = windows.shape[1 + rank : -1], windows.widened()
    padded = [extent + sum(pad) for extent, pad in zip(shape, margins, strict=True)]
    total = Shaped.full(site.program, padded, 0, wide.dtype)
    steps = contractions.window_strides(total, strides, dilations)
    if not (windows.size and Window.of(wide.shape, steps).repeats) or math.prod(taps) > _MOST_TAPS:
        return LOWERINGS[site.op.name](site, windows, strides, dilations, pads, shape)
    nowhere, kept = Shaped.full(site.program, (), 0, dtypes.int64), [*steps[: 1 + rank], 1]
    for tap in itertools.product(*map(range, taps)):
        piece = wide
        for position in tap:
            piece = piece.at(1 + rank, position)
        offset = sum(position * step for position, step in zip(tap, steps[1 + rank : -1], strict=True))
        total = total.scatter(piece, kept, nowhere, "add", offset=offset)
    return total.pad([(-before, -after) for before, after in margins]).cast(site.dtype)
