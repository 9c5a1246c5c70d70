"""Train the paper's autoencoder with each loss, and compare the reconstructions."""

import argparse
import sys

from keras_wiener_applications.command_line import run_script
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.experiments.compress.settings import DEMO_SETTINGS, PRESETS
from keras_wiener_applications.settings import add_experiment_arguments, resolve_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiment_arguments(parser, PRESETS, "runs/compress")
    parser.epilog = (
        f"Without --data, --size defaults to {DEMO_SETTINGS.size} and --steps to "
        f"{DEMO_SETTINGS.steps}."
    )


def run_command(args: argparse.Namespace) -> None:
    from keras_wiener_applications.experiments import loading

    is_demo = args.preset == "default" and not args.data
    settings = resolve_settings(args, DEMO_SETTINGS if is_demo else PRESETS[args.preset])
    if settings.size % 4:
        raise UserError(f"--size must be a multiple of 4, got {settings.size}")
    loading.validate_output(args.out, args.overwrite)
    cache, splits = loading.load_restoration_data(settings)
    from keras_wiener_applications.experiments.compress.run import run_compression

    run_compression(cache, splits, settings, args.out, args.overwrite)


if __name__ == "__main__":
    run_script(sys.modules[__name__])
