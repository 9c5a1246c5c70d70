"""An approximate Euclidean minimum spanning tree in O(n log n) time, by random projection trees."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from keras_wiener.batching import compute_batch_size, split_batches

# SciPy's graph routines treat an edge of length 0 as absent.
MIN_EDGE_LENGTH = 1e-15
MAX_EXACT_SEARCH_SIZE = 1024
_MAX_LEAF_SIZE = 64
_TREE_COUNT = 4
_NEIGHBOR_COUNT = 3


def compute_component_labels(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Return each node's connected component, for `edges` of shape `(2, edge_count)`."""
    graph = sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), (node_count, node_count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])


def build_spanning_tree(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the edges of an approximate minimum spanning tree, of shape `(2, n - 1)`.

    As in Borůvka's algorithm, each round links points to their neighbors and then contracts the
    linked components, so that a tight cluster of any size is eventually linked to the others.
    """
    shape = (len(points), len(points))
    graph, active = sparse.csr_array(shape), np.arange(len(points), dtype=np.int32)
    while len(active) > 1:
        neighbors, distances = _find_neighbors(points[active], rng)
        endpoints = np.repeat(active, neighbors.shape[1]), active[neighbors.ravel()]
        graph = graph.maximum(sparse.csr_array((distances.ravel(), endpoints), shape))
        labels = compute_component_labels(
            np.stack([np.arange(len(active)), neighbors[:, 0]]), len(active)
        )
        # A component is represented by a point of its closest pair, which is never an outlier.
        order = np.argsort(distances[:, 0])
        active = active[order[np.unique(labels[order], return_index=True)[1]]]
    return np.stack(csgraph.minimum_spanning_tree(graph).nonzero())


def _find_neighbors(points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and distances of each point's approximate nearest neighbors."""
    count = min(_NEIGHBOR_COUNT, len(points) - 1)
    if len(points) <= MAX_EXACT_SEARCH_SIZE:
        return _search_leaves(points, np.arange(len(points))[None], count)
    results = [
        _search_leaves(points, _partition_points(points, rng), count) for _ in range(_TREE_COUNT)
    ]
    candidates, distances = (np.hstack(arrays) for arrays in zip(*results, strict=True))
    neighbors, neighbor_distances = [], []
    for _ in range(count):
        columns = distances.argmin(axis=1, keepdims=True)
        neighbors.append(np.take_along_axis(candidates, columns, 1))
        neighbor_distances.append(np.take_along_axis(distances, columns, 1))
        distances[candidates == neighbors[-1]] = np.inf
    return np.hstack(neighbors), np.hstack(neighbor_distances)


def _partition_points(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the point indices in each leaf of a random projection tree, `(leaves, leaf_size)`.

    A few points occur twice, so that the leaves have equal sizes.
    """
    depth = math.ceil(math.log2(len(points) / _MAX_LEAF_SIZE))
    leaf_size = math.ceil(len(points) / 2**depth)
    nodes = np.resize(rng.permutation(len(points)), (1, leaf_size * 2**depth))
    for projections in rng.standard_normal((depth, points.shape[1])) @ points.T:
        half = nodes.shape[1] // 2
        order = np.argpartition(projections[nodes], half)
        nodes = np.take_along_axis(nodes, order, 1).reshape(-1, half)
    return nodes


def _search_leaves(
    points: np.ndarray, leaves: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and distances of each point's `count` nearest neighbors in its leaf."""
    neighbors, squares = np.empty((len(points), count), int), np.empty((len(points), count))
    for batch in split_batches(leaves, compute_batch_size([leaves.shape[1]] * 2, 2**16)):
        members = points[batch]
        squared_norms = np.einsum("lij,lij->li", members, members)
        # The squared distances, up to a constant per row.
        scores = (-2 * members) @ members.mT
        scores += squared_norms[:, None]
        nearest = batch
        for rank in range(count):
            np.putmask(scores, batch[:, None] == nearest[..., None], np.inf)
            columns = scores.argmin(axis=2)
            neighbors[batch, rank] = nearest = np.take_along_axis(batch, columns, 1)
            minima = np.take_along_axis(scores, columns[..., None], 2)[..., 0]
            squares[batch, rank] = minima + squared_norms
    return neighbors, np.sqrt(np.maximum(squares, MIN_EDGE_LENGTH**2))
