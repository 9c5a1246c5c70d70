"""Runs a search over any number of queries, one batch at a time to bound memory."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_wiener import backend, signal_sets
from keras_wiener.batching import compute_batch_size, split_batches
from keras_wiener.neighbors.exhaustive_index import ExhaustiveIndex
from keras_wiener.neighbors.index import Index, Matches, SearchOptions
from keras_wiener.neighbors.pruned_index import PrunedIndex
from keras_wiener.neighbors.shortlist_index import ShortlistIndex
from keras_wiener.neighbors.similarity import (
    StandardizedFilterPeak,
    WhitenedCorrelation,
    make_overflow_error,
)
from keras_wiener.spectral.lags import DEFAULT_SCALE, Lags

# The limits on a batch of queries: the size of their spectra, and the number of scores.
_MAX_BATCH_ELEMENTS, _MAX_BATCH_SCORES = 2**18, 2**23


class IndexOptions(NamedTuple):
    """Everything besides the references that the stored spectra depend on."""

    search: str
    prewhitening: float
    is_relative: bool
    circular: bool
    rank: int | None
    data_format: str
    uses_gpu: bool


class BatchSearcher:
    """Builds an `Index` of `references`, and searches it with arrays or tensors."""

    def __init__(self, references: np.ndarray, options: IndexOptions) -> None:
        self.options = options
        self.index = self._build_index(references)
        self._find_nearest = backend.cache_traces(self.index.find_nearest)

    def search_array(self, queries: np.ndarray, options: SearchOptions) -> Matches:
        """Return the nearest references as NumPy arrays."""
        shape = (len(queries), options.neighbor_count)
        shift_size = (len(self.index.shape) - 1) * options.return_shift
        matches = Matches(
            np.empty(shape, np.float32),
            np.empty(shape, np.intp),
            np.empty(shape, np.intp),
            np.empty((*shape, shift_size), np.float32),
        )
        start = 0
        for batch in self._iterate_batches(queries, self._compute_batch_size(options)):
            results = self._find_nearest(batch, options=options)
            for output, result in zip(matches, results, strict=True):
                output[start : start + len(batch)] = result
            start += len(batch)
        if not np.isfinite(matches.distances).all():
            raise make_overflow_error()
        return matches

    def search_tensor(self, queries: tf.Tensor, options: SearchOptions) -> Matches:
        """Return the nearest references in a graph. `options.return_shift` must be true."""
        planes, batch_size = self._to_planes(queries), self._compute_batch_size(options)
        static_count = planes.shape[0]
        if static_count is not None and (static_count <= batch_size or self.options.uses_gpu):
            return self.index.find_nearest(planes, options=options)  # XLA can compile this.

        def search_batch(start: tf.Tensor, *outputs: tf.TensorArray) -> tuple[Any, ...]:
            results = self.index.find_nearest(planes[start : start + batch_size], options=options)
            pairs = zip(outputs, results, strict=True)
            return start + batch_size, *(array.write(start // batch_size, x) for array, x in pairs)

        shape = [None, options.neighbor_count]
        shapes = Matches(shape, shape, shape, [*shape, len(self.index.shape) - 1])
        dtypes = Matches(tf.float32, tf.int32, tf.int32, tf.float32)
        arrays = [
            tf.TensorArray(dtype, 0, dynamic_size=True, infer_shape=False, element_shape=shape)
            for dtype, shape in zip(dtypes, shapes, strict=True)
        ]
        _, *arrays = tf.while_loop(
            lambda start, *_: start < tf.shape(planes)[0],
            search_batch,
            (0, *arrays),
            parallel_iterations=1,
        )
        return Matches(
            *map(tf.ensure_shape, (array.concat() for array in arrays), shapes, strict=True)
        )

    def _build_index(self, references: np.ndarray) -> Index[Any]:
        options, shape = self.options, tuple(self._to_planes(references[:1]).shape[1:])
        lengths = Lags.from_sizes(shape[1:], 1.0 if options.circular else DEFAULT_SCALE).lengths
        arguments = self._iterate_batches(references), len(references), shape
        if not options.is_relative:
            return ExhaustiveIndex(
                *arguments, StandardizedFilterPeak(lengths, options.prewhitening)
            )
        index_class = PrunedIndex if options.search == "exact" else ShortlistIndex
        return index_class(*arguments, WhitenedCorrelation(lengths, options.prewhitening))

    def _compute_batch_size(self, options: SearchOptions) -> int:
        index, pose_count = self.index, len(options.transforms)
        spectrum_size = index.shape[0] * math.prod(index.similarity.lengths)
        return min(
            compute_batch_size((pose_count, spectrum_size), _MAX_BATCH_ELEMENTS),
            compute_batch_size((pose_count, index.reference_count), _MAX_BATCH_SCORES),
        )

    def _iterate_batches(
        self, signals: np.ndarray, batch_size: int | None = None
    ) -> Iterator[tf.Tensor]:
        return map(self._to_planes, split_batches(signals, batch_size))

    def _to_planes(self, signals: np.ndarray | tf.Tensor) -> tf.Tensor:
        if isinstance(signals, np.ndarray):
            signals = signals.astype(np.float64)  # TensorFlow lacks some of NumPy's data types.
        tensor = tf.cast(signals, tf.float64)
        return signal_sets.to_planes(tensor, self.options.rank, self.options.data_format)
