import json

import keras
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from keras_wiener_applications.experiments.generate import samplers
from keras_wiener_applications.experiments.generate.scores import Judge, Novelty, SampleScorer
from keras_wiener_applications.models import build_latent_autoencoder


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


@pytest.mark.slow
def test_default_run_outperforms_gaussian_baseline(run_cli, get_cli_error, tmp_path):
    run = tmp_path / "run"
    run_cli("generate", "--out", run, "--steps", 300, "--samples", 128, "--references", 600)
    metrics = read_metrics(run)
    scores = {name: result["scores"] for name, result in metrics["results"].items()}
    assert list(scores) == ["real", "gaussian", "mixture", "kde", "equation10", "wiener"]
    assert scores["wiener"]["frechet"] < scores["gaussian"]["frechet"]
    assert scores["wiener"]["confidence"] > scores["equation10"]["confidence"] + 0.05
    assert scores["kde"]["code_novelty"] == pytest.approx(
        scores["wiener"]["code_novelty"], abs=0.02
    )
    assert metrics["judge_accuracy"] > 0.9
    assert np.mean(list(metrics["conditioned_accuracy"].values())) > 0.85

    decoder = keras.saving.load_model(run / "autoencoder.keras").get_layer("decoder")
    assert decoder(np.load(run / "samples-wiener.npy")).shape == (128, 28, 28, 1)
    assert np.load(run / "references.npy").shape == (600, 31)
    assert "takes no input" in get_cli_error(
        "apply", run, run / "figure.png", "--out", tmp_path / "new"
    )


def test_pixel_space_samples_unlabeled_color_images(run_cli, tmp_path):
    rng = np.random.default_rng(0)
    images = np.zeros((60, 8, 8, 3))
    images[::2, :4, :, 0] = images[1::2, 4:, :, 2] = 0.8
    np.save(tmp_path / "x.npy", images + 0.1 * rng.random(images.shape))
    arguments = ["--space", "pixels", "--samples", 20, "--diffusion-steps", 30]
    run_cli("generate", "--data", tmp_path / "x.npy", *arguments, "--out", tmp_path / "run")
    samples = np.load(tmp_path / "run" / "samples-wiener.npy").reshape(20, -1)
    distances = cdist(samples, images[:2].reshape(2, -1) + 0.05, "chebyshev")
    assert distances.min(axis=1).max() < 0.1 and set(distances.argmin(axis=1)) == {0, 1}
    assert set(read_metrics(tmp_path / "run")["results"]["wiener"]["scores"]) == {
        "image_novelty",
        "variety",
    }


def test_invalid_arguments_are_reported(get_cli_error, tmp_path):
    np.save(tmp_path / "few.npy", np.random.default_rng(0).random((6, 8, 8)))
    for arguments, message in (
        (["--label", "cat"], "no image has the label 'cat'"),
        (["--size", 30], "multiple of 4"),
        (["--space", "pixels", "--methods", "mixture"], "needs --space codes"),
        (["--data", tmp_path / "few.npy"], "too few"),
    ):
        assert message in get_cli_error("generate", *arguments, "--out", tmp_path / "run")


@pytest.mark.parametrize(("shape", "length"), [((28, 28, 1), 31), ((64, 64, 3), 51)])
def test_latent_autoencoder_matches_paper_architecture(shape, length):
    model = build_latent_autoencoder(shape, length)
    layer_types = [type(layer).__name__ for part in model.layers[1:] for layer in part.layers]
    assert (
        sum("Conv" in layer_type for layer_type in layer_types),
        layer_types.count("Dense"),
    ) == (6, 2)
    assert model.get_layer("encoder").output_shape == (None, length)
    assert model.output_shape == (None, *shape)


def test_scores_match_closed_form_in_one_dimension():
    references = np.arange(0.0, 100, 10)[:, None]
    judge = Judge(lambda x: np.c_[x, 90 - x] * 9, lambda x: x, references)
    scorer = SampleScorer(references, references[:4] + 4, lambda x: x, judge)
    assert scorer(references + 1) == pytest.approx(
        {"confidence": 1, "rarest": 0.5, "commonest": 0.5, "frechet": 1}
        | {"code_novelty": 0.25, "image_novelty": 0.25, "variety": 1}
    )


def test_kernel_density_reaches_target_novelty():
    rng = np.random.default_rng(1)
    references, real = rng.normal(size=(2, 300, 8)).astype(np.float32)
    samples = samplers.sample_kernel_density(references, 400, 0, Novelty(references, real), 0.6)
    ratio = np.median(cdist(samples, references).min(1)) / np.median(cdist(real, references).min(1))
    assert ratio == pytest.approx(0.6, abs=0.01)
