import numpy as np
import pytest
import tensorflow as tf
from skimage import data, metrics

import keras_wiener as kw
from keras_wiener import backend
from keras_wiener.image_quality import compute_pixel_scores, compute_ssim

REFERENCES = np.stack([data.astronaut()[64:160, 160:288], data.chelsea()[80:176, 120:248]])
REFERENCES = REFERENCES.astype(np.float32) / 255
CANDIDATES = 0.9 * np.roll(REFERENCES, 1, axis=2)


def compute_expected_scores(references, candidates):
    pairs = list(zip(references.astype(float), candidates.astype(float), strict=True))
    options = {"data_range": 1, "channel_axis": -1, "use_sample_covariance": False}
    return {
        "mae": [np.abs(a - b).mean() for a, b in pairs],
        "mse": [metrics.mean_squared_error(*pair) for pair in pairs],
        "psnr": [metrics.peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs],
        "ssim": [
            metrics.structural_similarity(*p, gaussian_weights=True, **options) for p in pairs
        ],
    }


def assert_scores_close(actual, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=3e-6, err_msg=name)


@pytest.mark.parametrize(("repeats", "offset"), [(1, 0), (5, 0), (1, -300)])
def test_scores_match_scikit_image(repeats, offset):
    images = [np.tile(x, (1, 1, repeats, 1)) + offset for x in (REFERENCES, CANDIDATES)]
    actual = compute_pixel_scores(*images)
    assert_scores_close(actual, compute_expected_scores(*images))
    np.testing.assert_allclose(actual["wiener"], kw.wiener_loss(*images), rtol=1e-6)


@pytest.mark.slow
def test_scores_are_accurate_on_large_images():
    images = [np.tile(x[:1, ..., :1], (1, 20, 16, 1)) for x in (REFERENCES, CANDIDATES)]
    assert_scores_close(compute_pixel_scores(*images), compute_expected_scores(*images))


@pytest.mark.slow
def test_one_graph_scores_any_shape():
    score = tf.function(compute_pixel_scores, autograph=False).get_concrete_function(
        *[tf.TensorSpec([None] * 4)] * 2
    )
    rng = np.random.default_rng(0)
    for shape in [(1, 11, 11, 1), (2, 64, 75, 2), (1, 12, 138, 5)]:
        references = rng.random(shape, np.float32)
        candidates = references + 0.2 * rng.random(shape, np.float32)
        actual = score(tf.constant(references), tf.constant(candidates))
        assert_scores_close(actual, compute_expected_scores(references, candidates))
    with pytest.raises(tf.errors.InvalidArgumentError, match="at least 11"):
        score(*[tf.zeros((1, 10, 12, 1))] * 2)


def test_identical_images_get_the_best_scores():
    actual = compute_pixel_scores(REFERENCES[:1], REFERENCES[:1])
    expected = {"mae": 0, "mse": 0, "psnr": 100, "ssim": 1, "wiener": 0}
    assert {name: float(score[0]) for name, score in actual.items()} == expected


def test_masked_scores_equal_those_of_the_valid_rectangle():
    mask = np.zeros(REFERENCES.shape[:3], bool)
    mask[:, 20:70, 30:] = True
    first, second = (
        compute_pixel_scores(
            *(np.where(mask[..., None], x, fill) for x in (REFERENCES, CANDIDATES)), mask
        )
        for fill in (np.nan, -2000)
    )
    crops = REFERENCES[:, 20:70, 30:], CANDIDATES[:, 20:70, 30:]
    assert_scores_close(first, compute_expected_scores(*crops) | {"wiener": second["wiener"]})
    np.testing.assert_allclose(first["wiener"], kw.wiener_loss(*crops), rtol=0.2)


def test_ssim_renormalizes_windows_if_none_is_complete():
    mask = np.ones((2, 16, 16), bool)
    mask[0, ::2] = mask[1] = False
    actual = compute_ssim(np.full((2, 16, 16, 1), 0.5), np.full((2, 16, 16, 1), 0.25), mask)
    np.testing.assert_allclose(actual, [(0.25 + 1e-4) / (0.3125 + 1e-4), 1])


@pytest.mark.parametrize("is_masked", [False, True])
def test_ssim_gradient_matches_finite_differences(is_masked):
    rng = np.random.default_rng(0)
    references, candidates, direction = rng.random((3, 1, 14, 270, 2))
    mask = rng.random((1, 14, 270)) > 0.01 if is_masked else None
    variable = tf.Variable(candidates)
    with tf.GradientTape() as tape:
        ssim = compute_ssim(references, variable, mask)
    above, below = (
        compute_ssim(references, candidates + step * direction, mask)[0] for step in (1e-6, -1e-6)
    )
    actual = np.sum(tape.gradient(ssim, variable) * direction)
    assert actual == pytest.approx(float(above - below) / 2e-6, rel=1e-5)


def test_ssim_on_a_gpu_is_unaffected_by_tf32(monkeypatch):
    def round_to_tf32(x):
        return tf.cast(tf.cast(x, tf.float16), x.dtype) if x.dtype == tf.float32 else x

    expected = compute_ssim(REFERENCES, CANDIDATES)
    monkeypatch.setattr(
        tf.Tensor, "__matmul__", lambda a, b: tf.matmul(round_to_tf32(a), round_to_tf32(b))
    )
    assert np.abs(compute_ssim(REFERENCES, CANDIDATES) - expected).max() > 2e-5
    monkeypatch.setattr(backend.tensorflow, "_has_visible_gpu", lambda: True)
    np.testing.assert_allclose(compute_ssim(REFERENCES, CANDIDATES), expected, atol=2e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((REFERENCES, CANDIDATES[:1]), "shape of `references`"),
        ((REFERENCES[:, :10], CANDIDATES[:, :10]), "at least 11"),
        ((REFERENCES, CANDIDATES, np.ones((2, 96), bool)), "valid_mask"),
    ],
)
def test_invalid_shapes_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        compute_ssim(*arguments)
