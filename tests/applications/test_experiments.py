"""`compress` and `impute`, and `apply` on their runs."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import data

from keras_wiener_applications import cli

TINY_OPTIONS = ("--size", 16, "--batch-size", 4)
TEST_INDICES = np.random.default_rng(0).permutation(20)[-4:]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data") / "<b>photos"
    directory.mkdir()
    for index in range(20):
        crop = data.astronaut()[20 * index :, 15 * index :][: 40 + index, :48]
        Image.fromarray(crop).save(directory / f"{index:02}.png")
    return directory


@pytest.fixture(scope="module")
def stars(tmp_path_factory):
    """A 12-bit star field, most of whose range lies far beyond its quartiles."""
    sky = data.hubble_deep_field()[:64, :80, 1].astype(np.uint16) * 16
    path = tmp_path_factory.mktemp("data") / "stars.npy"
    np.save(path, sky.reshape(4, 16, 5, 16).swapaxes(1, 2).reshape(20, 16, 16))
    return path


@pytest.fixture(scope="module")
def runs(photos, stars, tmp_path_factory):
    """A color run of `compress` and a gray run of `impute`."""
    root = tmp_path_factory.mktemp("runs")
    for name, source in (("compress", photos), ("impute", stars)):
        arguments = name, "--data", source, "--out", root / name, "--steps", 60, *TINY_OPTIONS
        cli.main(list(map(str, arguments)))
    return root


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


def read_image(path):
    with Image.open(path) as image:
        return np.asarray(image)


@pytest.mark.parametrize(("name", "data_range"), [("compress", 255), ("impute", 4095)])
def test_a_run_writes_its_outputs(runs, name, data_range):
    run, metrics = runs / name, read_metrics(runs / name)
    visible = {path.name for path in run.iterdir() if not path.name.startswith(".")}
    assert visible == {"metrics.json", "figure.png", "report.html", "mse.keras", "wiener.keras"}
    assert [metrics["data"][split] for split in ("train", "validation", "test")] == [14, 2, 4]
    assert list(metrics["results"]) == ["bicubic"] * (name == "impute") + ["mse", "wiener"]
    assert metrics["intensity"]["data_range"] == data_range
    page = (run / "report.html").read_text()
    assert f"{metrics['results']['wiener']['scores']['psnr']:.2f}" in page
    assert f"data range is {data_range}" in page
    assert "20 groups, one per image" in page
    assert ("&lt;b&gt;photos" in page) == (name == "compress")
    assert "<b>" not in page
    assert page.count('src="') == page.count('src="data:image/png;base64,') == 2


def test_compress_reports_the_scores_of_its_saved_model(runs, photos, run_cli, tmp_path):
    run_cli("apply", runs / "compress", photos, "--out", tmp_path, "--resize", "--format", "npy")
    errors = []
    for index in TEST_INDICES:
        image = Image.fromarray(read_image(photos / f"{index:02}.png"))
        side = min(image.size)
        left, top = ((length - side) // 2 for length in image.size)
        square = image.crop((left, top, left + side, top + side))
        expected = np.asarray(square.resize((16, 16), Image.Resampling.BILINEAR))
        errors.append(np.mean((np.load(tmp_path / f"{index:02}.npy") - expected) ** 2) / 255**2)
    reported = read_metrics(runs / "compress")["results"]["wiener"]["scores"]["mse"]
    assert reported == pytest.approx(np.mean(errors), rel=0.01)


def test_impute_scores_against_unclipped_images_and_keeps_measured_pixels(
    runs, stars, run_cli, tmp_path
):
    run_cli("apply", runs / "impute", stars, "--out", tmp_path)
    expected, actual = np.load(stars), np.load(tmp_path / "stars.npy")
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual[..., ::4], expected[..., ::4])
    errors = (np.minimum(actual, 4095) - expected.astype(float))[TEST_INDICES] / 4095
    reported = read_metrics(runs / "impute")["results"]["wiener"]["scores"]["mse"]
    assert reported == pytest.approx(np.mean(errors**2), rel=0.01)


def test_impute_applies_at_any_size_and_never_sees_missing_pixels(runs, run_cli, tmp_path):
    scan = data.astronaut()[:21, :30] * 4.5 + 100
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/complete.npy", scan)
    np.save(tmp_path / "in/sparse.npy", scan * (np.arange(30) % 4 == 0)[:, None])
    run_cli("apply", runs / "impute", tmp_path / "in", "--out", tmp_path / "out")
    complete, sparse = (np.load(tmp_path / f"out/{name}.npy") for name in ("complete", "sparse"))
    np.testing.assert_array_equal(complete, sparse)
    assert np.abs(complete - scan).mean() < 0.25 * scan.mean()


@pytest.mark.parametrize("name", ["compress", "impute"])
def test_apply_keeps_each_size_type_format_and_unit(runs, name, run_cli, tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    source.mkdir()
    gray = data.camera()[100:145:, 200:270].copy()
    gray[0, :8] = np.repeat([0, 255], 4)
    color = np.dstack([data.coffee()[:40, :9], gray[:40, :9]])
    Image.fromarray(gray).save(source / "gray.png")
    Image.fromarray(color).save(source / "color.png")
    Image.fromarray(gray.astype(np.uint16) * 16).save(source / "deep.png")
    tifffile.imwrite(source / "stack.tif", np.stack([gray] * 5) * 7.5 - 1000)
    affine = np.diag([3.0, -2, 2, 1])
    volume = np.stack([gray] * 3).astype(np.uint16) * 16
    nibabel.save(nibabel.Nifti1Image(volume, affine), source / "head.nii.gz")
    assert "11 images" in run_cli("apply", runs / name, source, "--out", output)

    expected = read_image(output / "gray.png")
    assert (expected.shape, expected.dtype) == (gray.shape, np.uint8)
    assert np.abs(expected - gray.astype(float)).mean() < 60
    np.testing.assert_array_equal(read_image(output / "color.png")[..., 3], color[..., 3])
    deep, stack = read_image(output / "deep.png"), tifffile.imread(output / "stack.tif")
    assert (deep.dtype, stack.dtype, stack.shape) == (np.uint16, np.float64, (5, 45, 70))
    for actual in (deep / 16, (stack[4] + 1000) / 7.5):
        np.testing.assert_allclose(actual.clip(0, 255), expected, atol=2)
    head = nibabel.load(output / "head.nii.gz")
    assert (head.shape, head.get_data_dtype()) == (volume.shape, np.uint16)
    np.testing.assert_array_equal(head.affine, affine)


def test_apply_writes_12_bit_data_as_a_visible_png(runs, stars, run_cli, tmp_path):
    run_cli("apply", runs / "impute", stars, "--out", tmp_path, "--format", "png")
    actual = np.stack([read_image(tmp_path / f"stars#{index}.png") for index in range(20)])
    np.testing.assert_allclose(actual[..., ::4], np.load(stars)[..., ::4] * 255.0 / 4095, atol=0.51)


def test_apply_writes_all_or_nothing_and_only_inside_its_output(
    runs, photos, get_cli_error, tmp_path
):
    run, output = runs / "compress", tmp_path / "out"
    np.save(tmp_path / "bands.npy", np.ones((1, 16, 16, 2)))
    two_channels = (tmp_path / "bands.npy").read_bytes()
    (tmp_path / "bands.npy").unlink()
    for bad_name, content, message in (
        ("z.png", b"junk", "z.png"),
        ("z.npy", two_channels, "has 2 channels, but the model takes 3"),
        ("00.bmp", (photos / "00.png").read_bytes(), "00.png"),
        (f"{tmp_path}/escaped.png", (photos / "00.png").read_bytes(), "outside"),
    ):
        with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
            archive.write(photos / "00.png", "00.png")
            archive.writestr(bad_name, content)
        arguments = "apply", run, tmp_path / "in.zip", "--out", output, "--format", "png"
        assert message in get_cli_error(*arguments)
        assert [path.name for path in tmp_path.iterdir()] == ["in.zip"]
    assert "not empty" in get_cli_error("apply", run, photos, "--out", photos)
    assert "mse, wiener" in get_cli_error("apply", run, photos, "--out", output, "--model", "l1")


@pytest.mark.slow
def test_only_the_paper_preset_clips(stars, run_cli, get_cli_error, tmp_path):
    run = tmp_path / "run"
    assert "needs --data" in get_cli_error("impute", "--preset", "paper", "--out", run)
    options = "--steps", 2, "--losses", "equation7", "--no-perceptual", "--size", 16
    run_cli("impute", "--preset", "paper", "--data", stars, "--out", run, *options)
    metrics = read_metrics(run)
    assert (metrics["settings"]["learning_rate"], metrics["settings"]["batch_size"]) == (0.01, 32)
    assert (metrics["data"]["train"], metrics["data"]["test"]) == (16, 4)
    assert metrics["intensity"]["scaling"] == {"rule": "measured_quartiles"}
    run_cli("apply", run, stars, "--out", tmp_path / "out")
    assert np.load(tmp_path / "out/stars.npy").max() < 0.7 * np.load(stars)[..., ::4].max()


@pytest.mark.parametrize(
    "options",
    [("--size", 18), ("--steps", 0), ("--learning-rate", "nan"), ("--steps", 1, "--epochs", 1)],
)
def test_bad_options_are_named(get_cli_error, tmp_path, options):
    assert options[0] in get_cli_error("compress", "--out", tmp_path, *options)


def test_a_script_reports_bad_data_in_one_line_before_loading_tensorflow(tmp_path):
    (tmp_path / "bad.jpg").write_text("junk")
    script = Path(__file__).parents[2] / "applications/compress.py"
    options = "--data", tmp_path, "--out", tmp_path / "out"
    process = subprocess.run(
        [sys.executable, "-X", "importtime", script, *options], capture_output=True, text=True
    )
    [line] = [line for line in process.stderr.splitlines() if not line.startswith("import time")]
    assert process.returncode == 1
    assert line.startswith("keras-wiener: error: cannot read bad.jpg")
    assert "tensorflow" not in process.stderr
