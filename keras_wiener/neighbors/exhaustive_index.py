"""The exact search for a similarity that has no upper bound: every reference is scored."""

from collections.abc import Iterable
from typing import override

import tensorflow as tf

from keras_wiener.neighbors.index import Index, SearchOptions
from keras_wiener.neighbors.similarity import Similarity
from keras_wiener.neighbors.spectrum_store import SpectrumStore


class ExhaustiveIndex(Index[Similarity]):
    """An `Index` of `batches`, which contain `reference_count` signals in total."""

    def __init__(
        self,
        batches: Iterable[tf.Tensor],
        reference_count: int,
        shape: tuple[int, ...],
        similarity: Similarity,
    ) -> None:
        super().__init__(reference_count, shape, similarity)
        channel_count = similarity.transform_references(tf.zeros([1, *shape], tf.float64)).shape[1]
        self._store = SpectrumStore(
            reference_count, channel_count, similarity.lengths, similarity.compute_scores
        )
        for batch in batches:
            self._store.append_spectra(similarity.transform_references(batch))
        self._store.finalize_rows()

    @override
    def _score_candidates(
        self, spectra: tf.Tensor, options: SearchOptions
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return self._store.score_references(spectra, None), tf.range(self.reference_count)[None]

    @override
    def _find_peak_lags(self, spectra: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        return self._store.find_peak_lags(spectra, slots)
