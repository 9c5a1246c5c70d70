"""Trains one network with several losses, scores each on held-out images, and reports."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tqdm import tqdm

from keras_wiener.batching import split_batches
from keras_wiener_applications.data.cache import ImageCache
from keras_wiener_applications.data.pipeline import BatchFunction, Pipeline
from keras_wiener_applications.data.splits import Splits
from keras_wiener_applications.evaluation import plots
from keras_wiener_applications.evaluation.examples import (
    scale_for_display,
    select_examples,
)
from keras_wiener_applications.evaluation.scores import Scorer
from keras_wiener_applications.runs import directory
from keras_wiener_applications.runs.publishing import publish_run
from keras_wiener_applications.settings import LossComparisonSettings
from keras_wiener_applications.training import cluster
from keras_wiener_applications.training.losses import LossSpec, parse_loss
from keras_wiener_applications.training.shared_run import open_shared_run
from keras_wiener_applications.training.trainer import Trainer

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RestorationTask:
    """What distinguishes one comparison of losses from another.

    Attributes:
        name: The command.
        title: The report's heading.
        build_network: Returns the untrained network.
        restore: Applies a trained network to clean images, degradation included.
        training_cache: The images in the network's own scaling.
        degrade: Turns clean images into the network's input; None where they are the input.
        baselines: Methods that need no training, by title.
        scaling_rule: Stored with the run where the network does not use the data set's scaling.
    """

    name: str
    title: str
    build_network: Callable[[], keras.Model]
    restore: Callable[[keras.Model, np.ndarray], Any]
    training_cache: ImageCache
    degrade: BatchFunction | None = None
    baselines: Mapping[str, BatchFunction] = dataclasses.field(default_factory=dict)
    scaling_rule: str | None = None


def compare_losses(
    task: RestorationTask,
    cache: ImageCache,
    splits: Splits,
    settings: LossComparisonSettings,
    output_directory: Path,
    overwrite: bool,
) -> None:
    """Run or resume the comparison, with the images of `cache` as references."""
    specs = [parse_loss(text, settings.learning_rate, cache.shape) for text in settings.losses]
    indices = splits.get_evaluation_indices(settings.score_on)
    scorer = Scorer(len(indices), settings if cluster.is_chief() else None)
    scorer.validate_image_shape(cache.shape)
    plan = {"experiment": task.name, **dataclasses.asdict(settings), "data": cache.fingerprint}
    model_files = [f"{spec.name}.keras" for spec in specs]
    with open_shared_run(output_directory, plan, overwrite, model_files) as run:
        pipeline = Pipeline(
            task.training_cache,
            task.degrade or np.asarray,
            settings.batch_size,
            settings.target_noise,
        )
        trainer = Trainer(task.build_network, pipeline, splits, settings, run)
        runs_by_loss = {spec: _train_seeds(trainer, spec, settings) for spec in specs}
        if not cluster.is_chief():
            return
        batches = split_batches(indices, settings.batch_size)
        evaluator = _Evaluator(task, cache, batches, scorer, run)
        results = {title.lower(): evaluator.evaluate_baseline(title) for title in task.baselines}
        for spec, runs in runs_by_loss.items():
            results[spec.name] = evaluator.evaluate_networks(spec.title, runs)
        metrics = {
            "settings": {**dataclasses.asdict(settings), "steps": trainer.steps},
            "data": {"shape": cache.shape, **splits.get_sizes()},
            "intensity": cache.intensity.get_config(task.scaling_rule),
            "notes": [cache.intensity.describe_range(), splits.description, *scorer.get_notes()],
            "results": results,
        }
        examples = scale_for_display(cache, evaluator.examples)
        gallery = plots.plot_gallery(examples, zoom=task.degrade is not None)
        figures = {"Held-out images": gallery}
        if len(splits.validation):
            figures["Validation error during training"] = plots.plot_learning_curves(results)
        summary = (
            f"Scored on {len(indices)} {settings.score_on} images, after {trainer.steps} steps on "
            f"{len(splits.train)} training images. "
        ) + (
            f"Scores are means over {settings.repeats} seeds."
            if settings.repeats > 1
            else "Each loss was trained once; use --repeats before trusting a small difference."
        )
        publish_run(run, task.name, task.title, summary, metrics, figures)


def _train_seeds(
    trainer: Trainer, spec: LossSpec, settings: LossComparisonSettings
) -> list[dict[str, Any]]:
    runs = []
    for seed in range(settings.seed, settings.seed + settings.repeats):
        name = spec.name if seed == settings.seed else f"{spec.name}-seed{seed}"
        _logger.info("Training with %s, seed %d", spec.title, seed)
        history = trainer.train(spec, seed, name)
        runs.append({"seed": seed, "model": f"{name}.keras", "history": history})
    return runs


class _Evaluator:
    """Scores each method on the same images, and keeps a few results as `examples`."""

    def __init__(
        self,
        task: RestorationTask,
        cache: ImageCache,
        batches: list[np.ndarray],
        scorer: Scorer,
        run: directory.RunDirectory,
    ) -> None:
        self._task, self._cache, self._batches = task, cache, batches
        self._scorer, self._run = scorer, run
        indices = select_examples(cache, np.concatenate(batches), 3 if task.degrade else 8)
        self._originals = cache.read_images(indices)
        self.examples = {"Original": self._originals}
        if task.degrade:
            self.examples["Input"] = task.degrade(self._originals)

    def evaluate_baseline(self, title: str) -> dict[str, Any]:
        scores = self._score_method(title, title, self._task.baselines[title])
        return _summarize_runs(title, [{"scores": scores}])

    def evaluate_networks(self, title: str, runs: list[dict[str, Any]]) -> dict[str, Any]:
        for run in runs:
            network = keras.saving.load_model(self._run.results / run["model"])
            restore = functools.partial(self._task.restore, network)
            run["scores"] = self._score_method(run["model"].removesuffix(".keras"), title, restore)
        return _summarize_runs(title, runs)

    def _score_method(self, name: str, title: str, restore: BatchFunction) -> Any:
        def compute_scores() -> dict[str, float]:
            for indices in tqdm(self._batches, "Scoring", leave=False, disable=None):
                restored = np.asarray(restore(self._cache.read_images(indices)))
                self._scorer.score_cached_images(self._cache, indices, restored)
            return self._scorer.compute_set_scores()

        self.examples.setdefault(title, np.asarray(restore(self._originals)))
        return self._run.load_or_compute(f"{name}.scores", compute_scores)


def _summarize_runs(title: str, runs: list[dict[str, Any]]) -> dict[str, Any]:
    means = {key: float(np.mean([run["scores"][key] for run in runs])) for key in runs[0]["scores"]}
    return {"title": title, "scores": means, "runs": runs}
