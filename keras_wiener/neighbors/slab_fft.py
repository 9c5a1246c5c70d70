"""Computes a large FFT from slabs that are small enough for TensorFlow to keep on one thread."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from keras_wiener import backend

FFT_BY_RANK = {1: tf.signal.fft, 2: tf.signal.fft2d, 3: tf.signal.fft3d}
# TensorFlow splits a larger FFT across threads, which is slower than one FFT per thread.
MAX_SERIAL_FFT_ELEMENTS = 2**15 - 1
_SLAB_COUNTS = (1, 2, 4, 8, 16)  # With more slabs, the butterflies cost what the split saves.


class SlabFft:
    """A complex FFT whose first radix-2 stages are elementwise operations between slabs.

    A slab is a contiguous range of the first axis. The outputs are in a permuted order, which does
    not affect their maximum.

    Attributes:
        slab_count: 1 on a GPU, for small transforms, and if the first length cannot be divided.
    """

    def __init__(self, lengths: Sequence[int]) -> None:
        self.slab_count = 1 if backend.is_gpu_available() else _select_slab_count(lengths)
        self._slab_shape = [lengths[0] // self.slab_count, *lengths[1:]]
        self._twiddles = {
            count: self._compute_twiddles(count)
            for count in _SLAB_COUNTS
            if 1 < count <= self.slab_count
        }

    def split_slabs(self, signals: tf.Tensor) -> list[tf.Tensor]:
        """Return views of the slabs. With more than one slab, the batch size must be 1."""
        if self.slab_count == 1:
            return [signals]
        return tf.split(tf.reshape(signals, [self.slab_count, *self._slab_shape]), self.slab_count)

    def transform_slabs(self, slabs: list[tf.Tensor]) -> list[tf.Tensor]:
        """Return the FFT of the concatenated `slabs`, by decimation in frequency."""
        if len(slabs) == 1:
            return [FFT_BY_RANK[len(self._slab_shape)](slabs[0])]
        half = len(slabs) // 2
        butterflies = list(zip(slabs[:half], slabs[half:], self._twiddles[len(slabs)], strict=True))
        even = self.transform_slabs([low + high for low, high, _ in butterflies])
        odd = self.transform_slabs([(low - high) * twiddle for low, high, twiddle in butterflies])
        return even + odd

    def _compute_twiddles(self, slab_count: int) -> list[tf.Tensor]:
        """Return the factors for the first half of `slab_count` slabs, each in a slab's shape."""
        shape = [slab_count * self._slab_shape[0] // 2, *self._slab_shape[1:]]
        factors = np.exp(-1j * np.pi * np.indices(shape)[0] / shape[0])
        return [tf.constant(x[None], tf.complex64) for x in np.split(factors, slab_count // 2)]


def _select_slab_count(lengths: Sequence[int]) -> int:
    for count in _SLAB_COUNTS:
        if lengths[0] % count == 0 and math.prod(lengths) <= count * MAX_SERIAL_FFT_ELEMENTS:
            return count
    return 1
