"""Reconstructs a user's measurements, which have no ground truth to score against."""

import dataclasses
import functools
import hashlib
import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np

from keras_wiener_applications import startup
from keras_wiener_applications.data.measurements import read_measurements
from keras_wiener_applications.errors import UserError, wrap_value_errors
from keras_wiener_applications.experiments.reconstruct.method_specs import (
    CRITIC_FILE,
    CRITIC_METHOD,
    METHOD_SPECS,
    MethodSpec,
)
from keras_wiener_applications.experiments.reconstruct.settings import ReconstructSettings
from keras_wiener_applications.runs import directory

_EXAMPLE_COUNT = 2
_MIN_INTEGER_NOISE = 0.25  # Rounding to integers alone adds noise of 0.29.
_MISFIT_NOTE = "The misfit is the root mean square of Ax - y. It should be near the noise level."
_log = logging.getLogger(__name__)


def reconstruct_measurements(settings: ReconstructSettings, out: Path, overwrite: bool) -> None:
    """Write each method's images to `out` as `METHOD.npy`, in the units of the measurements."""
    critic_path = settings.critic_path
    names = settings.methods or ("direct", "tv", *([CRITIC_METHOD.name] if critic_path else []))
    specs = [METHOD_SPECS[name] for name in names]
    _validate_settings(settings, specs)
    directory.validate_output_directory(out, overwrite)
    source_names, array, white_level = read_measurements(
        str(settings.measurements), settings.problem
    )
    if white_level and white_level > 1 and 0 < (settings.noise or 0) < _MIN_INTEGER_NOISE:
        raise UserError(
            f"--noise {settings.noise:g} is less than the rounding of {settings.measurements}, "
            f"whose white is {white_level:g}; give it in those units"
        )
    nonnegative = settings.problem == "ct" if settings.nonnegative is None else settings.nonnegative
    settings = dataclasses.replace(settings, methods=names, nonnegative=nonnegative)
    startup.load_tensorflow()
    from keras_wiener_applications.evaluation import plots
    from keras_wiener_applications.experiments.reconstruct import methods, simulation
    from keras_wiener_applications.runs.publishing import publish_run

    with wrap_value_errors():
        operator = _build_operator(settings, array)
        measurements = operator.read_measurements(array)
    critic = methods.load_critic(critic_path) if critic_path else None
    if critic is not None and white_level and critic.input_moments[1] < 1:
        # A run trains its critic on [0, 1]. This makes it the same function of the files' units.
        critic.input_moments.assign(white_level * critic.input_moments)
    fingerprint = hashlib.sha256(array.tobytes()).hexdigest()
    plan = {"experiment": "reconstruct", **dataclasses.asdict(settings), "data": fingerprint}
    output_names = [directory.OPERATOR, *(f"{name}.npy" for name in names)]
    if critic_path:
        output_names.append(CRITIC_FILE)
    with directory.open_run(out, plan, overwrite, output_names) as run, wrap_value_errors():
        methods.save_export_files(run, operator, critic)
        results, examples, notes = {}, {}, [_MISFIT_NOTE]
        for spec in specs:
            title, path = spec.get_title(settings.problem), run.results / f"{spec.name}.npy"
            solve = functools.partial(
                _write_reconstruction, path, spec, operator, measurements, settings, critic
            )
            if not run.load_or_compute(f"{spec.name}.converged", solve):
                notes.append(
                    f"{title} did not converge: it stopped at its iteration limit, so "
                    f"{path.name} may be far from the minimizer."
                )
            images = np.load(path, allow_pickle=False)
            misfit = np.sqrt(np.mean(np.abs(operator(images) - measurements) ** 2))
            results[spec.name] = {"title": title, "scores": {"misfit": float(misfit)}}
            examples[title] = simulation.convert_for_display(images[:_EXAMPLE_COUNT])
        low, high = settings.window or np.percentile([*examples.values()][-1], (0.1, 99.9))
        scaled = {title: (images - low) / (high - low or 1) for title, images in examples.items()}
        metrics: dict[str, Any] = {
            "settings": dataclasses.asdict(settings),
            "data": {"shape": images.shape[1:], "names": source_names},
            "notes": notes,
            "results": results,
        }
        summary = f"Reconstructed {len(images)} from {settings.measurements}, into METHOD.npy."
        figures = {"Reconstructions": plots.plot_gallery(scaled, zoom=True)}
        publish_run(run, "reconstruct", "Reconstruction", summary, metrics, figures)


def _write_reconstruction(
    path: Path,
    spec: MethodSpec,
    operator: Any,
    measurements: Any,
    settings: ReconstructSettings,
    critic: Any,
) -> bool:
    """Save one method's images to `path`, and return whether its solver converged."""
    from keras_wiener.atomic_write import write_atomically
    from keras_wiener_applications.experiments.reconstruct import methods, simulation

    _log.info("Reconstructing: %s", spec.get_title(settings.problem))
    if spec.kind == "direct":
        images, converged = simulation.compute_direct_estimate(operator, measurements), True
    else:
        method = methods.Variational(spec.name, operator, settings, critic)
        images, converged = method.solve_with_status(measurements, sys.stderr.isatty())
    with write_atomically(path) as temporary_path:
        np.save(temporary_path, images)
    return converged


def _validate_settings(settings: ReconstructSettings, specs: list[MethodSpec]) -> None:
    if settings.data is not None:
        raise UserError("give --data to simulate measurements, or --measurements, not both")
    for spec in specs:
        if spec.kind == "unet":
            raise UserError(f"--methods {spec.name} needs --data to train on")
        if spec.uses_critic and not settings.critic_path:
            raise UserError(
                f"{spec.name} needs --critic RUN_DIR/{CRITIC_FILE}, trained with --data"
            )
        if spec.kind == "variational" and not settings.noise and settings.weight is None:
            raise UserError("--measurements need --noise above 0, in their own units, or --weight")
    if settings.problem == "ct" and not settings.size:
        raise UserError("--measurements of ct need --size, the image's side in detector widths")
    if settings.problem == "inpaint" and not settings.mask:
        raise UserError("--measurements of inpaint need --mask")


def _build_operator(settings: ReconstructSettings, measurements: np.ndarray) -> Any:
    from keras_wiener import inverse
    from keras_wiener_applications.experiments.reconstruct import simulation

    if settings.problem == "ct":
        shape, (row_count, detector_count) = (settings.size or 0,) * 2, measurements.shape[1:3]
        angles = simulation.parse_angles(settings)
        angle_count = angles if isinstance(angles, int) else len(angles)
        if row_count != angle_count:
            raise UserError(
                f"{settings.measurements} has {row_count} rows of {detector_count} detectors, "
                f"but --angles gives {angle_count}; a sinogram needs a row per angle"
            )
        return inverse.Radon(shape, angles, detector_count, detector_center=settings.center)
    if settings.problem in ("mri", "sequence") and not settings.mask:
        masks = (measurements != 0).any(axis=-1)
        if (masks != masks[0]).any():
            raise UserError(
                "the scans have different sampling patterns; give --mask, or one scan at a time"
            )
        return inverse.SubsampledFourier(masks[0])
    return simulation.build_operator(settings, measurements.shape[1:-1])
