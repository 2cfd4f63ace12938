"""The ops that decode and encode image files. A decoder goes by a file's contents, whatever its own name."""

from __future__ import annotations

from typing import Any

import numpy as np

from headrace.core import dtypes, errors
from headrace.core.convert import convert_to_tensor
from headrace.core.errors import Invalid
from headrace.core.op import Op
from headrace.core.shape import Shape
from headrace.core.static import static_value
from headrace.core.tensor import Array, Tensor
from headrace.ops import extents
from headrace.ops.image import colour, layout
from headrace.ops.image.formats import jpeg, others, png

_DEPTHS = frozenset({dtypes.uint8, dtypes.uint16})
_TYPED = {"channels": 0, "dtype": dtypes.uint8}
_JPEG_OPTIONS = {
    "channels": 0,
    "ratio": 1,
    "fancy_upscaling": True,
    "try_recover_truncated": False,
    "acceptable_fraction": 1.0,
    "dct_method": "",
}


def _codec(signature: str, attrs: dict[str, Any], **allowed: Any) -> Op:
    return Op(signature, attrs=attrs, differentiable=False, **allowed)


DecodeJpeg = _codec("DecodeJpeg(contents: string) -> image: uint8", _JPEG_OPTIONS)
DecodeAndCropJpeg = _codec(
    "DecodeAndCropJpeg(contents: string, crop_window: int32) -> image: uint8", _JPEG_OPTIONS
)
DecodePng = _codec("DecodePng(contents: string) -> image: dtype", _TYPED, dtype=_DEPTHS)
DecodeGif = _codec("DecodeGif(contents: string) -> image: uint8", {})
DecodeBmp = _codec("DecodeBmp(contents: string) -> image: uint8", {"channels": 0})
DecodeWebP = _codec("DecodeWebP(contents: string) -> image: dtype", _TYPED, dtype=frozenset({dtypes.uint8}))
DecodeImage = _codec(
    "DecodeImage(contents: string) -> image: dtype",
    {**_TYPED, "expand_animations": True},
    dtype=_DEPTHS | {dtypes.float32},
)
ExtractJpegShape = _codec(
    "ExtractJpegShape(contents: string) -> image_shape: output_type",
    {"output_type": dtypes.int32},
    output_type=dtypes.INDEX,
)
EncodePng = _codec("EncodePng(image: T) -> contents: string", {"compression": -1}, T=_DEPTHS)
EncodeJpegVariableQuality = _codec(
    "EncodeJpegVariableQuality(images: uint8, quality: int32) -> contents: string", {}
)
EncodeJpeg = _codec(
    "EncodeJpeg(image: uint8) -> contents: string",
    {
        "format": "",
        "quality": 95,
        "progressive": False,
        "optimize_size": False,
        "chroma_downsampling": True,
        "density_unit": "in",
        "x_density": 300,
        "y_density": 300,
        "xmp_metadata": "",
    },
)


def _decode(contents: Array, channels: int = 0, first_only: bool = False, **jpeg_options: Any) -> Array:
    """The pixels, with an axis of frames in front if the format can hold an animation."""
    data = contents.item()
    if data.startswith(jpeg.SIGNATURE):
        return jpeg.decode(data, channels, **jpeg_options)
    if data.startswith(png.SIGNATURE):
        return png.decode(data, channels)
    if data.startswith(b"GIF8"):
        return others.decode_gif(data, channels, first_only)
    if data.startswith(b"BM"):
        return others.decode_bmp(data, channels)
    if data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
        return others.decode_webp(data, channels, first_only)
    found = f"start with {data[:24]!r}" if data else "are empty"
    raise Invalid(
        f"Unknown image file format: the contents {found}. Pass the bytes of a JPEG, PNG, GIF, BMP "
        "or WebP file, such as tf.io.read_file(path) gives."
    )


def _in_dtype(pixels: Array, dtype: dtypes.DType) -> Array:
    if pixels.dtype == dtype.numpy:
        return pixels
    if dtype.is_floating:
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    return pixels >> 8 if dtype is dtypes.uint8 else pixels * np.uint16(257)


@DecodeJpeg.shape
@DecodePng.shape
@DecodeBmp.shape
def _still_shape(contents: Tensor, channels: int, ratio: int = 1, dct_method: str = "", **attrs: Any) -> Any:
    layout.fitted(contents, "contents")
    if channels not in (0, 1, 3, 4):
        problem = f"`channels` must be 0 (as in the file), 1, 3 or 4, not {channels}."
        raise Invalid(problem) if channels < 0 else extents.fails_when_run(problem)
    if ratio not in (1, 2, 4, 8):
        raise extents.fails_when_run(f"`ratio` must be 1, 2, 4 or 8, not {ratio}.")
    if dct_method not in ("", "INTEGER_FAST", "INTEGER_ACCURATE"):
        raise extents.fails_when_run(
            f"`dct_method` must be 'INTEGER_FAST' or 'INTEGER_ACCURATE', not {dct_method!r}."
        )
    return None, None, channels or None


@DecodeJpeg.kernel
@DecodePng.kernel
@DecodeBmp.kernel
def _still(contents: Array, dtype: dtypes.DType = dtypes.uint8, **options: Any) -> Array:
    pixels = _decode(contents, **options)
    if pixels.ndim == 4 and len(pixels) > 1:
        raise Invalid(f"this file has {len(pixels)} frames. Use tf.io.decode_image or tf.io.decode_gif.")
    return _in_dtype(pixels.reshape(pixels.shape[-3:]), dtype)


@DecodeGif.shape
@DecodeWebP.shape
def _frames_shape(contents: Tensor, channels: int = 3, **attrs: Any) -> Shape:
    return (None, *_still_shape(contents, channels))


@DecodeGif.kernel
@DecodeWebP.kernel
def _frames(contents: Array, channels: int = 3, dtype: dtypes.DType = dtypes.uint8) -> Array:
    pixels = _in_dtype(_decode(contents, channels), dtype)
    return pixels if pixels.ndim == 4 else pixels[None]


@DecodeImage.shape
def _any_shape(contents: Tensor, expand_animations: bool, **attrs: Any) -> Shape:
    still = _still_shape(contents, **attrs)
    return None if expand_animations else still


@DecodeImage.kernel
def _any(contents: Array, channels: int, dtype: dtypes.DType, expand_animations: bool) -> Array:
    pixels = _in_dtype(_decode(contents, channels, not expand_animations), dtype)
    return pixels if expand_animations else pixels.reshape(pixels.shape[-3:])


@DecodeAndCropJpeg.shape
def _cropped_shape(contents: Tensor, window: Tensor, **options: Any) -> Shape:
    layout.fitted(window, "crop_window", 4)
    known = static_value(window)
    size = (None, None) if known is None or known.min() < 0 else known[2:].tolist()
    return (*size, _still_shape(contents, **options)[2])


@DecodeAndCropJpeg.kernel
def _cropped(contents: Array, window: Array, **options: Any) -> Array:
    pixels, (top, left, height, width) = jpeg.decode(contents.item(), **options), window.tolist()
    part = pixels[top : top + height, left : left + width]
    if min(top, left) < 0 or not part.size or part.shape[:2] != (height, width):
        raise Invalid(f"the window [y, x, height, width] {window.tolist()} is not within {pixels.shape[:2]}.")
    return part.copy()


@ExtractJpegShape.shape
def _jpeg_shape_shape(contents: Tensor, output_type: dtypes.DType) -> Shape:
    layout.fitted(contents, "contents")
    return (3,)


@ExtractJpegShape.kernel
def _jpeg_shape(contents: Array, output_type: dtypes.DType) -> Any:
    return jpeg.read_header(contents.item())[:3]


def _check_encodable(shape: Any, depths: tuple[int, ...], longest: int) -> None:
    if any(size is not None and not 0 < size <= longest for size in shape[-3:-1]):
        raise extents.fails_when_run(
            f"the height and width must be from 1 to {longest}, but the shape is {shape}."
        )
    if shape[-1] not in (None, *depths):
        raise extents.fails_when_run(
            f"the number of channels must be one of {depths}, but the shape is {shape}."
        )


@EncodePng.shape
def _png_shape(image: Tensor, compression: int) -> Shape:
    if not -1 <= compression <= 9:
        raise extents.fails_when_run(f"`compression` must be from -1 to 9, not {compression}.")
    if image._shape is None:
        return None
    if len(image._shape) < 3:
        raise Invalid(f"an image needs the axes [height, width, channels], but has shape {image.shape}.")
    _check_encodable(image._shape, (1, 2, 3, 4), 2**31 - 1)
    return image._shape[:-3]


@EncodePng.kernel
def _png(image: Array, compression: int) -> Array:
    files = [png.encode(each, compression) for each in image.reshape(-1, *image.shape[-3:])]
    return np.array(files, object).reshape(image.shape[:-3])


@EncodeJpeg.shape
@EncodeJpegVariableQuality.shape
def _jpeg_file_shape(
    image: Tensor, quality: Any, format: str = "", density_unit: str = "in", **options: Any
) -> Shape:
    depths = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}
    if format not in depths or density_unit not in ("in", "cm"):
        raise Invalid(
            f"`format` may be {list(depths)} and `density_unit` 'in' or 'cm', "
            f"not {format!r} and {density_unit!r}."
        )
    _check_encodable(
        layout.fitted(image, "image", "height", "width", "channels"), depths[format], jpeg.LONGEST_SIDE
    )
    known = extents.known_scalar(quality, "quality") if isinstance(quality, Tensor) else quality
    if known is not None and not 0 <= known <= 100:
        raise extents.fails_when_run(f"`quality` must be from 0 to 100, not {known}.")
    return ()


@EncodeJpeg.kernel
@EncodeJpegVariableQuality.kernel
def _jpeg_file(image: Array, quality: Any, format: str = "", **options: Any) -> Array:
    return np.array(jpeg.encode(image, np.asarray(quality).item(), **options), object)


def _jpeg_attrs(channels: Any, ratio: Any, *options: Any) -> dict[str, Any]:
    return dict(zip(_JPEG_OPTIONS, (int(channels or 0), int(ratio), *options), strict=True))


def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Tensor:
    """A JPEG file's pixels as uint8 [height, width, channels], shrunk by `ratio`."""
    attrs = _jpeg_attrs(
        channels, ratio, fancy_upscaling, try_recover_truncated, acceptable_fraction, dct_method
    )
    return DecodeJpeg(contents, name=name, **attrs)


def decode_and_crop_jpeg(
    contents: Any,
    crop_window: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
) -> Tensor:
    """The window [y, x, height, width] of what `decode_jpeg` gives."""
    attrs = _jpeg_attrs(
        channels, ratio, fancy_upscaling, try_recover_truncated, acceptable_fraction, dct_method
    )
    return DecodeAndCropJpeg(contents, crop_window, name=name, **attrs)


def decode_png(
    contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None
) -> Tensor:
    """A PNG file's pixels as uint8 or uint16 [height, width, channels]."""
    return DecodePng(contents, channels=int(channels or 0), dtype=dtypes.as_dtype(dtype), name=name)


def decode_gif(contents: Any, name: str | None = None) -> Tensor:
    """A GIF file's frames as uint8 [frames, height, width, 3]."""
    return DecodeGif(contents, name=name)


def decode_bmp(contents: Any, channels: int = 0, name: str | None = None) -> Tensor:
    """A BMP file's pixels as uint8 [height, width, channels]."""
    return DecodeBmp(contents, channels=int(channels or 0), name=name)


def decode_webp(
    contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None
) -> Tensor:
    """A WebP file's frames as uint8 [frames, height, width, channels]."""
    return DecodeWebP(contents, channels=int(channels or 0), dtype=dtypes.as_dtype(dtype), name=name)


def decode_jxl(
    contents: Any, channels: int = 0, dtype: Any = dtypes.uint8, name: str | None = None
) -> Tensor:
    """Not available: raises UnimplementedError."""
    raise errors.UnimplementedError(None, None, "headrace cannot decode JPEG XL. Convert the files to PNG.")


def decode_image(
    contents: Any,
    channels: int | None = None,
    dtype: Any = dtypes.uint8,
    name: str | None = None,
    expand_animations: bool = True,
) -> Tensor:
    """A JPEG, PNG, GIF, BMP or WebP file's pixels, rescaled to `dtype`.

    GIF and WebP get an axis of frames, so the rank is unknown while tracing, unless `expand_animations`
    is false. Then they give their first frame.
    """
    dtype = dtypes.as_dtype(dtype)
    decoded = dtype if dtype in DecodeImage.signature.allowed["dtype"] else dtypes.uint16
    attrs = {"channels": int(channels or 0), "dtype": decoded, "expand_animations": bool(expand_animations)}
    return colour.convert_image_dtype(DecodeImage(contents, name=name, **attrs), dtype)


def extract_jpeg_shape(contents: Any, output_type: Any = dtypes.int32, name: str | None = None) -> Tensor:
    """[height, width, channels], from a JPEG file's header alone."""
    return ExtractJpegShape(contents, output_type=dtypes.as_dtype(output_type), name=name)


def encode_png(image: Any, compression: int = -1, name: str | None = None) -> Tensor:
    """A PNG file for each uint8 or uint16 [height, width, 1 to 4] image."""
    return EncodePng(layout.as_images(image), compression=int(compression), name=name)


def encode_jpeg(
    image: Any,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
    name: str | None = None,
) -> Tensor:
    """A JPEG file of a uint8 [height, width, 1 or 3] image."""
    return EncodeJpeg(
        image,
        format=format,
        quality=int(quality),
        progressive=progressive,
        optimize_size=optimize_size,
        chroma_downsampling=chroma_downsampling,
        density_unit=density_unit,
        x_density=int(x_density),
        y_density=int(y_density),
        xmp_metadata=xmp_metadata,
        name=name,
    )


def adjust_jpeg_quality(
    image: Any, jpeg_quality: Any, dct_method: str = "", name: str | None = None
) -> Tensor:
    """One image, as it looks after being saved as a JPEG file of that quality."""
    image = convert_to_tensor(image)
    file = EncodeJpegVariableQuality(
        colour.convert_image_dtype(image, dtypes.uint8, saturate=True), jpeg_quality
    )
    decoded = decode_jpeg(file, image.shape[-1] or 0, dct_method=dct_method, name=name)
    return colour.convert_image_dtype(decoded, image.dtype, saturate=True)
