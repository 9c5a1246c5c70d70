import functools

import numpy as np
import pytest
from PIL import Image
from skimage import data, transform

from keras_wiener import inverse
from keras_wiener_applications.experiments.reconstruct import methods
from keras_wiener_applications.runs.directory import read_metrics

PHANTOM = transform.resize(data.shepp_logan_phantom(), (24, 24)).astype(np.float32)


def read_psnr(run):
    results = read_metrics(run)["results"]
    return {name: result["scores"]["psnr"] for name, result in results.items()}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Four patients, in Hounsfield units."""
    path = tmp_path_factory.mktemp("data") / "scans.npz"
    slices = [transform.rotate(PHANTOM, 9 * index) for index in range(16)]
    np.savez(path, x=(2000 * np.array(slices) - 1000).astype(np.int16), subject=np.arange(16) // 4)
    return path


@pytest.mark.slow
def test_ct_trains_tunes_and_scores(scans, run_cli, tmp_path):
    run = tmp_path / "run"
    subjects = "--validation-subjects", 1, "--test-subjects", 2
    budget = "--steps", 60, "--critic-steps", 60, "--tuning-images", 1
    run_cli("reconstruct", "--data", scans, "--out", run, "--angles", 12, *subjects, *budget)
    metrics, psnr = read_metrics(run), read_psnr(run)
    assert metrics["intensity"]["scaling"]["low"] == -1000
    assert metrics["data"] == {"shape": [24, 24, 1], "train": 8, "validation": 4, "test": 4}
    assert list(psnr) == ["direct", "tv", "tgv", "adversarial", "unet_mse", "unet_wiener"]
    assert all(value > psnr["direct"] + 1 for name, value in psnr.items() if name != "direct")
    tuned = metrics["results"]["adversarial"]["weight_factor"]
    assert methods.load_critic(run / "adversarial.keras").noise_factor == tuned

    radon = inverse.Radon((24, 24), 12)
    np.save(tmp_path / "sinogram.npy", radon(PHANTOM[None, ..., None])[0, ..., 0])
    options = (
        "--measurements",
        tmp_path / "sinogram.npy",
        "--size",
        24,
        "--angles",
        12,
        "--noise",
        0.05,
    )
    run_cli(
        "reconstruct",
        *options,
        "--critic",
        run / "adversarial.keras",
        "--out",
        tmp_path / "measured",
    )
    for name in ("tv", "adversarial"):
        assert np.abs(np.load(tmp_path / f"measured/{name}.npy")[0, ..., 0] - PHANTOM).mean() < 0.02


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        ("mri", "tv"),
        pytest.param("sequence", "bregman", marks=pytest.mark.slow),
        ("denoise", "tv2"),
        pytest.param("deblur", "tv", marks=pytest.mark.slow),
        ("inpaint", "tv"),
    ],
)
def test_regularized_method_beats_direct_estimate(problem, method, scans, run_cli, tmp_path):
    options = "--problem", problem, "--methods", "direct", method, "--keep", 0.4, "--validation", 0
    run_cli("reconstruct", "--data", scans, "--out", tmp_path, *options)
    assert read_psnr(tmp_path)[method] > read_psnr(tmp_path)["direct"] + 1


def test_measured_kspace_keeps_units_and_phase(run_cli, tmp_path):
    image, mask = 1e-5j * PHANTOM, inverse.line_mask((24, 24), 0.7)
    np.save(
        tmp_path / "k.npy",
        mask * np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(image), norm="ortho")),
    )
    options = "--measurements", tmp_path / "k.npy", "--noise", 1e-8
    run_cli("reconstruct", "--problem", "mri", *options, "--out", tmp_path / "run")
    assert np.abs(np.load(tmp_path / "run/tv.npy")[0, ..., 0] - image).mean() < 1e-7


def test_image_file_is_denoised(run_cli, tmp_path):
    noisy = np.random.default_rng(0).normal(128, 20, (20, 30, 3)).astype(np.uint8)
    Image.fromarray(noisy).save(tmp_path / "a.png")
    options = "--measurements", tmp_path / "a.png", "--noise", 20
    run_cli("reconstruct", "--problem", "denoise", *options, "--out", tmp_path / "run")
    actual = np.load(tmp_path / "run/tv.npy")
    assert actual.shape == (1, 20, 30, 3)
    assert np.abs(actual - 127.5).mean() < 0.015 * 255


@pytest.mark.parametrize(
    ("values", "arguments", "message"),
    [
        (np.ones((35, 12)), ("--angles", 12), "a row per angle"),
        (np.ones((3, 35)), ("--angles", 0, 1.05, 2.09), "radians"),
        (np.full((12, 35), np.nan), ("--angles", 12), "NaN"),
        (np.ones((12, 35)), (), "need --angles"),
        (np.ones((12, 35)), ("--angles", 12, "--weight", -1), ">= 0"),
        (np.ones((12, 35)), ("--problem", "mri"), "complex"),
        (np.array([{}]), ("--angles", 12), "cannot read"),
    ],
)
def test_invalid_measurements_are_rejected(values, arguments, message, get_cli_error, tmp_path):
    np.save(tmp_path / "y.npy", values)
    options = "--measurements", tmp_path / "y.npy", "--size", 24, "--noise", 1
    assert message in get_cli_error("reconstruct", *options, *arguments, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_unknown_subject_is_rejected(scans, get_cli_error, tmp_path):
    assert "no subject '7'" in get_cli_error(
        "reconstruct", "--data", scans, "--test-subjects", 7, "--out", tmp_path
    )


@pytest.mark.parametrize(("peak", "max_solves"), [(0.07, 8), (0.8, 5), (1, 5), (1.3, 5), (20, 9)])
def test_tuning_finds_peak_in_few_solves(peak, max_solves):
    factors = []

    def compute_score(factor):
        factors.append(factor)
        return -abs(np.log(factor / peak))

    assert abs(np.log2(methods.tune_weight_factor(compute_score) / peak)) <= 0.125
    assert len(factors) <= max_solves


@pytest.mark.parametrize(("slope", "expected"), [(-1, 1 / 64), (0, 1), (1, 64)])
def test_tuning_stays_within_bounds(slope, expected):
    assert methods.tune_weight_factor(lambda factor: slope * factor) == expected


@pytest.fixture
def denoise_arguments(tmp_path):
    np.save(tmp_path / "y.npy", np.random.default_rng(0).normal(PHANTOM[4:20, 4:20], 0.1))
    options = "--measurements", tmp_path / "y.npy", "--noise", 0.1, "--out", tmp_path / "run"
    return "reconstruct", "--problem", "denoise", *options


@pytest.mark.parametrize("method", ["tv_wiener", pytest.param("tgv", marks=pytest.mark.slow)])
def test_unconverged_result_is_noted(method, denoise_arguments, run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(methods, "_WIENER_MAX_ITERATIONS", 10)
    unreachable = functools.partial(inverse.reconstruct, tolerance=1e-30)
    monkeypatch.setattr(inverse, "reconstruct", unreachable)
    output = run_cli(*denoise_arguments, "--methods", "direct", method)
    [note] = [note for note in read_metrics(tmp_path / "run")["notes"] if "not converge" in note]
    assert f"{method}.npy" in note
    assert note in output
    assert note in (tmp_path / "run/report.html").read_text("utf-8")


def test_user_file_is_reported_before_solving(denoise_arguments, run_cli, get_cli_error, tmp_path):
    run_cli(*denoise_arguments, "--methods", "direct")
    (tmp_path / "run/tv.npy").write_text("user")
    assert "tv.npy" in get_cli_error(*denoise_arguments, "--overwrite")
    assert not (tmp_path / "run/.unfinished").exists()
    assert (tmp_path / "run/tv.npy").rename(tmp_path / "moved").read_text() == "user"
    assert "not converge" not in run_cli(*denoise_arguments, "--overwrite")
