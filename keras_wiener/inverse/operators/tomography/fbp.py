"""Filtered back-projection for parallel beams."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_wiener.inverse.operators.tomography.geometry import Geometry
from keras_wiener.inverse.operators.tomography.projector import Projector
from keras_wiener.spectral import fft

# Windows that multiply the ramp filter, as functions of cycles per detector.
FILTERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda frequency: np.cos(np.pi * frequency),
    "hamming": lambda frequency: 0.54 + 0.46 * np.cos(2 * np.pi * frequency),
    "hann": lambda frequency: 0.5 + 0.5 * np.cos(2 * np.pi * frequency),
}
# A gap between angles that is this many times wider than the others is missing data.
_MAX_GAP_RATIO = 4
# The number of detectors over which a projection fades into the opposite one.
_MAX_BLEND_WIDTH = 16


class FilteredBackProjection:
    """Maps sinograms to images. Pixels that some projection does not cover are 0.

    With an off-center axis, each projection is shorter on one side. The projection at θ + 180°
    measures the same rays mirrored, so where the scan includes it, it supplies the missing part.
    """

    def __init__(self, geometry: Geometry, filter_name: str) -> None:
        angles = np.array(geometry.angles)
        self._opposite_indices, self._opposite_weights = _find_opposite_angles(angles)
        has_opposite = self._opposite_weights.any(axis=0)
        # Distances from the axis to the first and last detector, per angle.
        sides = [geometry.detector_center, geometry.detectors - 1 - geometry.detector_center]
        extents = np.tile(sides, (len(angles), 1)).astype(float)
        self._needs_stitching = has_opposite.any() and sides[0] != sides[1] and min(sides) >= 0
        if self._needs_stitching:
            extents[has_opposite] = max(sides)
            self._padding = [math.ceil(max(sides) - side) for side in sides]
            geometry = dataclasses.replace(
                geometry,
                detectors=geometry.detectors + sum(self._padding),
                detector_center=geometry.detector_center + self._padding[0],
            )
            offsets = np.arange(geometry.detectors) - geometry.detector_center
            self._blend_weights = np.outer(has_opposite, _compute_blend_weights(offsets, *sides))
        self._geometry = geometry
        self._field_of_view = _compute_field_of_view(geometry, extents)
        self._fft_length = max(2 ** math.ceil(math.log2(2 * geometry.detectors)), 64)
        window = FILTERS[filter_name](np.fft.rfftfreq(self._fft_length))
        response = _compute_ramp_response(self._fft_length) * window
        self._gains = np.outer(_compute_angle_weights(angles), response)
        # Joseph's narrower footprint would leave a moiré pattern near 45°.
        self._projector = Projector(geometry, interpolating=True)

    def __call__(self, sinograms: tf.Tensor) -> tf.Tensor:
        rows = tf.transpose(sinograms, [0, 3, 1, 2])
        if self._needs_stitching:
            rows = self._stitch_projections(rows)
        spectra = fft.compute_rfft(rows, [self._fft_length])
        spectra = fft.scale_spectrum(spectra, tf.constant(self._gains, rows.dtype))
        filtered = fft.compute_irfft(spectra, [self._fft_length])[..., : self._geometry.detectors]
        images = self._projector.backproject(tf.transpose(filtered, [0, 2, 3, 1]))
        if self._field_of_view.all():
            return images
        return images * tf.constant(self._field_of_view[..., None], images.dtype)

    def _stitch_projections(self, rows: tf.Tensor) -> tf.Tensor:
        """Extend `(batch, channels, angles, detectors)` to the same distance on both sides."""
        rows = tf.pad(rows, [[0, 0]] * 3 + [self._padding])
        count = self._geometry.detectors
        positions = np.clip(2 * self._geometry.detector_center - np.arange(count), 0, count - 1)
        indices = np.stack([np.floor(positions), np.ceil(positions)]).astype(int)
        opposite = _interpolate_axis(rows, 2, self._opposite_indices, self._opposite_weights)
        mirrored = _interpolate_axis(opposite, 3, indices, [1 - positions % 1, positions % 1])
        return rows + tf.constant(self._blend_weights, rows.dtype) * (mirrored - rows)


def _interpolate_axis(
    values: tf.Tensor, axis: int, indices: np.ndarray, weights: np.ndarray | list[np.ndarray]
) -> tf.Tensor:
    """Return the weighted sum of two gathers; `indices` and `weights` have shape `(2, size)`."""
    shape = [-1] + [1] * (values.shape.rank - 1 - axis)
    lower, upper = (
        tf.gather(values, index, axis=axis) * tf.constant(weight.reshape(shape), values.dtype)
        for index, weight in zip(indices, weights, strict=True)
    )
    return lower + upper


def _find_opposite_angles(degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return indices and weights, each `(2, angles)`, that interpolate θ + 180° from the scan.

    Both weights are 0 where the scan does not include that direction.
    """
    distinct, indices = np.unique(np.round(degrees % 360, 3) % 360, return_index=True)
    gaps = np.diff(distinct, append=distinct[0] + 360)
    max_gap = min(_MAX_GAP_RATIO * np.quantile(gaps, 0.9, method="lower"), 90)
    targets = np.round((degrees + 180) % 360, 3) % 360
    lower = np.searchsorted(distinct, targets, side="right") - 1
    fraction = (targets - distinct[lower]) % 360 / gaps[lower]
    is_measured = (gaps[lower] <= max_gap) | (fraction == 0)
    neighbors = indices[np.stack([lower, (lower + 1) % len(distinct)])]
    return neighbors, np.stack([1 - fraction, fraction]) * is_measured


def _compute_blend_weights(offsets: np.ndarray, left: float, right: float) -> np.ndarray:
    """Return the opposite projection's weight: 1 beyond the shorter side, fading to 0 within it."""
    short_side = min(left, right)
    distance_to_edge = short_side + (offsets if left < right else -offsets)
    # The mirror image of a detector within the shorter side is always measured.
    width = np.clip(short_side, 1e-3, _MAX_BLEND_WIDTH)
    return np.cos(np.pi / 2 * np.clip(distance_to_edge / width, 0, 1)) ** 2


def _compute_field_of_view(geometry: Geometry, extents: np.ndarray) -> np.ndarray:
    """Return which pixels project within `extents` (left, right) of the axis at every angle."""
    limits = extents + 0.5  # A detector is one pixel wide.
    positions = np.moveaxis(np.indices(geometry.shape), 0, -1) - np.array(geometry.center)
    is_visible = np.linalg.norm(positions, axis=-1) <= limits.min()
    candidates = np.argwhere(~is_visible)
    for normal, (left, right) in zip(geometry.normals, limits, strict=True):
        offsets = (candidates - geometry.center) @ normal
        candidates = candidates[(offsets >= -left - 1e-6) & (offsets <= right + 1e-6)]
    is_visible[*candidates.T] = True
    return is_visible


def _compute_ramp_response(length: int) -> np.ndarray:
    """Transform the band-limited ramp's samples; sampling |f| itself would lose the mean."""
    lags = np.minimum(np.arange(length), length - np.arange(length))
    taps = -(lags % 2) / (np.pi * np.maximum(lags, 1)) ** 2
    taps[0] = 0.25
    return np.fft.rfft(taps).real


def _compute_angle_weights(degrees: np.ndarray) -> np.ndarray:
    """Return the quadrature weight of each angle on the half turn, in radians."""
    distinct, indices, counts = np.unique(
        np.round(degrees % 180, 3) % 180, return_inverse=True, return_counts=True
    )
    gaps = np.diff(distinct, append=distinct[0] + 180)
    if len(gaps) > 1:
        second_widest, widest = np.sort(gaps)[-2:]
        if widest > _MAX_GAP_RATIO * second_widest:
            gaps[np.argmax(gaps)] = second_widest
    return np.deg2rad((gaps + np.roll(gaps, 1)) / 2 / counts)[indices]
