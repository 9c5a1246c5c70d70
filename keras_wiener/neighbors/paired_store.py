"""Reference spectra, two per row, so that one complex FFT computes two correlations.

A row is R₀ + i R₁, from the full spectra of two real references. For a query Q, the real and
imaginary parts of fft(conj(Q) · row) / n are its correlations with the two.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf

from keras_wiener import backend
from keras_wiener.neighbors.correlation import Correlations, list_grid_points, wrap_lags
from keras_wiener.neighbors.mixed_radix import find_half_spectrum_bins
from keras_wiener.neighbors.row_buffer import RowBuffer
from keras_wiener.neighbors.slab_fft import FFT_BY_RANK, MAX_SERIAL_FFT_ELEMENTS, SlabFft
from keras_wiener.neighbors.spectrum_store import (
    GPU_CHUNK_ELEMENTS,
    compute_chunk_size,
    split_indices,
)

_MAX_CPU_CHUNK_ELEMENTS = 2**18
_SIMD_WIDTH = 8  # The FFT transforms this many 1-D signals at once.
_UNROLL_FACTOR = 4  # Chunks per loop iteration, which amortizes the executor's overhead.
_LAG_TOLERANCE = 2e-7  # The rounding error that one reference of a row adds to the other.
_MIN_SCAN_DENSITY = 0.75  # Scanning all rows takes as long as gathering this fraction of them.

type Chunk = Sequence[tf.Tensor]  # One tensor of shape `(rows, *lengths)` per channel.


class PairedStore:
    """Stores half spectra of shape `(signals, channels, *bins)`, and finds correlation peaks.

    Call `append_spectra` for each batch of references, and then `finalize_rows`. Row r holds the
    references 2r and 2r + 1. Spectra must have an energy of at most 1.

    Attributes:
        max_chunk_size: The number of rows per FFT. Scoring fewer rows takes as long.
        block_size: The number of rows that `score_masked_rows` processes per loop iteration.
    """

    def __init__(self, max_row_count: int, channel_count: int, lengths: Sequence[int]) -> None:
        self._lengths = list(lengths)
        self._buffers = [RowBuffer(max_row_count) for _ in range(channel_count)]
        grid_points = list_grid_points(lengths)
        self._lags = wrap_lags(grid_points, lengths)
        bins, is_conjugated = find_half_spectrum_bins(grid_points, lengths)
        self._columns = tf.constant(bins + is_conjugated * (bins.max() + 1), tf.int32)
        self._fft = SlabFft(lengths)
        self.max_chunk_size = 1
        if self._fft.slab_count == 1:
            self.max_chunk_size = _compute_max_chunk_size(channel_count, math.prod(lengths))
        self._unroll_factor = math.ceil(_UNROLL_FACTOR / (channel_count * self._fft.slab_count))
        self.block_size = self.max_chunk_size * self._unroll_factor
        # A scan tiles the query once per iteration, so it needs more chunks to amortize that.
        self._scan_unroll_factors = range(2 * self._unroll_factor, 4 * self._unroll_factor)

    def append_spectra(self, spectra: tf.Tensor) -> None:
        """Add a batch with an even number of references."""
        even, odd = spectra[::2], spectra[1::2] * 1j
        # At a negative frequency, the row is conj(R₀) + i conj(R₁) = conj(R₀ - i R₁).
        rows = self._expand_spectra(even + odd, even - odd)
        for buffer, channel in zip(self._buffers, tf.unstack(rows, axis=1), strict=True):
            buffer.append_rows(channel)

    def finalize_rows(self) -> None:
        """Make the references available for scoring."""
        self._channels = [buffer.finalize_tensor() for buffer in self._buffers]

    def score_references(self, spectra: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """Return the peaks of both references in each query's `rows`, `(queries, rows, 2)`."""
        return self._reduce_references(spectra, rows, Correlations.compute_peaks)

    def find_peak_lags(self, spectra: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        """Return the lag of each query against its references `indices`, `(queries, k, rank)`."""
        lags = self._reduce_references(
            spectra, indices // 2, lambda correlations: correlations.find_peak_lags(_LAG_TOLERANCE)
        )
        return tf.where(indices[..., None] % 2 == 0, lags[:, :, 0], lags[:, :, 1])

    def score_masked_rows(
        self, spectra: tf.Tensor, masks: tf.Tensor, *, unroll: bool = True
    ) -> tf.Tensor:
        """Return the higher peak of each row, `(queries, rows)`, and -inf where `masks` is false.

        The time is proportional to the number of true entries. All shapes are static, for XLA.
        `unroll` lowers the loop's overhead, but pads the selected rows to several chunks.
        """
        row_count, unroll_factor = masks.shape[1], self._unroll_factor if unroll else 1
        chunk_size = min(self.max_chunk_size, math.ceil(row_count / unroll_factor))
        block_size = chunk_size * unroll_factor
        max_block_count = math.ceil(row_count / block_size)

        def score_query(arguments: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            query, mask = arguments
            tiles = self._tile_query(query, chunk_size)
            rows, positions, count = _find_true_indices(mask, max_block_count * block_size)
            blocks = tf.reshape(rows, [max_block_count, unroll_factor, chunk_size, 1])
            peaks = _map_range(
                lambda index: self._score_block(
                    tiles, map(self._gather_chunk, tf.unstack(blocks[index]))
                ),
                (count + block_size - 1) // block_size,
                (max_block_count, block_size),
                backend.get_parallel_iterations(),
            )
            scores = tf.gather_nd(tf.reshape(peaks, [-1]), positions[:, None])
            return tf.where(mask, scores, -math.inf)

        return backend.map_rows(score_query, (self._prepare_queries(spectra), masks), tf.float32)

    def score_dense_rows(self, spectra: tf.Tensor, masks: tf.Tensor) -> tf.Tensor:
        """Return the result of `score_masked_rows`, in less time where a mask is mostly true."""
        min_row_count = self._scan_unroll_factors.stop * self.max_chunk_size
        # With slabs, the copy that a scan avoids is a negligible part of the time.
        if self._fft.slab_count > 1 or masks.shape[1] < min_row_count:
            return self.score_masked_rows(spectra, masks)
        is_dense = tf.reduce_mean(tf.cast(masks, tf.float32), 1) >= _MIN_SCAN_DENSITY
        scanned = tf.cond(
            tf.reduce_any(is_dense),
            lambda: tf.where(masks, self._scan_rows(spectra, is_dense), -math.inf),
            lambda: tf.zeros_like(masks, tf.float32),
        )
        return tf.cond(
            tf.reduce_all(is_dense),
            lambda: scanned,
            lambda: tf.where(
                is_dense[:, None],
                scanned,
                self.score_masked_rows(spectra, masks & ~is_dense[:, None]),
            ),
        )

    def _scan_rows(self, spectra: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """Score all rows for the queries that `mask` selects. The other results are arbitrary.

        Blocks of rows are the outer loop, so each is read from memory once and is never copied.
        """
        query_count, row_count = tf.shape(spectra)[0], self._channels[0].shape[0]
        indices, positions, selected_count = _find_true_indices(mask, query_count)
        queries = self._prepare_queries(tf.gather(spectra, indices))
        # The last block overlaps the previous one, so select the size with the least overlap.
        chunk_count = math.ceil(row_count / self.max_chunk_size)
        unroll_factor = min(self._scan_unroll_factors, key=lambda factor: -chunk_count % factor)
        block_size = unroll_factor * self.max_chunk_size
        starts = [*range(0, row_count - block_size, block_size), row_count - block_size]

        def scan_block(start: tf.Tensor) -> tf.Tensor:
            begin, size = [start] + [0] * len(self._lengths), [block_size, *self._lengths]
            splits = [tf.split(tf.slice(x, begin, size), unroll_factor) for x in self._channels]
            return _map_range(
                lambda index: self._score_block(
                    self._tile_query(queries[index], self.max_chunk_size),
                    zip(*splits, strict=True),
                ),
                selected_count,
                (query_count, block_size),
                parallel_iterations=1,
            )

        peaks = backend.map_rows(scan_block, tf.constant(starts), tf.float32)
        peaks = tf.reshape(tf.transpose(peaks, [1, 0, 2]), [-1, len(starts) * block_size])
        peaks = tf.concat([peaks[:, : starts[-1]], peaks[:, -block_size:]], 1)
        return tf.gather(peaks, positions)

    def _reduce_references(
        self, spectra: tf.Tensor, rows: tf.Tensor, reduce: Callable[[Correlations], tf.Tensor]
    ) -> tf.Tensor:
        """Return `reduce` of each reference in `rows`, `(queries, rows, 2, ...)`."""
        row_count = rows.shape[1]
        chunk_size = compute_chunk_size(row_count, self.max_chunk_size)

        def reduce_query(arguments: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            tiles = self._tile_query(arguments[0], chunk_size)

            def reduce_chunk(chunk: tf.Tensor) -> tf.Tensor:
                products = _sum_products(tiles, self._gather_chunk(chunk[:, None]))
                values = tf.reshape(FFT_BY_RANK[len(self._lengths)](products), [chunk_size, -1])
                parts = tf.math.real(values), tf.math.imag(values)
                return tf.stack([reduce(Correlations(part, 1, self._lags)) for part in parts], 1)

            chunks = split_indices(arguments[1], chunk_size)
            results = backend.map_rows(reduce_chunk, chunks, tf.float32)
            return tf.reshape(results, [-1, *results.shape[2:]])[:row_count]

        return backend.map_rows(reduce_query, (self._prepare_queries(spectra), rows), tf.float32)

    def _expand_spectra(self, positive: tf.Tensor, negative: tf.Tensor) -> tf.Tensor:
        """Return full spectra, whose negative frequencies are the conjugate of `negative`."""
        channel_count = positive.shape[1]
        halves = [
            tf.reshape(half, [-1, math.prod(positive.shape[2:])])
            for half in (positive, tf.math.conj(negative))
        ]
        spectra = tf.gather(tf.concat(halves, 1), self._columns, axis=1)
        return tf.reshape(spectra, [-1, channel_count, *self._lengths])

    def _prepare_queries(self, spectra: tf.Tensor) -> tf.Tensor:
        scaled = tf.math.conj(spectra) * (1 / len(self._lags))
        return self._expand_spectra(scaled, scaled)

    def _tile_query(self, query: tf.Tensor, chunk_size: int) -> Chunk:
        """Repeat each channel, because a complex product is twice as fast without broadcasting."""
        # `tf.tile` takes three times as long.
        return [tf.gather_nd(query, tf.fill([chunk_size, 1], i)) for i in range(query.shape[0])]

    def _gather_chunk(self, rows: tf.Tensor) -> Chunk:
        # Unlike `tf.gather`, `tf.gather_nd` does not split a small copy across threads.
        return [tf.gather_nd(channel, rows) for channel in self._channels]

    def _score_block(self, tiles: Chunk, chunks: Iterable[Chunk]) -> tf.Tensor:
        """Return the higher peak of each row of `chunks`."""
        tile_slabs, axes = self._split_slabs(tiles), list(range(1, len(self._lengths) + 2))

        def score_chunk(chunk: Chunk) -> tf.Tensor:
            pairs = zip(tile_slabs, self._split_slabs(chunk), strict=True)
            slabs = self._fft.transform_slabs([_sum_products(*pair) for pair in pairs])
            peaks = [tf.reduce_max(tf.bitcast(slab, tf.float32), axes) for slab in slabs]
            return functools.reduce(tf.maximum, peaks)

        return tf.concat([score_chunk(chunk) for chunk in chunks], 0)

    def _split_slabs(self, chunk: Chunk) -> list[Chunk]:
        return list(zip(*map(self._fft.split_slabs, chunk), strict=True))


def _sum_products(tiles: Chunk, chunk: Chunk) -> tf.Tensor:
    return tf.add_n([channel * tile for channel, tile in zip(chunk, tiles, strict=True)])


def _find_true_indices(
    mask: tf.Tensor, size: backend.Size
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the true indices padded to `size`, each entry's position in them, and their count."""
    counts = tf.cumsum(tf.cast(mask, tf.int32))
    # The segment sum drops negative positions.
    indices = tf.math.unsorted_segment_sum(
        tf.range(tf.size(mask)), tf.where(mask, counts - 1, -1), size
    )
    return indices, tf.maximum(counts - 1, 0), counts[-1]


def _map_range(
    function: Callable[[tf.Tensor], tf.Tensor],
    count: tf.Tensor,
    shape: tuple[backend.Size, int],
    parallel_iterations: int,
) -> tf.Tensor:
    """Return a matrix of `shape` with `function(index)` in its first `count` rows, and then 0."""
    _, rows = tf.while_loop(
        lambda index, _: index < count,
        lambda index, rows: (index + 1, rows.write(index, function(index))),
        (0, tf.TensorArray(tf.float32, shape[0], element_shape=shape[1:])),
        parallel_iterations=parallel_iterations,
    )
    return rows.stack()


def _compute_max_chunk_size(channel_count: int, lag_count: int) -> int:
    if backend.is_gpu_available():
        return max(GPU_CHUNK_ELEMENTS // (channel_count * lag_count), 1)
    chunk_size = max(_MAX_CPU_CHUNK_ELEMENTS // (channel_count * lag_count), 1)
    if lag_count <= MAX_SERIAL_FFT_ELEMENTS:
        chunk_size = min(chunk_size, MAX_SERIAL_FFT_ELEMENTS // lag_count)
    return chunk_size - chunk_size % _SIMD_WIDTH if chunk_size > 4 * _SIMD_WIDTH else chunk_size
