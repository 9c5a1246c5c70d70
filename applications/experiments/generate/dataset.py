"""The images that `generate` works on."""

from keras_wiener_applications.data.cache import ImageCache
from keras_wiener_applications.data.datasets.digits import read_digits
from keras_wiener_applications.experiments import loading
from keras_wiener_applications.experiments.generate.settings import GenerateSettings

_MIN_SIZE, _MAX_DEFAULT_SIZE = 8, 64


def cache_images(settings: GenerateSettings) -> ImageCache:
    records = loading.read_records(settings, read_digits(), "middle")
    shape, records = loading.get_first_shape(records)
    default_size = min(max(min(shape[:2]) // 4 * 4, _MIN_SIZE), _MAX_DEFAULT_SIZE)
    return loading.cache_squares(records, settings.size or default_size)
