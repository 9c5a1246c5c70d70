"""Parallel-beam projection and back-projection, which share their weights and so are adjoint."""

import functools
import itertools
import math

import numpy as np
import tensorflow as tf
from scipy import sparse

from keras_wiener import backend
from keras_wiener.backend import compilation, get_shape
from keras_wiener.inverse import linear
from keras_wiener.inverse.operators.tomography.geometry import Geometry, fold_geometry
from keras_wiener.inverse.operators.tomography.sparse_matrix import SparseMatrix

# Above this count, weights are computed on demand, angle by angle. Each takes up to 70 bytes.
MAX_STORED_WEIGHTS = 12_000_000
# Bins at either end of the detector, for the pixels that miss it.
_OVERFLOW_BINS = 2


class Projector:
    """A pixel adds to its two nearest detectors, by a triangle of unit area.

    Args:
        geometry: The scan.
        interpolating: The triangle's half-width is one detector, as back-projection in FBP needs.
            Otherwise it is max(|cos θ|, |sin θ|), which is Joseph's line integral.
    """

    def __init__(self, geometry: Geometry, interpolating: bool) -> None:
        self._geometry, self._interpolating = geometry, interpolating
        self._folded = fold_geometry(geometry)
        with tf.init_scope():
            self._sources = tf.constant(self._folded.sources.ravel())
            self._rays = tf.constant(self._folded.rays.ravel())
            self._positions = tf.constant(self._folded.positions.T)
        self._pixel_count, self._view_count = self._folded.sources.shape
        self._ray_count = len(self._folded.normals) * self._folded.detectors
        self.project, self.backproject = (
            compilation.trace_when_eager(functools.partial(linear.apply_with_adjoint, *pair))
            for pair in itertools.permutations((self._to_sinograms, self._to_images))
        )

    def _to_sinograms(self, images: tf.Tensor) -> tf.Tensor:
        columns = _to_columns(images)
        count = get_shape(columns)[1]
        pixel_major_shape = [self._pixel_count, self._view_count * count]
        if self._uses_stored_weights():
            views = tf.reshape(
                self._selection.multiply_columns(columns, transpose=False), pixel_major_shape
            )
            rays = self._weights.multiply_columns(views, transpose=False)
        else:
            rays = self._project_streaming(
                tf.reshape(tf.gather(columns, self._sources), pixel_major_shape)
            )
        rays = tf.reshape(rays, [self._ray_count * self._view_count, count])
        return _from_columns(tf.gather(rays, self._rays), self._folded.rays.shape, images)

    def _to_images(self, sinograms: tf.Tensor) -> tf.Tensor:
        columns, shape = _to_columns(sinograms), self._geometry.shape
        count = get_shape(columns)[1]
        rays = tf.math.unsorted_segment_sum(columns, self._rays, self._ray_count * self._view_count)
        rays = tf.reshape(rays, [self._ray_count, self._view_count * count])
        view_major_shape = [self._pixel_count * self._view_count, count]
        if self._uses_stored_weights():
            views = tf.reshape(
                self._weights.multiply_columns(rays, transpose=True), view_major_shape
            )
            summed = self._selection.multiply_columns(views, transpose=True)
        else:
            views = tf.reshape(self._backproject_streaming(rays), view_major_shape)
            summed = tf.math.unsorted_segment_sum(views, self._sources, math.prod(shape))
        return _from_columns(summed, shape, sinograms)

    def _uses_stored_weights(self) -> bool:
        fits_in_memory = 2 * self._pixel_count * len(self._folded.normals) <= MAX_STORED_WEIGHTS
        return fits_in_memory and not compilation.is_xla_graph() and not backend.is_gpu_available()

    def _compute_footprint(
        self, normal: tf.Tensor, dtype: tf.DType
    ) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """Return each pixel's two bins, counted from the first overflow bin, with their weights."""
        rows, columns = tf.unstack(self._positions)
        position = rows * normal[0] + columns * normal[1] + self._folded.detector_center
        lower = tf.floor(position)
        fraction = tf.cast(position - lower, dtype)[:, None]
        width = 1.0 if self._interpolating else tf.cast(tf.reduce_max(tf.abs(normal)), dtype)
        bins = tf.clip_by_value(tf.cast(lower, tf.int32), -_OVERFLOW_BINS, self._folded.detectors)
        bins += _OVERFLOW_BINS
        return [
            (bins + side, tf.nn.relu(width - distance) / width**2)
            for side, distance in enumerate((fraction, 1 - fraction))
        ]

    def _project_streaming(self, views: tf.Tensor) -> tf.Tensor:
        def project_angle(normal: tf.Tensor) -> tf.Tensor:
            size = self._folded.detectors + 2 * _OVERFLOW_BINS
            lower, upper = (
                tf.math.unsorted_segment_sum(views * weights, bins, size)
                for bins, weights in self._compute_footprint(normal, views.dtype)
            )
            return (lower + upper)[_OVERFLOW_BINS:-_OVERFLOW_BINS]

        return backend.map_rows(project_angle, tf.constant(self._folded.normals), views.dtype)

    def _backproject_streaming(self, rays: tf.Tensor) -> tf.Tensor:
        normals, count = tf.constant(self._folded.normals), get_shape(rays)[1]
        rays = tf.reshape(rays, [len(self._folded.normals), self._folded.detectors, count])
        rays = tf.pad(rays, [[0, 0], [_OVERFLOW_BINS, _OVERFLOW_BINS], [0, 0]])

        def add_angle(angle: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            lower, upper = (
                tf.gather(rays[angle], bins) * weights
                for bins, weights in self._compute_footprint(normals[angle], rays.dtype)
            )
            return angle + 1, total + lower + upper

        start = 0, tf.zeros([self._pixel_count, count], rays.dtype)
        return tf.while_loop(
            lambda angle, _: angle < len(self._folded.normals),
            add_angle,
            start,
            parallel_iterations=backend.get_parallel_iterations(),
        )[1]

    @functools.cached_property
    def _selection(self) -> SparseMatrix:
        """Selects the views' pixels. A product is several times faster than `tf.gather`."""
        sources = self._folded.sources.ravel()
        entries = np.ones(len(sources)), sources, np.arange(len(sources) + 1)
        shape = len(sources), math.prod(self._geometry.shape)
        return SparseMatrix(sparse.csr_array(entries, shape))

    @functools.cached_property
    def _weights(self) -> SparseMatrix:
        pixels, size = self._pixel_count, self._folded.detectors + 2 * _OVERFLOW_BINS
        blocks = []
        with tf.init_scope():
            for normal in self._folded.normals:
                footprint = self._compute_footprint(tf.constant(normal), tf.float64)
                bins, weights = (np.concatenate(part) for part in zip(*footprint, strict=True))
                coordinates = bins, np.tile(np.arange(pixels), 2)
                block = sparse.csr_array((weights[:, 0], coordinates), (size, pixels))
                blocks.append(block[_OVERFLOW_BINS:-_OVERFLOW_BINS])
        matrix = sparse.vstack(blocks, "csr")
        matrix.eliminate_zeros()
        return SparseMatrix(matrix)


def _to_columns(planes: tf.Tensor) -> tf.Tensor:
    batch, height, width, channels = get_shape(planes)
    flat = tf.reshape(planes, [batch, height * width, channels])
    return tf.reshape(tf.transpose(flat, [1, 0, 2]), [height * width, batch * channels])


def _from_columns(columns: tf.Tensor, sizes: tuple[int, ...], like: tf.Tensor) -> tf.Tensor:
    batch, *_, channels = get_shape(like)
    flat = tf.transpose(tf.reshape(columns, [math.prod(sizes), batch, channels]), [1, 0, 2])
    return tf.reshape(flat, [batch, *sizes, channels])
