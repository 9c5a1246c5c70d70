"""Trains the autoencoder to reproduce its input."""

from pathlib import Path

from keras_wiener_applications.data.cache import ImageCache
from keras_wiener_applications.data.splits import Splits
from keras_wiener_applications.experiments.compress.settings import CompressSettings
from keras_wiener_applications.experiments.loss_comparison import RestorationTask, compare_losses
from keras_wiener_applications.models import build_autoencoder


def run_compression(
    cache: ImageCache,
    splits: Splits,
    settings: CompressSettings,
    output_directory: Path,
    overwrite: bool,
) -> None:
    task = RestorationTask(
        name="compress",
        title="Autoencoder compression",
        build_network=lambda: build_autoencoder(cache.shape, settings.latent_size),
        restore=lambda network, images: network(images),
        training_cache=cache,
    )
    compare_losses(task, cache, splits, settings, output_directory, overwrite)
