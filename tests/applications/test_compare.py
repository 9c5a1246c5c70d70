import json

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import Dataset, uid
from skimage import data, metrics

from keras_wiener_applications.data import cache

REFERENCE, SHIFTED = data.camera()[100:164, 200:280], data.camera()[97:161, 202:282]


def save_image(path, image, **dicom_tags):
    path.parent.mkdir(exist_ok=True)
    match path.suffix:
        case ".npy":
            np.save(path, image)
        case ".tif":
            tifffile.imwrite(path, image)
        case ".nii":
            volume = image if image.ndim == 3 else image[None, ::-1, ::-1].swapaxes(1, 2)
            nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), path)
        case ".dcm":
            dataset = Dataset()
            dataset.SOPClassUID, dataset.SOPInstanceUID = uid.CTImageStorage, uid.generate_uid()
            dataset.set_pixel_data(image, "MONOCHROME2", 8 * image.itemsize)
            dataset.update(dicom_tags)
            dataset.save_as(path, enforce_file_format=True)
        case _:
            Image.fromarray(image).save(path)
    return path


@pytest.fixture
def compare_arrays(run_cli, tmp_path):
    def compare(reference, candidate, suffixes=(".npy", ".npy"), *options, **dicom_tags):
        paths = [
            save_image(tmp_path / f"{name}{suffix}", image, **dicom_tags)
            for name, suffix, image in zip("ab", suffixes, (reference, candidate), strict=True)
        ]
        return json.loads(run_cli("compare", *paths, "--json", *options))

    return compare


def test_two_files_get_scores_a_shift_and_a_figure(run_cli, get_cli_error, tmp_path):
    files = save_image(tmp_path / "$a^$.png", REFERENCE), save_image(tmp_path / "b.bmp", SHIFTED)
    result = json.loads(run_cli("compare", *files, "--json", "--figure", tmp_path / "filter.png"))
    expected = metrics.peak_signal_noise_ratio(REFERENCE, SHIFTED)
    assert result["scores"]["psnr"] == pytest.approx(expected, abs=1e-4)
    assert result["pairs"][0]["shift"] == pytest.approx([3, -2], abs=0.1)
    with Image.open(tmp_path / "filter.png") as figure:
        assert figure.width > 600
    assert "--overwrite" in get_cli_error("compare", *files, "--figure", files[0])
    table = run_cli("compare", files[0], files[0])
    assert "100.00" in table
    assert "data range is 255" in table


ENCODINGS = [
    *((suffix, "uint8", 1, 0) for suffix in (".png", ".tif", ".npy", ".dcm", ".nii")),
    *((suffix, "uint16", 257, 0) for suffix in (".png", ".tif", ".npy", ".dcm", ".nii")),
    *((suffix, "uint16", 4095 / 255, 0) for suffix in (".png", ".tif", ".dcm")),
    *((suffix, "int16", 8, -1000) for suffix in (".tif", ".npy", ".dcm", ".nii")),
    *((suffix, "float32", 1 / 255, 0) for suffix in (".tif", ".npy", ".nii")),
    (".tif", "float16", 1, 0),
    (".tif", "uint32", 1e6, 0),
    (".tif", "float64", 1e-12, 0),
    (".npy", "float64", 0.37, 1e9),
]


def encode_image(image, dtype, gain, offset):
    values = image * float(gain) + offset
    return (values.round() if "int" in dtype else values).astype(dtype)


@pytest.mark.parametrize(("seed", "encoding"), list(enumerate(ENCODINGS)), ids=str)
def test_scores_do_not_depend_on_format_depth_or_unit(seed, encoding, compare_arrays):
    rng, (suffix, *units) = np.random.default_rng(seed), encoding
    reference = data.camera()[rng.integers(8) :: 8, rng.integers(8) :: 8].copy()
    reference[0, :2] = 0, 255
    candidate = np.clip(reference + rng.normal(0, 12, reference.shape), 0, 255).astype(np.uint8)
    pair = (encode_image(image, *units) for image in (reference, candidate))
    actual = compare_arrays(*pair, (suffix, suffix))["scores"]
    psnr = metrics.peak_signal_noise_ratio(reference, candidate)
    ssim = metrics.structural_similarity(
        reference, candidate, gaussian_weights=True, use_sample_covariance=False
    )
    assert actual["psnr"] == pytest.approx(psnr, abs=0.01)
    assert actual["ssim"] == pytest.approx(ssim, abs=5e-4)


@pytest.mark.parametrize(
    ("dtype", "gain"), [("uint16", 257), ("uint16", 4095 / 255), ("float32", 1 / 255), ("f4", 1)]
)
def test_a_candidate_in_another_conventional_unit_is_converted(dtype, gain, compare_arrays):
    result = compare_arrays(REFERENCE, encode_image(SHIFTED, dtype, gain, 0))
    expected = metrics.peak_signal_noise_ratio(REFERENCE, SHIFTED)
    assert result["scores"]["psnr"] == pytest.approx(expected, abs=0.01)
    assert any("multiplied" in note for note in result["notes"]) == (gain != 1)


@pytest.mark.parametrize("gain", [1.01, 0.2, 4])
def test_float_arrays_share_one_scale(gain, compare_arrays):
    reference = REFERENCE.astype(np.float32)
    actual = compare_arrays(reference, gain * reference)["scores"]["mae"]
    assert actual == pytest.approx(abs(gain - 1) * reference.mean() / 255, rel=1e-4)


@pytest.mark.parametrize("channel_count", [2, 4, 6])
def test_every_array_channel_is_data(channel_count, compare_arrays):
    reference, candidate = np.random.default_rng(0).random((2, 1, 20, 20, channel_count))
    actual = compare_arrays(reference, candidate)["scores"]["mse"]
    assert actual == pytest.approx(np.mean((reference - candidate) ** 2), rel=1e-5)


@pytest.mark.parametrize("tags", [{}, {"PixelPaddingValue": -3024}])
def test_ct_padding_and_a_metal_pixel_do_not_move_the_score(tags, compare_arrays):
    reference = REFERENCE.astype(np.int16) * 8 - 1000
    reference[0, 0], reference[1, 1] = -1000, 1040
    candidate = reference + np.random.default_rng(0).integers(-50, 50, reference.shape, np.int16)
    expected = metrics.peak_signal_noise_ratio(reference[:48], candidate[:48], data_range=2040)
    reference[48:] = candidate[48:] = -3024
    reference[9, 9] = candidate[9, 9] = 8000
    result = compare_arrays(reference, candidate, (".dcm", ".dcm"), **tags)
    assert result["data_range"] == 2040
    assert result["scores"]["psnr"] == pytest.approx(expected, abs=0.01)


def test_the_data_range_can_be_set(compare_arrays):
    pair = [image.astype(np.uint16) * 16 for image in (REFERENCE, SHIFTED)]
    actual = compare_arrays(*pair, (".png", ".png"), "--data-range", 65535)["scores"]["psnr"]
    assert actual == pytest.approx(metrics.peak_signal_noise_ratio(*pair), abs=1e-3)


@pytest.mark.parametrize("suffix", [".nii", ".tif"])
def test_a_volume_is_scored_as_a_whole(suffix, compare_arrays):
    reference, candidate = np.random.default_rng(0).random((2, 12, 16, 16), np.float32)
    candidate[:9] = reference[:9]
    result = compare_arrays(reference, candidate, (suffix, suffix))
    expected = metrics.peak_signal_noise_ratio(reference, candidate, data_range=1)
    assert result["scores"]["psnr"] == pytest.approx(expected, abs=1e-3)
    assert (len(result["pairs"]), len(result["volumes"])) == (12, 1)


def test_directories_pair_by_name(run_cli, get_cli_error, tmp_path):
    for name, image in (("a/x.png", REFERENCE), ("a/y.png", REFERENCE), ("b/y.TIF", SHIFTED)):
        save_image(tmp_path / name, image)
    assert "x.png has no partner" in get_cli_error("compare", tmp_path / "a", tmp_path / "b")
    np.save(tmp_path / "b/x.npy", REFERENCE / 255)
    result = json.loads(run_cli("compare", tmp_path / "a", tmp_path / "b", "--json"))
    errors = [0, metrics.mean_squared_error(REFERENCE / 255, SHIFTED / 255)]
    assert [pair["scores"]["mse"] for pair in result["pairs"]] == pytest.approx(errors)
    assert result["scores"]["mse"] == pytest.approx(np.mean(errors))


def test_each_of_many_pairs_keeps_its_own_scores(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_BATCH_ELEMENTS", 2 * 20 * 20)
    for level, side in enumerate([20, 20, 20, 30, 20, 20], 1):
        image = REFERENCE[:side, :side] // 2
        save_image(tmp_path / f"a/{level}.png", image)
        save_image(tmp_path / f"b/{level}.png", image + level)
    result = json.loads(run_cli("compare", tmp_path / "a", tmp_path / "b", "--json"))
    errors = {pair["name"]: 255 * pair["scores"]["mae"] for pair in result["pairs"]}
    assert errors == pytest.approx({f"{level}.png": level for level in range(1, 7)}, rel=1e-4)


def test_directories_of_one_file_each_still_pair_by_name(get_cli_error, tmp_path):
    save_image(tmp_path / "a/x.png", REFERENCE)
    save_image(tmp_path / "b/y.png", REFERENCE)
    assert "no partner" in get_cli_error("compare", tmp_path / "a", tmp_path / "b")


def test_unknown_units_and_unequal_sizes_are_refused(get_cli_error, tmp_path):
    scan = save_image(tmp_path / "a.npy", np.linspace(-1000, 1000, 400).reshape(20, 20))
    image = save_image(tmp_path / "b.png", REFERENCE[:20, :20])
    assert "different units" in get_cli_error("compare", scan, image)
    assert "64 x 80" in get_cli_error("compare", image, save_image(tmp_path / "c.png", REFERENCE))
