"""The exact search, which skips references whose upper bound is below the k-th best score so far.

The unit of work is a row of a `PairedStore`. Its score is the higher of its two references' scores,
so the k best rows contain the k nearest references. For each query:

1. Bound every row by the dot product of spectral magnitudes, with one matrix product.
2. Score the rows with the highest bounds. The k-th best score, over all poses, is the threshold.
3. Tighten the remaining bounds with the low band's peak on a coarse grid, and repeat step 2.
4. Score every row whose bound still reaches the threshold. If most rows do, scan all of them.
"""

import math
from collections.abc import Iterable, Iterator
from typing import override

import scipy.fft
import tensorflow as tf

from keras_wiener import backend
from keras_wiener.neighbors.index import Index, SearchOptions
from keras_wiener.neighbors.low_band import LowBand
from keras_wiener.neighbors.paired_store import PairedStore
from keras_wiener.neighbors.row_buffer import RowBuffer
from keras_wiener.neighbors.similarity import WhitenedCorrelation

# Bounds are at most 1. This covers their rounding error, even with a GPU's TF32 matrix products.
_BOUND_TOLERANCE = 2e-3
_SEED_FRACTION = 1 / 128  # Of the rows, to score for a threshold.
_MIN_ROWS_PER_SEED = 4  # With fewer rows, pruning saves less time than it takes.
_DOWNSAMPLING_BY_RANK, _MIN_GRID_LENGTH, _MIN_GRID_REDUCTION = {1: 4, 2: 2, 3: 2}, 8, 3
_MAX_INTERPOLATION_ERROR = 0.8
# The low-band bound rarely prunes a row if its error term exceeds this fraction of the threshold.
_MAX_ERROR_FRACTION = 0.5


class PrunedIndex(Index[WhitenedCorrelation]):
    """An `Index` of `batches`, which contain `reference_count` signals in total."""

    def __init__(
        self,
        batches: Iterable[tf.Tensor],
        reference_count: int,
        shape: tuple[int, ...],
        similarity: WhitenedCorrelation,
    ) -> None:
        super().__init__(reference_count, shape, similarity)
        max_row_count, lengths = math.ceil(reference_count / 2), similarity.lengths
        self._store = PairedStore(max_row_count, shape[0], lengths)
        # A GPU scores all rows in a few large kernels, with no data-dependent loop.
        self._uses_bounds = not backend.is_gpu_available()
        factor = _DOWNSAMPLING_BY_RANK[len(lengths)]
        grid_lengths = [
            min(scipy.fft.next_fast_len(max(length // factor, _MIN_GRID_LENGTH), real=True), length)
            for length in lengths
        ]
        self._low_band = None
        if self._uses_bounds and math.prod(lengths) >= _MIN_GRID_REDUCTION * math.prod(
            grid_lengths
        ):
            self._low_band = LowBand(lengths, grid_lengths, _MAX_INTERPOLATION_ERROR)
            self._low_band_store = PairedStore(max_row_count, shape[0], grid_lengths)

        slots: list[int] = []
        magnitude_buffers = [RowBuffer(max_row_count) for _ in range(2)]
        for spectra in self._iterate_pairs(_deduplicate_signals(batches, slots)):
            self._store.append_spectra(spectra)
            magnitudes = similarity.compute_magnitudes(spectra)
            for offset, buffer in enumerate(magnitude_buffers):
                buffer.append_rows(magnitudes[offset::2])
            if self._low_band:
                self._low_band_store.append_spectra(self._low_band.crop_spectra(spectra))
        self._store.finalize_rows()
        # Stored as columns, because a product with `transpose_b` is several times slower.
        self._magnitudes = [tf.transpose(buffer.finalize_tensor()) for buffer in magnitude_buffers]
        if self._low_band:
            self._low_band_store.finalize_rows()
        self._row_count = self._magnitudes[0].shape[1]
        self._slot_count = 2 * self._row_count
        if slots != list(range(self._slot_count)):
            self._reference_slots = tf.constant(slots)

    @override
    def _score_candidates(
        self, spectra: tf.Tensor, options: SearchOptions
    ) -> tuple[tf.Tensor, tf.Tensor]:
        k, pose_count = options.neighbor_count, len(options.transforms)
        seed_count = max(math.ceil(_SEED_FRACTION * self._row_count), k)
        seed_count += -seed_count % self._store.max_chunk_size
        min_row_count = _MIN_ROWS_PER_SEED * max(seed_count, self._store.block_size)
        if self._uses_bounds and self._row_count >= min_row_count:
            row_scores = self._score_promising_rows(spectra, k, pose_count, seed_count)
            # Rows are ranked by distance, like references, so that both have the same ties.
            distances = self.similarity.compute_distances(_reduce_max_pose(row_scores, pose_count))
            rows = tf.repeat(tf.math.top_k(-distances, k).indices, pose_count, axis=0)
        else:
            rows = tf.tile(tf.range(self._row_count)[None], [tf.shape(spectra)[0], 1])
        scores = self._store.score_references(spectra, rows)
        shape = [-1, 2 * rows.shape[1]]
        return tf.reshape(scores, shape), tf.reshape(2 * rows[..., None] + [0, 1], shape)

    @override
    def _find_peak_lags(self, spectra: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        return self._store.find_peak_lags(spectra, slots)

    def _score_promising_rows(
        self, spectra: tf.Tensor, k: int, pose_count: int, seed_count: int
    ) -> tf.Tensor:
        """Return `(queries * poses, rows)`, with -inf for rows that cannot be among the best k."""

        def score_seeds(bounds: tf.Tensor, scores: tf.Tensor) -> tuple[tf.Tensor, ...]:
            """Return the new bounds, scores and thresholds. Finished rows have a bound of -inf."""
            is_seed = (bounds >= _find_kth_largest(bounds, seed_count)) & (bounds > -math.inf)
            seed_scores = self._store.score_masked_rows(spectra, is_seed, unroll=False)
            scores = tf.maximum(scores, seed_scores)
            kth_scores = _find_kth_largest(_reduce_max_pose(scores, pose_count), k)
            thresholds = tf.repeat(kth_scores, pose_count, axis=0) - _BOUND_TOLERANCE
            return tf.where(is_seed | (bounds < thresholds), -math.inf, bounds), scores, thresholds

        weights = self.similarity.compute_magnitudes(spectra)[None]
        if self._low_band:
            weights = tf.concat([weights, weights * self._low_band.error_bounds], 0)
        flat_weights = tf.reshape(weights, [-1, weights.shape[-1]])
        products = tf.maximum(*(flat_weights @ columns for columns in self._magnitudes))
        products = tf.reshape(products, [weights.shape[0], -1, self._row_count])
        bounds, scores, thresholds = score_seeds(products[0], tf.constant(-math.inf))

        if low_band := self._low_band:
            errors = products[1]
            can_tighten = (bounds > -math.inf) & (errors < _MAX_ERROR_FRACTION * thresholds)

            def apply_low_band() -> tuple[tf.Tensor, ...]:
                cropped = low_band.crop_spectra(spectra)
                peaks = self._low_band_store.score_masked_rows(cropped, can_tighten)
                tightened = tf.where(can_tighten, tf.minimum(bounds, peaks + errors), bounds)
                return score_seeds(tightened, scores)[:2]

            bounds, scores = tf.cond(
                tf.reduce_any(can_tighten), apply_low_band, lambda: (bounds, scores)
            )
        return tf.maximum(scores, self._store.score_dense_rows(spectra, bounds > -math.inf))

    def _iterate_pairs(self, batches: Iterable[tf.Tensor]) -> Iterator[tf.Tensor]:
        """Yield the spectra in batches of even size. A zero spectrum completes the last pair."""
        remainder = None
        for batch in batches:
            spectra = self.similarity.transform_references(batch)
            if remainder is not None:
                spectra = tf.concat([remainder, spectra], 0)
            spectra, remainder = (
                (spectra[:-1], spectra[-1:]) if len(spectra) % 2 else (spectra, None)
            )
            if len(spectra):
                yield spectra
        if remainder is not None:
            yield tf.concat([remainder, tf.zeros_like(remainder)], 0)


def _deduplicate_signals(batches: Iterable[tf.Tensor], slots: list[int]) -> Iterator[tf.Tensor]:
    """Yield the distinct signals, and append to `slots` each input's position among them.

    A score's rounding depends on the other reference in its row, so duplicates tie exactly only if
    they share a slot. Offsets are ignored, which makes all blank signals duplicates.
    """
    slot_by_hash: dict[bytes, int] = {}
    for batch in batches:
        samples = tf.reshape(batch, [*batch.shape[:2], -1])
        is_new = []
        for fingerprint in tf.fingerprint(samples - samples[..., :1]).numpy():
            is_new.append(fingerprint.tobytes() not in slot_by_hash)
            slots.append(slot_by_hash.setdefault(fingerprint.tobytes(), len(slot_by_hash)))
        if any(is_new):
            yield batch if all(is_new) else tf.boolean_mask(batch, is_new)


def _reduce_max_pose(scores: tf.Tensor, pose_count: int) -> tf.Tensor:
    return tf.reduce_max(tf.reshape(scores, [-1, pose_count, scores.shape[1]]), 1)


def _find_kth_largest(values: tf.Tensor, k: int) -> tf.Tensor:
    return tf.reduce_min(tf.math.top_k(values, k, sorted=False).values, 1, keepdims=True)
