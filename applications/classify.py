"""Recognize shifted and distorted images by their nearest neighbors, with no training."""

import argparse
import sys

from keras_wiener_applications.command_line import run_script
from keras_wiener_applications.experiments.classify.settings import PRESETS
from keras_wiener_applications.settings import add_experiment_arguments, resolve_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiment_arguments(parser, PRESETS, "runs/classify")


def run_command(args: argparse.Namespace) -> None:
    from keras_wiener_applications.experiments import loading
    from keras_wiener_applications.experiments.classify.dataset import load_classification_data

    settings = resolve_settings(args, PRESETS[args.preset])
    loading.validate_output(args.out, args.overwrite)
    data = load_classification_data(settings)
    from keras_wiener_applications.experiments.classify.run import compare_classifiers

    compare_classifiers(data, settings, args.out, args.overwrite)


if __name__ == "__main__":
    run_script(sys.modules[__name__])
