"""The scikit-learn estimator."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse
import tensorflow as tf
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from keras_wiener import backend, filters, signal_sets, validation
from keras_wiener.backend import TensorLike
from keras_wiener.neighbors import storage, voting
from keras_wiener.neighbors.affine_transforms import AffineTransformGrid
from keras_wiener.neighbors.batch_search import BatchSearcher, IndexOptions
from keras_wiener.neighbors.index import Index, Matches, SearchOptions
from keras_wiener.neighbors.labels import encode_labels, to_label_tensor, validate_labels
from keras_wiener.spectral.layout import resolve_data_format

_DEFAULT_PREWHITENING = 100.0
_SHORTLIST_FRACTION, _MIN_SHORTLIST_SIZE, _SHORTLIST_SIZE_PER_NEIGHBOR = 0.01, 1024, 20


class WienerNeighborsClassifier(ClassifierMixin, BaseEstimator):
    """A nearest-neighbor classifier that is invariant to translation, brightness and contrast.

    Signals have shape `(n, length)`, `(n, height, width)` or `(n, *spatial, channels)`. The default
    distance is 1 minus the peak of their normalized Wiener filter, which is 0 for a shifted copy.

    Args:
        n_neighbors: The number of references that vote. Defaults to 5.
        weights: `"distance"` (the default) weights a vote by its inverse distance, and `"uniform"`
            weights all votes equally.
        search: `"exact"` returns the same neighbors as a brute-force search. `"shortlist"` is
            faster and approximate: it scores only the references whose spectral magnitudes best
            match the query's. Defaults to `"exact"`, unless `shortlist_size` is set.
        shortlist_size: The number of references that `"shortlist"` scores. Defaults to 1% of the
            references, and at least 1,024 and 20 per neighbor.
        rotations: The counterclockwise angles, in degrees, by which a query image may differ from
            its reference. Defaults to no rotation.
        scales: The factors by which a query may be larger than its reference. Every pair of a
            rotation and a scale is searched. Defaults to no scaling.
        relative_prewhitening: λ as a multiple of the signal's mean power. Defaults to 100. Lower
            values emphasize fine detail, and `math.inf` gives normalized cross-correlation.
        prewhitening: An absolute λ. It selects the paper's distance, the standardized peak of
            (conj(Y) X + λ) / (|Y|² + λ), for which every reference is scored. Defaults to None.
        circular: Whether shifts wrap around the edges. Defaults to True. False pads the signals
            with zeros, which doubles the time and memory per axis.
        rank: The number of spatial axes. Inferred by default; set it for volumes without a channel
            axis and for 1-D signals with more than 4 channels.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to
            `keras.config.image_data_format()` at the time of `fit`.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        references_: A copy of the fitted signals.
        n_features_in_: The number of values in one signal.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str = "distance",
        search: str | None = None,
        shortlist_size: int | None = None,
        rotations: Sequence[float] | None = None,
        scales: Sequence[float] | None = None,
        relative_prewhitening: float | None = None,
        prewhitening: float | None = None,
        circular: bool = True,
        rank: int | None = None,
        data_format: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.search = search
        self.shortlist_size = shortlist_size
        self.rotations = rotations
        self.scales = scales
        self.relative_prewhitening = relative_prewhitening
        self.prewhitening = prewhitening
        self.circular = circular
        self.rank = rank
        self.data_format = data_format

    def fit(self, X: Any, y: Any) -> Self:
        """Store the references and compute their spectra.

        Args:
            X: The reference signals.
            y: One label per reference, of any hashable type.

        Returns:
            This classifier.

        Raises:
            ValueError: If an option is invalid, or `X` or `y` has a bad shape or is not finite.
        """
        references = _validate_signals(X, min_count=1)
        classes, codes = encode_labels(validate_labels(y, len(references)))
        data_format = resolve_data_format(self.data_format)
        searcher = BatchSearcher(references, self._resolve_index_options(data_format))
        self._resolve_search_options(searcher.index, self.n_neighbors)
        self.references_, self.classes_, self._codes = references.copy(), classes, codes
        self.n_features_in_ = math.prod(references.shape[1:])
        self._data_format = data_format
        self._searcher: BatchSearcher | None = searcher
        return self

    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        return_shift: bool = False,
        return_pose: bool = False,
    ) -> Any:
        """Find the nearest references of each query, nearest first. Ties are in index order.

        Args:
            X: The queries. By default each reference is a query, and is not its own neighbor.
            n_neighbors: The number of neighbors. Defaults to the classifier's.
            return_distance: Whether to return the distances. Defaults to True.
            return_shift: Whether to return the shifts. Defaults to False.
            return_pose: Whether to return the rotations and scales. Defaults to False.

        Returns:
            A tuple of the requested arrays, or the indices alone: distances and indices of shape
            `(queries, n_neighbors)`, shifts `(queries, n_neighbors, rank)` and poses
            `(queries, n_neighbors, 2)`. A reference is aligned with the query by rotating and
            scaling it about its center, and then shifting it toward higher indices.

        Raises:
            ValueError: If `X` is not finite or differs in shape from the references, or if
                `n_neighbors` exceeds the number of references.
        """
        searcher, excludes_self = self._get_searcher(), X is None
        k = self._resolve_neighbor_count(n_neighbors, len(self.references_) - excludes_self)
        queries = self.references_ if excludes_self else self._validate_queries(X)
        options = self._resolve_search_options(searcher.index, k + excludes_self, return_shift)
        matches = searcher.search_array(queries, options)
        if excludes_self:
            rows = np.arange(len(queries))[:, None]
            columns = np.argsort(matches.indices == rows, axis=1, kind="stable")[:, :k]
            matches = Matches(*(array[rows, columns] for array in matches))
        poses = np.array(options.transforms.poses)[matches.pose_indices]
        results = (
            *[matches.distances] * bool(return_distance),
            matches.indices,
            *[matches.shifts] * bool(return_shift),
            *[poses] * bool(return_pose),
        )
        return results if len(results) > 1 else results[0]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's fraction of the votes.

        Args:
            X: The queries.

        Returns:
            An array of shape `(queries, classes)`.
        """
        distances, indices = self.kneighbors(_validate_signals(X))
        votes = self._compute_vote_weights(distances)
        return voting.compute_probabilities(self._codes[indices], votes, len(self.classes_)).numpy()

    def predict(self, X: Any) -> np.ndarray:
        """Return the class with the most votes. A tie goes to the nearer neighbor.

        Args:
            X: The queries.

        Returns:
            One label per query.
        """
        return self.vote(*self.kneighbors(_validate_signals(X)))

    def vote(self, distances: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the result of `predict` without repeating the search.

        Args:
            distances: The distances from `kneighbors`.
            indices: The indices from `kneighbors`.

        Returns:
            One label per query.
        """
        votes = self._compute_vote_weights(distances)
        return self.classes_[voting.select_winners(self._codes[indices], votes).numpy()]

    def tensor_function(self) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
        """Return `predict`, `predict_proba` and `kneighbors` as one function for a graph.

        Returns:
            A function that maps a batch of queries to a dictionary of `labels`, `probabilities`,
            `distances`, `indices` and `shifts`. Labels other than numbers become strings. Later
            changes to the classifier do not affect it.
        """
        searcher, weights = self._get_searcher(), self.weights
        k = self._resolve_neighbor_count(None, len(self.references_))
        options = self._resolve_search_options(searcher.index, k, return_shift=True)
        labels, reference_codes = to_label_tensor(self.classes_), tf.constant(self._codes, tf.int32)

        def classify_queries(queries: tf.Tensor) -> dict[str, tf.Tensor]:
            matches = searcher.search_tensor(queries, options)
            codes = tf.gather(reference_codes, matches.indices)
            min_distance = searcher.index.similarity.min_distance
            votes = voting.compute_vote_weights(matches.distances, weights, min_distance)
            probabilities = voting.compute_probabilities(codes, votes, labels.shape[0])
            return {
                "labels": tf.gather(labels, voting.select_winners(codes, votes)),
                "probabilities": tf.cast(probabilities, tf.float32),
                "distances": matches.distances,
                "indices": matches.indices,
                "shifts": matches.shifts,
            }

        return classify_queries

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict`.

        Args:
            X: The queries.
            y: Their true labels.
            sample_weight: One weight per query. Defaults to equal weights.

        Returns:
            The weighted fraction of correct predictions.
        """
        queries = _validate_signals(X, min_count=1)
        labels = validate_labels(y, len(queries))
        return float(np.average(self.predict(queries) == labels, weights=sample_weight))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the options, references and labels to one `.npz` file.

        Args:
            path: The file to replace. No suffix is added.

        Raises:
            ValueError: If a label cannot be stored without pickle.
        """
        check_is_fitted(self)
        # Defaults are resolved, so that a later change of default does not affect the file.
        resolved = self._resolve_index_options(self._data_format)
        options = self.get_params() | {"search": resolved.search}
        options["data_format"] = resolved.data_format
        if resolved.is_relative:
            options["relative_prewhitening"] = resolved.prewhitening
        storage.write_classifier(path, options, self.references_, self.classes_[self._codes])

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote.

        Args:
            path: The `.npz` file.

        Returns:
            The fitted classifier, with the options that the file records.

        Raises:
            ValueError: If the file is not a stored classifier.
        """
        options, references, labels = storage.read_classifier(path)
        return cls(**options).fit(references, labels)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the TensorFlow objects, which `copy` and joblib cannot serialize."""
        return {**super().__getstate__(), "_searcher": None}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        # The distance ignores feature order and offsets, so it does not suit tabular data.
        tags.classifier_tags.poor_score = True
        return tags

    def _resolve_index_options(self, fitted_data_format: str) -> IndexOptions:
        if self.relative_prewhitening == math.inf and self.prewhitening is None:
            prewhitening, is_relative = math.inf, True
        else:
            prewhitening, is_relative = filters.resolve_prewhitening(
                self.prewhitening, self.relative_prewhitening, _DEFAULT_PREWHITENING
            )
        if not isinstance(self.circular, bool | np.bool_):
            raise validation.make_argument_error(
                "circular", "True or False", f"circular={self.circular!r}"
            )
        validation.validate_choice("search", self.search, ("exact", "shortlist", None))
        return IndexOptions(
            self.search or ("exact" if self.shortlist_size is None else "shortlist"),
            prewhitening,
            is_relative,
            self.circular,
            self.rank,
            resolve_data_format(self.data_format or fitted_data_format),
            backend.is_gpu_available(),
        )

    def _resolve_search_options(
        self, index: Index[Any], neighbor_count: int, return_shift: bool = False
    ) -> SearchOptions:
        k = validation.validate_int("n_neighbors", neighbor_count)
        validation.validate_choice("weights", self.weights, ("distance", "uniform"))
        if self.shortlist_size is None:
            shortlist_size = max(
                math.ceil(_SHORTLIST_FRACTION * index.reference_count),
                _MIN_SHORTLIST_SIZE,
                _SHORTLIST_SIZE_PER_NEIGHBOR * k,
            )
        else:
            shortlist_size = max(validation.validate_int("shortlist_size", self.shortlist_size), k)
        transforms = AffineTransformGrid.from_options(self.rotations, self.scales, index.shape[1:])
        return SearchOptions(k, transforms, shortlist_size, bool(return_shift))

    def _get_searcher(self) -> BatchSearcher:
        """Return the searcher, rebuilt if an option or the device's algorithms have changed."""
        check_is_fitted(self)
        options = self._resolve_index_options(self._data_format)
        if self._searcher is None or self._searcher.options != options:
            self._searcher = None  # Frees the old spectra before the new ones are allocated.
            self._searcher = BatchSearcher(self.references_, options)
        return self._searcher

    def _resolve_neighbor_count(self, n_neighbors: int | None, available_count: int) -> int:
        k = validation.validate_int(
            "n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors
        )
        if k > available_count:
            raise validation.make_argument_error(
                "n_neighbors",
                f"at most the {available_count} references available",
                f"n_neighbors={k}",
            )
        return k

    def _validate_queries(self, X: Any) -> np.ndarray:
        queries, expected_shape = _validate_signals(X), self.references_.shape[1:]
        axis = 0 if self._get_searcher().options.data_format == "channels_first" else -1

        def drop_single_channel(shape: tuple[int, ...]) -> list[int]:
            return (np.delete(shape, axis) if shape[axis] == 1 else np.array(shape)).tolist()

        if drop_single_channel(queries.shape[1:]) != drop_single_channel(expected_shape):
            received, feature_count = f"shape {queries.shape}", math.prod(queries.shape[1:])
            if feature_count != self.n_features_in_:
                received += (
                    f". X has {feature_count} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input"
                )
            raise validation.make_argument_error(
                "X", f"a batch of signals of the references' shape {expected_shape}", received
            )
        return queries.reshape(len(queries), *expected_shape)

    def _compute_vote_weights(self, distances: TensorLike) -> tf.Tensor:
        min_distance = self._get_searcher().index.similarity.min_distance
        return voting.compute_vote_weights(distances, self.weights, min_distance)


def _validate_signals(X: Any, min_count: int = 0) -> np.ndarray:
    """Apply scikit-learn's input conventions to arrays, and then the checks on signals."""
    if scipy.sparse.issparse(X) or hasattr(X, "__array__"):
        X = check_array(X, allow_nd=True, ensure_all_finite=False, ensure_min_samples=0)
    return signal_sets.validate_signals("X", X, min_count=min_count)
