"""Image files of the kinds that programs and cameras save, whole and damaged."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from oracle import outcome, same_as_tensorflow

ROWS, COLUMNS = np.mgrid[:21, :30]
NOISE = np.random.default_rng(0).integers(0, 40, (21, 30, 4))
PIXELS = (np.stack([ROWS * 9, COLUMNS * 7, 200 - 3 * ROWS - 4 * COLUMNS, ROWS * 10], -1) + NOISE).astype(
    np.uint8
)


def picture(mode="RGB"):
    return Image.fromarray(PIXELS) if mode == "RGBA" else Image.fromarray(PIXELS[..., :3]).convert(mode)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def png_file(width, height, bits, colour, rows, interlaced=0):
    header = struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, interlaced)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks
    )


def animation(format, **options):
    frames = [picture().rotate(angle) for angle in (0, 40, 80)]
    return saved(frames[0], format, save_all=True, append_images=frames[1:], **options)


def in_all_channels(decode, files, choices=(0, 1, 3, 4), **options):
    return {
        f"{name} {n}": outcome(lambda: decode(data, n, **options))
        for name, data in files.items()
        for n in choices
    }


@same_as_tensorflow
def test_png(tf):
    files = {mode: saved(picture(mode), "PNG") for mode in ("L", "LA", "RGB", "RGBA", "P")}
    files["clear palette"] = saved(picture("RGBA").quantize(40), "PNG")
    files["clear colour"] = saved(picture(), "PNG", transparency=tuple(PIXELS[1, 1, :3].tolist()))
    files["interlaced"] = png_file(2, 2, 8, 0, bytes([0, 1, 0, 2, 0, 3, 4]), interlaced=1)
    deep = {
        f"16 bits {colour}": png_file(2, 1, 16, colour, b"\1" + PIXELS.tobytes()[: 4 * n])
        for colour, n in [(0, 1), (4, 2), (2, 3), (6, 4)]
    }
    packed = {"1 bit": saved(picture("1"), "PNG"), "4 bits": saved(picture().quantize(9), "PNG", bits=4)}
    return [
        in_all_channels(tf.io.decode_png, files | deep),
        in_all_channels(tf.io.decode_png, packed, (0, 1, 3)),
        in_all_channels(tf.io.decode_png, deep, dtype=tf.uint16),
        in_all_channels(tf.io.decode_png, files, (0,), dtype=tf.uint16),
    ]


@same_as_tensorflow
def test_jpeg(tf):
    exif = Image.Exif()
    exif[0x0112] = 6  # rotated
    plain = saved(picture(), "JPEG")
    files = {
        "plain": plain,
        "grey": saved(picture("L"), "JPEG"),
        "progressive": saved(picture(), "JPEG", progressive=True, subsampling="4:2:2"),
        "exif and thumbnail": saved(
            picture(), "JPEG", exif=exif, comment=saved(picture().resize((4, 4)), "JPEG")
        ),
        "trailer": plain + b"\0more",
        "stray bytes": plain[:20] + b"\0\0" + plain[20:],
    }
    return [
        in_all_channels(tf.io.decode_jpeg, files, (0, 1, 3)),
        {name: tf.io.extract_jpeg_shape(data) for name, data in files.items()},
        [tf.io.decode_jpeg(plain, ratio=ratio) for ratio in (2, 4, 8)],
        tf.io.decode_jpeg(saved(picture("CMYK"), "JPEG")),
        tf.io.decode_jpeg(plain, dct_method="INTEGER_ACCURATE"),
        tf.io.decode_jpeg(plain, fancy_upscaling=False),
        tf.io.decode_and_crop_jpeg(plain, [2, 3, 10, 20]),
        outcome(lambda: tf.io.decode_and_crop_jpeg(plain, [20, 3, 10, 20])),
        tf.io.decode_jpeg(plain[:-20], try_recover_truncated=True)[:14],
        [outcome(lambda: tf.io.decode_jpeg(plain[:-20], acceptable_fraction=f)[:14]) for f in (0.3, 0.9, 1)],
        [tf.io.is_jpeg(data) for data in (plain, b"", b"no picture")],
    ]


@same_as_tensorflow
def test_any_decoder_goes_by_the_contents(tf):
    files = {format: saved(picture(), format) for format in ("JPEG", "PNG", "GIF", "BMP", "WEBP")}
    files |= {
        "animation": animation("GIF"),
        "clear": saved(picture("RGBA").quantize(9), "GIF", transparency=2),
    }
    bitmaps = {mode: saved(picture(mode), "BMP") for mode in ("L", "RGB", "RGBA")}
    return [
        in_all_channels(tf.io.decode_image, files, (0, 3)),
        in_all_channels(tf.io.decode_image, files, (3,), expand_animations=False),
        [tf.io.decode_image(files[name], dtype=tf.float32) for name in ("JPEG", "PNG", "GIF", "BMP")],
        in_all_channels(tf.io.decode_bmp, bitmaps, (0, 3, 4)),
        [outcome(tf.io.decode_jpeg, files[name]) for name in ("PNG", "GIF", "animation")],
        [tf.io.decode_gif(files[name]) for name in ("PNG", "JPEG", "animation")],
        [outcome(tf.io.decode_webp, data) for data in (files["WEBP"], animation("WEBP", lossless=True))],
    ]


@same_as_tensorflow
def test_encoding(tf):
    rgb = PIXELS[..., :3]
    options = [
        {},
        {"quality": 30, "chroma_downsampling": False},
        {"progressive": True, "optimize_size": True},
        {"density_unit": "cm", "x_density": 7, "xmp_metadata": "<x/>"},
    ]
    deep = PIXELS.astype(np.uint16) * 251
    return [
        [tf.io.encode_jpeg(rgb, **each) for each in options],
        tf.io.encode_jpeg(rgb[..., :1]),
        [
            tf.io.decode_png(tf.io.encode_png(x[..., :n]), dtype=x.dtype)
            for x in (PIXELS, deep)
            for n in (1, 2, 3, 4)
        ],
        tf.io.encode_png(np.stack([rgb, rgb])).shape,
        [outcome(tf.io.encode_jpeg, bad) for bad in (PIXELS, rgb[0])],
        outcome(tf.io.encode_png, rgb[0]),
    ]


@same_as_tensorflow
def test_static_shapes(tf):
    def shapes(contents):
        decoded = [
            tf.io.decode_jpeg(contents, 3),
            tf.io.decode_png(contents),
            tf.io.decode_gif(contents),
            tf.io.decode_image(contents),
            tf.io.decode_image(contents, 3, expand_animations=False),
        ]
        found.extend(each.shape for each in decoded)

    found = []
    tf.function(shapes).get_concrete_function(tf.TensorSpec([], tf.string))
    return found


def damaged_files():
    files = {format: saved(picture(), format) for format in ("JPEG", "PNG", "GIF", "BMP", "WEBP")}
    frame = files["JPEG"].index(b"\xff\xc0") + 5
    return {
        **{f"{name} cut at {n}": data[:n] for name, data in files.items() for n in (13, len(data) // 2, -40)},
        "empty": b"",
        "text": b"<html>Not found</html>",
        "flipped PNG": files["PNG"][:99] + b"?" + files["PNG"][100:],
        "short PNG": png_file(2, 9, 8, 0, bytes(6)),
        "unknown filter": png_file(2, 1, 8, 0, b"\x09ab"),
        "huge PNG": png_file(10**5, 10**5, 8, 2, bytes(6)),
        "huge JPEG": files["JPEG"][:frame] + b"\xf0\0\xf0\0" + files["JPEG"][frame + 4 :],
        "huge BMP": files["BMP"][:18] + struct.pack("<ii", 10**5, 10**5) + files["BMP"][26:],
        "huge GIF": files["GIF"][:6] + b"\xff" * 4 + files["GIF"][10:],
    }


def test_damaged_files_are_refused():
    import tensorflow as tf

    for data in damaged_files().values():
        with pytest.raises(tf.errors.InvalidArgumentError, match="file|JPEG header"):
            tf.io.decode_image(data)


def test_any_damage_gives_pixels_or_a_clear_error():
    import tensorflow as tf

    random = np.random.default_rng(1)
    for format in ("JPEG", "PNG", "GIF", "BMP", "WEBP"):
        whole = saved(picture(), format)
        for _ in range(150):
            data = bytearray(whole)
            data[random.integers(len(data) if random.random() < 0.5 else 60)] ^= 1 << random.integers(8)
            try:
                assert tf.io.decode_image(bytes(data), 3).shape[-1] == 3
            except tf.errors.InvalidArgumentError as error:
                assert "file" in error.message or "JPEG header" in error.message


def test_a_bitmaps_palette_is_looked_up():
    import tensorflow as tf

    indexed = picture("P")
    np.testing.assert_array_equal(tf.io.decode_bmp(saved(indexed, "BMP")), indexed.convert("RGB"))
