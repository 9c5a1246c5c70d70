"""Trains the U-net to fill in undersampled images."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_wiener_applications.data.cache import ImageCache
from keras_wiener_applications.data.splits import Splits
from keras_wiener_applications.experiments.impute import masks
from keras_wiener_applications.experiments.impute.inference import Imputer
from keras_wiener_applications.experiments.impute.settings import ImputeSettings
from keras_wiener_applications.experiments.loss_comparison import RestorationTask, compare_losses
from keras_wiener_applications.models import build_unet

# Where the measured pixels miss a bright spot, its scaled target could otherwise be unbounded.
_MAX_TARGET_MAGNITUDE = 2.0


def run_imputation(
    cache: ImageCache,
    splits: Splits,
    settings: ImputeSettings,
    output_directory: Path,
    overwrite: bool,
) -> None:
    imputer = Imputer(settings.mask, settings.keep_every, settings.clip_outliers)
    mask = masks.make_sampling_mask(settings.mask, settings.keep_every, *cache.shape[:2])

    def scale_targets(images: np.ndarray) -> np.ndarray:
        normalized = imputer.normalize_images(tf.constant(images))[0].numpy()
        peaks = np.abs(normalized).max(axis=(1, 2, 3), keepdims=True)
        return np.asarray(normalized / np.maximum(peaks / _MAX_TARGET_MAGNITUDE, 1))

    training_cache = cache.map_images(
        scale_targets, "the paper's scaling, which clips each image beyond its quartiles"
    )
    kernel_size = 2 * settings.keep_every + 1 if settings.linear_path else 0
    task = RestorationTask(
        name="impute",
        title="Imputation of undersampled images",
        build_network=lambda: build_unet((None, None, cache.shape[-1]), linear_path=kernel_size),
        restore=lambda network, images: imputer.impute_images(network, tf.constant(images)),
        training_cache=training_cache,
        degrade=lambda images: images * mask[..., None],
        baselines={"Bicubic": lambda images: masks.interpolate_bicubic(images, mask)},
        scaling_rule=imputer.scaling_rule,
    )
    references = training_cache if settings.clip_outliers else cache
    compare_losses(task, references, splits, settings, output_directory, overwrite)
