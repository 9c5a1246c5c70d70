import itertools
import warnings
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid

from keras_wiener_applications.data.writers import write_file
from keras_wiener_applications.errors import UserError

BUNDLED_DIRECTORY = Path(pydicom.__file__).parent / "data/test_files"
AXIAL, CORONAL = [1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1]


def build_dataset(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def save_dicom(path, frames, syntax=uid.ExplicitVRLittleEndian, **elements):
    """Save gray `(frames, rows, columns)` samples, with `elements` overriding the defaults."""
    bit_count = 8 * frames.itemsize
    dataset = build_dataset(
        SOPClassUID=uid.CTImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID="1.2.3",
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=bit_count,
    )
    dataset.NumberOfFrames, dataset.Rows, dataset.Columns = frames.shape
    data = frames.astype(frames.dtype.newbyteorder("<" if syntax.is_little_endian else ">"))
    if frames.dtype.kind == "f":
        elements["FloatPixelData" if bit_count == 32 else "DoubleFloatPixelData"] = data.tobytes()
    else:
        dataset.BitsStored, dataset.HighBit = bit_count, bit_count - 1
        dataset.PixelRepresentation = int(frames.dtype.kind == "i")
        dataset.PixelData = data.tobytes()
    dataset.update(elements)
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return path


def build_rescale_group(slope, intercept):
    rescale = build_dataset(RescaleSlope=slope, RescaleIntercept=intercept)
    return build_dataset(PixelValueTransformationSequence=[rescale])


def test_bundled_files_match_pydicom(read_pixels, assert_round_trip, subtests):
    decoded_count = 0
    for path in sorted(filter(Path.is_file, BUNDLED_DIRECTORY.rglob("*"))):
        with warnings.catch_warnings(action="ignore"):
            try:
                dataset = pydicom.dcmread(path)
                samples = dataset.pixel_array
            except Exception:
                continue
        decoded_count += 1
        with subtests.test(path.name):
            if dataset.PhotometricInterpretation == "PALETTE COLOR":
                samples = pydicom.pixels.apply_color_lut(samples, dataset) >> 8
            elif dataset.PhotometricInterpretation == "MONOCHROME1":
                samples = 2**dataset.BitsStored - 1 - samples
            expected = pydicom.pixels.apply_modality_lut(samples, dataset)
            expected = expected * float(dataset.get("DoseGridScaling", 1))
            np.testing.assert_allclose(read_pixels(path).ravel(), expected.ravel(), rtol=1e-6)
            assert_round_trip(path)
    assert decoded_count > 80


@pytest.mark.parametrize("frame_count", [1, 3])
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"])
@pytest.mark.parametrize("syntax", uid.UncompressedTransferSyntaxes)
def test_every_type_and_syntax_keeps_values(
    tmp_path, draw_samples, read_pixels, assert_round_trip, syntax, dtype, frame_count
):
    frames = draw_samples((frame_count, 5, 7), dtype)
    path = save_dicom(tmp_path / "1.2.840.1", frames, syntax)
    np.testing.assert_array_equal(read_pixels(path)[..., 0], frames)
    output = pydicom.dcmread(assert_round_trip(path))
    np.testing.assert_array_equal(output.pixel_array, frames.squeeze())


def test_one_bit_frames_keep_values(tmp_path, draw_samples, read_pixels, assert_round_trip):
    frames = draw_samples((3, 5, 7), bool).astype(np.uint8)
    packed = pydicom.pixels.pack_bits(frames)
    path = save_dicom(tmp_path / "a.dcm", frames, BitsAllocated=1, BitsStored=1, PixelData=packed)
    np.testing.assert_array_equal(read_pixels(path)[..., 0], frames)
    assert pydicom.dcmread(assert_round_trip(path)).PixelData == packed


@pytest.mark.parametrize(
    ("elements", "slopes", "intercepts"),
    [
        ({"RescaleSlope": 0.5, "RescaleIntercept": -1024}, 0.5, -1024),
        ({"DoseGridScaling": 1e-6}, 1e-6, 0),
        ({"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12}, -1, 4095),
        ({"SharedFunctionalGroupsSequence": [build_rescale_group(2, -1000)]}, 2, -1000),
        (
            {
                "RescaleSlope": 9,
                "SharedFunctionalGroupsSequence": [Dataset()],
                "PerFrameFunctionalGroupsSequence": [
                    build_rescale_group(2, -5),
                    build_rescale_group(0.25, 3),
                ],
            },
            [2, 0.25],
            [-5, 3],
        ),
        (
            {
                "ModalityLUTSequence": [
                    build_dataset(
                        LUTDescriptor=[4096, 0, 16],
                        LUTData=(7 + 3 * np.arange(4096, dtype="<u2")).tobytes(),
                    )
                ]
            },
            3,
            7,
        ),
    ],
)
def test_samples_are_converted_to_units(
    tmp_path, draw_samples, read_pixels, assert_round_trip, elements, slopes, intercepts
):
    frames = draw_samples((2, 5, 7), "u2") >> 4
    path = save_dicom(tmp_path / "a.dcm", frames, **elements)
    expected = (frames.T * np.array(slopes, float) + intercepts).T
    np.testing.assert_allclose(read_pixels(path)[..., 0], expected, rtol=1e-7)
    np.testing.assert_array_equal(pydicom.dcmread(assert_round_trip(path)).pixel_array, frames)


@pytest.mark.parametrize(
    ("dtype", "elements", "valid_mask"),
    [
        ("i2", {"PixelPaddingValue": -2000}, [0, 1, 1, 1]),
        ("i2", {"PixelPaddingValue": -2000, "PixelPaddingRangeLimit": -1500}, [0, 0, 1, 1]),
        ("f4", {"FloatPixelPaddingValue": -2000.0}, [0, 1, 1, 1]),
    ],
)
def test_padding_is_masked_and_restored(
    tmp_path, read_records, assert_round_trip, rewrite_file, dtype, elements, valid_mask
):
    frames = np.array([[[-2000, -1700, 0, 900]]], dtype)
    path = save_dicom(
        tmp_path / "a.dcm", frames, RescaleSlope=1, RescaleIntercept=-1024, **elements
    )
    np.testing.assert_array_equal(read_records(path)[0].valid_mask, [valid_mask])
    assert_round_trip(path)
    output = pydicom.dcmread(rewrite_file(path, np.zeros_like))
    np.testing.assert_array_equal(output.pixel_array[0], np.where(valid_mask, 1024, -2000))


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ({}, (1, 1)),
        ({"PixelSpacing": [0.5, 0.25]}, (0.5, 0.25)),
        ({"PixelSpacing": [0, 0], "ImagerPixelSpacing": [2, 3]}, (2, 3)),
        ({"PixelAspectRatio": [4, 3]}, (4, 3)),
        (
            {
                "SharedFunctionalGroupsSequence": [
                    build_dataset(PixelMeasuresSequence=[build_dataset(PixelSpacing=[2, 1])])
                ]
            },
            (2, 1),
        ),
    ],
)
def test_spacing_is_read_without_resampling(tmp_path, read_records, elements, expected):
    (record,) = read_records(save_dicom(tmp_path / "a.dcm", np.zeros((1, 4, 6), "u2"), **elements))
    assert (record.spacing, record.pixels.shape) == (expected, (4, 6, 1))


@pytest.mark.parametrize("bit_count", [8, 16])
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian])
def test_palette_follows_byte_order(
    tmp_path, draw_samples, read_records, assert_round_trip, syntax, bit_count
):
    palette, indices = draw_samples((3, 300)), draw_samples((1, 5, 7), "u2") % 300
    words = palette.view("<u2") if bit_count == 8 else palette.astype("u2") << 8
    elements = {"PhotometricInterpretation": "PALETTE COLOR"}
    for color, table in zip(("Red", "Green", "Blue"), words, strict=True):
        elements[f"{color}PaletteColorLookupTableDescriptor"] = [300, 10, bit_count]
        data = table.astype("<u2" if syntax.is_little_endian else ">u2").tobytes()
        elements[f"{color}PaletteColorLookupTableData"] = data
    path = save_dicom(tmp_path / "a.dcm", indices + 10, syntax, **elements)
    (record,) = read_records(path)
    np.testing.assert_array_equal(record.pixels, palette.T[indices[0]])
    assert record.nominal_range == (0, 255)
    assert_round_trip(path)


@pytest.mark.parametrize(
    "localizer",
    [
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "ImageOrientationPatient": AXIAL},
        {"ImageOrientationPatient": CORONAL},
    ],
)
def test_series_is_ordered_by_position_without_localizer(tmp_path, read_records, localizer):
    frames = np.zeros((1, 4, 4), "u2")
    for name, depth in (("a", 10), ("b", -5), ("c", 2)):
        position = {"ImagePositionPatient": [0, 0, depth], "ImageOrientationPatient": AXIAL}
        save_dicom(tmp_path / name, frames, **position)
    path = save_dicom(tmp_path / "localizer", frames, ImagePositionPatient=[0, 0, 0], **localizer)
    (tmp_path / "report").write_bytes((BUNDLED_DIRECTORY / "reportsi.dcm").read_bytes())
    assert [record.name for record in read_records(tmp_path)] == ["b", "c", "a"]
    assert len(read_records(path)) == 1


@pytest.mark.parametrize(
    ("patient_ids", "expected"),
    [
        (["p", "p", "q"], ["p", "p", "q"]),
        (["", "", ""], ["1.0", "1.1", "1.2"]),
        (["X123", "X123", "X123"], ["1.0", "1.1", "1.2"]),
        (["Anonymous", "Anonymous", "q"], ["1.0", "1.1", "q"]),
    ],
)
def test_subject_is_patient_or_else_study(tmp_path, read_records, patient_ids, expected):
    for index, patient_id in enumerate(patient_ids):
        elements = {"PatientID": patient_id, "StudyInstanceUID": f"1.{index}"}
        save_dicom(tmp_path / f"{index}.dcm", np.zeros((1, 4, 4), "u2"), **elements)
    kinds = ["DICOM study" if "." in subject else "DICOM patient" for subject in expected]
    records = read_records(tmp_path)
    assert [record.subject for record in records] == expected
    assert [record.subject_kind for record in records] == kinds


def test_output_has_new_uids_and_one_series_per_input_series(tmp_path, read_records):
    for name, series in (("a", "1.1"), ("b", "1.1"), ("c", "1.2")):
        save_dicom(tmp_path / name, np.zeros((2, 4, 4), "u2"), SeriesInstanceUID=series)
    groups = itertools.groupby(read_records(tmp_path), lambda record: record.file)
    outputs = [pydicom.dcmread(write_file(tmp_path / "output", group)) for _, group in groups]
    first, second, third = (output.SeriesInstanceUID for output in outputs)
    assert first == second
    assert len({first, third, "1.1", "1.2"}) == 4
    inputs = [pydicom.dcmread(tmp_path / name) for name in "abc"]
    assert len({dataset.SOPInstanceUID for dataset in inputs + outputs}) == 6
    assert outputs[0].file_meta.MediaStorageSOPInstanceUID == outputs[0].SOPInstanceUID
    assert outputs[0].ImageType[0] == "DERIVED"


def test_output_is_uncompressed_and_saturates_to_stored_bits(tmp_path, rewrite_file):
    dataset = pydicom.dcmread(save_dicom(tmp_path / "a", np.zeros((1, 1, 2), "i2"), BitsStored=12))
    dataset.compress(uid.RLELossless)
    dataset.save_as(tmp_path / "b")
    output = pydicom.dcmread(rewrite_file(tmp_path / "b", lambda _: np.array([[-1e6, 1e6]])))
    assert output.file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian
    np.testing.assert_array_equal(output.pixel_array, [[-2048, 2047]])


@pytest.mark.parametrize(
    ("name", "syntax"),
    [
        ("MR_small_jpeg_ls_lossless.dcm", uid.JPEGLSLossless),
        ("JPEG-lossy.dcm", uid.JPEGExtended12Bit),
    ],
)
def test_error_names_missing_decoder(read_records, name, syntax):
    if len(pydicom.pixels.get_decoder(syntax).missing_dependencies) < 2:
        pytest.skip("an optional decoder is installed")
    with pytest.raises(UserError, match=f"{name}.*install a decoder for JPEG.*pylibjpeg"):
        read_records(BUNDLED_DIRECTORY / name)


@pytest.mark.parametrize("frame_count", [1, 3])
def test_truncated_pixel_data_raises(tmp_path, read_records, frame_count):
    path = save_dicom(tmp_path / "a.dcm", np.zeros((frame_count, 8, 8), "u2"))
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(UserError, match=r"a\.dcm has truncated"):
        read_records(path)
