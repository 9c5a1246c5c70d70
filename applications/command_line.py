"""Runs a command module, and reports the user's errors in one line."""

import argparse
import logging
import os
from pathlib import Path
from types import ModuleType

from keras_wiener_applications.errors import UserError

PROGRAM_NAME = "keras-wiener"


def _require_tensorflow_backend() -> None:
    name = os.environ.get("KERAS_BACKEND") or "tensorflow"
    if name != "tensorflow":
        raise UserError(
            "the commands need Keras's TensorFlow backend. Set KERAS_BACKEND=tensorflow. "
            f"Received: KERAS_BACKEND={name}"
        )


def execute_command(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    """Call `args.run_command`, and exit with a non-zero status if it fails or is interrupted."""
    logger = logging.getLogger("keras_wiener_applications")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    try:
        _require_tensorflow_backend()
        args.run_command(args)
    except (UserError, OSError) as error:
        parser.exit(1, f"{PROGRAM_NAME}: error: {' '.join(str(error).splitlines())}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted. An experiment resumes when its command is repeated.\n")


def configure_parser(parser: argparse.ArgumentParser, command: ModuleType) -> None:
    """Give `parser` the description, arguments and entry point of a command module."""
    parser.description = command.__doc__
    command.add_arguments(parser)
    parser.set_defaults(run_command=command.run_command)


def run_script(command: ModuleType) -> None:
    """Run one command module, for `python applications/COMMAND.py`."""
    parser = argparse.ArgumentParser(prog=f"{PROGRAM_NAME} {Path(str(command.__file__)).stem}")
    configure_parser(parser, command)
    execute_command(parser, parser.parse_args())
