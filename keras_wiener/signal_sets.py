"""Validation and layout of the signal arrays that the classifier and the sampler take."""

from typing import Any

import numpy as np

from keras_wiener import validation
from keras_wiener.backend import Tensor
from keras_wiener.batching import split_batches
from keras_wiener.spectral.layout import MAX_INFERRED_CHANNELS, validate_pair


def validate_signals(name: str, signals: Any, *, min_count: int = 0) -> np.ndarray:
    """Return `min_count` or more finite signals of one shape, in their original dtype."""
    try:
        array = np.asarray(signals)
    except ValueError as error:
        raise validation.make_argument_error(
            name, "signals of one size", "signals of several sizes"
        ) from error
    if array.dtype.kind not in "buif":
        raise validation.make_argument_error(
            name, "an array of real numbers", f"dtype {array.dtype}"
        )
    if array.ndim and len(array) < min_count:
        raise validation.make_argument_error(name, "at least one signal", f"shape {array.shape}")
    if not 2 <= array.ndim <= 5 or 0 in array.shape[1:]:
        raise validation.make_argument_error(
            name,
            "shape (n, length), (n, height, width) or (n, *spatial, channels)",
            f"shape {array.shape}",
        )
    finite = [np.isfinite(b).reshape(len(b), -1).all(axis=1) for b in split_batches(array)]
    if not all(map(np.all, finite)):
        row = np.concatenate(finite).argmin()
        raise validation.make_argument_error(
            name, "finite values", f"NaN or infinity in signal {row}"
        )
    return array


def to_planes(signals: Tensor, rank: int | None, data_format: str) -> Tensor:
    """Return `(signals, channels, *spatial)`. `rank` defaults to 2 for (n, height, width)."""
    shape = signals.shape
    channels = shape[1 if data_format == "channels_first" else -1]
    if rank is None and len(shape) == 3 and channels > MAX_INFERRED_CHANNELS:
        rank = 2
    signals, _, layout = validate_pair(signals, signals, rank, data_format)
    if layout.frames:
        raise validation.make_argument_error(
            "rank", f"the number of spatial axes in {shape}", f"rank={rank}"
        )
    return layout.to_planes(signals)[:, 0]
