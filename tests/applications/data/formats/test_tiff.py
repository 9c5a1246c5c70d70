import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from keras_wiener_applications.data.readers import tiff as tiff_reader
from keras_wiener_applications.errors import UserError

NO_DATA_TAG = 42113


@pytest.mark.parametrize(
    "dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
)
@pytest.mark.parametrize(
    ("channel_count", "options"),
    [
        (1, {"photometric": "minisblack"}),
        (1, {"photometric": "minisblack", "byteorder": ">", "compression": "lzw"}),
        (3, {"photometric": "rgb", "tile": (16, 16), "bigtiff": True}),
        (3, {"photometric": "rgb", "planarconfig": "separate", "compression": "zstd"}),
        (4, {"photometric": "minisblack", "planarconfig": "contig"}),
        (7, {"photometric": "minisblack", "planarconfig": "separate"}),
    ],
)
def test_every_type_and_layout_keeps_values(
    tmp_path, draw_samples, read_records, assert_round_trip, dtype, channel_count, options
):
    path, samples = tmp_path / "a.tif", draw_samples((2, 9, 11, channel_count), dtype)
    stored = np.moveaxis(samples, -1, 1) if options.get("planarconfig") == "separate" else samples
    tifffile.imwrite(path, stored.squeeze(), **options)
    records = read_records(path)
    np.testing.assert_array_equal([record.pixels for record in records], samples)
    assert (records[0].dtype, records[0].alpha) == (np.dtype(dtype), None)
    assert records[0].nominal_range == ((0, 255) if dtype == "u1" else None)
    assert {(r.subject, r.subject_kind) for r in records} == {("a.tif", "TIFF stack")}
    output = assert_round_trip(path)
    np.testing.assert_array_equal(tifffile.imread(output), stored.squeeze(), strict=True)


@pytest.mark.parametrize("is_inverted", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bit_count"), [("?", 1), ("u1", 4), ("u1", 8), ("u2", 12), ("u2", 16)]
)
def test_bit_depth_and_white_is_zero(
    tmp_path, read_records, assert_round_trip, dtype, bit_count, is_inverted
):
    path, white = tmp_path / "a.tif", 2**bit_count - 1
    samples = np.random.default_rng(0).integers(0, white + 1, (9, 11))
    photometric = "miniswhite" if is_inverted else "minisblack"
    tifffile.imwrite(path, samples.astype(dtype), photometric=photometric, bitspersample=bit_count)
    (record,) = read_records(path)
    np.testing.assert_array_equal(
        record.pixels[..., 0], white - samples if is_inverted else samples
    )
    assert record.nominal_range == ((0, white) if bit_count <= 8 else None)
    assert record.subject is None
    np.testing.assert_array_equal(tifffile.imread(assert_round_trip(path)), samples)


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr", "LAB"])
def test_color_spaces_match_pillow(tmp_path, draw_samples, read_pixels, assert_round_trip, mode):
    image = Image.frombytes(mode, (11, 9), draw_samples(400).tobytes())
    if mode == "P":
        image.putpalette(draw_samples(768).tobytes())
    image.save(tmp_path / "a.tif")
    np.testing.assert_array_equal(read_pixels(tmp_path)[0], image.convert("RGB"))
    assert_round_trip(tmp_path / "a.tif")


def test_jpeg_compression_gives_rgb(tmp_path, read_pixels, assert_round_trip):
    samples = np.full((32, 32, 3), (200, 100, 50), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", compression="jpeg")
    np.testing.assert_allclose(read_pixels(tmp_path)[0], samples, atol=2)
    assert_round_trip(tmp_path / "a.tif")


@pytest.mark.parametrize("kind", ["unassalpha", "assocalpha"])
def test_declared_alpha_is_separated(tmp_path, draw_samples, read_records, assert_round_trip, kind):
    colors, alpha = draw_samples((9, 11, 3), "u2"), draw_samples((9, 11, 1), "u2") | 2**15
    stored = np.rint(colors * (alpha / 65535)).astype("u2") if kind == "assocalpha" else colors
    samples = np.concatenate([stored, alpha], axis=-1)
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", extrasamples=[kind])
    (record,) = read_records(tmp_path)
    np.testing.assert_allclose(record.pixels, colors, atol=1)
    np.testing.assert_allclose(record.alpha, alpha / 65535, atol=1e-7)
    np.testing.assert_array_equal(tifffile.imread(assert_round_trip(tmp_path / "a.tif")), samples)


def test_undeclared_fourth_sample_is_not_alpha(
    tmp_path, draw_samples, read_pixels, assert_round_trip
):
    samples = draw_samples((9, 11, 4))
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", extrasamples=False)
    np.testing.assert_array_equal(read_pixels(tmp_path)[0], samples)
    assert_round_trip(tmp_path / "a.tif")


def test_overviews_and_thumbnails_are_skipped(tmp_path, draw_samples, read_records):
    image = draw_samples((32, 32), "u2")
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(image[::8, ::8], subfiletype=1)
        writer.write(image, subifds=1)
        writer.write(image[::2, ::2], subfiletype=1)
        writer.write(image[::4, ::4], subfiletype=1)
    (record,) = read_records(tmp_path)
    assert record.name == "a.tif"
    np.testing.assert_array_equal(record.pixels[..., 0], image)


def test_pages_of_different_sizes_keep_order(tmp_path, read_records, assert_round_trip):
    first, *others = (Image.new("L", (side, side)) for side in (16, 8, 16))
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    assert [len(record.pixels) for record in read_records(tmp_path)] == [16, 8, 16]
    assert_round_trip(tmp_path / "a.tif")


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"imagej": True, "truncate": True, "byteorder": ">"},
        {"truncate": True},
        {"ome": True},
    ],
)
def test_hyperstack_keeps_planes_and_axes(
    tmp_path, draw_samples, read_pixels, assert_round_trip, options
):
    path, stack = tmp_path / "a.tif", draw_samples((2, 5, 2, 9, 11), "u2")
    metadata = {"axes": "TZCYX", "spacing": 2.5, "unit": "um", "Info": "Acquisition log"}
    tifffile.imwrite(path, stack, resolution=(4, 2), metadata=metadata, **options)
    np.testing.assert_array_equal(read_pixels(path), stack.reshape(-1, 9, 11, 1))
    with tifffile.TiffFile(assert_round_trip(path)) as actual, tifffile.TiffFile(path) as expected:
        assert actual.series[0].axes == "TZCYX"
        assert actual.imagej_metadata == expected.imagej_metadata
        assert actual.pages.first.resolution == (4, 2)
        np.testing.assert_array_equal(actual.asarray(), stack)


def test_volumetric_page_gives_every_plane(tmp_path, draw_samples, read_pixels, assert_round_trip):
    stack = draw_samples((5, 16, 16))
    tifffile.imwrite(tmp_path / "a.tif", stack, volumetric=True)
    np.testing.assert_array_equal(read_pixels(tmp_path)[..., 0], stack)
    np.testing.assert_array_equal(tifffile.imread(assert_round_trip(tmp_path / "a.tif")), stack)


@pytest.mark.parametrize("max_spooled_bytes", [100, 2**20])
def test_zipped_stack_is_read(tmp_path, monkeypatch, draw_samples, read_pixels, max_spooled_bytes):
    monkeypatch.setattr(tiff_reader, "_MAX_SPOOLED_BYTES", max_spooled_bytes)
    stack = draw_samples((5, 9, 11))
    tifffile.imwrite(tmp_path / "a.tif", stack)
    archive = shutil.make_archive(tmp_path / "a", "zip", tmp_path, "a.tif")
    np.testing.assert_array_equal(read_pixels(archive)[..., 0], stack)


@pytest.mark.parametrize(
    ("dtype", "no_data"), [("i2", "-9999"), ("u1", "0"), ("f4", "nan"), ("f4", "-3.40282347e+38")]
)
def test_no_data_is_masked_and_restored(tmp_path, read_records, rewrite_file, dtype, no_data):
    path, is_valid = tmp_path / "a.tif", ~np.eye(6, dtype=bool)
    samples = np.where(is_valid, 7, float(no_data)).astype(dtype)
    tags = [(NO_DATA_TAG, "s", 0, no_data, True), (33550, "d", 3, (30, 30, 0), True)]
    tifffile.imwrite(path, samples, extratags=tags)
    (record,) = read_records(path)
    np.testing.assert_array_equal(record.valid_mask, is_valid)
    assert np.isfinite(record.pixels).all()
    output = rewrite_file(path, lambda pixels: np.full_like(pixels, 9))
    with tifffile.TiffFile(output) as tiff:
        np.testing.assert_array_equal(tiff.asarray(), np.where(is_valid, 9, samples))
        assert tiff.pages.first.tags[33550].value == (30, 30, 0)
    # Valid pixels that saturate to the no-data value stay valid.
    output = rewrite_file(path, lambda pixels: np.full(pixels.shape, -1e39))
    np.testing.assert_array_equal(read_records(output)[0].valid_mask, is_valid)


def test_nan_outside_no_data_raises(tmp_path, read_records):
    samples = np.array([[-1, np.nan]], np.float32)
    tifffile.imwrite(tmp_path / "a.tif", samples, extratags=[(NO_DATA_TAG, "s", 0, "-1", True)])
    with pytest.raises(UserError, match=r"a\.tif holds NaN"):
        read_records(tmp_path)


@pytest.mark.parametrize(
    "options", [{}, {"metadata": None}, {"truncate": True}, {"imagej": True, "truncate": True}]
)
def test_truncated_stack_raises(tmp_path, draw_samples, read_records, options):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, draw_samples((6, 32, 32)), **options)
    path.write_bytes(path.read_bytes()[:4000])
    with pytest.raises(UserError, match=r"a\.tif"):
        read_records(path)
