"""Changes of dtype, and the parts of complex numbers."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from headrace.core import dispatch, dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.dtypes import BOOL, COMPLEX, HALVES, INDEX, INEXACT, NUMERIC, DType, as_dtype
from headrace.core.errors import Invalid
from headrace.core.op import REQUIRED, Call, Op, Weight
from headrace.core.shape import Shape
from headrace.core.static import partial_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import arithmetic, comparison, creation, machine_code
from headrace.ops.elementwise import Cotangents, Kernel, elementwise_op, same_shape, widened

_CASTABLE = NUMERIC | BOOL | dtypes.FLOAT8
_PARTS = frozenset({dtypes.float32, dtypes.float64})


def _part_op(signature: str, kernel: Kernel) -> Op:
    attrs = {"Tout": dtypes.float32}
    return elementwise_op(signature, lambda x, Tout: kernel(x), attrs=attrs, T=COMPLEX, Tout=_PARTS)


Cast = Op(
    "Cast(x: SrcT) -> y: DstT",
    attrs={"DstT": REQUIRED, "Truncate": False},
    kernel_validates=True,
    SrcT=_CASTABLE,
    DstT=_CASTABLE,
)
Bitcast = Op(
    "Bitcast(input: T) -> output: type",
    attrs={"type": REQUIRED},
    differentiable=False,
    T=NUMERIC,
    type=NUMERIC,
)
Real = _part_op("Real(input: T) -> output: Tout", np.real)
Imag = _part_op("Imag(input: T) -> output: Tout", np.imag)
Angle = _part_op("Angle(input: T) -> output: Tout", np.angle)
ComplexAbs = _part_op("ComplexAbs(x: T) -> y: Tout", np.abs)
Conj = elementwise_op("Conj(input: T) -> output: T", np.conjugate, T=COMPLEX)
Complex = elementwise_op(
    "Complex(real: T, imag: T) -> out: Tout", attrs={"Tout": dtypes.complex64}, T=_PARTS, Tout=COMPLEX
)

_NO_TRUNCATION = "headrace rounds when it narrows a float, and has no `Truncate=True`. Leave it out."


@Cast.shape
def _cast_shape(x: Tensor, DstT: DType, Truncate: bool) -> Shape:
    if Truncate:
        raise Invalid(_NO_TRUNCATION)
    return same_shape(x)


def _saturated(x: Array, dtype: DType) -> Array:
    """Floats as integers: the nearest limit where they do not fit, and 0 for NaN."""
    x = widened(x)
    if dtype in INDEX:  # these take one instruction, which itself flags what does not fit
        with contextlib.suppress(FloatingPointError), np.errstate(invalid="raise"):
            return x.astype(dtype.numpy)
    low, beyond = float(dtype.min), float(dtype.max + 1)  # both are exact, as the maximum is not
    result = x.astype(dtype.numpy)
    if x.size and not (low <= x.min() and x.max() < beyond):
        result[x < low] = dtype.min
        result[x >= beyond] = dtype.max
        result[np.isnan(x)] = 0
    return result


def _is_slow_in_numpy(source: DType, target: DType) -> bool:
    """Other casts take less time than making a plan for a new shape."""
    return source is not target and (source in HALVES or target in HALVES)


@Cast.kernel
def _cast_kernel(x: Array, DstT: DType, Truncate: bool) -> Array:
    if Truncate:
        raise Invalid(_NO_TRUNCATION)
    if x.size >= Weight.LIGHT and _is_slow_in_numpy(as_dtype(x.dtype), DstT):
        result = machine_code.compiled(Cast, x, DstT=DstT, Truncate=False)
        if result is not None:
            return result
    if x.dtype.kind == "c" and not DstT.is_complex:
        x = x.real
    if DstT.is_integer and x.dtype.kind not in "iub":
        return _saturated(x, DstT)
    return (widened(x) if DstT in HALVES or DstT.is_complex else x).astype(DstT.numpy, copy=False)


@Cast.known
def _cast_known(x: Tensor, DstT: DType, Truncate: bool) -> Array | None:
    return partial_value(x) if x.dtype in INDEX and DstT in INDEX else None


@Cast.gradient
def _cast_gradient(call: Call, grad: Tensor) -> Cotangents:
    dtype = call.inputs[0].dtype
    return [cast(grad, dtype) if dtype in INEXACT and grad.dtype in INEXACT else None]


_cast_gradient.accepts_slices = True  # type: ignore[attr-defined]


@Bitcast.shape
def _bitcast_shape(input: Tensor, type: DType) -> Shape:
    shape, size = input._shape, input.dtype.size
    if shape is None or size == type.size:
        return shape
    if size > type.size:
        return (*shape, size // type.size)
    if not shape or shape[-1] not in (None, type.size // size):
        raise Invalid(
            f"one {type.name} is made of {type.size // size} of {input.dtype.name}, so the last axis must "
            f"have that size, but the shape is {input.shape}."
        )
    return shape[:-1]


@Bitcast.kernel
def _bitcast_kernel(input: Array, type: DType) -> Array:
    if input.itemsize == type.size:
        return input.view(type.numpy)
    if input.itemsize > type.size:
        return np.ascontiguousarray(input[..., None]).view(type.numpy)
    return np.ascontiguousarray(input).view(type.numpy)[..., 0]


@Complex.kernel
def _complex_kernel(real: Array, imag: Array, Tout: DType) -> Array:
    # Adding `1j * imag` would turn an infinite part into NaN.
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), Tout.numpy)
    result.real, result.imag = real, imag
    return result


@ComplexAbs.gradient
def _complex_abs_gradient(call: Call, grad: Tensor) -> Cotangents:
    return [arithmetic.DivNoNan(complex(grad, 0.0) * call.inputs[0], complex(call.outputs[0], 0.0))]


def cast(x: Any, dtype: Any, name: str | None = None) -> Any:
    """`x` in another dtype. Floats become integers by truncation, and saturate; `IndexedSlices` stay so.

    >>> tf.cast([1.9, -1.9], tf.int32).numpy()
    array([ 1, -1], dtype=int32)
    """
    dtype = as_dtype(dtype)
    if not isinstance(x, Tensor):
        return arithmetic.map_values(lambda values: cast(values, dtype, name), x)
    if x.dtype is dtype:
        return x
    if x.dtype not in _CASTABLE or dtype not in _CASTABLE:
        problem = f"{x.dtype.name} cannot be cast to {dtype.name}: only numbers and bools can."
        raise Cast.failure(errors.UnimplementedError, problem, [x])
    return Cast(x, DstT=dtype, name=name)


def widen(x: Tensor) -> Tensor:
    """`x` in float32 if it is in half precision, else as it is."""
    return Cast(x, DstT=dtypes.float32) if x.dtype in HALVES else x


def _nearest_within(limit: Any, dtype: DType) -> Any:
    """The value of `dtype` closest to `limit` that is no further from zero."""
    value = np.array(limit, np.float64 if dtype.is_floating else None).astype(dtype.numpy)
    if dtype.is_floating and abs(float(value)) > abs(limit):
        return np.nextafter(value, np.zeros_like(value))
    return value


@dispatch.elementwise()
def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Tensor:
    """`cast`, after holding `value` within the range of `dtype`."""
    value, dtype = convert_to_tensor(value), as_dtype(dtype)
    if value.dtype.is_complex and dtype.is_complex:
        parts = [saturate_cast(part(value), dtype.real_dtype) for part in (real, imag)]
        return complex(parts[0], parts[1], name)
    value = real(value)
    source, target = value.dtype, dtype.real_dtype
    as_number = float if target.is_floating else int
    low, high = as_number(target.min), as_number(target.max)
    lowest, highest = map(float if source.is_floating else int, (source.min, source.max))
    if source.is_floating or lowest < low:
        value = arithmetic.Maximum(value, _nearest_within(max(low, lowest), source))
    if source.is_floating or highest > high:
        value = arithmetic.Minimum(value, _nearest_within(min(high, highest), source))
    return cast(value, dtype, name)


@dispatch.elementwise()
def bitcast(input: Any, type: Any, name: str | None = None) -> Tensor:
    """The same bytes as another dtype. A narrower one adds a last axis, and a wider one uses it up."""
    return Bitcast(input, type=as_dtype(type), name=name)


@dispatch.elementwise("real", "imag")
def complex(real: Any, imag: Any, name: str | None = None) -> Tensor:
    """The complex numbers with these parts."""
    real, imag = arithmetic.operands(real, imag)
    if real.dtype not in _PARTS or imag.dtype is not real.dtype:
        raise TypeError(
            f"The parts of a complex number must both be float32 or both float64, not {real.dtype.name} "
            f"and {imag.dtype.name}. Convert them with tf.cast."
        )
    dtype = dtypes.complex64 if real.dtype is dtypes.float32 else dtypes.complex128
    return Complex(real, imag, Tout=dtype, name=name)


@dispatch.elementwise()
def real(input: Any, name: str | None = None) -> Tensor:
    """The real part."""
    x = convert_to_tensor(input)
    return Real(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else x


@dispatch.elementwise()
def imag(input: Any, name: str | None = None) -> Tensor:
    """The imaginary part, which is zero for real dtypes."""
    x = convert_to_tensor(input)
    return Imag(x, Tout=x.dtype.real_dtype, name=name) if x.dtype.is_complex else creation.zeros_like(x)


@dispatch.elementwise()
def angle(input: Any, name: str | None = None) -> Tensor:
    """The angle from the positive real axis, in radians."""
    x = convert_to_tensor(input)
    if x.dtype.is_complex:
        return Angle(x, Tout=x.dtype.real_dtype, name=name)
    return comparison.SelectV2(x < 0, np.pi, creation.zeros_like(x), name=name)


@dispatch.elementwise()
def conj(x: Any, name: str | None = None) -> Tensor:
    """The complex conjugate. Real numbers are their own."""
    x = convert_to_tensor(x)
    if not x.dtype.is_numeric:
        raise TypeError(f"Only numbers have a conjugate, and this tensor is {x.dtype.name}.")
    return Conj(x, name=name) if x.dtype.is_complex else x


Real.gradient(lambda call, grad: [complex(grad, 0.0)])
Imag.gradient(lambda call, grad: [complex(0.0, grad)])
Conj.gradient(lambda call, grad: [Conj(grad)])
Angle.gradient(lambda call, grad: [complex(0.0, grad) / Conj(call.inputs[0])])
Complex.gradient(lambda call, grad: arithmetic.both_cotangents(call, lambda: real(grad), lambda: imag(grad)))
