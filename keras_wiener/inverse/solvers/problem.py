"""One batch of ½‖Ax - y‖² + weight · R(x), in real numbers and normalized units.

The solvers work on (image - offset) / scale. Their steps and stopping rules are therefore
independent of the data's units, and a large offset costs no floating-point precision.
"""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from keras_wiener.backend import get_shape
from keras_wiener.inverse import linear
from keras_wiener.inverse.data_terms import WienerDataTerm
from keras_wiener.inverse.operators.base import Operator

# Variation below this fraction of the offset is rounding error, in units of the machine epsilon.
_MIN_RELATIVE_SCALE = 100
# An operator whose squared gain on constant images is below this fraction of ‖A‖² ignores them.
_MIN_CONSTANT_GAIN = 1e-8
_MAX_OFFSET_STEPS = 16


class NormalizedData(NamedTuple):
    """The tensors of a problem. All but `measurements` broadcast against the images.

    Attributes:
        measurements: (y - A offset) / scale.
        weight: λ = weight / scale.
        offset: One value per image and channel.
        scale: One value per image.
    """

    measurements: tf.Tensor
    weight: tf.Tensor
    offset: tf.Tensor
    scale: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Problem:
    """f(x) + λ R(x), with f(x) = ½‖Ax - y‖². The Wiener data term's `filters` are part of A."""

    operator: Operator
    nonnegative: bool
    data_term: WienerDataTerm | None
    data: NormalizedData
    filters: tf.Tensor | None = None

    def compute_data_gradient(self, images: tf.Tensor) -> tf.Tensor:
        """Return ∇f(x) = Aᵀ(Ax - y)."""
        residual = self.compute_data_residual(images)
        if self.data_term:
            residual = linear.apply_adjoint(self._apply_filters, self.data.measurements, residual)
        return self.operator.backward(residual)

    def compute_data_residual(self, images: tf.Tensor) -> tf.Tensor:
        """Return Ax - y."""
        return self._apply_filters(self.operator.forward(images)) - self.data.measurements

    def project_to_feasible_set(self, images: tf.Tensor) -> tf.Tensor:
        """Enforce `nonnegative`."""
        return tf.maximum(images, self._lower_bound) if self.nonnegative else images

    def limit_descent(self, images: tf.Tensor, descent: tf.Tensor) -> tf.Tensor:
        """Return the part of `descent` that can be subtracted from feasible `images`."""
        return tf.minimum(descent, images - self._lower_bound) if self.nonnegative else descent

    def restore_units(self, images: tf.Tensor) -> tf.Tensor:
        """Convert normalized images to the caller's units."""
        if self.nonnegative:  # This form is exactly 0 at the bound.
            return (images - self._lower_bound) * self.data.scale
        return images * self.data.scale + self.data.offset

    @property
    def _lower_bound(self) -> tf.Tensor:
        return -self.data.offset / self.data.scale

    def _apply_filters(self, values: tf.Tensor) -> tf.Tensor:
        return self.data_term.apply_filters(self.filters, values) if self.data_term else values


def normalize_data(
    operator: Operator,
    measurements: tf.Tensor,
    weight: tf.Tensor,
    initial: tf.Tensor | None,
    remove_offset: bool,
) -> tuple[NormalizedData, tf.Tensor]:
    """Return the normalized data and initial images.

    The offset is the constant image that fits the measurements best. The scale is the root mean
    square of the pseudo-inverse of the remainder, and the default initial image is their sum.
    """
    offset, remainder = _fit_offset(operator, measurements)
    centered = operator.invert(remainder)
    epsilon = tf.experimental.numpy.finfo(measurements.dtype).eps
    min_scale = _MIN_RELATIVE_SCALE * epsilon * linear.compute_sample_norms(offset)
    scale = tf.maximum(tf.sqrt(linear.average_per_sample(tf.square(centered))), min_scale)
    scale = tf.where(scale == 0, tf.ones_like(scale), scale)
    if initial is not None:
        centered = initial - offset
    if not remove_offset:
        centered, remainder, offset = centered + offset, measurements, tf.zeros_like(offset)
    data = NormalizedData(
        remainder * linear.expand_per_sample(1 / scale, remainder),
        linear.expand_per_sample(weight, scale) / scale,
        offset,
        scale,
    )
    return data, centered * (1 / scale)


def _fit_offset(operator: Operator, measurements: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Minimize ‖Ac - y‖ over images c that are constant in each channel. Return c and y - Ac.

    The method is conjugate gradients, of which one step is exact unless A mixes channels.
    """
    shape = operator.get_image_shape(get_shape(measurements))
    spatial_axes = list(range(1, len(shape) - 1))
    pixel_count = tf.cast(tf.reduce_prod(shape[1:-1]), measurements.dtype)
    min_gain = _MIN_CONSTANT_GAIN * operator.norm() ** 2

    def step(state: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        offset, remainder, direction, previous_energy = state
        gradient = tf.reduce_mean(operator.backward(remainder), spatial_axes, keepdims=True)
        energy = linear.sum_per_sample(tf.square(gradient))
        direction = gradient + tf.math.divide_no_nan(energy, previous_energy) * direction
        unit = tf.math.divide_no_nan(direction, linear.compute_sample_norms(direction))
        response = operator.forward(tf.broadcast_to(unit, shape))
        gain = linear.sum_per_sample(tf.square(response))
        # <A unit, remainder>, without another pass over the measurements.
        slope = pixel_count * linear.sum_per_sample(unit * gradient)
        length = linear.expand_per_sample(slope, gain) / gain
        length = tf.where(gain > min_gain * pixel_count, length, tf.zeros_like(length))
        offset += linear.expand_per_sample(length, unit) * unit
        return offset, remainder - length * response, direction, energy

    zeros = tf.zeros([shape[0], *[1] * len(spatial_axes), shape[-1]], measurements.dtype)
    state: tuple[tf.Tensor, ...] = zeros, measurements, zeros, zeros[..., :1]
    step_count = min(operator.channels or 1, _MAX_OFFSET_STEPS)
    state = step(state) if step_count == 1 else linear.repeat_step(step, state, step_count)
    return state[0], state[1]
