"""`reconstruct` takes and returns values in the units of the user's files."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import data

CRITIC = Path(__file__).parents[1] / "compatibility/version_0_1/critic.keras"


@pytest.mark.parametrize(("dtype", "density"), [("uint8", 5), ("uint16", 100), ("int32", 5000)])
def test_an_integer_sinogram_keeps_its_units(dtype, density, run_cli, tmp_path):
    chords = 2 * np.sqrt(np.clip(12**2 - (np.arange(32) - 15.5) ** 2, 0, None))
    tifffile.imwrite(tmp_path / "s.tif", np.tile((density * chords).round(), (40, 1)).astype(dtype))
    options = "--size", 32, "--angles", 40, "--methods", "direct", "--out", tmp_path / "run"
    run_cli("reconstruct", "--measurements", tmp_path / "s.tif", *options)
    actual = np.load(tmp_path / "run/direct.npy")[0, 12:20, 12:20].mean()
    assert actual == pytest.approx(density, rel=0.02)


@pytest.mark.slow
def test_an_image_file_and_its_scaled_array_give_the_same_result(run_cli, get_cli_error, tmp_path):
    image = data.camera()[100:124, 200:224]
    Image.fromarray(image).save(tmp_path / "y.png")
    np.save(tmp_path / "y.npy", image / 255)
    common = "reconstruct", "--problem", "denoise", "--critic", CRITIC, "--measurements"
    for name, noise in (("y.png", 5.1), ("y.npy", 0.02)):
        run_cli(*common, tmp_path / name, "--noise", noise, "--out", tmp_path / name[2:])
    for method in ("tv", "adversarial"):
        actual, expected = (np.load(tmp_path / f"{run}/{method}.npy") for run in ("png", "npy"))
        np.testing.assert_allclose(actual / 255, expected, atol=5e-3)
    options = tmp_path / "y.png", "--noise", 0.02, "--out", tmp_path / "run"
    assert "white is 255" in get_cli_error(*common, *options)


@pytest.mark.parametrize(("options", "expected"), [((), 3500), (("--window", -1000, 1000), 2000)])
def test_ct_is_clipped_only_to_a_given_window(options, expected, run_cli, tmp_path):
    np.save(tmp_path / "ct.npy", np.random.default_rng(0).integers(-1000, 2501, (40, 16, 16)))
    options += "--data", tmp_path / "ct.npy", "--methods", "direct", "--out", tmp_path / "run"
    run_cli("reconstruct", *options)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["intensity"]["data_range"] == pytest.approx(expected, abs=3)
