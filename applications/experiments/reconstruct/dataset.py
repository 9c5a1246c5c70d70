"""The ground-truth images from which `reconstruct` simulates measurements."""

import dataclasses
import functools

import numpy as np

from keras_wiener_applications.data import transforms
from keras_wiener_applications.data.cache import ImageCache
from keras_wiener_applications.data.datasets.phantoms import read_phantoms
from keras_wiener_applications.data.datasets.photographs import read_photographs
from keras_wiener_applications.experiments import loading
from keras_wiener_applications.experiments.reconstruct.settings import ReconstructSettings

_MIN_SIZE, _BUILT_IN_SIZE, _MAX_DEFAULT_SIZE = 16, 64, 128


def cache_images(settings: ReconstructSettings) -> ImageCache:
    is_scan = settings.problem in ("ct", "mri", "sequence")
    built_in = (read_phantoms if is_scan else read_photographs)(settings.size or _BUILT_IN_SIZE)
    records = loading.read_records(settings, built_in)
    if settings.window:
        low, high = settings.window
        records = (
            dataclasses.replace(x, pixels=np.clip(x.pixels, low, high), nominal_range=(low, high))
            for x in records
        )
    shape, records = loading.get_first_shape(loading.skip_constant_images(records))
    size = settings.size or min(max(min(shape[:2]), _MIN_SIZE), _MAX_DEFAULT_SIZE)
    # Photographs are cropped, since shrinking them would change how fine their detail is.
    crop = np.asarray if is_scan else functools.partial(transforms.crop_center, size=size)
    cache = loading.cache_squares(records, size, settings.data_range, crop)
    if settings.window and settings.data_range is None:
        cache.intensity = dataclasses.replace(cache.intensity, origin="--window")
    return cache
