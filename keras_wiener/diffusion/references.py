"""The deduplicated, normalized references and their statistics."""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from keras_wiener import signal_sets, validation
from keras_wiener.batching import compute_batch_size, split_batches
from keras_wiener.diffusion.energies.base import ReferenceStatistics
from keras_wiener.diffusion.near_duplicates import group_near_duplicates

_PROBE_COUNT = 256
_MAX_PROBE_PAIRS = 2**22


class ReferenceSet:
    """The distinct references, in the normalized units of the chains.

    A group of duplicates or near-duplicates is replaced by its first member, with the sum of the
    group's weights, so that no reference is blended with itself.

    Attributes:
        shape: The shape of one input reference.
        dtype: The dtype of the samples.
        minimum: The minimum of each coordinate, in the input's units.
        maximum: The maximum of each coordinate, in the input's units.
        planes: The distinct references, normalized, of shape `(count, channels, *spatial)`.
        first_indices: The index in the input of each distinct reference's first occurrence.
    """

    def __init__(
        self,
        signals: Any,
        *,
        standardize: bool,
        duplicate_tolerance: float,
        rank: int | None,
        data_format: str,
    ) -> None:
        signals = signal_sets.validate_signals("references", signals, min_count=1)
        self.shape = signals.shape[1:]
        self.dtype = tf.float64 if signals.dtype == np.float64 else tf.float32
        self._layout = rank, data_format
        self._group_ids = _group_exact_duplicates(signals)
        self.first_indices = np.unique(self._group_ids, return_index=True)[1]

        self.minimum = signals.min(0).astype(np.float64)
        self.maximum = signals.max(0).astype(np.float64)
        self._offset, self._scale = np.zeros(self.shape), np.ones(self.shape)
        if standardize:
            self._offset = np.clip(signals.mean(0, dtype=np.float64), self.minimum, self.maximum)
            self._scale = self._compute_stds(signals)
        self._is_variable = (self.minimum < self.maximum) | (not standardize)
        batches = split_batches(signals[self.first_indices])
        self.planes = tf.concat([self.to_planes(self.normalize_signals(b)) for b in batches], 0)
        if not tf.math.is_finite(tf.reduce_sum(tf.square(self.planes))):
            raise validation.make_argument_error(
                "references", "values whose sum of squares fits in float32; rescale", "overflow"
            )
        self._merge_near_duplicates(duplicate_tolerance)

    def _merge_near_duplicates(self, tolerance: float) -> None:
        rows = self.planes.numpy().reshape(len(self.planes), -1)
        stds = self.to_planes(tf.constant((self._scale * self._is_variable)[None])).numpy().ravel()
        representatives = group_near_duplicates(rows, stds, tolerance)
        kept_indices, group_ids = np.unique(representatives, return_inverse=True)
        self._group_ids = group_ids[self._group_ids]
        self.first_indices = self.first_indices[kept_indices]
        self.planes = tf.gather(self.planes, kept_indices)

    def _compute_stds(self, signals: np.ndarray) -> np.ndarray:
        """Return the standard deviation of each entry of a vector, or each channel of an image."""
        # Dividing by the range keeps the squares within float64.
        max_range = (self.maximum - self.minimum).max() or 1.0
        squares = sum(
            np.square((batch - self._offset) / max_range).sum(0) for batch in split_batches(signals)
        )
        variances = np.asarray(squares / len(signals))
        if signals.ndim > 2:
            flat_indices = np.arange(variances.size, dtype=float).reshape(1, *self.shape)
            for channel in self.to_planes(tf.constant(flat_indices))[0].numpy().astype(int):
                variances.flat[channel] = variances.flat[channel].mean()
        return np.where(variances > 0, max_range * np.sqrt(variances), 1)

    def to_planes(self, signals: tf.Tensor) -> tf.Tensor:
        """Return `signals` with shape `(batch, channels, *spatial)`."""
        return signal_sets.to_planes(signals, *self._layout)

    def normalize_signals(self, signals: Any) -> tf.Tensor:
        """Return float32 signals in the units of the chains."""
        return tf.cast((tf.cast(signals, tf.float64) - self._offset) / self._scale, tf.float32)

    def restore_units(self, states: tf.Tensor) -> tf.Tensor:
        """Return float64 signals in the units of the input."""
        return tf.cast(states, tf.float64) * (self._scale * self._is_variable) + self._offset

    def apply_weights(self, weights: Any) -> tuple[np.ndarray, ReferenceStatistics]:
        """Return the log weight of each distinct reference, and the weighted statistics."""
        input_count = len(self._group_ids)
        weights = np.ones(input_count) if weights is None else np.asarray(weights)
        if (
            weights.shape != (input_count,)
            or weights.dtype.kind not in "buif"
            or not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any())
        ):
            raise validation.make_argument_error(
                "weights",
                f"True or False, or a finite weight >= 0, for each of {input_count} "
                "references, and not all 0",
                f"shape {weights.shape}: {weights}",
            )
        group_weights = np.bincount(self._group_ids, weights.astype(np.float64))
        selected = np.flatnonzero(group_weights)
        rows = self.planes.numpy().reshape(len(group_weights), -1)[selected]
        probabilities = group_weights[selected] / group_weights.sum()
        statistics = ReferenceStatistics(
            count=len(selected),
            total_weight=float(group_weights.sum()),
            spacing=_estimate_spacing(rows, probabilities),
            rms_norm=float(np.sqrt(probabilities @ np.einsum("ij,ij->i", rows, rows))) or 1.0,
        )
        return special.xlogy(1, group_weights).astype(np.float32), statistics


def _group_exact_duplicates(signals: np.ndarray) -> np.ndarray:
    """Return a group ID for each signal, numbered in order of first occurrence."""
    group_ids: dict[bytes, int] = {}
    return np.array([group_ids.setdefault(signal.tobytes(), len(group_ids)) for signal in signals])


def _estimate_spacing(rows: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the median nearest-neighbor distance over a systematic sample of the rows."""
    if len(rows) < 2:
        return 0.0
    quantiles = (np.arange(_PROBE_COUNT) + 0.5) / _PROBE_COUNT
    probes = np.searchsorted(np.cumsum(probabilities), quantiles)
    squared_norms, distances = np.einsum("ij,ij->i", rows, rows), []
    for batch in split_batches(probes, compute_batch_size([len(rows)], _MAX_PROBE_PAIRS)):
        # The squared distances, up to a constant per probe.
        scores = squared_norms - 2 * rows[batch] @ rows.T
        scores[np.arange(len(batch)), batch] = np.inf
        distances.extend(np.linalg.norm(rows[batch] - rows[scores.argmin(axis=1)], axis=1))
    return float(np.median(distances))
