"""Convolution with a known kernel."""

from collections.abc import Sequence
from typing import Any, override

import numpy as np
import tensorflow as tf
from scipy.fft import next_fast_len

from keras_wiener import validation
from keras_wiener.inverse.operators.base import REAL_DTYPES, Operator
from keras_wiener.inverse.operators.pointwise import validate_array
from keras_wiener.serialization import register_serializable
from keras_wiener.spectral import fft


def pad_symmetrically(planes: tf.Tensor, kernel_shape: Sequence[int]) -> tf.Tensor:
    """Extend the last axes by the margins that a kernel centered at `size // 2` reads."""
    margins = [[(size - 1) // 2, size // 2] for size in kernel_shape]
    sizes = planes.shape[-len(margins) :]
    flat = tf.pad(tf.reshape(planes, [-1, *sizes]), [[0, 0], *margins], "SYMMETRIC")
    return tf.reshape(flat, tf.concat([tf.shape(planes)[: -len(margins)], flat.shape[1:]], 0))


def convolve_planes(planes: tf.Tensor, kernels: tf.Tensor, rank: int) -> tf.Tensor:
    """Convolve over the last `rank` axes, with mirrored edges. The other axes broadcast."""
    kernel_shape, sizes = kernels.shape[-rank:], planes.shape[-rank:]
    extended = pad_symmetrically(planes, kernel_shape)
    lengths = [next_fast_len(size, real=True) for size in extended.shape[-rank:]]
    convolved = fft.compute_irfft(
        fft.compute_rfft(extended, lengths) * fft.compute_rfft(kernels, lengths), lengths
    )
    leading = planes.shape.rank - rank
    return tf.slice(
        convolved, [0] * leading + [size - 1 for size in kernel_shape], [-1] * leading + [*sizes]
    )


@register_serializable
class Blur(Operator):
    """Convolves each channel with `kernel`, as `scipy.ndimage.convolve` does: edges are mirrored.

    Args:
        shape: The 1 to 3 spatial sizes of the images.
        kernel: An array with as many axes as `shape`, and no larger. It is not normalized.
        **kwargs: Passed to `keras.layers.Layer`.
    """

    is_complex = False
    image_dtypes = REAL_DTYPES

    def __init__(self, shape: Sequence[int], kernel: np.ndarray, **kwargs: Any) -> None:
        sizes = validation.validate_sizes("shape", shape, minimum=1)
        if len(sizes) > 3:
            raise validation.make_argument_error("shape", "1 to 3 sizes", f"shape={shape}")
        super().__init__(sizes, None, **kwargs)
        self.psf = validate_array("kernel", kernel, [len(sizes)])
        if np.greater(self.psf.shape, sizes).any():
            raise validation.make_argument_error(
                "kernel", f"at most {sizes}", f"shape {self.psf.shape}"
            )

    @override
    def forward(self, images: tf.Tensor) -> tf.Tensor:
        planes = tf.experimental.numpy.moveaxis(images, -1, 1)
        blurred = convolve_planes(planes, tf.constant(self.psf, images.dtype), self.psf.ndim)
        return tf.ensure_shape(tf.experimental.numpy.moveaxis(blurred, 1, -1), images.shape)

    @override
    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "shape": self.shape, "kernel": self.psf.tolist()}


def gaussian_kernel(sigma: float, rank: int = 2) -> np.ndarray:
    """Return a Gaussian kernel that sums to 1, truncated at three standard deviations.

    Args:
        sigma: The standard deviation, in pixels.
        rank: The number of axes. Defaults to 2.

    Raises:
        ValueError: `sigma` is not positive.
    """
    radius = int(np.ceil(3 * validation.validate_float("sigma", sigma, positive=True)))
    offsets = np.indices([2 * radius + 1] * rank) - radius
    kernel = np.exp(-np.sum(offsets**2, axis=0) / (2 * sigma**2))
    return np.asarray(kernel / kernel.sum())
