"""Finds groups of almost equal rows, such as the shots of a burst, in O(n log n) time.

Cutting a minimum spanning tree at a series of lengths gives the single-linkage clusters at each
scale. At a scale with k clusters, a cluster of m rows is a group of near-duplicates if it is:

- Tight: its radius is at most `tolerance` times both the distance to the nearest other cluster and
  the median of that distance over all clusters.
- Not a class: a few clusters with many members each are classes. If m > k² / 10, the tolerance is
  multiplied by k² / (10 m), and if m > k², it is 0.
- Not a coincidence: independent samples of low intrinsic dimension often have close pairs.
"""

import math

import numpy as np
from scipy import stats
from scipy.spatial.distance import cdist

from keras_wiener.batching import compute_batch_size, split_batches
from keras_wiener.diffusion.spanning_tree import (
    MAX_EXACT_SEARCH_SIZE,
    MIN_EDGE_LENGTH,
    build_spanning_tree,
    compute_component_labels,
)

_SCALE_RATIO = 1.5
_CLASS_SIZE_DIVISOR = 10
_FALSE_DISCOVERY_RATE = 1e-4
_DIMENSION_PROBE_COUNT = 64
_DIMENSION_NEIGHBOR_COUNT = 8
_MAX_SEARCH_DIMENSION = 64
_MAX_SEARCH_PASSES = 3
# Standard deviations within this factor of each other count as equal.
_MAX_STD_RATIO = 4.0


def group_near_duplicates(rows: np.ndarray, stds: np.ndarray, tolerance: float) -> np.ndarray:
    """Return, for each row, the index of the first row of its group of near-duplicates.

    Args:
        rows: Distinct, standardized signals, of shape `(count, length)`.
        stds: The standard deviation by which each column was divided, or 0 if it is constant.
        tolerance: The maximum radius of a group, relative to the distance between groups.
    """
    representatives = np.arange(len(rows))
    if tolerance == 0 or not stds.any():
        return representatives
    # Standardization amplifies columns that hold only noise, such as the background of flattened
    # images. The original units are therefore searched too, if they differ.
    if stds.max() > _MAX_STD_RATIO * stds[stds > 0].min():
        relative_stds = stds / stds.max()
        unscaled_rows = rows * relative_stds.astype(np.float32)
        candidates = _merge_groups(unscaled_rows, representatives, tolerance)
        if _has_uniform_noise(unscaled_rows - unscaled_rows[candidates], relative_stds):
            representatives = candidates
    return _merge_groups(rows, representatives, tolerance)


def _has_uniform_noise(residuals: np.ndarray, stds: np.ndarray) -> bool:
    """Whether the dominant columns vary within groups as much as a typical column does.

    That holds for sensor noise, but not for columns in unrelated units.
    """
    noise_stds = np.linalg.norm(residuals, axis=0)
    dominant, typical = np.average(noise_stds, weights=stds**2), np.median(noise_stds[stds > 0])
    return bool(max(dominant, typical) < _MAX_STD_RATIO * min(dominant, typical))


def _merge_groups(rows: np.ndarray, representatives: np.ndarray, tolerance: float) -> np.ndarray:
    """Return `representatives`, updated with the near-duplicates among them."""
    rng = np.random.default_rng(0)
    for _ in range(_MAX_SEARCH_PASSES):
        active, group_ids = np.unique(representatives, return_inverse=True)
        groups = _find_groups(rows[active], tolerance, rng)
        representatives = active[groups][group_ids]
        # An approximate search misses some pairs, so it is repeated while it finds any.
        if len(active) <= MAX_EXACT_SEARCH_SIZE or np.array_equal(active[groups], active):
            break
    return representatives


def _find_groups(rows: np.ndarray, tolerance: float, rng: np.random.Generator) -> np.ndarray:
    """Return each row's representative, from one spanning tree."""
    points = _project_rows(rows, rng)
    edges = build_spanning_tree(points, rng)
    lengths = _compute_distances(rows, *edges)
    order = np.argsort(lengths)
    edges, lengths = edges[:, order], lengths[order]
    scales = np.floor(np.log(lengths) / math.log(_SCALE_RATIO))
    representatives = np.arange(len(rows))
    for cut in np.flatnonzero(np.diff(scales)) + 1:
        labels = compute_component_labels(edges[:, :cut], len(rows))
        first_indices = np.unique(labels, return_index=True)[1]
        cluster_count = len(first_indices)
        # A group from a finer scale counts as one member.
        sizes = np.bincount(labels[representatives == np.arange(len(rows))])
        separations = np.full(cluster_count, np.inf)
        for endpoints in edges[:, cut:]:
            np.minimum.at(separations, labels[endpoints], lengths[cut:])
        separations = np.minimum(separations, np.median(separations))
        class_factors = np.minimum(cluster_count**2 / (_CLASS_SIZE_DIVISOR * sizes), 1)
        max_radii = tolerance * class_factors * separations

        # No edge of a cluster exceeds twice its radius, which excludes most clusters cheaply.
        max_lengths = _reduce_max(lengths[:cut], labels[edges[0, :cut]], cluster_count)
        is_group = (sizes > 1) & (sizes <= cluster_count**2) & (max_lengths <= 2 * max_radii)
        members = np.flatnonzero(is_group[labels])
        distances = _compute_distances(rows, members, first_indices[labels[members]])
        radii = _reduce_max(distances, labels[members], cluster_count)
        is_group &= radii <= max_radii
        if is_group.any():
            relative_radii = np.where(is_group, radii / separations, 1)
            is_group &= _is_significant(relative_radii, sizes, points[first_indices])
            representatives = np.where(is_group[labels], first_indices[labels], representatives)
    return representatives


def _reduce_max(values: np.ndarray, labels: np.ndarray, label_count: int) -> np.ndarray:
    """Return the largest of the nonnegative `values` for each label, or 0 if it has none."""
    maxima = np.zeros(label_count)
    np.maximum.at(maxima, labels, values)
    return maxima


def _is_significant(
    relative_radii: np.ndarray, sizes: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """Whether each cluster is too tight to consist of independent samples.

    In dimension d, a point's m - 1 nearest neighbors all lie within a fraction r of the distance to
    the next one with probability r^(d (m - 1)). Every member counts as one hypothesis test.
    """
    p_values = relative_radii ** (_estimate_dimension(centers) * (sizes - 1))
    return np.asarray(
        stats.false_discovery_control(p_values) * sizes.mean() <= _FALSE_DISCOVERY_RATE
    )


def _estimate_dimension(points: np.ndarray) -> float:
    """Estimate the intrinsic dimension d: the distance to neighbor j grows as j^(1 / d)."""
    outer_rank = min(_DIMENSION_NEIGHBOR_COUNT, len(points) - 1)
    inner_rank = max(outer_rank // 4, 1)
    if inner_rank == outer_rank:
        return 1.0
    probes = points[:: math.ceil(len(points) / _DIMENSION_PROBE_COUNT)]
    nearest = np.sort(np.partition(cdist(probes, points), outer_rank)[:, : outer_rank + 1])
    log_distances = np.log(np.maximum(nearest, MIN_EDGE_LENGTH))
    log_growth = np.mean(log_distances[:, outer_rank] - log_distances[:, inner_rank])
    # The expected value of `log_growth` in dimension 1.
    unit_growth = sum(1 / rank for rank in range(inner_rank, outer_rank))
    return float(unit_growth / max(log_growth, unit_growth / points.shape[1]))


def _project_rows(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return float64 points of bounded dimension, with about the same relative distances."""
    if rows.shape[1] > _MAX_SEARCH_DIMENSION:
        rows = rows @ rng.standard_normal((rows.shape[1], _MAX_SEARCH_DIMENSION), np.float32)
    return rows.astype(np.float64)


def _compute_distances(rows: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the distance from `rows[first[i]]` to `rows[second[i]]` for each i."""
    distances = np.empty(len(first))
    for batch in split_batches(np.arange(len(first)), compute_batch_size(rows.shape[1:])):
        distances[batch] = np.linalg.norm(rows[first[batch]] - rows[second[batch]], axis=1)
    return np.maximum(distances, MIN_EDGE_LENGTH)
