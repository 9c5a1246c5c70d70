"""A complex operator expressed in real numbers, for the solvers and for serving."""

from collections.abc import Sequence
from typing import override

import tensorflow as tf

from keras_wiener.backend import Size
from keras_wiener.inverse.operators.base import Operator


def to_channels(values: tf.Tensor) -> tf.Tensor:
    """Convert complex values to real channels.

    Args:
        values: Complex, shaped `(..., channels)`.

    Returns:
        Shape `(..., 2 * channels)`: all real parts, followed by all imaginary parts.
    """
    return tf.concat([tf.math.real(values), tf.math.imag(values)], -1)


def from_channels(values: tf.Tensor) -> tf.Tensor:
    """Convert real channels to complex values; the inverse of `to_channels`.

    Args:
        values: Real, shaped `(..., 2 * channels)`.

    Returns:
        Complex values of shape `(..., channels)`.
    """
    return tf.complex(*tf.split(values, 2, -1))


class RealView(Operator):
    """Doubles the measurements' channels, and the images' unless those are real.

    Args:
        operator: A complex operator.
        has_real_images: Restrict it to real images even if it accepts complex ones.
    """

    is_complex = False

    def __init__(self, operator: Operator, has_real_images: bool) -> None:
        accepts_complex = operator.image_dtypes[0].is_complex
        channel_factor = 2 if accepts_complex and not has_real_images else 1
        super().__init__(operator.shape, operator.channels and operator.channels * channel_factor)
        self.operator = operator
        self._accepts_complex, self._channel_factor = accepts_complex, channel_factor

    def to_real_images(self, images: tf.Tensor) -> tf.Tensor:
        """Convert the wrapped operator's images to this view's."""
        return to_channels(images) if self._channel_factor == 2 else tf.math.real(images)

    def from_real_images(self, values: tf.Tensor) -> tf.Tensor:
        """Convert this view's images to the wrapped operator's."""
        if self._channel_factor == 2:
            return from_channels(values)
        return tf.complex(values, tf.zeros_like(values)) if self._accepts_complex else values

    @override
    def forward(self, images: tf.Tensor) -> tf.Tensor:
        return to_channels(self.operator.forward(self.from_real_images(images)))

    @override
    def backward(self, measurements: tf.Tensor) -> tf.Tensor:
        return self.to_real_images(self.operator.backward(from_channels(measurements)))

    @override
    def invert(self, measurements: tf.Tensor) -> tf.Tensor:
        return self.to_real_images(self.operator.invert(from_channels(measurements)))

    @override
    def norm(self) -> float:
        return self.operator.norm()

    @override
    def noise_gain(self) -> float:
        return self.operator.noise_gain()

    @override
    def get_image_shape(self, measurement_shape: Sequence[Size]) -> list[Size]:
        *sizes, last = super().get_image_shape(measurement_shape)
        return [*sizes, self.channels or last // 2 * self._channel_factor]
