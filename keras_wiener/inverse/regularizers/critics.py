"""Networks that score how corrupted an image is.

Each returns one number per image, which grows as the square root of its size, as a distance does.
"""

from collections.abc import Sequence
from typing import Any, override

import keras
import tensorflow as tf
from keras import layers

from keras_wiener import validation
from keras_wiener.serialization import register_serializable

_GAIN = 8.0
_CHANNELS_LAST = {"data_format": "channels_last"}


def compute_sqrt_size(images: tf.Tensor) -> tf.Tensor:
    """Return the square root of the number of values in one image."""
    return tf.sqrt(tf.cast(tf.reduce_prod(tf.shape(images)[1:]), images.dtype))


@register_serializable
class Total(layers.Layer):
    """Takes images and a map of their local scores, and pools the map to one score per image."""

    @override
    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        images, scores = inputs
        return compute_sqrt_size(images) / _GAIN * tf.reduce_mean(scores, [1, 2, 3])


@register_serializable
class Slopes(layers.Layer):
    """Returns the amplified vertical and horizontal differences, 0 in the last row and column.

    Artifacts are small relative to the intensities, so training without these inputs is slow.
    """

    @override
    def call(self, images: tf.Tensor) -> tf.Tensor:
        return _GAIN * tf.concat(tf.image.image_gradients(images), -1)


@register_serializable
class SmoothMagnitude(layers.Layer):
    """sqrt(16 x² + 1): a smooth, convex approximation of 4 |x|."""

    @override
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.sqrt(tf.square(4 * inputs) + 1)


def _make_convolution(filters: int, size: int, **options: Any) -> layers.Layer:
    return layers.Conv2D(filters, size, padding="same", **_CHANNELS_LAST, **options)


def _pool_features(features: Any) -> Any:
    return layers.AveragePooling2D(2, padding="same", **_CHANNELS_LAST)(features)


def _build_magnitudes(channels: int, filters: int) -> tuple[Any, Any]:
    """Return the input, and the magnitudes of learned filters at half its size."""
    images = keras.Input((None, None, validation.validate_int("channels", channels)))
    features = layers.Concatenate()([images, Slopes()(images)])
    filtered = _make_convolution(validation.validate_int("filters", filters), 5)(features)
    return images, _pool_features(SmoothMagnitude()(filtered))


def _build_scoring_model(images: Any, penalties: Any, name: str) -> keras.Model:
    """Sum with weights >= 0, since a critic that rewards texture makes the solver add some."""
    initializer = keras.initializers.Constant(0.6 / penalties.shape[-1])
    total = _make_convolution(
        1, 1, use_bias=False, kernel_initializer=initializer, kernel_constraint="non_neg"
    )
    return keras.Model(images, Total()([images, total(penalties)]), name=name)


def light_critic(channels: int = 1, filters: int = 32) -> keras.Model:
    """Return a small critic for any size: filter magnitudes, each gated by its neighborhood.

    The gates reduce the penalty on strong responses that belong to an edge.

    Args:
        channels: The number of image channels. Defaults to 1.
        filters: The number of filters per layer. Defaults to 32.
    """
    images, magnitudes = _build_magnitudes(channels, filters)
    context = layers.Concatenate()([keras.ops.log(magnitudes), _pool_features(images)])
    hidden = _make_convolution(filters, 3, activation="elu")(context)
    gates = _make_convolution(filters, 1, activation="sigmoid")(hidden)
    return _build_scoring_model(images, layers.Multiply()([magnitudes, gates]), "light_critic")


def convex_critic(channels: int = 1, filters: int = 32) -> keras.Model:
    """Return an input-convex critic for any size, with which every local minimum is global.

    Args:
        channels: The number of image channels. Defaults to 1.
        filters: The number of filters per layer. Defaults to 32.
    """
    images, magnitudes = _build_magnitudes(channels, filters)
    initializer = keras.initializers.RandomUniform(0, 0.1 / filters)
    options = {
        "kernel_initializer": initializer,
        "kernel_constraint": "non_neg",
        "activation": "softplus",
    }
    pooled = _make_convolution(filters, 3, **options)(magnitudes)
    return _build_scoring_model(images, layers.Concatenate()([magnitudes, pooled]), "convex_critic")


def paper_critic(shape: Sequence[int] = (128, 128, 1)) -> keras.Model:
    """Return the critic of Lunz, Öktem and Schönlieb, for one image shape. It is slow on a CPU.

    Args:
        shape: The height, width and number of channels. Defaults to `(128, 128, 1)`.
    """
    if len(validation.validate_sizes("shape", shape, minimum=1)) != 3:
        raise validation.make_argument_error(
            "shape", "a height, width and number of channels", shape
        )
    features = images = keras.Input(shape)
    for filters, stride in zip((16, 32, 32, 64, 64, 128), (1, 1, 2, 2, 2, 2), strict=True):
        features = layers.Conv2D(filters, 5, stride, "same", **_CHANNELS_LAST)(features)
        features = layers.LeakyReLU(0.1)(features)
    features = layers.LeakyReLU(0.1)(layers.Dense(256)(layers.Flatten(**_CHANNELS_LAST)(features)))
    return keras.Model(images, layers.Dense(1)(features), name="paper_critic")
