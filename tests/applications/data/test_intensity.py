import numpy as np
import pytest
from skimage import data

from keras_wiener_applications.data import transforms
from keras_wiener_applications.data.record import ImageRecord
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.experiments.loading import cache_squares

CAMERA = data.camera()[::8, ::8].astype(np.float64)
CAMERA[0, :2] = 0, 255


def cache_arrays(*arrays, data_range=None):
    records = (
        ImageRecord(name=str(i), pixels=x, nominal_range=(0, 255) if x.dtype == np.uint8 else None)
        for i, x in enumerate(arrays)
    )
    return cache_squares(map(transforms.detect_padding, records), 64, data_range)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        ((CAMERA / 8).astype(np.uint8), 255),
        (CAMERA.astype(np.uint16), 255),
        ((CAMERA * 4).astype(np.uint16), 1023),
        ((CAMERA * 16).astype(np.uint16), 4095),
        ((CAMERA * 257).astype(np.uint16), 65535),
        ((CAMERA + 40000).astype(np.uint16), 255),
        ((CAMERA * 8 - 1000).astype(np.int16), 2040),
        (CAMERA / 300, 1),
        (CAMERA * 1e-5, 255e-5),
        (CAMERA * 1.5, 382.5),
    ],
)
def test_data_range_follows_the_values(pixels, expected):
    assert cache_arrays(pixels).intensity.data_range.span == pytest.approx(expected)


def test_outliers_and_padding_change_the_scaling_but_not_the_data_range():
    scan = CAMERA * 8 - 1000
    scan[30, 30], scan[60:] = 30_000, -3024
    intensity = cache_arrays(scan, scan.T / 2 * (scan.T > -3000)).intensity
    assert (intensity.data_range.low, intensity.data_range.high) == (-1000, 1040)
    assert (intensity.scaling.low, intensity.scaling.high) == (-1000, 30_000)
    np.testing.assert_allclose(intensity.to_score_units(np.array([0, 2040 / 31_000])), [0, 1])


def test_the_data_range_option_leaves_the_scaling_alone():
    intensity = cache_arrays((CAMERA * 16).astype(np.uint16), data_range=65535).intensity
    assert (intensity.data_range.low, intensity.data_range.high) == (0, 65535)
    assert intensity.scaling.high == 4095
    assert "65535" in intensity.describe_range()


def test_mixed_depths_are_converted_to_one_unit():
    cache = cache_arrays(CAMERA.astype(np.uint8), (257 * CAMERA).astype(np.uint16), CAMERA / 255)
    np.testing.assert_allclose(cache.read_images(range(3))[..., 0], [CAMERA / 255] * 3, atol=1e-6)


def test_units_that_cannot_be_converted_are_refused():
    with pytest.raises(UserError, match="mixes units"):
        cache_arrays(CAMERA.astype(np.uint8), (CAMERA * 8 - 1000).astype(np.int16))
