"""Reference spectra, one per row, scored in chunks that fit in a CPU cache."""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_wiener import backend
from keras_wiener.neighbors.correlation import Correlations, select_correlator
from keras_wiener.neighbors.row_buffer import RowBuffer

GPU_CHUNK_ELEMENTS = 2**24
_CPU_CHUNK_ELEMENTS = 560_000
_SIMD_WIDTH = 16  # float32 values in an AVX-512 register.


class SpectrumStore:
    """Stores half spectra of shape `(signals, channels, *bins)`, and scores queries against them.

    Call `append_spectra` for each batch of references, and then `finalize_rows`.
    """

    def __init__(
        self,
        reference_count: int,
        channel_count: int,
        lengths: Sequence[int],
        compute_scores: Callable[[Correlations], tf.Tensor],
    ) -> None:
        self._reference_count, self._compute_scores = reference_count, compute_scores
        self._buffer = RowBuffer(reference_count)
        self._correlator = select_correlator(lengths, channel_count)
        max_elements = GPU_CHUNK_ELEMENTS if backend.is_gpu_available() else _CPU_CHUNK_ELEMENTS
        self._max_chunk_size = max(
            max_elements // (channel_count * math.prod(lengths)), self._correlator.min_chunk_size
        )

    def append_spectra(self, spectra: tf.Tensor) -> None:
        """Add a batch of references."""
        self._buffer.append_rows(self._correlator.pack_references(spectra))

    def finalize_rows(self) -> None:
        """Make the references available for scoring."""
        self._rows = self._buffer.finalize_tensor()

    def score_references(self, spectra: tf.Tensor, indices: tf.Tensor | None) -> tf.Tensor:
        """Score each query against its row of `indices`, or against all references if None."""
        if indices is None:
            return self._score_all(spectra)
        return backend.map_rows(
            lambda row: self._score_subset(*row), (spectra, indices), tf.float32
        )

    def find_peak_lags(self, spectra: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        """Return the lag of each query against its row of `indices`, `(queries, k, rank)`."""

        def find_query_lags(row: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            query, references = self._correlator.prepare_query(row[0]), self._load_chunk(row[1])
            return self._correlator.correlate_chunk(query, references).find_peak_lags()

        return backend.map_rows(find_query_lags, (spectra, indices), tf.float32)

    def _score_all(self, spectra: tf.Tensor) -> tf.Tensor:
        """Chunks are the outer loop, so that each is loaded once for all queries."""
        queries = backend.map_rows(self._correlator.prepare_query, spectra, self._rows.dtype)

        def score_queries(indices: tf.Tensor) -> tf.Tensor:
            references = self._load_chunk(indices)
            return _map_serially(lambda query: self._score_chunk(query, references), queries)

        chunks = self._split_chunks(tf.range(self._reference_count))
        scores = tf.transpose(backend.map_rows(score_queries, chunks, tf.float32), [1, 0, 2])
        return tf.reshape(scores, [-1, math.prod(chunks.shape)])[:, : self._reference_count]

    def _score_subset(self, spectrum: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        query = self._correlator.prepare_query(spectrum)
        scores = _map_serially(
            lambda chunk: self._score_chunk(query, self._load_chunk(chunk)),
            self._split_chunks(indices),
        )
        return tf.reshape(scores, [-1])[: indices.shape[0]]

    def _split_chunks(self, indices: tf.Tensor) -> tf.Tensor:
        chunk_size = compute_chunk_size(indices.shape[0], self._max_chunk_size)
        if chunk_size > _SIMD_WIDTH:
            chunk_size += -chunk_size % _SIMD_WIDTH
        return split_indices(indices, chunk_size)

    def _load_chunk(self, indices: tf.Tensor) -> tf.Tensor:
        return self._correlator.load_references(tf.gather(self._rows, indices))

    def _score_chunk(self, query: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
        return self._compute_scores(self._correlator.correlate_chunk(query, references))


def compute_chunk_size(count: int, max_chunk_size: int) -> int:
    """Return the size that splits `count` items into the fewest chunks with the least padding."""
    return math.ceil(count / math.ceil(count / max_chunk_size))


def split_indices(indices: tf.Tensor, chunk_size: int) -> tf.Tensor:
    """Return `(chunks, chunk_size)`, padded with index 0 so that a loop has static shapes."""
    return tf.reshape(tf.pad(indices, [[0, -indices.shape[0] % chunk_size]]), [-1, chunk_size])


def _map_serially(function: Callable[[tf.Tensor], tf.Tensor], rows: tf.Tensor) -> tf.Tensor:
    return tf.map_fn(function, rows, fn_output_signature=tf.float32, parallel_iterations=1)
