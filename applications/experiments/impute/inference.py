"""The pre- and post-processing of imputation, for training, `apply` and `export` alike."""

import dataclasses
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from keras_wiener import backend
from keras_wiener.serving import Endpoint, Input, Service
from keras_wiener.serving.file_signatures import add_file_signatures
from keras_wiener.serving.signatures import assert_finite
from keras_wiener_applications.data.intensity import ScalingRule
from keras_wiener_applications.experiments.impute.masks import make_sampling_mask

# The paper clips at this many interquartile ranges beyond the quartiles.
_FENCE_FACTOR = 3


@dataclasses.dataclass(frozen=True)
class Imputer:
    """Scales each image by its measured pixels, so that a network works in any units.

    Attributes:
        mask_kind: Which pixels are measured.
        keep_every: The undersampling factor.
        clip_outliers: Whether to clip as the paper does. Otherwise the scaling is invertible, and
            measured pixels pass through unchanged.
    """

    mask_kind: str
    keep_every: int
    clip_outliers: bool

    @classmethod
    def from_metrics(cls, metrics: dict[str, Any]) -> Self:
        is_clipped = metrics["intensity"]["scaling"]["rule"] == ScalingRule.MEASURED_QUARTILES
        return cls(metrics["settings"]["mask"], metrics["settings"]["keep_every"], is_clipped)

    @property
    def scaling_rule(self) -> ScalingRule:
        if self.clip_outliers:
            return ScalingRule.MEASURED_QUARTILES
        return ScalingRule.MEASURED_EXTREMES

    def make_mask(self, images: tf.Tensor) -> tf.Tensor:
        """Return `(height, width)`. A random mask needs those sizes to be static."""
        height, width = backend.get_shape(images)[1:3]
        if self.mask_kind == "random":
            return tf.constant(make_sampling_mask("random", self.keep_every, height, width))
        period = self.keep_every
        tile = make_sampling_mask(self.mask_kind, period, period, period)
        return tf.tile(tile, [height // period + 1, width // period + 1])[:height, :width]

    def get_measured_values(self, images: tf.Tensor) -> tf.Tensor:
        """Return `(batch, values)`."""
        values = tf.boolean_mask(images, self.make_mask(images), axis=1)
        return tf.reshape(values, [tf.shape(images)[0], -1])

    def normalize_images(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the scaled images, and each one's offset and span."""
        values = self.get_measured_values(images)
        low, high = tf.reduce_min(values, 1), tf.reduce_max(values, 1)
        if self.clip_outliers:
            first, third = _compute_quartiles(values)
            # Equal quartiles mean mostly background, and clipping would erase the object.
            margin = tf.where(third > first, _FENCE_FACTOR * (third - first), high - low)
            low, high = tf.maximum(low, first - margin), tf.minimum(high, third + margin)
        low, span = low[:, None, None, None], (high - low)[:, None, None, None]
        return self._clip_values(tf.math.divide_no_nan(images - low, span)), low, span

    def impute_images(self, network: keras.Model, images: tf.Tensor) -> tf.Tensor:
        """Return `images` in their own units, with the unmeasured pixels estimated."""
        normalized, low, span = self.normalize_images(images)
        mask = self.make_mask(images)[..., None]
        inputs = tf.cast(tf.where(mask, normalized, 0), tf.float32)
        outputs = network(tf.ensure_shape(inputs, images.shape), training=False)
        restored = self._clip_values(tf.cast(outputs, images.dtype)) * span + low
        return restored if self.clip_outliers else tf.where(mask, images, restored)

    def _clip_values(self, images: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(images, 0, 1) if self.clip_outliers else images


def build_imputation_service(network: keras.Model, metrics: dict[str, Any]) -> Service:
    imputer, (size, _, channel_count) = Imputer.from_metrics(metrics), metrics["data"]["shape"]
    side = size if imputer.mask_kind == "random" else None

    def impute_batch(images: tf.Tensor) -> dict[str, tf.Tensor]:
        images = tf.ensure_shape(images, (None, side, side, channel_count))
        # Unmeasured pixels may hold anything, NaN included.
        measured = assert_finite(tf.where(imputer.make_mask(images)[..., None], images, 0))
        return {"outputs": imputer.impute_images(network, tf.ensure_shape(measured, images.shape))}

    # A fixed size would make the file signature resize, which mixes measured and missing pixels.
    example = np.zeros((size, size, channel_count), np.float32)
    inputs = {"inputs": Input((None, None, channel_count), example=example)}
    service = Service({"impute": Endpoint(impute_batch, inputs)}, [network])
    return add_file_signatures(service) if channel_count in (1, 3) else service


def _compute_quartiles(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each row's first and third quartile, interpolated as `np.percentile` does."""
    ordered, last_index = tf.sort(values), tf.shape(values)[1] - 1

    def interpolate_quartile(number: int) -> tf.Tensor:
        index = last_index * number // 4
        fraction = tf.cast(last_index * number % 4, values.dtype) / 4
        following = ordered[:, tf.minimum(index + 1, last_index)]
        return (1 - fraction) * ordered[:, index] + fraction * following

    return interpolate_quartile(1), interpolate_quartile(3)
