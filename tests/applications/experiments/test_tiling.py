import numpy as np
import pytest

from keras_wiener_applications.experiments.compress.inference import apply_in_tiles


@pytest.mark.parametrize("shape", [(1, 16, 16, 1), (2, 5, 40, 3), (1, 17, 101, 2), (1, 1, 1, 1)])
def test_a_pointwise_function_is_unchanged_by_tiling(shape):
    def compute_squares(tiles):
        assert tiles.shape[1:3] == (16, 16)
        return tiles**2

    images = np.random.default_rng(0).random(shape)
    np.testing.assert_allclose(apply_in_tiles(compute_squares, images, 16), images**2, atol=1e-6)
