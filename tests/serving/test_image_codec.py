"""In-graph decoding and encoding, against Pillow and imagecodecs."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps, PngImagePlugin
from skimage import data

from keras_wiener.serving import image_codec

PHOTOGRAPH = Image.fromarray(data.astronaut()[100:124, 200:232])
TRANSLUCENT = Image.fromarray(np.dstack([PHOTOGRAPH, data.camera()[100:124, 200:232]]))


@pytest.fixture(scope="module")
def decode_raw():
    spec = tf.TensorSpec((), tf.string)
    return tf.function(lambda file: image_codec.decode_raw(file), [spec], autograph=False)


def encode_image(image, file_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def make_exif(orientation, byte_order="<"):
    exif = Image.Exif()
    exif.endian, exif[0x0112] = byte_order, orientation
    return exif


def assert_matches_pillow(decode_raw, file):
    pixels, alpha, bit_depth = decode_raw(file)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA"))
    assert bit_depth == 8
    np.testing.assert_allclose(255 * alpha, expected[..., 3:], atol=1e-3)
    is_visible = expected[..., 3:] > 0
    np.testing.assert_allclose(
        np.broadcast_to(pixels, expected[..., :3].shape) * is_visible,
        expected[..., :3] * is_visible,
        atol=1,
    )


@pytest.mark.parametrize(
    ("file_format", "mode", "options"),
    [
        *[("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
        ("PNG", "L", {"transparency": PHOTOGRAPH.convert("L").getpixel((0, 0))}),
        ("PNG", "RGB", {"transparency": PHOTOGRAPH.getpixel((0, 0))}),
        *[("JPEG", mode, {}) for mode in ("L", "RGB", "CMYK")],
        ("JPEG", "RGB", {"progressive": True}),
        *[("BMP", mode, {}) for mode in ("L", "P", "RGB", "RGBA")],
        *[("GIF", mode, {}) for mode in ("L", "RGB")],
        ("GIF", "L", {"transparency": PHOTOGRAPH.convert("L").getpixel((0, 0))}),
        ("GIF", "RGB", {"save_all": True, "append_images": [PHOTOGRAPH.rotate(9)]}),
        ("WEBP", "RGB", {"save_all": True, "append_images": [PHOTOGRAPH.rotate(9)]}),
        *[("WEBP", mode, {"lossless": x}) for mode in ("RGB", "RGBA") for x in (False, True)],
    ],
)
def test_decoding_matches_pillow(decode_raw, file_format, mode, options):
    source = PHOTOGRAPH if (file_format, mode) == ("BMP", "P") else TRANSLUCENT
    file = encode_image(source.convert(mode), file_format, **options)
    assert_matches_pillow(decode_raw, file)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("byte_order", "<>")
def test_exif_orientation_matches_pillow(decode_raw, file_format, byte_order):
    for orientation in range(10):
        exif = make_exif(orientation, byte_order)
        assert_matches_pillow(decode_raw, encode_image(PHOTOGRAPH, file_format, exif=exif))


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "xmp", ['<a tiff:Orientation="6"/>', "<tiff:Orientation>8</tiff:Orientation>"]
)
def test_xmp_orientation_applies_only_without_exif(decode_raw, file_format, xmp):
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", xmp)
    for options in ({}, {"exif": make_exif(3)}):
        file = encode_image(PHOTOGRAPH, file_format, xmp=xmp.encode(), pnginfo=info, **options)
        assert_matches_pillow(decode_raw, file)


def test_thumbnail_orientation_and_corrupt_exif_are_ignored(decode_raw):
    header = b"Exif\0\0II*\0"
    entry = struct.pack("<HHHII", 1, 0x0112, 3, 1, 6)
    for block in (struct.pack("<IHI", 8, 0, 14) + entry, b"\xff" * 4, b"\x08\0\0\0\xff\xff", b""):
        pixels, _, _ = decode_raw(encode_image(PHOTOGRAPH, "PNG", exif=header + block))
        np.testing.assert_array_equal(pixels, PHOTOGRAPH)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16bit_png_decodes_exactly(decode_raw, channels):
    values = np.random.default_rng(0).integers(2**16, size=(5, 7, channels), dtype=np.uint16)
    pixels, alpha, bit_depth = decode_raw(bytes(imagecodecs.png_encode(values)))
    assert bit_depth == 16
    np.testing.assert_array_equal(pixels, values[..., : 1 if channels < 3 else 3])
    np.testing.assert_allclose(alpha, 1 if channels % 2 else values[..., -1:] / 65535, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "max_value", "expected_level"),
    [
        (np.uint8, 9, 255),
        (np.uint16, 9, 255),
        (np.uint16, 256, 511),
        (np.uint16, 4095, 4095),
        (np.uint16, 4096, 8191),
        (np.uint16, 65535, 65535),
    ],
)
def test_scaling_round_trips_through_the_white_level(dtype, max_value, expected_level):
    values = np.random.default_rng(0).integers(max_value // 2, size=(5, 7, 3), dtype=dtype)
    values[0, 0, 2] = max_value
    file = bytes(imagecodecs.png_encode(values))
    scaled = image_codec.decode_scaled(file, 3)
    np.testing.assert_allclose(scaled.image, values / expected_level, rtol=1e-6)
    restored = imagecodecs.png_decode(image_codec.encode_png(*scaled).numpy())
    np.testing.assert_array_equal(restored, values, strict=True)
    luma = values @ [0.299, 0.587, 0.114] / expected_level
    np.testing.assert_allclose(image_codec.decode_image(file, 1)[..., 0], luma, atol=1e-6)


def test_transparent_pixels_are_composited_over_white():
    expected = Image.alpha_composite(Image.new("RGBA", TRANSLUCENT.size, "white"), TRANSLUCENT)
    actual = image_codec.decode_image(encode_image(TRANSLUCENT), 3)
    np.testing.assert_allclose(255 * actual, expected.convert("RGB"), atol=0.51)


@pytest.mark.parametrize(
    ("file_format", "options", "offset", "size_field"),
    [
        ("PNG", {}, 16, struct.pack(">II", 5000, 4000)),
        ("JPEG", {}, 163, struct.pack(">HH", 5000, 4000)),
        ("BMP", {}, 18, struct.pack("<ii", 5000, -4000)),
        ("GIF", {}, 6, struct.pack("<HH", 5000, 4000)),
        ("WEBP", {}, 26, struct.pack("<HH", 5000, 4000)),
        ("WEBP", {"lossless": True}, 21, struct.pack("<I", 5000 << 14 | 4000)),
        ("WEBP", {"exif": make_exif(1)}, 24, b"\0\x20\0\0\x20\0"),
    ],
)
def test_size_limit_is_checked_from_the_header(
    decode_raw, file_format, options, offset, size_field
):
    file = bytearray(encode_image(PHOTOGRAPH, file_format, **options))
    file[offset : offset + len(size_field)] = size_field
    with pytest.raises(tf.errors.InvalidArgumentError, match="at most 16777216 pixels"):
        decode_raw(bytes(file))


@pytest.mark.parametrize("file", [b"", b"junk", encode_image(PHOTOGRAPH, "TIFF")])
def test_unknown_formats_are_rejected(decode_raw, file):
    with pytest.raises(tf.errors.InvalidArgumentError, match="Unknown image file format"):
        decode_raw(file)
