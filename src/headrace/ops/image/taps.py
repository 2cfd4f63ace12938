"""Resampling along one axis, as a table of which inputs each output reads and how it weighs them.

Positions are worked out in float32, because which pixel a tie falls on depends on their rounding.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace.core.tensor import Array

_CUBIC_STEPS = 1024  # bicubic positions snap to this fraction of a pixel
_remembered = functools.lru_cache(maxsize=256)


class Taps(NamedTuple):
    indices: Array  # [taps, outputs]
    weights: Array  # likewise
    # Two taps whose weights sum to one. As a + (b - a) * w, they leave a flat area exactly as it is.
    blends: bool = False


def _step(inputs: int, outputs: int, align_corners: bool) -> np.float32:
    ends = int(align_corners and outputs > 1)
    return np.float32(inputs - ends) / np.float32(outputs - ends)


def _positions(inputs: int, outputs: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    centre = 0.5 * half_pixel_centers
    return (np.arange(outputs, dtype=np.float32) + centre) * _step(inputs, outputs, align_corners) - centre


def _table(indices: Array, weights: Array, inputs: int, blends: bool = False) -> Taps:
    return Taps(indices.clip(0, inputs - 1).astype(np.int32), weights.astype(np.float32), blends)


def _normalized(weights: Array) -> Array:
    total = weights.sum(0)
    return weights / np.where(total == 0, 1, total)


@_remembered
def nearest(inputs: int, outputs: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    """The one closest input."""
    centres = np.arange(outputs, dtype=np.float32) + 0.5 * half_pixel_centers
    positions = (centres * _step(inputs, outputs, align_corners)).astype(np.float64)
    return _table(np.floor(positions + 0.5 * align_corners)[None], np.ones((1, outputs)), inputs)


@_remembered
def linear(inputs: int, outputs: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    """The inputs on either side."""
    positions = _positions(inputs, outputs, align_corners, half_pixel_centers)
    below = np.floor(positions)
    share = positions - below
    return _table(np.stack([below, np.ceil(positions)]), np.stack([1 - share, share]), inputs, blends=True)


def _keys(x: Array, a: float = -0.5) -> Array:
    """Keys's cubic convolution kernel."""
    return np.select([x <= 1, x < 2], [((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a])


@_remembered
def cubic(inputs: int, outputs: int, align_corners: bool, half_pixel_centers: bool) -> Taps:
    """Two inputs on either side. With half-pixel centres, those past an edge are left out, not repeated."""
    positions = _positions(inputs, outputs, align_corners, half_pixel_centers)
    below, offsets = np.floor(positions), np.arange(-1, 3)[:, None]
    distances = abs(np.rint((positions - below) * _CUBIC_STEPS) / _CUBIC_STEPS - offsets)
    indices = below + offsets
    if not half_pixel_centers:
        return _table(indices, _keys(distances, -0.75), inputs)
    return _table(indices, _normalized(_keys(distances) * (indices >= 0) * (indices < inputs)), inputs)


@_remembered
def area(inputs: int, outputs: int, align_corners: bool) -> Taps:
    """The inputs that an output covers, by how much of each it covers."""
    step = _step(inputs, outputs, align_corners)
    if step == 0:
        return nearest(inputs, outputs, align_corners, False)
    edges = np.arange(outputs + 1, dtype=np.float32) * step
    first, last = np.floor(edges[:-1]), np.ceil(edges[1:]) - 1
    indices = first + np.arange((last - first).max() + 1)[:, None]
    covered = np.minimum(indices + 1, edges[1:]) - np.maximum(indices, edges[:-1])
    return _table(np.minimum(indices, last), covered.clip(0) / step, inputs)


def _lanczos(radius: int) -> tuple[float, Callable[[Array], Array]]:
    return radius, lambda x: np.sinc(x) * np.sinc(x / radius) * (x <= radius)


def _mitchell(x: Array) -> Array:
    near, far = (7 / 6 * x - 2) * x * x + 8 / 9, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return np.select([x < 1, x < 2], [near, far])


# Each filter's radius, and its weight at a distance.
FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: np.heaviside(0.5 - x, 0.5)),
    "triangle": (1, lambda x: (1 - x).clip(0)),
    "keyscubic": (2, _keys),
    "mitchellcubic": (2, _mitchell),
}


@_remembered
def filtered(
    inputs: int, outputs: int, scale: float, shift: float, kernel_type: str, antialias: bool
) -> Taps:
    """The inputs under a filter, which antialiasing widens by as much as the image shrinks."""
    radius, weigh = FILTERS[kernel_type.lower()]
    step = 1 / np.float32(scale)
    width = max(step, np.float32(1)) if antialias else np.float32(1)
    centres = (np.arange(outputs, dtype=np.float32) + 0.5) * step - step * shift
    first = np.ceil(centres - radius * width - 0.5).clip(0, inputs - 1)
    last = np.floor(centres + radius * width - 0.5).clip(0, inputs - 1)
    indices = first + np.arange(int((last - first).max()) + 1, dtype=np.float32)[:, None]
    counts = (indices <= last) & (centres >= 0) & (centres <= inputs)
    weights = weigh(abs((indices + 0.5 - centres) * (1 / width)).astype(np.float64)) * counts
    return _table(np.minimum(indices, last), _normalized(weights), inputs)


@_remembered
def adjoint(make: Callable[..., Taps], inputs: int, *rest: Any, **attrs: Any) -> Taps:
    """For each input of the table that `make` gives, the outputs that read it."""
    taps = make(inputs, *rest, **attrs)
    outputs, tap = np.nonzero(taps.weights.T)
    order = np.argsort(taps.indices[tap, outputs], kind="stable")
    outputs, tap = outputs[order], tap[order]
    sources = taps.indices[tap, outputs]
    slots = np.arange(len(sources)) - np.searchsorted(sources, sources)
    indices = np.zeros((slots.max(initial=0) + 1, inputs), np.int32)
    weights = np.zeros(indices.shape, np.float32)
    indices[:, sources] = outputs  # spare slots repeat a real reader, so that a NaN spreads no further
    indices[slots, sources], weights[slots, sources] = outputs, taps.weights[tap, outputs]
    return Taps(indices, weights)
