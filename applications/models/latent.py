"""The autoencoder of the paper's section 4.3, whose short codes the diffusion samples."""

import math

import keras
from keras import layers

from keras_wiener import validation

_NEGATIVE_SLOPE = 0.1


def build_latent_autoencoder(
    shape: tuple[int, int, int] = (28, 28, 1), latent_size: int = 31
) -> keras.Model:
    """Build the autoencoder that `generate` trains, of six convolutions and two dense layers.

    Args:
        shape: The height, width and channel count. Defaults to `(28, 28, 1)`.
        latent_size: The length of the code. Defaults to 31, the paper's value for MNIST; it uses 51
            for faces.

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
    inner_stride = 1 if height % 8 or width % 8 else 2
    bottleneck_shape = (height // 4 // inner_stride, width // 4 // inner_stride, 64)
    encoder = keras.Sequential([keras.Input(shape)], name="encoder")
    for filters, stride in ((16, 2), (32, 2), (64, inner_stride)):
        encoder.add(layers.Conv2D(filters, 2 + stride, stride, "same"))
        encoder.add(layers.LeakyReLU(_NEGATIVE_SLOPE))
    encoder.add(layers.Flatten())
    encoder.add(layers.Dense(latent_size))

    decoder = keras.Sequential([keras.Input((latent_size,))], name="decoder")
    decoder.add(layers.Dense(math.prod(bottleneck_shape)))
    decoder.add(layers.Reshape(bottleneck_shape))
    for filters, stride in ((32, inner_stride), (16, 2), (channels, 2)):
        decoder.add(layers.LeakyReLU(_NEGATIVE_SLOPE))
        decoder.add(layers.Conv2DTranspose(filters, 2 + stride, stride, "same"))
    # The initial output is near black: from mid-gray, mostly black images saturate the sigmoid.
    decoder.add(layers.Rescaling(1.0, offset=-1.5))
    decoder.add(layers.Activation("sigmoid"))
    images = keras.Input(shape, name="images")
    return keras.Model(images, decoder(encoder(images)), name="latent_autoencoder")
