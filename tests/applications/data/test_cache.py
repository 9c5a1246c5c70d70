import numpy as np
import pytest

from keras_wiener_applications.data.pipeline import Pipeline
from keras_wiener_applications.data.record import ImageRecord
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.experiments.loading import cache_squares


def cache_arrays(*arrays, **fields):
    records = (ImageRecord(name=f"{i}.x", pixels=x, **fields) for i, x in enumerate(arrays))
    return cache_squares(records, 16)


def test_mixed_sizes_and_colors_become_one_shape():
    wide = np.pad(np.full((32, 32), 0.2), [(0, 0), (9, 9)])
    cache = cache_arrays(wide, np.ones((7, 5, 1)) * [0.2, 0.4, 0.6], nominal_range=(0, 1))
    colors = np.array([[0.2] * 3, [0.2, 0.4, 0.6]])[:, None, None]
    np.testing.assert_allclose(
        cache.read_images([0, 1]), np.tile(colors, (1, 16, 16, 1)), atol=1e-6
    )


@pytest.mark.parametrize("channel_count", [1, 2, 4, 7])
@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (3000, -1000), (1e-30, 0), (1, 1e9)])
def test_scaling_is_invertible_and_never_clips(channel_count, gain, offset):
    images = np.random.default_rng(0).random((3, 16, 16, channel_count))
    images[1, 2, 3] = 50
    cache = cache_arrays(*(gain * images + offset))
    scaled = cache.read_images(range(3)).astype(np.float64)
    assert 0 <= scaled.min() < scaled.max() <= 1
    restored = cache.intensity.scaling.restore_values(scaled)
    np.testing.assert_allclose((restored - offset) / gain, images, atol=1e-5)


def test_unequal_channel_counts_name_the_file():
    with pytest.raises(UserError, match=r"1\.x has 2 channels"):
        cache_arrays(np.eye(16), np.ones((16, 16, 2)))


def test_uneven_spacing_is_resampled_to_square_pixels():
    stripes = np.tile(np.arange(32.0), (16, 1))
    [actual] = cache_arrays(stripes, spacing=(2, 1), nominal_range=(0, 31)).read_images([0])
    np.testing.assert_allclose(31 * actual[0, 1:-1, 0], np.arange(2.5, 30, 2), atol=1e-4)


def test_padding_reads_as_black_or_as_the_requested_value():
    pixels, valid_mask = np.arange(256.0).reshape(16, 16), np.tri(16, dtype=bool)
    cache = cache_arrays(np.where(valid_mask, pixels, -5000), valid_mask=valid_mask)
    np.testing.assert_allclose(
        255 * cache.read_images([0])[0, ..., 0], pixels * valid_mask, atol=1e-4
    )
    np.testing.assert_array_equal(np.isnan(cache.read_images([0], np.nan)[0, ..., 0]), ~valid_mask)


def test_batches_cover_each_epoch_and_depend_only_on_the_step():
    cache = cache_arrays(*(np.full((16, 16), i) for i in range(12)), nominal_range=(0, 255))
    pipeline = Pipeline(cache, lambda images: images, 4, target_noise=0.1)

    def read_batches(steps):
        dataset = pipeline.make_training_dataset(np.arange(12), steps, 0, True)
        return np.array(list(dataset.as_numpy_iterator()))

    batches = read_batches(range(6))
    np.testing.assert_array_equal(batches[4:], read_batches(range(4, 6)))
    first, second = np.round(255 * batches[:, 0, :, 0, 0, 0]).reshape(2, 12).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(12))
    assert np.std(batches[:, 1] - batches[:, 0]) == pytest.approx(0.1, rel=0.05)
