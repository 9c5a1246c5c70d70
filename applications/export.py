"""Export a finished run, or the comparison service, for TF-Serving."""

import argparse
import sys
from pathlib import Path

from keras_wiener_applications.command_line import run_script


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="RUN_DIR", help="an experiment's --out, a .keras file, or `compare`"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="the model's directory, which holds its versions (default: saved_models/RUN_NAME)",
    )
    parser.add_argument(
        "--model",
        metavar="NAME",
        help="one of the run's losses or methods (default: wiener; or adversarial, else tv)",
    )
    parser.add_argument(
        "--mount",
        default="/models",
        metavar="PATH",
        help="the path at which the server sees the parent of --out (default: /models)",
    )


def run_command(args: argparse.Namespace) -> None:
    from keras_wiener_applications import startup
    from keras_wiener_applications.errors import UserError, wrap_value_errors
    from keras_wiener_applications.runs.directory import read_metrics

    source = Path(args.source).expanduser()
    is_model_file = source.suffix == ".keras" and source.is_file()
    metrics = None if args.source == "compare" or is_model_file else read_metrics(source)
    if args.model and not metrics:
        raise UserError("--model selects one of a run's models, so it requires a run directory")
    startup.load_tensorflow()

    from keras_wiener import backend, serving
    from keras_wiener_applications.experiments import export
    from keras_wiener_applications.runs.stored_models import load_model

    default_name = source.stem if is_model_file else source.resolve().name
    model_directory = args.out or Path("saved_models", default_name)
    with wrap_value_errors(), backend.use_cpu_algorithms():
        if metrics:
            service = export.build_run_service(source, metrics, args.model)
        else:
            service = load_model(source) if is_model_file else serving.comparison_service()
        version_directory = serving.export(service, model_directory, mount=args.mount)
    print(f"Wrote {version_directory}")


if __name__ == "__main__":
    run_script(sys.modules[__name__])
