import dataclasses
import shutil

import numpy as np
import pytest

from keras_wiener_applications.data.writers import write_file

STACK = np.random.default_rng(1).integers(0, 256, (6, 12, 10, 3), np.uint8)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", ">u2", "i2", "u4", "i8", "f2", ">f4", "f8"])
def test_every_type_keeps_values(
    tmp_path, draw_samples, read_records, assert_round_trip, dtype, order
):
    stack = np.asarray(draw_samples((3, 7, 6, 2), dtype), order=order)
    np.save(tmp_path / "a.npy", stack)
    np.savez_compressed(tmp_path / "b.npz", stack, names=np.arange(3))
    for name in ("a.npy", "b.npz", "b.npz:arr_0"):
        records = read_records(tmp_path / name)
        np.testing.assert_array_equal([record.pixels for record in records], stack)
        assert records[0].nominal_range == {"?": (0, 1), "u1": (0, 255)}.get(dtype)
        assert (records[0].dtype, records[0].alpha) == (stack.dtype.newbyteorder("="), None)
    assert assert_round_trip(tmp_path / "a.npy").read_bytes() == (tmp_path / "a.npy").read_bytes()
    with np.load(assert_round_trip(tmp_path / "b.npz")) as output:
        np.testing.assert_array_equal(output["arr_0"], stack, strict=True)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((7, 3), "hw"),
        ((7, 6, 4), "hwc"),
        ((3, 7, 6), "nhw"),
        ((2, 3, 7, 4), "nhwc"),
        ((1, 4, 9, 9), "nchw"),
        ((2, 4, 4, 9), "nchw"),
        ((2, 6, 6, 9), "nhwc"),
        ((2, 9, 6, 6), "nchw"),
        ((2, 6, 6, 6), "nhwc"),
        ((2, 9, 8, 5), "nhwc"),
        ((2, 5, 9, 8), "nchw"),
    ],
)
def test_shape_determines_axes(tmp_path, draw_samples, read_pixels, rewrite_file, shape, axes):
    array = draw_samples(shape)
    np.save(tmp_path / "a.npy", array)
    missing = "".join(axis for axis in "nc" if axis not in axes)
    expected = np.einsum(f"{axes}{missing}->nhwc", array.reshape(*shape, *[1] * len(missing)))
    np.testing.assert_array_equal(read_pixels(tmp_path), expected)
    np.testing.assert_array_equal(np.load(rewrite_file(tmp_path / "a.npy")), array, strict=True)


def test_npz_gives_labels_subjects_and_splits(tmp_path, read_records):
    path = tmp_path / "a.npz"
    np.savez(
        path,
        X_train=STACK[:2],
        y_train=[4, 5],
        subject_train=["p", "q"],
        x_test=STACK[2:3],
        subject_test=["r"],
    )
    training, test = [("4", "p", "train"), ("5", "q", "train")], [(None, "r", "test")]
    for source, expected in (
        (path, training + test),
        (f"{path}:X_train", training),
        (f"{path}:x_test", [(None, "r", None)]),
    ):
        assert [(r.label, r.subject, r.split) for r in read_records(source)] == expected


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([b"cat", "é".encode()]), ["cat", "é"]),
        (np.array([[3], [1]]), ["3", "1"]),
        (np.eye(3)[[2, 0]], ["2", "0"]),
        (np.eye(3, dtype=bool)[[1, 1]], ["1", "1"]),
        (np.array([[0.5, 0.5], [1, 0]]), [None, None]),
        (STACK[:2], [None, None]),
    ],
)
def test_npz_label_encodings(tmp_path, read_records, labels, expected):
    np.savez(tmp_path / "a.npz", x=STACK[:2], y=labels)
    assert [record.label for record in read_records(tmp_path)] == expected


def test_npz_output_keeps_other_arrays(tmp_path, read_records):
    arrays = {"x_test": STACK[:2], "x_train": STACK[2:], "y_train": np.arange(4), "step": 0.5}
    np.savez(tmp_path / "a.npz", **arrays)
    archive = shutil.make_archive(tmp_path / "a", "zip", tmp_path, "a.npz")
    inverted = [dataclasses.replace(r, pixels=255 - r.pixels) for r in read_records(archive)]
    with np.load(write_file(tmp_path / "output", inverted)) as output:
        assert set(output) == set(arrays)
        for key, array in arrays.items():
            np.testing.assert_array_equal(output[key], 255 - array if "x" in key else array)
