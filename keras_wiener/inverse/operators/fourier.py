"""The operator of MRI: a subset of an image's Fourier coefficients."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np
import tensorflow as tf

from keras_wiener import validation
from keras_wiener.inverse.operators.base import COMPLEX_DTYPES, Operator
from keras_wiener.inverse.operators.pointwise import validate_array
from keras_wiener.serialization import register_serializable
from keras_wiener.spectral import fft


@register_serializable
class SubsampledFourier(Operator):
    """The centered, unitary 2-D Fourier transform, with zeros where `mask` is false.

    Images and measurements are complex and have one shape. Zero frequency is at `size // 2`, and
    so is the image's origin. The adjoint and the pseudo-inverse are both zero filling.

    Args:
        mask: Boolean, `(height, width)`; or `(frames, height, width)` for sequences of shape
            `(batch, frames, height, width, channels)`.
        **kwargs: Passed to `keras.layers.Layer`.
    """

    is_complex = True
    image_dtypes = COMPLEX_DTYPES

    def __init__(self, mask: np.ndarray, **kwargs: Any) -> None:
        values = validate_array("mask", mask, (2, 3))
        if not np.isin(values, (0, 1)).all():
            raise validation.make_argument_error(
                "mask", "only true and false, or 1 and 0", "other values"
            )
        super().__init__(values.shape, None, **kwargs)
        self.mask = values.astype(bool)

    def _apply_mask(self, spectra: tf.Tensor) -> tf.Tensor:
        return spectra * tf.cast(tf.constant(self.mask[..., None]), spectra.dtype)

    @override
    def forward(self, images: tf.Tensor) -> tf.Tensor:
        return self._apply_mask(fft.compute_centered_fft2(images))

    @override
    def backward(self, measurements: tf.Tensor) -> tf.Tensor:
        return fft.compute_centered_fft2(self._apply_mask(measurements), inverse=True)

    invert = backward

    @override
    def norm(self) -> float:
        return 1.0

    @override
    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "mask": self.mask.astype(int).tolist()}


def line_mask(shape: Sequence[int], fraction: float, seed: int = 0) -> np.ndarray:
    """Return a mask that keeps `fraction` of the rows of k-space, drawn anew for each frame.

    A third of the kept rows are the central ones. The density of the rest falls with frequency.

    Args:
        shape: `(height, width)` or `(frames, height, width)`.
        fraction: Above 0 and at most 1.
        seed: The seed of the random draw. Defaults to 0.

    Returns:
        A boolean array of `shape`, for `SubsampledFourier`.

    Raises:
        ValueError: `shape` or `fraction` is out of range.
    """
    sizes = validation.validate_sizes("shape", shape, minimum=1)
    if len(sizes) not in (2, 3):
        raise validation.make_argument_error("shape", "2 or 3 sizes", f"shape={shape}")
    height = sizes[-2]
    fraction = validation.validate_float("fraction", fraction, positive=True, maximum=1)
    row_count = max(round(fraction * height), 1)
    distance = np.abs(np.arange(height) - height // 2)
    # Taking the smallest exponential keys is weighted sampling without replacement.
    keys = np.random.default_rng(seed).exponential(size=sizes[:-1]) * (distance + height / 16) ** 2
    keys[..., np.argsort(distance, kind="stable")[: -(-row_count // 3)]] = -1
    rows = np.argsort(np.argsort(keys)) < row_count
    return np.repeat(rows[..., None], sizes[-1], axis=-1)
