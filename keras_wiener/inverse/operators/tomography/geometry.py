"""Parallel-beam geometry, and its reduction by the symmetries of the pixel grid."""

import dataclasses
import itertools

import numpy as np

_REFLECTIONS = [np.diag(signs) for signs in itertools.product((1, -1), repeat=2)]
_TRANSPOSES = [mirror[::-1] for mirror in _REFLECTIONS]
# Among directions that are equivalent under a symmetry, the nearest to this one is computed.
_CANONICAL_DIRECTION = np.array([-0.2, 1.0])


@dataclasses.dataclass(frozen=True)
class Geometry:
    """A pixel at (row, column) from `center` projects to column cos θ - row sin θ."""

    shape: tuple[int, ...]
    angles: tuple[float, ...]
    detectors: int
    center: tuple[float, ...]
    detector_center: float

    @property
    def normals(self) -> np.ndarray:
        radians = np.deg2rad(self.angles)
        return np.stack([-np.sin(radians), np.cos(radians)], axis=1)

    def list_symmetry_groups(self) -> list[np.ndarray]:
        """Return the groups of reflections and rotations that preserve pixels and detectors."""
        midpoints = [(size - 1) / 2 for size in (*self.shape, self.detectors)]
        if midpoints != [*self.center, self.detector_center]:
            return [np.array(_REFLECTIONS[:1])]
        square = [_REFLECTIONS + _TRANSPOSES] if self.shape[0] == self.shape[1] else []
        return [np.array(group) for group in (*square, _REFLECTIONS, _REFLECTIONS[::3])]


@dataclasses.dataclass(frozen=True)
class FoldedGeometry:
    """An equivalent geometry with fewer rays, applied to reflected and rotated views of the image.

    Evenly spaced angles on a square need an eighth of the rays and eight views. The matrix shrinks
    by that much, and even a single image fills a vector register.

    Attributes:
        normals: `(angles, 2)`, the remaining detector directions.
        positions: `(pixels, 2)`, relative to the center, of the pixels that those rays intersect.
        detectors: The number of remaining detectors.
        detector_center: The position of the rotation axis on them.
        sources: `(pixels, views)`, the flat index in the image of each view's pixel.
        rays: For each entry of the full sinogram, its flat index in `(angles, detectors, views)`.
    """

    normals: np.ndarray
    positions: np.ndarray
    detectors: int
    detector_center: float
    sources: np.ndarray
    rays: np.ndarray


def fold_geometry(geometry: Geometry) -> FoldedGeometry:
    """Reduce `geometry` by the symmetry group that makes projection cheapest."""

    def reduce_angles(group: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        transformed = np.einsum("aj,gjk->agk", geometry.normals, group)
        view = np.argmax(transformed @ _CANONICAL_DIRECTION, axis=1)
        canonical = transformed[np.arange(len(view)), view]
        _, first, angle = np.unique(
            canonical.round(10) + 0.0, axis=0, return_index=True, return_inverse=True
        )
        return group, canonical[first], angle.ravel(), view

    # A ray has a fixed cost of about eight views.
    group, normals, angle, view = min(
        map(reduce_angles, geometry.list_symmetry_groups()),
        key=lambda option: len(option[1]) * (len(option[0]) + 8),
    )
    # The lower half of the detector is the upper half's view of the image rotated by 180°.
    dropped_count = geometry.detectors // 2 if len(group) > 1 else 0
    opposite = np.argmax((group[:, None] == -group).all(axis=(2, 3)), axis=1)
    bins = np.arange(geometry.detectors)
    mirrored = bins < dropped_count
    kept_bins = np.where(mirrored, bins[::-1], bins) - dropped_count
    views = np.where(mirrored, opposite[view][:, None], view[:, None])
    detectors = geometry.detectors - dropped_count
    detector_center = geometry.detector_center - dropped_count
    rays = (angle[:, None] * detectors + kept_bins) * len(group) + views

    positions = np.indices(geometry.shape).reshape(2, -1).T - np.array(geometry.center)
    is_intersected = np.zeros(len(positions), bool)
    for normal in normals:
        is_intersected |= positions @ normal + detector_center > -1
    positions = positions[is_intersected] if is_intersected.any() else positions
    transformed = np.einsum("gjk,pk->jpg", group, positions).T + geometry.center
    source_positions = np.rint(transformed).T.astype(int)
    sources = np.ravel_multi_index(tuple(source_positions), geometry.shape)
    return FoldedGeometry(
        normals,
        positions,
        detectors,
        detector_center,
        sources.astype(np.int32),
        rays.astype(np.int32),
    )
