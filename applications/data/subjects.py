"""Assigns each image to the subjects that it belongs to: declared ones, and patient directories."""

import itertools
from collections.abc import Sequence

import numpy as np

from keras_wiener_applications.data.cache import ImageInfo
from keras_wiener_applications.data.readers.split_names import get_split

# Training, validation and testing need a directory each.
_MIN_DIRECTORY_COUNT = 3
# Consecutive slices of one scan correlate at least this much, and unrelated images do not.
_MIN_SLICE_CORRELATION = 0.9


def find_subject_directories(
    images: Sequence[ImageInfo],
    thumbnails: np.ndarray,
    *,
    has_class_directories: bool,
    is_required: bool,
) -> list[str | None]:
    """Return the name of each image's subject directory, or None where it has none.

    The subject level is the first one with at least three directories, or with two that hold
    series of slices or if `is_required`. A declared patient overrides its directory.
    """
    paths = [_list_directories(image)[has_class_directories:] for image in images]
    for level in itertools.zip_longest(*paths):
        names = [
            name if image.subject is None or image.is_subject_a_file else None
            for name, image in zip(level, images, strict=True)
        ]
        count = len(set(names) - {None})
        if count >= _MIN_DIRECTORY_COUNT or (
            count == 2 and (is_required or _has_slice_series(names, thumbnails))
        ):
            return names
    return [None] * len(images)


def _list_directories(image: ImageInfo) -> list[str]:
    return [part for part in image.name.split("/")[:-1] if not get_split(part)]


def _has_slice_series(names: Sequence[str | None], thumbnails: np.ndarray) -> bool:
    centered = thumbnails - thumbnails.mean(axis=1, keepdims=True)
    directions = centered / np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), 1e-12)
    is_same = [first is not None and first == second for first, second in itertools.pairwise(names)]
    correlations = np.sum(directions[1:] * directions[:-1], axis=1)[is_same]
    return bool(correlations.size and np.median(correlations) >= _MIN_SLICE_CORRELATION)
