import numpy as np
import pytest

import reference
from keras_wiener_applications import settings
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.training import losses


@pytest.mark.parametrize("shape", [(2, 8, 8, 3), (2, 7, 9, 1)])
def test_focal_frequency_loss_matches_numpy(shape):
    def compute_expected(y, x):
        distance = abs(np.fft.fft2(x - y, norm="ortho"))
        return np.mean(distance / distance.max() * distance**2)

    y, x = reference.make_pair(shape)
    expected = reference.map_planes(compute_expected, y, x).mean(axis=-1)
    np.testing.assert_allclose(losses.focal_frequency_loss(y, x), expected, rtol=1e-5)


@pytest.mark.parametrize("name", settings.LOSSES)
def test_every_listed_loss_is_zero_only_at_the_target(name):
    y, x = reference.make_pair((1, 16, 16, 1))
    loss = losses.parse_loss(name, 0.1, (16, 16, 1)).loss
    assert abs(np.mean(loss(y, y))) < 1e-6 < np.mean(loss(y, x))


def test_options_reach_the_loss():
    loss_spec = losses.parse_loss(
        "wiener:weighting=uniform,window=8,learning_rate=0.5", 0.1, (16, 16, 1)
    )
    config = loss_spec.loss.get_config()
    assert (config["weighting"], loss_spec.learning_rate) == ("uniform", 0.5)
    for text in ("l2", "wiener:windw=8", "wiener:max_lag=-1", "ssim:size=3", "mse:learning_rate=0"):
        with pytest.raises(UserError):
            losses.parse_loss(text, 0.1, (16, 16, 1))
