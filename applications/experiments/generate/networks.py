"""The networks that `generate` trains: the autoencoder and the judge classifier."""

import functools
import logging

import keras
import numpy as np
import tensorflow as tf

from keras_wiener import backend
from keras_wiener.atomic_write import write_atomically
from keras_wiener.batching import split_batches
from keras_wiener_applications.data.cache import ImageCache
from keras_wiener_applications.data.pipeline import BatchFunction, Pipeline
from keras_wiener_applications.data.splits import Splits
from keras_wiener_applications.experiments.generate.settings import GenerateSettings
from keras_wiener_applications.models import build_judge, build_latent_autoencoder
from keras_wiener_applications.runs.directory import RunDirectory
from keras_wiener_applications.training.losses import LossSpec
from keras_wiener_applications.training.trainer import Trainer, build_adam

_INFERENCE_BATCH_SIZE = 256
_JUDGE_EPOCHS = 4
_JUDGE_MIN_STEPS = 400
_JUDGE_BATCH_SIZE = 64
_JUDGE_LEARNING_RATE = 3e-3
_JUDGE_MAX_ELEMENTS = 2**27
_log = logging.getLogger(__name__)


def make_batch_function(model: keras.Model) -> BatchFunction:
    """Return a NumPy function that applies `model` to any number of rows, in batches."""
    call = backend.cache_traces(model)
    return lambda rows: np.concatenate(
        [
            call(tf.constant(batch, tf.float32))
            for batch in split_batches(rows, _INFERENCE_BATCH_SIZE)
        ]
    )


def train_autoencoder(
    cache: ImageCache, splits: Splits, settings: GenerateSettings, run: RunDirectory
) -> None:
    """Train the latent autoencoder, and save it in `run`."""
    latent_size = settings.latent_size or (31 if cache.shape[2] == 1 else 51)
    build = functools.partial(build_latent_autoencoder, cache.shape, latent_size)
    trainer = Trainer(
        build, Pipeline(cache, np.asarray, settings.batch_size), splits, settings, run
    )
    loss_spec = LossSpec("mse", "Autoencoder", "mse", settings.learning_rate)
    _log.info("Training the autoencoder")
    trainer.train(loss_spec, settings.seed, "autoencoder")


def load_codec(
    settings: GenerateSettings, run: RunDirectory
) -> tuple[BatchFunction, BatchFunction]:
    """Return the functions that map images to the sampling space and back."""
    if settings.space == "pixels":
        return np.asarray, lambda images: np.clip(images, 0, 1, dtype=np.float32)
    model = keras.saving.load_model(run.results / "autoencoder.keras")
    encoder, decoder = model.get_layer("encoder"), model.get_layer("decoder")
    return make_batch_function(encoder), make_batch_function(decoder)


def train_judge(
    cache: ImageCache, train_indices: np.ndarray, classes: list[str], seed: int, run: RunDirectory
) -> keras.Model:
    """Return a classifier of the real training images, loading it if `run` already has one."""
    path = run.results / "judge.keras"
    if not path.exists():
        _log.info("Training the judge")
        keras.utils.set_random_seed(seed + 1)
        indices = train_indices[: _JUDGE_MAX_ELEMENTS // int(np.prod(cache.shape))]
        targets = np.searchsorted(classes, np.array(cache.labels)[indices])
        steps = max(_JUDGE_EPOCHS * len(indices) // _JUDGE_BATCH_SIZE, _JUDGE_MIN_STEPS)
        examples = tf.data.Dataset.from_tensor_slices((cache.read_images(indices), targets))
        batches = examples.shuffle(len(indices), seed).repeat().batch(_JUDGE_BATCH_SIZE).take(steps)
        model = build_judge(cache.shape, len(classes))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(build_adam(_JUDGE_LEARNING_RATE, steps), loss)
        model.fit(batches, shuffle=False, verbose=0)
        with write_atomically(path) as temporary_path:
            keras.Model(model.input, model.output, name=model.name).save(temporary_path)
    return keras.saving.load_model(path)
