"""Combines the classes of a query's neighbors. Inputs have shape `(queries, k)`."""

import tensorflow as tf

from keras_wiener.backend import TensorLike

# Smaller distances are rounding error, and all count as a perfect match.
_DISTANCE_RESOLUTION = 1e-6


def compute_vote_weights(distances: TensorLike, weights: str, min_distance: float) -> tf.Tensor:
    """Return float64 weights: equal, or the inverse of the distance above `min_distance`."""
    excess = tf.cast(distances, tf.float64) - min_distance
    if weights == "uniform":
        return tf.ones_like(excess)
    return 1 / tf.maximum(excess, _DISTANCE_RESOLUTION)


def compute_probabilities(codes: TensorLike, votes: TensorLike, class_count: int) -> tf.Tensor:
    """Return each class's fraction of the `votes`, `(queries, class_count)`."""
    return _sum_votes(codes, votes, class_count) / tf.reduce_sum(votes, 1, keepdims=True)


def select_winners(codes: TensorLike, votes: TensorLike) -> tf.Tensor:
    """Return the class code with the most `votes` in each row. A tie goes to the first column."""
    # Classes are renumbered within each row, because there may be as many classes as references.
    groups = tf.searchsorted(tf.sort(codes), codes)
    totals = tf.gather(_sum_votes(groups, votes, codes.shape[1]), groups, batch_dims=1)
    return tf.gather(codes, tf.argmax(totals, 1), batch_dims=1)


def _sum_votes(groups: TensorLike, votes: TensorLike, group_count: int) -> tf.Tensor:
    row_count = tf.shape(groups, tf.int64)[0]
    segments = tf.range(row_count)[:, None] * group_count + tf.cast(groups, tf.int64)
    totals = tf.math.unsorted_segment_sum(votes, segments, row_count * group_count)
    return tf.reshape(totals, [-1, group_count])
