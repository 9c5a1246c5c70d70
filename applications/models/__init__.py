"""The papers' networks. Importing this package registers the layers that their files need."""

from keras_wiener_applications.models.autoencoder import build_autoencoder
from keras_wiener_applications.models.judge import build_judge
from keras_wiener_applications.models.latent import build_latent_autoencoder
from keras_wiener_applications.models.unet import build_plain_unet, build_unet

__all__ = [
    "build_autoencoder",
    "build_judge",
    "build_latent_autoencoder",
    "build_plain_unet",
    "build_unet",
]
