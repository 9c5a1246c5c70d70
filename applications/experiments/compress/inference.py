"""Applies a network of one input size to an image of any size."""

import itertools

import numpy as np

from keras_wiener.batching import compute_batch_size
from keras_wiener_applications.data.pipeline import BatchFunction

_MAX_BATCH_ELEMENTS = 2**18


def apply_in_tiles(network: BatchFunction, images: np.ndarray, size: int) -> np.ndarray:
    """Blend `network`'s outputs on square tiles that overlap by at least half."""
    image_count, height, width, channel_count = images.shape
    margins = [(0, 0), (0, max(size - height, 0)), (0, max(size - width, 0)), (0, 0)]
    padded = np.pad(images, margins, "symmetric")
    rows, columns = (_list_tile_slices(length, size) for length in padded.shape[1:3])
    taper = np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2
    window = np.outer(taper, taper)[..., None].astype(np.float32)
    total, weights = np.zeros(padded.shape, np.float32), np.zeros_like(padded[..., :1], np.float32)
    batch_size = compute_batch_size((size, size, channel_count), _MAX_BATCH_ELEMENTS)
    regions = itertools.product(range(image_count), rows, columns)
    for batch in itertools.batched(regions, batch_size, strict=False):
        outputs = network(np.stack([padded[region] for region in batch], dtype=np.float32))
        for region, output in zip(batch, np.asarray(outputs), strict=True):
            total[region] += window * output
            weights[region] += window
    return (total / weights)[:, :height, :width]


def _list_tile_slices(length: int, size: int) -> list[slice]:
    count = -(-2 * (length - size) // size) + 1
    return [slice(start, start + size) for start in np.linspace(0, length - size, count, dtype=int)]
