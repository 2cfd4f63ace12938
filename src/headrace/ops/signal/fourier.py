"""Fast Fourier transforms over the last one, two or three axes, and over any axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from headrace.core.context import context
from headrace.core.convert import convert_to_tensor
from headrace.core.cores import thread_count
from headrace.core.dtypes import COMPLEX, DType, complex64, complex128, float32, float64, int32
from headrace.core.errors import Invalid, InvalidArgumentError
from headrace.core.op import OPS, Call, Op
from headrace.core.shape import Shape
from headrace.core.static import get_static_value, require_rank
from headrace.core.tensor import Array, Tensor
from headrace.ops import casts, comparison, creation, extents, gather, joining, shapes
from headrace.ops.extents import Extent
from headrace.ops.signal import axes as trailing

_SUFFIXES = {1: "", 2: "2D", 3: "3D"}
_ELEMENTS_FOR_A_THREAD = 1 << 15
_REALS = frozenset({float32, float64})


@functools.cache
def _library() -> Any:
    import scipy.fft

    return scipy.fft


def _run(kind: str, x: Array, sizes: Sequence[int]) -> Array:
    """SciPy's transform `kind` of the last axes, with `sizes` points along them."""
    if 0 in sizes or not x.size:
        shape = _spectrum_sizes(sizes) if kind == "rfft" else sizes
        return creation.zeros_array([*x.shape[: -len(sizes)], *shape], x.real.dtype)
    workers = min(x.size // _ELEMENTS_FOR_A_THREAD, thread_count()) or 1
    if len(sizes) == 1:
        return getattr(_library(), kind)(x, sizes[0], workers=workers)
    return getattr(_library(), f"{kind}n")(x, sizes, range(-len(sizes), 0), workers=workers)


def _spectrum_sizes(lengths: Sequence[Any]) -> list[Any]:
    """A real signal's spectrum keeps just over half of its last axis."""
    last = lengths[-1]
    is_settled = last is None or (isinstance(last, int) and last == 0)
    return [*lengths[:-1], last if is_settled else last // 2 + 1]


def _last_extents(x: Tensor, rank: int) -> list[Extent]:
    return [shapes.extent(x, axis) for axis in range(-rank, 0)]


def _require_axes(x: Tensor, rank: int) -> None:
    if x._shape is not None and len(x._shape) < rank:
        raise Invalid(f"the input needs at least {rank} axes, but has shape {x.shape}.")


def _points(sizes: Sequence[Extent], dtype: DType) -> Tensor:
    return casts.cast(extents.product(sizes), dtype)


def _complex_transform(kind: str, rank: int) -> Op:
    name = kind.upper() + _SUFFIXES[rank]
    op = Op(f"{name}(input: Tcomplex) -> output: Tcomplex", Tcomplex=COMPLEX)
    op.kernel(lambda x: _run(kind, x, x.shape[-rank:]))

    @op.shape
    def shape(x: Tensor) -> Shape:
        _require_axes(x, rank)
        return x._shape

    @op.gradient
    def gradient(call: Call, grad: Tensor) -> list[Tensor]:
        points = _points(_last_extents(grad, rank), grad.dtype)
        return [OPS[f"I{name}"](grad) * points if kind == "fft" else OPS[name[1:]](grad) / points]

    return op


def _real_transform(kind: str, rank: int) -> Op:
    given, made = ("Treal", "Tcomplex") if kind == "rfft" else ("Tcomplex", "Treal")
    op = Op(
        f"{kind.upper()}{_SUFFIXES[rank]}(input: {given}, fft_length: int32) -> output: {made}",
        attrs={made: complex64 if kind == "rfft" else float32},
        Treal=_REALS,
        Tcomplex=COMPLEX,
    )
    op.kernel(lambda x, lengths, **types: _run(kind, x, lengths.tolist()))

    @op.shape
    def shape(x: Tensor, fft_length: Tensor, **types: DType) -> Shape:
        _require_axes(x, rank)
        lengths = extents.known_vector(fft_length, "fft_length")
        lengths = (None,) * rank if lengths is None else lengths
        if len(lengths) != rank:
            raise Invalid(f"`fft_length` must hold {rank} lengths, not {len(lengths)}.")
        extents.check_sizes(lengths, "fft_length")
        if kind == "rfft" and any(n == 0 and size for n, size in zip(lengths, (x._shape or ())[-rank:])):
            raise Invalid(f"`fft_length` {list(lengths)} would drop the whole signal. Use positive lengths.")
        sizes = _spectrum_sizes(lengths) if kind == "rfft" else lengths
        return None if x._shape is None else (*x._shape[:-rank], *sizes)

    @op.gradient
    def gradient(call: Call, grad: Tensor) -> list[Tensor | None]:
        x, lengths = call.inputs[0], _lengths(call.inputs[1], rank)
        cotangent = (_rfft_adjoint if kind == "rfft" else _irfft_adjoint)(grad, lengths)
        return [casts.cast(trailing.fit_trailing(cotangent, _last_extents(x, rank)), x.dtype), None]

    return op


FFT, FFT2D, FFT3D = (_complex_transform("fft", rank) for rank in _SUFFIXES)
IFFT, IFFT2D, IFFT3D = (_complex_transform("ifft", rank) for rank in _SUFFIXES)
_RFFTS = {rank: _real_transform("rfft", rank) for rank in _SUFFIXES}
_IRFFTS = {rank: _real_transform("irfft", rank) for rank in _SUFFIXES}


def _bin_counts(length: Extent, dtype: DType) -> Tensor:
    """How often each bin of a half spectrum occurs in the whole one."""
    bins = creation.range(length // 2 + 1)
    is_single = comparison.equal(bins, 0) | comparison.equal(2 * bins, length)
    return casts.cast(comparison.SelectV2(is_single, 1.0, 2.0), dtype)


def _rfft_adjoint(grad: Tensor, lengths: list[Extent]) -> Tensor:
    scaled = grad * (_points(lengths, grad.dtype) / _bin_counts(lengths[-1], grad.dtype))
    return _irfft(scaled, lengths, len(lengths))


def _irfft_adjoint(grad: Tensor, lengths: list[Extent]) -> Tensor:
    spectrum = _rfft(grad, lengths, len(lengths))
    return spectrum * (_bin_counts(lengths[-1], spectrum.dtype) / _points(lengths, spectrum.dtype))


def _lengths(fft_length: Any, rank: int) -> list[Extent]:
    if isinstance(fft_length, list | tuple) and len(fft_length) == rank:
        return [trailing.as_extent(length, "fft_length") for length in fft_length]
    vector = convert_to_tensor(fft_length, int32)
    if not vector.shape.is_compatible_with([rank]):
        problem = f"`fft_length` must be a list of {rank} lengths, but has shape {vector.shape}."
        raise ValueError(problem) if context.graph is not None else InvalidArgumentError(None, None, problem)
    return extents.elements(vector if vector._shape == (rank,) else shapes.ensure_shape(vector, [rank]))


def _padded(x: Tensor, sizes: Sequence[Extent]) -> Tensor:
    """TensorFlow's own op cuts a long input, but needs a short one padded in the graph."""
    for axis, size in enumerate(sizes, -len(sizes)):
        x = trailing.pad_axis(x, axis, 0, trailing.at_least_zero(size - shapes.extent(x, axis)))
    return x


def _signal(value: Any, allowed: frozenset[DType], hint: DType, rank: int) -> Tensor:
    x = convert_to_tensor(value, dtype_hint=None if hasattr(value, "dtype") else hint)
    if x.dtype not in allowed:
        names = " or ".join(sorted(dtype.name for dtype in allowed))
        raise ValueError(f"This transform takes {names}, not {x.dtype.name}. Use tf.cast(x, tf.{hint.name}).")
    if x._shape is not None and len(x._shape) < rank:
        raise ValueError(f"This transform needs at least {rank} axes, but the shape is {x.shape}.")
    return x


def _rfft(value: Any, fft_length: Any, rank: int, name: str | None = None) -> Tensor:
    x = _signal(value, _REALS, float32, rank)
    lengths = _last_extents(x, rank) if fft_length is None else _lengths(fft_length, rank)
    dtype = complex128 if x.dtype is float64 else complex64
    x = x if fft_length is None else _padded(x, lengths)
    return _RFFTS[rank](x, extents.index_tensor(lengths), Tcomplex=dtype, name=name)


def _irfft(value: Any, fft_length: Any, rank: int, name: str | None = None) -> Tensor:
    x = _signal(value, COMPLEX, complex64, rank)
    if fft_length is None:
        lengths = _last_extents(x, rank)
        lengths[-1] = trailing.at_least_zero(2 * (lengths[-1] - 1))
    else:
        lengths = _lengths(fft_length, rank)
        x = _padded(x, _spectrum_sizes(lengths))
    return _IRFFTS[rank](x, extents.index_tensor(lengths), Treal=x.dtype.real_dtype, name=name)


def _complex(value: Any) -> Tensor:
    return convert_to_tensor(value, dtype_hint=None if hasattr(value, "dtype") else complex64)


def fft(input: Any, name: str | None = None) -> Tensor:
    """The discrete Fourier transform over the last axis of a complex tensor."""
    return FFT(_complex(input), name=name)


def ifft(input: Any, name: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return IFFT(_complex(input), name=name)


def rfft(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """The non-negative half of `fft` of a real tensor, first cut or padded to `fft_length`."""
    return _rfft(input_tensor, fft_length, 1, name)


def irfft(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """The inverse of `rfft`. An odd length must be given in `fft_length`."""
    return _irfft(input_tensor, fft_length, 1, name)


def fft2d(input: Any, name: str | None = None) -> Tensor:
    """The discrete Fourier transform over the last two axes of a complex tensor."""
    return FFT2D(_complex(input), name=name)


def ifft2d(input: Any, name: str | None = None) -> Tensor:
    """The inverse of `fft2d`."""
    return IFFT2D(_complex(input), name=name)


def rfft2d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """The non-negative half of `fft2d` of a real tensor, first cut or padded to `fft_length`."""
    return _rfft(input_tensor, fft_length, 2, name)


def irfft2d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """The inverse of `rfft2d`. An odd length must be given in `fft_length`."""
    return _irfft(input_tensor, fft_length, 2, name)


def fft3d(input: Any, name: str | None = None) -> Tensor:
    """The discrete Fourier transform over the last three axes of a complex tensor."""
    return FFT3D(_complex(input), name=name)


def ifft3d(input: Any, name: str | None = None) -> Tensor:
    """The inverse of `fft3d`."""
    return IFFT3D(_complex(input), name=name)


def rfft3d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """The non-negative half of `fft3d` of a real tensor, first cut or padded to `fft_length`."""
    return _rfft(input_tensor, fft_length, 3, name)


def irfft3d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """The inverse of `rfft3d`. An odd length must be given in `fft_length`."""
    return _irfft(input_tensor, fft_length, 3, name)


def _static_axes(x: Tensor, axes: Any) -> list[int]:
    rank = require_rank(x)
    known = get_static_value(convert_to_tensor(list(range(rank)) if axes is None else axes, int32))
    if known is None:
        raise ValueError("`axes` must be known while tracing. Pass Python integers.")
    chosen = known.reshape(-1).tolist()
    if not all(-rank <= axis < rank for axis in chosen):
        raise ValueError(f"`axes` {chosen} is out of range for shape {x.shape}.")
    return [axis % rank for axis in chosen]


def _along(x: Tensor, axis: int, kind: str, length: Extent | None, norm: str | None) -> Tensor:
    """One axis's share of a transform over many."""
    order = list(range(require_rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    x = shapes.transpose(x, order)
    if kind in ("rfft", "irfft"):
        result = (rfft if kind == "rfft" else irfft)(x, None if length is None else [length])
    else:
        result = (fft if kind == "fft" else ifft)(x if length is None else trailing.fit_trailing(x, [length]))
    if norm in ("forward", "ortho"):
        length = shapes.extent(x if kind == "rfft" else result, -1) if length is None else length
        scale = casts.cast(length, result.dtype.real_dtype) ** (1.0 if norm == "forward" else 0.5)
        result *= casts.cast(scale if kind.startswith("i") else 1.0 / scale, result.dtype)
    return shapes.transpose(result, order)


def _over_axes(
    kind: str, x: Tensor, fft_length: Any, axes: Any, norm: str | None, name: str | None
) -> Tensor:
    if norm not in (None, "backward", "forward", "ortho"):
        raise ValueError(f"`norm` is None, 'backward', 'forward' or 'ortho', not {norm!r}.")
    if axes is None and fft_length is not None:
        axes = list(range(-len(fft_length), 0))
    chosen = _static_axes(x, axes)
    lengths = [None] * len(chosen) if fft_length is None else _lengths(fft_length, len(chosen))
    steps = [(axis, kind.replace("r", ""), length) for axis, length in zip(chosen, lengths, strict=True)]
    steps[-1] = chosen[-1], kind, lengths[-1]
    if kind == "rfft":
        steps.reverse()  # the real axis goes first, and comes back last
    for axis, step, length in steps:
        x = _along(x, axis, step, length, norm)
    return shapes.identity(x, name)


def fftnd(
    input_tensor: Any,
    fft_length: Any = None,
    axes: Any = None,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The Fourier transform over `axes` (by default all), scaled as by NumPy's `norm`."""
    return _over_axes("fft", _complex(input_tensor), fft_length, axes, norm, name)


def ifftnd(
    input_tensor: Any,
    fft_length: Any = None,
    axes: Any = None,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The inverse of `fftnd`."""
    return _over_axes("ifft", _complex(input_tensor), fft_length, axes, norm, name)


def rfftnd(
    input_tensor: Any,
    fft_length: Any = None,
    axes: Any = None,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`fftnd` of a real tensor, keeping the non-negative half of the last of `axes`."""
    return _over_axes("rfft", convert_to_tensor(input_tensor), fft_length, axes, norm, name)


def irfftnd(
    input_tensor: Any,
    fft_length: Any = None,
    axes: Any = None,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The inverse of `rfftnd`."""
    return _over_axes("irfft", _complex(input_tensor), fft_length, axes, norm, name)


def _roll_halves(value: Any, axes: Any, direction: int, name: str | None) -> Tensor:
    x = convert_to_tensor(value)
    axes = creation.range(shapes.rank(x)) if axes is None else shapes.reshape(axes, [-1])
    halves = gather.gather(shapes.shape_of(x), axes % shapes.rank(x)) // 2
    return joining.roll(x, direction * halves, axes, name)


def fftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """Moves frequency zero to the middle of `axes` (by default all)."""
    return _roll_halves(x, axes, 1, name)


def ifftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _roll_halves(x, axes, -1, name)
