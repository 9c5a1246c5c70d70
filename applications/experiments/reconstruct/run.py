"""Simulates measurements of held-out images, reconstructs them by each method, and reports."""

import dataclasses
import functools
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from keras_wiener.batching import compute_batch_size, split_batches
from keras_wiener_applications.data.cache import ImageCache
from keras_wiener_applications.data.splits import Splits
from keras_wiener_applications.errors import UserError, wrap_value_errors
from keras_wiener_applications.evaluation import plots
from keras_wiener_applications.evaluation.examples import (
    scale_for_display,
    select_evenly_spaced,
    select_examples,
)
from keras_wiener_applications.evaluation.scores import Scorer, convert_to_score_units
from keras_wiener_applications.experiments.reconstruct import methods, simulation, training
from keras_wiener_applications.experiments.reconstruct.method_specs import (
    CRITIC_FILE,
    CRITIC_METHOD,
    METHOD_SPECS,
    MethodSpec,
)
from keras_wiener_applications.experiments.reconstruct.settings import ReconstructSettings
from keras_wiener_applications.runs import directory
from keras_wiener_applications.runs.publishing import publish_run
from keras_wiener_applications.training import cluster
from keras_wiener_applications.training.shared_run import open_shared_run

_PROBLEM_TITLES = {
    "ct": "CT reconstruction",
    "mri": "MRI reconstruction",
    "sequence": "MRI of a moving object",
    "denoise": "Denoising",
    "deblur": "Deblurring",
    "inpaint": "Inpainting",
}
_MAX_BATCH_ELEMENTS = 2**19
_EXAMPLE_COUNT = 2
_log = logging.getLogger(__name__)

type Method = Callable[[tf.Tensor], tf.Tensor]


def compare_methods(
    cache: ImageCache, splits: Splits, settings: ReconstructSettings, out: Path, overwrite: bool
) -> None:
    """Run or resume the comparison, and write its outputs to `out`."""
    specs = [METHOD_SPECS[name] for name in settings.methods or ()]
    held_out = splits.get_evaluation_indices(settings.score_on)
    _validate_settings(settings, specs, splits)
    frame_shape = (simulation.FRAME_COUNT,) if settings.problem == "sequence" else ()
    with wrap_value_errors():
        operator = simulation.build_operator(settings, frame_shape + cache.shape[:2])
    simulator = simulation.MeasurementSimulator(operator, settings)
    critic = methods.load_critic(settings.critic_path) if settings.critic_path else None
    trains_critic = CRITIC_METHOD in specs and critic is None
    plan = {"experiment": "reconstruct", **dataclasses.asdict(settings), "data": cache.fingerprint}
    output_names = [directory.OPERATOR, *(f"{s.name}.keras" for s in specs if s.is_learned)]
    if settings.critic_path:
        output_names.append(CRITIC_FILE)
    with open_shared_run(out, plan, overwrite, output_names) as run, wrap_value_errors():
        histories = {
            spec.name: training.train_unet(spec, simulator, cache, splits, run)
            for spec in specs
            if spec.kind == "unet"
        }
        if trains_critic:
            training.train_critic(simulator, cache, splits, run)
        if not cluster.is_chief():
            return
        if trains_critic:
            critic = methods.load_critic(run.results / CRITIC_FILE)
            critic.noise_factor = 1.0  # A resumed run may have saved the tuned factor already.
        comparison = _Comparison(simulator, cache, splits, held_out, run, critic)
        results = {spec.name: comparison.evaluate_method(spec) for spec in specs}
        if critic and CRITIC_METHOD in specs:
            critic.noise_factor *= results[CRITIC_METHOD.name]["weight_factor"]
        methods.save_export_files(run, operator, critic)
        metrics = {
            "settings": dataclasses.asdict(settings),
            "data": {"shape": cache.shape, **splits.get_sizes()},
            "intensity": cache.intensity.get_config(),
            "notes": [
                cache.intensity.describe_range(),
                splits.description,
                *comparison.get_notes(),
            ],
            "results": results,
        }
        examples = scale_for_display(cache, comparison.example_images)
        figures = {"Held-out images": plots.plot_gallery(examples, zoom=True)}
        if settings.problem in ("ct", "mri", "sequence"):
            figures["Measurements"] = plots.plot_measurements(
                comparison.example_measurements.numpy()
            )
        if histories and len(splits.validation):
            curves = {
                name: {"title": results[name]["title"], "runs": [{"history": history}]}
                for name, history in histories.items()
            }
            figures["Validation error during training"] = plots.plot_learning_curves(curves)
        summary = (
            f"Scored on {len(held_out)} {settings.score_on} images, from simulated measurements "
            f"with noise of {settings.noise:g}, where the images span 1."
        )
        publish_run(
            run, "reconstruct", _PROBLEM_TITLES[settings.problem], summary, metrics, figures
        )


def _validate_settings(
    settings: ReconstructSettings, specs: list[MethodSpec], splits: Splits
) -> None:
    for spec in specs:
        if spec.is_learned and settings.problem == "sequence":
            raise UserError(f"--methods {spec.name} works on images, not on --problem sequence")
        if spec.uses_critic and settings.problem == "mri" and not settings.nonnegative:
            raise UserError("the critic needs real-valued images; leave out --no-nonnegative")
        if spec.uses_critic and settings.corrupted == "unpaired" and len(splits.train) < 2:
            raise UserError("an unpaired critic needs two training images")
    has_distortion = settings.misalign or settings.unknown_blur
    has_wiener_term = any(spec.data_term == "wiener" for spec in specs)
    if settings.problem not in ("ct", "denoise", "deblur") and (has_distortion or has_wiener_term):
        raise UserError("--misalign, --unknown-blur and tv_wiener need ct, denoise or deblur")


class _Comparison:
    """Tunes and scores each method, and keeps a few of its images for the figure."""

    def __init__(
        self,
        simulator: simulation.MeasurementSimulator,
        cache: ImageCache,
        splits: Splits,
        held_out: np.ndarray,
        run: directory.RunDirectory,
        critic: Any,
    ) -> None:
        self._simulator, self._settings, self._cache = simulator, simulator.settings, cache
        self._held_out, self._run, self._critic = held_out, run, critic
        self._is_sequence = self._settings.problem == "sequence"
        tuning_count = max(self._settings.tuning_images // (4 if self._is_sequence else 1), 1)
        self._tuning_indices = select_evenly_spaced(splits.validation, tuning_count)
        self._tunes_weights = self._settings.weight is None and len(self._tuning_indices) > 0
        clean = self._read_images(select_examples(cache, held_out, _EXAMPLE_COUNT))
        self.example_measurements = simulator.simulate_measurements(clean)
        self.example_images = {"Original": simulation.convert_for_display(clean)}

    def evaluate_method(self, spec: MethodSpec) -> dict[str, Any]:
        title = spec.get_title(self._settings.problem)
        _log.info("Reconstructing: %s", title)
        method = self._build_method(spec)
        examples = method(self.example_measurements)
        self.example_images[title] = simulation.convert_for_display(examples)
        scores = self._run.load_or_compute(
            f"{spec.name}.scores", lambda: self._compute_scores(method, self._held_out)
        )
        result = {"title": title, "scores": scores}
        if isinstance(method, methods.Variational):
            result |= {"weight_factor": method.factor}
        return result

    def get_notes(self) -> list[str]:
        if not self._tunes_weights:
            return []
        return [
            f"Each regularizer's weight is tuned for PSNR on {len(self._tuning_indices)} "
            "validation images. The solvers use their default tolerance."
        ]

    def _build_method(self, spec: MethodSpec) -> Method:
        if spec.kind == "direct":
            return self._simulator.estimate_directly
        if spec.kind == "unet":
            model = keras.saving.load_model(self._run.results / f"{spec.name}.keras")
            return lambda measurements: model(self._simulator.estimate_directly(measurements))
        build_variational = functools.partial(
            methods.Variational, spec.name, self._simulator.operator, self._settings, self._critic
        )
        if not self._tunes_weights:
            return build_variational()

        def compute_psnr(factor: float) -> float:
            return self._compute_scores(build_variational(factor), self._tuning_indices)["psnr"]

        factor = self._run.load_or_compute(
            f"{spec.name}.factor", lambda: methods.tune_weight_factor(compute_psnr)
        )
        return build_variational(factor)

    def _read_images(self, indices: np.ndarray) -> np.ndarray:
        images = self._cache.read_images(indices)
        return simulation.simulate_motion(images) if self._is_sequence else images

    def _compute_scores(self, method: Method, indices: np.ndarray) -> dict[str, float]:
        frame_count = simulation.FRAME_COUNT if self._is_sequence else 1
        batch_size = compute_batch_size((frame_count, *self._cache.shape), _MAX_BATCH_ELEMENTS)
        seconds, scorer = 0.0, Scorer(len(indices))
        for batch in tqdm(split_batches(indices, batch_size), leave=False, disable=None):
            clean = self._read_images(batch)
            measurements = self._simulator.simulate_measurements(clean)
            start_time = time.perf_counter()
            reconstructed = np.asarray(simulation.convert_to_real(method(measurements)))
            seconds += time.perf_counter() - start_time
            if self._is_sequence:  # Each frame counts as an image.
                frames = (x.reshape(-1, *self._cache.shape) for x in (clean, reconstructed))
                names = [f"{index}#{frame}" for index in batch for frame in range(frame_count)]
                scorer.score_batch(*convert_to_score_units(self._cache, *frames), volumes=names)
            else:
                scorer.score_cached_images(self._cache, batch, reconstructed)
        return scorer.compute_set_scores() | {"image_ms": 1e3 * seconds / len(indices)}
