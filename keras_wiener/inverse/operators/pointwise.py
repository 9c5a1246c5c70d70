"""Operators that treat each pixel independently: denoising and inpainting."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np
import tensorflow as tf

from keras_wiener import validation
from keras_wiener.inverse.operators.base import REAL_DTYPES, Operator
from keras_wiener.serialization import register_serializable


def validate_array(name: str, values: Any, ranks: Sequence[int]) -> np.ndarray:
    """Return an operator's mask or kernel as finite real numbers, not all zero."""
    array = np.asarray(values)
    if array.dtype.kind not in "buif" or array.ndim not in ranks:
        expected = f"a real array with {' or '.join(map(str, ranks))} axes"
        raise validation.make_argument_error(
            name, expected, f"{array.dtype} of shape {array.shape}"
        )
    if not np.isfinite(array).all() or not array.any():
        raise validation.make_argument_error(
            name, "finite values, not all zero", "NaN, infinity or only zeros"
        )
    return array.astype(np.float64)


@register_serializable
class Identity(Operator):
    """The operator of denoising, which returns its input.

    Args:
        shape: The spatial sizes of the images. Defaults to None, which accepts signals, images and
            volumes of any size.
        **kwargs: Passed to `keras.layers.Layer`.
    """

    is_complex = False
    image_dtypes = REAL_DTYPES

    def __init__(self, shape: Sequence[int] | None = None, **kwargs: Any) -> None:
        super().__init__(shape, None, **kwargs)

    @override
    def forward(self, images: tf.Tensor) -> tf.Tensor:
        return images

    @override
    def backward(self, measurements: tf.Tensor) -> tf.Tensor:
        return measurements

    invert = backward

    @override
    def norm(self) -> float:
        return 1.0

    noise_gain = get_gram_diagonal = norm

    @override
    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "shape": self.shape}


@register_serializable
class Mask(Operator):
    """The operator of inpainting, which multiplies each channel by a mask.

    The pseudo-inverse fills missing pixels with zeros.

    Args:
        mask: A real or boolean array of the images' spatial shape, 0 at missing pixels.
        **kwargs: Passed to `keras.layers.Layer`.
    """

    is_complex = False
    image_dtypes = REAL_DTYPES

    def __init__(self, mask: np.ndarray, **kwargs: Any) -> None:
        values = validate_array("mask", mask, (1, 2, 3))
        super().__init__(values.shape, None, **kwargs)
        self.mask = values

    @override
    def forward(self, images: tf.Tensor) -> tf.Tensor:
        return images * tf.constant(self.mask[..., None], images.dtype)

    @override
    def backward(self, measurements: tf.Tensor) -> tf.Tensor:
        return self.forward(measurements)

    @override
    def invert(self, measurements: tf.Tensor) -> tf.Tensor:
        mask = tf.constant(self.mask[..., None], measurements.dtype)
        return tf.math.divide_no_nan(measurements, mask)

    @override
    def norm(self) -> float:
        return float(np.abs(self.mask).max())

    @override
    def get_gram_diagonal(self) -> np.ndarray:
        return np.square(self.mask)[..., None]

    @override
    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "mask": self.mask.tolist()}
