"""Chooses the images that a report shows, and their brightness."""

from collections.abc import Mapping

import numpy as np

from keras_wiener_applications.data.cache import ImageCache

_CANDIDATE_COUNT = 8
# Examples whose maximum is below this fraction of the data range are brightened.
_MIN_DISPLAY_PEAK = 0.5


def select_evenly_spaced(indices: np.ndarray, count: int) -> np.ndarray:
    """Return at most `count` of `indices`: the midpoints of equal intervals."""
    count = min(count, len(indices))
    return indices[((np.arange(count) + 0.5) * len(indices) / max(count, 1)).astype(int)]


def select_examples(cache: ImageCache, indices: np.ndarray, count: int) -> np.ndarray:
    """Return an image of high contrast per interval, since a volume's outer slices are empty."""
    examples = []
    for interval in np.array_split(indices, min(count, len(indices))):
        candidates = select_evenly_spaced(interval, _CANDIDATE_COUNT)
        examples.append(candidates[cache.read_images(candidates).std(axis=(1, 2, 3)).argmax()])
    return np.array(examples)


def scale_for_display(
    cache: ImageCache, methods: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Scale every method's images alike, by the data range and the first method's brightness."""
    scaled = {title: cache.intensity.to_score_units(images) for title, images in methods.items()}
    peak = float(next(iter(scaled.values())).max())
    return {title: x / peak if 0 < peak < _MIN_DISPLAY_PEAK else x for title, x in scaled.items()}
