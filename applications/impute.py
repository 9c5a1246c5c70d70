"""Train the paper's U-net to fill in undersampled images, with each loss and beside bicubic."""

import argparse
import sys

from keras_wiener_applications.command_line import run_script
from keras_wiener_applications.errors import UserError
from keras_wiener_applications.experiments.impute.settings import PRESETS
from keras_wiener_applications.settings import add_experiment_arguments, resolve_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiment_arguments(parser, PRESETS, "runs/impute")


def run_command(args: argparse.Namespace) -> None:
    from keras_wiener_applications.experiments import loading

    settings = resolve_settings(args, PRESETS[args.preset])
    if args.preset == "paper" and settings.data is None:
        raise UserError("--preset paper needs --data: its scans (HCP Young Adult) need an account")
    if settings.clip_outliers and settings.data_range is not None:
        raise UserError("--preset paper scales each image to a range of 1; omit --data-range")
    loading.validate_output(args.out, args.overwrite)
    cache, splits = loading.load_restoration_data(settings)
    from keras_wiener_applications.experiments.impute.run import run_imputation

    run_imputation(cache, splits, settings, args.out, args.overwrite)


if __name__ == "__main__":
    run_script(sys.modules[__name__])
