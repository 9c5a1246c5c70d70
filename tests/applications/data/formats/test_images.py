"""PNG, PNM and the formats that Pillow decodes."""

import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def encode_png(samples, bit_depth, color_type, *chunks):
    """Encode a PNG file from its specification, independently of any library."""
    height, width = samples.shape[:2]
    bits = (samples.reshape(height, -1, 1).astype(int) >> np.arange(bit_depth)[::-1]) & 1
    rows = np.pad(np.packbits(bits.reshape(height, -1), axis=1), ((0, 0), (1, 0)))
    header = struct.pack(">IIBB3x", width, height, bit_depth, color_type)
    chunks = (b"IHDR" + header, *chunks, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


@pytest.mark.parametrize(
    ("bit_depth", "color_type", "channel_count"),
    [(depth, 0, 1) for depth in (1, 2, 4, 8, 16)]
    + [(depth, *layout) for depth in (8, 16) for layout in ((4, 2), (2, 3), (6, 4))],
)
def test_png_keeps_every_depth(
    tmp_path, read_records, assert_round_trip, bit_depth, color_type, channel_count
):
    path, white = tmp_path / "a.png", 2**bit_depth - 1
    samples = np.random.default_rng(0).integers(0, white + 1, (9, 11, channel_count))
    path.write_bytes(encode_png(samples, bit_depth, color_type))
    (record,) = read_records(path)
    has_alpha = channel_count in (2, 4)
    np.testing.assert_array_equal(record.pixels, samples[..., : channel_count - has_alpha])
    assert record.nominal_range == (None if bit_depth == 16 else (0, white))
    if has_alpha:
        np.testing.assert_allclose(record.alpha, samples[..., -1:] / white, atol=1e-7)
    else:
        assert record.alpha is None
    assert assert_round_trip(path).read_bytes()[:33] == path.read_bytes()[:33]


@pytest.mark.parametrize(("bit_depth", "scale"), [(1, 255), (2, 85), (8, 1), (16, 1)])
def test_png_transparent_color_becomes_alpha(
    tmp_path, read_records, assert_round_trip, bit_depth, scale
):
    samples = np.arange(20).reshape(4, 5, 1) % 2**bit_depth
    (tmp_path / "a.png").write_bytes(encode_png(samples, bit_depth, 0, b"tRNS\0\1"))
    (record,) = read_records(tmp_path)
    np.testing.assert_array_equal(record.pixels, samples * scale)
    np.testing.assert_array_equal(record.alpha, samples != 1)
    assert_round_trip(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(("a.bmp", mode) for mode in ("1", "L", "P", "RGB")),
        *(("a.jp2", mode) for mode in ("L", "LA", "RGB", "RGBA")),
        *(("a.webp", mode) for mode in ("RGB", "RGBA")),
        ("a.gif", "P"),
        ("a.gif", "L"),
        ("Café au lait.PNG", "P"),
    ],
)
def test_lossless_formats_keep_values(
    tmp_path, draw_samples, read_records, assert_round_trip, name, mode
):
    image = Image.fromarray(draw_samples((12, 10, 4)))
    image = image.convert("RGB").quantize() if mode == "P" else image.convert(mode)
    image.save(tmp_path / name, lossless=True, exact=True, optimize=False)
    (record,) = read_records(tmp_path)
    expected = np.atleast_3d(image.convert("RGB") if mode == "P" else image)
    if "A" in mode:
        np.testing.assert_allclose(record.alpha * 255, expected[..., -1:], atol=1e-4)
        expected = expected[..., :-1]
    np.testing.assert_array_equal(record.pixels, expected)
    assert record.nominal_range == (0, 1 if mode == "1" else 255)
    assert_round_trip(tmp_path / name)


def test_gif_and_bmp_keep_transparency(tmp_path, draw_samples, read_records, assert_round_trip):
    samples = draw_samples((12, 10, 4))
    Image.fromarray(samples[..., :3]).quantize().save(tmp_path / "a.gif", transparency=3)
    (tmp_path / "b.bmp").write_bytes(imagecodecs.bmp_encode(samples))
    for name in ("a.gif", "b.bmp"):
        assert read_records(tmp_path / name)[0].alpha.min() < 0.1
        assert_round_trip(tmp_path / name)


def test_gif_quantizes_more_than_256_colors(tmp_path, read_pixels, rewrite_file):
    Image.new("RGB", (40, 40), "red").save(tmp_path / "a.gif")
    ramp = np.moveaxis(np.indices((40, 40, 1))[..., 0] * 6.0, 0, -1)
    output = rewrite_file(tmp_path / "a.gif", lambda _: ramp)
    assert np.abs(read_pixels(output) - ramp).mean() < 4


@pytest.mark.parametrize(
    ("dtype", "bit_count", "channel_count"), [("u2", 12, 1), ("u2", 16, 3), ("i2", 16, 1)]
)
def test_jpeg2000_keeps_deep_samples(
    tmp_path, draw_samples, read_pixels, assert_round_trip, dtype, bit_count, channel_count
):
    samples = draw_samples((12, 10, channel_count), dtype) >> (16 - bit_count)
    encoded = imagecodecs.jpeg2k_encode(samples, bitspersample=bit_count, reversible=True)
    (tmp_path / "a.jp2").write_bytes(encoded)
    np.testing.assert_array_equal(read_pixels(tmp_path)[0], samples)
    assert_round_trip(tmp_path / "a.jp2")


@pytest.mark.parametrize("max_sample", [15, 255, 4095, 65535])
@pytest.mark.parametrize("signature", ["P2", "P3", "P5", "P6"])
def test_pnm_keeps_declared_maximum(
    tmp_path, read_records, assert_round_trip, signature, max_sample
):
    channel_count = 3 if signature in ("P3", "P6") else 1
    samples = np.random.default_rng(0).integers(0, max_sample + 1, (5, 7, channel_count))
    data = samples.astype("u1" if max_sample < 256 else ">u2").tobytes()
    if signature in ("P2", "P3"):
        data = " ".join(map(str, samples.ravel())).encode() + b"\n"
    header = f"{signature}\n# A comment\n7 5\n{max_sample}\n"
    (tmp_path / "a.pnm").write_bytes(header.encode() + data)
    (record,) = read_records(tmp_path)
    np.testing.assert_array_equal(record.pixels, samples)
    assert record.nominal_range == (None if max_sample == 65535 else (0, max_sample))
    assert_round_trip(tmp_path / "a.pnm")


@pytest.mark.parametrize("content", [b"P1 3 2\n101\n0 1 1", b"P4\n3 2\n\xa0\x60"])
def test_pbm_has_white_as_one(tmp_path, read_pixels, assert_round_trip, content):
    (tmp_path / "a.pbm").write_bytes(content)
    np.testing.assert_array_equal(read_pixels(tmp_path)[0, ..., 0], [[0, 1, 0], [1, 0, 0]])
    assert_round_trip(tmp_path / "a.pbm")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif"])
def test_orientation_matches_pillow(
    tmp_path, draw_samples, read_pixels, assert_round_trip, name, orientation
):
    image = Image.fromarray(draw_samples((6, 9, 3)))
    image.getexif()[0x0112] = orientation
    image.save(tmp_path / name, exif=image.getexif(), lossless=True)
    np.testing.assert_array_equal(read_pixels(tmp_path)[0], ImageOps.exif_transpose(image))
    with Image.open(assert_round_trip(tmp_path / name)) as output:
        assert output.getexif().get(0x0112, 1) == orientation


@pytest.mark.parametrize("name", ["a.jpg", "a.avif", "a.png", "a.tif", "a.webp"])
def test_output_keeps_profile_resolution_and_orientation(tmp_path, read_pixels, rewrite_file, name):
    image = Image.fromarray(np.moveaxis(np.indices((16, 24, 1), np.uint8)[..., 0] * 9, 0, -1))
    image.getexif()[0x0112] = 6
    image.save(tmp_path / name, exif=image.getexif(), icc_profile=PROFILE, dpi=(300, 150))
    output = rewrite_file(tmp_path / name)
    assert read_pixels(output).shape == (1, 24, 16, 3)
    assert np.abs(read_pixels(output) - read_pixels(tmp_path)).mean() < 1
    with Image.open(output) as actual, Image.open(tmp_path / name) as expected:
        assert (actual.format, actual.size) == (expected.format, expected.size)
        assert actual.info["icc_profile"] == PROFILE
        assert actual.info.get("dpi") == expected.info.get("dpi")


def test_spacing_follows_resolution_and_orientation(tmp_path, read_records):
    image = Image.new("L", (4, 6))
    image.save(tmp_path / "a.jpg", dpi=(254, 127))
    image.getexif()[0x0112] = 6
    image.save(tmp_path / "b.jpg", dpi=(254, 127), exif=image.getexif())
    np.testing.assert_allclose(
        [r.spacing for r in read_records(tmp_path)], [(0.2, 0.1), (0.1, 0.2)]
    )


def test_cmyk_jpeg_becomes_rgb(tmp_path, read_pixels):
    Image.new("RGB", (8, 8), (200, 100, 50)).convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    np.testing.assert_allclose(read_pixels(tmp_path)[0, 0, 0], (200, 100, 50), atol=2)


def test_gray_rgb_keeps_three_channels(tmp_path, read_pixels):
    Image.new("RGB", (4, 5), (7, 7, 7)).save(tmp_path / "a.png")
    assert read_pixels(tmp_path).shape == (1, 5, 4, 3)


@pytest.mark.parametrize("format_name", ["png", "tiff"])
def test_format_follows_content_not_extension(tmp_path, read_records, format_name):
    Image.new("L", (4, 5)).save(tmp_path / "a.jpg", format_name)
    assert read_records(tmp_path)[0].file.format == format_name
