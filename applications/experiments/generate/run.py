"""Draws samples by each method from the same references, and scores and reports them."""

import dataclasses
import functools
import logging
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_wiener.atomic_write import write_atomically
from keras_wiener.batching import split_batches
from keras_wiener.diffusion import DivergenceError
from keras_wiener_applications.data.cache import ImageCache
from keras_wiener_applications.data.splits import Splits
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.evaluation import plots
from keras_wiener_applications.experiments.generate import figures, networks, samplers
from keras_wiener_applications.experiments.generate.scores import Judge, SampleScorer
from keras_wiener_applications.experiments.generate.settings import GenerateSettings
from keras_wiener_applications.runs import directory
from keras_wiener_applications.runs.publishing import publish_run
from keras_wiener_applications.training import cluster
from keras_wiener_applications.training.shared_run import open_shared_run

_TITLES = {
    "real": "Real, held out",
    "gaussian": "Gaussian",
    "mixture": "Mixture of 10 Gaussians",
    "kde": "Kernel density",
    "equation10": "Equation 10",
    "euclidean": "Diffusion without the filter",
    "wiener": "Wiener diffusion",
}
_MIN_REFERENCES = 10
_MIN_HELD_OUT = 4
_MAX_HELD_OUT = 10_000
_MAX_CLASSES = 10
_OVERVIEW_SAMPLE_COUNT = 24
_GALLERY_SAMPLE_COUNT = 10
_FRAME_COUNT = 8
_NOTE = (
    "Novelty is the median distance to the nearest reference, and variety that to the nearest "
    "other sample, each relative to the value for real held-out images. The kernel density's "
    "bandwidth is set to match the novelty of Wiener diffusion."
)
_log = logging.getLogger(__name__)


def compare_samplers(
    cache: ImageCache,
    splits: Splits,
    settings: GenerateSettings,
    output_directory: Path,
    overwrite: bool,
) -> None:
    """Run or resume the comparison, and write its results to `output_directory`."""
    labels, rng = np.array(cache.labels), np.random.default_rng(settings.seed)
    reference_indices, held_out_indices = (
        rng.permutation(x) for x in (splits.train, splits.get_evaluation_indices(settings.score_on))
    )
    if settings.label is not None:
        if settings.label not in cache.labels:
            raise UserError(f"no image has the label {settings.label!r}")
        reference_indices, held_out_indices = (
            x[labels[x] == settings.label] for x in (reference_indices, held_out_indices)
        )
    if len(reference_indices) < _MIN_REFERENCES or len(held_out_indices) < _MIN_HELD_OUT:
        raise UserError(
            f"{len(reference_indices)} references and {len(held_out_indices)} held-out images "
            f"are too few; {_MIN_REFERENCES} and {_MIN_HELD_OUT} are needed"
        )
    run_config = {
        "experiment": "generate",
        **dataclasses.asdict(settings),
        "data": cache.fingerprint,
    }
    array_names = ["references.npy", *(f"samples-{name}.npy" for name in settings.methods or ())]
    with open_shared_run(output_directory, run_config, overwrite, array_names) as run:
        if settings.space == "codes":
            networks.train_autoencoder(cache, splits, settings, run)
        if not cluster.is_chief():
            return
        reference_indices = reference_indices[: settings.references]
        experiment = _Experiment(
            cache, splits, settings, run, reference_indices, held_out_indices[:_MAX_HELD_OUT]
        )
        results = {
            name: experiment.score_method(name) for name in ("real", *(settings.methods or ()))
        }
        metrics: dict[str, Any] = {
            "settings": dataclasses.asdict(settings),
            "data": {"shape": cache.shape, "references": experiment.references.shape},
            "intensity": cache.intensity.get_config(),
            "notes": [_NOTE, splits.description],
            "results": results,
        }
        png_figures = experiment.plot_figures(list(results))
        summary = (
            f"{settings.samples} samples per method, from {len(reference_indices)} references."
        )
        if experiment.judge:
            metrics["judge_accuracy"] = accuracy = experiment.judge_accuracy
            summary += f" The judge's {settings.score_on} accuracy is {accuracy:.1%}."
            if "wiener" in results and settings.label is None:
                gallery, class_accuracies = experiment.evaluate_conditioning()
                png_figures["Conditioned on each class"] = gallery
                metrics["conditioned_accuracy"] = class_accuracies
                mean_accuracy = np.mean(list(class_accuracies.values()))
                summary += f" {mean_accuracy:.1%} of class-conditioned samples match their class."
        publish_run(
            run, "generate", "Generation by Wiener diffusion", summary, metrics, png_figures
        )


class _Experiment:
    def __init__(
        self,
        cache: ImageCache,
        splits: Splits,
        settings: GenerateSettings,
        run: directory.RunDirectory,
        reference_indices: np.ndarray,
        held_out_indices: np.ndarray,
    ) -> None:
        self._settings, self._run, self._labels = (
            settings,
            run,
            np.array(cache.labels)[reference_indices],
        )
        encode, self._decode = networks.load_codec(settings, run)
        # The two sets are disjoint, because a set's Fréchet distance to itself is 0.
        baseline_indices, frechet_indices = np.split(
            held_out_indices, [min(settings.samples, len(held_out_indices) // 2)]
        )
        self.references, self._real = (
            np.concatenate(
                [encode(cache.read_images(batch)) for batch in split_batches(indices, 1024)]
            )
            for indices in (reference_indices, baseline_indices)
        )
        self._save_array("references", self.references)
        self.judge = None
        self._classes = sorted({str(label) for label in cache.labels})
        if None not in cache.labels and len(self._classes) > 1:
            model = networks.train_judge(cache, splits.train, self._classes, settings.seed, run)
            features = networks.make_batch_function(
                keras.Model(model.input, model.get_layer("features").output)
            )
            self.judge = Judge(
                networks.make_batch_function(model),
                features,
                features(cache.read_images(frechet_indices)),
            )
            predicted_labels = np.array(self._classes)[
                self.judge.predict_classes(cache.read_images(held_out_indices))
            ]
            self.judge_accuracy = float(
                np.mean(predicted_labels == np.array(cache.labels)[held_out_indices])
            )
        decode = self._decode if settings.space == "codes" else None
        self._scorer = SampleScorer(self.references, self._real, decode, self.judge)
        self._get_diffusion = functools.cache(
            lambda name: samplers.ConfiguredDiffusion.from_method(name, self.references, settings)
        )

    def score_method(self, name: str) -> dict[str, Any]:
        scores = self._run.load_or_compute(
            name, lambda: self._scorer(self._load_or_draw_samples(name))
        )
        return {"title": _TITLES[name], "scores": scores, "is_yardstick": name == "real"}

    def plot_figures(self, names: list[str]) -> dict[str, bytes]:
        images_by_method = {
            name: self._decode(self._load_or_draw_samples(name)[:_OVERVIEW_SAMPLE_COUNT])
            for name in names
        }
        png_figures = {}
        for name in (name for name in ("wiener", "equation10") if name in names):
            diffusion = self._get_diffusion(name)
            states = diffusion.trajectory(3, _FRAME_COUNT)
            nearest = self.references[
                self._scorer.image_novelty.find_nearest(images_by_method[name])
            ]
            png_figures[_TITLES[name]] = figures.plot_overview(
                images_by_method[name],
                self._decode(nearest),
                np.stack([self._decode(frame) for frame in states], axis=1),
                np.asarray(diffusion.sampler.closest(states[:, 0])[1]),
            )
        rows = {
            _TITLES[name]: images[:_GALLERY_SAMPLE_COUNT]
            for name, images in images_by_method.items()
        }
        column_count = min(map(len, rows.values()))
        png_figures["Every method"] = plots.plot_gallery(
            {title: images[:column_count] for title, images in rows.items()}, zoom=False
        )
        return png_figures

    def evaluate_conditioning(self) -> tuple[bytes, dict[str, float]]:
        """Return a gallery with one row per class, and the judge's accuracy on each class."""
        assert self.judge is not None
        classes = sorted(set(self._labels))[:_MAX_CLASSES]
        rows, class_accuracies = {}, {}
        for index, name in enumerate(map(str, classes)):
            count = max(self._settings.samples // len(classes), _GALLERY_SAMPLE_COUNT)
            samples = self._get_diffusion("wiener").sample(
                count, weights=self._labels == name, seed_offset=1 + index
            )
            images = self._decode(samples)
            class_accuracies[name] = float(
                np.mean(self.judge.predict_classes(images) == self._classes.index(name))
            )
            rows[name] = images[:_GALLERY_SAMPLE_COUNT]
        return plots.plot_gallery(rows, zoom=False), class_accuracies

    def _load_or_draw_samples(self, name: str) -> np.ndarray:
        if name == "real":
            return self._real
        path = self._run.results / f"samples-{name}.npy"
        if not path.exists():
            _log.info("Sampling: %s", _TITLES[name])
            self._save_array(path.stem, self._draw_samples(name))
        return np.asarray(np.load(path, allow_pickle=False))

    def _draw_samples(self, name: str) -> np.ndarray:
        arguments = self.references, self._settings.samples, self._settings.seed
        if name in ("gaussian", "mixture"):
            return samplers.sample_gaussian_mixture(
                *arguments, components=1 if name == "gaussian" else 10
            )
        if name == "kde":
            novelty = self._scorer.code_novelty
            return samplers.sample_kernel_density(
                *arguments, novelty, novelty(self._load_or_draw_samples("wiener"))
            )
        try:
            return self._get_diffusion(name).sample(self._settings.samples)
        except DivergenceError as error:
            raise UserError(
                f"{name} diverged on this data; choose another --equation10, or leave it out of "
                "--methods"
            ) from error

    def _save_array(self, name: str, array: np.ndarray) -> None:
        path = self._run.results / f"{name}.npy"
        with write_atomically(path) as temporary_path:
            np.save(temporary_path, array)
