"""Directories, zip archives, invalid files and size limits."""

import gzip
import io
import itertools
import shutil
import struct
import tracemalloc
import zipfile
import zlib

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from keras_wiener_applications.data import limits
from keras_wiener_applications.data.sources import read_file, read_source
from keras_wiener_applications.errors import UserError

STACK = np.random.default_rng(1).integers(0, 256, (6, 12, 10, 3), np.uint8)


def encode_png(image=STACK[0]):
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "PNG")
    return stream.getvalue()


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_directory_and_zip_agree_and_skip_hidden_files(tmp_path, read_records, read_pixels):
    names = ["cats/a b.png", "cats/deep/é.png", "dogs/sub-07_photo.png"]
    ignored = [".DS_Store", "cats/._a b.png", "__MACOSX/cats/a.png", "notes.txt", "dogs/Thumbs.db"]
    contents = dict(zip(names, map(encode_png, STACK), strict=False)) | dict.fromkeys(ignored, b"x")
    root = tmp_path / "pets"
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    archive = shutil.make_archive(tmp_path / "pets", "zip", tmp_path, "pets")
    (root / "dogs/loop").symlink_to(root)
    for source in (root, archive):
        assert [(r.name, r.label, r.subject, r.subject_kind) for r in read_records(source)] == [
            (names[0], "cats", None, None),
            (names[1], "cats", None, None),
            (names[2], "dogs", "sub-07", "BIDS subject"),
        ]
        np.testing.assert_array_equal(read_pixels(source), STACK[:3])


def test_directories_define_split_and_label(tmp_path, read_records):
    expected = {
        "Train/cats/a.png": ("train", "cats"),
        "training/a.png": ("train", None),
        "dogs/VAL/a.png": ("validation", "dogs"),
        "valid/a.png": ("validation", None),
        "validation/a.png": ("validation", None),
        "dev/cats/deep/a.png": ("validation", "cats"),
        "test/a.png": ("test", None),
        "Testing/dogs/a.png": ("test", "dogs"),
        "trains/test.png": (None, "trains"),
    }
    records = read_records(write_zip(tmp_path / "a.zip", dict.fromkeys(expected, encode_png())))
    assert {record.name: (record.split, record.label) for record in records} == expected


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_zip_name_without_utf8_flag(tmp_path, read_records, encoding):
    encoded = "café".encode(encoding)
    placeholder = "Z" * len(encoded)
    path = write_zip(tmp_path / "a.zip", {f"{placeholder}.png": encode_png()})
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), encoded))
    assert [record.name for record in read_records(path)] == ["café.png"]


def test_source_is_read_lazily_and_records_share_their_file(tmp_path):
    np.save(tmp_path / "a.npy", STACK)
    (tmp_path / "b.png").write_text("invalid")
    records = read_source(str(tmp_path))
    assert len({record.file for record in itertools.islice(records, 6)}) == 1
    with pytest.raises(UserError, match=r"b\.png"):
        next(records)


def test_read_file_leaves_stream_open():
    stream = io.BytesIO(encode_png())
    (record,) = read_file("a.png", stream)
    np.testing.assert_array_equal(record.pixels, STACK[0])
    assert not stream.closed


def encode_npy_header(shape):
    stream = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("junk.jpg", lambda path: path.write_text("junk"), "not a valid image"),
        ("short.png", lambda path: path.write_bytes(encode_png()[:200]), "truncated"),
        ("short.pgm", lambda path: path.write_bytes(b"P5 4 4 255 abc"), "truncated"),
        ("short.ppm", lambda path: path.write_bytes(b"P3 4 4 255 1 2 3"), "48 values"),
        ("short.npy", lambda path: path.write_bytes(encode_npy_header((9, 9))), "truncated"),
        ("nan.npy", lambda path: np.save(path, np.where(STACK > 250, np.nan, STACK)), "NaN"),
        ("nan.tif", lambda path: tifffile.imwrite(path, np.full((5, 5), np.inf)), "infinite"),
        ("pickle.npy", lambda path: np.save(path, np.array([{}])), "pickled"),
        ("pickle.npz", lambda path: np.savez(path, x=np.array([{}])), "pickled"),
        ("labels.npz", lambda path: np.savez(path, x=STACK, y=np.array([{}] * 6)), "pickled"),
        ("few.npz", lambda path: np.savez(path, x=STACK, y=[1]), "each of the 6 images"),
        ("two.npz", lambda path: np.savez(path, a=STACK, b=STACK), "two.npz:KEY"),
        ("flat.npy", lambda path: np.save(path, np.ones(9)), "shape"),
        ("none.npy", lambda path: np.save(path, STACK[:0]), "shape"),
        ("complex.npy", lambda path: np.save(path, STACK * 1j), "complex"),
        ("complex.tif", lambda path: tifffile.imwrite(path, np.eye(5) * 1j), "complex"),
        ("junk.zip", lambda path: path.write_text("junk"), "zip"),
        ("empty.zip", lambda path: write_zip(path, {}), "no images"),
        ("junk.nii.gz", lambda path: path.write_text("junk"), "cannot read"),
        ("junk.dcm", lambda path: path.write_text("junk"), "cannot read"),
        ("empty", lambda path: path.mkdir(), "no images"),
        ("absent", lambda path: None, "does not exist"),
    ],
)
def test_error_names_invalid_file(tmp_path, read_records, name, write, message):
    write(tmp_path / name)
    with pytest.raises(UserError, match=message) as caught:
        read_records(tmp_path / name)
    assert name in str(caught.value)
    assert "\n" not in str(caught.value)


def encode_png_header(side):
    content = encode_png()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def encode_nifti_header(shape):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    return gzip.compress(header.binaryblock + bytes(4))


def encode_tiff_header(**tags):
    stream = io.BytesIO()
    tifffile.imwrite(stream, np.zeros((16, 16), np.uint8), tile=(16, 16), metadata=None)
    stream.seek(0)
    with tifffile.TiffFile(stream) as tiff:
        for name, value in tags.items():
            tiff.pages.first.tags[name].overwrite(value)
    return stream.getvalue()


def encode_dicom_header(syntax=pydicom.uid.ExplicitVRLittleEndian, **elements):
    dataset = pydicom.dcmread(pydicom.data.get_testdata_file("CT_small.dcm", download=False))
    dataset.update(elements)
    dataset.file_meta.TransferSyntaxUID = syntax
    stream = io.BytesIO()
    dataset.save_as(stream)
    return stream.getvalue()


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("pixels.png", encode_png_header(10_000)),
        ("more-pixels.png", encode_png_header(90_000)),
        ("pixels.pgm", b"P5 10000 10000 255 "),
        ("pixels.tif", encode_tiff_header(ImageWidth=10_000, ImageLength=10_000)),
        ("tile.tif", encode_tiff_header(TileWidth=16_000, TileLength=16_000)),
        ("channels.tif", encode_tiff_header(SamplesPerPixel=5000)),
        ("pixels.npy", encode_npy_header((10_000, 10_000))),
        ("channels.npy", encode_npy_header((1, 8, 8, 5000))),
        ("values.npy", encode_npy_header((1, 4000, 4000, 100))),
        ("frames.npy", encode_npy_header((20_000_000, 5, 5))),
        ("bytes.npy", encode_npy_header((100_000, 1000, 1000))),
        ("pixels.nii.gz", encode_nifti_header((2, 10_000, 10_000))),
        ("volume.nii.gz", encode_nifti_header((2000, 2000, 2000))),
        ("bytes.nii.gz", encode_nifti_header((256, 256, 256, 2000))),
        ("pixels.dcm", encode_dicom_header(Rows=10_000, Columns=10_000)),
        ("bytes.dcm", encode_dicom_header(NumberOfFrames=9_000_000)),
        (
            "deflated.dcm",
            encode_dicom_header(pydicom.uid.DeflatedExplicitVRLittleEndian, NumberOfFrames=10**6),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_are_checked_from_headers(tmp_path, name, content, is_zipped):
    # The files lack the declared pixels, so decoding them would raise another error.
    path = tmp_path / name
    path.write_bytes(content)
    source = write_zip(tmp_path / "a.zip", {name: content}) if is_zipped else path
    with pytest.raises(UserError, match=f"{name}.* limit"):
        next(read_source(str(source)))


def test_npz_member_is_checked_from_header(tmp_path):
    path = write_zip(tmp_path / "a.npz", {"x.npy": encode_npy_header((100_000, 1000, 1000))})
    with pytest.raises(UserError, match=r"a\.npz:x.* limit"):
        next(read_source(str(path)))


@pytest.mark.parametrize("limit_name", ["MAX_FILE_BYTES", "MAX_METADATA_BYTES"])
def test_zip_member_is_checked_by_declared_size(tmp_path, monkeypatch, limit_name):
    monkeypatch.setattr(limits, limit_name, 1000)
    path = write_zip(tmp_path / "a.zip", {"a.png": encode_png() + bytes(10_000)})
    with pytest.raises(UserError, match=r"a\.png holds .* limit"):
        next(read_source(str(path), max_pixels=120))


def test_max_pixels_is_inclusive(tmp_path, read_records):
    np.save(tmp_path / "a.npy", STACK)
    assert len(read_records(tmp_path, max_pixels=120)) == 6
    with pytest.raises(UserError, match="12 x 10 pixels; the limit is 1 to 119"):
        read_records(tmp_path, max_pixels=119)


def test_deflated_dicom_is_not_inflated_beyond_declared_size(tmp_path, monkeypatch, read_records):
    monkeypatch.setattr(limits, "MAX_METADATA_BYTES", 2**16)
    syntax = pydicom.uid.DeflatedExplicitVRLittleEndian
    content = encode_dicom_header(syntax, DataSetTrailingPadding=bytes(2**24))
    (tmp_path / "a.dcm").write_bytes(content)
    tracemalloc.start()
    try:
        assert len(read_records(tmp_path)) == 1
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
