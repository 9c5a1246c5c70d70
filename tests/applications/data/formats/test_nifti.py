import io
import itertools

import nibabel
import numpy as np
import pytest

from keras_wiener_applications.data.sources import read_file

AFFINE = np.array([[2.0, 0, 0, -5], [0, 3, 0, 7], [0, 0, 4, 9], [0, 0, 0, 1]])


def slice_sagittally(volume):
    """Turn `(right, anterior, superior)` into upright slices with the nose to the left."""
    return volume.swapaxes(1, 2)[:, ::-1, ::-1]


def assert_same_image(actual_path, expected_path):
    actual, expected = nibabel.load(actual_path), nibabel.load(expected_path)
    assert actual.header == expected.header
    assert actual.dataobj.slope == expected.dataobj.slope
    np.testing.assert_array_equal(np.asarray(actual.dataobj), np.asarray(expected.dataobj))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_slices_do_not_depend_on_stored_orientation(
    tmp_path, draw_samples, read_records, rewrite_file, order
):
    path, volume = tmp_path / "a.nii.gz", draw_samples((4, 5, 6), "f4")
    for flips in itertools.product((1, -1), repeat=3):
        image = nibabel.Nifti1Image(volume, AFFINE).as_reoriented(np.array([order, flips]).T)
        nibabel.save(image, path)
        records, (middle,) = read_records(path), read_records(path, slices="middle")
        np.testing.assert_array_equal([r.pixels[..., 0] for r in records], slice_sagittally(volume))
        np.testing.assert_array_equal(middle.pixels, records[2].pixels)
        assert (middle.name, middle.spacing, middle.subject) == ("a.nii.gz", (4, 3), None)
        assert {(r.subject, r.subject_kind) for r in records} == {("a.nii.gz", "NIfTI volume")}
        assert_same_image(rewrite_file(path), path)
        plane = nibabel.as_closest_canonical(nibabel.load(rewrite_file(path, slices="middle")))
        np.testing.assert_array_equal(plane.get_fdata(), volume[2:3])
        np.testing.assert_allclose(plane.affine[:3, 3], (-1, 7, 9))


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("dtype", ["u1", "i1", ">i2", "u2", "i4", "u4", "f4", ">f8"])
@pytest.mark.parametrize("scale", [(1, 0), (0.37, -1024), (1e-4, 1e5)])
def test_every_type_and_scale_matches_nibabel(
    tmp_path, draw_samples, read_records, assert_round_trip, image_class, dtype, scale
):
    path = tmp_path / "a.nii"
    header = image_class.header_class(endianness=">" if ">" in dtype else "<")
    image = image_class(draw_samples((3, 4, 5, 2), dtype), AFFINE, header, dtype=dtype)
    image.header.set_slope_inter(*scale)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"A comment"))
    nibabel.save(image, path)
    volumes = np.moveaxis(nibabel.load(path).get_fdata(), -1, 0)
    records = read_records(path)
    expected = np.concatenate([slice_sagittally(volume) for volume in volumes])
    np.testing.assert_allclose([record.pixels[..., 0] for record in records], expected, rtol=1e-7)
    assert records[0].nominal_range == ((0, 255) if (dtype, scale) == ("u1", (1, 0)) else None)
    output = assert_round_trip(path)
    assert_same_image(output, path)
    assert nibabel.load(output).header.extensions[0].get_content() == b"A comment"


@pytest.mark.parametrize(
    ("dtype", "channel_dtype", "channel_count"),
    [
        ("c8", "f4", 2),
        ("c16", "f8", 2),
        ([(color, "u1") for color in "RGB"], "u1", 3),
        ([(color, "u1") for color in "RGBA"], "u1", 4),
    ],
)
def test_complex_and_rgb_become_channels(
    tmp_path, draw_samples, read_pixels, assert_round_trip, dtype, channel_dtype, channel_count
):
    path, channels = tmp_path / "a.nii", draw_samples((3, 4, 5, channel_count), channel_dtype)
    nibabel.save(nibabel.Nifti1Image(channels.view(dtype)[..., 0], AFFINE), path)
    np.testing.assert_array_equal(read_pixels(path), slice_sagittally(channels)[..., :3])
    assert_same_image(assert_round_trip(path), path)


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 1), (4, 1, 5), (1, 4, 5)])
def test_single_slice_is_one_image(tmp_path, draw_samples, read_records, assert_round_trip, shape):
    path, plane = tmp_path / "a.nii", draw_samples((4, 5))
    nibabel.save(nibabel.Nifti1Image(plane.reshape(shape), AFFINE), path)
    for slices in ("all", "middle"):
        (record,) = read_records(path, slices=slices)
        np.testing.assert_array_equal(record.pixels[..., 0], plane.T[::-1, ::-1])
        assert_same_image(assert_round_trip(path, slices=slices), path)


def test_slice_without_thickness_keeps_spacing(tmp_path, read_records):
    image = nibabel.Nifti1Image(np.ones((4, 5, 1), np.uint8), None)
    image.header.set_sform(np.diag([2, 3, 0, 1]), code=1)
    nibabel.save(image, tmp_path / "a.nii")
    assert [record.spacing for record in read_records(tmp_path)] == [(3, 2)]


def test_file_without_orientation_has_analyze_axes(
    tmp_path, draw_samples, read_pixels, assert_round_trip
):
    path, volume = tmp_path / "a.nii", draw_samples((3, 4, 5))
    nibabel.save(nibabel.Nifti1Image(volume, None), path)
    np.testing.assert_array_equal(read_pixels(path)[..., 0], slice_sagittally(volume[::-1]))
    assert_same_image(assert_round_trip(path), path)


def test_gzipped_file_is_read_in_one_pass(tmp_path, draw_samples):
    class CountingStream(io.BytesIO):
        byte_count = 0

        def read(self, size=-1):
            data = super().read(size)
            self.byte_count += len(data)
            return data

    path = tmp_path / "a.nii.gz"
    nibabel.save(nibabel.Nifti1Image(draw_samples((64, 64, 64, 4), "u2"), AFFINE), path)
    stream = CountingStream(path.read_bytes())
    assert sum(1 for _ in read_file(path.name, stream)) == 256
    assert stream.byte_count < 1.5 * path.stat().st_size
