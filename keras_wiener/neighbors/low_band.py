"""Restricts spectra to low frequencies, whose correlation is cheap to compute on a coarse grid."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_wiener.neighbors.correlation import list_grid_points, wrap_lags
from keras_wiener.spectral import fft


class LowBand:
    """The frequencies of a grid of `lengths` that a coarser grid of `grid_lengths` can represent.

    Between two grid points, linear interpolation of a unit sinusoid that advances by θ radians per
    point has an error of at most θ²/8, and the errors of several axes add. An interpolated value
    never exceeds the maximum on the grid. So at every lag of the full grid, a correlation with
    spectrum C is at most its low band's maximum on the coarse grid plus Σ `error_bounds` · |C|.

    Args:
        lengths: The FFT lengths of the full spectra.
        grid_lengths: The FFT lengths of the coarse grid.
        max_error: Frequencies with a larger interpolation error are excluded from the band.

    Attributes:
        is_excluded: For each bin of a flat half spectrum, 1 outside the band and 0 inside it.
        error_bounds: For each bin, 1 outside the band and the interpolation error inside it.
    """

    def __init__(
        self, lengths: Sequence[int], grid_lengths: Sequence[int], max_error: float = math.inf
    ) -> None:
        half_shape = (*lengths[:-1], lengths[-1] // 2 + 1)
        grid_half_shape = (*grid_lengths[:-1], grid_lengths[-1] // 2 + 1)
        frequencies = wrap_lags(list_grid_points(grid_half_shape), grid_lengths)
        bins = np.asarray(np.ravel_multi_index(tuple(frequencies.T), half_shape, mode="wrap"))
        phase_steps = 2 * np.pi * frequencies / grid_lengths
        errors = np.sum(phase_steps**2 / 8 * np.less(grid_lengths, lengths), axis=1)
        # The Nyquist frequency of the coarse grid has no sign, so it is excluded.
        is_included = (2 * np.abs(frequencies) < grid_lengths).all(axis=1) & (errors < max_error)

        self.is_excluded, self.error_bounds = np.ones((2, math.prod(half_shape)), np.float32)
        self.is_excluded[bins[is_included]] = 0
        self.error_bounds[bins[is_included]] = errors[is_included]
        gains = is_included * math.sqrt(math.prod(grid_lengths) / math.prod(lengths))
        self._bins = tf.constant(bins.reshape(grid_half_shape), tf.int32)
        self._gains = tf.constant(gains.reshape(grid_half_shape), tf.float32)

    def crop_spectra(self, spectra: tf.Tensor) -> tf.Tensor:
        """Return half spectra on the coarse grid, scaled so that correlations keep their values."""
        flat = tf.reshape(spectra, [-1, spectra.shape[1], len(self.is_excluded)])
        return fft.scale_spectrum(tf.gather(flat, self._bins, axis=2), self._gains)
