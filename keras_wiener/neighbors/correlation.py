"""Two interchangeable algorithms that correlate one query with many references.

A spectrum is a half spectrum of shape `(channels, *bins)`. A correlation is
ifft(Σ query · conj(reference)), with the sum over channels.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Protocol, override

import numpy as np
import tensorflow as tf

from keras_wiener import backend
from keras_wiener.neighbors.mixed_radix import MixedRadixPlan, select_plan


@dataclasses.dataclass(frozen=True)
class Correlations:
    """The correlations of one query with several references.

    Attributes:
        values: A matrix with lags along `axis` and references along the other axis.
        axis: The lag axis of `values`.
        lags: The signed lags, `(lags, rank)`.
        odd_component: If set, the first half of the lags is `values + odd_component` and the second
            half is `values - odd_component`. The peak is found without computing either.
    """

    values: tf.Tensor
    axis: int
    lags: np.ndarray
    odd_component: tf.Tensor | None = None

    def compute_peaks(self) -> tf.Tensor:
        """Return the maximum over lags, `(references,)`."""
        if self.odd_component is None:
            return tf.reduce_max(self.values, self.axis)
        return tf.reduce_max(self.values + tf.abs(self.odd_component), self.axis)

    def compute_mean_squares(self) -> tf.Tensor:
        """Return the mean square over lags, `(references,)`."""
        components = [part for part in (self.values, self.odd_component) if part is not None]
        return tf.add_n([tf.reduce_mean(tf.square(part), self.axis) for part in components])

    def find_peak_lags(self, tolerance: float = 0.0) -> tf.Tensor:
        """Return the shortest lag within `tolerance` of each peak, `(references, rank)`."""
        values, odd_component = self.values, self.odd_component
        if odd_component is not None:
            values = tf.concat([values + odd_component, values - odd_component], self.axis)
        order = np.argsort(np.abs(self.lags).sum(axis=1), kind="stable")
        values = tf.minimum(values, tf.reduce_max(values, self.axis, keepdims=True) - tolerance)
        positions = tf.argmax(tf.gather(values, order, axis=self.axis), self.axis)
        return tf.gather(self.lags[order].astype(np.float32), positions)


class Correlator(Protocol):
    """Splits a correlation into the steps that can be shared between pairs."""

    min_chunk_size: int
    """The minimum number of references per call, even if they exceed the CPU cache."""

    def pack_references(self, spectra: tf.Tensor) -> tf.Tensor:
        """Return one row per reference, in the layout for storage."""

    def load_references(self, rows: tf.Tensor) -> tf.Tensor:
        """Convert a chunk of stored rows to the layout for `correlate_chunk`."""

    def prepare_query(self, spectrum: tf.Tensor) -> tf.Tensor:
        """Convert one query to the layout for `correlate_chunk`."""

    def correlate_chunk(self, query: tf.Tensor, references: tf.Tensor) -> Correlations:
        """Correlate a prepared query with loaded references."""


def select_correlator(lengths: Sequence[int], channel_count: int) -> Correlator:
    """Return the faster algorithm. A GPU uses FFTs, because its matrix products round to TF32."""
    plan = None if backend.is_gpu_available() else select_plan(lengths, channel_count)
    return MatmulCorrelator(plan, channel_count) if plan else FftCorrelator(lengths)


class FftCorrelator(Correlator):
    """One inverse FFT per pair, for any rank, size and device."""

    min_chunk_size = 8

    def __init__(self, lengths: Sequence[int]) -> None:
        self._lengths = list(lengths)
        self._lags = wrap_lags(list_grid_points(lengths), lengths)

    @override
    def pack_references(self, spectra: tf.Tensor) -> tf.Tensor:
        return tf.math.conj(spectra)

    @override
    def load_references(self, rows: tf.Tensor) -> tf.Tensor:
        return rows

    @override
    def prepare_query(self, spectrum: tf.Tensor) -> tf.Tensor:
        return spectrum

    @override
    def correlate_chunk(self, query: tf.Tensor, references: tf.Tensor) -> Correlations:
        values = backend.compute_irfftn(tf.reduce_sum(query * references, 1), self._lengths)
        return Correlations(tf.reshape(values, [-1, len(self._lags)]), 1, self._lags)


class MatmulCorrelator(Correlator):
    """The inverse DFT as a few real matrix products, over many references at once.

    The layout is frequency digits, then real and imaginary part, then reference. Each product
    converts the innermost remaining frequency digit to a lag digit, so no stage needs a transpose.
    The query is multiplied into the first matrix, and the last product keeps only the real part.
    """

    min_chunk_size = 32  # Fewer references do not fill the vector registers.

    def __init__(self, plan: MixedRadixPlan, channel_count: int) -> None:
        self._parity_count, lengths = plan.parity_count, plan.lengths
        self._lags = wrap_lags(plan.compute_lags(), lengths)
        bins, is_conjugated = plan.compute_bins()
        bin_count = math.prod(lengths[:-1]) * (lengths[-1] // 2 + 1)
        planes = np.arange(channel_count)[:, None] + channel_count * is_conjugated[:, None]
        self._columns = tf.constant(bins[:, None] + bin_count * planes, tf.int32)
        last, *middle, first = plan.compute_stage_matrices()
        # A real product gives Re(M z), so the rows for Im(M z) have a factor of -i.
        self._first = tf.constant(np.concatenate([first, -1j * first], 1)[:, :, None], tf.complex64)
        self._middle = [_to_real_matrices(np.concatenate([m, -1j * m], 1)) for m in middle[::-1]]
        self._last = _to_real_matrices(last[0] / math.prod(lengths))

    @override
    def pack_references(self, spectra: tf.Tensor) -> tf.Tensor:
        interleaved = tf.bitcast(self._order_by_digit(spectra), tf.float32)
        return tf.reshape(interleaved, [-1, math.prod(interleaved.shape[1:])])

    @override
    def load_references(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.transpose(rows), [self._first.shape[0], -1, rows.shape[0]])

    @override
    def prepare_query(self, spectrum: tf.Tensor) -> tf.Tensor:
        matrices = self._order_by_digit(spectrum[None])[0, :, None] * self._first
        return tf.reshape(tf.bitcast(matrices, tf.float32), [*self._first.shape[:2], -1])

    @override
    def correlate_chunk(self, query: tf.Tensor, references: tf.Tensor) -> Correlations:
        values = query @ references
        for matrices in self._middle:
            values = matrices @ tf.reshape(values, [*matrices.shape[::2], -1])
        by_parity = tf.unstack(tf.reshape(values, [self._parity_count, self._last.shape[1], -1]))
        even, *odd = (tf.reshape(self._last @ x, [-1, references.shape[-1]]) for x in by_parity)
        return Correlations(even, 0, self._lags, *odd)

    def _order_by_digit(self, spectra: tf.Tensor) -> tf.Tensor:
        """Return `(signals, outer digits, channels, innermost digit)`."""
        flat = tf.reshape(spectra, [-1, math.prod(spectra.shape[1:])])
        return tf.gather(tf.concat([flat, tf.math.conj(flat)], 1), self._columns, axis=1)


def list_grid_points(lengths: Sequence[int]) -> np.ndarray:
    """Return the coordinates of a grid in row-major order, `(points, rank)`."""
    return np.indices(lengths).reshape(len(lengths), -1).T


def wrap_lags(lags: np.ndarray, lengths: Sequence[int]) -> np.ndarray:
    """Wrap circular lags to the signed range that starts at `-(length // 2)`."""
    half_lengths = np.array(lengths) // 2
    return (lags + half_lengths) % lengths - half_lengths


def _to_real_matrices(matrices: np.ndarray) -> tf.Tensor:
    """Return matrices that compute Re(M z) from the interleaved real and imaginary parts of z."""
    interleaved = np.stack([matrices.real, -matrices.imag], -1)
    return tf.constant(interleaved.reshape(*matrices.shape[:-1], -1), tf.float32)
