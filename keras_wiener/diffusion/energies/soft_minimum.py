"""The default energy: a soft minimum of the cost of filtering each reference into the sample.

The Wiener filter from a reference y to a sample x minimizes ‖y * v - x‖² + λ ‖v - δ‖², and half
that minimum is

    Eᵢ = ½ Σ g |X - Y|² / n,   g = λ / (|Y|² + λ).

Let x be y passed through a random filter with E‖v - δ‖² = ε, plus noise of variance τ. With
λ = n τ / ε, the negative log density of x is Eᵢ / τ - ½ Σ log g. The soft minimum over references
is therefore exact for their mixture at every noise level, and lowering τ is a reverse diffusion.
A step of α = 2 moves to Σ wᵢ (yᵢ * vᵢ), a blend of the filtered references.

Each weight wᵢ is capped at 1 / `neighbors`, which prevents a sample from copying one reference.
"""

import dataclasses
import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from keras_wiener import validation
from keras_wiener.backend import TensorLike, get_shape
from keras_wiener.batching import compute_batch_size
from keras_wiener.diffusion.energies.base import ReferenceStatistics, attach_gradient
from keras_wiener.diffusion.schedules import Schedule
from keras_wiener.spectral import fft

_DEFAULT_STEPS = 100
# Both are relative to the references' RMS norm. The initial noise makes all references about
# equally likely; below the minimum, float32 cannot resolve the distances between neighbors.
_INITIAL_NOISE = 3.0
_MIN_NOISE = 2e-3
_MAX_BATCH_SIZE = 64
_MAX_BATCH_PAIRS = 2**24
_TOP_K_GROUP_SIZE = 160


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftMinimum:
    """The default energy: a soft minimum, over the references, of the Wiener filter's cost.

    `noise` and `filter_noise` are in units of the references' median nearest-neighbor distance.

    Args:
        neighbors: The minimum number of references that a sample blends; 1 allows near-copies. It
            is limited to half the square root of the reference count, rounded up. Defaults to 3.
        noise: The standard deviation of the noise at the last step. Larger values blend more
            distant references, which gives more novel and less clean samples. Defaults to 0.33.
        filter_noise: The distance by which the random filter displaces a reference; 0 gives a
            Euclidean energy. Defaults to 0.72.
        duplicate_tolerance: The maximum radius of a group of near-duplicates, as a fraction (up to
            0.5) of the distance between distinct references. A group counts as one reference; 0
            merges only equal references. Defaults to 0.33.

    Raises:
        ValueError: If an argument is out of range.
    """

    neighbors: int = 3
    noise: float = 0.33
    filter_noise: float = 0.72
    duplicate_tolerance: float = 0.33

    standardize: ClassVar[bool] = True
    clips_samples: ClassVar[bool] = True

    def __post_init__(self) -> None:
        validation.validate_int("neighbors", self.neighbors)
        validation.validate_float("noise", self.noise, positive=True)
        validation.validate_float("filter_noise", self.filter_noise)
        validation.validate_float("duplicate_tolerance", self.duplicate_tolerance, maximum=0.5)

    def bind_references(self, references: tf.Tensor) -> _BoundSoftMinimum:
        """Return this energy over `references`, of shape `(count, channels, *spatial)`."""
        return _BoundSoftMinimum(self, references)


class _BoundSoftMinimum:
    def __init__(self, config: SoftMinimum, references: tf.Tensor) -> None:
        self._config, self._references = config, references
        count, _, *self._sizes = references.shape
        self._max_neighbors = min(config.neighbors, count)
        self.batch_size = min(_MAX_BATCH_SIZE, compute_batch_size([count], _MAX_BATCH_PAIRS))
        spectra = fft.compute_raw_rfft(references, self._sizes)
        self._spectrum_shape = spectra.shape[1:]
        parseval = fft.compute_parseval_weights(self._sizes, tf.float32)
        self._parseval_weights = tf.reshape(
            tf.broadcast_to(parseval, self._spectrum_shape), [1, -1]
        )
        # With references on the last axis, short signals still vectorize well.
        spectra = tf.transpose(tf.reshape(spectra, [count, -1]))
        self._real_and_imag = tf.math.real(spectra), tf.math.imag(spectra)
        self._power = fft.compute_power(spectra)
        # The filter's noise follows the spectrum. If a few frequencies dominate, as in images, it
        # causes ripples, so its variance is divided by this ratio, which is 1 for white spectra.
        relative = tf.math.divide_no_nan(self._power, tf.reduce_mean(self._power))
        self._spectral_kurtosis = max(float(tf.reduce_mean(tf.square(relative))) / 2, 1.0)

    def compute_constants(self, statistics: ReferenceStatistics) -> np.ndarray:
        """Return ε / n and the number of neighbors."""
        variance = (self._config.filter_noise * statistics.spacing / statistics.rms_norm) ** 2
        variance /= self._spectral_kurtosis
        neighbors = min(self._config.neighbors, math.ceil(math.sqrt(statistics.count) / 2))
        return np.array([variance / math.prod(self._sizes), neighbors], np.float32)

    def make_schedule(
        self, statistics: ReferenceStatistics, steps: int | None, metropolis: bool
    ) -> Schedule:
        last = max(self._config.noise * statistics.spacing, _MIN_NOISE * statistics.rms_norm)
        first = max(_INITIAL_NOISE * statistics.rms_norm, last)
        annealed = Schedule.annealed(_DEFAULT_STEPS if steps is None else steps, first, last)
        if not metropolis:
            return annealed
        # This scaling keeps the Metropolis acceptance rate about constant across dimensions.
        step_size = math.prod(self._references.shape[1:]) ** (-1 / 3)
        return dataclasses.replace(annealed, step_sizes=np.where(annealed.variances, step_size, 2))

    def prepare_weights(
        self, log_weights: tf.Tensor, known: tf.Tensor, mask: tf.Tensor, temperature: tf.Tensor
    ) -> tf.Tensor:
        """Add the log likelihood of `known`, which is noise-free, at the final temperature."""
        return log_weights - _compute_masked_distances(known, self._references, mask) / (
            2 * temperature
        )

    def __call__(
        self, signals: tf.Tensor, temperature: tf.Tensor, weights: tf.Tensor, constants: tf.Tensor
    ) -> tf.Tensor:
        def compute_value_and_gradient(signals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            spectra = fft.compute_raw_rfft(signals, self._sizes)
            logits, factors = self._compute_logits(spectra, temperature, constants[0], weights)
            probabilities, value = _compute_capped_softmax(
                logits, constants[1], self._max_neighbors
            )
            blend = tf.matmul(probabilities, factors, transpose_b=True)
            gain, real, imag = tf.unstack(tf.reshape(blend, [-1, 3, *self._spectrum_shape]), axis=1)
            residual = fft.scale_spectrum(spectra, gain) - tf.complex(real, imag)
            return temperature * value, fft.compute_raw_irfft(residual, self._sizes)

        return attach_gradient(compute_value_and_gradient, signals)

    def compute_pairwise_energies(
        self, signals: tf.Tensor, temperature: float, constants: tf.Tensor
    ) -> tf.Tensor:
        spectra = fft.compute_raw_rfft(signals, self._sizes)
        return (
            -temperature * self._compute_logits(spectra, tf.constant(temperature), constants[0])[0]
        )

    def _compute_logits(
        self,
        spectra: tf.Tensor,
        temperature: tf.Tensor,
        variance: tf.Tensor,
        log_weights: TensorLike = 0.0,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return each pair's log density, and the stacked factors g, Re(g Y) and Im(g Y)."""
        variance_ratio = self._power * (variance / temperature) + 1
        gain = 1 / variance_ratio
        factors = tf.concat([gain, *(gain * part for part in self._real_and_imag)], 0)
        weights = self._parseval_weights / temperature
        offset = weights @ (gain * self._power)
        offset += (math.prod(self._sizes) * self._parseval_weights) @ tf.math.log(variance_ratio)
        spectra = tf.reshape(spectra, [-1, self._parseval_weights.shape[1]])
        features = (-0.5 * fft.compute_power(spectra), tf.math.real(spectra), tf.math.imag(spectra))
        products = tf.concat([weights * feature for feature in features], 1) @ factors
        return products + (log_weights - 0.5 * offset), factors


def _compute_masked_distances(first: tf.Tensor, second: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Return all pairwise squared distances, over the entries in the `mask` of `first`'s row."""
    first, second, mask = (tf.reshape(x, [tf.shape(x)[0], -1]) for x in (first, second, mask))
    first_norms = tf.reduce_sum(mask * tf.square(first), 1, keepdims=True)
    second_norms = tf.matmul(mask, tf.square(second), transpose_b=True)
    return first_norms + second_norms - 2 * tf.matmul(mask * first, second, transpose_b=True)


def _compute_capped_softmax(
    logits: tf.Tensor, neighbors: tf.Tensor, max_neighbors: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Minimize Σ w (log w - logits) over probabilities w <= 1 / `neighbors`.

    Return w and the minimum. The solution is w = min(1 / neighbors, exp(logits + μ)). Assuming
    that the top c entries are capped gives one candidate for μ per c, and the largest candidate
    normalizes w. `max_neighbors` is a static upper bound on `neighbors`.
    """
    capped_counts, log_cap = tf.range(max_neighbors, dtype=tf.float32), -tf.math.log(neighbors)
    top = _compute_top_k(logits, max_neighbors)
    pivot = tf.gather(top, tf.cast(neighbors, tf.int32)[None] - 1, axis=1)
    logits, top = logits - pivot, top - pivot
    # Logits above the pivot are clamped to avoid overflow, and their terms of 1 are subtracted.
    tail_sum = tf.reduce_sum(tf.exp(tf.minimum(logits, 0)), 1, keepdims=True) - (neighbors - 1)
    ranked = tf.where(capped_counts < neighbors - 1, top, tf.math.log(tail_sum))
    is_uncapped = (capped_counts >= capped_counts[:, None]) & (capped_counts < neighbors)
    log_uncapped_sums = tf.reduce_logsumexp(tf.where(is_uncapped, ranked[:, None], -math.inf), 2)
    candidates = tf.where(
        capped_counts < neighbors,
        tf.math.log(1 - capped_counts / neighbors) - log_uncapped_sums,
        -math.inf,
    )
    shift = tf.reduce_max(candidates, 1, keepdims=True)
    excess = tf.reduce_sum(tf.nn.relu(top + shift - log_cap), 1) / neighbors
    return tf.exp(tf.minimum(logits + shift, log_cap)), (shift - pivot)[:, 0] - excess


def _compute_top_k(values: tf.Tensor, count: int) -> tf.Tensor:
    """Return the values of `tf.math.top_k`, several times faster on long rows.

    The columns are split into groups, and only the `count` with the largest maxima are sorted.
    """
    row_count, column_count = get_shape(values)
    if column_count < 2 * _TOP_K_GROUP_SIZE * count:
        return tf.math.top_k(values, count).values
    padded = tf.pad(
        values, [[0, 0], [0, -column_count % _TOP_K_GROUP_SIZE]], constant_values=-math.inf
    )
    groups = tf.reshape(padded, [row_count, -1, _TOP_K_GROUP_SIZE])
    top_groups = tf.math.top_k(tf.reduce_max(groups, 2), count).indices
    return tf.math.top_k(
        tf.reshape(tf.gather(groups, top_groups, batch_dims=1), [row_count, -1]), count
    ).values
