"""Half-overlapping windows, for filters that vary with position."""

import math
from collections.abc import Sequence

import numpy as np

from keras_wiener import backend
from keras_wiener.backend import DType, Tensor, get_shape, ops


def extract_windows(planes: Tensor, window: Sequence[int]) -> Tensor:
    """Split `(batch, frames, channels, *spatial)` into `(batch, planes, windows, *window)`.

    The margins are zero-padded, so that every pixel lies in exactly two windows per axis.
    """
    batch, frames, channels, *sizes = get_shape(planes)
    rank, hops = len(window), [size // 2 for size in window]
    counts = [-(-size // hop) + 1 for size, hop in zip(sizes, hops, strict=True)]
    paddings = [
        [hop, (count - 1) * hop - size]
        for size, hop, count in zip(sizes, hops, counts, strict=True)
    ]
    padded = ops.pad(ops.reshape(planes, [batch * frames * channels, *sizes]), [[0, 0], *paddings])
    split_shape = [size for pair in zip(counts, hops, strict=True) for size in pair]
    # Transposing is the slow step, so it precedes the overlap, which multiplies the data.
    blocks = ops.transpose(
        ops.reshape(padded, [batch * frames * channels, *split_shape]),
        [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2)],
    )
    for axis in range(rank, 0, -1):
        # The first block is padding, so it also completes the last window.
        blocks = ops.concatenate([blocks, ops.roll(blocks, -1, axis)], axis + rank)
    return ops.reshape(blocks, [batch, frames * channels, math.prod(counts), *window])


def make_taper(window: Sequence[int], dtype: DType) -> Tensor:
    """Return the sine window, whose squares add up to 1 where windows overlap."""
    axes = np.ix_(*(np.sin(np.pi * (np.arange(size) + 0.5) / size) for size in window))
    return backend.convert_to_tensor(math.prod(axes), dtype)
