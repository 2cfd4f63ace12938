"""The checks of shapes and arguments that image ops share."""

from __future__ import annotations

from typing import Any

from headrace.core import dtypes
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Invalid
from headrace.core.shape import compatible
from headrace.core.static import static_value
from headrace.core.tensor import Tensor
from headrace.ops import assertions, extents, shapes

PIXELS = dtypes.FLOATS | dtypes.SIGNED | {dtypes.uint8, dtypes.uint16}


def fitted(tensor: Tensor, name: str, *wanted: int | str) -> tuple[Any, ...]:
    """For shape rules: the sizes of `tensor`, which must fit `wanted`. A string there stands for any size."""
    pattern = tuple(None if isinstance(size, str) else size for size in wanted)
    if not compatible(tensor._shape, pattern):
        raise Invalid(f"`{name}` must have shape [{', '.join(map(str, wanted))}], not {tensor.shape}.")
    return pattern if tensor._shape is None else tensor._shape


def batch_sizes(images: Tensor, name: str = "images") -> tuple[Any, ...]:
    """For shape rules: the four sizes of a batch of images."""
    return fitted(images, name, "batch", "height", "width", "channels")


def target_sizes(size: Tensor, name: str = "size") -> tuple[Any, ...]:
    """For shape rules: the height and width that `size` asks for."""
    fitted(size, name, 2)
    known = extents.known_vector(size, name) or (None, None)
    if any(each is not None and each <= 0 for each in known):
        raise Invalid(f"`{name}` must be positive, but is {list(known)}.")
    return known


def as_images(value: Any) -> Tensor:
    """`value` as a tensor whose last axes are height, width and channels."""
    images = convert_to_tensor(value)
    if images._shape is not None and len(images._shape) < 3:
        raise ValueError(
            f"An image needs the axes [height, width, channels], but has shape {images.shape}. "
            "Give a grey image its channel with image[..., tf.newaxis]."
        )
    return images


def image_or_batch(value: Any) -> Tensor:
    """`value` as a tensor of rank 3 or 4. One of unknown rank is taken to be a single image."""
    images = as_images(value)
    if images._shape is None:
        return shapes.ensure_shape(images, [None] * 3)
    if len(images._shape) > 4:
        raise ValueError(f"Expected an image or a batch of them, of rank 3 or 4, not shape {images.shape}.")
    return images


def height_and_width(images: Tensor) -> tuple[Any, Any]:
    """Ints where they are static, else scalar tensors."""
    return shapes.extent(images, -3), shapes.extent(images, -2)


def as_extent(value: Any) -> Any:
    """A size or offset as an int if it is static, else as an int32 tensor."""
    if type(value) is int:
        return value
    tensor = convert_to_tensor(value)
    if not tensor.dtype.is_integer:
        raise TypeError(f"Sizes and offsets must be integers, not {value!r}. Round them first.")
    known = static_value(tensor)
    return extents.as_index(tensor, dtypes.int32) if known is None else known.item()


def require(holds: Any, problem: str, *values: Any) -> None:
    """Raise ValueError if `holds` is False; if it is a tensor, check it as the graph runs."""
    if isinstance(holds, Tensor):
        assertions.assert_true(holds, [problem, *values])
    elif not holds:
        raise ValueError(f"{problem} Got {', '.join(map(str, values))}.")
