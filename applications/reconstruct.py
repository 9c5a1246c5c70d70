"""Recover images from CT, MRI, noisy, blurred or partial measurements, and compare the methods."""

import argparse
import dataclasses
import sys

from keras_wiener_applications.command_line import run_script
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.experiments.reconstruct.settings import (
    METHODS,
    PRESETS,
    PROBLEM_DEFAULTS,
    ReconstructSettings,
)
from keras_wiener_applications.settings import add_experiment_arguments, resolve_settings

_DEFAULT_ANGLE_COUNT = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiment_arguments(parser, PRESETS, "runs/reconstruct")
    parser.epilog = "--steps, --epochs, --batch-size and --learning-rate apply to the U-nets."


def run_command(args: argparse.Namespace) -> None:
    settings = resolve_settings(args, PRESETS[args.preset])
    if settings.window and settings.window[0] >= settings.window[1]:
        raise UserError("--window needs LOW below HIGH")
    if settings.measurements is None:
        _run_simulation(args, settings)
        return
    from keras_wiener_applications.experiments.reconstruct.measured import reconstruct_measurements

    reconstruct_measurements(settings, args.out, args.overwrite)


def _run_simulation(args: argparse.Namespace, settings: ReconstructSettings) -> None:
    from keras_wiener_applications.experiments import loading
    from keras_wiener_applications.experiments.reconstruct.dataset import cache_images

    if args.preset == "paper" and settings.data is None:
        raise UserError("--preset paper needs --data: the slides use LIDC-IDRI's scans")
    noise, methods = PROBLEM_DEFAULTS[settings.problem]
    if settings.misalign or settings.unknown_blur:
        methods = ("direct", "tv", "tv_wiener")
    loading.validate_output(args.out, args.overwrite)
    cache = cache_images(settings)
    splits = loading.split_cache(cache, settings)
    loading.start_training_runtime(cache, splits)
    from keras_wiener_applications.experiments.reconstruct.run import compare_methods

    settings = dataclasses.replace(
        settings,
        size=cache.shape[0],
        angles=settings.angles or (_DEFAULT_ANGLE_COUNT,),
        noise=noise if settings.noise is None else settings.noise,
        nonnegative=settings.nonnegative is not False,
        methods=tuple(name for name in METHODS if name in (settings.methods or methods)),
    )
    compare_methods(cache, splits, settings, args.out, args.overwrite)


if __name__ == "__main__":
    run_script(sys.modules[__name__])
