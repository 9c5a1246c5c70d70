"""Files written by version 0.1 load with the results that version 0.1 computed from them.

Never regenerate `version_0_1/`: `expected.json` and `expected.npz` hold that version's results. Its
runs have no report or figure, and the U-net has fewer filters than the default, to stay small.
"""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_wiener as kw
from keras_wiener_applications import cli

FIXTURES = Path(__file__).with_name("version_0_1")
INPUTS = FIXTURES / "inputs"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text("utf-8"))
with np.load(FIXTURES / "expected.npz") as archive:
    ARRAYS = dict(archive)

# The value that `apply --format npy` writes for white in an 8-bit PNG. Version 0.1 wrote 1.
PNG_WHITE = 255


@pytest.fixture
def run_on_copy(tmp_path):
    """Run a command on a copy of a stored run, and return the command's output directory."""

    def run_command(command, run_name, *arguments):
        run_directory = shutil.copytree(FIXTURES / "runs" / run_name, tmp_path / run_name)
        output_directory = tmp_path / "output" / run_name
        cli.main(list(map(str, [command, run_directory, *arguments, "--out", output_directory])))
        return output_directory

    return run_command


@pytest.fixture
def export_run(run_on_copy):
    """Export a stored run, and return the loaded SavedModel."""
    return lambda run_name: tf.saved_model.load(str(run_on_copy("export", run_name) / "1"))


def assert_images_close(actual, expected, fraction=1e-4):
    """Assert equality to within `fraction` of the range of `expected`."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=fraction * np.ptp(expected))


def load_outputs(directory, shape):
    """Return the images of every `.npy` file in `directory`, in order, as one array."""
    arrays = [np.load(path).reshape(-1, *shape[1:]) for path in sorted(directory.rglob("*.npy"))]
    return np.concatenate(arrays)


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_compiled_model_keeps_its_loss_and_metrics(name):
    model = keras.saving.load_model(FIXTURES / f"models/{name}.keras")
    actual = model.test_on_batch(ARRAYS["x"], ARRAYS["y"], return_dict=True)
    assert actual == pytest.approx(EXPECTED["models"][name], rel=1e-4)


def test_classifier_keeps_its_neighbors():
    classifier = kw.WienerNeighborsClassifier.load(FIXTURES / "classifier.npz")
    queries, expected = ARRAYS["queries"], EXPECTED["classifier"]
    distances, indices, shifts = classifier.kneighbors(queries, return_shift=True)
    assert indices.tolist() == expected["indices"]
    assert shifts.tolist() == expected["shifts"]
    assert classifier.predict(queries).tolist() == expected["labels"]
    np.testing.assert_allclose(distances, expected["distances"], atol=1e-5)
    probabilities = classifier.predict_proba(queries)
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-4)


def test_critic_keeps_its_values_and_gradient():
    critic = keras.saving.load_model(FIXTURES / "critic.keras")
    images = ARRAYS["x"][..., :1]
    np.testing.assert_allclose(critic(images), EXPECTED["critic"]["values"], rtol=1e-4)
    assert_images_close(critic.gradient(images), ARRAYS["critic_gradient"])


@pytest.mark.parametrize(
    ("run_name", "source", "scale"),
    [
        ("compress", "color", PNG_WHITE),
        ("compress", "color_scans.npy", 1),
        ("impute", "gray", PNG_WHITE),
        ("impute", "scans.npy", 1),
    ],
)
def test_apply_keeps_the_images_of_a_run(run_on_copy, run_name, source, scale):
    """The `.npy` sources have outliers, which expose a change of the intensity scaling."""
    directory = run_on_copy("apply", run_name, INPUTS / source, "--format", "npy")
    expected = scale * ARRAYS[f"{run_name}_{Path(source).stem}"]
    assert_images_close(load_outputs(directory, expected.shape), expected)


def test_apply_keeps_the_predictions_of_a_run(run_on_copy):
    directory = run_on_copy("apply", "classify", INPUTS / "digits")
    actual = json.loads((directory / "predictions.json").read_text("utf-8"))
    assert actual == [pytest.approx(row, abs=1e-5) for row in EXPECTED["classify"]]


@pytest.mark.slow
def test_export_keeps_the_images_of_a_compress_run(export_run):
    model = export_run("compress")
    files = [path.read_bytes() for path in sorted(INPUTS.glob("color/*.png"))]
    images = tf.stack([tf.io.decode_png(file) for file in files]) / 255
    actual = model.signatures["reconstruct"](inputs=images)["outputs"]
    assert_images_close(actual, ARRAYS["compress_color"])


@pytest.mark.slow
def test_export_keeps_the_images_of_an_impute_run(export_run):
    model = export_run("impute")
    scans = tf.constant(np.load(INPUTS / "scans.npy")[..., None])
    assert_images_close(model.signatures["impute"](inputs=scans)["outputs"], ARRAYS["impute_scans"])


@pytest.mark.slow
def test_export_keeps_the_predictions_of_a_classify_run(export_run):
    model = export_run("classify")
    files = tf.constant([path.read_bytes() for path in sorted(INPUTS.glob("digits/*.png"))])
    actual = model.signatures["classify_bytes"](image_bytes=files)
    expected = EXPECTED["classify"]
    assert actual["labels"].numpy().astype(str).tolist() == [row["label"] for row in expected]
    distances = [row["distance"] for row in expected]
    np.testing.assert_allclose(actual["distances"][:, 0], distances, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("run_name", ["reconstruct", "reconstruct_simulated"])
def test_export_keeps_the_images_of_a_reconstruct_run(export_run, run_name):
    model = export_run(run_name)
    sinograms = tf.constant(np.load(INPUTS / "sinograms.npy"))
    # An iterative solver's result is defined only up to its stopping tolerance.
    for signature, fraction in [("pseudo_inverse", 1e-4), ("reconstruct", 1e-2)]:
        actual = model.signatures[signature](measurements=sinograms)["images"]
        assert_images_close(actual, ARRAYS[f"{run_name}_{signature}"], fraction)
