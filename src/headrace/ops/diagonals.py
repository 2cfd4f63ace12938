"""The structure of matrices: diagonals, bands, transposes and traces."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import ANY, INDEX, NUMERIC
from headrace.core.errors import Invalid, NotKnown
from headrace.core.op import Call, Op, Weight
from headrace.core.shape import Shape, compatible, is_static, merge
from headrace.core.static import require_value, static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import comparison, creation, extents, gather, joining, reductions, shapes

_VALUES = ANY - {dtypes.resource, dtypes.variant}
_ALIGNMENTS = ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")
_ALIGN = {"align": "RIGHT_LEFT"}

MatrixDiagV3 = Op(
    "MatrixDiagV3(diagonal: T, k: int32, num_rows: int32, num_cols: int32, padding_value: T) -> output: T",
    attrs=_ALIGN,
    T=_VALUES,
)
MatrixDiagPartV3 = Op(
    "MatrixDiagPartV3(input: T, k: int32, padding_value: T) -> diagonal: T", attrs=_ALIGN, T=_VALUES
)
MatrixSetDiagV3 = Op("MatrixSetDiagV3(input: T, diagonal: T, k: int32) -> output: T", attrs=_ALIGN, T=_VALUES)
MatrixBandPart = Op(
    "MatrixBandPart(input: T, num_lower: Tindex, num_upper: Tindex) -> band: T",
    weight=Weight.LIGHT,
    T=_VALUES,
    Tindex=INDEX,
)
Diag = Op("Diag(diagonal: T) -> output: T", T=NUMERIC)
DiagPart = Op("DiagPart(input: T) -> diagonal: T", T=NUMERIC)


class _Band(NamedTuple):
    """The diagonals from `low` to `high`. Packed, each is a row, the highest first."""

    low: int
    high: int
    align: str

    @property
    def rank(self) -> int:
        """How many axes the packed form takes: a single diagonal is a vector."""
        return 1 if self.low == self.high else 2

    def packed_shape(self, rows: int | None, columns: int | None) -> tuple[int | None, ...]:
        length = None
        if rows is not None and columns is not None:
            if any(k and not -rows < k < columns for k in (self.low, self.high)):
                raise Invalid(f"a {rows} x {columns} matrix has no diagonals {self.low} to {self.high}.")
            length = min(rows + min(self.high, 0), columns - max(self.low, 0))
        return (self.high - self.low + 1, length)[-self.rank :]

    def runs(self, rows: int, columns: int, width: int) -> Iterator[tuple[slice, slice]]:
        """For each diagonal: where it lies in its packed row of that `width`, and in the flattened matrix."""
        above, below = self.align.split("_")
        for k in range(self.high, self.low - 1, -1):
            length = min(rows + min(k, 0), columns - max(k, 0))
            is_left = (k >= 0 and above == "LEFT") or (k <= 0 and below == "LEFT")
            start, corner = 0 if is_left else width - length, max(-k, 0) * columns + max(k, 0)
            yield slice(start, start + length), slice(corner, corner + length * (columns + 1), columns + 1)

    def places(self, rows: int, columns: int) -> Array:
        """For each packed element, its place in the flattened matrix, or -1 if it is padding."""
        shape: Any = self.packed_shape(rows, columns)
        places = np.full((self.high - self.low + 1, shape[-1]), -1)
        for row, (packed, flat) in zip(places, self.runs(rows, columns, shape[-1])):
            row[packed] = np.arange(flat.start, flat.stop, flat.step)
        return places.reshape(shape)


def _band(k: Tensor | Array, align: str) -> _Band:
    if align not in _ALIGNMENTS:
        raise Invalid(f"`align` must be one of {', '.join(_ALIGNMENTS)}, not {align!r}.")
    limits = np.asarray(k if isinstance(k, np.ndarray) else require_value(k)).ravel().tolist()
    if len(limits) not in (1, 2) or limits[0] > limits[-1]:
        raise Invalid(f"`k` must be one diagonal, or the lowest and the highest, not {limits}.")
    return _Band(limits[0], limits[-1], align)


def _split_shape(x: Tensor, rank: int) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The static batch shape of `x`, and that of its last `rank` axes."""
    if x._shape is None:
        raise NotKnown(f"The rank of {x!r} must be known.")
    if len(x._shape) < rank:
        raise Invalid(f"a tensor of rank {rank} or more is needed, but the shape is {x.shape}.")
    return x._shape[:-rank], x._shape[-rank:]


def _static_tail(x: Tensor, rank: int) -> tuple[int, ...]:
    tail = _split_shape(x, rank)[1]
    if not is_static(tail):
        raise NotKnown(f"The last {rank} extents of {x!r} must be known.")
    return tail


def _pick(x: Tensor, rank: int, places: Array, otherwise: Tensor) -> Tensor:
    """The elements at `places` in the flattened last `rank` axes of `x`, and `otherwise` for -1."""
    batch, size = shapes.dims(x)[:-rank], math.prod(_static_tail(x, rank))
    if not size and not places.size:
        return shapes.reshape(x, [*batch, *places.shape])
    if not size:
        return shapes.broadcast_to(otherwise, [*batch, *places.shape])
    picked = gather.gather(shapes.reshape(x, [*batch, size]), np.maximum(places, 0), axis=len(batch))
    return picked if (places >= 0).all() else comparison.SelectV2(places >= 0, picked, otherwise)


def _unpack(diagonal: Tensor, band: _Band, rows: int, columns: int, otherwise: Tensor) -> Tensor:
    places = band.places(rows, columns).ravel()
    sources = np.full(rows * columns, -1, np.int32)
    sources[places[places >= 0]] = np.flatnonzero(places >= 0)
    return _pick(diagonal, band.rank, sources.reshape(rows, columns), otherwise)


def _write(matrices: Array, diagonal: Array, band: _Band) -> Array:
    """Contiguous `matrices`, with the diagonals written into them."""
    *batch, rows, columns = matrices.shape
    target = matrices.reshape(*batch, rows * columns)
    source = diagonal[..., None, :] if band.rank == 1 else diagonal
    for row, (packed, flat) in enumerate(band.runs(rows, columns, diagonal.shape[-1])):
        target[..., flat] = source[..., row, packed]
    return matrices


def _matrix_size(band: _Band, length: int, rows: int, columns: int) -> tuple[int, int]:
    """The size of a matrix whose longest diagonal in `band` has that length. -1 asks for the least."""
    least = length - min(band.high, 0), length + max(band.low, 0)
    if rows == columns == -1:
        return max(least), max(least)
    rows, columns = least[0] if rows == -1 else rows, least[1] if columns == -1 else columns
    if min(rows - least[0], columns - least[1]) != 0:
        raise Invalid(f"diagonals of length {length} do not fit a {rows} x {columns} matrix.")
    return rows, columns


@MatrixDiagV3.shape
def _diag_shape(
    diagonal: Tensor, k: Tensor, num_rows: Tensor, num_cols: Tensor, padding_value: Tensor, align: str
) -> Shape:
    band = _band(k, align)
    batch, packed = _split_shape(diagonal, band.rank)
    if not compatible(packed, band.packed_shape(None, None)):
        raise Invalid(
            f"diagonals {band.low} to {band.high} need a row each, but the shape is {diagonal.shape}."
        )
    rows, columns = extents.known_scalar(num_rows, "num_rows"), extents.known_scalar(num_cols, "num_cols")
    if packed[-1] is None or rows is None or columns is None:
        return (*batch, *(None if size == -1 else size for size in (rows, columns)))
    return (*batch, *_matrix_size(band, packed[-1], rows, columns))


@MatrixDiagV3.kernel
def _diag_kernel(diagonal: Array, k: Array, rows: Array, columns: Array, padding: Array, align: str) -> Array:
    band = _band(k, align)
    size = _matrix_size(band, diagonal.shape[-1], rows.item(), columns.item())
    return _write(np.full((*diagonal.shape[: -band.rank], *size), padding), diagonal, band)


@MatrixDiagV3.composite
def _diag_body(
    diagonal: Tensor, k: Tensor, num_rows: Tensor, num_cols: Tensor, padding_value: Tensor, align: str
) -> Tensor:
    *_, rows, columns = _diag_shape(diagonal, k, num_rows, num_cols, padding_value, align) or ()
    if rows is None or columns is None:
        raise NotKnown("The size of the matrix must be known.")
    return _unpack(diagonal, _band(k, align), rows, columns, padding_value)


@MatrixDiagPartV3.shape
def _diag_part_shape(input: Tensor, k: Tensor, padding_value: Tensor, align: str) -> Shape:
    batch, matrix = _split_shape(input, 2)
    return batch + _band(k, align).packed_shape(*matrix)


@MatrixDiagPartV3.kernel
def _diag_part_kernel(input: Array, k: Array, padding: Array, align: str) -> Array:
    *batch, rows, columns = input.shape
    band, source = _band(k, align), input.reshape(*batch, rows * columns)
    shape: Any = band.packed_shape(rows, columns)
    result = np.full((*batch, *shape), padding)
    target = result[..., None, :] if band.rank == 1 else result
    for row, (packed, flat) in enumerate(band.runs(rows, columns, shape[-1])):
        target[..., row, packed] = source[..., flat]
    return result


@MatrixDiagPartV3.composite
def _diag_part_body(input: Tensor, k: Tensor, padding_value: Tensor, align: str) -> Tensor:
    return _pick(input, 2, _band(k, align).places(*_static_tail(input, 2)), padding_value)


@MatrixSetDiagV3.shape
def _set_diag_shape(input: Tensor, diagonal: Tensor, k: Tensor, align: str) -> Shape:
    if input._shape is not None and static_value(k) is not None:
        wanted = _diag_part_shape(input, k, diagonal, align)
        if not compatible(diagonal._shape, wanted):
            raise Invalid(f"the new diagonals must have shape {wanted}, not {diagonal.shape}.")
    return input._shape


MatrixSetDiagV3.kernel(lambda input, diagonal, k, align: _write(input.copy(), diagonal, _band(k, align)))


@MatrixSetDiagV3.composite
def _set_diag_body(input: Tensor, diagonal: Tensor, k: Tensor, align: str) -> Tensor:
    rows, columns = _static_tail(input, 2)
    return _unpack(diagonal, _band(k, align), rows, columns, input)


@MatrixBandPart.shape
def _band_part_shape(input: Tensor, num_lower: Tensor, num_upper: Tensor) -> Shape:
    matrix = _split_shape(input, 2)[1]
    for name, limit, size in zip(("num_lower", "num_upper"), (num_lower, num_upper), matrix):
        count = extents.known_scalar(limit, name)
        if count is not None and size is not None and count > size:
            raise Invalid(
                f"`{name}` is {count}, but the matrix is {matrix[0]} x {matrix[1]}. Use -1 for all."
            )
    return input._shape


@functools.lru_cache(maxsize=32)
def _band_mask(rows: int, columns: int, lower: int, upper: int) -> Array:
    """Each row is the last one moved along, so it is a view of one line."""
    offsets = np.arange(-rows, columns)
    line = ((lower < 0) | (-offsets <= lower)) & ((upper < 0) | (offsets <= upper))
    return np.lib.stride_tricks.sliding_window_view(line, columns)[:0:-1]


@MatrixBandPart.kernel
def _band_part_kernel(input: Array, num_lower: Array, num_upper: Array) -> Array:
    inside = _band_mask(*input.shape[-2:], num_lower.item(), num_upper.item())
    return np.where(inside, input, creation.zeros_array((), input.dtype))


@MatrixBandPart.gradient
def _band_part_gradient(call: Call, cotangent: Tensor) -> list[Tensor | None]:
    return [MatrixBandPart(cotangent, *call.inputs[1:]), None, None]


@MatrixBandPart.composite
def _band_part_body(input: Tensor, num_lower: Tensor, num_upper: Tensor) -> Tensor:
    rows, columns = (
        creation.positions_along(axis, 2, shapes.extent(input, axis - 2), num_lower.dtype) for axis in (0, 1)
    )
    inside = ((num_lower < 0) | (rows - columns <= num_lower)) & (
        (num_upper < 0) | (columns - rows <= num_upper)
    )
    return comparison.SelectV2(inside, input, creation.zeros([], input.dtype))


@Diag.shape
def _tensor_diag_shape(diagonal: Tensor) -> Shape:
    batch, last = _split_shape(diagonal, 1)
    return (batch + last) * 2


@Diag.composite
def _tensor_diag_body(diagonal: Tensor) -> Tensor:
    sizes = shapes.dims(diagonal)
    return shapes.reshape(diag(shapes.reshape(diagonal, [extents.product(sizes)])), sizes * 2)


@DiagPart.shape
def _tensor_diag_part_shape(input: Tensor) -> Shape:
    half = (input.ndim or 0) // 2
    first, second = _split_shape(input, max(half, 1))
    if not compatible(first, second):
        raise Invalid(f"both halves of the shape must be equal, but it is {input.shape}.")
    return merge(first, second)


@DiagPart.composite
def _tensor_diag_part_body(input: Tensor) -> Tensor:
    sizes = shapes.dims(input)
    half = sizes[: len(sizes) // 2]
    return shapes.reshape(diag_part(shapes.reshape(input, [extents.product(half)] * 2)), half)


def _padding(value: Any, like: Tensor) -> Any:
    """The default, 0, stands for the zero of any dtype."""
    return creation.zeros([], like.dtype) if type(value) is int and value == 0 else value


def diag(
    diagonal: Any,
    name: str | None = "diag",
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Matrices with the given diagonal `k`, or diagonals `k[0]` to `k[1]`.

    `align` says at which end the shorter diagonals above and below the main one are packed.
    """
    x = convert_to_tensor(diagonal)
    return MatrixDiagV3(x, k, num_rows, num_cols, _padding(padding_value, x), align=align, name=name)


def diag_part(
    input: Any, name: str | None = "diag_part", k: Any = 0, padding_value: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """The diagonals `k` of matrices, packed as `diag` takes them."""
    x = convert_to_tensor(input)
    return MatrixDiagPartV3(x, k, _padding(padding_value, x), align=align, name=name)


def set_diag(
    input: Any, diagonal: Any, name: str | None = "set_diag", k: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """Matrices with their diagonals `k` replaced."""
    return MatrixSetDiagV3(input, diagonal, k, align=align, name=name)


def band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    """Matrices zeroed beyond so many diagonals below and above the main one. A negative count keeps all."""
    return MatrixBandPart(input, num_lower, num_upper, name=name)


def tensor_diag(diagonal: Any, name: str | None = None) -> Tensor:
    """A tensor of twice the rank, with `diagonal[i]` at `[i, i]` for each full index `i`."""
    return Diag(diagonal, name=name)


def tensor_diag_part(input: Any, name: str | None = None) -> Tensor:
    """The inverse of `tensor_diag`."""
    return DiagPart(input, name=name)


def trace(x: Any, name: str | None = None) -> Tensor:
    """The sum of each matrix's main diagonal."""
    return reductions.reduce_sum(diag_part(x), -1, name=name)


def matrix_transpose(a: Any, name: str | None = "matrix_transpose", conjugate: bool = False) -> Tensor:
    """`a` with its last two axes swapped."""
    x = convert_to_tensor(a)
    order: Any
    if x.ndim is None:
        rank = shapes.rank(x)
        order = joining.concat([creation.range(rank - 2), [rank - 1, rank - 2]], 0)
    elif x.ndim < 2:
        raise ValueError(f"A matrix, or a batch of them, is needed, but the shape is {x.shape}.")
    else:
        order = [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
    return shapes.transpose(x, order, conjugate, name)


def adjoint(matrix: Any, name: str | None = None) -> Tensor:
    """The conjugate transpose of each matrix."""
    return matrix_transpose(matrix, name, conjugate=True)
