"""The paper's baseline: nearest neighbors by Manhattan distance, with k cross-validated."""

from typing import Self

import numpy as np
from sklearn.model_selection import KFold
from sklearn.neighbors import NearestNeighbors

from keras_wiener.neighbors import voting

_NEIGHBOR_COUNTS, _FOLD_COUNT = (1, 3, 5, 7, 10), 5
# Without a limit, cross-validation takes time quadratic in the number of references.
_MAX_QUERIES_PER_FOLD = 200


class ManhattanClassifier:
    """Implements the methods of `WienerNeighborsClassifier` that the comparison calls."""

    def fit(self, images: np.ndarray, labels: np.ndarray) -> Self:
        """Store the references, and select `n_neighbors` by cross-validation."""
        rows = images.reshape(len(images), -1)
        # A pixel that is equal in all references does not change their ranking.
        self._pixel_mask = (np.ptp(rows, axis=0) > 0) | (np.arange(rows.shape[1]) == 0)
        rows = np.compress(self._pixel_mask, rows, axis=1)
        self._classes, self._codes = np.unique(labels, return_inverse=True)
        correct_counts = np.zeros(len(_NEIGHBOR_COUNTS))
        folds = KFold(min(_FOLD_COUNT, len(rows)), shuffle=True, random_state=0)
        for train, test in folds.split(rows):
            test = test[:_MAX_QUERIES_PER_FOLD]
            search = _build_search(rows[train], min(max(_NEIGHBOR_COUNTS), len(train)))
            nearest = train[search.kneighbors(rows[test], return_distance=False)]
            correct_counts += [
                np.sum(self.vote(None, nearest[:, :k]) == labels[test]) for k in _NEIGHBOR_COUNTS
            ]
        self.n_neighbors = _NEIGHBOR_COUNTS[int(correct_counts.argmax())]
        self._search = _build_search(rows, self.n_neighbors)
        return self

    def kneighbors(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and indices of the nearest references."""
        rows = np.compress(self._pixel_mask, images.reshape(len(images), -1), axis=1)
        distances, indices = self._search.kneighbors(rows)
        return distances, indices

    def vote(self, distances: np.ndarray | None, indices: np.ndarray) -> np.ndarray:
        """Return the majority label. As in scikit-learn, a tie goes to the lowest label."""
        codes = np.sort(self._codes[indices])
        return self._classes[voting.select_winners(codes, np.ones(codes.shape)).numpy()]


def _build_search(rows: np.ndarray, k: int) -> NearestNeighbors:
    return NearestNeighbors(n_neighbors=k, metric="manhattan", algorithm="brute").fit(rows)
