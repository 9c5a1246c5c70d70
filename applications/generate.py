"""Draw new images by Wiener diffusion, on an autoencoder's codes or on the pixels themselves."""

import argparse
import dataclasses
import sys

from keras_wiener_applications.command_line import run_script
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.experiments.generate.settings import METHODS, PRESETS
from keras_wiener_applications.settings import add_experiment_arguments, resolve_settings

_CODE_ONLY_METHODS = {"gaussian", "mixture", "equation10"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiment_arguments(parser, PRESETS, "runs/generate")
    parser.epilog = "--steps, --epochs and the other training options apply to the autoencoder."


def run_command(args: argparse.Namespace) -> None:
    from keras_wiener_applications.experiments import loading
    from keras_wiener_applications.experiments.generate.dataset import cache_images

    settings = resolve_settings(args, PRESETS[args.preset])
    if settings.size and settings.size % 4:
        raise UserError(f"--size must be a multiple of 4, got {settings.size}")
    unsupported = _CODE_ONLY_METHODS if settings.space == "pixels" else set()
    methods = set(settings.methods or set(METHODS) - {"euclidean"} - unsupported)
    if methods & unsupported:
        raise UserError(f"--methods {min(methods & unsupported)} needs --space codes")
    loading.validate_output(args.out, args.overwrite)
    cache = cache_images(settings)
    splits = loading.split_cache(
        cache, settings, has_class_directories=not settings.group_by_directory
    )
    loading.start_training_runtime(cache, splits)
    from keras_wiener_applications.experiments.generate.run import compare_samplers

    settings = dataclasses.replace(
        settings, size=cache.shape[0], methods=tuple(name for name in METHODS if name in methods)
    )
    compare_samplers(cache, splits, settings, args.out, args.overwrite)


if __name__ == "__main__":
    run_script(sys.modules[__name__])
