"""Trains one model with checkpoints, so that a resumed run gives the same weights."""

import dataclasses
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from keras_wiener.atomic_write import write_atomically
from keras_wiener_applications.data.splits import Splits
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.runs.directory import RunDirectory, write_json
from keras_wiener_applications.settings import TrainingSettings
from keras_wiener_applications.training import cluster
from keras_wiener_applications.training.distributed_model import DistributedModel
from keras_wiener_applications.training.losses import LossSpec

CHECKPOINT_SECONDS = 15.0
_WARMUP_STEPS = 50
# Validation and checkpoints follow each round: one epoch, or this many steps if that is more.
_MIN_ROUND_STEPS = 100

type History = list[dict[str, float]]


class DatasetFactory(Protocol):
    """Makes datasets of (inputs, targets) batches from image indices."""

    def make_training_dataset(
        self, indices: np.ndarray, steps: range, seed: int, augment: bool
    ) -> tf.data.Dataset: ...

    def make_validation_dataset(self, indices: np.ndarray) -> tf.data.Dataset: ...


def build_adam(peak_rate: float, steps: int, schedule: str = "cosine") -> keras.optimizers.Adam:
    """Return Adam with a "constant" learning rate, or with warm-up and "cosine" decay."""
    learning_rate: Any = peak_rate
    if schedule == "cosine":
        warmup_steps = min(_WARMUP_STEPS, steps // 4)
        learning_rate = keras.optimizers.schedules.CosineDecay(
            peak_rate / (warmup_steps + 1),
            steps - warmup_steps,
            warmup_target=peak_rate,
            warmup_steps=warmup_steps,
        )
    # Losses differ in scale by orders of magnitude; a small epsilon keeps Adam scale-invariant.
    return keras.optimizers.Adam(learning_rate, epsilon=1e-10)


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Trains with any loss from the same network, initial weights, batches and step count."""

    build_model: Callable[[], keras.Model]
    pipeline: DatasetFactory
    splits: Splits
    settings: TrainingSettings
    run: RunDirectory

    @property
    def _steps_per_epoch(self) -> int:
        return max(len(self.splits.train) // self.settings.batch_size, 1)

    @property
    def steps(self) -> int:
        """The total number of training steps."""
        epochs = self.settings.epochs
        return epochs * self._steps_per_epoch if epochs else self.settings.steps

    def train(self, loss_spec: LossSpec, seed: int, name: str) -> History:
        """Train or resume the model `name`; the chief saves it as the result `name.keras`.

        Returns:
            The step and the losses after each round. Only the chief's has validation scores.
        """
        history_path = self.run.work / f"{name}.history.json"
        if not cluster.broadcast_from_chief([history_path.exists()])[0]:
            self.run.validate_output_names([f"{name}.keras"])
            write_json(history_path, self._train_model(loss_spec, seed, name))
        return json.loads(history_path.read_text()) if history_path.exists() else []

    def _train_model(self, loss_spec: LossSpec, seed: int, name: str) -> History:
        def build_compiled_model() -> keras.Model:
            keras.utils.set_random_seed(seed)
            model = self.build_model()
            optimizer = build_adam(loss_spec.learning_rate, self.steps, self.settings.schedule)
            model.compile(optimizer, loss_spec.loss)
            optimizer.build(model.trainable_variables)
            return model

        model = DistributedModel(build_compiled_model)
        rounds_path = self.run.work / f"{name}.rounds.json"
        history: History = json.loads(rounds_path.read_text()) if rounds_path.exists() else []
        step = int(cluster.broadcast_from_chief([history[-1]["step"] if history else 0])[0])
        if history:
            model.get_local_model().load_weights(self._get_checkpoint_path(name, step))
        model.broadcast_state()
        saved_step, saved_time = step, time.monotonic()
        with tqdm(desc=loss_spec.title, total=self.steps, initial=step, disable=None) as progress:
            while step < self.steps:
                end_step = min(step + max(self._steps_per_epoch, _MIN_ROUND_STEPS), self.steps)
                history.append(self._train_round(model, range(step, end_step), seed, progress))
                is_finite = all(map(math.isfinite, history[-1].values()))
                if not cluster.broadcast_from_chief([is_finite])[0]:
                    raise UserError(
                        f"training with {loss_spec.title} diverged; lower --learning-rate"
                    )
                step = end_step
                is_checkpoint_due = time.monotonic() - saved_time >= CHECKPOINT_SECONDS
                if is_checkpoint_due and step < self.steps and cluster.is_chief():
                    with write_atomically(self._get_checkpoint_path(name, step)) as temporary_path:
                        model.get_local_model().save_weights(temporary_path)
                    write_json(rounds_path, history)
                    self._get_checkpoint_path(name, saved_step).unlink(missing_ok=True)
                    saved_step, saved_time = step, time.monotonic()
        if cluster.is_chief():
            # Without the optimizer and loss, the file is a third of the size and loads on its own.
            uncompiled_model = self.build_model()
            uncompiled_model.set_weights(model.get_local_model().get_weights())
            with write_atomically(self.run.results / f"{name}.keras") as temporary_path:
                uncompiled_model.save(temporary_path)
        return history

    def _get_checkpoint_path(self, name: str, step: int) -> Path:
        return self.run.work / f"{name}.{step}.weights.h5"

    def _train_round(
        self, model: DistributedModel, steps: range, seed: int, progress: tqdm
    ) -> dict[str, float]:
        batches = self.pipeline.make_training_dataset(
            self.splits.train, steps, seed, self.settings.augment
        )
        record = {"step": steps.stop, "loss": model.train_batches(batches, progress.update)}
        if len(self.splits.validation) and cluster.is_chief():
            validation = self.pipeline.make_validation_dataset(self.splits.validation)
            record["validation_loss"], record["validation_mse"] = model.evaluate_batches(validation)
        progress.set_postfix({key: value for key, value in record.items() if key.endswith("loss")})
        return record
