"""Finds copies of an image within a data set, including resized and recompressed ones."""

import hashlib

import numpy as np
from scipy import sparse, spatial

from keras_wiener_applications.data.cache import ImageCache

_THUMBNAIL_SIZE, _KEY_SIZE = 16, 4
# Of the root mean square difference of two thumbnails, relative to their standard deviation.
_TOLERANCE = 0.04
_CANDIDATE_COUNT = 8
# A larger cluster is a series of look-alikes, such as manufactured parts, and not of copies.
_MAX_CLUSTER_FRACTION, _MIN_CLUSTER_LIMIT = 0.1, 4


def compute_thumbnails(cache: ImageCache) -> np.ndarray:
    """Return `(images, 256)`: area averages of the channels' mean on a 16 x 16 grid."""
    rows, columns = (_make_averaging_matrix(length) for length in cache.shape[:2])
    thumbnails = [rows @ batch.mean(axis=-1) @ columns.T for batch in cache.iter_batches()]
    return np.concatenate(thumbnails).reshape(len(cache), -1)


def find_duplicate_clusters(cache: ImageCache, thumbnails: np.ndarray) -> np.ndarray:
    """Return a cluster number per image. Constant images are nobody's copies."""
    first_indices: dict[bytes, int] = {}
    images = (image for batch in cache.iter_batches() for image in batch)
    originals = [
        first_indices.setdefault(hashlib.sha256(image).digest(), index) if np.ptp(image) else index
        for index, image in enumerate(images)
    ]
    exact_links = np.stack([np.arange(len(cache)), originals])
    links = np.concatenate([exact_links, _find_similar_pairs(thumbnails)], axis=1)
    clusters = find_components(len(cache), links)
    size_limit = max(_MAX_CLUSTER_FRACTION * len(cache), _MIN_CLUSTER_LIMIT)
    links = links[:, np.bincount(clusters)[clusters[links[0]]] <= size_limit]
    return find_components(len(cache), np.concatenate([exact_links, links], axis=1))


def find_components(count: int, links: np.ndarray) -> np.ndarray:
    """Number the components of a graph with edges `(2, links)`, in order of first member."""
    graph = sparse.coo_array((np.ones(links.shape[1], bool), tuple(links)), (count, count))
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1])


def _find_similar_pairs(thumbnails: np.ndarray) -> np.ndarray:
    stds = thumbnails.std(axis=1)
    # Block means never differ by more than the thumbnails do, and are short enough for a tree.
    block = _THUMBNAIL_SIZE // _KEY_SIZE
    keys = thumbnails.reshape(-1, _KEY_SIZE, block, _KEY_SIZE, block).mean(axis=(2, 4))
    varying = np.flatnonzero(stds > 1e-6)
    keys = keys.reshape(len(keys), -1)[varying]
    radius = _TOLERANCE * stds.max() * _KEY_SIZE
    _, neighbors = spatial.KDTree(keys).query(keys, _CANDIDATE_COUNT, distance_upper_bound=radius)
    pairs = [np.empty((2, 0), int)]
    for column in neighbors.T:
        exists = column < len(varying)
        first, second = varying[exists], varying[column[exists]]
        errors = np.sqrt(np.mean((thumbnails[first] - thumbnails[second]) ** 2, axis=1))
        pairs.append(np.stack([first, second])[:, errors <= _TOLERANCE * stds[first]])
    return np.concatenate(pairs, axis=1)


def _make_averaging_matrix(length: int) -> np.ndarray:
    cells = np.eye(_THUMBNAIL_SIZE, dtype=np.float32).repeat(length, axis=1)
    return cells.reshape(_THUMBNAIL_SIZE, length, _THUMBNAIL_SIZE).sum(axis=2) / length
