"""The convolutional autoencoder of the paper's section 4.1."""

import keras
import tensorflow as tf
from keras import layers

from keras_wiener import validation


def _build_conv_block(filters: int) -> list[layers.Layer]:
    return [
        layers.Conv2D(filters, 3, padding="same", use_bias=False),
        # Keras's momentum of 0.99 leaves short runs with stale statistics.
        # Synchronized statistics make training independent of the number of replicas.
        layers.BatchNormalization(
            momentum=0.9, epsilon=1e-5, synchronized=tf.distribute.has_strategy()
        ),
        layers.Activation("mish"),
    ]


def build_autoencoder(
    shape: tuple[int, int, int] = (64, 64, 3), latent_size: int = 128
) -> keras.Model:
    """Build the convolutional autoencoder that `compress` trains.

    Args:
        shape: The height, width and channel count. Defaults to `(64, 64, 3)`.
        latent_size: The length of the code. Defaults to 128.

    Returns:
        A model for channels-last images in [0, 1], with the layers `encoder` and `decoder`.

    Raises:
        ValueError: If the height or width is not divisible by 4.
    """
    height, width, channels = shape
    if height % 4 or width % 4:
        raise validation.make_argument_error(
            "shape", "a height and width divisible by 4", f"shape={shape}"
        )
    encoder = keras.Sequential(
        [
            keras.Input(shape),
            *_build_conv_block(16),
            layers.MaxPooling2D(),
            *_build_conv_block(32),
            layers.MaxPooling2D(),
            *_build_conv_block(64),
            layers.Flatten(),
            layers.Dense(latent_size),
        ],
        name="encoder",
    )
    decoder = keras.Sequential(
        [
            keras.Input((latent_size,)),
            layers.Dense(height // 4 * (width // 4) * 64),
            layers.Reshape((height // 4, width // 4, 64)),
            *_build_conv_block(32),
            layers.UpSampling2D(),
            *_build_conv_block(16),
            layers.UpSampling2D(),
            layers.Conv2D(channels, 3, padding="same", activation="sigmoid"),
        ],
        name="decoder",
    )
    images = keras.Input(shape, name="images")
    return keras.Model(images, decoder(encoder(images)), name="autoencoder")
