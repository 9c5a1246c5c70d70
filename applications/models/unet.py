"""The residual U-net of the paper's section 4.2, and a plain one for reconstruction."""

from collections.abc import Sequence
from typing import Any, override

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from keras_wiener.serialization import register_serializable

# Prevents the U-net's early, noisy updates from dominating the linear path.
_CORRECTION_GAIN = 0.1


@register_serializable
class PadToMultiple(layers.Layer):
    """Zero-pads to a multiple of `multiple`, so that strides keep their phase at any image size."""

    def __init__(self, multiple: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.multiple = multiple

    @override
    def call(self, images: tf.Tensor) -> tf.Tensor:
        height, width = (-size % self.multiple for size in keras.ops.shape(images)[1:3])
        return tf.pad(images, [[0, 0], [0, height], [0, width], [0, 0]])

    @override
    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "multiple": self.multiple}


@register_serializable
class CropLike(layers.Layer):
    """Crops the first input to the height and width of the second."""

    @override
    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        height, width = keras.ops.shape(inputs[1])[1:3]
        return inputs[0][:, :height, :width]


def _normalize_and_activate(features: tf.Tensor) -> tf.Tensor:
    instance_norm = layers.LayerNormalization(axis=(1, 2), epsilon=1e-5, center=False, scale=False)
    return layers.Activation("mish")(instance_norm(features))


def _apply_residual_unit(
    features: tf.Tensor, filters: int, stride: int, subunits: int
) -> tf.Tensor:
    shortcut = features
    if stride > 1 or features.shape[-1] != filters:
        shortcut = layers.Conv2D(filters, 3 if stride > 1 else 1, stride, padding="same")(features)
    for subunit_stride in [stride] + [1] * (subunits - 1):
        features = _normalize_and_activate(
            layers.Conv2D(filters, 3, subunit_stride, padding="same", use_bias=False)(features)
        )
    return layers.Add()([features, shortcut])


def build_unet(
    shape: tuple[int | None, int | None, int] = (None, None, 1),
    filters: Sequence[int] = (16, 32, 64),
    subunits: int = 3,
    linear_path: int = 0,
) -> keras.Model:
    """Build the residual U-net that `impute` trains.

    Args:
        shape: The height, width and channel count. Defaults to one channel of any size.
        filters: The filter count of each level; all but the last halve the resolution. Defaults to
            `(16, 32, 64)`.
        subunits: The number of convolutions per residual unit of the encoder. Defaults to 3.
        linear_path: The kernel size of a convolution from input to output, to which the U-net adds
            a correction. It preserves the brightness that instance normalization discards.
            Defaults to 0, which gives the paper's network: no such path, and a final sigmoid.

    Returns:
        A model from channels-last images to images of the same shape.
    """
    images = keras.Input(shape, name="images")
    features = PadToMultiple(2 ** (len(filters) - 1))(images)
    skips = []
    for filter_count in filters[:-1]:
        features = _apply_residual_unit(features, filter_count, 2, subunits)
        skips.append(features)
    features = _apply_residual_unit(features, filters[-1], 1, subunits)
    for filter_count in reversed(filters[:-2]):
        features = layers.Concatenate()([skips.pop(), features])
        features = layers.Conv2DTranspose(filter_count, 3, 2, padding="same", use_bias=False)(
            features
        )
        features = _apply_residual_unit(
            _normalize_and_activate(features), filter_count, 1, subunits=1
        )
    features = layers.Concatenate()([skips.pop(), features])
    initializer = "zeros" if linear_path else "glorot_uniform"
    features = layers.Conv2DTranspose(shape[-1], 4, 2, "same", kernel_initializer=initializer)(
        features
    )
    outputs = CropLike()([features, images])
    if not linear_path:
        return keras.Model(images, layers.Activation("sigmoid")(outputs), name="unet")
    linear = layers.Conv2D(shape[-1], linear_path, padding="same", kernel_initializer="zeros")
    correction = layers.Rescaling(_CORRECTION_GAIN)(outputs)
    return keras.Model(images, layers.Add()([linear(images), correction]), name="unet")


def build_plain_unet(channels: int = 1, filters: Sequence[int] = (16, 32, 48, 64)) -> keras.Model:
    """Build the U-net with which `reconstruct` removes noise and streaks.

    It has no normalization layers, because absolute intensity identifies a tissue. It is
    initialized to a 3×3 blur, and learns an additive correction.

    Args:
        channels: The channel count. Defaults to 1.
        filters: The filter count of each level. Defaults to `(16, 32, 48, 64)`.

    Returns:
        A model from channels-last images in [0, 1], of any size, to images of the same shape.
    """

    def build_convolution(filter_count: int, stride: int = 1) -> layers.Layer:
        return layers.Conv2D(
            filter_count, 3, stride, "same", activation="relu", kernel_initializer="he_normal"
        )

    images = keras.Input((None, None, channels), name="images")
    padded = PadToMultiple(2 ** (len(filters) - 1))(images)
    blur = layers.DepthwiseConv2D(3, padding="same", use_bias=False, trainable=False)
    smoothed = blur(padded)
    blur.set_weights([np.tile(np.outer([1, 2, 1], [1, 2, 1])[..., None, None] / 16, (channels, 1))])
    bands = [layers.Rescaling(4.0, -1.0)(smoothed), layers.Subtract()([padded, smoothed])]
    levels = [build_convolution(filters[0])(layers.Concatenate()(bands))]
    for filter_count in filters[1:]:
        levels.append(
            build_convolution(filter_count)(build_convolution(filter_count, 2)(levels[-1]))
        )
    features = levels.pop()
    for skip in reversed(levels):
        upsampled = layers.Conv2DTranspose(skip.shape[-1], 2, 2)(features)
        features = build_convolution(skip.shape[-1])(layers.Add()([upsampled, skip]))
    correction = layers.Conv2D(channels, 3, padding="same", kernel_initializer="zeros")(features)
    outputs = layers.Add()([smoothed, layers.Rescaling(0.25)(correction)])
    return keras.Model(images, CropLike()([outputs, images]), name="plain_unet")
