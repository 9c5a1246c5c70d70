"""Data terms other than plain least squares."""

import dataclasses

import tensorflow as tf

from keras_wiener import validation
from keras_wiener.backend import get_shape
from keras_wiener.inverse.operators import blur

_MAX_COEFFICIENTS = 25**2


@dataclasses.dataclass(frozen=True)
class WienerDataTerm:
    """½‖v * Ax - y‖², where v is the short Wiener filter from Ax to y.

    It tolerates measurements that are shifted or blurred by an unknown amount. The solver
    estimates v again every 10 iterations, and keeps it non-negative with a sum of 1, so that it can
    neither sharpen nor rescale. The problem is not convex, and a shift that is common to all
    filters cannot be recovered.

    Args:
        max_lag: The radius of the filter, in samples. Defaults to 4.
        rank: 1 (the default) gives each row of the measurements its own filter, such as each angle
            of a sinogram. 2 gives each image one. Channels share their filter.
        relative_prewhitening: The damping that biases v toward the identity, as a multiple of the
            energy of Ax about its mean. Defaults to 0.001.

    Raises:
        ValueError: An argument is out of range, or the filter has more than 625 coefficients.
    """

    max_lag: int = 4
    rank: int = 1
    relative_prewhitening: float = 1e-3

    def __post_init__(self) -> None:
        validation.validate_choice("rank", self.rank, (1, 2))
        validation.validate_float(
            "relative_prewhitening", self.relative_prewhitening, positive=True
        )
        width = 2 * validation.validate_int("max_lag", self.max_lag) + 1
        if width**self.rank > _MAX_COEFFICIENTS:
            expected = f"a filter of at most {_MAX_COEFFICIENTS} coefficients"
            raise validation.make_argument_error("max_lag", expected, f"max_lag={self.max_lag}")

    @property
    def _filter_shape(self) -> list[int]:
        return [2 * self.max_lag + 1] * self.rank

    def make_identity_filters(self, measurements: tf.Tensor) -> tf.Tensor:
        """Return unit impulses, shaped `(batch, ..., *lags)`."""
        filtered = measurements.shape[1:-1][-self.rank :]
        if len(filtered) < self.rank or min(filtered) <= 2 * self.max_lag:
            expected = f"{self.rank} axes longer than the filter, before the channels"
            raise validation.make_argument_error(
                "measurements", expected, f"shape {measurements.shape}"
            )
        taps = self._filter_shape[0] ** self.rank
        impulse = tf.reshape(
            tf.one_hot(taps // 2, taps, dtype=measurements.dtype), self._filter_shape
        )
        return tf.broadcast_to(
            impulse, [*get_shape(measurements)[: -1 - self.rank], *self._filter_shape]
        )

    def apply_filters(self, filters: tf.Tensor, measurements: tf.Tensor) -> tf.Tensor:
        """Convolve `measurements` with `filters`, with mirrored edges."""
        planes = tf.experimental.numpy.moveaxis(measurements, -1, 0)
        result = tf.experimental.numpy.moveaxis(
            blur.convolve_planes(planes, filters, self.rank), 0, -1
        )
        return tf.ensure_shape(result, measurements.shape)

    def estimate_filters(self, predicted: tf.Tensor, measured: tf.Tensor) -> tf.Tensor:
        """Return the filters v that minimize the damped ‖v * predicted - measured‖².

        The unconstrained solution is clipped at 0 and then normalized, as by Perrone and Favaro.
        """
        identity = self.make_identity_filters(measured)
        taps = self._filter_shape[0] ** self.rank
        impulse = tf.reshape(identity, [-1, taps, 1])
        axes = list(range(-1 - self.rank, -1))
        mean = tf.reduce_mean(predicted, axes, keepdims=True)
        *sizes, channels = measured.shape[-1 - self.rank :]
        sources, errors = (
            tf.reshape(values, [-1, *sizes, channels])
            for values in (predicted - mean, measured - predicted)
        )
        planes = blur.pad_symmetrically(
            tf.experimental.numpy.moveaxis(sources, -1, 1), self._filter_shape
        )
        extended = [1, *planes.shape[2:]][-2:]
        window = [1, *[1, *self._filter_shape][-2:], 1]
        patches = tf.image.extract_patches(
            tf.reshape(planes, [-1, *extended, 1]), window, [1] * 4, [1] * 4, "VALID"
        )
        samples = sources.shape[1:].num_elements()
        patches = tf.reshape(patches, [-1, samples, taps])
        errors = tf.reshape(tf.experimental.numpy.moveaxis(errors, -1, 1), [-1, samples, 1])
        normal = tf.matmul(patches, patches, transpose_a=True)
        energy = tf.linalg.trace(normal)[:, None, None] / taps
        damping = tf.where(energy > 0, self.relative_prewhitening * energy, 1)
        update = tf.linalg.solve(
            normal + damping * tf.eye(taps, dtype=normal.dtype),
            tf.matmul(patches, errors, transpose_a=True),
        )
        # A product with patches is a correlation, so the taps are reversed.
        clipped = tf.nn.relu(impulse + update[:, ::-1])
        total = tf.reduce_sum(clipped, 1, keepdims=True)
        filters = tf.where(total > 0, tf.math.divide_no_nan(clipped, total), impulse)
        return tf.reshape(filters, get_shape(identity))
