"""What `write_file` does for every format."""

import dataclasses
import tracemalloc

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile

from keras_wiener_applications.data.record import ImageRecord, SourceFile
from keras_wiener_applications.data.writers import write_file
from keras_wiener_applications.errors import UserError


def build_record(name, dtype="u1", pixels=((0, 1),)):
    file = SourceFile(name, name.rpartition(".")[2])
    return ImageRecord(name=name, pixels=np.array(pixels, float), dtype=dtype, file=file)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i4", "i8", "u8"])
def test_integers_are_rounded_and_saturated(tmp_path, dtype):
    record = build_record("a.npy", dtype, [[-1e30, 1.4, 1.6, 1e30]])
    output = np.load(write_file(tmp_path, [record]))
    assert (output.dtype, output.shape) == (dtype, (1, 4, 1))
    assert output.ravel().tolist() == [np.iinfo(dtype).min, 1, 2, np.iinfo(dtype).max]


def test_float16_saturates_to_finite_values(tmp_path):
    output = np.load(write_file(tmp_path, [build_record("a.npy", "f2", [[-1e9, 0.5, 1e9]])]))
    assert output.ravel().tolist() == [-65504, 0.5, 65504]


@pytest.mark.parametrize(
    ("dtype", "channel_count", "suffix"),
    [("u1", 1, "png"), ("u2", 3, "png"), ("u1", 4, "npy"), ("f4", 1, "npy")],
)
def test_record_without_file_selects_format(
    tmp_path, draw_samples, read_records, dtype, channel_count, suffix
):
    samples = draw_samples((6, 7, channel_count), dtype)
    path = write_file(tmp_path, [ImageRecord(name="cats/a.jpg#3", pixels=samples)])
    assert path == tmp_path / f"cats/a#3.{suffix}"
    (record,) = read_records(path)
    assert record.dtype == dtype
    np.testing.assert_array_equal(record.pixels, samples)


def test_png_without_metadata_keeps_alpha(tmp_path, read_records):
    record = dataclasses.replace(build_record("a.png", "u2"), alpha=np.array([[[0.0], [1.0]]]))
    (output,) = read_records(write_file(tmp_path, [record]))
    np.testing.assert_array_equal(output.alpha, record.alpha)


def test_existing_file_is_not_replaced(tmp_path):
    (tmp_path / "a.png").write_text("original")
    with pytest.raises(UserError, match=r"a\.png: it already exists"):
        write_file(tmp_path, [build_record("a.png")])
    assert (tmp_path / "a.png").read_text() == "original"


@pytest.mark.parametrize("name", ["../a.png", "{parent}/a.png", "link/a.png"])
def test_name_outside_directory_raises(tmp_path, name):
    (tmp_path / "output").mkdir()
    (tmp_path / "output/link").symlink_to(tmp_path)
    with pytest.raises(UserError, match="outside"):
        write_file(tmp_path / "output", [build_record(name.format(parent=tmp_path))])
    assert not (tmp_path / "a.png").exists()


@pytest.mark.parametrize(
    ("record", "message"),
    [(build_record("a.png", "f4"), "float32"), (build_record("a.npy", "f4", [[np.nan]]), "NaN")],
)
def test_unwritable_record_leaves_no_file(tmp_path, record, message):
    with pytest.raises(UserError, match=message):
        write_file(tmp_path, [record])
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.npy", "a.tif"])
def test_mismatched_records_leave_no_file(tmp_path, draw_samples, read_records, name):
    (np.save if name == "a.npy" else tifffile.imwrite)(tmp_path / name, draw_samples((2, 6, 7)))
    first, second = read_records(tmp_path)
    cropped = dataclasses.replace(second, pixels=second.pixels[1:])
    for records, message in (
        ([first], "fewer"),
        ([first, second, second], "more"),
        ([first, cropped], "shape"),
    ):
        with pytest.raises(ValueError, match=message):
            write_file(tmp_path / "output", records)
        assert not any((tmp_path / "output").iterdir())


def save_dicom(path, stack):
    dataset = pydicom.dcmread(pydicom.data.get_testdata_file("CT_small.dcm", download=False))
    dataset.set_pixel_data(stack, "MONOCHROME2", 16)
    dataset.save_as(path)


def save_nifti(path, stack):
    nibabel.save(nibabel.Nifti1Image(stack.reshape(2, 128, 128, -1), np.eye(4)), path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", np.save),
        ("a.npz", np.savez),
        ("a.tif", tifffile.imwrite),
        ("a.dcm", save_dicom),
        ("a.nii", save_nifti),
    ],
)
def test_stack_is_streamed(tmp_path, rewrite_file, name, save):
    stack = np.zeros((256, 128, 128), np.int16)
    save(tmp_path / name, stack)
    tracemalloc.start()
    try:
        rewrite_file(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < stack.nbytes / 4
    finally:
        tracemalloc.stop()
