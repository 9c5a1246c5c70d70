"""Translation-invariant similarities, each computed from a correlation.

Signals are float64 of shape `(signals, channels, *spatial)`, and spectra are complex64.
"""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import override

import tensorflow as tf

from keras_wiener import validation
from keras_wiener.neighbors.correlation import Correlations
from keras_wiener.spectral import fft, normalization
from keras_wiener.spectral.layout import get_last_axes


@dataclasses.dataclass(frozen=True)
class Similarity(abc.ABC):
    """Defines the spectra to correlate, and the distance that their correlation gives.

    Attributes:
        lengths: The FFT lengths.
        prewhitening: The regularization constant λ.
    """

    lengths: Sequence[int]
    prewhitening: float

    @property
    @abc.abstractmethod
    def min_distance(self) -> float:
        """The distance of a perfect match."""

    @abc.abstractmethod
    def transform_queries(self, signals: tf.Tensor) -> tf.Tensor:
        """Return the half spectra of queries."""

    @abc.abstractmethod
    def transform_references(self, signals: tf.Tensor) -> tf.Tensor:
        """Return the half spectra of references."""

    @abc.abstractmethod
    def compute_scores(self, correlations: Correlations) -> tf.Tensor:
        """Return one score per reference; a higher score means more similar."""

    @abc.abstractmethod
    def compute_distances(self, scores: tf.Tensor) -> tf.Tensor:
        """Convert scores to distances."""


class WhitenedCorrelation(Similarity):
    """The peak of conj(Y) X / √((|Y|² + λ)(|X|² + λ)), scaled so that a shifted copy gives 1.

    This filter is the geometric mean of the Wiener filters in the two directions. Each signal is
    whitened independently, so the similarity is symmetric and only the peak is computed per pair.
    An infinite λ gives the normalized cross-correlation.
    """

    @property
    @override
    def min_distance(self) -> float:
        return 0.0

    @override
    def transform_queries(self, signals: tf.Tensor) -> tf.Tensor:
        # In float32, the rounding of a query would depend on its position in the batch.
        return tf.cast(self._whiten_signals(signals, tf.float64), tf.complex64)

    @override
    def transform_references(self, signals: tf.Tensor) -> tf.Tensor:
        return self._whiten_signals(signals, tf.float32)

    @override
    def compute_scores(self, correlations: Correlations) -> tf.Tensor:
        return correlations.compute_peaks()

    @override
    def compute_distances(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(1 - scores)

    def compute_magnitudes(self, spectra: tf.Tensor) -> tf.Tensor:
        """Return one row per signal. The dot product of two rows is an upper bound on their score.

        The bound is attained if all frequencies agree in phase at one lag.
        """
        power = tf.reduce_sum(fft.compute_power(spectra), 1)
        magnitudes = tf.sqrt(power * fft.compute_parseval_weights(self.lengths, tf.float32))
        return tf.reshape(magnitudes, [-1, math.prod(power.shape[1:])])

    def _whiten_signals(self, signals: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        rank = len(self.lengths)
        axes = get_last_axes(rank + 1)  # One scale for all channels preserves color.
        centered = normalization.subtract_mean(signals, rank)
        max_magnitude = tf.reduce_max(tf.abs(centered), axes, keepdims=True)
        scaled = tf.cast(centered / normalization.replace_zeros_with_ones(max_magnitude), dtype)
        spectra = fft.compute_raw_rfft(normalization.normalize_l2(scaled, rank + 1), self.lengths)

        power = tf.reduce_sum(fft.compute_power(spectra), 1, keepdims=True)
        dc_mask = _make_dc_mask(power)
        # After centering, the DC bin holds only rounding error.
        gain = (1 - dc_mask) / (1 + power / self.prewhitening)
        parseval_weights = fft.compute_parseval_weights(self.lengths, dtype)
        energy = tf.reduce_sum(power * gain * parseval_weights, axes, keepdims=True)
        whitened = fft.scale_spectrum(
            spectra, tf.sqrt(gain / normalization.replace_zeros_with_ones(energy))
        )
        # Blank signals get unit energy in the DC bin, so that they match only each other.
        amplitude = math.sqrt(math.prod(self.lengths) / signals.shape[1])
        blank_spectra = tf.cast(energy == 0, dtype) * amplitude * dc_mask
        return whitened + fft.as_complex(blank_spectra)


class StandardizedFilterPeak(Similarity):
    """The standardized peak of (conj(Y) X + λ) / (|Y|² + λ): the paper's equation 11.

    Y is the reference. The term λ / (|Y|² + λ) is an additional channel, which is multiplied by a
    constant 1 in the query. The filters of all channels are averaged, so they share one shift.
    """

    @property
    @override
    def min_distance(self) -> float:
        return -math.sqrt(math.prod(self.lengths) - 1)

    @override
    def transform_queries(self, signals: tf.Tensor) -> tf.Tensor:
        spectra = fft.compute_raw_rfft(tf.cast(signals, tf.float32), self.lengths)
        return tf.concat([spectra, tf.ones_like(spectra[:, :1])], 1)

    @override
    def transform_references(self, signals: tf.Tensor) -> tf.Tensor:
        spectra = fft.compute_raw_rfft(tf.cast(signals, tf.float32), self.lengths)
        power = fft.compute_power(spectra)
        if not tf.reduce_all(tf.math.is_finite(power)):
            raise make_overflow_error()
        gain = tf.math.reciprocal_no_nan(power + self.prewhitening)
        constant_term = tf.reduce_sum(self.prewhitening * gain, 1, keepdims=True)
        responses = tf.concat([fft.scale_spectrum(spectra, gain), fft.as_complex(constant_term)], 1)
        # Zeroing the DC bin subtracts the filter's mean.
        return fft.scale_spectrum(responses, 1 - _make_dc_mask(power))

    @override
    def compute_scores(self, correlations: Correlations) -> tf.Tensor:
        variance = correlations.compute_mean_squares()
        std = tf.sqrt(normalization.replace_zeros_with_ones(variance))
        return tf.where(tf.math.is_finite(variance), correlations.compute_peaks() / std, math.nan)

    @override
    def compute_distances(self, scores: tf.Tensor) -> tf.Tensor:
        return -scores


def make_overflow_error() -> ValueError:
    """Return the error for `StandardizedFilterPeak`, which does not normalize its input."""
    return validation.make_argument_error(
        "X", "values whose spectra fit in float32; rescale them", "overflow"
    )


def _make_dc_mask(power: tf.Tensor) -> tf.Tensor:
    bin_shape = power.shape[2:]
    return tf.reshape(tf.one_hot(0, math.prod(bin_shape), dtype=power.dtype), bin_shape)
