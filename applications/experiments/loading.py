"""The start of every experiment. It runs before TensorFlow loads, so bad input fails quickly."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from keras_wiener_applications import startup
from keras_wiener_applications.data import transforms
from keras_wiener_applications.data.cache import ImageCache
from keras_wiener_applications.data.datasets.photographs import read_photographs
from keras_wiener_applications.data.record import ImageRecord
from keras_wiener_applications.data.sources import read_source
from keras_wiener_applications.data.splits import Splits, split_images
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.runs import directory
from keras_wiener_applications.settings import DataSettings, LossComparisonSettings
from keras_wiener_applications.training import cluster

_logger = logging.getLogger(__name__)


def validate_output(output_directory: Path, overwrite: bool) -> None:
    """Only the chief worker writes, so only it checks the directory."""
    if cluster.is_chief():
        directory.validate_output_directory(output_directory, overwrite)


def read_records(
    settings: DataSettings,
    built_in: Iterable[ImageRecord],
    default_slices: Literal["all", "middle"] = "all",
) -> Iterator[ImageRecord]:
    """Yield the images of `--data`, or without it the `built_in` ones."""
    if settings.data is None:
        return iter(built_in)
    records = read_source(settings.data, slices=settings.slices or default_slices)
    return map(transforms.detect_padding, records)


def skip_constant_images(records: Iterable[ImageRecord]) -> Iterator[ImageRecord]:
    """Leave out blank images, which any method restores exactly and which would inflate PSNR."""
    skipped_count = 0
    for record in records:
        values = record.pixels if record.valid_mask is None else record.pixels[record.valid_mask]
        if values.size and np.ptp(values):
            yield record
        else:
            skipped_count += 1
    if skipped_count:
        _logger.info("Skipped %d blank images", skipped_count)


def get_first_shape(
    records: Iterator[ImageRecord],
) -> tuple[tuple[int, ...], Iterator[ImageRecord]]:
    """Return the first image's shape with square pixels, and all the records."""
    if (first := next(records, None)) is None:
        raise UserError("the data holds no image with any content")
    return transforms.resample_to_square_pixels(first).shape, itertools.chain([first], records)


def cache_squares(
    records: Iterable[ImageRecord],
    size: int,
    data_range: float | None = None,
    crop: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> ImageCache:
    """Cache each image's central square at `size`, after `crop`."""
    return ImageCache(
        records, lambda batch: (transforms.fit_square(crop(x), size) for x in batch), data_range
    )


def split_cache(
    cache: ImageCache, settings: DataSettings, *, has_class_directories: bool = False
) -> Splits:
    return split_images(
        cache,
        settings.validation,
        settings.test,
        settings.split_seed,
        named_splits=settings.named_splits,
        group_by_directory=settings.group_by_directory,
        has_class_directories=has_class_directories,
    )


def start_training_runtime(cache: ImageCache, splits: Splits) -> None:
    """Load TensorFlow, connect to the other workers, and log what will be trained on."""
    device = startup.load_tensorflow()
    if cluster.count_replicas() > 1:
        device += f" ({cluster.count_replicas()} replicas)"
    _logger.info(
        "%d training, %d validation and %d test images of shape %s, on the %s",
        *splits.get_sizes().values(),
        cache.shape,
        device,
    )


def load_restoration_data(settings: LossComparisonSettings) -> tuple[ImageCache, Splits]:
    """Read and split the data of a comparison of losses, and then load TensorFlow."""
    records = skip_constant_images(read_records(settings, read_photographs(settings.size)))
    cache = cache_squares(records, settings.size, settings.data_range)
    splits = split_cache(cache, settings)
    start_training_runtime(cache, splits)
    return cache, splits
