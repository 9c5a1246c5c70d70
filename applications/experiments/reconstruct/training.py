"""Trains the critic and the post-processing U-nets."""

import dataclasses
import functools
import logging
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from keras_wiener import inverse
from keras_wiener_applications.data.cache import ImageCache
from keras_wiener_applications.data.pipeline import Pipeline
from keras_wiener_applications.data.splits import Splits
from keras_wiener_applications.experiments.reconstruct.method_specs import CRITIC_METHOD, MethodSpec
from keras_wiener_applications.experiments.reconstruct.simulation import MeasurementSimulator
from keras_wiener_applications.models import build_plain_unet
from keras_wiener_applications.runs.directory import RunDirectory
from keras_wiener_applications.training.losses import LossSpec, parse_loss
from keras_wiener_applications.training.trainer import History, Trainer

_PATCH_SIZE, _PATCH_COUNT, _PAPER_BATCH_SIZE = 32, 8, 16
_CRITIC_LEARNING_RATE, _PAPER_CRITIC_LEARNING_RATE = 3e-3, 1e-4
_log = logging.getLogger(__name__)

type _Pair = tuple[tf.Tensor, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class _SimulatedPipeline:
    """Makes batches of (corrupted, clean), whose noise depends only on the seed and the step."""

    clean_pipeline: Pipeline
    simulator: MeasurementSimulator
    transform: Callable[[tf.Tensor, tf.Tensor, tf.Tensor], _Pair] | None = None

    def make_training_dataset(
        self, indices: np.ndarray, steps: range, seed: int, augment: bool
    ) -> tf.data.Dataset:
        batches = self.clean_pipeline.make_training_dataset(indices, steps, seed, augment)
        return self._corrupt_batches(batches, seed, steps.start)

    def make_validation_dataset(self, indices: np.ndarray) -> tf.data.Dataset:
        return self._corrupt_batches(self.clean_pipeline.make_validation_dataset(indices), -1, 0)

    def _corrupt_batches(
        self, batches: tf.data.Dataset, seed: int, first_step: int
    ) -> tf.data.Dataset:
        def make_pair(step: tf.Tensor, batch: tuple[tf.Tensor, ...]) -> _Pair:
            clean, key = batch[1], tf.stack([tf.constant(seed, tf.int64), step])
            corrupted = tf.ensure_shape(self.simulator.corrupt_images(clean, key), clean.shape)
            return (
                self.transform(corrupted, clean, key + 1) if self.transform else (corrupted, clean)
            )

        return batches.enumerate(first_step).map(
            tf.autograph.experimental.do_not_convert(make_pair)
        )


def train_unet(
    spec: MethodSpec,
    simulator: MeasurementSimulator,
    cache: ImageCache,
    splits: Splits,
    run: RunDirectory,
) -> History:
    """Train a U-net that maps direct estimates to clean images, and save it in `run`."""
    settings = simulator.settings
    loss_spec = parse_loss(spec.loss, settings.learning_rate, cache.shape)
    pipeline = _SimulatedPipeline(Pipeline(cache, np.asarray, settings.batch_size), simulator)
    build_model = functools.partial(build_plain_unet, cache.shape[2])
    _log.info("Training the U-net with %s", loss_spec.title)
    trainer = Trainer(build_model, pipeline, splits, settings, run)
    return trainer.train(loss_spec, settings.seed, spec.name)


def train_critic(
    simulator: MeasurementSimulator, cache: ImageCache, splits: Splits, run: RunDirectory
) -> None:
    """Train a critic that separates direct estimates from clean images, and save it in `run`."""
    settings, channels = simulator.settings, cache.shape[2]
    is_paper = settings.critic == "paper"
    batch_size = _PAPER_BATCH_SIZE if is_paper else _PATCH_COUNT // 2
    patch_count = _PAPER_BATCH_SIZE if is_paper else _PATCH_COUNT
    patch_size = cache.shape[0] if is_paper else min(_PATCH_SIZE, cache.shape[0])

    def build_model() -> keras.Model:
        factory = inverse.convex_critic if settings.critic == "convex" else inverse.light_critic
        model = inverse.AdversarialRegularizer(
            inverse.paper_critic(cache.shape) if is_paper else factory(channels)
        )
        model.build((None, None, None, channels))
        return model

    def crop_patches(corrupted: tf.Tensor, clean: tf.Tensor, key: tf.Tensor) -> _Pair:
        if settings.corrupted == "unpaired":
            clean = tf.roll(clean, 1, 0)
        pairs, crop_shape = tf.stack([corrupted, clean]), (2, patch_size, patch_size, channels)
        crops = [
            tf.image.stateless_random_crop(pairs[:, index % clean.shape[0]], crop_shape, seed)
            for index, seed in enumerate(tf.unstack(tf.random.split(key, patch_count)))
        ]
        return tuple(tf.unstack(tf.stack(crops, 1)))

    critic_settings = dataclasses.replace(
        settings, steps=settings.critic_steps, epochs=None, batch_size=batch_size
    )
    pipeline = _SimulatedPipeline(Pipeline(cache, np.asarray, batch_size), simulator, crop_patches)
    without_validation = dataclasses.replace(splits, validation=splits.validation[:0])
    learning_rate = _PAPER_CRITIC_LEARNING_RATE if is_paper else _CRITIC_LEARNING_RATE
    loss_spec = LossSpec(CRITIC_METHOD.name, CRITIC_METHOD.title, None, learning_rate)
    _log.info("Training the critic")
    trainer = Trainer(build_model, pipeline, without_validation, critic_settings, run)
    trainer.train(loss_spec, settings.seed, CRITIC_METHOD.name)
