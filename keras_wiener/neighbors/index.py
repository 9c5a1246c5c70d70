"""The steps that every search shares: transform the queries, score candidates, select the best."""

import abc
import math
from typing import Any, NamedTuple

import tensorflow as tf

from keras_wiener.neighbors.affine_transforms import AffineTransformGrid
from keras_wiener.neighbors.similarity import Similarity


class SearchOptions(NamedTuple):
    """The options that change the traced graph but not the stored spectra."""

    neighbor_count: int
    transforms: AffineTransformGrid
    shortlist_size: int
    return_shift: bool


class Matches(NamedTuple):
    """The nearest references of each query, nearest first. Ties are in index order.

    Attributes:
        distances: `(queries, k)`.
        indices: `(queries, k)`.
        pose_indices: `(queries, k)`: the row of `AffineTransformGrid.poses` that matched.
        shifts: `(queries, k, rank)` with `return_shift`, and otherwise `(queries, k, 0)`.
    """

    distances: Any
    indices: Any
    pose_indices: Any
    shifts: Any


class Index[S: Similarity](abc.ABC):
    """Searches float64 queries of shape `(queries, *shape)`. Subclasses store the references.

    A slot is the position of a spectrum in the subclass's store. It equals the reference's index,
    unless the subclass sets `_reference_slots`.

    Args:
        reference_count: The number of references.
        shape: The channel count, then the spatial sizes.
        similarity: Defines the distance.
    """

    def __init__(self, reference_count: int, shape: tuple[int, ...], similarity: S) -> None:
        self.reference_count, self.shape, self.similarity = reference_count, shape, similarity
        self._slot_count = reference_count
        self._reference_slots: tf.Tensor | None = None

    def find_nearest(self, queries: tf.Tensor, *, options: SearchOptions) -> Matches:
        """Return the nearest references, for use in a graph."""
        transforms, k = options.transforms, options.neighbor_count
        warped, pivots = transforms.warp_signals(queries)
        spectra = self.similarity.transform_queries(tf.reshape(warped, [-1, *self.shape]))
        scores, pose_indices = self._reduce_poses(
            *self._score_candidates(spectra, options), len(transforms)
        )
        distances = self.similarity.compute_distances(scores)
        if self._reference_slots is not None:
            distances = tf.gather(distances, self._reference_slots, axis=1)
        slots = indices = tf.math.top_k(-distances, k).indices
        if self._reference_slots is not None:
            slots = tf.gather(self._reference_slots, indices)
        scores, pose_indices = (tf.gather(x, slots, batch_dims=1) for x in (scores, pose_indices))
        distances = tf.where(scores < math.inf, self.similarity.compute_distances(scores), math.nan)

        shifts = tf.zeros([tf.shape(queries)[0], k, 0])
        if options.return_shift:
            lags = self._find_peak_lags(spectra, tf.repeat(slots, len(transforms), axis=0))
            lags = tf.reshape(lags, [-1, len(transforms), k, len(self.shape) - 1])
            shifts = tf.transpose(transforms.convert_lags(lags, pivots), [0, 2, 1, 3])
            shifts = tf.gather(shifts, pose_indices, batch_dims=2)
        return Matches(distances, indices, pose_indices, shifts)

    @abc.abstractmethod
    def _score_candidates(
        self, spectra: tf.Tensor, options: SearchOptions
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the scores and slots of candidates, both `(queries * poses, candidates)`."""

    @abc.abstractmethod
    def _find_peak_lags(self, spectra: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        """Return the lag of each spectrum against its row of `slots`."""

    def _reduce_poses(
        self, scores: tf.Tensor, slots: tf.Tensor, pose_count: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return each slot's best score and the first pose that has it, `(queries, slots)`."""
        # A maximum may drop NaN. As +inf it is selected, and `find_nearest` restores it.
        scores = tf.where(tf.math.is_nan(scores), math.inf, scores)
        row_count = tf.shape(scores)[0]
        rows = tf.range(row_count)[:, None]
        segments = rows // pose_count * self._slot_count + slots
        segment_count = row_count // pose_count * self._slot_count
        best_scores = tf.math.unsorted_segment_max(scores, segments, segment_count)
        poses = tf.where(scores == tf.gather(best_scores, segments), rows % pose_count, pose_count)
        best_poses = tf.math.unsorted_segment_min(poses, segments, segment_count)
        shape = [-1, self._slot_count]
        return tf.reshape(best_scores, shape), tf.reshape(best_poses, shape)
