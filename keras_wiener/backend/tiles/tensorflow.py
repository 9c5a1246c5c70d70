"""Tiles and FFTs on TensorFlow, where each tile stays on one core from start to finish.

By default TensorFlow splits every large operation over its threads. The data then moves between
the cores' caches at each step, and two cores are hardly faster than one.
"""

import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_wiener.backend import tensorflow as primitives
from keras_wiener.backend.common import Size
from keras_wiener.backend.compilation import is_xla_graph
from keras_wiener.backend.tensorflow import get_shape

# Chunks of frequencies, in an order that is private to the backend.
type Spectrum = list[tf.Tensor]

# The FFT kernel ignores `max_intra_op_parallelism`, and splits any larger input over all threads.
_MAX_CHUNK_ELEMENTS = 2**15 - 1
# The FFT kernel vectorizes over this many rows.
_VECTOR_ROWS = 8
# More chunks would take too long to trace, so a larger plane has a few that use the thread pool.
_MAX_CHUNK_COUNT = 96
_LARGE_CHUNK_COUNT = 16
# Padded elements per tile. Where the FFT kernel uses the thread pool, large tiles amortize that.
_TILE_ELEMENTS = 2**16
_UNCHUNKED_TILE_ELEMENTS = 2**19
_MIN_TILE_ELEMENTS = 2**14


def map_tiles(
    function: Callable[..., Sequence[tf.Tensor]],
    stacks: Sequence[tf.Tensor],
    lengths: Sequence[Size],
) -> list[tf.Tensor]:
    """Return `function(*stacks)`, for a function that processes each plane independently.

    Args:
        function: Returns tensors with a row per plane.
        stacks: Tensors of one shape, `(planes, *spatial)`.
        lengths: The size to which `function` pads a plane.
    """
    if primitives.is_gpu_available():
        return list(function(*stacks))
    plane_count, *spatial = get_shape(stacks[0])
    rows = _compute_tile_rows(plane_count, lengths)
    tile_count = _get_maximum(_count_groups(plane_count, rows), 1)
    paddings = [[0, tile_count * rows - plane_count]] + [[0, 0]] * len(spatial)
    tiles = [tf.reshape(tf.pad(stack, paddings), [tile_count, rows, *spatial]) for stack in stacks]
    graph = tf.function(function, autograph=False).get_concrete_function(
        *(tf.TensorSpec(tile.shape[1:], tile.dtype) for tile in tiles)
    )
    if is_xla_graph():
        results = tf.map_fn(
            lambda tile: graph(*tile), tiles, fn_output_signature=graph.output_dtypes
        )
    else:
        # The only operation that maps in parallel and limits the threads of the operations inside.
        results = tf.raw_ops.MapDefun(
            arguments=tiles,
            captured_inputs=graph.captured_inputs,
            output_types=graph.output_dtypes,
            output_shapes=graph.output_shapes,
            f=graph,
            max_intra_op_parallelism=1,
        )
    return [tf.reshape(r, [tile_count * rows, *get_shape(r)[2:]])[:plane_count] for r in results]


def compute_padded_rfft(planes: tf.Tensor, lengths: Sequence[Size]) -> Spectrum:
    """Return the half spectrum of a tile that is zero-padded to `lengths`."""
    if not _is_chunked(lengths):
        return [primitives.compute_rfftn(_pad_axes(planes, lengths), lengths)]
    # The last axis is transformed before the others are padded, which skips their zero rows.
    rank, last_length = len(lengths), tf.constant(lengths[-1:])
    chunks = [
        tf.raw_ops.RFFT(input=rows, fft_length=last_length, Tcomplex=_get_complex_dtype(planes))
        for rows in _split_rows(_pad_axes(planes, lengths[-1:]), lengths, lengths[-1:])
    ]
    if rank == 1:
        return chunks
    spectrum = tf.reshape(tf.concat(chunks, 0), [-1, *planes.shape[1:-1], chunks[0].shape[-1]])
    spectrum = tf.transpose(spectrum, [0, rank, *range(1, rank)])
    fft = tf.signal.fft if rank == 2 else tf.signal.fft2d
    return [
        fft(_pad_axes(rows, lengths[:-1])) for rows in _split_rows(spectrum, lengths, lengths[:-1])
    ]


def map_spectra(function: Callable[..., Sequence[tf.Tensor]], *spectra: Spectrum) -> list[Spectrum]:
    """Return `function(*spectra)`, for an elementwise function that returns several spectra."""
    return [list(chunks) for chunks in zip(*map(function, *spectra), strict=True)]


def compute_cropped_irfft(
    spectrum: Spectrum, lengths: Sequence[Size], sizes: Sequence[Size]
) -> tf.Tensor:
    """Invert `compute_padded_rfft`, and keep the first `sizes` entries of each axis."""
    if not _is_chunked(lengths):
        return _crop_axes(primitives.compute_irfftn(spectrum[0], lengths), sizes)
    rank, last_length, chunks = len(lengths), tf.constant(lengths[-1:]), spectrum
    if rank > 1:
        ifft = tf.signal.ifft if rank == 2 else tf.signal.ifft2d
        columns = tf.concat([_crop_axes(ifft(rows), sizes[:-1]) for rows in chunks], 0)
        columns = tf.reshape(columns, [-1, lengths[-1] // 2 + 1, *sizes[:-1]])
        columns = tf.transpose(columns, [0, *range(2, rank + 1), 1])
        chunks = _split_rows(columns, lengths, lengths[-1:])
    chunks = [
        tf.raw_ops.IRFFT(input=rows, fft_length=last_length, Treal=rows.dtype.real_dtype)
        for rows in chunks
    ]
    return tf.reshape(_crop_axes(tf.concat(chunks, 0), sizes[-1:]), [-1, *sizes])


def _is_chunked(lengths: Sequence[Size]) -> bool:
    """Whether FFTs run axis by axis, on chunks that are small enough to stay on one thread."""
    return (
        not (primitives.is_gpu_available() or is_xla_graph())
        and _is_static_shape(lengths)
        and max(lengths) * _VECTOR_ROWS <= _MAX_CHUNK_ELEMENTS
    )


def _is_static_shape(sizes: Sequence[Size]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _get_maximum(*sizes: Size) -> Size:
    return max(sizes) if _is_static_shape(sizes) else tf.maximum(*sizes)


def _get_minimum(*sizes: Size) -> Size:
    return min(sizes) if _is_static_shape(sizes) else tf.minimum(*sizes)


def _get_complex_dtype(values: tf.Tensor) -> tf.DType:
    return tf.complex128 if values.dtype == tf.float64 else tf.complex64


def _count_groups(item_count: Size, group_size: Size) -> Size:
    return -(-item_count // group_size)


def _compute_max_tile_rows(lengths: Sequence[Size]) -> Size:
    tile_elements = _TILE_ELEMENTS if _is_chunked(lengths) else _UNCHUNKED_TILE_ELEMENTS
    # A 1-D plane is a single row, and each of two threads needs a full vector of them.
    multiple = 2 * _VECTOR_ROWS if len(lengths) == 1 else 1
    return _get_maximum(tile_elements // math.prod(lengths) // multiple, 1) * multiple


def _compute_tile_rows(plane_count: Size, lengths: Sequence[Size]) -> Size:
    """Aim for an even number of equal tiles, unless a tile would be too small for a thread."""
    even_count = 2 * _count_groups(plane_count, 2 * _compute_max_tile_rows(lengths))
    max_count = plane_count // _count_groups(_MIN_TILE_ELEMENTS, math.prod(lengths))
    tile_count = _get_maximum(_get_minimum(even_count, max_count), 1)
    multiple = _VECTOR_ROWS if len(lengths) == 1 else 1
    rows = _count_groups(plane_count, tile_count * multiple) * multiple
    return _get_maximum(_get_minimum(rows, plane_count), 1)


def _split_rows(
    tile: tf.Tensor, lengths: Sequence[int], row_lengths: Sequence[int]
) -> list[tf.Tensor]:
    """Merge the leading axes of `tile`, and split them into chunks for FFTs of `row_lengths`.

    If the number of planes is unknown while tracing, the last chunks may be empty.
    """
    rank = len(row_lengths)
    rows = tf.reshape(tile, [-1, *tile.shape[-rank:]])
    multiple = _VECTOR_ROWS if rank == 1 else 1
    step = max(_MAX_CHUNK_ELEMENTS // math.prod(row_lengths) // multiple * multiple, 1)
    row_count = rows.shape[0] or _compute_max_tile_rows(lengths) * math.prod(tile.shape[1:-rank])
    if row_count > _MAX_CHUNK_COUNT * step:
        step = _count_groups(row_count, _LARGE_CHUNK_COUNT * multiple) * multiple
    if row_count <= step:
        return [rows]
    bounds = tf.minimum(tf.range(0, row_count + step, step), tf.shape(rows)[0])
    sizes = [min(step, row_count - start) for start in range(0, row_count, step)]
    return tf.split(rows, sizes if rows.shape[0] else bounds[1:] - bounds[:-1], num=len(sizes))


def _pad_axes(values: tf.Tensor, lengths: Sequence[Size]) -> tf.Tensor:
    """Append zeros to the last axes. Concatenating is several times faster than `tf.pad`."""
    for axis in range(-1, -len(lengths) - 1, -1):
        if not _is_static_shape(lengths) or lengths[axis] != values.shape[axis]:
            shape = get_shape(values)
            shape[axis] = lengths[axis] - shape[axis]
            values = tf.concat([values, tf.zeros(shape, values.dtype)], axis)
    return values


def _crop_axes(values: tf.Tensor, sizes: Sequence[Size]) -> tf.Tensor:
    """Keep the first `sizes` entries of the last axes. Splitting is faster than slicing."""
    for axis, size in enumerate(sizes, start=-len(sizes)):
        if not _is_static_shape(sizes) or size != values.shape[axis]:
            values = tf.split(values, [size, -1], axis)[0]
    return values
