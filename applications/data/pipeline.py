"""`tf.data` streams over an `ImageCache`. A batch depends only on the seed and its step."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_wiener.batching import split_batches
from keras_wiener_applications.data.cache import ImageCache

type BatchFunction = Callable[[np.ndarray], np.ndarray]
type BatchPair = tuple[np.ndarray, np.ndarray]

_MAX_SHIFT = 3


class Pipeline:
    """Produces (input, target) batches.

    Args:
        cache: The clean images.
        degrade: Turns a batch of clean images into the network's input.
        batch_size: Images per batch.
        target_noise: The standard deviation of Gaussian noise on the targets, fixed per image.
    """

    def __init__(
        self, cache: ImageCache, degrade: BatchFunction, batch_size: int, target_noise: float = 0.0
    ) -> None:
        self._cache, self._degrade = cache, degrade
        self._batch_size, self._target_noise = batch_size, target_noise

    def make_training_dataset(
        self, indices: np.ndarray, steps: range, seed: int, augment: bool
    ) -> tf.data.Dataset:
        """Return these `steps` of an endless stream that is reshuffled every epoch."""
        batch_size = min(self._batch_size, len(indices))

        @functools.lru_cache(maxsize=1)
        def shuffle_indices(epoch: int) -> np.ndarray:
            return np.random.default_rng([seed, 0, epoch]).permutation(indices)

        def load_batch(step: int) -> BatchPair:
            epoch, position = divmod(step, len(indices) // batch_size)
            start = position * batch_size
            clean, targets = self._read_pair(shuffle_indices(epoch)[start : start + batch_size])
            if augment:
                has_own_targets, augmentation_seed = targets is not clean, [seed, 1, step]
                clean = _flip_and_shift(clean, augmentation_seed)
                targets = _flip_and_shift(targets, augmentation_seed) if has_own_targets else clean
            return self._degrade(clean), targets

        return self._make_dataset(load_batch, steps, batch_size)

    def make_validation_dataset(self, indices: np.ndarray) -> tf.data.Dataset:
        batches = split_batches(indices, self._batch_size)

        def load_batch(step: int) -> BatchPair:
            clean, targets = self._read_pair(batches[step])
            return self._degrade(clean), targets

        return self._make_dataset(load_batch, range(len(batches)), None)

    def _read_pair(self, indices: np.ndarray) -> BatchPair:
        clean = self._cache.read_images(indices)
        if not self._target_noise:
            return clean, clean
        noise = [
            np.random.default_rng(index).standard_normal(clean.shape[1:], np.float32)
            for index in indices
        ]
        return clean, clean + self._target_noise * np.stack(noise)

    def _make_dataset(
        self, load_batch: Callable[[int], BatchPair], steps: range, batch_size: int | None
    ) -> tf.data.Dataset:
        def load_tensors(step: tf.Tensor) -> tuple[tf.Tensor, ...]:
            pair = tf.numpy_function(lambda x: load_batch(int(x)), [step], [tf.float32] * 2)
            shape = (batch_size, *self._cache.shape)
            return tuple(tf.ensure_shape(images, shape) for images in pair)

        dataset = tf.data.Dataset.range(steps.start, steps.stop)
        return dataset.map(tf.autograph.experimental.do_not_convert(load_tensors)).prefetch(2)


def _flip_and_shift(images: np.ndarray, seed: list[int]) -> np.ndarray:
    rng, margin, (height, width) = np.random.default_rng(seed), _MAX_SHIFT, images.shape[1:3]
    padded = np.pad(images, [(0, 0), (margin, margin), (margin, margin), (0, 0)], "reflect")
    augmented = np.empty_like(images)
    for row, image in zip(augmented, padded, strict=True):
        top, left = rng.integers(2 * margin + 1, size=2)
        row[:] = image[top : top + height, left : left + width][:, :: rng.choice((1, -1))]
    return augmented
