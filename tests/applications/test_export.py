"""Each experiment's export, through the C++ loader, against the commands and the library."""

import io
import json

import keras
import numpy as np
import pytest
from PIL import Image
from skimage import data

import keras_wiener as kw
import served

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not served.LIBRARY.exists(), reason="needs TensorFlow for Linux"),
]
TINY_OPTIONS = "--size", 16, "--steps", 20, "--batch-size", 4


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    for index in range(20):
        path = directory / "ab"[index % 2] / f"{index:02}.png"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(data.astronaut()[20 * index :, 15 * index :][: 30 + index, :37]).save(path)
    return directory


@pytest.fixture
def export_run(run_cli, photos, tmp_path):
    """Run an experiment into `tmp_path / "run"`, and serve its export."""

    def load_export(*arguments, export=()):
        if not (tmp_path / "run").exists():
            run_cli(
                *arguments, "--data", photos, "--no-group-by-directory", "--out", tmp_path / "run"
            )
        output = run_cli("export", tmp_path / "run", "--out", tmp_path / "base/model", *export)
        return served.load_client(tmp_path / output.split()[-1])

    return load_export


def list_photos(photos, count):
    return sorted(photos.glob("a/*.png"))[:count]


def decode_file(file):
    return np.asarray(Image.open(io.BytesIO(file))) / 255


@pytest.mark.parametrize("experiment", ["compress", "impute"])
def test_a_network_serves_what_apply_writes(experiment, export_run, run_cli, photos, tmp_path):
    with export_run(experiment, "--losses", "wiener", *TINY_OPTIONS) as call:
        options = (
            "--out",
            tmp_path / "out",
            "--format",
            "npy",
            *["--resize"] * (experiment == "compress"),
        )
        run_cli("apply", tmp_path / "run", photos / "a", *options)
        for count in (1, 5):
            paths = list_photos(photos, count)
            expected = [np.load(tmp_path / f"out/{path.stem}.npy") / 255 for path in paths]
            files = [path.read_bytes() for path in paths]
            name = "impute_bytes" if experiment == "impute" else "reconstruct_bytes"
            for file, image in zip(
                call(name, image_bytes=files)["image_bytes"], expected, strict=True
            ):
                np.testing.assert_allclose(decode_file(file), image.clip(0, 1), atol=0.51 / 255)
            if experiment == "compress":
                actual = call("decode", **call("encode_bytes", image_bytes=files))["outputs"]
                np.testing.assert_allclose(actual, expected, atol=1e-4)
            else:
                actual = call("impute", inputs=[900 * decode_file(files[0]) - 50] * count)[
                    "outputs"
                ]
                np.testing.assert_allclose((actual[-1] + 50) / 900, expected[0], atol=1e-4)


def test_the_classifier_frames_files_as_apply_does(export_run, run_cli, photos, tmp_path):
    with export_run("classify", "--methods", "wiener", "--size", 16, "--distort") as call:
        actual = call(
            "classify_bytes", image_bytes=[p.read_bytes() for p in list_photos(photos, 5)]
        )
    run_cli("apply", tmp_path / "run", photos / "a", "--out", tmp_path / "out")
    expected = json.loads((tmp_path / "out/predictions.json").read_text())[:5]
    assert [label.decode() for label in actual["labels"]] == [row["label"] for row in expected]
    np.testing.assert_allclose(
        actual["distances"][:, 0], [row["distance"] for row in expected], atol=1e-4
    )


def test_the_sampler_decodes_its_codes(export_run, tmp_path):
    options = "--methods", "wiener", "--samples", 4, "--diffusion-steps", 5
    with export_run("generate", *TINY_OPTIONS, *options) as call:
        actual, files = call("sample", seeds=[3]), call("sample_bytes", seeds=[1, 3])["image_bytes"]
    codes = kw.WienerDiffusion(np.load(tmp_path / "run/references.npy")).sample(1, 3, steps=5)
    decoder = keras.saving.load_model(tmp_path / "run/autoencoder.keras").get_layer("decoder")
    np.testing.assert_allclose(actual["samples"], decoder(codes), atol=1e-4)
    np.testing.assert_allclose(decode_file(files[1]), actual["samples"][0], atol=0.51 / 255)


def test_reconstruction_keeps_its_operator_and_tuned_weight(export_run, get_cli_error, tmp_path):
    radon = kw.inverse.Radon((16, 16), 30)
    operator = radon / radon.norm()
    y = operator(data.astronaut()[None, :16, :16].astype(np.float32) / 255)
    with export_run("reconstruct", *TINY_OPTIONS, "--methods", "tv", "unet_mse") as call:
        actual = call("reconstruct", measurements=y)["images"]
    factor = json.loads((tmp_path / "run/metrics.json").read_text())["results"]["tv"][
        "weight_factor"
    ]
    expected = kw.inverse.reconstruct(
        operator, y, kw.inverse.TV(), noise_level=0.02 * factor, nonnegative=True
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    with export_run(export=("--model", "unet_mse")) as call:
        actual = call("reconstruct", measurements=y)["images"]
    unet = keras.saving.load_model(tmp_path / "run/unet_mse.keras")
    np.testing.assert_allclose(actual, unet(operator.pseudo_inverse(y)), atol=1e-4)
    assert "tv, unet_mse" in get_cli_error("export", tmp_path / "run", "--model", "tgv")
    assert "no finished run" in get_cli_error("export", tmp_path)


def test_a_random_mask_serves_only_its_training_size(export_run, photos):
    with export_run("impute", "--mask", "random", "--losses", "mse", *TINY_OPTIONS) as call:
        images = np.random.default_rng(0).random((1, 16, 16, 3), np.float32)
        mask = np.random.default_rng(0).random((16, 16)) < 1 / 4
        actual = call("impute", inputs=np.where(mask[..., None], images, np.nan))["outputs"]
        np.testing.assert_array_equal(actual[:, mask], images[:, mask])
        assert np.isfinite(actual).all()
        with pytest.raises(served.RequestError):
            call("impute_bytes", image_bytes=[list_photos(photos, 1)[0].read_bytes()])
