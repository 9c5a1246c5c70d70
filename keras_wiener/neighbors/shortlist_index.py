"""The approximate search: only the references with the highest magnitude bounds are scored.

For large signals, the shortlist is first ranked by its low frequencies, and only the best of those
are scored at full resolution.
"""

import functools
import math
from collections.abc import Iterable
from typing import override

import tensorflow as tf

from keras_wiener.neighbors.index import Index, SearchOptions
from keras_wiener.neighbors.low_band import LowBand
from keras_wiener.neighbors.row_buffer import RowBuffer
from keras_wiener.neighbors.similarity import WhitenedCorrelation
from keras_wiener.neighbors.spectrum_store import SpectrumStore

_RERANK_FRACTION, _MIN_RERANK_COUNT, _RERANK_COUNT_PER_NEIGHBOR = 0.1, 100, 10
_DOWNSAMPLING_FACTOR, _MIN_GRID_LENGTH, _MIN_GRID_REDUCTION = 4, 32, 8


class ShortlistIndex(Index[WhitenedCorrelation]):
    """An `Index` of `batches`, which contain `reference_count` signals in total."""

    def __init__(
        self,
        batches: Iterable[tf.Tensor],
        reference_count: int,
        shape: tuple[int, ...],
        similarity: WhitenedCorrelation,
    ) -> None:
        super().__init__(reference_count, shape, similarity)
        lengths = similarity.lengths
        # Multiples of 8 have efficient mixed-radix plans.
        grid_lengths = [
            min(max(math.ceil(length / _DOWNSAMPLING_FACTOR / 8) * 8, _MIN_GRID_LENGTH), length)
            for length in lengths
        ]
        create_store = functools.partial(
            SpectrumStore, reference_count, shape[0], compute_scores=similarity.compute_scores
        )
        self._store, magnitudes = create_store(lengths), RowBuffer(reference_count)
        self._low_band = None
        if math.prod(lengths) >= _MIN_GRID_REDUCTION * math.prod(grid_lengths):
            self._low_band = LowBand(lengths, grid_lengths)
            self._low_band_store = create_store(grid_lengths)
        for batch in batches:
            spectra = similarity.transform_references(batch)
            self._store.append_spectra(spectra)
            magnitudes.append_rows(similarity.compute_magnitudes(spectra))
            if self._low_band:
                self._low_band_store.append_spectra(self._low_band.crop_spectra(spectra))
        self._magnitudes = tf.transpose(magnitudes.finalize_tensor())
        self._store.finalize_rows()
        if self._low_band:
            self._low_band_store.finalize_rows()

    @override
    def _score_candidates(
        self, spectra: tf.Tensor, options: SearchOptions
    ) -> tuple[tf.Tensor, tf.Tensor]:
        candidates = self._select_candidates(spectra, options)
        scores = self._store.score_references(spectra, candidates)
        return scores, tf.range(self.reference_count)[None] if candidates is None else candidates

    @override
    def _find_peak_lags(self, spectra: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        return self._store.find_peak_lags(spectra, slots)

    def _select_candidates(self, spectra: tf.Tensor, options: SearchOptions) -> tf.Tensor | None:
        """Return the references to score at full resolution, or None for all of them."""
        magnitudes, candidates = self.similarity.compute_magnitudes(spectra), None
        if options.shortlist_size < self.reference_count:
            candidates = tf.math.top_k(
                magnitudes @ self._magnitudes, options.shortlist_size
            ).indices
        rerank_count = max(
            int(_RERANK_FRACTION * options.shortlist_size),
            _MIN_RERANK_COUNT,
            _RERANK_COUNT_PER_NEIGHBOR * options.neighbor_count,
        )
        candidate_count = min(options.shortlist_size, self.reference_count)
        if self._low_band is None or 2 * rerank_count > candidate_count:
            return candidates

        high_band_bounds = (magnitudes * self._low_band.is_excluded) @ self._magnitudes
        if candidates is not None:
            high_band_bounds = tf.gather(high_band_bounds, candidates, batch_dims=1)
        low_band_scores = self._low_band_store.score_references(
            self._low_band.crop_spectra(spectra), candidates
        )
        columns = tf.math.top_k(low_band_scores + high_band_bounds, rerank_count).indices
        return columns if candidates is None else tf.gather(candidates, columns, batch_dims=1)
