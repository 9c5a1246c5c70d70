"""Rotated and rescaled copies of a query, which make the search invariant to those changes."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Self

import keras
import numpy as np
import tensorflow as tf

from keras_wiener import validation
from keras_wiener.neighbors.correlation import list_grid_points
from keras_wiener.spectral import normalization

MAX_POSE_COUNT = 1024
_IDENTITY_POSE = (0.0, 1.0)


@dataclasses.dataclass(frozen=True)
class AffineTransformGrid:
    """Applies the inverse of each pose to signals of shape `(signals, channels, *sizes)`.

    Attributes:
        poses: Pairs of a counterclockwise rotation in degrees and a scale.
        sizes: The spatial sizes of the signals.
    """

    poses: tuple[tuple[float, float], ...]
    sizes: tuple[int, ...]

    @classmethod
    def from_options(cls, rotations: object, scales: object, sizes: Sequence[int]) -> Self:
        """Return the grid of every pair from the classifier's `rotations` and `scales`."""
        angles = _validate_numbers("rotations", rotations, default=0.0)
        factors = _validate_numbers("scales", scales, default=1.0)
        if min(factors) <= 0:
            raise validation.make_argument_error("scales", "factors above 0", f"scales={scales!r}")
        if angles != [0.0] and len(sizes) != 2:
            raise validation.make_argument_error(
                "rotations", "None unless the signals are images", f"signals of size {sizes}"
            )
        if factors != [1.0] and len(sizes) == 3:
            raise validation.make_argument_error(
                "scales", "None for volumes", f"signals of size {sizes}"
            )
        if len(angles) * len(factors) > MAX_POSE_COUNT:
            raise validation.make_argument_error(
                "rotations",
                f"at most {MAX_POSE_COUNT} pairs of a rotation and a scale",
                f"{len(angles)} rotations and {len(factors)} scales",
            )
        return cls(tuple(itertools.product(angles, factors)), tuple(sizes))

    def __len__(self) -> int:
        return len(self.poses)

    @functools.cached_property
    def _matrices(self) -> np.ndarray:
        """For each pose, the map from a displacement in the warped copy to one in the signal."""
        rank = len(self.sizes)
        return np.array([scale * _make_rotation_matrix(angle, rank) for angle, scale in self.poses])

    @property
    def _center(self) -> np.ndarray:
        return (np.array(self.sizes) - 1) / 2

    def warp_signals(self, signals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the copies, `(signals, poses, channels, *sizes)`, and their pivots.

        The pivot is the pattern's centroid, relative to the center of the frame. A rotation about
        the frame's center would move a pattern near a corner out of the frame.
        """
        is_identity = np.array([pose == _IDENTITY_POSE for pose in self.poses])
        if is_identity.all():
            return signals[:, None], tf.zeros([tf.shape(signals)[0], 1, len(self.sizes)])
        background = self._compute_border_mean(signals)
        patterns = signals - background
        amplitudes = tf.reduce_max(tf.abs(patterns), range(1, signals.shape.rank), keepdims=True)
        patterns /= normalization.replace_zeros_with_ones(amplitudes)
        pivots = self._compute_centroids(patterns)[:, None] * ~is_identity[:, None]
        warped = self._resample_patterns(tf.cast(patterns, tf.float32), pivots)
        copies = tf.cast(warped, signals.dtype) * amplitudes[:, None] + background[:, None]
        return copies, tf.cast(pivots, tf.float32)

    def convert_lags(self, lags: tf.Tensor, pivots: tf.Tensor) -> tf.Tensor:
        """Convert lags in the copies, `(signals, poses, k, rank)`, to shifts in the signals."""
        matrices = tf.constant(self._matrices, tf.float32)
        return tf.matmul(lags, matrices, transpose_b=True) + pivots[:, :, None]

    def _compute_border_mean(self, signals: tf.Tensor) -> tf.Tensor:
        border = np.pad(np.zeros([max(n - 2, 0) for n in self.sizes]), 1, constant_values=1)
        border = border[tuple(map(slice, self.sizes))]
        axes = range(2, signals.shape.rank)
        # Subtracting one pixel first makes the mean of a blank signal exact.
        corner = signals[(..., *[slice(1)] * len(self.sizes))]
        offset = tf.reduce_sum((signals - corner) * (border / border.sum()), axes, keepdims=True)
        return corner + offset

    def _compute_centroids(self, patterns: tf.Tensor) -> tf.Tensor:
        energy = tf.reshape(tf.reduce_sum(patterns**2, 1), [-1, math.prod(self.sizes)])
        total = normalization.replace_zeros_with_ones(tf.reduce_sum(energy, 1, keepdims=True))
        return energy @ (list_grid_points(self.sizes) - self._center) / total

    def _resample_patterns(self, patterns: tf.Tensor, pivots: tf.Tensor) -> tf.Tensor:
        """Resample as channels-last images. A 1-D signal is an image of height 1."""
        rank, channel_count = len(self.sizes), patterns.shape[1]
        images = tf.reshape(patterns, [-1, channel_count, *[1] * (2 - rank), *self.sizes])
        images = tf.repeat(tf.transpose(images, [0, 2, 3, 1]), len(self), axis=0)
        origins = (pivots + self._center - self._matrices @ self._center)[..., None]
        matrices = tf.broadcast_to(self._matrices, tf.concat([tf.shape(pivots), [rank]], 0))
        # Keras takes the first eight entries of a 3 x 3 matrix, in (x, y) order.
        linear = tf.pad(matrices[..., ::-1, ::-1], [[0, 0], [0, 0], [0, 0], [0, 2 - rank]])
        rows = tf.concat([linear, origins[..., ::-1, :]], -1)
        transforms = tf.pad(tf.reshape(rows, [-1, 3 * rank]), [[0, 0], [0, 8 - 3 * rank]])
        warped = keras.ops.image.affine_transform(
            images, tf.cast(transforms, tf.float32), data_format="channels_last"
        )
        planes = tf.transpose(warped, [0, 3, 1, 2])
        return tf.reshape(planes, [-1, len(self), channel_count, *self.sizes])


def _make_rotation_matrix(degrees: float, rank: int) -> np.ndarray:
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cosine, -sine], [sine, cosine]]) if rank == 2 else np.eye(rank)


def _validate_numbers(name: str, values: object, default: float) -> list[float]:
    """Return the distinct numbers of a list, or `[default]` for None."""
    array = np.asarray([default] if values is None else values)
    if (
        array.ndim != 1
        or not array.size
        or array.dtype.kind not in "fiu"
        or not np.isfinite(array).all()
    ):
        raise validation.make_argument_error(
            name, "None or a list of finite numbers", f"{name}={values!r}"
        )
    return list(dict.fromkeys(array.astype(float).tolist()))
