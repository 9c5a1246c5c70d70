import numpy as np
import pytest
import tensorflow as tf

from keras_wiener_applications.experiments.impute import masks
from keras_wiener_applications.experiments.impute.inference import Imputer


@pytest.mark.parametrize(
    ("kind", "fraction"),
    [("columns", 1 / 4), ("rows", 1 / 4), ("grid", 1 / 16), ("random", 1 / 4)],
)
def test_bicubic_restores_a_smooth_image(kind, fraction):
    rows, columns = np.indices((64, 62)) / 64
    image = (rows**3 + rows * columns - columns**2)[None, ..., None]
    mask = masks.make_sampling_mask(kind, 4, 64, 62)
    assert mask.mean() == pytest.approx(fraction, rel=0.1)
    np.testing.assert_array_equal(Imputer(kind, 4, False).make_mask(tf.constant(image)), mask)
    error = masks.interpolate_bicubic(image * mask[..., None], mask) - image
    assert np.abs(error[:, 6:-6, 6:-6]).max() < 2e-3


@pytest.mark.parametrize("seed", range(3))
def test_scaling_matches_numpy(seed):
    images = np.random.default_rng(seed).standard_cauchy((2, 9, 11, 2))
    low, first, third, high = np.percentile(
        images[:, :, ::4], [0, 25, 75, 100], axis=(1, 2, 3), keepdims=True
    )
    actual = Imputer("columns", 4, False).normalize_images(tf.constant(images))[0]
    np.testing.assert_allclose(actual, (images - low) / (high - low))
    low, high = np.maximum(low, 4 * first - 3 * third), np.minimum(high, 4 * third - 3 * first)
    actual = Imputer("columns", 4, True).normalize_images(tf.constant(images))[0]
    np.testing.assert_allclose(actual, np.clip((images - low) / (high - low), 0, 1))


def test_the_paper_scaling_keeps_a_small_object():
    image = np.pad(np.full((1, 1, 1, 1), 9.0), [(0, 0), (4, 4), (4, 4), (0, 0)])
    actual = Imputer("columns", 4, True).normalize_images(tf.constant(image))[0]
    np.testing.assert_array_equal(actual, image / 9)
